//! Replays the accepted plans one after the other on a model of the cloud, and compares the result with what happened.
//!
//! It knows nothing of footprints or of the engine: it works out from the estate what each write must hold at its turn.
//! A call that a fault made fail counts with the effect that it had. An instance whose result was lost is not judged
//! afterwards, since no saved plan can know of a change that the state never heard of.

use std::collections::{BTreeMap, BTreeSet};

use hectare_model::{Action, Change, InstanceAddr, State};
use hectare_value::{Str, Value};

use super::Proposal;
use super::estate::{Link, index_of, slot_of};
use super::history::Turn;
use crate::Verdict;
use crate::cloud::{CallEffect, Cloud, id_of, is_alike, text};

#[derive(Default)]
struct Model {
    /// In the order of their creation, so the last at an address is the current one.
    objects: Vec<(InstanceAddr, Value)>,
    outputs: BTreeMap<Str, Value>,
    unrecorded: BTreeSet<(usize, usize)>,
}

pub fn check(turns: &[Turn], cloud: &Cloud, state: &State) -> Verdict {
    let mut model = Model::default();
    for turn in turns {
        model.replay(turn, cloud).map_err(|broken| format!("at the turn of run {}, {broken}", turn.run))?;
    }
    let is_real = |(addr, object): &(InstanceAddr, Value)| {
        cloud.things.get(text(object, "id")).is_some_and(|it| it.addr == *addr && is_alike(&it.object.value, object))
    };
    if model.objects.len() != cloud.things.len() || !model.objects.iter().all(is_real) {
        return Err("the cloud is not that of the serial order".into());
    }
    if !state.outputs.iter().map(|(name, output)| (name, &output.value)).eq(&model.outputs) {
        return Err("the outputs are not those of the serial order".into());
    }
    Ok(())
}

impl Model {
    fn replay(&mut self, turn: &Turn, cloud: &Cloud) -> Verdict {
        let proposal = &turn.proposal;
        for (addr, object) in &mut self.objects {
            turn.moves.get(text(object, "id")).into_iter().for_each(|moved| *addr = moved.clone());
        }
        for change in proposal.changes() {
            self.check_before(proposal, change)?;
            self.check_destroy(proposal, change, cloud)?;
        }
        for effect in cloud.effects_of(turn.run) {
            self.check_write(proposal, effect)?;
            self.take(effect);
        }
        self.unrecorded.extend(&turn.unrecorded);
        self.replay_outputs(turn)
    }

    /// The change starts from what is there, and a create finds nothing there that the plan does not know.
    fn check_before(&self, proposal: &Proposal, change: &Change) -> Verdict {
        let mut there = self.objects.iter().filter(|(addr, _)| *addr == change.addr).map(|(_, object)| object);
        let is_known = |object: &Value| proposal.all_changes().any(|it| text(&it.before, "id") == text(object, "id"));
        if change.action == Action::Create && !there.clone().all(is_known) {
            return Err(format!("{} is created although it exists", change.addr));
        }
        let is_judged = !change.before.is_null() && !self.unrecorded.contains(&slot_of(&change.addr));
        if is_judged && !there.any(|object| is_alike(object, &change.before)) {
            return Err(format!("{} is not as the plan found it", change.addr));
        }
        Ok(())
    }

    /// No object has come to hold the id of a destroyed one, and what that one depended on is still there.
    fn check_destroy(&self, proposal: &Proposal, change: &Change, cloud: &Cloud) -> Verdict {
        if !change.action.destroys() {
            return Ok(());
        }
        let holds_it = |object: &Value| text(object, "parents").split(' ').any(|id| id == text(&change.before, "id"));
        let stored =
            || proposal.base.instances().flat_map(|(addr, _, it)| it.objects().map(move |it| (addr.clone(), it.1)));
        for (addr, object) in self.objects.iter().filter(|(_, object)| holds_it(object)) {
            let held_it =
                stored().any(|(_, it)| id_of(&it.data) == text(object, "id") && holds_it(&cloud.decode(&it.data)));
            let is_changed = proposal.changes().any(|it| it.addr == *addr);
            if !held_it && !is_changed && !self.unrecorded.contains(&slot_of(addr)) {
                return Err(format!("{} is destroyed under {addr}, which has come to depend on it", change.addr));
            }
        }
        let blocks = proposal.dependencies_of_destroyed(change);
        for (addr, object) in stored().filter(|(addr, _)| blocks.contains(&addr.config())) {
            let id = id_of(&object.data);
            let is_gone = proposal.alive.contains(id) && self.position(id).is_none();
            if is_gone && !self.unrecorded.contains(&slot_of(&addr)) {
                return Err(format!("{} is destroyed after {addr}, which it depended on", change.addr));
            }
        }
        Ok(())
    }

    /// The write holds what its configuration comes to on the objects that are there now.
    fn check_write(&self, proposal: &Proposal, effect: &CallEffect) -> Verdict {
        let Some((arguments, provider)) = &effect.asked else { return Ok(()) };
        let index = index_of(&effect.addr.resource.name);
        let expect = |sent: &Value, name, expected: Option<String>| match expected {
            Some(expected) if expected != text(sent, name) => {
                Err(format!("{} is written with the {name} {:?}, not {expected:?}", effect.addr, text(sent, name)))
            }
            _ => Ok(()),
        };
        if proposal.estate.0[index].uses_other_provider {
            expect(provider, "endpoint", self.read(proposal, 0, Some(0), "value"))?;
        }
        let (target, read_key) = match proposal.estate.link(index) {
            Some((Link::Whole, target)) => (target, None),
            Some((Link::Key(key), target)) => (target, Some(key)),
            Some((Link::Count, target)) => {
                let planned = proposal.estate.0[target].value.to_string();
                return match self.read(proposal, target, Some(0), "value").filter(|value| *value != planned) {
                    Some(value) => Err(format!("{} is counted from {planned:?}, not {value:?}", effect.addr)),
                    None => Ok(()),
                };
            }
            Some((Link::DependsOn, _)) | None => return Ok(()),
        };
        expect(arguments, "parents", self.read(proposal, target, read_key, "id"))?;
        expect(arguments, "input", self.read(proposal, target, read_key, "value"))
    }

    fn take(&mut self, effect: &CallEffect) {
        match (self.position(&effect.id), effect.left.clone()) {
            (Some(position), Some(left)) => self.objects[position].1 = left,
            (Some(position), None) => drop(self.objects.remove(position)),
            (None, left) => self.objects.extend(left.map(|left| (effect.addr.clone(), left))),
        }
    }

    fn replay_outputs(&mut self, turn: &Turn) -> Verdict {
        let proposal = &turn.proposal;
        for change in proposal.plan.outputs.iter().filter(|change| change.action != Action::NoOp) {
            let name = &change.name;
            if self.outputs.remove(name).as_ref().and_then(Value::as_str) != change.before.as_str() {
                return Err(format!("output.{name} is not as the plan found it"));
            }
            let left = &turn.outputs[name];
            self.outputs.extend(left.clone().map(|value| (name.clone(), value)));
            let index = index_of(name);
            let expected = match proposal.estate.0[index].output.filter(|_| change.action != Action::Delete) {
                Some(number) => self.read(proposal, index, Some(0), "value").map(|it| Some(format!("{number} {it}"))),
                None => Some(None),
            };
            let is_wrong = expected.is_some_and(|it| it.as_deref() != left.as_ref().and_then(Value::as_str));
            if is_wrong && !turn.has_failed {
                return Err(format!("output.{name} is left as {left:?}"));
            }
        }
        Ok(())
    }

    /// One attribute of one instance of a block, or of all that the plan does not delete. Gives none if it is not judged.
    fn read(&self, proposal: &Proposal, block: usize, key: Option<usize>, attribute: &str) -> Option<String> {
        let is_read = |slot: &(usize, usize)| slot.0 == block && key.is_none_or(|key| key == slot.1);
        if self.unrecorded.iter().any(is_read) {
            return None;
        }
        let name = proposal.estate.name(block);
        let is_deleted = |object: &Value| {
            proposal.all_changes().any(|it| it.action == Action::Delete && text(&it.before, "id") == text(object, "id"))
        };
        let objects = self.objects.iter().filter(|(addr, it)| addr.resource.name == name.as_str() && !is_deleted(it));
        let by_key = objects.map(|(addr, object)| (slot_of(addr), text(object, attribute)));
        let current = BTreeMap::from_iter(by_key.filter(|(slot, _)| is_read(slot)));
        Some(Vec::from_iter(current.into_values()).join(" "))
    }

    fn position(&self, id: &str) -> Option<usize> {
        self.objects.iter().position(|(_, object)| text(object, "id") == id)
    }
}
