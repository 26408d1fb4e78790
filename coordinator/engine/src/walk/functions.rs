//! What functions need from a walk: the host's files and clock, and the answers of provider functions.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use hectare_config::Module;
use hectare_lang::functions::{CallError, FileKind, Host, Pattern, Phase};
use hectare_model::paths::Recipient;
use hectare_model::{Call, Finding, FunctionSchema, Outcome, ProviderSetup, Reply, SetupId, codec};
use hectare_value::{Marks, PathStep, Str, Value, convert};
use rustc_hash::FxHashMap;

use super::{Job, Walk};
use crate::Port;
use crate::failure::{Attempt, Failed};
use crate::signal::{Once, all};

/// Provider functions are pure, so each distinct call is made once.
#[derive(Default)]
pub struct FunctionCache(RefCell<FxHashMap<Asked, Rc<CachedResult>>>);

/// A provider, a function and its encoded arguments.
type Asked = (SetupId, Str, Vec<u8>);

/// None inside if the run was stopped first.
type CachedResult = Once<Option<Result<Value, Finding>>>;

pub struct Question {
    answer: Rc<CachedResult>,
    /// None if someone else is asking.
    call: Option<(Arc<ProviderSetup>, Call)>,
}

impl FunctionCache {
    /// Gives an unknown value, and adds to `questions`, if the answer is not in yet.
    pub fn call(
        &self,
        job: Job,
        module: &Module,
        (local, function): (&str, &str),
        arguments: Vec<Value>,
        questions: &mut Vec<Question>,
    ) -> Result<Value, CallError> {
        let Some(requirement) = module.required_providers.get(local) else {
            return Err(refuse(None, format!("the provider {local:?} is not in this module's required_providers")));
        };
        let schema = job.graph.schemas.0.get(&requirement.provider).and_then(|schema| schema.functions.get(function));
        let schema =
            schema.ok_or_else(|| refuse(None, format!("the provider {local:?} has no function {function:?}")))?;
        let setup = job.providers.get(&requirement.provider).map_err(|missing| refuse(None, missing.detail))?;
        let marks: Marks = arguments.iter().map(Value::deep_marks).collect();
        let unknown = || Value::unknown(schema.returns.clone()).with_marks(marks);
        let recipient = Recipient::Function(&requirement.provider);
        if let Some(refusal) = job.port.check_paths(recipient, &Value::tuple(arguments.clone())) {
            return Err(CallError::withheld(0, refusal.detail));
        }
        let Some(arguments) = fit(schema, &arguments)? else { return Ok(unknown()) };

        let bytes = codec::encode(&arguments).map_err(|error| refuse(None, error.to_string()))?;
        let mut call = None;
        let mut answers = self.0.borrow_mut();
        let answer = answers.entry((setup.id, function.into(), bytes)).or_insert_with(|| {
            call = Some((setup.clone(), Call::Function { name: function.into(), arguments }));
            Rc::default()
        });
        match answer.get() {
            Some(Some(Ok(value))) => Ok(value.with_marks(marks)),
            Some(Some(Err(finding))) => Err(blame(finding, marks)),
            _ => {
                questions.push(Question { answer: answer.clone(), call });
                Ok(unknown())
            }
        }
    }

    pub async fn ask(&self, port: &Port, questions: Vec<Question>) -> Attempt<()> {
        let ask = async |question: Question| {
            if let Some((setup, call)) = question.call {
                let _admission = port.admit(&setup, u32::MAX).await;
                question.answer.set(read_answer(port.call(&setup, call, u32::MAX).await));
            }
            question.answer.wait().await.as_ref().map(drop).ok_or(Failed)
        };
        all(questions.into_iter().map(&ask)).await.into_iter().collect()
    }
}

fn read_answer(outcome: Outcome) -> Option<Result<Value, Finding>> {
    match (outcome.findings.into_iter().find(Finding::is_error), outcome.reply) {
        (Some(error), _) => Some(Err(error)),
        (None, Reply::Value(value)) => Some(Ok(value)),
        _ => None,
    }
}

/// The arguments in the parameters' types; none if the call must wait for an unknown one.
fn fit(schema: &FunctionSchema, arguments: &[Value]) -> Result<Option<Vec<Value>>, CallError> {
    let wanted = schema.parameters.len();
    if arguments.len() < wanted || arguments.len() > wanted && schema.variadic.is_none() {
        return Err(refuse(None, format!("it takes {wanted} argument(s), not {}", arguments.len())));
    }
    let mut fitted = Vec::new();
    let mut must_wait = false;
    let parameters = schema.parameters.iter().chain(schema.variadic.iter().cycle());
    for (index, (argument, parameter)) in arguments.iter().zip(parameters).enumerate() {
        let value = convert(argument, &parameter.ty).map_err(|error| refuse(Some(index), error.to_string()))?;
        if value.is_null() && !parameter.allows_null {
            return Err(refuse(Some(index), "argument must not be null".into()));
        }
        must_wait |= !parameter.allows_unknown && !value.is_wholly_known();
        fitted.push(value.unmark_deep());
    }
    Ok((!must_wait).then_some(fitted))
}

fn blame(finding: &Finding, marks: Marks) -> CallError {
    let argument = match finding.path.as_ref().and_then(|path| path.0.first()) {
        Some(PathStep::Index(index)) => usize::try_from(*index).ok(),
        _ => None,
    };
    match marks.is_empty() {
        true if finding.detail.is_empty() => refuse(argument, finding.summary.clone()),
        true => refuse(argument, finding.detail.clone()),
        false => {
            refuse(argument, "the provider refused the call; its message is hidden, as an argument is secret".into())
        }
    }
}

fn refuse(argument: Option<usize>, message: String) -> CallError {
    CallError { argument, ..CallError::new(message) }
}

impl Host for Walk<'_> {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        self.environment.read_file(path)
    }

    fn file_kind(&self, path: &str) -> io::Result<FileKind> {
        self.environment.file_kind(path)
    }

    fn list_files(&self, directory: &str, wanted: &Pattern) -> io::Result<Vec<String>> {
        self.environment.list_files(directory, wanted)
    }

    fn cwd(&self) -> &str {
        &self.job.inputs.root_directory
    }

    fn is_later_release(&self) -> bool {
        self.job.graph.needs_later_release
    }

    fn home(&self) -> Option<&str> {
        self.job.inputs.home_directory.as_deref()
    }

    fn now(&self) -> SystemTime {
        self.environment.now()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.environment.fill_random(bytes);
    }

    fn phase(&self) -> Phase {
        self.rules.phase
    }
}
