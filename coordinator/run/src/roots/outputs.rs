//! The outputs that a root's plan promises to others, and the check that they have turned out so.

use std::collections::BTreeMap;

use hectare_config::Config;
use hectare_lang::Diagnostic;
use hectare_model::{Action, InstanceAddr, Plan, PlanMode};
use hectare_value::{Str, Type, Value};
use serde::{Deserialize, Serialize};

use crate::RemoteStates;

#[derive(Clone, Serialize, Deserialize)]
pub enum PlannedOutputs {
    Values {
        /// An object, in which outputs may be unknown, and the sensitive ones are marked.
        planned: Value,
        /// Under `-since`, each output that the branch changes, as the merge base has it.
        at_base: BTreeMap<Str, Value>,
    },
    /// Some rest on work that is left for a later round.
    Deferred,
}

/// The arguments of a `terraform_remote_state`.
pub struct Source<'a> {
    pub backend: &'a str,
    pub config: &'a Value,
    pub workspace: &'a str,
}

impl PlannedOutputs {
    /// What `terraform_remote_state` will read once the plan is applied.
    pub fn of(plan: &Plan, config: &Config) -> PlannedOutputs {
        // A plan lists no output that rests on deferred work.
        let listed = plan.outputs.iter().filter(|it| it.action != Action::Delete).count();
        if !plan.deferred.is_empty() && listed < config.root().module.outputs.len() {
            return PlannedOutputs::Deferred;
        }
        let mut outputs =
            BTreeMap::from_iter(plan.prior.outputs.iter().map(|(name, output)| (name.clone(), output.marked())));
        // A refresh-only apply stores the outputs of the prior state.
        for change in plan.outputs.iter().filter(|_| plan.inputs.options.mode == PlanMode::Normal) {
            match change.after.unmark_deep().is_null() {
                true => outputs.remove(&change.name),
                false => outputs.insert(change.name.clone(), change.after.clone()),
            };
        }
        let at_base = plan.since.as_ref().map(|summary| summary.outputs_at_base.clone()).unwrap_or_default();
        PlannedOutputs::Values { planned: Value::object(outputs), at_base }
    }
}

impl Source<'_> {
    /// Gives none while a part of it is unknown. The value has no marks.
    pub fn of(arguments: &Value) -> Option<Source<'_>> {
        let workspace = arguments.get("workspace")?;
        Some(Source {
            backend: arguments.get("backend")?.as_str()?,
            config: arguments.get("config").filter(|config| config.is_wholly_known())?,
            workspace: if workspace.is_null() { "default" } else { workspace.as_str()? },
        })
    }
}

/// Refuses a plan that has read an output which is now something else. States that only workers can read are passed over.
pub async fn check_outputs_read(plan: &Plan, states: &dyn RemoteStates) -> Result<(), Diagnostic> {
    for (addr, read) in states_read(plan) {
        let Some((source, planned)) = Source::of(&read).zip(read.get("outputs").and_then(Value::as_entries)) else {
            continue;
        };
        if states.is_for_workers(source.backend, source.config, source.workspace).await {
            continue;
        }
        let stored = states.read(&addr, source.backend, source.config, source.workspace).await;
        let unreadable = |cause| Diagnostic::error("Cannot read the remote state", format!("For {addr}: {cause}"));
        let outputs = stored.map_err(unreadable)?.unwrap_or_default().outputs;
        let now =
            |name: &Str| outputs.get(name).map(|output| &output.value).or_else(|| read.get("defaults")?.get(name));
        if let Some((name, _)) =
            planned.iter().find(|(name, planned)| !fits(planned, now(name).unwrap_or(&Value::null())))
        {
            let detail = format!("The plan has read {addr}.outputs.{name}, which has turned out otherwise.");
            return Err(Diagnostic::error("Saved plan is stale", detail).hint("plan again"));
        }
    }
    Ok(())
}

/// Each `terraform_remote_state` as the plan has it, without marks.
fn states_read(plan: &Plan) -> BTreeMap<InstanceAddr, Value> {
    let is_read = |addr: &InstanceAddr| addr.resource.type_name == "terraform_remote_state";
    let resources = plan.prior.resources.iter().filter(|(addr, _)| addr.resource.type_name == "terraform_remote_state");
    let stored = resources.flat_map(|(addr, resource)| {
        let schema = plan.schemas.resource(&resource.provider.provider, &addr.resource);
        resource.instances.iter().filter_map(move |(key, instance)| {
            Some((addr.instance(key.clone()), instance.current.as_ref()?.data.decode(schema?).ok()?))
        })
    });
    let mut read = BTreeMap::from_iter(stored);
    let later = plan.changes.iter().filter(|change| change.action == Action::Read && is_read(&change.addr));
    read.extend(later.map(|change| (change.addr.clone(), change.after.clone())));
    // A deferred read has left what an earlier run stored, and nothing in the plan rests on that.
    let deferred = plan.deferred.iter().map(|deferred| &deferred.change.addr).filter(|addr| is_read(addr));
    let deferred = Vec::from_iter(deferred.map(InstanceAddr::config));
    // Nor has a read that `-since` left out.
    let is_left_out =
        |addr: &InstanceAddr| plan.since.as_ref().is_some_and(|it| !it.states_read.contains(&addr.to_string()));
    read.into_iter()
        .filter(|(addr, _)| !deferred.contains(&addr.config()) && !is_left_out(addr))
        .map(|(addr, value)| (addr, value.unmark_deep()))
        .collect()
}

/// Whether `actual` is `planned` wherever that is known.
pub fn fits(planned: &Value, actual: &Value) -> bool {
    if planned.is_wholly_known() {
        return planned == actual || planned.try_equals(actual) == Some(true);
    }
    match (planned.as_entries(), planned) {
        (Some(entries), _) => {
            entries.len() == actual.children().len()
                && entries.iter().all(|(name, planned)| actual.get(name).is_some_and(|actual| fits(planned, actual)))
        }
        // The elements of a set have no places, and unknown ones may turn out equal.
        _ if !planned.is_known() || matches!(planned.ty(), Type::Set(_)) => true,
        _ => {
            let (planned, actual) = (planned.children(), actual.children());
            planned.len() == actual.len()
                && planned.iter().zip(actual.iter()).all(|(planned, actual)| fits(planned, actual))
        }
    }
}
