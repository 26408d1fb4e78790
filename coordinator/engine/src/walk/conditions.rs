//! Validations, pre- and postconditions and assertions, and the record of how each came out.

use std::cell::RefCell;
use std::collections::BTreeMap;

use hectare_config::{Check, Condition};
use hectare_lang::{Diagnostic, DiagnosticKind, Expr, Severity, Span};
use hectare_model::{CheckResult, CheckStatus, CheckSubject, Key, ModuleInstance, ObjectCheck};
use hectare_value::{Str, Type, Value, convert};
use rustc_hash::FxHashMap;

use super::{Conditions, Repeat, Scope, Sealed, Site};
use crate::failure::{Attempt, Failed};
use crate::graph::{Graph, Kind, Name, NodeId};

#[derive(Default)]
pub struct Checks(RefCell<FxHashMap<NodeId, Objects>>);

type Objects = BTreeMap<(ModuleInstance, Key), Progress>;

#[derive(Default)]
struct Progress {
    passed: usize,
    failures: Vec<String>,
    /// `Fail` or `Error`.
    setback: Option<CheckStatus>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Precondition,
    Postcondition,
    OutputPrecondition,
    /// With the place where the value was given.
    Validation(Span),
    Assertion,
}

pub async fn check_block(site: &Site<'_>, check: &Check) -> Attempt<Sealed> {
    let single = Repeat::SINGLE;
    site.expect_checks([&Key::None]);
    site.scope(&single).check(&check.assertions, Rule::Assertion).await?;
    Ok(Sealed::empty())
}

impl Scope<'_> {
    /// Every rule is tried, so that all that fail are reported.
    pub async fn check(&self, conditions: &[Condition], rule: Rule) -> Attempt<()> {
        if self.site.walk.rules.conditions == Conditions::Skip {
            return Ok(());
        }
        let mut result = Ok(());
        for condition in conditions {
            result = result.and(Box::pin(self.check_one(condition, rule)).await);
        }
        result
    }

    async fn check_one(&self, condition: &Condition, rule: Rule) -> Attempt<()> {
        let holds = self.typed(&condition.condition, Type::Bool, "Invalid condition result").await;
        let message = self.typed(&condition.error_message, Type::String, "Invalid error message").await;
        let (Ok(holds), Ok(message)) = (holds, message) else {
            self.note(|progress| progress.setback = Some(CheckStatus::Error));
            return Err(Failed);
        };
        match holds.unmark().0.as_bool() {
            Some(true) => self.note(|progress| progress.passed += 1),
            // A block that validation visits may have no instances. The peers check its variables all the same.
            Some(false) if !self.site.walk.is_validating() || matches!(rule, Rule::Validation(_)) => {
                return self.refuse(condition, rule, message);
            }
            _ => {}
        }
        Ok(())
    }

    /// A value of this type that is not null. It may be unknown or marked.
    pub async fn typed(&self, expr: &Expr, ty: Type, summary: &str) -> Attempt<Value> {
        let refuse = |detail: String| self.fail(Diagnostic::error(summary, detail).at(expr.span()));
        match convert(&self.value(expr).await?, &ty) {
            Ok(value) if value.is_null() => Err(refuse(format!("A {} is required, not null.", ty.friendly_name()))),
            converted => converted.map_err(|error| refuse(format!("Unsuitable value: {error}."))),
        }
    }

    fn refuse(&self, condition: &Condition, rule: Rule, message: Value) -> Attempt<()> {
        let message = match message.as_str() {
            Some(text) => text.trim().to_owned(),
            None if message.contains_marks() => "The error message holds a sensitive value, so it is not shown.".into(),
            None => "The error message is not known yet.".into(),
        };
        self.note(|progress| {
            progress.setback = progress.setback.max(Some(CheckStatus::Fail));
            progress.failures.push(message.clone());
        });
        let (summary, span) = match rule {
            Rule::Precondition => ("Resource precondition failed", condition.condition.span()),
            Rule::Postcondition => ("Resource postcondition failed", condition.condition.span()),
            Rule::OutputPrecondition => ("Module output value precondition failed", condition.condition.span()),
            Rule::Assertion => ("Check block assertion failed", condition.condition.span()),
            Rule::Validation(given_at) => ("Invalid value for variable", given_at),
        };
        let kind = if rule == Rule::Assertion { DiagnosticKind::CheckFailed } else { DiagnosticKind::ConditionFailed };
        let mut diagnostic = Diagnostic::error(summary, message).at(span).of_kind(kind);
        diagnostic.values = hectare_lang::describe_values(&condition.condition, self);
        if let Rule::Validation(_) = rule {
            let place = self.site.graph().config.sources.place(condition.span);
            diagnostic.detail += &format!("\n\nThis was checked by the validation rule at {place}.");
        } else if rule == Rule::Assertion || self.site.walk.rules.conditions == Conditions::Warn {
            self.site.report(&self.repeat.key, Diagnostic { severity: Severity::Warning, ..diagnostic });
            return Ok(());
        }
        Err(self.fail(diagnostic))
    }

    fn note(&self, change: impl FnOnce(&mut Progress)) {
        let mut checks = self.site.walk.checks.0.borrow_mut();
        let object = (self.site.frame.addr.clone(), self.repeat.key.clone());
        if let Some(progress) = self.site.id().and_then(|id| checks.get_mut(&id)?.get_mut(&object)) {
            change(progress);
        }
    }
}

impl Site<'_> {
    /// Says which instances this cell's conditions will be checked for.
    pub fn expect_checks<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) {
        let Some(id) = self.id().filter(|id| subject(&self.graph().nodes[*id].kind).is_some()) else { return };
        if self.walk.rules.conditions != Conditions::Skip && !self.frame.is_stand_in() {
            let known = keys.into_iter().filter(|key| **key != Key::Unknown);
            let mut checks = self.walk.checks.0.borrow_mut();
            let expected = checks.entry(id).or_default();
            known.for_each(|key| {
                expected.entry((self.frame.addr.clone(), key.clone())).or_default();
            });
        }
    }

    /// For instances whose conditions are known to hold without being evaluated.
    pub fn pass_checks<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) {
        let Some((id, (_, passed))) = self.id().zip(self.node().and_then(|node| subject(&node.kind))) else { return };
        let object = |key: &Key| ((self.frame.addr.clone(), key.clone()), Progress { passed, ..Progress::default() });
        self.walk.checks.0.borrow_mut().entry(id).or_default().extend(keys.into_iter().map(object));
    }

    /// For what goes wrong with the data source of a `check` block.
    pub(super) fn fail_check(&self, check: &Str, message: String) {
        let Some(id) = self.graph().find(self.frame.module, &Name::Check(check.clone())) else { return };
        let mut checks = self.walk.checks.0.borrow_mut();
        let progress = checks.entry(id).or_default().entry((self.frame.addr.clone(), Key::None)).or_default();
        progress.setback = Some(CheckStatus::Fail);
        progress.failures.push(message);
    }
}

impl Checks {
    /// `is_settled` says whether all instances of a node are known, so that having none is a pass.
    pub fn results(&self, graph: &Graph, is_settled: impl Fn(NodeId) -> bool) -> Vec<CheckResult> {
        let mut checks = self.0.take();
        let mut results = Vec::new();
        for (id, node) in graph.nodes.iter().enumerate() {
            let Some((subject, rules)) = subject(&node.kind) else { continue };
            let object = |((module, key), progress): (_, Progress)| {
                let complete = if progress.passed >= rules { CheckStatus::Pass } else { CheckStatus::Unknown };
                ObjectCheck { module, key, status: progress.setback.unwrap_or(complete), failures: progress.failures }
            };
            let objects: Vec<_> = checks.remove(&id).into_iter().flatten().map(object).collect();
            let none = if is_settled(id) { CheckStatus::Pass } else { CheckStatus::Unknown };
            let status = objects.iter().map(|object| object.status).max().unwrap_or(none);
            results.push(CheckResult {
                module: graph.config.modules[node.module].path.clone(),
                subject,
                status,
                objects,
            });
        }
        results.sort_by(|a, b| (&a.module, &a.subject).cmp(&(&b.module, &b.subject)));
        results
    }

    /// A destroy checks nothing. As in the peers, it still lists the root module's outputs as unknown.
    pub fn of_destroy(graph: &Graph) -> Checks {
        let outputs = graph.modules[0].nodes.iter().filter(|id| matches!(graph.nodes[**id].kind, Kind::Output(_)));
        let unchecked = || Objects::from([(Default::default(), Progress::default())]);
        Checks(RefCell::new(outputs.map(|id| (*id, unchecked())).collect()))
    }

    /// An apply expects the objects that its plan had, whether or not it gets as far as them. One that
    /// `is_skipped` has passed in the plan for good.
    pub fn expect_as_planned(
        &self,
        graph: &Graph,
        planned: &[CheckResult],
        is_skipped: impl Fn(NodeId, &ObjectCheck) -> bool,
    ) {
        let planned: FxHashMap<_, _> =
            planned.iter().map(|result| ((&result.module, &result.subject), result)).collect();
        for (id, node) in graph.nodes.iter().enumerate() {
            let Some((subject, rules)) = subject(&node.kind) else { continue };
            let Some(result) = planned.get(&(&graph.config.modules[node.module].path, &subject)) else { continue };
            let objects = result.objects.iter().map(|object| {
                let passed = if object.status == CheckStatus::Pass && is_skipped(id, object) { rules } else { 0 };
                ((object.module.clone(), object.key.clone()), Progress { passed, ..Progress::default() })
            });
            self.0.borrow_mut().insert(id, objects.collect());
        }
    }
}

/// What a node is called among the checks, and how many rules it has; none if it has no rule.
fn subject(kind: &Kind) -> Option<(CheckSubject, usize)> {
    let (subject, rules) = match kind {
        Kind::Validation(variable) => (CheckSubject::Variable(variable.name.clone()), variable.validations.len()),
        Kind::Output(output) => (CheckSubject::Output(output.name.clone()), output.preconditions.len()),
        Kind::Check(check) => (CheckSubject::Check(check.name.clone()), check.assertions.len()),
        Kind::Resource(resource) => {
            let block = &resource.block;
            (CheckSubject::Resource(block.name.clone()), block.preconditions.len() + block.postconditions.len())
        }
        _ => return None,
    };
    (rules > 0).then_some((subject, rules))
}
