//! Which objects a destroy takes. A target brings what depends on it; an exclusion spares what it depends on.

use hectare_model::{ConfigResource, InstanceAddr, PlanMode, PlanOptions, ResourceAddr, State};
use rustc_hash::FxHashSet;

use crate::graph::Filter;

pub enum Doomed {
    Everything,
    Only(FxHashSet<InstanceAddr>),
}

impl Doomed {
    pub fn of(options: &PlanOptions, state: &State) -> Doomed {
        let filter = Filter::of(options);
        match options.mode {
            PlanMode::Destroy if filter.is_empty() => Doomed::Everything,
            PlanMode::Destroy if filter.excludes() => Doomed::Only(not_spared(&filter, state)),
            PlanMode::Destroy => Doomed::Only(with_dependents(&filter, state)),
            _ => Doomed::Only(FxHashSet::default()),
        }
    }

    pub fn contains(&self, addr: &InstanceAddr) -> bool {
        match self {
            Doomed::Everything => true,
            Doomed::Only(instances) => instances.contains(addr),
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
    let mut doomed: FxHashSet<_> =
        state.instances().map(|(addr, ..)| addr).filter(|addr| filter.admits(addr)).collect();
    // Stored dependencies are transitive when written, but a later targeted apply can leave them behind.
    loop {
        let taken: FxHashSet<Related> = doomed.iter().flat_map(names).collect();
        let before = doomed.len();
        for (addr, ..) in state.instances() {
            if dependencies(state, &addr).any(|dependency| taken.contains(&dependency)) {
                doomed.insert(addr);
            }
        }
        if doomed.len() == before {
            return doomed;
        }
    }
}

fn not_spared(filter: &Filter, state: &State) -> FxHashSet<InstanceAddr> {
    let (mut doomed, mut spared): (Vec<_>, Vec<_>) =
        state.instances().map(|(addr, ..)| addr).partition(|addr| filter.admits(addr));
    while !spared.is_empty() {
        let needed: FxHashSet<Related> = spared.iter().flat_map(|addr| dependencies(state, addr)).collect();
        (spared, doomed) = doomed.into_iter().partition(|addr| names(addr).iter().any(|name| needed.contains(name)));
    }
    doomed.into_iter().collect()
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
