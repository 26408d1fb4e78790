//! A plan that leaves out what it neither changes nor reads, so that its size follows the change and not the state.
//!
//! Such a plan applies as it is. Only to show all of it is it joined with its base, the state that it was made from.

use std::collections::BTreeSet;

use hectare_value::Str;
use serde::{Deserialize, Serialize};

use crate::{Change, InstanceAddr, Mode, ModuleInstance, Operation, Plan, ResourceName, Schemas, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delta {
    /// The cells that the apply evaluates, with all that they need. The others would only repeat the plan.
    pub cells: Vec<(ModuleInstance, NodeName)>,
    pub unchanged: Unchanged,
    /// How many instances the base has.
    pub base_size: u64,
    /// How many of the unchanged ones an earlier plan has evaluated, in place of this one.
    pub reused: u64,
}

/// The managed instances that were found unchanged, and whose `NoOp` changes are left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Unchanged {
    Only(BTreeSet<InstanceAddr>),
    /// Of those that have a current object, and no change in the plan.
    AllBut(BTreeSet<InstanceAddr>),
}

/// What a node of the graph is called in its module. The order of the variants is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum NodeName {
    Variable(Str),
    Validation(Str),
    Local(Str),
    Output(Str),
    Resource(ResourceName),
    Expand(Str),
    CallOutput(Str, Str),
    Close(Str),
    Check(Str),
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("it was made from another version of the state")]
    OtherVersion,
    #[error("{0} cannot be read: {1}")]
    Unreadable(InstanceAddr, String),
}

impl Plan {
    /// The change of an instance's current object.
    pub fn change_of(&self, addr: &InstanceAddr) -> Option<&Change> {
        let position = self.changes.partition_point(|change| change.addr < *addr);
        self.changes.get(position).filter(|change| change.addr == *addr && change.deposed.is_none())
    }

    /// Puts back all that a delta leaves out. The result is for showing: its footprint is gone.
    pub fn join(mut self, mut base: State) -> Result<Plan, JoinError> {
        let Some((delta, footprint)) = self.delta.take().zip(self.footprint.take()) else { return Ok(self) };
        let own = &self.prior.revision;
        if (&base.revision.lineage, base.revision.serial) != (&own.lineage, own.serial) {
            return Err(JoinError::OtherVersion);
        }
        base.resources.retain(|_, resource| !resource.instances.is_empty());
        footprint.written().chain(footprint.refreshed.keys()).for_each(|addr| drop(base.remove(addr)));
        for (addr, resource, instance) in self.prior.instances() {
            base.insert(&addr, &resource.provider, instance.clone());
        }
        self.prior.resources = base.resources;

        let is_unchanged = |addr: &InstanceAddr| match &delta.unchanged {
            Unchanged::Only(listed) => listed.contains(addr),
            Unchanged::AllBut(listed) => !listed.contains(addr) && self.change_of(addr).is_none(),
        };
        let managed = self.prior.instances().map(|(addr, ..)| addr).filter(|it| it.resource.mode == Mode::Managed);
        let unchanged = managed.filter(is_unchanged).filter_map(|addr| Change::none(addr, &self.prior, &self.schemas));
        let mut changes: Vec<Change> = unchanged.collect::<Result<_, _>>()?;
        changes.extend(self.changes.iter().cloned());
        changes.sort_by(|a, b| (&a.addr, &a.deposed).cmp(&(&b.addr, &b.deposed)));
        self.replace_changes(changes);
        Ok(self)
    }

    /// Takes a sorted list that differs only in `NoOp` changes, and renumbers the operations to match.
    pub fn replace_changes(&mut self, changes: Vec<Change>) {
        for operation in &mut self.order.nodes {
            if let Operation::Write(position) | Operation::Destroy(position) = operation {
                let old = &self.changes[*position as usize];
                *position = changes.partition_point(|new| (&new.addr, &new.deposed) < (&old.addr, &old.deposed)) as u32;
            }
        }
        self.changes = changes;
    }
}

impl Change {
    /// The `NoOp` change of an instance. Gives none if that has no current object.
    pub fn none(addr: InstanceAddr, state: &State, schemas: &Schemas) -> Option<Result<Change, JoinError>> {
        let resource = state.resources.get(&addr.resource_addr())?;
        let instance = resource.instances.get(&addr.key)?;
        let data = &instance.current.as_ref()?.data;
        let schema =
            schemas.resource(&resource.provider.provider, &addr.resource).ok_or("its schema is missing".into());
        let (value, identity) = match schema.and_then(|it| Ok((data.decode(it)?, data.decode_identity(it)?))) {
            Ok(decoded) => decoded,
            Err(cause) => return Some(Err(JoinError::Unreadable(addr, cause))),
        };
        Some(Ok(Change {
            before: value.clone(),
            after: value,
            before_identity: identity.clone(),
            after_identity: identity,
            private: data.private.clone(),
            ..Change::without_values(addr, resource.provider.clone(), instance.provider_key.clone())
        }))
    }
}
