//! `show`, `state show` and `output`.

use hectare_config::Purpose;
use hectare_lang::Diagnostic;
use hectare_model::{Exposed, InstanceAddr, InstanceState, OutputState, Plan, State};
use hectare_proto::planfile;
use hectare_store::Cipher;
use hectare_value::{Type, Value, convert};

use super::recursive::Saved;
use super::state::parse_state;
use super::{plan, plan_file};
use crate::context::Context;
use crate::dispatch;
use crate::embedded::Runner;
use crate::failure::{Result, failed, read_file};
use crate::flags;
use crate::json::value::Plain;
use crate::project::Project;
use crate::render::secrets::{revealed_object, revealed_schemas, revealed_state};
use crate::render::state::Stored;
use crate::{install, json, render};

pub async fn show(context: Context<'_>) -> Result {
    let args = context.args;
    args.at_most_one(&[&flags::SHOW_PLAN, &flags::SHOW_STATE, &flags::SHOW_CONFIG])?;
    if args.is_on(flags::SHOW_CONFIG) {
        return show_config(context).await;
    }
    if let Some(path) = args.value(flags::SHOW_PLAN) {
        let bytes = read_file(path)?;
        return match Saved::read(context, &bytes, path).await? {
            Some(saved) => saved.show().await,
            None => show_plan(context, plan_file::decode(context, bytes, path)?).await,
        };
    }
    let Some(path) = args.operand(0) else {
        return show_state(context, dispatch::store(context).await?.read().await?).await;
    };
    let bytes = read_file(path)?;
    if let Some(saved) = Saved::read(context, &bytes, path).await? {
        return saved.show().await;
    }
    // An encrypted state has its serial in the clear, and an encrypted plan has none.
    let is_plan = match Cipher::is_encrypted(&bytes) {
        true => serde_json::from_slice::<Serial>(&bytes).is_ok_and(|it| it.serial.is_none()),
        false => planfile::is_plan(&bytes),
    };
    match is_plan {
        true => show_plan(context, plan_file::decode(context, bytes, path)?).await,
        false => show_state(context, Some(parse_state(context, bytes, path, "read as a plan or a state").await?)).await,
    }
}

#[derive(serde::Deserialize)]
struct Serial {
    serial: Option<u64>,
}

pub async fn instance(context: Context<'_>) -> Result {
    let addr: InstanceAddr = plan::address(&context.args.operands[0], "state show")?;
    let state = super::state::existing(dispatch::store(context).await?.read().await?)?;
    let found = state.resources.get(&addr.resource_addr()).zip(state.instance(&addr).and_then(|it| it.current.clone()));
    let (resource, object) = found.ok_or_else(|| super::state::no_such_instance(&state, &addr))?;
    let mut alone = State::default();
    alone.insert(&addr, &resource.provider, InstanceState { current: Some(object.clone()), ..Default::default() });
    let schemas = Runner::schemas(context, &alone).await?;
    let stored = Stored { addr: &addr, provider: &resource.provider.provider, deposed: None, object: &object };
    context.ui.print_json(&json::state::instance(&stored, &schemas))?;
    if context.args.is_on(flags::SHOW_SENSITIVE) {
        let object = &revealed_object(&object);
        let schemas = revealed_schemas(&schemas);
        let text =
            render::state::object(&Stored { object, ..stored }, &schemas, &Exposed::default(), context.ui.colour);
        return context.ui.print_text(&text);
    }
    let exposed = Exposed::new(state.exposed_secrets());
    context.ui.print_text(&render::state::object(&stored, &schemas, &exposed, context.ui.colour))
}

pub async fn output(context: Context<'_>) -> Result {
    let Context { args, ui, .. } = context;
    args.at_most_one(&[&flags::JSON, &flags::RAW])?;
    if args.is_on(flags::RAW) && args.operands.is_empty() {
        return Err(failed("Output name required", "-raw prints one output."));
    }
    let state = dispatch::store(context).await?.read().await?.unwrap_or_default();
    match args.operand(0).filter(|_| ui.wants_json()) {
        Some(name) => ui.print_json(&Plain(named(&state, name)?.value.clone()))?,
        None => ui.print_indented_json(&json::state::outputs(&state))?,
    }
    match args.operand(0) {
        _ if args.is_on(flags::JSON) => Ok(()),
        _ if state.outputs.is_empty() => {
            let warning = Diagnostic::warning("No outputs found", "The state has no outputs, or all of them are null.");
            ui.check(warning.hint("outputs are stored by `hectare apply`").into())
        }
        Some(name) if args.is_on(flags::RAW) => ui.print(&raw(name, &named(&state, name)?.value)?),
        Some(name) => ui.say(&render::value::expression(&named(&state, name)?.value)),
        None => outputs_as_text(&state, context),
    }
}

pub fn outputs_as_text(state: &State, Context { args, ui, .. }: Context) -> Result {
    ui.write_text(|out| match args.is_on(flags::SHOW_SENSITIVE) {
        true => out.write_all(render::value::outputs(&revealed_state(state)).as_bytes()),
        false => out.write_all(render::value::outputs(state).as_bytes()),
    })
}

async fn show_plan(context: Context<'_>, mut plan: Plan) -> Result {
    if context.ui.wants_json() {
        plan = crate::cluster::whole_plan(context, plan).await?;
        let project = Project::of_plan(context, &plan)?;
        context.ui.print_json(&json::plan::Document { plan: &plan, config: &project.config })?;
    }
    plan::show_text(&plan, context)?;
    context.discard(plan);
    Ok(())
}

async fn show_state(context: Context<'_>, state: Option<State>) -> Result {
    let Context { args, ui, .. } = context;
    let Some(state) = state else {
        ui.print_json(&json::state::document(&State::default(), &Default::default()))?;
        return ui.print_text("No state.\n");
    };
    let schemas = Runner::schemas(context, &state).await?;
    if ui.wants_json() {
        ui.print_json(&json::state::document(&state, &schemas))?;
    }
    ui.write_text(|out| match args.is_on(flags::SHOW_SENSITIVE) {
        true => render::state::write(&revealed_state(&state), &revealed_schemas(&schemas), ui.colour, out),
        false => render::state::write(&state, &schemas, ui.colour, out),
    })
}

async fn show_config(context: Context<'_>) -> Result {
    super::about::require_json(context)?;
    let config = Project::load(context, Purpose::Validate)?.config;
    let state = State::default();
    let releases = install::providers(context, Some(&config), &state)?;
    let runner = Runner::start(context)?;
    let (schemas, diagnostics) = runner.wait(runner.run.schemas(Some(config.clone()), &state, releases.clone())).await;
    context.ui.check(diagnostics)?;
    context.ui.print_json(&json::configuration::document(&config, &schemas, &releases))
}

fn named<'a>(state: &'a State, name: &str) -> Result<&'a OutputState> {
    let missing = || Diagnostic::error(format!("Output {name:?} not found"), "The state has no output of that name.");
    Ok(state.outputs.get(name).ok_or_else(|| missing().suggest(name, state.outputs.keys()))?)
}

fn raw(name: &str, value: &Value) -> Result<String> {
    let text = convert(value, &Type::String).ok().and_then(|text| text.as_str().map(String::from));
    text.ok_or_else(|| {
        let what = if value.is_null() { "null".into() } else { value.ty().friendly_name() };
        let detail = format!("-raw prints only strings, numbers and booleans, but the output {name:?} is {what}.");
        failed("Unsupported value for raw output", detail).hint("-json prints any value")
    })
}
