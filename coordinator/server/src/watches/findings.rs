//! What one watch has found, and how readings change that.

use std::collections::{BTreeMap, BTreeSet};

use hectare_model::InstanceAddr;
use hectare_proto::cluster::{Drift, WatchProblem};
use hectare_proto::stored;
use hectare_runner::watching::{Reading, Verdict};

/// Lost credentials fail every object alike, so a few stand for all.
const MOST_PROBLEMS: usize = 100;
/// Past so many drifted objects, no more differences are kept.
const MOST_DIFFERENCES: usize = 1000;
const NO_DIFFERENCE: &str = "So many objects have drifted that this one's difference is not kept. A plan shows it.";

#[derive(Clone, Default, PartialEq)]
pub struct Findings {
    pub drift: BTreeMap<InstanceAddr, Drift>,
    /// Why each cannot be judged.
    pub problems: BTreeMap<InstanceAddr, String>,
    /// A refresh has stored the drift of these since they were last read.
    pub suspects: BTreeSet<InstanceAddr>,
}

impl Findings {
    /// An object that cannot be read keeps the drift that it had.
    pub fn take_in(&mut self, Reading { addr, at, verdict }: &Reading) {
        match verdict {
            Verdict::Failed(cause) => self.note_problem(addr, cause),
            Verdict::Sound => self.forget(addr),
            Verdict::Drifted { is_deleted, difference } => {
                let earlier = self.drift.remove(addr);
                self.forget(addr);
                let is_kept =
                    earlier.as_ref().map_or(self.drift.len() < MOST_DIFFERENCES, |it| it.difference != NO_DIFFERENCE);
                let drift = Drift {
                    address: addr.to_string(),
                    is_deleted: *is_deleted,
                    since: earlier.map_or(at / 1000, |earlier| earlier.since),
                    difference: if is_kept { difference.clone() } else { NO_DIFFERENCE.into() },
                };
                self.drift.insert(addr.clone(), drift);
            }
        }
    }

    pub fn note_problem(&mut self, addr: &InstanceAddr, cause: &str) {
        if self.problems.len() < MOST_PROBLEMS || self.problems.contains_key(addr) {
            self.problems.insert(addr.clone(), cause.into());
        }
    }

    pub fn forget(&mut self, addr: &InstanceAddr) {
        self.drift.remove(addr);
        self.problems.remove(addr);
        self.suspects.remove(addr);
    }

    pub fn addresses(&self) -> Vec<InstanceAddr> {
        self.drift.keys().chain(self.problems.keys()).chain(&self.suspects).cloned().collect()
    }

    pub fn problems(&self) -> Vec<WatchProblem> {
        let problem =
            |(addr, cause): (&InstanceAddr, &String)| WatchProblem { address: addr.to_string(), cause: cause.clone() };
        self.problems.iter().map(problem).collect()
    }

    /// A cause often holds the id of a request, and another wording of it is not worth a write.
    pub(super) fn is_stored_as(&self, stored: &Findings) -> bool {
        self.drift == stored.drift
            && self.suspects == stored.suspects
            && self.problems.keys().eq(stored.problems.keys())
    }

    pub(super) fn to_stored(&self) -> stored::Findings {
        stored::Findings {
            drift: self.drift.values().cloned().collect(),
            problems: self.problems(),
            suspects: self.suspects.iter().map(ToString::to_string).collect(),
        }
    }

    pub(super) fn from_stored(stored: stored::Findings) -> Findings {
        Findings {
            drift: stored.drift.into_iter().filter_map(|it| Some((it.address.parse().ok()?, it))).collect(),
            problems: stored.problems.into_iter().filter_map(|it| Some((it.address.parse().ok()?, it.cause))).collect(),
            suspects: stored.suspects.iter().filter_map(|address| address.parse().ok()).collect(),
        }
    }
}
