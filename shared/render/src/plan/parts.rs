//! A plan as a list that can be searched, whose entries are rendered one at a time.

use hectare_model::{Action, Change, InstanceAddr, Plan};

use super::{Page, is_shown, subject};
use crate::Colour;

/// What happens to an object, the gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Destroy,
    Replace,
    Forget,
    Update,
    Create,
    Import,
    Move,
    Read,
    Invoke,
    Defer,
    Drift,
    Outputs,
}

/// One thing that a plan has to say.
pub struct Part {
    pub kind: Kind,
    pub subject: String,
    /// Without keys; empty for the root.
    pub module: String,
    /// In the plan's list of its kind.
    position: usize,
}

impl Kind {
    pub(super) fn of(change: &Change) -> Kind {
        match change.action {
            Action::Delete => Kind::Destroy,
            Action::DeleteThenCreate | Action::CreateThenDelete | Action::ForgetThenCreate => Kind::Replace,
            Action::Forget => Kind::Forget,
            Action::Update => Kind::Update,
            Action::Create => Kind::Create,
            Action::Read => Kind::Read,
            Action::NoOp if change.import.is_some() => Kind::Import,
            Action::NoOp => Kind::Move,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Kind::Destroy => "destroy",
            Kind::Replace => "replace",
            Kind::Forget => "forget",
            Kind::Update => "update",
            Kind::Create => "create",
            Kind::Import => "import",
            Kind::Move => "move",
            Kind::Read => "read",
            Kind::Invoke => "invoke",
            Kind::Defer => "defer",
            Kind::Drift => "drift",
            Kind::Outputs => "outputs",
        }
    }
}

/// By kind, and then by address.
pub fn parts(plan: &Plan) -> Vec<Part> {
    let part = |kind, subject, addr: &InstanceAddr, position| Part {
        kind,
        subject,
        module: addr.module.path().to_string(),
        position,
    };
    let changes = plan.changes.iter().enumerate().filter(|(_, it)| is_shown(it)).map(|(at, it)| (Kind::of(it), at, it));
    let deferred = plan.deferred.iter().enumerate().map(|(at, it)| (Kind::Defer, at, &it.change));
    let drift = plan.drift.iter().enumerate().map(|(at, it)| (Kind::Drift, at, it));
    let mut parts: Vec<_> =
        changes.chain(deferred).chain(drift).map(|(kind, at, it)| part(kind, subject(it), &it.addr, at)).collect();
    parts.extend(
        plan.invocations.iter().enumerate().map(|(at, it)| part(Kind::Invoke, it.addr.to_string(), &it.addr, at)),
    );
    if plan.outputs.iter().any(|output| output.action != Action::NoOp) {
        parts.push(Part { kind: Kind::Outputs, subject: "outputs".into(), module: String::new(), position: 0 });
    }
    parts.sort_by_key(|part| part.kind);
    parts
}

impl Part {
    /// The object that it is about, if a state can have that.
    pub fn object<'a>(&self, plan: &'a Plan) -> Option<&'a InstanceAddr> {
        match self.kind {
            Kind::Defer | Kind::Invoke | Kind::Outputs => None,
            Kind::Drift => Some(&plan.drift[self.position].addr),
            _ => Some(&plan.changes[self.position].addr),
        }
    }

    /// As the terminal has it, so it hides the same values. `plan` is the one that the part came from.
    pub fn text(&self, plan: &Plan) -> String {
        let mut text = Vec::new();
        let at = self.position;
        let mut page = Page::new(plan, Colour::Off, &mut text);
        // A vector takes every write.
        let _ = match self.kind {
            Kind::Defer => page.deferred_change(&plan.deferred[at]),
            Kind::Drift => page.drifted(&plan.drift[at], &plan.drift[at].after),
            Kind::Invoke => {
                page.invocation(&plan.invocations[at]);
                page.flush()
            }
            Kind::Outputs => {
                page.outputs();
                page.flush()
            }
            _ => page.change(&plan.changes[at]),
        };
        String::from_utf8_lossy(&text).trim_matches('\n').into()
    }
}
