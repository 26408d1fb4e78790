//! Judges one apply by what really happened in the cloud, before anything is healed.

use std::collections::{BTreeMap, BTreeSet};

use hectare_model::{Action, InstanceAddr, Plan};

use hectare_value::Value;

use super::{Cloud, text};
use crate::{RunId, Verdict};

/// What the cloud has seen of one apply.
#[derive(Default)]
pub struct ApplyLog {
    /// The object that each instance's last write was for, and whether that succeeded.
    writes: BTreeMap<InstanceAddr, (Option<String>, bool)>,
    /// The objects whose last write, or one of whose provisioners, has failed.
    broken: BTreeSet<String>,
    /// The old object of each replacement that destroys first.
    to_go_first: BTreeMap<InstanceAddr, String>,
    pub effects: Vec<CallEffect>,
}

/// What one call did to one object, whether or not it reported an error.
pub struct CallEffect {
    pub addr: InstanceAddr,
    pub id: String,
    /// The arguments of the resource and of its provider configuration. A destroy has none.
    pub asked: Option<(Value, Value)>,
    /// The object as the call left it.
    pub left: Option<Value>,
}

impl ApplyLog {
    pub fn of(plan: &Plan) -> ApplyLog {
        let replaced = plan.changes.iter().filter(|change| change.action == Action::DeleteThenCreate);
        let to_go_first = replaced.map(|change| (change.addr.clone(), text(&change.before, "id").into())).collect();
        ApplyLog { to_go_first, ..ApplyLog::default() }
    }

    pub fn note_write(&mut self, addr: &InstanceAddr, id: Option<&str>, has_succeeded: bool) {
        self.writes.insert(addr.clone(), (id.map(String::from), has_succeeded));
        if let Some(id) = id {
            self.broken.remove(id);
            self.broken.extend((!has_succeeded).then(|| id.to_owned()));
        }
    }

    pub fn note_failed_provisioner(&mut self, id: &str) {
        self.broken.insert(id.into());
    }
}

impl Cloud {
    /// Nothing is written on top of a change that has failed.
    pub(super) fn check_footing(&self, run: RunId, addr: &InstanceAddr, parents: &str) -> Verdict {
        let log = &self.logs[&run];
        if let Some(parent) = parents.split_whitespace().find(|id| log.broken.contains(*id)) {
            return Err(format!("{addr} was written although the change of {parent}, which it needs, had failed"));
        }
        match log.to_go_first.get(addr).filter(|old| self.things.contains_key(*old)) {
            Some(old) => Err(format!("{addr} was created although {old}, which it replaces, was not destroyed")),
            None => Ok(()),
        }
    }

    /// An apply that reports no error has done all of its plan.
    pub fn check_plan_is_done(&self, run: RunId, plan: &Plan) -> Verdict {
        let log = &self.logs[&run];
        for change in &plan.changes {
            let is_written = match log.writes.get(&change.addr) {
                Some((Some(id), true)) => !log.broken.contains(id),
                _ => false,
            };
            if change.action.writes() && !is_written {
                return Err(format!("a false success: the write of {} did not succeed", change.addr));
            }
            if change.action.destroys() && self.things.contains_key(text(&change.before, "id")) {
                return Err(format!("a false success: the old object of {} is still there", change.addr));
            }
        }
        Ok(())
    }
}
