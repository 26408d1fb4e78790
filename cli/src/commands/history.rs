//! The snapshots that a cluster keeps of a state: `state history`, `state pull SERIAL` and `state restore`.

use std::collections::BTreeSet;

use hectare_json::cluster as json;
use hectare_model::State;
use hectare_store::commit;

use super::table::table;
use crate::backend::locked;
use crate::cluster::Cluster;
use crate::context::Context;
use crate::executor::Executor;
use crate::failure::{Result, failed};
use crate::flags;
use crate::project::Project;
use crate::render::put;

pub async fn list(context: Context<'_>) -> Result {
    let versions = cluster(context).await?.history().await?;
    let columns = ["serial", "written_at", "operation", "written_by", "bytes", "run"];
    table(context, &columns, versions.iter().map(json::version).collect())
}

pub async fn snapshot(context: Context<'_>, serial: &str) -> Result<State> {
    read(&cluster(context).await?, serial).await
}

/// The snapshot gets the next serial. Objects in doubt stay so.
pub async fn restore(context: Context<'_>) -> Result {
    let Context { args, ui, workdir, .. } = context;
    let cluster = cluster(context).await?;
    let earlier = read(&cluster, &args.operands[0]).await?;
    let serial = earlier.revision.serial;
    let store = cluster.backend().store(&workdir.workspace)?;
    let write = async |present: Option<State>| {
        let present = present.unwrap_or_default();
        ui.print(&describe(&present, &earlier))?;
        if args.is_on(flags::DRY_RUN) {
            return Ok(());
        }
        let asks = ui.stdin.is_terminal() && !args.is_on(flags::AUTO_APPROVE);
        let explanation = "Only the state changes. No remote object is made, changed or destroyed.";
        if asks && !ui.confirm("Do you want to restore this snapshot?", explanation, flags::AUTO_APPROVE).await? {
            return Err(failed("The restore was declined", "Nothing was changed."));
        }
        let mut restored = earlier;
        hectare_edit::carry_doubts(&present, &mut restored)
            .map_err(|clash| failed("Cannot restore", clash.to_string()))?;
        let new = commit(&*store, State { revision: present.revision, ..restored }).await?.revision.serial;
        ui.say(&format!("Restored the snapshot {serial} as {new}."))
    };
    locked(context, &*store, "state-restore", write).await
}

/// Lists what a restore would change. It gives addresses only, since values may be secret.
fn describe(present: &State, earlier: &State) -> String {
    let mut lines = String::new();
    let addresses: BTreeSet<_> = present.instances().chain(earlier.instances()).map(|(addr, ..)| addr).collect();
    for addr in addresses {
        note(&mut lines, &addr.to_string(), present.instance(&addr), earlier.instance(&addr));
    }
    for name in present.outputs.keys().chain(earlier.outputs.keys()).collect::<BTreeSet<_>>() {
        note(&mut lines, &format!("output.{name}"), present.outputs.get(name), earlier.outputs.get(name));
    }
    let serial = earlier.revision.serial;
    match lines.is_empty() {
        true => format!("The snapshot {serial} has the same objects and outputs as the present state.\n"),
        false => format!("Restoring the snapshot {serial} changes the state as follows:\n\n{lines}\n"),
    }
}

fn note<T: PartialEq>(lines: &mut String, address: &str, present: Option<&T>, earlier: Option<&T>) {
    match (present, earlier) {
        (None, Some(_)) => put!(lines, "  + {address} comes back\n"),
        (Some(_), None) => put!(lines, "  - {address} is forgotten\n"),
        _ if present != earlier => put!(lines, "  ~ {address} gets its earlier values\n"),
        _ => {}
    }
}

async fn read(cluster: &Cluster<'_>, given: &str) -> Result<State> {
    let serial = given.parse().map_err(|_| failed("Invalid serial", format!("{given:?} is not a whole number.")))?;
    let unknown = || {
        failed("No such snapshot", format!("None is kept with the serial {serial}."))
            .hint("see `hectare state history`")
    };
    cluster.snapshot(serial).await?.ok_or_else(unknown)
}

async fn cluster(context: Context<'_>) -> Result<Cluster<'_>> {
    let embedded =
        || failed("No cluster", "Only a cluster keeps a state's history, and HECTARE_COORDINATOR is not set.");
    Cluster::of_project(context, &Project::load_root(context)?).await?.ok_or_else(embedded)
}
