//! `show`, `state show` and `output`.

use hectare_lang::Diagnostic;
use hectare_model::{InstanceAddr, InstanceState, OutputState, Plan, State, statefile};
use hectare_proto::planfile::{self, PlanFileError};
use hectare_value::{Type, Value, convert};

use super::plan;
use crate::context::Context;
use crate::dispatch;
use crate::embedded::Runner;
use crate::failure::{Result, cannot, failed, read_file};
use crate::flags;
use crate::json::value::Plain;
use crate::project::Project;
use crate::{json, render};

pub async fn show(context: Context<'_>) -> Result {
    let args = context.args;
    args.at_most_one(&[&flags::SHOW_PLAN, &flags::SHOW_STATE])?;
    if let Some(path) = args.value(flags::SHOW_PLAN) {
        return show_plan(context, plan::read(path)?);
    }
    let Some(path) = args.operand(0) else {
        return show_state(context, dispatch::store(context).await?.read().await?).await;
    };
    let bytes = read_file(path)?;
    match planfile::read(&bytes) {
        Ok(plan) => show_plan(context, plan),
        Err(PlanFileError::NotAPlan) => {
            let state = statefile::read(&bytes).map_err(|error| cannot("read as a plan or a state", path, error))?;
            show_state(context, Some(super::state::with_journal(state, path).await?)).await
        }
        Err(error) => Err(cannot("use the plan", path, error)),
    }
}

pub async fn instance(context: Context<'_>) -> Result {
    let addr: InstanceAddr = plan::address(&context.args.operands[0], "state show")?;
    let state = super::state::existing(dispatch::store(context).await?.read().await?)?;
    let found = state.resources.get(&addr.resource_addr()).zip(state.instance(&addr).and_then(|it| it.current.clone()));
    let (resource, object) = found.ok_or_else(|| super::state::no_such_instance(&state, &addr))?;
    let mut alone = State::default();
    alone.insert(&addr, &resource.provider, InstanceState { current: Some(object.clone()), ..Default::default() });
    let schemas = Runner::schemas(context, &alone).await?;
    let schema = schemas.resource(&resource.provider.provider, &addr.resource).map(|schema| &**schema);
    context.ui.print(&render::state::object(&addr, None, &object, schema, context.ui.colour))
}

pub async fn output(context: Context<'_>) -> Result {
    let Context { args, ui, .. } = context;
    args.at_most_one(&[&flags::JSON, &flags::RAW])?;
    if args.is_on(flags::RAW) && args.operands.is_empty() {
        return Err(failed("Output name required", "-raw prints one output."));
    }
    let mut state = dispatch::store(context).await?.read().await?.unwrap_or_default();
    match args.operand(0) {
        Some(name) if args.is_on(flags::JSON) => ui.print_json(&Plain(named(&state, name)?.value.clone())),
        None if args.is_on(flags::JSON) => ui.print_indented_json(&json::state::outputs(&state)),
        _ if state.outputs.is_empty() => {
            let warning = Diagnostic::warning("No outputs found", "The state has no outputs, or all of them are null.");
            ui.check(warning.hint("outputs are stored by `hectare apply`").into())
        }
        Some(name) if args.is_on(flags::RAW) => ui.print(&raw(name, &named(&state, name)?.value)?),
        Some(name) => ui.say(&render::value::expression(&named(&state, name)?.value)),
        None => {
            state.outputs.values_mut().for_each(|output| output.sensitive &= !args.is_on(flags::SHOW_SENSITIVE));
            ui.print(&render::value::outputs(&state.outputs))
        }
    }
}

fn show_plan(context: Context, plan: Plan) -> Result {
    let ui = context.ui;
    if context.args.is_on(flags::JSON) {
        ui.print_json(&json::plan::Document { plan: &plan, config: &Project::of_plan(context, &plan)?.config })?;
    } else {
        ui.write(|out| render::plan::write(&plan, ui.colour, out))?;
    }
    context.discard(plan);
    Ok(())
}

async fn show_state(context: Context<'_>, state: Option<State>) -> Result {
    let Context { args, ui, .. } = context;
    if state.is_none() && !args.is_on(flags::JSON) {
        return ui.say("No state.");
    }
    let state = state.unwrap_or_default();
    let schemas = Runner::schemas(context, &state).await?;
    match args.is_on(flags::JSON) {
        true => ui.print_json(&json::state::document(&state, &schemas)),
        false => ui.write(|out| render::state::write(&state, &schemas, ui.colour, out)),
    }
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
