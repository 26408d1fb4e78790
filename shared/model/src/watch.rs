//! The watch for drift: what a configuration asks of it, which objects that configuration judges, and what a round reads.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Action, Change, InstanceAddr, Mode, Plan, PlanMode, Unchanged};

/// The `drift` block of `hectare.hcl`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WatchSettings {
    pub every: Duration,
    /// For each provider configuration.
    pub reads_per_second: f64,
}

/// The objects that one apply writes or has found unchanged. The order of the variants is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coverage {
    Only(BTreeSet<InstanceAddr>),
    AllBut(BTreeSet<InstanceAddr>),
}

/// What one round of a watch is to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    /// In the order in which they are to be read.
    pub objects: Vec<InstanceAddr>,
    /// A refresh may have stored the drift of these, so the state is no measure for them.
    pub suspects: BTreeSet<InstanceAddr>,
    /// No read begins after this long.
    pub time_limit: Duration,
    /// The apply had forwarded variables, which may have chosen another account than the pool's own credentials do.
    pub lacks_environment: bool,
}

impl Coverage {
    pub fn of(plan: &Plan) -> Coverage {
        if plan.inputs.options.mode != PlanMode::Normal || plan.inputs.options.invoke.is_some() {
            return Coverage::Only(BTreeSet::new());
        }
        let changes = plan.changes.iter().filter(|it| it.addr.resource.mode == Mode::Managed && it.deposed.is_none());
        let (leaving, staying): (Vec<_>, Vec<_>) =
            changes.partition(|change| matches!(change.action, Action::Delete | Action::Forget));
        let addresses = |changes: Vec<&Change>, more: &BTreeSet<InstanceAddr>| {
            changes.into_iter().map(|change| &change.addr).chain(more).cloned().collect()
        };
        match plan.delta.as_ref().map(|delta| &delta.unchanged) {
            Some(Unchanged::Only(unchanged)) => Coverage::Only(addresses(staying, unchanged)),
            Some(Unchanged::AllBut(unplanned)) => Coverage::AllBut(addresses(leaving, unplanned)),
            None if plan.is_complete() => Coverage::AllBut(addresses(leaving, &BTreeSet::new())),
            None => Coverage::Only(addresses(staying, &BTreeSet::new())),
        }
    }

    pub fn includes(&self, addr: &InstanceAddr) -> bool {
        match self {
            Coverage::Only(listed) => listed.contains(addr),
            Coverage::AllBut(listed) => !listed.contains(addr),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Coverage::Only(listed) if listed.is_empty())
    }

    pub fn exclude(&mut self, addresses: impl IntoIterator<Item = InstanceAddr>) {
        match self {
            Coverage::Only(listed) => addresses.into_iter().for_each(|addr| _ = listed.remove(&addr)),
            Coverage::AllBut(listed) => listed.extend(addresses),
        }
    }
}
