//! The commands that read or edit the state without a provider.

use hectare_lang::Diagnostic;
use hectare_model::{Address, Attributes, InstanceAddr, Provider, State, statefile};
use hectare_store::{Marker, Store, StoreError, commit};

use super::Context;
use super::plan::{address, managed_instance};
use crate::backend::{Location, break_lock, take_back};
use crate::edit;
use crate::engine::{self, locked};
use crate::failure::{Failure, Outcome, cannot, failed, read_file};
use crate::render::put;

pub async fn list(context: Context<'_>) -> Outcome {
    let Context { args, ui, .. } = context;
    let state = existing(engine::store(context).await?.read().await?)?;
    let mut found = all_matching(&state, &args.operands)?;
    if args.operands.is_empty() {
        found.extend(state.instances().map(|(addr, ..)| addr));
    }
    if let Some(wanted) = args.value("id") {
        found.retain(|addr| id_of(&state, addr).as_deref() == Some(wanted));
    }
    ui.write(|out| found.iter().try_for_each(|addr| writeln!(out, "{addr}")))
}

pub async fn pull(context: Context<'_>) -> Outcome {
    let mut state = match context.args.operand(0) {
        Some(serial) => Some(crate::cluster::history::snapshot(context, serial).await?),
        None => engine::store(context).await?.read().await?,
    };
    state.iter_mut().for_each(|state| drop(Marker::take(state)));
    context.ui.write(|out| state.map_or(Ok(()), |state| statefile::write(&state, out)))
}

pub async fn push(context: Context<'_>) -> Outcome {
    let mut pushed = read_state(context, &context.args.operands[0])?;
    let store = engine::store(context).await?;
    let push = async |present: Option<State>| {
        let present = present.unwrap_or_default();
        if !context.args.is_on("force") {
            edit::check_push(&present, &pushed)?;
        }
        // The serial never goes back, so that an older plan is still found to be stale.
        pushed.revision.serial = pushed.revision.serial.saturating_sub(1).max(present.revision.serial);
        pushed.doubts = present.doubts;
        save(&*store, pushed).await
    };
    locked(context, &*store, "state-push", push).await
}

pub async fn mv(context: Context<'_>) -> Outcome {
    let args = context.args;
    let (from, to): (Address, Address) =
        (address(&args.operands[0], "state mv")?, address(&args.operands[1], "state mv")?);
    let other_file = args.value("state-out").filter(|path| Some(*path) != args.value("state"));
    let unredirected = args.without("state-out");
    let store = engine::store(Context { args: &unredirected, ..context }).await?;
    let work = async |source: Option<State>| {
        let mut source = existing(source)?;
        let Some(path) = other_file else {
            let moves = edit::plan_moves(&source, &from, &source, &to)?;
            let taken = edit::take(&mut source, &moves);
            edit::put(&mut source, taken);
            if from.resource.is_some() {
                edit::forget_dependencies_on(&mut source, &moves);
            }
            return save_unless_dry(context, &*store, source).await.map(|()| moves);
        };
        let other = Location::of_file(path).open().store(&context.workdir.workspace)?;
        let between = async |destination: Option<State>| {
            let mut destination = destination.unwrap_or_default();
            let moves = edit::plan_moves(&source, &from, &destination, &to)?;
            edit::put(&mut destination, edit::take(&mut source, &moves));
            // In this order a failure leaves the objects in both states, not in neither.
            save_unless_dry(context, &*other, destination).await?;
            save_unless_dry(context, &*store, source).await.map(|()| moves)
        };
        locked(context, &*other, "state-mv", between).await
    };
    let moves = locked(context, &*store, "state-mv", work).await?;
    let verb = if args.is_on("dry-run") { "Would move" } else { "Move" };
    context.ui.write(|out| moves.iter().try_for_each(|(from, to)| writeln!(out, "{verb} {from} to {to}")))?;
    say_unless_dry(context, &format!("Successfully moved {} object(s).", moves.len()))
}

pub async fn rm(context: Context<'_>) -> Outcome {
    let store = engine::store(context).await?;
    let remove = async |state: Option<State>| {
        let mut state = existing(state)?;
        let mut removed = all_matching(&state, &context.args.operands)?;
        removed.retain(|addr| state.remove(addr).is_some());
        save_unless_dry(context, &*store, state).await.map(|()| removed)
    };
    let removed = locked(context, &*store, "state-rm", remove).await?;
    let verb = if context.args.is_on("dry-run") { "Would remove" } else { "Removed" };
    context.ui.write(|out| removed.iter().try_for_each(|addr| writeln!(out, "{verb} {addr}")))?;
    say_unless_dry(context, &format!("Successfully removed {} resource instance(s).", removed.len()))
}

pub async fn replace_provider(context: Context<'_>) -> Outcome {
    let Context { args, ui, .. } = context;
    let from: Provider = address(&args.operands[0], "the old provider")?;
    let to: Provider = address(&args.operands[1], "the new provider")?;
    let store = engine::store(context).await?;
    let replace = async |state: Option<State>| {
        let mut state = existing(state)?;
        let changed = edit::replace_provider(&mut state, &from, &to);
        if changed.is_empty() {
            return ui.say("No matching resources found.");
        }
        let mut text = format!("These resources will have the provider {to} in place of {from}:\n\n");
        changed.iter().for_each(|addr| put!(text, "  {addr}\n"));
        ui.print(&text)?;
        if !args.is_on("auto-approve") && !ui.confirm("Do you want to make these changes?", "", "-auto-approve").await?
        {
            return ui.say("Cancelled replacing providers.");
        }
        save(&*store, state).await?;
        ui.say(&format!("\nSuccessfully replaced provider for {} resources.", changed.len()))
    };
    locked(context, &*store, "state-replace-provider", replace).await
}

pub async fn taint(context: Context<'_>) -> Outcome {
    mark(context, "taint", |addr, tainted| {
        *tainted = true;
        Ok(format!("Resource instance {addr} has been marked as tainted."))
    })
    .await
}

pub async fn untaint(context: Context<'_>) -> Outcome {
    mark(context, "untaint", |addr, tainted| match std::mem::take(tainted) {
        true => Ok(format!("Resource instance {addr} has been successfully untainted.")),
        false => Err(failed("Resource instance is not tainted", format!("{addr} has no mark to clear."))),
    })
    .await
}

/// A local file's or a cluster's lock ends with the run that holds it, so there is never a stale one to break.
pub async fn force_unlock(context: Context<'_>) -> Outcome {
    let store = engine::store(context).await?;
    let marker = store.read().await.ok().flatten().as_ref().and_then(Marker::of);
    if let Some(marker) = marker {
        return match marker.claim.id == context.args.operands[0] {
            true => take_back(context, &*store, &marker).await,
            false if store.lock_outlives_holder() => break_lock(context, &*store).await,
            false => Err(failed("The state is on a cluster", marker.claim.note())),
        };
    }
    if store.lock_outlives_holder() {
        return break_lock(context, &*store).await;
    }
    match store.lock(&engine::lock_request(context, "force-unlock")?).await {
        Ok(()) => store.unlock().await.map_err(Failure::from).and_then(|()| context.ui.say("The state is not locked.")),
        Err(StoreError::Locked(holder)) => Err(failed("The lock is held by a run that is still going", holder)
            .hint("stop that run, and its lock ends with it")),
        Err(error) => Err(error.into()),
    }
}

pub fn existing(state: Option<State>) -> Outcome<State> {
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

/// From stdin for `-`.
pub fn read_state(context: Context, path: &str) -> Outcome<State> {
    let bytes = if path == "-" { context.ui.read_stdin()? } else { read_file(path)? };
    let mut state = statefile::read(&bytes).map_err(|error| cannot("read the state", path, error))?;
    // What is made from a cluster's copy is a state of its own.
    Marker::take(&mut state);
    Ok(state)
}

pub async fn save(store: &dyn Store, state: State) -> Outcome {
    Ok(commit(store, state).await.map(drop)?)
}

async fn mark(
    context: Context<'_>,
    verb: &str,
    change: impl Fn(&InstanceAddr, &mut bool) -> Outcome<String>,
) -> Outcome {
    let addr = managed_instance(&context.args.operands[0], verb)?;
    let store = engine::store(context).await?;
    let edit = async |state: Option<State>| {
        let mut state = state.unwrap_or_default();
        let message = match edit::current_object(&mut state, &addr) {
            Some(object) => change(&addr, &mut object.tainted)?,
            None if context.args.is_on("allow-missing") => return context.ui.say(&format!("The state has no {addr}.")),
            None => return Err(no_such_instance(&state, &addr)),
        };
        save(&*store, state).await?;
        context.ui.say(&message)
    };
    locked(context, &*store, verb, edit).await
}

fn all_matching(state: &State, addresses: &[String]) -> Outcome<Vec<InstanceAddr>> {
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

async fn save_unless_dry(context: Context<'_>, store: &dyn Store, state: State) -> Outcome {
    if context.args.is_on("dry-run") { Ok(()) } else { save(store, state).await }
}

fn say_unless_dry(context: Context, message: &str) -> Outcome {
    if context.args.is_on("dry-run") { Ok(()) } else { context.ui.say(message) }
}
