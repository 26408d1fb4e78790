//! Incremental planning. Under `-refresh=changed`, a resource is not evaluated again if its text, its inputs, its
//! provider, its objects and their fingerprints are all as they were when an earlier plan found it unchanged.
//!
//! Every other cell is evaluated as always, so an edit reaches exactly the resources whose inputs it changes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use hectare_model::paths::Recipient;
use hectare_model::{PlanMode, Refresh, ResourceAddr};
use hectare_value::{Marks, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Planner;
use super::delta::follows_from_object;
use crate::fingerprint_table::Fingerprint;
use crate::fingerprints::digest;
use crate::graph::{Kind, Name, Need, NodeId, ResourceNode, Via};
use crate::plan_cache::{Entry, PlanCache, Premises};
use crate::walk::{Detail, Flags, Instance, Job, Sealed, Site};

const LARGEST_CACHE: usize = 1 << 30;
/// Many cells often read one large value, which is then compared only once.
const COMPARISONS_KEPT: usize = 32;
const LARGE_VALUE: usize = 64;

pub struct Reuse {
    earlier: Arc<PlanCache>,
    /// The keys of the fingerprints that have changed since, sorted.
    outdated: Vec<u64>,
    /// By node: whether another one reads its value.
    is_read: Vec<bool>,
    /// By node, for resources and provider configurations. None for one that cannot be reused.
    digests: RefCell<FxHashMap<NodeId, Option<Fingerprint>>>,
    comparisons: RefCell<VecDeque<(Value, Value, bool)>>,
    /// The resources with an object in doubt, one to replace, or one that names a file. Those are planned each time.
    barred: RefCell<FxHashSet<ResourceAddr>>,
    next: RefCell<PlanCache>,
    reused: RefCell<FxHashSet<ResourceAddr>>,
}

impl Reuse {
    /// A plan that selects only some instances, or that must hold every `NoOp` change, has no use for the cache.
    pub fn begin(job: Job, doubts: impl Iterator<Item = ResourceAddr>) -> Option<Reuse> {
        let options = &job.inputs.options;
        let is_whole = options.targets.is_empty() && options.excludes.is_empty() && options.invoke.is_none();
        let is_of_use = options.shares_state
            && options.mode == PlanMode::Normal
            && matches!(options.refresh, Refresh::All | Refresh::Changed)
            && is_whole
            && job.inputs.since.is_none();
        let earlier = job.port.plan_cache.borrow().clone().filter(|_| is_of_use)?;
        let earlier = if options.refresh == Refresh::Changed { earlier } else { Arc::default() };
        let mut is_read = vec![false; job.graph.nodes.len()];
        for need in job.graph.nodes.iter().flat_map(|node| &node.needs).filter(|need| need.via != Via::Inside) {
            is_read[need.node] = true;
        }
        Some(Reuse {
            outdated: earlier.fingerprints.changed_in(&job.port.fingerprints.table()),
            earlier,
            is_read,
            digests: RefCell::default(),
            comparisons: RefCell::default(),
            barred: RefCell::new(doubts.chain(options.replace.iter().map(|addr| addr.resource_addr())).collect()),
            next: RefCell::default(),
            reused: RefCell::default(),
        })
    }

    /// Leaves the cache for the next plan, and gives the resources that were not evaluated.
    pub fn finish(self, job: Job) -> FxHashSet<ResourceAddr> {
        if !job.reports.has_errors() && !job.port.is_stopped() {
            let next = PlanCache { fingerprints: job.port.fingerprints.table(), ..self.next.into_inner() };
            job.port.plan_cache.replace(Some(Arc::new(next)));
        }
        self.reused.into_inner()
    }

    pub fn has_reused(&self) -> bool {
        !self.reused.borrow().is_empty()
    }

    /// Whether a path may be used depends on the run's files, which are no premise.
    pub fn note_config(&self, instance: &Instance, config: &Value) {
        if !Recipient::Object(&instance.setup).path_arguments(config).is_empty() {
            self.barred.borrow_mut().insert(instance.addr.resource_addr());
        }
    }

    fn keep(&self, addr: ResourceAddr, entry: Arc<Entry>) {
        let mut next = self.next.borrow_mut();
        if next.bytes + entry.bytes() <= LARGEST_CACHE {
            next.bytes += entry.bytes();
            next.entries.insert(addr, entry);
        }
    }

    fn still_holds(&self, entry: &Entry, now: &Premises) -> bool {
        let then = &entry.premises;
        let (few, many) = match entry.fingerprint_keys.len() < self.outdated.len() {
            true => (&entry.fingerprint_keys, &self.outdated),
            false => (&self.outdated, &entry.fingerprint_keys),
        };
        then.block == now.block
            && then.dependencies == now.dependencies
            && then.inputs.len() == now.inputs.len()
            && then.inputs.iter().zip(&now.inputs).all(|(old, new)| self.are_equal(old, new))
            && then.stored == now.stored
            && !few.iter().any(|key| many.binary_search(key).is_ok())
    }

    fn are_equal(&self, old: &Value, new: &Value) -> bool {
        if old.is_same(new) || new.size() < LARGE_VALUE {
            return old.is_same(new) || old == new;
        }
        let mut comparisons = self.comparisons.borrow_mut();
        let known = comparisons.iter().position(|(one, other, _)| one.is_same(old) && other.is_same(new));
        let known = known.and_then(|position| comparisons.remove(position));
        let comparison = known.unwrap_or_else(|| (old.clone(), new.clone(), old == new));
        let are_equal = comparison.2;
        comparisons.truncate(COMPARISONS_KEPT);
        comparisons.push_front(comparison);
        are_equal
    }

    fn remembered(&self, id: NodeId, make: impl FnOnce() -> Option<Fingerprint>) -> Option<Fingerprint> {
        let known = self.digests.borrow().get(&id).copied();
        known.unwrap_or_else(|| {
            let made = make();
            self.digests.borrow_mut().insert(id, made);
            made
        })
    }
}

impl Planner<'_> {
    /// All that the resource's plan rests on. None if it must be planned whatever that is.
    pub(super) fn premises(&self, site: &Site, resource: &ResourceNode) -> Option<(ResourceAddr, Premises)> {
        let reuse = self.reuse.as_ref().filter(|_| !site.upstream.deferred)?;
        let id = site.id()?;
        let addr = ResourceAddr { module: site.frame.addr.clone(), resource: resource.block.name.clone() };
        let stored = self.start.resources.get(&addr).filter(|_| !reuse.barred.borrow().contains(&addr))?.clone();
        let premises = Premises {
            block: reuse.remembered(id, || self.digest_of_block(reuse, site, id, resource))?,
            dependencies: self.stored_dependencies.by_node[id].clone(),
            inputs: site.node()?.needs.iter().map(|need| input(site, need)).collect::<Option<_>>()?,
            stored,
        };
        Some((addr, premises))
    }

    /// Seals the cell as the earlier plan did, if that still holds.
    pub(super) fn reused(&self, site: &Site, addr: &ResourceAddr, premises: &Premises) -> Option<Sealed> {
        let reuse = self.reuse.as_ref()?;
        let entry = reuse.earlier.entries.get(addr).filter(|entry| reuse.still_holds(entry, premises))?;
        let value = if reuse.is_read[site.id()?] { entry.value.clone()? } else { Value::dynamic() };
        let instances = &entry.expansion.instances;
        if !site.count_instances(instances.len()) {
            return None;
        }
        site.pass_checks(instances.iter().map(|repeat| &repeat.key));
        self.trusted.set(self.trusted.get() + instances.len() as u64);
        reuse.reused.borrow_mut().insert(addr.clone());
        reuse.keep(addr.clone(), entry.clone());
        Some(Sealed { value, flags: Flags::default(), detail: Detail::Instances(entry.expansion.clone(), Vec::new()) })
    }

    /// Keeps the cell for the next plan, if each of its objects was found exactly as it is stored.
    pub(super) fn offer_for_reuse(
        &self,
        site: &Site,
        addr: ResourceAddr,
        premises: Premises,
        sealed: &Sealed,
    ) -> Option<()> {
        let reuse = self.reuse.as_ref().filter(|reuse| !reuse.barred.borrow().contains(&addr))?;
        let Detail::Instances(expansion, positions) = &sealed.detail else { return None };
        let prior = self.prior.borrow();
        let is_as_stored = prior.resources.get(&addr) == Some(&premises.stored)
            && premises.stored.instances.len() == positions.len()
            && premises.stored.instances.values().all(|instance| instance.deposed.is_empty());
        if !is_as_stored || sealed.flags.changes || sealed.flags.deferred {
            return None;
        }
        let changes = self.changes.borrow();
        let key_of = |position: &Option<usize>| {
            let change = Some(&changes[(*position)?]).filter(|change| follows_from_object(change, &prior))?;
            self.job.port.fingerprints.confirmed_key(&change.addr)
        };
        let mut fingerprint_keys: Vec<u64> = positions.iter().map(key_of).collect::<Option<_>>()?;
        fingerprint_keys.sort_unstable();
        let value = reuse.is_read[site.id()?].then(|| sealed.value.clone());
        reuse.keep(addr, Arc::new(Entry { premises, fingerprint_keys, expansion: expansion.clone(), value }));
        Some(())
    }

    fn digest_of_block(&self, reuse: &Reuse, site: &Site, id: NodeId, resource: &ResourceNode) -> Option<Fingerprint> {
        let graph = self.job.graph;
        let block = &resource.block;
        let module = &graph.config.modules[site.frame.module];
        let mut is_volatile = false;
        block.written.expressions(&mut |expr| is_volatile = is_volatile || expr.is_volatile());
        // A provider's key that a module call chooses is no part of this block.
        if is_volatile || resource.inherited_provider_key.is_some() || !block.lifecycle.action_triggers.is_empty() {
            return None;
        }
        let bodies = [&block.written].into_iter().chain(module.module.provider_meta.values());
        let texts = bodies.map(|body| body.canonical_text(&graph.config.sources));
        let provider = reuse.remembered(resource.provider, || {
            let node = &graph.nodes[resource.provider];
            let frame = site.frame.ancestor(node.module)?;
            let Detail::Provider(setups) = &frame.sealed(node)?.detail else { return None };
            let each = setups.values().map(|setup| self.job.port.fingerprints.of_setup(setup));
            digest(&each.collect::<Option<Vec<_>>>()?)
        })?;
        let surroundings = (&module.directory, &self.job.inputs.workspace, graph.needs_later_release, self.eager[id]);
        digest(&(Vec::from_iter(texts), provider, surroundings))
    }
}

/// None for a cell whose value is not all that the resource takes from it, or is not one to keep.
fn input(site: &Site, need: &Need) -> Option<Value> {
    let graph = site.graph();
    let id = match &graph.nodes[need.node].kind {
        Kind::Import(_) => return None,
        // A reference to a variable waits for its validation.
        Kind::Validation(variable) => graph.find(site.frame.module, &Name::Variable(variable.name.clone()))?,
        _ => need.node,
    };
    let node = &graph.nodes[id];
    let frame = site.frame.ancestor(node.module)?;
    let Sealed { value, flags, .. } = frame.sealed(node)?;
    let is_plain = value.is_wholly_known() && !value.deep_marks().contains(Marks::EPHEMERAL);
    (is_plain && !flags.changes).then(|| value.clone())
}
