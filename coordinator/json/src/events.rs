//! The stream that `-json` gives: one event a line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use hectare_lang::Diagnostic;
use hectare_model::statefile::TERRAFORM_VERSION;
use hectare_model::*;
use hectare_render::diagnostic::Quotable;
use hectare_render::plan::{is_shown, since_note, summary, totals, trust_note};
use hectare_render::progress::{Line, Moment};
use hectare_value::Str;
use serde::Serialize;
use serde_json::json;

use crate::plan::{Importing, deferral_word, is_sensitive};
use crate::value::{self, Plain};
use crate::{Shown, state};

pub fn version(out: &mut dyn Write) -> io::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let fields = json!({"hectare": version, "terraform": TERRAFORM_VERSION, "ui": "1.2"});
    event("version", format_args!("Hectare {version}"), fields, out)
}

pub fn log(message: &str, out: &mut dyn Write) -> io::Result<()> {
    event("log", message, json!({}), out)
}

pub fn diagnostic(diagnostic: &Diagnostic, quotable: &Quotable, out: &mut dyn Write) -> io::Result<()> {
    diagnostic_with(json!({}), diagnostic, quotable, out)
}

/// `fields` is an object.
pub fn diagnostic_with(
    mut fields: serde_json::Value,
    diagnostic: &Diagnostic,
    quotable: &Quotable,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (level, word) = if diagnostic.is_error() { ("error", "Error") } else { ("warn", "Warning") };
    fields["diagnostic"] = crate::diagnostic::one(diagnostic, quotable);
    write_event(level, "diagnostic", format_args!("{word}: {}", diagnostic.summary), fields, out)
}

pub fn hook(step: &Step, moment: Moment, out: &mut dyn Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Hook<'a> {
        resource: Resource<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        action: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        provisioner: Option<&'a Str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        output: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        id_key: Option<&'a Str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        id_value: Option<&'a Str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        elapsed_seconds: Option<u64>,
    }
    let (family, action) = match step.activity {
        Activity::Refresh | Activity::Import => ("refresh", None),
        Activity::Read => ("apply", Some("read")),
        Activity::Create => ("apply", Some("create")),
        Activity::Update => ("apply", Some("update")),
        Activity::Destroy => ("apply", Some("delete")),
        Activity::Open => ("ephemeral_op", Some("open")),
        Activity::Provision(_) => ("provision", None),
        Activity::Invoke => ("action", None),
    };
    let (stage, elapsed, output) = match moment {
        Moment::Continuing(_) if action.is_none() => return Ok(()),
        Moment::Failed(_) if family == "refresh" => return Ok(()),
        Moment::Started => ("start", None, None),
        Moment::Continuing(elapsed) => ("progress", Some(elapsed), None),
        Moment::Said(line) => ("progress", None, Some(line)),
        Moment::Completed(elapsed) => ("complete", Some(elapsed), None),
        Moment::Failed(elapsed) => ("errored", Some(elapsed), None),
    };
    if step.activity == Activity::Invoke {
        let mut hook = json!({"action": action_address(&step.addr)});
        output.inspect(|line| hook["message"] = json!(line));
        return event(&format!("{family}_{stage}"), Line(step, moment), Under("hook", hook), out);
    }
    let (id_key, id_value) = step.label.as_ref().map(|(name, value)| (name, value)).unzip();
    let hook = Hook {
        resource: Resource::new(&step.addr),
        action,
        provisioner: if let Activity::Provision(kind) = &step.activity { Some(kind) } else { None },
        output,
        id_key,
        id_value,
        elapsed_seconds: elapsed.filter(|_| action.is_some()).map(|elapsed| elapsed.as_secs()),
    };
    event(&format!("{family}_{stage}"), Line(step, moment), Under("hook", hook), out)
}

pub fn plan(plan: &Plan, out: &mut dyn Write) -> io::Result<()> {
    planned_changes(plan, out)?;
    if plan.errored {
        return Ok(());
    }
    for note in [trust_note(plan), since_note(plan)].into_iter().flatten() {
        log(&note, out)?;
    }
    let tally = totals(plan);
    change_summary("plan", &format!("Plan: {}", summary(&tally)), &tally, out)?;
    if plan.outputs.is_empty() {
        return Ok(());
    }
    let planned = |output| json!({"sensitive": is_sensitive(output), "action": action_word(output.action)});
    let outputs: BTreeMap<_, _> = plan.outputs.iter().map(|output| (&output.name, planned(output))).collect();
    event("outputs", format_args!("Outputs: {}", plan.outputs.len()), Under("outputs", outputs), out)
}

pub fn planned_changes(plan: &Plan, out: &mut dyn Write) -> io::Result<()> {
    for change in &plan.drift {
        let planned = Planned::new(change);
        let message = format!("{}: Drift detected ({})", change.addr, planned.action);
        event("resource_drift", message, Under("change", planned), out)?;
    }
    for change in plan.changes.iter().filter(|change| is_shown(change)) {
        let planned = Planned::new(change);
        let action = planned.action;
        event("planned_change", format_args!("{}: Plan to {action}", change.addr), Under("change", planned), out)?;
    }
    for DeferredChange { reason, change } in &plan.deferred {
        let fields = json!({"reason": deferral_word(*reason), "change": Planned::new(change)});
        event("deferred_change", format_args!("{}: Deferred", change.addr), fields, out)?;
    }
    for Invocation { addr, trigger, .. } in &plan.invocations {
        let mut fields = json!({"action_addr": action_address(addr)});
        match trigger {
            None => fields["action_trigger"] = json!({}),
            Some(trigger) => {
                fields["lifecycle_trigger"] = json!({
                    "triggering_resource": Resource::new(&trigger.resource),
                    "triggering_event": format!("{:?}", trigger.event),
                    "action_trigger_block_index": trigger.block_index,
                    "actions_list_index": trigger.list_index,
                    "on_failure": trigger.on_failure.as_str(),
                });
            }
        }
        event("planned_action_invocation", format_args!("{addr}: Plan to invoke"), Under("invocation", fields), out)?;
    }
    Ok(())
}

pub fn change_summary(operation: &str, message: &str, tally: &Tally, out: &mut dyn Write) -> io::Result<()> {
    let changes = json!({
        "add": tally.added,
        "change": tally.changed,
        "import": tally.imported,
        "remove": tally.destroyed,
        "forget": tally.forgotten,
        "action_invocation": tally.invoked,
        "operation": operation,
    });
    event("change_summary", message, Under("changes", changes), out)
}

/// The event that lists a state's outputs, without the values of the sensitive ones.
pub fn outputs(state: &State, out: &mut dyn Write) -> io::Result<()> {
    let exposed = Exposed::new(state.exposed_secrets());
    let mut outputs = state::outputs(state);
    for output in outputs.values_mut() {
        output.sensitive |= output.value.as_ref().is_some_and(|Plain(value)| exposed.hide([value])[0].contains_marks());
        output.value.take_if(|_| output.sensitive);
    }
    event("outputs", format_args!("Outputs: {}", state.outputs.len()), Under("outputs", outputs), out)
}

pub fn event(kind: &str, message: impl Display, fields: impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    write_event("info", kind, message, fields, out)
}

/// An object with one field.
pub struct Under<T>(pub &'static str, pub T);

impl<T: Serialize> Serialize for Under<T> {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map([(self.0, &self.1)])
    }
}

fn write_event(
    level: &str,
    kind: &str,
    message: impl Display,
    fields: impl Serialize,
    out: &mut dyn Write,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Envelope<'a, M, T, F> {
        #[serde(rename = "@level")]
        level: &'a str,
        #[serde(rename = "@message")]
        message: M,
        #[serde(rename = "@module")]
        module: &'a str,
        #[serde(rename = "@timestamp")]
        timestamp: T,
        #[serde(flatten)]
        fields: F,
        #[serde(rename = "type")]
        kind: &'a str,
    }
    let now = jiff::Timestamp::now();
    let mut line = Vec::with_capacity(512);
    let message = Shown(message);
    let timestamp = Shown(format_args!("{now:.6}"));
    serde_json::to_writer(&mut line, &Envelope { level, message, module: "hectare.ui", timestamp, fields, kind })?;
    line.push(b'\n');
    out.write_all(&line)
}

#[derive(Serialize)]
struct Resource<'a> {
    addr: Shown<&'a InstanceAddr>,
    module: Shown<&'a ModuleInstance>,
    resource: String,
    implied_provider: &'a str,
    resource_type: &'a str,
    resource_name: &'a str,
    resource_key: Option<Plain>,
}

impl Resource<'_> {
    fn new(addr: &InstanceAddr) -> Resource<'_> {
        let ResourceName { type_name, name, .. } = &addr.resource;
        Resource {
            addr: Shown(addr),
            module: Shown(&addr.module),
            resource: format!("{}{}", addr.resource, addr.key),
            implied_provider: type_name.split('_').next().unwrap_or_default(),
            resource_type: type_name,
            resource_name: name,
            resource_key: value::key(&addr.key),
        }
    }
}

#[derive(Serialize)]
struct Planned<'a> {
    resource: Resource<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_resource: Option<Resource<'a>>,
    action: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    importing: Option<Importing<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    generated_config: Option<&'a String>,
}

impl Planned<'_> {
    fn new(change: &Change) -> Planned<'_> {
        Planned {
            resource: Resource::new(&change.addr),
            previous_resource: change.previous_addr.as_deref().map(Resource::new),
            action: match change.action {
                Action::NoOp if change.previous_addr.is_some() => "move",
                Action::NoOp if change.import.is_some() => "import",
                action => action_word(action),
            },
            reason: change.reason.map(|reason| match reason {
                Reason::ReplaceBecauseTainted => "tainted",
                Reason::ReplaceBecauseCannotUpdate => "cannot_update",
                Reason::ReplaceByRequest => "requested",
                Reason::ReplaceByTriggers => "replace_triggered_by",
                other => other.as_str(),
            }),
            importing: change.import.as_deref().map(Importing::new),
            generated_config: change.import.as_ref().and_then(|import| import.generated_config.as_ref()),
        }
    }
}

fn action_address(addr: &InstanceAddr) -> serde_json::Value {
    let named = Resource::new(addr);
    json!({
        "addr": named.addr,
        "module": named.module,
        "action": named.resource,
        "implied_provider": named.implied_provider,
        "action_type": named.resource_type,
        "action_name": named.resource_name,
        "action_key": named.resource_key,
    })
}

fn action_word(action: Action) -> &'static str {
    match action {
        Action::NoOp => "noop",
        Action::Create => "create",
        Action::Read => "read",
        Action::Update => "update",
        Action::DeleteThenCreate | Action::CreateThenDelete | Action::ForgetThenCreate => "replace",
        Action::Delete => "delete",
        Action::Forget => "remove",
    }
}
