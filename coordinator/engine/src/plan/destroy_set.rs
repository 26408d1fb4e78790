//! Which objects a destroy takes. A target brings what depends on it; an exclusion spares what it depends on.

use hectare_model::{ConfigResource, InstanceAddr, PlanMode, PlanOptions, ResourceAddr, State};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::Filter;

pub enum DestroySet {
    Everything,
    Only(FxHashSet<InstanceAddr>),
}

impl DestroySet {
    pub fn of(options: &PlanOptions, state: &State) -> DestroySet {
        let filter = Filter::of(options);
        match options.mode {
            PlanMode::Destroy if filter.is_empty() => DestroySet::Everything,
            PlanMode::Destroy if filter.excludes() => DestroySet::Only(not_spared(&filter, state)),
            PlanMode::Destroy => DestroySet::Only(with_dependents(&filter, state)),
            _ => DestroySet::Only(FxHashSet::default()),
        }
    }

    pub fn contains(&self, addr: &InstanceAddr) -> bool {
        match self {
            DestroySet::Everything => true,
            DestroySet::Only(instances) => instances.contains(addr),
        }
    }
}

/// A stored dependency names a block. Within its own module, it means that module instance alone.
#[derive(PartialEq, Eq, Hash)]
enum Related {
    Beside(ResourceAddr),
    Elsewhere(ConfigResource),
}

fn with_dependents(filter: &Filter, state: &State) -> FxHashSet<InstanceAddr> {
    let (targeted, others) = state.instances().map(|(addr, ..)| addr).partition(|addr| filter.admits(addr));
    spread(targeted, others, |addr| names(addr).into(), |addr| dependencies(state, addr).collect())
}

fn not_spared(filter: &Filter, state: &State) -> FxHashSet<InstanceAddr> {
    let (others, excluded) = state.instances().map(|(addr, ..)| addr).partition(|addr| filter.admits(addr));
    let spared = spread(excluded, others, |addr| dependencies(state, addr).collect(), |addr| names(addr).into());
    state.instances().map(|(addr, ..)| addr).filter(|addr| !spared.contains(addr)).collect()
}

/// `first`, and each of `others` that answers to what one already taken calls. One step would not do: stored
/// dependencies are transitive when written, but a later targeted apply can leave them behind.
fn spread(
    first: Vec<InstanceAddr>,
    others: Vec<InstanceAddr>,
    calls: impl Fn(&InstanceAddr) -> Vec<Related>,
    answers_to: impl Fn(&InstanceAddr) -> Vec<Related>,
) -> FxHashSet<InstanceAddr> {
    let mut listening: FxHashMap<Related, Vec<&InstanceAddr>> = FxHashMap::default();
    for addr in &others {
        answers_to(addr).into_iter().for_each(|name| listening.entry(name).or_default().push(addr));
    }
    let mut taken = FxHashSet::default();
    let mut pending = Vec::from_iter(&first);
    while let Some(addr) = pending.pop() {
        if taken.insert(addr.clone()) {
            pending.extend(calls(addr).iter().filter_map(|name| listening.remove(name)).flatten());
        }
    }
    taken
}

fn names(addr: &InstanceAddr) -> [Related; 2] {
    [Related::Beside(addr.resource_addr()), Related::Elsewhere(addr.config())]
}

fn dependencies<'a>(state: &'a State, addr: &'a InstanceAddr) -> impl Iterator<Item = Related> + 'a {
    let path = addr.module.path();
    let objects = state.instance(addr).into_iter().flat_map(|instance| instance.objects());
    objects.flat_map(|(_, object)| object.dependencies.iter()).map(move |block| match block.module == path {
        true => Related::Beside(ResourceAddr { module: addr.module.clone(), resource: block.resource.clone() }),
        false => Related::Elsewhere(block.clone()),
    })
}
