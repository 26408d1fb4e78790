//! Planning outputs.

use hectare_config::Output;
use hectare_model::{Action, ModuleOutput, OutputChange, OutputState, PlanMode};
use hectare_value::{Marks, Str, Value};

use super::Planner;
use crate::graph::{Kind, Name};
use crate::walk::Walk;

impl Planner<'_> {
    pub(super) fn plan_outputs(&self, walk: &Walk) -> Vec<OutputChange> {
        let graph = self.job.graph;
        let declared = &graph.config.root().module.outputs;
        let is_whole = walk.selection.filter.is_empty();
        let mut changes = Vec::new();
        // A root that is tested may have ephemeral outputs, which must reach no state.
        let is_stored = |output: &Output| !output.ephemeral && self.job.inputs.options.invoke.is_none();
        for (name, output) in declared.iter().filter(|(_, output)| is_stored(output)) {
            let Some(id) = graph.find(0, &Name::Output(name.clone())) else { continue };
            let sealed = walk.root.sealed(&graph.nodes[id]);
            let after =
                sealed.map(|sealed| OutputState { value: sealed.value.unmark_deep(), sensitive: output.sensitive });
            if after.as_ref().is_some_and(|after| !self.selects_output(name, Some(after))) {
                continue;
            }
            // What rests on deferred work keeps its value until that work is done.
            let is_deferred = sealed.is_some_and(|sealed| sealed.flags.deferred);
            if let Some(after) = after.as_ref().filter(|after| after.value.is_wholly_known() && !is_deferred) {
                store(&mut self.prior.borrow_mut().outputs, name, after.clone());
            }
            if self.mode == PlanMode::Destroy {
                let is_doomed = is_whole && self.prior.borrow().outputs.contains_key(name);
                changes.extend(is_doomed.then(|| self.deletion(name)));
            } else if let Some(after) = after.filter(|_| !is_deferred) {
                changes.push(self.output_change(name, after));
            }
        }
        let is_gone = |name: &&Str| !declared.contains_key(*name) && (is_whole || walk.selection.filter.excludes());
        for name in self.start.outputs.keys().filter(is_gone).filter(|name| self.selects_output(name, None)) {
            changes.push(self.deletion(name));
        }
        changes.sort_by(|a, b| a.name.cmp(&b.name));
        changes
    }

    fn output_change(&self, name: &Str, after: OutputState) -> OutputChange {
        let before = self.start.outputs.get(name);
        let action = match before {
            _ if after.value.is_null() && before.is_none_or(|before| before.value.is_null()) => Action::NoOp,
            None => Action::Create,
            Some(before)
                if before.sensitive == after.sensitive && before.value.try_equals(&after.value) == Some(true) =>
            {
                Action::NoOp
            }
            Some(_) => Action::Update,
        };
        OutputChange {
            name: name.clone(),
            action,
            before: before.map_or_else(Value::null, OutputState::marked),
            after: after.marked(),
        }
    }

    fn deletion(&self, name: &Str) -> OutputChange {
        let before = self.prior.borrow().outputs.get(name).map_or_else(Value::null, OutputState::marked);
        OutputChange { name: name.clone(), action: Action::Delete, before, after: Value::null() }
    }
}

/// The outputs of modules that an apply could evaluate differently, although the plan has relied on their values.
pub fn of_modules(walk: &Walk) -> Vec<ModuleOutput> {
    let graph = walk.job.graph;
    let mut outputs = Vec::new();
    for frame in walk.root.descendants().iter().skip(1).filter(|frame| !frame.is_stand_in()) {
        let nodes = graph.modules[frame.module].nodes.iter().map(|id| &graph.nodes[*id]);
        // A function such as `uuid` leaves a value unknown although no resource changes.
        let inputs = nodes.clone().filter(|node| matches!(node.kind, Kind::Variable(_) | Kind::Local(_)));
        let has_unknown = inputs.filter_map(|node| frame.sealed(node)).any(|sealed| !sealed.value.is_wholly_known());
        for node in nodes {
            let (Kind::Output(output), Some(sealed)) = (&node.kind, frame.sealed(node)) else { continue };
            let value = &sealed.value;
            let is_storable = value.is_wholly_known() && !value.deep_marks().contains(Marks::EPHEMERAL);
            if is_storable && (sealed.flags.upstream_changes || has_unknown) && !sealed.flags.deferred {
                outputs.push(ModuleOutput {
                    module: frame.addr.clone(),
                    name: output.name.clone(),
                    value: value.clone(),
                });
            }
        }
    }
    outputs
}

/// A null output is no output. One that is still unknown is kept, as null.
pub fn store(outputs: &mut std::collections::BTreeMap<Str, OutputState>, name: &Str, output: OutputState) {
    if output.value.is_null() {
        outputs.remove(name);
    } else {
        outputs.insert(name.clone(), OutputState { value: output.value.unknown_as_null(), ..output });
    }
}
