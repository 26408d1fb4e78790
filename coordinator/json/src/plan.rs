//! `show -json` of a plan.

use std::collections::BTreeMap;

use hectare_config::Config;
use hectare_model::statefile::TERRAFORM_VERSION;
use hectare_model::*;
use hectare_render::plan::is_reported;
use hectare_value::{Marks, Str, Value};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::state::{self, Module, Naming, Output, Resource, Values};
use crate::value::{self, Plain, Secrets, Unknowns};
use crate::{Shown, Streamed, configuration};

pub struct Document<'a> {
    pub plan: &'a Plan,
    pub config: &'a Config,
}

impl Serialize for Document<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Document { plan, config } = self;
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("format_version", "1.2")?;
        map.serialize_entry("terraform_version", TERRAFORM_VERSION)?;
        if !config.root().module.variables.is_empty() {
            map.serialize_entry("variables", &variables(plan, config))?;
        }
        map.serialize_entry("planned_values", &planned_values(plan))?;
        list(&mut map, "resource_drift", plan.drift.iter().map(ResourceChange::new))?;
        list(&mut map, "resource_changes", plan.changes.iter().filter(|it| is_reported(it)).map(ResourceChange::new))?;
        list(&mut map, "deferred_changes", plan.deferred.iter().map(deferred))?;
        if !plan.outputs.is_empty() {
            let outputs = plan.outputs.iter().map(|output| (&output.name, output_change(output)));
            map.serialize_entry("output_changes", &outputs.collect::<BTreeMap<_, _>>())?;
        }
        list(&mut map, "action_invocations", plan.invocations.iter().map(invocation))?;
        if !state::is_empty(&plan.prior) {
            map.serialize_entry("prior_state", &state::document(&plan.prior, &plan.schemas))?;
        }
        map.serialize_entry("configuration", &configuration::document(config, &plan.schemas, &plan.inputs.providers))?;
        let relevant = plan.relevant_attributes.iter();
        let relevant = relevant.map(|(addr, path)| json!({"resource": Shown(addr), "attribute": value::path(path)}));
        list(&mut map, "relevant_attributes", relevant)?;
        if let Some(checks) = state::checks(&plan.checks) {
            map.serialize_entry("checks", &checks)?;
        }
        let timestamp = jiff::Timestamp::from_second(plan.timestamp as i64).unwrap_or_default();
        map.serialize_entry("timestamp", &Shown(timestamp))?;
        map.serialize_entry("applyable", &(!plan.errored && plan.has_changes()))?;
        map.serialize_entry("complete", &plan.is_complete())?;
        map.serialize_entry("errored", &plan.errored)?;
        if plan.inputs.options.refresh == Refresh::Changed {
            map.serialize_entry("taken_on_trust", &plan.trusted)?;
            let reading = plan.oldest_trusted_reading.map(|seconds| crate::cluster::time(seconds as i64));
            map.serialize_entry("oldest_trusted_reading", &reading)?;
        }
        if let Some(summary) = &plan.since {
            map.serialize_entry("since", &since(summary))?;
        }
        map.end()
    }
}

/// The changes of a plan that `masked_plan` has made, without its variables, its configuration and its state.
pub struct MaskedDocument<'a>(pub &'a Plan);

impl Serialize for MaskedDocument<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let MaskedDocument(plan) = self;
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("format_version", "1.2")?;
        map.serialize_entry("terraform_version", TERRAFORM_VERSION)?;
        map.serialize_entry("masked", &true)?;
        list(&mut map, "resource_changes", plan.changes.iter().filter(|it| is_reported(it)).map(ResourceChange::new))?;
        let outputs = plan.outputs.iter().map(|output| (&output.name, output_change(output)));
        map.serialize_entry("output_changes", &outputs.collect::<BTreeMap<_, _>>())?;
        map.serialize_entry("errored", &plan.errored)?;
        map.end()
    }
}

fn since(summary: &hectare_model::BranchSummary) -> serde_json::Value {
    let differing = summary.differing.iter().map(|(address, difference)| (address, difference.as_str()));
    json!({
        "ref": summary.branch.reference,
        "merge_base": summary.branch.merge_base,
        "left_out": summary.left_out,
        "differing": differing.collect::<BTreeMap<_, _>>(),
    })
}

/// An empty list is left out.
fn list<M: SerializeMap>(
    map: &mut M,
    name: &str,
    items: impl Iterator<Item: Serialize> + Clone,
) -> Result<(), M::Error> {
    items.clone().next().map_or(Ok(()), |_| map.serialize_entry(name, &Streamed(|| items.clone())))
}

fn variables<'a>(plan: &Plan, config: &'a Config) -> BTreeMap<&'a Str, impl Serialize> {
    #[derive(Serialize)]
    struct Variable<'a> {
        value: Plain,
        #[serde(skip_serializing_if = "Option::is_none")]
        deprecated: Option<&'a String>,
    }
    let variables = config.root().module.variables.iter().filter_map(|(name, variable)| {
        let given = plan.inputs.variables.get(name).map(|input| &input.value);
        let value = given.or(variable.default.as_ref())?.clone();
        Some((name, Variable { value: Plain(value), deprecated: variable.deprecated.as_ref() }))
    });
    variables.collect()
}

fn planned_values(plan: &Plan) -> Values<'_, Planned<'_>> {
    let mut root_module = Module::root();
    for change in &plan.changes {
        if change.action != Action::Delete && change.deposed.is_none() {
            root_module.add(&change.addr.module, Planned(change, &plan.schemas));
        }
    }
    let outputs = plan.outputs.iter().filter(|output| output.action != Action::Delete);
    // The peers give the type of a null only where it takes the place of a value.
    let value = |output: &OutputChange| match output.action {
        Action::NoOp if output.after.is_null() => Value::null(),
        _ => output.after.clone(),
    };
    let outputs = outputs.map(|output| (&output.name, Output::new(&value(output), is_sensitive(output))));
    Values { outputs: outputs.collect(), root_module }
}

pub fn is_sensitive(output: &OutputChange) -> bool {
    (output.before.marks() | output.after.marks()).contains(Marks::SENSITIVE)
}

struct Planned<'a>(&'a Change, &'a Schemas);

impl Serialize for Planned<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Planned(change, schemas) = self;
        let provider = &change.provider.provider;
        let schema = schemas.resource(provider, &change.addr.resource);
        let version = schema.map_or(0, |schema| schema.version);
        let mut resource = Resource::new(Naming::new(&change.addr, provider), version, planned_value(change));
        resource.identity = identity(&change.after_identity);
        let identity_schema =
            schema.and_then(|schema| schema.identity.as_ref()).filter(|_| resource.identity.is_some());
        resource.identity_schema_version = identity_schema.map(|schema| schema.version);
        resource.serialize(out)
    }
}

/// Of a replacement, the peers mask here only what its configuration made sensitive, not what its schema does.
fn planned_value(change: &Change) -> Value {
    match change.action.is_replace() && !replaces_tainted(change) {
        true => change.after.unmark_deep().mark_paths(&change.configured_secrets, Marks::SENSITIVE),
        false => change.after.clone(),
    }
}

/// The peers plan that as a create.
fn replaces_tainted(change: &Change) -> bool {
    change.reason == Some(hectare_model::Reason::ReplaceBecauseTainted)
}

#[derive(Serialize)]
struct ResourceChange<'a> {
    #[serde(flatten)]
    naming: Naming<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_address: Option<Shown<&'a InstanceAddr>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    module_address: Option<Shown<&'a ModuleInstance>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deposed: Option<&'a DeposedKey>,
    change: Difference<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    action_reason: Option<&'static str>,
}

#[derive(Serialize)]
struct Difference<'a> {
    actions: &'static [&'static str],
    before: Plain,
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<Plain>,
    after_unknown: Unknowns,
    before_sensitive: Secrets,
    after_sensitive: Secrets,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replace_paths: Vec<Vec<Plain>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    importing: Option<Importing<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    generated_config: Option<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    before_identity: Option<Plain>,
    #[serde(skip_serializing_if = "Option::is_none")]
    after_identity: Option<Plain>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Importing<'a> {
    Id(&'a str),
    Identity(Plain),
}

impl<'a> ResourceChange<'a> {
    fn new(change: &'a Change) -> ResourceChange<'a> {
        let mut difference = Difference {
            replace_paths: change.replace_paths.iter().map(value::path).collect(),
            importing: change.import.as_deref().map(Importing::new),
            generated_config: change.import.as_ref().and_then(|import| import.generated_config.as_ref()),
            before_identity: identity(&change.before_identity).filter(|_| !replaces_tainted(change)),
            after_identity: identity(&change.after_identity),
            ..Difference::new(change.action, &change.before, &change.after)
        };
        if change.after.is_wholly_known() {
            difference.after_unknown = Unknowns(Value::object([]));
        }
        ResourceChange {
            naming: Naming::new(&change.addr, &change.provider.provider),
            previous_address: change.previous_addr.as_deref().map(Shown),
            module_address: Some(&change.addr.module).filter(|module| !module.is_root()).map(Shown),
            deposed: change.deposed.as_ref(),
            change: difference,
            action_reason: change.reason.map(Reason::as_str),
        }
    }
}

impl Difference<'_> {
    fn new(action: Action, before: &Value, after: &Value) -> Self {
        Difference {
            actions: match action {
                Action::NoOp => &["no-op"],
                Action::Create => &["create"],
                Action::Read => &["read"],
                Action::Update => &["update"],
                Action::DeleteThenCreate => &["delete", "create"],
                Action::CreateThenDelete => &["create", "delete"],
                Action::Delete => &["delete"],
                Action::Forget => &["forget"],
                Action::ForgetThenCreate => &["forget", "create"],
            },
            before: Plain(before.clone()),
            after: after.is_known().then(|| Plain(after.clone())),
            after_unknown: Unknowns(if after.is_wholly_known() { Value::null() } else { after.clone() }),
            before_sensitive: Secrets(before.clone()),
            after_sensitive: Secrets(after.clone()),
            replace_paths: Vec::new(),
            importing: None,
            generated_config: None,
            before_identity: None,
            after_identity: None,
        }
    }
}

impl Importing<'_> {
    pub fn new(import: &Import) -> Importing<'_> {
        match &import.source {
            ImportSource::Id(id) => Importing::Id(id),
            ImportSource::Identity(identity) => Importing::Identity(Plain(identity.clone())),
        }
    }
}

/// An output is sensitive as a whole, on both sides, or not at all.
fn output_change(output: &OutputChange) -> Difference<'_> {
    let mask = || Secrets(Value::null().with_marks(if is_sensitive(output) { Marks::SENSITIVE } else { Marks::NONE }));
    let difference = Difference::new(output.action, &output.before, &output.after);
    Difference { before_sensitive: mask(), after_sensitive: mask(), ..difference }
}

fn deferred(deferred: &DeferredChange) -> impl Serialize {
    #[derive(Serialize)]
    struct Deferred<'a> {
        reason: &'static str,
        resource_change: ResourceChange<'a>,
    }
    Deferred { reason: deferral_word(deferred.reason), resource_change: ResourceChange::new(&deferred.change) }
}

pub fn deferral_word(reason: DeferralReason) -> &'static str {
    match reason {
        DeferralReason::InstanceCountUnknown => "instance_count_unknown",
        DeferralReason::ResourceConfigUnknown => "resource_config_unknown",
        DeferralReason::ProviderConfigUnknown => "provider_config_unknown",
        DeferralReason::AbsentPrereq => "absent_prereq",
        DeferralReason::DeferredPrereq => "deferred_prereq",
        DeferralReason::InDoubt => "in_doubt",
        DeferralReason::BeingCreated => "being_created",
    }
}

fn invocation(invocation: &Invocation) -> serde_json::Value {
    let Invocation { addr, provider, config, trigger, .. } = invocation;
    let mut fields = json!({
        "address": Shown(addr),
        "type": addr.resource.type_name,
        "name": addr.resource.name,
        "provider_name": Shown(&provider.provider),
        "config_values": Plain(config.clone()),
        "config_sensitive": Secrets(config.clone()),
        "config_unknown": Unknowns(config.clone()),
    });
    match trigger {
        None => fields["invoke_action_trigger"] = json!({}),
        Some(trigger) => {
            fields["lifecycle_action_trigger"] = json!({
                "triggering_resource_address": Shown(&trigger.resource),
                "action_trigger_event": format!("{:?}", trigger.event),
                "action_trigger_block_index": trigger.block_index,
                "actions_list_index": trigger.list_index,
            });
        }
    }
    fields
}

fn identity(identity: &Option<Value>) -> Option<Plain> {
    identity.clone().filter(|identity| !identity.is_null()).map(Plain)
}
