//! The accepted plans in the order of their validation, and the checks of the state at the start and end of each.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use hectare_model::{Action, Change, InstanceAddr, State};
use hectare_value::{Str, Value};

use super::Proposal;
use super::estate::slot_of;
use crate::cloud::{CallEffect, Cloud, id_of, is_alike, text};
use crate::world::World;
use crate::{RunId, Verdict};

#[derive(Default)]
pub struct History {
    pub turns: Vec<Turn>,
}

/// One accepted plan, and what became of it. What it did in the cloud is in the cloud's log.
pub struct Turn {
    pub run: RunId,
    pub proposal: Rc<Proposal>,
    /// The new address of each object that it moved, by id.
    pub moves: BTreeMap<String, InstanceAddr>,
    pub is_over: bool,
    pub has_failed: bool,
    /// The outputs that it changed, as it left them.
    pub outputs: BTreeMap<Str, Option<Value>>,
    /// The instances that it changed in the cloud, and whose result a fault kept from the state.
    pub unrecorded: BTreeSet<(usize, usize)>,
}

impl History {
    /// Call this once the plan's first records are stored.
    pub fn begin(&mut self, run: RunId, proposal: Rc<Proposal>, world: &mut World) -> Verdict {
        let earlier = self.turns.iter().find(|turn| Rc::ptr_eq(&turn.proposal, &proposal));
        if let Some(earlier) = earlier.filter(|_| proposal.plan.has_changes()) {
            return Err(format!("run {run} applies the plan that run {} has applied", earlier.run));
        }
        let moves = world.store.look(|state| follow_moves(&mut world.cloud, state));
        let (outputs, unrecorded) = Default::default();
        self.turns.push(Turn { run, proposal, moves, is_over: false, has_failed: false, outputs, unrecorded });
        self.check_state_is_the_cloud(world)
    }

    /// Call this once the apply is committed. `error` is what it has reported.
    pub fn end(&mut self, run: RunId, error: Option<String>, world: &mut World) -> Verdict {
        let has_lost_results = self.turns.iter().any(|turn| !turn.unrecorded.is_empty());
        let turn = self.turns.iter_mut().find(|turn| turn.run == run).ok_or("a run ends that never began")?;
        let state = world.store.state();
        let may_fail = world.runs[&run].is_disturbed || has_lost_results || !turn.proposal.base.doubts.is_empty();
        match &error {
            Some(error) if !may_fail => return Err(format!("run {run} failed with no fault: {error}")),
            Some(_) => {
                let differing = differences(&world.cloud, &state);
                let lost = world.cloud.effects_of(run).iter().filter(|effect| differing.contains_key(&effect.id));
                let lost = Vec::from_iter(lost.map(|effect| (effect.id.clone(), slot_of(&effect.addr))));
                turn.unrecorded.extend(lost.iter().map(|(_, slot)| slot));
                world.cloud.unrecorded.extend(lost.into_iter().map(|(id, _)| id));
            }
            None => world.cloud.check_plan_is_done(run, &turn.proposal.plan)?,
        }
        let changed = turn.proposal.plan.outputs.iter().filter(|output| output.action != Action::NoOp);
        let stored = |name| state.outputs.get(name).map(|output| output.value.clone());
        turn.outputs = changed.map(|output| (output.name.clone(), stored(&output.name))).collect();
        turn.is_over = true;
        turn.has_failed = error.is_some();
        self.check_state_is_the_cloud(world)
    }

    /// Each accepted plan with its changes and its calls, for whoever looks into a seed that has failed.
    pub fn describe(&self, cloud: &Cloud) -> String {
        let show = |object: &Value| ["id", "value", "parents"].map(|name| text(object, name)).join("/");
        let mut lines = Vec::new();
        for Turn { run, proposal, has_failed, .. } in &self.turns {
            let failure = if *has_failed { ", failed" } else { "" };
            lines.push(format!("run {run}, planned on serial {}{failure}", proposal.base.revision.serial));
            for Change { addr, action, before, after, .. } in proposal.changes() {
                lines.push(format!("  plans {action:?} of {addr} from {} to {}", show(before), show(after)));
            }
            for CallEffect { addr, id, left, .. } in cloud.effects_of(*run) {
                lines.push(format!("  leaves {id} at {addr} as {}", left.as_ref().map_or("destroyed".into(), show)));
            }
        }
        lines.join("\n")
    }

    /// A later refresh would mend a result that was overwritten, so this cannot wait for the end.
    fn check_state_is_the_cloud(&self, world: &World) -> Verdict {
        world.check_nothing_is_lost()?;
        let is_being_written = |addr: &InstanceAddr| {
            let mut applying = self.turns.iter().filter(|turn| !turn.is_over);
            applying.any(|turn| turn.proposal.changes().any(|change| change.addr == *addr))
        };
        let mut differing = world.store.look(|state| differences(&world.cloud, state)).into_iter();
        match differing.find(|(id, addr)| !world.cloud.unrecorded.contains(id) && !is_being_written(addr)) {
            Some((id, addr)) => Err(format!("the state and the cloud disagree about {id} at {addr}")),
            None => Ok(()),
        }
    }
}

/// The objects that the state and the cloud do not have alike, by id.
fn differences(cloud: &Cloud, state: &State) -> BTreeMap<String, InstanceAddr> {
    let mut differing = BTreeMap::from_iter(cloud.things.iter().map(|(id, thing)| (id.clone(), thing.addr.clone())));
    for (addr, _, instance) in state.instances() {
        for (_, object) in instance.objects() {
            let id = id_of(&object.data);
            let real = cloud.things.get(id).filter(|thing| thing.addr == addr).map(|thing| &thing.object);
            if real.is_some_and(|real| real.data == object.data || is_alike(&real.value, &cloud.decode(&object.data))) {
                differing.remove(id);
            } else {
                differing.insert(id.into(), addr.clone());
            }
        }
    }
    differing
}

/// A move makes no call, so the cloud learns of it from the state. Gives the new addresses by id.
fn follow_moves(cloud: &mut Cloud, state: &State) -> BTreeMap<String, InstanceAddr> {
    let mut moves = BTreeMap::new();
    for (addr, _, instance) in state.instances() {
        moves.extend(instance.objects().map(|(_, object)| (id_of(&object.data).to_owned(), addr.clone())));
    }
    for (addr, intent) in &state.doubts {
        let made = cloud.things.iter().filter(|(_, thing)| thing.token == Some(intent.ticket.token));
        moves.extend(made.map(|(id, _)| (id.clone(), addr.clone())));
    }
    moves.retain(|id, addr| {
        cloud.things.get_mut(id).is_some_and(|thing| std::mem::replace(&mut thing.addr, addr.clone()) != *addr)
    });
    moves
}
