//! The objects that no cell stands for: their block, or their module instance, is gone.

use hectare_lang::Diagnostic;
use hectare_model::{InstanceAddr, Mode, PlanMode, Reason, ResourceAddr, ResourceState};
use rustc_hash::FxHashSet;

use super::Planner;
use super::stored::Disposition;
use crate::failure::{Attempt, Failed};
use crate::graph::{Name, NodeId, Selection};
use crate::refactoring::removal;
use crate::signal::all;
use crate::walk::{Site, Walk};

/// What a walk made of a resource in the state.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// Its cell has dealt with it.
    Visited,
    NoBlock,
    NoModuleInstance,
    /// Its cell or its module is not selected, or not known yet. That never makes it an orphan.
    Undecided,
}

impl Planner<'_> {
    pub(super) fn providers_of_stored_objects(&self, selection: &Selection) -> Attempt<FxHashSet<NodeId>> {
        let mut providers = Ok(FxHashSet::default());
        for (addr, resource) in self.start.resources.iter().filter(|(addr, _)| addr.resource.mode == Mode::Managed) {
            let is_touched = |addr: InstanceAddr| {
                self.destroy_set.contains(&addr)
                    || selection.has_orphan(self.job.graph, &addr) && self.may_remove(&addr)
            };
            let has_cell = self.job.graph.find_resource(&addr.config()).is_some() && self.mode != PlanMode::Destroy;
            if !has_cell && resource.instances.keys().any(|key| is_touched(addr.instance(key.clone()))) {
                let provider = self.provider_of(addr, resource);
                providers = providers.and_then(|mut found| provider.map(|id| found.insert(id)).map(|_| found));
            }
        }
        providers
    }

    pub(super) async fn plan_leftovers(&self, walk: &Walk<'_>) {
        if self.job.reports.has_errors() {
            return;
        }
        let mut managed = Vec::new();
        for (addr, resource) in &self.start.resources {
            let standing = standing(walk, addr);
            if standing == Standing::Visited {
                continue;
            }
            let block = self.job.graph.find_resource(&addr.config());
            for stored in self.stored_objects(addr, |_, _| true) {
                let is_selected = match block {
                    Some(id) => walk.selection.nodes[id] && walk.selection.has_instance(id, &stored.addr),
                    None => walk.selection.has_orphan(self.job.graph, &stored.addr),
                };
                let is_orphan = is_selected && standing != Standing::Undecided && self.selects_undeclared(&stored);
                if addr.resource.mode != Mode::Managed {
                    if is_orphan && !self.needs_only_providers() {
                        self.prior.borrow_mut().remove(&stored.addr);
                    }
                } else if self.destroy_set.contains(&stored.addr) || is_orphan && !self.needs_only_providers() {
                    managed.push((self.disposition(&stored.addr, standing), resource, stored));
                }
            }
        }
        let planned = all(managed.into_iter().map(async |(disposition, resource, stored)| {
            let provider = self.provider_of(&stored.addr.resource_addr(), resource)?;
            let disposition = match disposition {
                Disposition::Deleted(_) if stored.deposed.is_some() => Disposition::Deleted(None),
                _ => disposition,
            };
            self.plan_stored(&Site::detached(walk, &stored.addr), provider, stored, disposition).await
        }));
        self.job.reports.conclude(planned.await.into_iter().try_for_each(|decision| decision.map(drop)));
    }

    fn disposition(&self, addr: &InstanceAddr, standing: Standing) -> Disposition {
        let reason = match standing {
            _ if self.mode == PlanMode::Destroy => None,
            Standing::NoBlock if self.moves.previous(addr).is_some() => Some(Reason::DeleteBecauseNoMoveTarget),
            Standing::NoBlock => Some(Reason::DeleteBecauseNoResourceConfig),
            _ => Some(Reason::DeleteBecauseNoModule),
        };
        let is_kept = || removal(self.job.graph, &addr.config()).is_some_and(|removal| !removal.destroy);
        match self.mode {
            PlanMode::RefreshOnly => Disposition::Stays,
            PlanMode::Destroy if !self.destroy_set.contains(addr) => Disposition::Stays,
            _ if standing == Standing::NoBlock && is_kept() => Disposition::Forgotten(reason),
            _ => Disposition::Deleted(reason),
        }
    }

    /// The block's provider configuration while there is a block; after that, the one that the state names.
    fn provider_of(&self, addr: &ResourceAddr, resource: &ResourceState) -> Attempt<NodeId> {
        let graph = self.job.graph;
        let declared =
            graph.find_resource(&addr.config()).and_then(|id| graph.resource(id)).map(|block| block.provider);
        declared.or_else(|| graph.providers.get(&resource.provider).copied()).ok_or_else(|| -> Failed {
            let detail = format!("It was made with {}, which is no longer in the configuration.", resource.provider);
            let mistake = Diagnostic::error("Provider configuration not present", detail).address(addr);
            self.job.reports.fail(mistake.hint("put the provider block back until its objects are destroyed"))
        })
    }
}

fn standing(walk: &Walk, addr: &ResourceAddr) -> Standing {
    let graph = walk.job.graph;
    let Some(block) = graph.find_resource(&addr.config()) else { return Standing::NoBlock };
    let mut frame = &walk.root;
    for step in addr.module.0.iter() {
        let call =
            graph.find(frame.module, &Name::Expand(step.name.clone())).and_then(|id| frame.sealed(&graph.nodes[id]));
        match call.filter(|call| call.expansion().is_some_and(|expansion| expansion.is_known())) {
            None => return Standing::Undecided,
            Some(call) => match call.frame(&step.key) {
                Some(child) => frame = child,
                None => return Standing::NoModuleInstance,
            },
        }
    }
    if walk.selection.nodes[block] { Standing::Visited } else { Standing::Undecided }
}
