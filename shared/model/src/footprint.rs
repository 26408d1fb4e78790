//! What a plan reads and writes of its state. It decides whether the plan is still valid, and which applies must wait
//! for each other. `docs/teams.md` has the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use hectare_value::Str;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{ConfigResource, InstanceAddr, Key, Mode, ModuleInstance, OutputState, ResourceAddr, State, codec};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Footprint {
    /// Random. The state remembers it, so that the plan never applies twice.
    pub plan_id: u128,
    /// The managed instances that the plan writes, and those that it has read to decide that.
    pub instances: BTreeMap<InstanceAddr, Access>,
    /// The parts of the state that were read whole, so that a new instance in one of them makes the plan stale.
    pub regions: Regions,
    /// By block: the module instances in which the plan destroys an object of it, and all those around them.
    pub destroyed: BTreeMap<ConfigResource, BTreeSet<ModuleInstance>>,
    /// The instances that depended on a destroyed block when the plan was made, as they were. One that has changed may
    /// now rest on the very object that is destroyed.
    pub dependents: BTreeMap<InstanceAddr, Digest>,
    /// The outputs that the plan writes, as they were.
    pub outputs: BTreeMap<Str, Option<OutputState>>,
    /// The instances that only the refresh has changed, as they were.
    pub refreshed: BTreeMap<InstanceAddr, Digest>,
    /// The `terraform_remote_state` instances that were read, with the outputs that were used. None stands for all.
    pub other_states: BTreeMap<InstanceAddr, Option<BTreeSet<Str>>>,
    /// Groups of written blocks, each with the direct dependencies that its members have.
    pub direct_dependencies: Vec<(Vec<ConfigResource>, Vec<ConfigResource>)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Access {
    pub stored: Digest,
    /// Another apply may store the very refresh that this plan has seen, which changes nothing for it.
    pub refreshed: Digest,
    pub is_written: bool,
}

/// Stands for what matters to a plan of one instance: its provider, its objects' attributes, and a doubt about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(u128);

/// By block: the module instances below which it was read, each with the one key that was read, or with none for all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Regions(BTreeMap<ConfigResource, BTreeSet<(ModuleInstance, Option<Key>)>>);

/// The first thing that two applies both touch, or that has changed under a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overlap {
    Instance(InstanceAddr),
    /// The instance has come to depend on a block of which the plan destroys an object.
    Dependent(InstanceAddr, ConfigResource),
    Output(Str),
}

impl Footprint {
    pub fn writes(&self, addr: &InstanceAddr) -> bool {
        self.instances.get(addr).is_some_and(|access| access.is_written)
    }

    pub fn written(&self) -> impl Iterator<Item = &InstanceAddr> {
        self.instances.iter().filter(|(_, access)| access.is_written).map(|(addr, _)| addr)
    }

    /// The footprint of a change to these instances that rests on no plan.
    pub fn of_writes(addresses: impl IntoIterator<Item = InstanceAddr>) -> Footprint {
        let access = Access { stored: Digest::default(), refreshed: Digest::default(), is_written: true };
        Footprint { instances: addresses.into_iter().map(|addr| (addr, access)).collect(), ..Footprint::default() }
    }

    /// Something that one of the two writes and the other reads or writes.
    pub fn overlap(&self, other: &Footprint) -> Option<Overlap> {
        let instance = self.written().find(|addr| other.touches(addr));
        let instance = instance.or_else(|| other.written().find(|addr| self.touches(addr)));
        let output = || self.outputs.keys().find(|name| other.outputs.contains_key(*name)).cloned();
        instance.cloned().map(Overlap::Instance).or_else(|| output().map(Overlap::Output))
    }

    /// Something that the plan reads or writes and that is no longer as the plan found it.
    pub fn first_change_in(&self, state: &State) -> Option<Overlap> {
        let has_changed = |(addr, access): &(&InstanceAddr, &Access)| {
            ![access.stored, access.refreshed].contains(&Digest::of(state, addr))
        };
        if let Some((addr, _)) = self.instances.iter().find(has_changed) {
            return Some(Overlap::Instance(addr.clone()));
        }
        if let Some((name, _)) = self.outputs.iter().find(|(name, old)| state.outputs.get(*name) != old.as_ref()) {
            return Some(Overlap::Output(name.clone()));
        }
        let is_new = |addr: &InstanceAddr| addr.resource.mode == Mode::Managed && !self.instances.contains_key(addr);
        if let Some(addr) = self.regions.members(state).find(is_new) {
            return Some(Overlap::Instance(addr));
        }
        let mut dependents = self.dependents_in(state).filter(|(addr, _)| !self.writes(addr));
        dependents.find_map(|(addr, block)| match self.dependents.get(&addr) {
            Some(known) => (*known != Digest::of(state, &addr)).then_some(Overlap::Instance(addr)),
            None => Some(Overlap::Dependent(addr, block.clone())),
        })
    }

    /// The managed instances that depend on an object which the plan destroys, each with that object's block.
    pub fn dependents_in<'a>(&'a self, state: &'a State) -> impl Iterator<Item = (InstanceAddr, &'a ConfigResource)> {
        let resources = state.resources.iter().take_while(|_| !self.destroyed.is_empty());
        let stored = resources.filter(|(addr, _)| addr.resource.mode == Mode::Managed).flat_map(|(addr, resource)| {
            resource.instances.iter().flat_map(|(key, instance)| {
                instance.objects().map(|(_, object)| (addr.instance(key.clone()), &object.dependencies))
            })
        });
        let in_doubt = state.doubts.iter().map(|(addr, intent)| (addr.clone(), &intent.ticket.dependencies));
        stored.chain(in_doubt).filter_map(|(addr, dependencies)| {
            let is_destroyed = |block: &&ConfigResource| {
                self.destroyed
                    .get(*block)
                    .is_some_and(|modules| modules.contains(&addr.module.as_far_as(&block.module)))
            };
            let block = dependencies.iter().find(is_destroyed)?;
            Some((addr, block))
        })
    }

    fn touches(&self, addr: &InstanceAddr) -> bool {
        self.instances.contains_key(addr) || self.regions.contains(addr)
    }
}

impl Digest {
    pub fn of(state: &State, addr: &InstanceAddr) -> Digest {
        let resource = state.resources.get(&addr.resource_addr());
        let stored = resource.and_then(|resource| Some((&resource.provider, resource.instances.get(&addr.key)?)));
        let doubt = state.doubts.get(addr).map(|intent| intent.ticket.token);
        if stored.is_none() && doubt.is_none() {
            return Digest::default();
        }
        let objects = stored.map(|(provider, instance)| {
            let objects =
                instance.objects().map(|(key, it)| (key, it.tainted, it.data.schema_version, &it.data.attributes));
            (provider.to_string(), &instance.provider_key, Vec::from_iter(objects))
        });
        let hash: [u8; 32] = Sha256::digest(codec::encode(&(objects, doubt)).unwrap_or_default()).into();
        Digest(hash.first_chunk().copied().map_or(0, u128::from_le_bytes))
    }
}

impl Regions {
    pub fn insert(&mut self, block: ConfigResource, module: ModuleInstance, key: Option<Key>) {
        self.0.entry(block).or_default().insert((module, key));
    }

    pub fn contains(&self, addr: &InstanceAddr) -> bool {
        self.0.get(&addr.config()).is_some_and(|read| covers(read, &addr.module, &addr.key))
    }

    /// The instances inside the regions that have an object or a doubt.
    pub fn members<'a>(&'a self, state: &'a State) -> impl Iterator<Item = InstanceAddr> {
        let read_of = |addr: &ResourceAddr| self.0.get(&addr.config());
        let resources = state.resources.iter().take_while(|_| !self.0.is_empty());
        let read = resources.filter_map(move |(addr, resource)| Some((addr, resource, read_of(addr)?)));
        let stored = read.flat_map(|(addr, resource, read)| {
            let keys = resource.instances.keys().filter(|key| covers(read, &addr.module, key));
            keys.map(|key| addr.instance(key.clone()))
        });
        stored.chain(state.doubts.keys().filter(|addr| self.contains(addr)).cloned())
    }
}

fn covers(read: &BTreeSet<(ModuleInstance, Option<Key>)>, module: &ModuleInstance, key: &Key) -> bool {
    module
        .with_ancestors()
        .any(|outer| read.contains(&(outer.clone(), None)) || read.contains(&(outer, Some(key.clone()))))
}

impl Display for Overlap {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Overlap::Instance(addr) | Overlap::Dependent(addr, _) => addr.fmt(f),
            Overlap::Output(name) => write!(f, "output.{name}"),
        }
    }
}
