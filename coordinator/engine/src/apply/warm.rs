//! Starting each provider that an apply will need, unconfigured, so that it is ready when its first object's turn comes.

use std::collections::BTreeSet;

use hectare_model::{Action, Call};

use super::Applier;
use crate::signal::all;

impl Applier<'_> {
    /// A failure to start is left for the first task that needs the provider to report.
    pub(super) async fn warm_providers(&self) {
        let graph = self.job.graph;
        let acting = self.plan.changes.iter().filter(|change| !matches!(change.action, Action::NoOp | Action::Forget));
        let mut needed = BTreeSet::new();
        needed.extend(acting.map(|change| &change.provider.provider).filter(|provider| !provider.is_builtin()));
        // An unconfigured process starts in the run's own pool, where it would be of no use to another.
        for provider in graph.providers.values().filter_map(|id| graph.provider(*id)) {
            if graph.config.settings.placement(&provider.label()).pool.is_some() {
                needed.remove(&provider.addr.provider);
            }
        }
        let setups = needed.into_iter().filter_map(|provider| self.job.providers.get(provider).ok());
        all(setups.map(|setup| self.job.port.call(setup, Call::Configure, u32::MAX))).await;
    }
}
