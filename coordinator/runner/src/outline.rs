//! A plan as the leader knows it: its footprint, its counts, and the objects that it starts from. The values,
//! the schemas and the configuration stay in the plan's file, which only a runner reads.

use std::collections::HashSet;
use std::sync::Arc;

use hectare_model::{Action, Change, Inputs, Invocation, OutputChange, Plan, State, StatePatch, Tally};
use hectare_value::Value;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Outline {
    pub counts: Counts,
    plan: Box<Plan>,
    prior: StatePatch,
    is_delta: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    pub totals: Tally,
    /// Those with something to do.
    pub changes: u64,
}

impl Outline {
    /// `known` is the state that the plan was made from, if the leader has that. Otherwise it is an empty one.
    pub(crate) fn of(plan: &Plan, known: &State) -> Outline {
        let is_idle = |it: &Change| it.action == Action::NoOp && it.previous_addr.is_none() && it.import.is_none();
        // A footprint names the instances, so one change of each action tells all that is asked of the list.
        let mut actions = HashSet::new();
        // What no provider does leaves no end in the journal, so the history of objects takes it from here.
        let is_bookkeeping = |it: &Change| it.previous_addr.is_some() || it.import.is_some() || it.action.forgets();
        let is_telling = |it: &&Change| {
            !is_idle(it) && (plan.footprint.is_none() || is_bookkeeping(it) || actions.insert(it.action))
        };
        let output = |it: &OutputChange| OutputChange { before: Value::null(), after: Value::null(), ..it.clone() };
        let outline = Plan {
            inputs: Inputs {
                options: plan.inputs.options.clone(),
                workspace: plan.inputs.workspace.clone(),
                root_directory: plan.inputs.root_directory.clone(),
                since: plan.inputs.since.as_ref().map(|_| Arc::default()),
                ..Inputs::default()
            },
            timestamp: plan.timestamp,
            changes: plan.changes.iter().filter(is_telling).map(without_values).collect(),
            drift: plan.drift.iter().take(1).map(without_values).collect(),
            outputs: plan.outputs.iter().map(output).collect(),
            invocations: plan.invocations.iter().map(|it| Invocation { config: Value::null(), ..it.clone() }).collect(),
            since: plan.since.clone(),
            errored: plan.errored,
            files: plan.files.clone(),
            footprint: plan.footprint.clone(),
            ..Plan::default()
        };
        let is_delta = plan.delta.is_some();
        let empty = State::default();
        let prior = StatePatch::between(if is_delta { &empty } else { known }, &plan.prior);
        let changes = plan.changes.iter().filter(|change| change.action != Action::NoOp).count() as u64;
        Outline {
            counts: Counts { totals: hectare_render::plan::totals(plan), changes },
            plan: Box::new(outline),
            prior,
            is_delta,
        }
    }

    pub fn into_plan(self, known: State) -> Plan {
        Plan { prior: self.prior.apply_to(if self.is_delta { State::default() } else { known }), ..*self.plan }
    }
}

fn without_values(change: &Change) -> Change {
    Change {
        previous_addr: change.previous_addr.clone(),
        deposed: change.deposed.clone(),
        action: change.action,
        import: change.import.clone(),
        ..Change::without_values(change.addr.clone(), change.provider.clone(), change.provider_key.clone())
    }
}
