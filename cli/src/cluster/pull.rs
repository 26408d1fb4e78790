//! Brings a run's changed files into this folder and its repository, wherever the run was submitted from.

use std::collections::BTreeSet;
use std::path::Path;

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Finished, Planned, RunRef};
use hectare_tree::{Layout, Restorer, repository_of};

use super::client::{Client, cluster_failed};
use super::files::{Files, data_folder, listed};
use super::follow::Follower;
use crate::context::Context;
use crate::failure::{Result, failed};

/// Gives the number of paths that were changed, and what stood in the way of others.
pub async fn pull_files(context: Context<'_>, run: RunRef) -> Result<(usize, Diagnostics)> {
    let Context { workdir, ui, .. } = context;
    let client = Client::connect(context).await?;
    let connection = client.connection.clone();
    let info = connection.coordinator().get_run(run).await?.into_inner();
    if info.graph.is_some() {
        return Err(failed(
            "A run of many roots has no files",
            "Each root has a run of its own, with that root's files.",
        )
        .hint(format!("`hectare runs show {}` lists them; pull each in its root's folder", info.id)));
    }
    let repository = repository_of(Path::new(&workdir.root)).and_then(Path::to_str).map(String::from);
    let layout = Layout::new(workdir.root.clone(), repository).map_err(cluster_failed)?;

    let mut run = Follower::new(ui, client, info.id.clone()).until_now().without_events();
    let mut changes = Vec::new();
    let mut outside = BTreeSet::new();
    while let Some(Kind::Planned(Planned { files, .. }) | Kind::Finished(Finished { files, .. })) = run.next().await? {
        for entry in files {
            let original = entry.path.clone();
            match layout.rebase(entry, &info.folder) {
                moved if layout.may_change(&moved.path) => changes.push(moved),
                _ => drop(outside.insert(original)),
            }
        }
    }
    let mut restorer = Restorer::new(layout, data_folder(workdir), &info.id);
    let changes = restorer.combine(changes);
    let files = Files::new(info.state.unwrap_or_default().name, restorer);
    let (count, mut diagnostics) = files.restore(&connection, changes).await;
    if !outside.is_empty() {
        let detail = format!("The run also changed:\n{}", listed(outside.into_iter()));
        diagnostics.push(Diagnostic::warning("Changes outside this folder and its repository are left out", detail));
    }
    Ok((count, diagnostics))
}
