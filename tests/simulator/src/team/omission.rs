//! Drops one kind of entry from footprints, to show that the simulator would notice a product that lacked it.

use std::collections::BTreeSet;

use hectare_model::{Access, Action, Change, Digest, Footprint, InstanceAddr, Regions, State};

use super::Proposal;
use super::estate::{Estate, Link, index_of};
use crate::{RunId, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission {
    /// The objects of a block that is read as a whole.
    Upstream,
    LiteralKey,
    /// The objects that `count` or `for_each` is computed from.
    Count,
    /// The objects that a provider is configured from.
    Provider,
    /// That a block which is read as a whole has no new instance.
    Keys,
    /// That nothing is where the plan creates.
    Absence,
    /// That what the plan updates or destroys is unchanged.
    Written,
    /// That both ends of a move are unchanged.
    Moves,
    /// That nothing new depends on what the plan destroys.
    Dependents,
    /// What a destroyed object depended on.
    Dependencies,
    Outputs,
    /// That an object is unchanged before its refresh is stored.
    Refreshes,
    /// The revision that the plan was made from, which tells that an object was changed and changed back.
    Revision,
    PlanId,
    /// The direct dependencies, by which writes of two types are related.
    Related,
}

impl Omission {
    pub const ALL: [(&str, Omission); 15] = [
        ("upstream", Omission::Upstream),
        ("literal-key", Omission::LiteralKey),
        ("count", Omission::Count),
        ("provider", Omission::Provider),
        ("keys", Omission::Keys),
        ("absence", Omission::Absence),
        ("written", Omission::Written),
        ("moves", Omission::Moves),
        ("dependents", Omission::Dependents),
        ("dependencies", Omission::Dependencies),
        ("outputs", Omission::Outputs),
        ("refreshes", Omission::Refreshes),
        ("revision", Omission::Revision),
        ("plan-id", Omission::PlanId),
        ("related", Omission::Related),
    ];

    pub fn named(name: &str) -> Verdict<Omission> {
        let found = Omission::ALL.iter().find(|(known, _)| *known == name).map(|(_, omission)| *omission);
        found.ok_or_else(|| format!("the kinds to omit are {}", Omission::ALL.map(|(name, _)| name).join(", ")))
    }

    /// The revision that a plan was made from would stand in for some kinds of entry, so it is omitted with them.
    pub fn takes_revision(self) -> bool {
        matches!(self, Omission::Absence | Omission::Moves | Omission::Refreshes | Omission::Revision)
    }

    /// An entry that also says what to write cannot go, so it is made to match `current`, whatever that holds.
    pub(super) fn apply(self, footprint: &mut Footprint, run: RunId, proposal: &Proposal, current: &State) {
        let changes = || proposal.changes();
        let addr = |change: &Change| change.addr.clone();
        match self {
            Omission::Upstream
            | Omission::LiteralKey
            | Omission::Count
            | Omission::Provider
            | Omission::Dependencies => {
                forget_reads(footprint, &proposal.estate, &self.blocks_read_only_for(proposal));
            }
            Omission::Keys => footprint.regions = Regions::default(),
            Omission::Absence => {
                accept(footprint, current, changes().filter(|it| it.action == Action::Create).map(addr))
            }
            Omission::Written => {
                let changed = changes().filter(|it| it.action != Action::Create && it.previous_addr.is_none());
                accept(footprint, current, changed.map(addr));
            }
            Omission::Moves => {
                let ends = changes().filter_map(|it| Some([it.addr.clone(), *it.previous_addr.clone()?]));
                accept(footprint, current, ends.flatten());
            }
            Omission::Dependents => footprint.destroyed.clear(),
            Omission::Outputs => {
                footprint.outputs.iter_mut().for_each(|(name, old)| *old = current.outputs.get(name).cloned());
            }
            Omission::Refreshes => {
                footprint.refreshed.iter_mut().for_each(|(addr, old)| *old = Digest::of(current, addr));
            }
            // The plan holds it, and not the footprint.
            Omission::Revision => {}
            Omission::PlanId => footprint.plan_id ^= run as u128,
            Omission::Related => footprint.direct_dependencies.clear(),
        }
    }

    /// The blocks that the plan's changes read directly in this way, and in no other.
    fn blocks_read_only_for(self, proposal: &Proposal) -> BTreeSet<usize> {
        let mut reads = Vec::new();
        for change in proposal.changes() {
            let index = index_of(&change.addr.resource.name);
            reads.extend(proposal.estate.0[index].uses_other_provider.then_some((Omission::Provider, 0)));
            reads.extend(proposal.estate.link(index).and_then(|(link, target)| match link {
                Link::Whole => Some((Omission::Upstream, target)),
                Link::Key(_) => Some((Omission::LiteralKey, target)),
                Link::Count => Some((Omission::Count, target)),
                Link::DependsOn => None,
            }));
            if self == Omission::Dependencies {
                let blocks = proposal.dependencies_of_destroyed(change).iter();
                reads.extend(blocks.map(|block| (self, index_of(&block.resource.name))));
            }
        }
        let is_read_otherwise = |block: &usize| reads.iter().any(|(kind, other)| *kind != self && other == block);
        reads.iter().map(|(_, block)| *block).filter(|block| !is_read_otherwise(block)).collect()
    }
}

fn accept(footprint: &mut Footprint, current: &State, addresses: impl Iterator<Item = InstanceAddr>) {
    for addr in addresses {
        let digest = Digest::of(current, &addr);
        footprint
            .instances
            .entry(addr)
            .and_modify(|access| *access = Access { stored: digest, refreshed: digest, ..*access });
    }
}

fn forget_reads(footprint: &mut Footprint, estate: &Estate, blocks: &BTreeSet<usize>) {
    if blocks.is_empty() {
        return;
    }
    footprint.instances.retain(|addr, access| access.is_written || !blocks.contains(&index_of(&addr.resource.name)));
    let read = std::mem::take(&mut footprint.regions);
    let kept = (0..estate.0.len()).filter(|index| !blocks.contains(index)).flat_map(|index| estate.addresses(index));
    for addr in kept.filter(|addr| read.contains(addr)) {
        footprint.regions.insert(addr.config(), addr.module, Some(addr.key));
    }
}
