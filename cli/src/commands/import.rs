//! `import`, and `recover`, which settles a create that was never answered.

use hectare_config::Purpose;
use hectare_model::{InstanceAddr, Intent, State};
use hectare_value::Value;

use super::plan::managed_instance;
use super::state::save;
use crate::backend::locked;
use crate::context::Context;
use crate::dispatch;
use crate::failure::{Result, failed};
use crate::flags;
use crate::json::value::Plain;
use crate::project::Project;
use crate::render::{self, counted, put};

pub async fn import(context: Context<'_>) -> Result {
    let operands = &context.args.operands;
    import_object(context, managed_instance(&operands[0], "import")?, &operands[1]).await
}

pub async fn recover(context: Context<'_>) -> Result {
    let args = context.args;
    args.at_most_one(&[&flags::IMPORT, &flags::ABSENT, &flags::JSON])?;
    let store = dispatch::store(context).await?;
    let addr = args.operand(0).map(|text| managed_instance(text, "recover")).transpose()?;
    match (addr, args.value(flags::IMPORT), args.is_on(flags::ABSENT)) {
        (None, None, false) => list(context, &store.read().await?.unwrap_or_default()),
        (Some(addr), Some(id), _) => {
            let state = store.read().await?.filter(|state| !state.being_created.contains(&addr));
            without_doubt(state, &addr)?;
            import_object(context, addr, id).await
        }
        (Some(addr), None, true) => {
            locked(context, &*store, "recover", async |state| save(&*store, without_doubt(state, &addr)?).await)
                .await?;
            context.ui.say(&format!("{addr} is no longer in doubt. The next apply creates it."))
        }
        _ => Err(failed("Invalid arguments", "To settle an object, give its address after -import=ID or -absent.")),
    }
}

async fn import_object(context: Context<'_>, addr: InstanceAddr, id: &str) -> Result {
    let project = Project::load_for_run(context, Purpose::Run).await?;
    let diagnostics = dispatch::open(context, &project).await?.import(&project, addr.clone(), id.into()).await?;
    context.ui.check(diagnostics)?;
    context.ui.say_success(&format!("\nImport successful! {addr} is now in the state."))
}

fn without_doubt(state: Option<State>, addr: &InstanceAddr) -> Result<State> {
    let mut state = state.unwrap_or_default();
    match state.doubts.remove(addr) {
        Some(_) => Ok(state),
        None => Err(failed(format!("{addr} is not in doubt"), "").hint("`hectare recover` lists those that are")),
    }
}

fn list(context: Context, state: &State) -> Result {
    if context.args.is_on(flags::JSON) {
        let entry = |(addr, intent): (&InstanceAddr, &Intent)| {
            let address = addr.to_string().into();
            let provider = intent.provider.to_string().into();
            let fields = [("address", address), ("provider", provider), ("sent", intent.sent.clone())];
            Plain(Value::object(fields.map(|(name, value)| (name.into(), value))))
        };
        return context.ui.print_indented_json(&state.lasting_doubts().map(entry).collect::<Vec<_>>());
    }
    let count = state.lasting_doubts().count();
    if count == 0 {
        return context.ui.say("No object is in doubt.");
    }
    let mut text =
        format!("{} in doubt: a create may have been sent, and was never answered.\n", counted(count, "object"));
    for (addr, intent) in state.lasting_doubts() {
        let given = intent.sent.as_entries().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let given = Value::object(given.map(|(name, value)| (name.clone(), value.clone())));
        put!(text, "\n{addr} was sent {}\n", render::value::expression(&given));
    }
    text += "\nLook for each one, then settle it:\n";
    text +=
        "  hectare recover -import=ID ADDRESS   if it exists\n  hectare recover -absent ADDRESS      if it does not\n";
    context.ui.print(&text)
}
