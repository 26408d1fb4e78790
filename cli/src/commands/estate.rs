//! `states list` and `drift`: the cluster's states, and what their watches have found.

use std::collections::BTreeMap;
use std::time::Duration;

use globset::{Glob, GlobSet};
use hectare_json::cluster as json;
use hectare_proto::cluster::state_list::Listed;
use hectare_proto::cluster::watch::Status;
use hectare_proto::cluster::{Empty, StateRef, Watch};

use super::table::table;
use crate::cluster::Client;
use crate::context::Context;
use crate::failure::Result;
use crate::flags::{self, Args, invalid_value};
use crate::render::numbers::Seconds;
use crate::render::{counted, put};

/// Of the objects that cannot be judged for one cause, only so many are named.
const EXAMPLES: usize = 3;

pub async fn states(context: Context<'_>) -> Result {
    let is_wanted = wanted_states(context.args)?;
    let mut listed = Client::connect(context).await?.connection.coordinator().list_states(Empty {}).await?.into_inner();
    listed.states.retain(|it| is_wanted(&it.state));
    let row = |listed: &Listed| {
        let mut row = json::state(listed);
        if !context.args.is_on(flags::JSON) {
            row["doubts"] = listed.in_doubt.len().into();
            row["drift"] = match &listed.watch {
                _ if listed.has_left => "(has left the cluster)".into(),
                Some(watch) => verdict(watch),
                None => "not watched".into(),
            }
            .into();
        }
        row
    };
    let columns = ["state", "workspace", "objects", "bytes", "written_at", "written_by", "doubts", "drift"];
    table(context, &columns, listed.states.iter().map(row).collect())
}

pub async fn drift(context: Context<'_>) -> Result<u8> {
    let Context { args, ui, .. } = context;
    let is_wanted = wanted_states(args)?;
    let listed = Client::connect(context).await?.connection.coordinator().list_watches(Empty {}).await?;
    let watches = Vec::from_iter(listed.into_inner().watches.into_iter().filter(|watch| is_wanted(&watch.state)));
    ui.print_json(&Vec::from_iter(watches.iter().map(json::watch)))?;
    ui.write_text(|out| watches.iter().try_for_each(|watch| out.write_all(describe(watch).as_bytes())))?;
    if watches.is_empty() {
        ui.remark("No state is watched. Add `drift { every = \"1h\" }` to hectare.hcl, and apply.");
    }
    let is_clean = !watches.is_empty() && watches.iter().all(|watch| watch.status() == Status::Clean);
    Ok(if args.is_on(flags::DRIFT_EXITCODE) && !is_clean { 2 } else { 0 })
}

fn wanted_states(args: &Args) -> Result<impl Fn(&Option<StateRef>) -> bool> {
    let invalid = |text: &str| invalid_value(&flags::WATCHED_STATE, text, "a pattern");
    let globs: Result<Vec<_>> =
        args.values(flags::WATCHED_STATE).map(|text| Glob::new(text).map_err(|_| invalid(text))).collect();
    let patterns = GlobSet::new(globs?).map_err(|error| invalid(error.glob().unwrap_or_default()))?;
    Ok(move |state: &Option<StateRef>| patterns.is_empty() || state.iter().any(|state| patterns.is_match(&state.name)))
}

fn verdict(watch: &Watch) -> String {
    match (watch.status(), watch.drift.len()) {
        (Status::Drifted, count) => format!("{count} drifted"),
        (status, 0) => status.word(),
        (status, count) => format!("{}, {count} drifted", status.word()),
    }
}

fn describe(watch: &Watch) -> String {
    let mut text = format!("{}: {}.", watch.state.clone().unwrap_or_default(), verdict(watch));
    put!(text, " Its objects are read every {}", Seconds(Duration::from_secs(watch.every_seconds)));
    if let Some(time) = watch.oldest_reading {
        put!(text, ", and the oldest reading is from {}", json::time(time));
    }
    text += match watch.status() {
        Status::Pending => ". Some have not been read yet.\n",
        _ => ".\n",
    };
    let mut by_cause: BTreeMap<_, Vec<_>> = BTreeMap::new();
    watch.problems.iter().for_each(|it| by_cause.entry(&it.cause).or_default().push(it.address.as_str()));
    for (cause, addresses) in &by_cause {
        let (named, others) = addresses.split_at(addresses.len().min(EXAMPLES));
        let others = (!others.is_empty()).then(|| format!(" and at least {}", counted(others.len(), "other")));
        put!(text, "\n  # {}{} cannot be checked\n", named.join(", "), others.unwrap_or_default());
        cause.lines().for_each(|line| put!(text, "    {line}\n"));
    }
    for drift in &watch.drift {
        let (address, kind, since) = (&drift.address, drift.kind(), json::time(drift.since));
        put!(text, "\n  # {address} has been {kind} (found at {since})\n{}\n", drift.difference);
    }
    if by_cause.is_empty() && watch.drift.is_empty() { text } else { text + "\n" }
}
