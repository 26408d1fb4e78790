//! `query`: what the `list` blocks find, and the blocks that would import it.

use std::io::{self, Write};

use hectare_config::{Config, Purpose};
use hectare_lang::Diagnostic;
use hectare_lang::format;
use hectare_model::{InstanceAddr, Key, Listed, Quoted};
use hectare_value::Value;

use super::plan;
use crate::context::Context;
use crate::dispatch;
use crate::failure::{Result, failed};
use crate::flags;
use crate::json::events::{self, Under};
use crate::json::value::Plain;
use crate::project::Project;
use crate::render::put;

pub async fn query(context: Context<'_>) -> Result {
    let Context { args, ui, .. } = context;
    plan::refuse_existing(args.value(flags::QUERY_CONFIG_OUT))?;
    let project = Project::load_for_run(context, Purpose::Query).await?;
    if !project.config.root().module.resources.keys().any(|name| name.mode == hectare_model::Mode::List) {
        return Err(failed("No resources to query", "No .tfquery.hcl file here has a list block."));
    }
    let (lists, mut diagnostics) = dispatch::open(context, &project).await?.query(&project).await?;
    let output = args.value(flags::QUERY_CONFIG_OUT);
    let mut parts = Vec::new();
    for instances in lists.chunk_by(|a, b| a.0.resource == b.0.resource) {
        for (instance, (addr, found)) in instances.iter().enumerate() {
            let wanted = found.iter().enumerate().filter(|_| output.is_some());
            let made: Vec<_> = wanted.map(|(at, it)| blocks(&project.config, addr, [instance, at], it)).collect();
            ui.write_json(|out| list_events(addr, found, &made, out))?;
            ui.write_text(|out| list_lines(addr, found, out))?;
            if !made.is_empty() {
                parts.push((None, made.iter().flatten().map(|block| format!("{block}\n\n")).collect()));
            }
        }
    }
    let empty: Vec<_> = lists.iter().filter(|(_, found)| found.is_empty()).map(|(addr, _)| addr.to_string()).collect();
    if !empty.is_empty() && !diagnostics.has_errors() {
        diagnostics
            .push(Diagnostic::warning("Nothing found", format!("There are no results for {}.", empty.join(", "))));
    }
    ui.check(diagnostics)?;
    output.map_or(Ok(()), |path| plan::write_generated(path, &parts))
}

fn list_lines(addr: &InstanceAddr, found: &[Listed], out: &mut dyn Write) -> io::Result<()> {
    let identities: Vec<_> = found.iter().map(|listed| identity(&listed.identity)).collect();
    let Some(width) = identities.iter().map(|text| text.chars().count()).max() else { return Ok(()) };
    for (listed, identity) in found.iter().zip(identities) {
        writeln!(out, "{addr}   {identity:width$}   {}", listed.display_name)?;
    }
    writeln!(out)
}

fn list_events(addr: &InstanceAddr, found: &[Listed], made: &[[String; 2]], out: &mut dyn Write) -> io::Result<()> {
    let fields = |more: Vec<(&str, Value)>| {
        let common = [("address", addr.to_string().into()), ("resource_type", addr.resource.type_name.clone().into())];
        Plain(Value::object(common.into_iter().chain(more).map(|(name, value)| (name.into(), value))))
    };
    events::event("list_start", format!("{addr}: Starting query..."), Under("list_start", fields(vec![])), out)?;
    for (at, listed) in found.iter().enumerate() {
        let mut more =
            vec![("display_name", listed.display_name.clone().into()), ("identity", listed.identity.clone())];
        more.extend(listed.resource.as_ref().map(|object| ("resource_object", without_secrets(object))));
        more.push(("identity_version", Value::int(listed.identity_version as i64)));
        more.extend(["config", "import_config"].into_iter().zip(made.get(at).into_iter().flatten().map(Value::string)));
        let kind = "list_resource_found";
        events::event(kind, format!("{addr}: Result found"), Under(kind, fields(more)), out)?;
    }
    let total = fields(vec![("total", Value::int(found.len() as i64))]);
    events::event("list_complete", format!("{addr}: List complete"), Under("list_complete", total), out)
}

fn without_secrets(value: &Value) -> Value {
    value.transform(&mut |part| if part.marks().is_empty() { part } else { Value::Null(part.ty()) })
}

/// `id=i-123,region=eu-west-1`.
fn identity(value: &Value) -> String {
    let part =
        |(name, value): (_, &Value)| format!("{name}={}", value.as_str().map_or_else(|| literal(value), String::from));
    given_parts(value).map(part).collect::<Vec<_>>().join(",")
}

/// The resource block and the import block.
fn blocks(config: &Config, addr: &InstanceAddr, [list, position]: [usize; 2], listed: &Listed) -> [String; 2] {
    let type_name = &addr.resource.type_name;
    let name = &addr.resource.name;
    let name = if addr.key == Key::None { format!("{name}_{position}") } else { format!("{name}_{list}_{position}") };
    let block = config.root().module.resources.get(&addr.resource);
    let provider = block.map(|block| format!("provider = {}\n", block.provider.name)).unwrap_or_default();
    let body = listed.generated_config.as_deref().unwrap_or_default();
    let resource = format!("resource \"{type_name}\" \"{name}\" {{\n{provider}{body}}}\n");
    let mut text = format!("import {{\nto = {type_name}.{name}\n{provider}identity = {{\n");
    given_parts(&listed.identity).for_each(|(name, value)| put!(text, "{name} = {}\n", literal(value)));
    text += "}\n}\n";
    [resource, text].map(|text| format(&text, Default::default()).unwrap_or(text).trim_end().to_owned())
}

fn given_parts(identity: &Value) -> impl Iterator<Item = (&hectare_value::Str, &Value)> {
    identity.as_entries().into_iter().flatten().filter(|(_, value)| !value.is_null())
}

/// An identity holds only primitives and lists of them.
fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => Quoted(text).to_string(),
        Value::List(elements) => format!("[{}]", elements.iter().map(literal).collect::<Vec<_>>().join(", ")),
        other => crate::render::value::expression(other),
    }
}
