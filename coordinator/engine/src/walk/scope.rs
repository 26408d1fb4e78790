//! What the names in an expression stand for, for one instance of one block.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use hectare_config::Repetition;
use hectare_lang::functions::{CallError, Host};
use hectare_lang::{BodyPlan, Cache, Diagnostic, Diagnostics, Expr, Memo, Span, Traversal};
use hectare_model::Key;
use hectare_value::{Marks, Str, Type, Value};

use super::functions::Question;
use super::{Detail, Frame, Repeat, Site};
use crate::failure::{Attempt, Failed};
use crate::graph::{Kind, Name, NodeId, Reference, Subject};

pub struct Scope<'a> {
    pub site: &'a Site<'a>,
    pub repeat: &'a Repeat,
    frame: Rc<Frame>,
    memo: &'a Memo,
    itself: Option<Value>,
    names: Option<&'a BTreeMap<Str, Value>>,
    stand_in_for_unknown_text: Option<char>,
    /// Calls of provider functions that were answered with an unknown value for now.
    questions: RefCell<Vec<Question>>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(site: &'a Site<'a>, frame: Rc<Frame>, repeat: &'a Repeat, memo: &'a Memo) -> Scope<'a> {
        Scope {
            site,
            repeat,
            frame,
            memo,
            itself: None,
            names: site.node().and_then(|node| node.kind.test_names()),
            stand_in_for_unknown_text: None,
            questions: RefCell::default(),
        }
    }

    pub fn with_self(self, value: Value) -> Scope<'a> {
        Scope { itself: Some(value), ..self }
    }

    pub fn with_names(self, names: &'a BTreeMap<Str, Value>) -> Scope<'a> {
        Scope { names: Some(names), ..self }
    }

    pub async fn value(&self, expr: &Expr) -> Attempt<Value> {
        self.keep(self.try_value(expr).await)
    }

    pub async fn try_value(&self, expr: &Expr) -> Result<Value, Diagnostics> {
        self.settle(|| hectare_lang::evaluate(expr, self)).await
    }

    pub async fn body(&self, body: &BodyPlan) -> Attempt<Value> {
        self.keep(self.settle(|| body.evaluate(self)).await)
    }

    /// As much of a body as can be told before the apply, with `stand_in` for each unknown part of a template.
    pub async fn preview(&self, body: &BodyPlan, stand_in: char) -> Result<Value, Diagnostics> {
        // Its values are not the real ones, so no other scope may find them in its memo.
        let memo = Memo::default();
        let scope = Scope {
            itself: self.itself.clone(),
            stand_in_for_unknown_text: Some(stand_in),
            ..Scope::new(self.site, self.frame.clone(), self.repeat, &memo)
        };
        scope.settle(|| body.evaluate(&scope)).await
    }

    pub fn fail(&self, diagnostic: Diagnostic) -> Failed {
        self.site.fail(&self.repeat.key, diagnostic)
    }

    pub fn keep(&self, result: Result<Value, Diagnostics>) -> Attempt<Value> {
        result.map_err(|mistakes| {
            mistakes.into_iter().for_each(|mistake| self.site.report(&self.repeat.key, mistake));
            Failed
        })
    }

    /// Evaluates again until no provider function is left unanswered.
    async fn settle(&self, evaluate: impl Fn() -> Result<Value, Diagnostics>) -> Result<Value, Diagnostics> {
        loop {
            let result = evaluate();
            let questions = self.questions.take();
            if questions.is_empty() {
                return result;
            }
            let walk = self.site.walk;
            if Box::pin(walk.functions.ask(walk.job.port, questions)).await.is_err() {
                return Err(Diagnostics::default());
            }
        }
    }

    /// The value, and how many steps of `reference.rest` it has used up.
    fn subject(&self, reference: &Reference) -> Option<(Value, usize)> {
        let walk = self.site.walk;
        let value = match &reference.subject {
            Subject::Variable(name) => self.variable(name)?,
            Subject::Local(name) => self.named(&Name::Local((*name).clone()))?,
            Subject::Resource(name) => return self.resource(&Name::Resource(name.clone()), reference),
            Subject::Module(name) => self.module(name, reference)?,
            Subject::CountIndex => self.repeat.index()?,
            Subject::EachKey => self.repeat.each_key()?,
            Subject::EachValue => self.repeat.value.clone()?,
            Subject::Itself => self.itself.clone()?,
            Subject::PathModule => Value::string(&walk.job.graph.config.modules[self.frame.module].directory),
            Subject::PathRoot => Value::string(&walk.job.graph.config.root().directory),
            Subject::PathCwd => Value::string(&walk.job.inputs.original_directory),
            Subject::Workspace => Value::string(&walk.job.inputs.workspace),
            Subject::Applying if walk.is_validating() => Value::unknown(Type::Bool).with_marks(Marks::EPHEMERAL),
            Subject::Applying => Value::Bool(walk.is_applying()).with_marks(Marks::EPHEMERAL),
        };
        Some((value, 0))
    }

    fn variable(&self, name: &Str) -> Option<Value> {
        let graph = self.site.graph();
        let sealed = self.frame.sealed(&graph.nodes[graph.find(self.frame.module, &Name::Variable(name.clone()))?])?;
        match (&sealed.detail, self.site.node().map(|node| &node.kind)) {
            (Detail::Argument(given), Some(Kind::Validation(own))) if own.name == *name => Some(given.clone()),
            _ => Some(sealed.value.clone()),
        }
    }

    fn resource(&self, name: &Name, reference: &Reference) -> Option<(Value, usize)> {
        let graph = self.site.graph();
        let id = graph.find(self.frame.module, name)?;
        let (index, _) = reference.split_index();
        if self.site.id() == Some(id) {
            let is_single = matches!(graph.resource(id)?.block.repetition, Repetition::Single | Repetition::Enabled(_));
            let is_own = is_single || index.and_then(Key::from_value).as_ref() == Some(&self.repeat.key);
            return self.itself.clone().filter(|_| is_own).map(|value| (value, usize::from(!is_single)));
        }
        let node = &graph.nodes[id];
        let single = || self.frame.cell(node)?.instance(node, &Key::from_value(index?)?)?.get()?.clone().ok()?;
        self.sealed_value(id).map(|value| (value, 0)).or_else(|| single().map(|value| (value, 1)))
    }

    fn module(&self, name: &Str, reference: &Reference) -> Option<Value> {
        let graph = self.site.graph();
        let call = graph.config.modules[self.frame.module].module.calls.get(name)?;
        let output = graph.output_of(self.frame.module, call, reference).and_then(|id| self.sealed_value(id));
        output.or_else(|| self.named(&Name::Close(name.clone())))
    }

    fn named(&self, name: &Name) -> Option<Value> {
        self.sealed_value(self.site.graph().find(self.frame.module, name)?)
    }

    fn sealed_value(&self, id: NodeId) -> Option<Value> {
        self.frame.sealed(&self.site.graph().nodes[id]).map(|sealed| sealed.value.clone())
    }
}

impl hectare_lang::Scope for Scope<'_> {
    fn resolve(&self, traversal: &Traversal) -> Result<(Value, usize), Diagnostic> {
        if let Some(value) = self.names.and_then(|names| names.get(&traversal.root)) {
            return Ok((value.clone(), 0));
        }
        if self.site.id().is_some_and(|id| self.site.graph().is_caller(id, traversal)) {
            return Ok((self.site.caller.clone().unwrap_or_else(Value::dynamic), 0));
        }
        let reference = Reference::parse(traversal)?;
        let named_by = traversal.steps.len() - reference.rest.len();
        match self.subject(&reference) {
            Some((value, used)) => Ok((value, named_by + used)),
            // Its block has a mistake that is reported already.
            None if self.site.walk.is_validating() => Ok((Value::dynamic(), named_by)),
            None => {
                Err(Diagnostic::error("Invalid reference", "Nothing of this name is declared, or has a value here.")
                    .at(traversal.span))
            }
        }
    }

    fn host(&self) -> &dyn Host {
        self.site.walk
    }

    fn call_provider(&self, provider: &str, function: &str, arguments: Vec<Value>) -> Result<Value, CallError> {
        let walk = self.site.walk;
        let module = &walk.job.graph.config.modules[self.frame.module].module;
        walk.functions.call(walk.job, module, (provider, function), arguments, &mut self.questions.borrow_mut())
    }

    fn stand_in_for_unknown_text(&self) -> Option<char> {
        self.stand_in_for_unknown_text
    }

    fn wrong_references_in(&self, dynamic: Span) -> &[Diagnostic] {
        self.site.node().and_then(|node| node.wrong_references.get(&dynamic)).map_or(&[], Vec::as_slice)
    }

    fn memo(&self) -> Option<&Memo> {
        // With `self` in scope, the block's own name means this instance. In the console nothing is repeated.
        (self.itself.is_none() && self.site.id().is_some()).then_some(self.memo)
    }

    fn cache(&self) -> Option<&Cache> {
        self.stand_in_for_unknown_text.is_none().then_some(&self.frame.siblings.cache)
    }
}
