//! A run's files on the submitter: which are sent, and how its changes come back.

use std::path::Path;
use std::sync::{Arc, Mutex};

use hectare_client::Connection;
use hectare_lang::functions::clean_path;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_proto::cluster::Entry;
use hectare_tree::{Choice, ChunkClient, Conflict, Include, Restorer};

use crate::context::Context;
use crate::failure::{Result, cannot, failed, sentence};
use crate::flags;
use crate::project::{Project, automatic_variable_files};
use crate::workdir::Workdir;

/// How many paths a message lists.
const MOST_LISTED: usize = 10;

/// Takes one run's changes back.
#[derive(Clone)]
pub struct Files {
    state: String,
    restorer: Arc<Mutex<Restorer>>,
}

impl Files {
    pub fn new(state: String, restorer: Restorer) -> Files {
        Files { state, restorer: Arc::new(Mutex::new(restorer)) }
    }

    /// Writes the changes here, and gives the number of paths that it has changed.
    pub async fn restore(&self, connection: &Connection, changes: Vec<Entry>) -> (usize, Diagnostics) {
        let unreturned = |cause| Diagnostic::error("Cannot bring the run's files back", cause);
        let chunk_client = ChunkClient { connection: connection.clone(), scope: self.state.clone() };
        let restored = match chunk_client.restore(&self.restorer, changes).await {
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

/// Chooses the files to send. Missing folders are left out, since a saved plan may be applied where its modules'
/// folders are not.
pub fn choice(Context { args, workdir, .. }: Context, project: &Project) -> Result<Choice> {
    let root = Path::new(&workdir.root);
    let text = |path: std::path::PathBuf| {
        path.into_os_string().into_string().map_err(|name| cannot("send", name, "its name is not UTF-8"))
    };
    let at_base = project.earlier.iter().flat_map(|earlier| earlier.since.base.config.modules.values());
    let installed_for_base = at_base.filter(|folder| root.join(folder).starts_with(root.join(&workdir.data_in_root)));
    let modules = project
        .config
        .snapshot
        .folders
        .keys()
        .chain(installed_for_base)
        .filter_map(|folder| root.join(folder).canonicalize().ok());
    let named = args.values(flags::VAR_FILE).map(|path| workdir.seen_from_root(path));
    let loaded = automatic_variable_files(&workdir.root)?.into_iter().chain(named);
    let variable_files = loaded.filter_map(|file| root.join(file).canonicalize().ok());

    let included = &project.config.settings.included_files;
    let folder = clean_path(&format!("{}/{}", workdir.root, included.folder));
    let include = |item: &String| {
        let include = Include::new(item, &folder, workdir.home.as_deref());
        include.map_err(|error| failed("Invalid setting", format!("Cannot include {item:?}: {error:#}.")))
    };
    Ok(Choice {
        root: workdir.root.clone(),
        started_in: clean_path(&workdir.original),
        modules: modules.map(text).collect::<Result<_>>()?,
        data: data_folder(workdir),
        home: workdir.home.clone(),
        variable_files: variable_files.map(text).collect::<Result<_>>()?,
        includes: included.patterns.iter().map(include).collect::<Result<_>>()?,
    })
}

pub fn data_folder(workdir: &Workdir) -> String {
    let folder = Path::new(&workdir.root).join(&workdir.data_in_root);
    clean_path(&folder.canonicalize().unwrap_or(folder).to_string_lossy())
}

fn describe(Conflict { path, other_version }: &Conflict) -> String {
    match other_version {
        Some(other) => format!("{path}: the run's version is {other}"),
        None => format!("{path}: the run deleted it"),
    }
}

pub fn listed(lines: impl ExactSizeIterator<Item = String>) -> String {
    let more = lines.len().saturating_sub(MOST_LISTED);
    let rest = (more > 0).then(|| format!("and {more} more"));
    lines.take(MOST_LISTED).chain(rest).map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}
