//! Answers the tasks of mocked providers and overridden resources.
//!
//! Such a task never reaches a configured provider. As in the peers, the real provider still validates the arguments:
//! the task goes on as a validation, and its answer is held back until that has passed.

mod instance;
mod values;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hectare_model::{
    Address, Call, Finding, InstanceAddr, InstanceCall, Mode, Outcome, ProviderConfig, ProviderSetup, Reply, Report,
    ResourceName, ResourceSchema, SetupId, Task, TaskId, Work,
};
use hectare_value::{Str, Value};

use self::instance::MockInstance;
use crate::file::{Dialect, Timing};

/// Stands between a run and its workers: it is offered each task first, and then each report.
#[derive(Default)]
pub struct Mocks(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// What the current `run` block mocks.
    mocked: Arc<Mocked>,
    /// The schemas that the real providers have reported.
    schemas: ByType<Arc<ResourceSchema>>,
    /// The answers that wait for a validation.
    held_back: HashMap<TaskId, Reply>,
    divergence: Divergence,
}

#[derive(Default)]
pub struct Mocked {
    pub dialect: Dialect,
    /// The run's position in its file.
    pub run: usize,
    /// The mocked provider configurations, each with the values that it gives for a type.
    pub providers: BTreeMap<ProviderConfig, ByType<Given>>,
    /// Of two overrides of equal rank, the later wins.
    pub overrides: BTreeMap<ResourceName, Vec<Replacement>>,
}

type ByType<T> = BTreeMap<(Mode, Str), T>;

/// Values for computed attributes.
#[derive(Clone)]
pub struct Given {
    pub values: Value,
    pub timing: Timing,
}

pub struct Replacement {
    pub target: Address,
    /// How many steps of the target have a key.
    pub keys: usize,
    pub level: Level,
    pub given: Given,
}

/// Where an override is written, in rising precedence.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// It holds only for the resources of this mocked configuration.
    Provider(ProviderConfig),
    File,
    Run,
}

/// How far the answers so far would have been others in OpenTofu's dialect.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Divergence {
    #[default]
    None,
    /// A plan would have known more.
    InPlan,
    /// An object would have had other values after the apply too.
    InState,
}

impl Mocks {
    pub(crate) fn set(&self, mocked: Arc<Mocked>) {
        self.lock().mocked = mocked;
    }

    pub(crate) fn take_divergence(&self) -> Divergence {
        std::mem::take(&mut self.lock().divergence)
    }

    /// Gives the task's outcome, or none if the task, which may now be another, is for a worker.
    pub fn answer(&self, task: &mut Task) -> Option<Outcome> {
        let mut known = self.lock();
        let provider = &task.setup.configured.as_ref()?.addr;
        let outcome = |reply, findings| Some(Outcome { id: task.id, reply, findings });
        let call = match &task.call {
            Call::Configure if known.mocked.providers.contains_key(provider) => {
                return outcome(Reply::Done, Vec::new());
            }
            Call::Instance(call) if !matches!(call.work, Work::Provision { .. }) => call,
            _ => return None,
        };
        match (known.reply(provider, call)?, call.work.config()) {
            (Err(cause), _) => outcome(Reply::Failed, vec![Finding::error("Cannot mock this", cause)]),
            (Ok(reply), None) => outcome(reply, Vec::new()),
            (Ok(reply), Some(config)) => {
                known.held_back.insert(task.id, reply);
                *task = validation(task, &call.addr.resource, config);
                None
            }
        }
    }

    /// Learns the schemas that mocked values are made from, and puts in the answers whose validation has passed.
    pub fn amend(&self, report: &mut Report) {
        let Report::Outcomes(outcomes) = report else { return };
        let mut known = self.lock();
        for outcome in outcomes {
            match (known.held_back.remove(&outcome.id), &outcome.reply) {
                (Some(reply), Reply::Done) => outcome.reply = reply,
                (_, Reply::Schema(schema)) => known.schemas.extend(schema.types.clone()),
                _ => {}
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Known {
    /// None if the instance is neither mocked nor overridden.
    fn reply(&mut self, provider: &ProviderConfig, call: &InstanceCall) -> Option<Result<Reply, String>> {
        let addr = &call.addr;
        let schema = self.schemas.get(&(addr.resource.mode, addr.resource.type_name.clone()));
        let in_dialect = |dialect| {
            let overridden = self.mocked.override_of(provider, addr, dialect);
            let given = overridden.or_else(|| self.mocked.defaults_of(provider, &addr.resource))?;
            let run = self.mocked.run;
            let is_overridden = self.mocked.override_of(provider, addr, dialect).is_some();
            Some(schema.map(|schema| MockInstance { addr, schema, given, is_overridden, dialect, run }))
        };
        let Some((instance, other)) = in_dialect(self.mocked.dialect)?.zip(in_dialect(Dialect::OpenTofu)?) else {
            return Some(Err("its provider has not reported a schema for it".into()));
        };
        self.divergence = self.divergence.max(instance.divergence_from(&other, &call.work));
        Some(instance.answer(&call.work))
    }
}

impl Mocked {
    /// A key wins over a nearer block. Only in OpenTofu does even a key not help an override inside a mock.
    fn override_of(&self, provider: &ProviderConfig, addr: &InstanceAddr, dialect: Dialect) -> Option<Given> {
        let reaches = |it: &&Replacement| !matches!(&it.level, Level::Provider(own) if own != provider);
        let fitting = self.overrides.get(&addr.resource)?.iter().filter(reaches);
        let best = fitting.filter(|it| it.target.is_override_of(addr)).max_by_key(|it| {
            let is_favoured = dialect == Dialect::OpenTofu && it.level >= Level::File;
            (is_favoured, it.keys, &it.level)
        });
        best.map(|it| it.given.clone())
    }

    fn defaults_of(&self, provider: &ProviderConfig, resource: &ResourceName) -> Option<Given> {
        let listed = self.providers.get(provider)?.get(&(resource.mode, resource.type_name.clone()));
        Some(listed.cloned().unwrap_or(Given { values: Value::null(), timing: Timing::Apply }))
    }
}

/// The task that has the provider check these arguments, in a process that is never configured for it.
fn validation(task: &Task, resource: &ResourceName, config: &Value) -> Task {
    // The engine numbers its setups from zero.
    let id = SetupId(u32::MAX - task.setup.id.0);
    Task {
        id: task.id,
        setup: Arc::new(ProviderSetup { id, release: task.setup.release.clone(), configured: None }),
        call: Call::Validate { mode: resource.mode, type_name: resource.type_name.clone(), config: config.clone() },
    }
}
