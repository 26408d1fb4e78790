//! `query`: what the `list` blocks find, and the blocks that would import it.

use hectare_config::{Config, Purpose};
use hectare_lang::format;
use hectare_model::{InstanceAddr, Key, Listed, Quoted};
use hectare_value::Value;

use super::{Context, plan};
use crate::engine;
use crate::failure::{Outcome, failed};
use crate::json::events::{self, Under};
use crate::json::value::Plain;
use crate::project::Project;
use crate::render::put;
use crate::ui::Format;

pub async fn query(context: Context<'_>) -> Outcome {
    let Context { args, ui, .. } = context;
    plan::refuse_existing(args.value("generate-config-out"))?;
    let project = Project::load_for_run(context, Purpose::Query).await?;
    if !project.config.root().module.resources.keys().any(|name| name.mode == hectare_model::Mode::List) {
        return Err(failed("No resources to query", "No .tfquery.hcl file here has a list block."));
    }
    let (lists, diagnostics) = engine::open(context, &project).await?.query(&project).await?;
    for (addr, found) in &lists {
        ui.write(|out| match ui.format {
            Format::Events => list_events(addr, found, out),
            _ => found
                .iter()
                .try_for_each(|it| writeln!(out, "{addr}   {}   {}", identity(&it.identity), it.display_name)),
        })?;
    }
    ui.check(diagnostics)?;
    let Some(path) = args.value("generate-config-out") else { return Ok(()) };
    let each = lists.iter().enumerate().flat_map(|(list, (addr, found))| {
        let config = &project.config;
        found.iter().enumerate().map(move |(at, listed)| blocks(config, addr, [list, at], listed))
    });
    plan::write_generated(path, &each.collect::<Vec<_>>())
}

fn list_events(addr: &InstanceAddr, found: &[Listed], out: &mut dyn std::io::Write) -> std::io::Result<()> {
    let fields = |more: Vec<(&str, Value)>| {
        let common = [("address", addr.to_string().into()), ("resource_type", addr.resource.type_name.clone().into())];
        Plain(Value::object(common.into_iter().chain(more).map(|(name, value)| (name.into(), value))))
    };
    events::event("list_start", format!("{addr}: Starting query..."), Under("list_start", fields(vec![])), out)?;
    for listed in found {
        let mut more =
            vec![("display_name", listed.display_name.clone().into()), ("identity", listed.identity.clone())];
        more.extend(listed.resource.as_ref().map(|object| ("resource_object", without_secrets(object))));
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

fn blocks(config: &Config, addr: &InstanceAddr, [list, position]: [usize; 2], listed: &Listed) -> String {
    let (type_name, name) = (&addr.resource.type_name, &addr.resource.name);
    let name = if addr.key == Key::None { format!("{name}_{position}") } else { format!("{name}_{list}_{position}") };
    let block = config.root().module.resources.get(&addr.resource);
    let provider = block.map(|block| format!("provider = {}\n", block.provider.name)).unwrap_or_default();
    let body = listed.generated_config.as_deref().unwrap_or_default();
    let mut text = format!("resource \"{type_name}\" \"{name}\" {{\n{provider}{body}}}\n\n");
    put!(text, "import {{\nto = {type_name}.{name}\n{provider}identity = {{\n");
    given_parts(&listed.identity).for_each(|(name, value)| put!(text, "{name} = {}\n", literal(value)));
    text += "}\n}\n";
    format(&text, Default::default()).unwrap_or(text)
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
