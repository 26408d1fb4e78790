//! What became of the work that leaves no trace in a state: provisioners and actions. An apply that is resumed must
//! neither repeat nor skip it.

use std::collections::BTreeMap;

use hectare_value::Str;

use crate::{Outcome, Reply, Task, Work};

/// The side effects of one plan, by names that are the same in every attempt at it.
/// One that was never started has no entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SideEffects {
    pub statuses: BTreeMap<Str, SideEffectStatus>,
    /// A worker is gone that may have started others.
    pub may_lack_some: bool,
}

/// Of two accounts of one side effect, the greater knows more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SideEffectStatus {
    Unanswered,
    Failed,
    Succeeded,
}

impl SideEffects {
    pub fn merge(&mut self, other: SideEffects) {
        self.may_lack_some |= other.may_lack_some;
        for (name, status) in other.statuses {
            self.statuses.entry(name).and_modify(|known| *known = status.max(*known)).or_insert(status);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.statuses.is_empty() && !self.may_lack_some
    }
}

impl SideEffectStatus {
    /// None if it was never started.
    pub fn of(outcome: &Outcome) -> Option<SideEffectStatus> {
        match outcome.reply {
            Reply::NotStarted => None,
            Reply::Lost => Some(SideEffectStatus::Unanswered),
            Reply::Done if !outcome.has_errors() => Some(SideEffectStatus::Succeeded),
            _ => Some(SideEffectStatus::Failed),
        }
    }
}

impl Task {
    pub fn side_effect(&self) -> Option<&Str> {
        match &self.instance()?.work {
            Work::Provision { side_effect, .. } | Work::Invoke { side_effect, .. } => Some(side_effect),
            _ => None,
        }
    }
}
