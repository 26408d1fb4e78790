//! The commands that read or edit the state without a provider.

use std::io::Write;

use hectare_edit::{self as edit, MoveError, Moves};
use hectare_lang::Diagnostic;
use hectare_model::{Address, Attributes, InstanceAddr, Provider, State, statefile};
use hectare_store::{Cipher, LocalStore, Marker, Store, commit};
use serde_json::json;

use super::history;
use super::plan::{address, managed_instance};
use crate::backend::{Location, locked};
use crate::context::Context;
use crate::dispatch;
use crate::failure::{Failure, Result, cannot, failed, read_file};
use crate::project::{Encryption, Project};
use crate::render::{counted, put};
use crate::{flags, json};

pub async fn list(context: Context<'_>) -> Result {
    let Context { args, ui, .. } = context;
    let state = existing(dispatch::store(context).await?.read().await?)?;
    let mut found = all_matching(&state, &args.operands)?;
    if args.operands.is_empty() {
        found.extend(state.instances().map(|(addr, ..)| addr));
    }
    if let Some(wanted) = args.value(flags::ID) {
        found.retain(|addr| id_of(&state, addr).as_deref() == Some(wanted));
    }
    let event = |addr, out: &mut dyn Write| json::events::event("resource_address", addr, json!({}), out);
    ui.write_json(|out| found.iter().try_for_each(|addr| event(addr, out)))?;
    ui.write_text(|out| found.iter().try_for_each(|addr| writeln!(out, "{addr}")))
}

pub async fn pull(context: Context<'_>) -> Result {
    Project::check_version(context)?;
    let mut state = match context.args.operand(0) {
        Some(serial) => Some(history::snapshot(context, serial).await?),
        None => dispatch::store(context).await?.read().await?,
    };
    state.iter_mut().for_each(|state| drop(Marker::take(state)));
    if let Some(count @ 1..) = state.as_ref().map(|state| state.doubts.len()) {
        context.ui.remark(&format!(
            "This state names {} in doubt or being created. hectare reads that from the file; Terraform and OpenTofu \
             do not, and would create them again.",
            counted(count, "object")
        ));
    }
    context.ui.write(|out| state.map_or(Ok(()), |state| statefile::write(&state, out)))
}

pub async fn push(context: Context<'_>) -> Result {
    Project::check_version(context)?;
    let mut pushed = read_state(context, &context.args.operands[0]).await?;
    let store = dispatch::store(context).await?;
    let objects = pushed.clone();
    let push = async |present: Option<State>| {
        let present = present.unwrap_or_default();
        if !context.args.is_on(flags::FORCE) {
            edit::check_push(&present, &pushed).map_err(|error| {
                failed("Cannot push this state", error.to_string())
                    .hint("-force overwrites the present state all the same")
            })?;
        }
        edit::carry_doubts(&present, &mut pushed)
            .map_err(|clash| failed("Cannot push this state", clash.to_string()))?;
        // The serial never goes back, so that an older plan is still found to be stale.
        pushed.revision.serial = pushed.revision.serial.saturating_sub(1).max(present.revision.serial);
        save(&*store, pushed).await
    };
    locked(context, &*store, "state-push", push).await?;
    super::sql::add_to_catalog(context, &objects).await;
    Ok(())
}

pub async fn mv(context: Context<'_>) -> Result {
    Project::check_version(context)?;
    let args = context.args;
    let from: Address = address(&args.operands[0], "state mv")?;
    let to: Address = address(&args.operands[1], "state mv")?;
    let other_file = args.value(flags::STATE_OUT).filter(|path| Some(*path) != args.value(flags::STATE));
    let unredirected = args.without(&flags::STATE_OUT);
    let store = dispatch::store(Context { args: &unredirected, ..context }).await?;
    let work = async |source: Option<State>| {
        let mut source = existing(source)?;
        let Some(path) = other_file else {
            let moves = plan_moves(&source, &from, &source, &to)?;
            let taken = edit::take(&mut source, &moves);
            edit::put(&mut source, taken);
            if from.resource.is_some() {
                edit::forget_dependencies_on(&mut source, &moves);
            }
            return save_unless_dry(context, &*store, source).await.map(|()| moves);
        };
        let other =
            Location::of_file(path, &Encryption::of_folder(context)?.state).open().store(&context.workdir.workspace)?;
        let between = async |destination: Option<State>| {
            let mut destination = destination.unwrap_or_default();
            let moves = plan_moves(&source, &from, &destination, &to)?;
            edit::put(&mut destination, edit::take(&mut source, &moves));
            // In this order a failure leaves the objects in both states, not in neither.
            save_unless_dry(context, &*other, destination).await?;
            save_unless_dry(context, &*store, source).await.map(|()| moves)
        };
        locked(context, &*other, "state-mv", between).await
    };
    let moves = locked(context, &*store, "state-mv", work).await?;
    let verb = if args.is_on(flags::DRY_RUN) { "Would move" } else { "Move" };
    context.ui.say_each(moves.iter().map(|(from, to)| format!("{verb} {from} to {to}")))?;
    say_unless_dry(context, &format!("Successfully moved {} object(s).", moves.len()))
}

pub async fn rm(context: Context<'_>) -> Result {
    Project::check_version(context)?;
    let store = dispatch::store(context).await?;
    let remove = async |state: Option<State>| {
        let mut state = existing(state)?;
        warn_of_doubts_left(context, &state)?;
        let mut removed = all_matching(&state, &context.args.operands)?;
        removed.retain(|addr| state.remove(addr).is_some());
        save_unless_dry(context, &*store, state).await.map(|()| removed)
    };
    let removed = locked(context, &*store, "state-rm", remove).await?;
    let verb = if context.args.is_on(flags::DRY_RUN) { "Would remove" } else { "Removed" };
    context.ui.say_each(removed.iter().map(|addr| format!("{verb} {addr}")))?;
    say_unless_dry(context, &format!("Successfully removed {} resource instance(s).", removed.len()))
}

pub async fn replace_provider(context: Context<'_>) -> Result {
    Project::check_version(context)?;
    let Context { args, ui, .. } = context;
    let from: Provider = address(&args.operands[0], "the old provider")?;
    let to: Provider = address(&args.operands[1], "the new provider")?;
    let store = dispatch::store(context).await?;
    let replace = async |state: Option<State>| {
        let mut state = existing(state)?;
        let changed = edit::replace_provider(&mut state, &from, &to);
        if changed.is_empty() {
            return ui.say("No matching resources found.");
        }
        let mut text = format!("These resources will have the provider {to} in place of {from}:\n\n");
        changed.iter().for_each(|addr| put!(text, "  {addr}\n"));
        ui.say(text.trim_end())?;
        if !args.is_on(flags::AUTO_APPROVE)
            && !ui.confirm("Do you want to make these changes?", "", flags::AUTO_APPROVE).await?
        {
            return ui.say("Cancelled replacing providers.");
        }
        save(&*store, state).await?;
        ui.say(&format!("\nSuccessfully replaced provider for {} resources.", changed.len()))
    };
    locked(context, &*store, "state-replace-provider", replace).await
}

pub async fn taint(context: Context<'_>) -> Result {
    Project::check_version(context)?;
    mark(context, "taint", |addr, tainted| {
        *tainted = true;
        Ok(format!("Resource instance {addr} has been marked as tainted."))
    })
    .await
}

pub async fn untaint(context: Context<'_>) -> Result {
    mark(context, "untaint", |addr, tainted| match std::mem::take(tainted) {
        true => Ok(format!("Resource instance {addr} has been successfully untainted.")),
        false => Err(failed("Resource instance is not tainted", format!("{addr} has no mark to clear."))),
    })
    .await
}

pub fn existing(state: Option<State>) -> Result<State> {
    state.ok_or_else(|| failed("No state file was found", "Nothing has been applied or imported in this workspace."))
}

pub fn no_such_instance(state: &State, addr: &InstanceAddr) -> Failure {
    let error = Diagnostic::error("No such resource instance", format!("The state has no {addr}."));
    match state.resources.get(&addr.resource_addr()).and_then(|resource| resource.instances.keys().next()) {
        Some(key) if *key != addr.key => error.hint(format!("one of its instances is {}{key}", addr.resource_addr())),
        _ => error.hint("`hectare state list` lists what it has"),
    }
    .into()
}

/// Reads a state file with its journal, or stdin if the path is `-`.
pub async fn read_state(context: Context<'_>, path: &str) -> Result<State> {
    let bytes = if path == "-" { context.ui.read_stdin()? } else { read_file(path)? };
    let mut state = parse_state(context, bytes, path, "read the state").await?;
    // What is made from a cluster's copy is a state of its own.
    Marker::take(&mut state);
    Ok(state)
}

/// The file may be in the clear, as `state pull` prints it, or encrypted, as a backup is. `verb` completes "Cannot ".
pub async fn parse_state(context: Context<'_>, file: Vec<u8>, path: &str, verb: &str) -> Result<State> {
    let cipher = if Cipher::is_encrypted(&file) { Encryption::of_folder(context)?.state } else { Cipher::default() };
    let file = cipher.decrypt(file.into()).map_err(|error| cannot(verb, path, error))?.content;
    let state = statefile::read(&file).map_err(|error| cannot(verb, path, error))?;
    // A file that an apply was writing when it was killed is whole only with the journal beside it.
    let store = LocalStore::new(path).with_cipher(cipher);
    Ok(if path != "-" && store.has_journal() { store.read().await?.unwrap_or(state) } else { state })
}

pub async fn save(store: &dyn Store, state: State) -> Result {
    Ok(commit(store, state).await.map(drop)?)
}

async fn mark(context: Context<'_>, verb: &str, change: impl Fn(&InstanceAddr, &mut bool) -> Result<String>) -> Result {
    let addr = managed_instance(&context.args.operands[0], verb)?;
    let store = dispatch::store(context).await?;
    let edit = async |state: Option<State>| {
        let mut state = state.unwrap_or_default();
        let message = match edit::current_object(&mut state, &addr) {
            Some(object) => change(&addr, &mut object.tainted)?,
            None if context.args.is_on(flags::ALLOW_MISSING) => {
                return context.ui.say(&format!("The state has no {addr}."));
            }
            None => return Err(no_such_instance(&state, &addr)),
        };
        save(&*store, state).await?;
        context.ui.say(&message)
    };
    locked(context, &*store, verb, edit).await
}

fn plan_moves(source: &State, from: &Address, destination: &State, to: &Address) -> Result<Moves> {
    edit::plan_moves(source, from, destination, to).map_err(|error| match error {
        MoveError::NoSuchSource => failed("Invalid source address", format!("Cannot move {from}: {error}.")),
        _ => failed("Invalid target address", format!("Cannot move {from} to {to}: {error}.")),
    })
}

fn all_matching(state: &State, addresses: &[String]) -> Result<Vec<InstanceAddr>> {
    let mut found = Vec::new();
    for text in addresses {
        let matching = edit::matching(state, &address(text, "the state")?);
        if matching.is_empty() {
            return Err(failed("No matching objects", format!("The state has nothing at {text}.")));
        }
        found.extend(matching);
    }
    Ok(found)
}

/// `state rm` forgets objects. To forget a doubt would be to say that its object does not exist.
fn warn_of_doubts_left(context: Context, state: &State) -> Result {
    for text in &context.args.operands {
        for addr in edit::doubts_matching(state, &address(text, "the state")?) {
            let warning = Diagnostic::warning(format!("{addr} stays in doubt"), "It may or may not exist.");
            context.ui.report(warning.hint("settle it with `hectare recover`, and remove it then").into());
        }
    }
    Ok(())
}

fn id_of(state: &State, addr: &InstanceAddr) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Identified {
        id: String,
    }
    match &state.instance(addr)?.current.as_ref()?.data.attributes {
        Attributes::Json(text) => serde_json::from_str(text).ok().map(|found: Identified| found.id),
        Attributes::Flat(flat) => flat.get("id").cloned(),
    }
}

async fn save_unless_dry(context: Context<'_>, store: &dyn Store, state: State) -> Result {
    if context.args.is_on(flags::DRY_RUN) { Ok(()) } else { save(store, state).await }
}

fn say_unless_dry(context: Context, message: &str) -> Result {
    if context.args.is_on(flags::DRY_RUN) { Ok(()) } else { context.ui.say(message) }
}
