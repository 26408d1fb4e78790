//! A run's files on the submitter: which are sent, and how its changes come back.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use hectare_cluster::Connection;
use hectare_cluster::tree::{Choice, Conflict, Depot, Include, Layout, Restorer, repository_of};
use hectare_lang::functions::clean_path;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Entry, Finished, Planned, RunRef};

use super::follow::Followed;
use super::{Client, cluster_failed};
use crate::commands::Context;
use crate::failure::{Outcome, cannot, failed, sentence};
use crate::project::{Project, Workdir, automatic_variable_files};
use crate::render::counted;

/// How many paths a message lists.
const MOST_LISTED: usize = 10;

/// Takes one run's changes back.
pub struct Files {
    state: String,
    restorer: Arc<Mutex<Restorer>>,
}

impl Files {
    pub fn new(state: String, layout: Layout, workdir: &Workdir, run: &str) -> Files {
        Files { state, restorer: Arc::new(Mutex::new(Restorer::new(layout, data_folder(workdir), run))) }
    }

    /// Also says how many paths it has changed.
    pub async fn restore(&self, connection: &Connection, changes: Vec<Entry>) -> (usize, Diagnostics) {
        let unreturned = |cause| Diagnostic::error("Cannot bring the run's files back", cause);
        let depot = Depot { connection: connection.clone(), scope: self.state.clone() };
        let restored = match depot.restore(&self.restorer, changes).await {
            Ok(restored) => restored,
            Err(error) => return (0, unreturned(sentence(format_args!("{error:#}"))).into()),
        };
        let mut diagnostics = Diagnostics::default();
        if !restored.conflicts.is_empty() {
            let intro = "These paths do not hold what the run started from, so they were left as they are:";
            let detail = format!("{intro}\n{}", listed(restored.conflicts.iter().map(describe)));
            diagnostics.push(Diagnostic::warning("Both versions of a file were kept", detail));
        }
        if !restored.failures.is_empty() {
            diagnostics.push(unreturned(listed(restored.failures.into_iter())));
        }
        (restored.count, diagnostics)
    }
}

/// A saved plan may be applied where its modules' folders are not.
pub fn choice(Context { args, workdir, .. }: Context, project: &Project) -> Outcome<Choice> {
    let root = Path::new(&workdir.root);
    let text = |path: std::path::PathBuf| {
        path.into_os_string().into_string().map_err(|name| cannot("send", name, "its name is not UTF-8"))
    };
    let modules = project.config.snapshot.folders.keys().filter_map(|folder| root.join(folder).canonicalize().ok());
    let loaded = automatic_variable_files(".")?.into_iter().chain(args.values("var-file").map(String::from));
    let variable_files = loaded.filter_map(|file| root.join(file).canonicalize().ok());

    let included = &project.config.settings.included_files;
    let folder = clean_path(&format!("{}/{}", workdir.root, included.folder));
    let include = |item: &String| {
        let include = Include::new(item, &folder, workdir.home.as_deref());
        include.map_err(|error| failed("Invalid setting", format!("Cannot include {item:?}: {error:#}.")))
    };
    Ok(Choice {
        root: workdir.root.clone(),
        modules: modules.map(text).collect::<Outcome<_>>()?,
        data: data_folder(workdir),
        home: workdir.home.clone(),
        variable_files: variable_files.map(text).collect::<Outcome<_>>()?,
        includes: included.patterns.iter().map(include).collect::<Outcome<_>>()?,
    })
}

/// `runs pull`: into this folder and its repository, wherever the run was submitted from.
pub async fn pull(context: Context<'_>) -> Outcome {
    let Context { args, workdir, ui, .. } = context;
    let client = Client::connect(context).await?;
    let connection = client.connection.clone();
    let info = connection.coordinator().get_run(RunRef { id: args.operands[0].clone() }).await?.into_inner();
    let repository = repository_of(Path::new(&workdir.root)).and_then(Path::to_str).map(String::from);
    let layout = Layout::new(workdir.root.clone(), repository).map_err(cluster_failed)?;

    let mut run = Followed::new(ui, client, info.id.clone()).until_now().without_events();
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
    let files = Files { state: info.state.unwrap_or_default().name, restorer: Arc::new(Mutex::new(restorer)) };
    let (count, mut diagnostics) = files.restore(&connection, changes).await;
    if !outside.is_empty() {
        let detail = format!("The run also changed:\n{}", listed(outside.into_iter()));
        diagnostics.push(Diagnostic::warning("Changes outside this folder and its repository are left out", detail));
    }
    ui.check(diagnostics)?;
    ui.say(&format!("Brought back {}.", counted(count, "change")))
}

fn data_folder(workdir: &Workdir) -> String {
    let folder = Path::new(&workdir.root).join(&workdir.data);
    clean_path(&folder.canonicalize().unwrap_or(folder).to_string_lossy())
}

fn describe(Conflict { path, other_version }: &Conflict) -> String {
    match other_version {
        Some(other) => format!("{path}: the run's version is {other}"),
        None => format!("{path}: the run deleted it"),
    }
}

fn listed(lines: impl ExactSizeIterator<Item = String>) -> String {
    let more = lines.len().saturating_sub(MOST_LISTED);
    let rest = (more > 0).then(|| format!("and {more} more"));
    lines.take(MOST_LISTED).chain(rest).map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}
