//! What became of the work that leaves no trace in a state: provisioners and actions. An apply that is resumed must
//! neither repeat nor skip it.

use std::collections::BTreeMap;

use hectare_value::Str;

use crate::{Outcome, Reply, Task, Work};

/// By names that are the same in every attempt at one plan. One that was never started has no entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deeds {
    pub fates: BTreeMap<Str, Fate>,
    /// A worker is gone that may have started others.
    pub may_lack_some: bool,
}

/// Of two accounts of one deed, the greater knows more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Unanswered,
    Failed,
    Succeeded,
}

impl Deeds {
    pub fn merge(&mut self, other: Deeds) {
        self.may_lack_some |= other.may_lack_some;
        for (name, fate) in other.fates {
            self.fates.entry(name).and_modify(|known| *known = fate.max(*known)).or_insert(fate);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fates.is_empty() && !self.may_lack_some
    }
}

impl Fate {
    /// None if it was never started.
    pub fn of(outcome: &Outcome) -> Option<Fate> {
        match outcome.reply {
            Reply::NotStarted => None,
            Reply::Lost => Some(Fate::Unanswered),
            Reply::Done | Reply::Applied(Some(_)) if !outcome.has_errors() => Some(Fate::Succeeded),
            _ => Some(Fate::Failed),
        }
    }
}

impl Task {
    pub fn deed(&self) -> Option<&Str> {
        match &self.instance()?.work {
            Work::Provision { deed, .. } | Work::Invoke { deed, .. } => Some(deed),
            Work::Write(work) => work.deed.as_ref(),
            _ => None,
        }
    }
}
