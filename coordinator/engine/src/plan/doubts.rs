//! What objects in doubt mean for a plan: what must wait for them, and how an import settles one.

use std::sync::Arc;

use hectare_config::When;
use hectare_model::{ConfigResource, DeferralReason, InstanceAddr, Intent, ObjectData, ProviderConfig, State};
use rustc_hash::FxHashSet;

use super::Planner;
use crate::graph::{Graph, StoredDependencies};

/// A block may have been edited since its create was sent, so both its old and its present dependencies count.
pub fn blocks_needed(graph: &Graph, stored: &StoredDependencies, state: &State) -> FxHashSet<ConfigResource> {
    let mut needed = FxHashSet::default();
    for (addr, intent) in &state.doubts {
        let present = graph.find_resource(&addr.config()).map(|id| &*stored.by_node[id]);
        needed.extend(intent.ticket.dependencies.iter().chain(present.unwrap_or_default()).cloned());
    }
    needed
}

impl Planner<'_> {
    pub(super) fn deferral_by_doubt(&self, addr: &InstanceAddr) -> Option<DeferralReason> {
        if self.start.being_created.contains(addr) {
            return Some(DeferralReason::BeingCreated);
        }
        self.start.doubts.contains_key(addr).then_some(DeferralReason::InDoubt)
    }

    /// The intent of the create that an import to this address would settle.
    pub(super) fn doubt_at(&self, addr: &InstanceAddr) -> Option<&Intent> {
        self.start.doubts.get(addr).filter(|_| !self.start.being_created.contains(addr))
    }

    /// Whether the create in doubt was to be followed by provisioners, which then never ran.
    pub(super) fn lacks_provisioning(&self, addr: &InstanceAddr) -> bool {
        let graph = self.job.graph;
        let block = graph.find_resource(&addr.config()).and_then(|id| graph.resource(id));
        let has_provisioners =
            || block.is_some_and(|it| it.block.provisioners.iter().any(|it| it.when == When::Create));
        self.doubt_at(addr).is_some_and(|intent| intent.ticket.tainted || has_provisioners())
    }

    /// Whether this is the object that the create in doubt was to replace, and so cannot be what it made.
    pub(super) fn is_being_replaced(&self, addr: &InstanceAddr, found: &ObjectData) -> bool {
        let is_beside_old = self.doubt_at(addr).is_some_and(|intent| intent.ticket.create_before_destroy);
        let mut old = self.start.instance(addr).into_iter().flat_map(|instance| instance.objects());
        is_beside_old && old.any(|(_, object)| object.data.is_same_object(found))
    }

    /// Puts an imported object into the prior state as what the create in doubt made.
    pub(super) fn settle_by_import(&self, addr: &InstanceAddr, provider: &ProviderConfig, found: ObjectData) {
        let mut prior = self.prior.borrow_mut();
        let Some(intent) = prior.doubts.remove(addr) else { return };
        let mut instance = prior.instance(addr).cloned().unwrap_or_default();
        intent.place(&mut instance, found, self.lacks_provisioning(addr));
        instance.current = instance.current.map(|object| Arc::new(self.imported(addr, Arc::unwrap_or_clone(object))));
        prior.insert(addr, provider, instance);
    }
}
