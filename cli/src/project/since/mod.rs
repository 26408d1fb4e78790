//! `-since`: loads the configuration and the variables of a branch's merge base, and of its own commits.

mod git;
mod record;
mod tree;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use hectare_config::{Config, LoadOptions, ModuleReader, Purpose, VariableSource, automatic_variable_files};
use hectare_install::Modules;
use hectare_lang::functions::{EmptyHost, clean_path};
use hectare_model::{Commit, ConfigSnapshot, ModulePath, Provider, Since, Variables};

use self::git::Git;
pub use self::record::note_apply;
use self::tree::History;
use super::readers::without_links;
use super::{Project, variables};
use crate::context::Context;
use crate::failure::{Failure, Result, failed, sentence};
use crate::install;

/// How many of the branch's newest commits can explain what the state holds.
const MOST_OWN_COMMITS: usize = 20;

/// How many commits an apply names, so that it can wait for the applies of its ancestors.
const MOST_RECENT_COMMITS: usize = 50;

/// The remote modules that the base has in another version are installed in this folder of the data folder.
const BASE_DATA: &str = "merge-base";

/// A branch's history, and what a run needs to evaluate it.
pub struct Earlier {
    pub since: Arc<Since>,
    /// The base's providers. The branch may have removed one.
    pub providers: Vec<Provider>,
}

/// `given` has the working tree's variables, with the user's answers.
pub fn load(context: Context, head: &Project, given: &[VariableSource], reference: &str) -> Result<Earlier> {
    let workdir = context.workdir;
    let git = Git::around_root(context)?;
    let (branch, ref_commit) = git.branch(reference)?;
    let own_ids = git.commits_after(&branch.merge_base, MOST_OWN_COMMITS)?;
    let data = clean_path(&Path::new(&workdir.root).join(&workdir.data_in_root).to_string_lossy());
    let mut history = History::new(git, workdir.root.clone(), data)?;

    let installer = install::installer(context)?;
    let place =
        hectare_install::Project { data_dir: workdir.data_in_root.join(BASE_DATA), ..install::project(context) };
    let loader = Loader { context, head: &head.config, given };
    let mut base = history.commit(&branch.merge_base)?;
    let modules = Some(installer.modules(&place, hectare_install::Mode::Run));
    let reader = PastReader { history: &history, commit: &base, known: vec![&head.config], modules };
    let (base_config, variables) = loader.load(reader).map_err(|cause| {
        let detail = format!("The configuration at {} has an error:\n\n{cause}", branch.describe_base());
        failed("Cannot load the merge base", detail).hint("plan without -since")
    })?;
    loader.complete(&mut base, &base_config, variables);

    let mut own = Vec::new();
    for id in own_ids {
        let mut commit = history.commit(&id)?;
        let known = vec![&*head.config, &base_config];
        // A commit that does not load was never applied.
        if let Ok((config, variables)) =
            loader.load(PastReader { history: &history, commit: &commit, known, modules: None })
        {
            loader.complete(&mut commit, &config, variables);
            own.push(commit);
        }
    }
    let since = Since {
        written: record::written(workdir, &branch),
        changed_on_ref: history.changed_between(&branch.merge_base, &ref_commit)?,
        branch,
        root: workdir.root.clone(),
        base,
        own,
        contents: history.contents().into_iter().map(|content| content.map(Into::into)).collect(),
        untracked: history.untracked,
    };
    Ok(Earlier { since: Arc::new(since), providers: base_config.provider_requirements().into_keys().collect() })
}

struct Loader<'a> {
    context: Context<'a>,
    head: &'a Config,
    given: &'a [VariableSource],
}

impl Loader<'_> {
    /// The error is in words, since the terminal quotes only the working tree's files.
    fn load(&self, mut reader: PastReader) -> Result<(Config, Variables), String> {
        let workdir = self.context.workdir;
        let given = self.variables(reader.history, reader.commit).map_err(sentence)?;
        let options = LoadOptions {
            purpose: Purpose::Run,
            workspace: &workdir.workspace,
            original_directory: &workdir.original,
            host: &EmptyHost,
        };
        let (config, variables, diagnostics) = hectare_config::load(&mut reader, given, options);
        let Some(error) = diagnostics.iter().find(|diagnostic| diagnostic.is_error()) else {
            return Ok((config, variables));
        };
        let place = error.span.map(|span| format!("{}: ", config.sources.place(span))).unwrap_or_default();
        Err(format!("{place}{}. {}", error.summary, error.detail))
    }

    /// The working tree's sources, with each tracked file as the commit has it.
    fn variables(&self, history: &History, commit: &Commit) -> Result<Vec<VariableSource>, String> {
        let in_words = |failure: Failure| failure.0.iter().map(|error| error.detail.clone()).collect::<String>();
        let present = variables::automatic_names(&self.context.workdir.root).map_err(in_words)?;
        let is_environment = |source: &&VariableSource| matches!(source, VariableSource::Environment { .. });
        let mut sources = Vec::from_iter(self.given.iter().take_while(is_environment).cloned());
        let from_flags = self.given.iter().skip(sources.len() + present.len());

        let changed = commit.files_below(&self.context.workdir.root).map(|(name, _)| name.to_owned());
        let mut automatic = automatic_variable_files(present.into_iter().chain(changed.filter(|it| !it.contains('/'))));
        automatic.dedup();
        let file =
            |name: String| history.read(commit, &name).map(|bytes| Some(VariableSource::File { name, bytes: bytes? }));
        for name in automatic {
            sources.extend(file(name)?);
        }
        let from_root = |name: &str| self.context.workdir.seen_from_root(name);
        for source in from_flags {
            sources.extend(match source.clone() {
                // A pipe cannot be read again, and what git does not track is the same for every commit.
                VariableSource::File { name, .. } if history.differs(commit, &from_root(&name)) => {
                    file(from_root(&name))?
                }
                // Unlike a flag, the environment may set a variable that the commit does not declare.
                VariableSource::Flag { name, text } => Some(VariableSource::Environment { name, text }),
                same => Some(same),
            });
        }
        Ok(sources)
    }

    /// Adds what differs from the working tree. A cluster stores a submission, so no ephemeral value is in it.
    fn complete(&self, commit: &mut Commit, config: &Config, mut variables: Variables) {
        let is_ephemeral =
            |config: &Config, name| config.root().module.variables.get(name).is_some_and(|it| it.ephemeral);
        let ephemeral = variables.keys().filter(|name| is_ephemeral(config, *name) || is_ephemeral(self.head, *name));
        for name in Vec::from_iter(ephemeral.cloned()) {
            variables.remove(&name);
        }
        commit.variables = variables::without_places(variables);
        commit.config = ConfigSnapshot::clone(&config.snapshot);
        commit.config.folders.retain(|folder, files| self.head.snapshot.folders.get(folder) != Some(files));
    }
}

struct PastReader<'a> {
    history: &'a History,
    commit: &'a Commit,
    /// The configurations whose remote modules are installed already.
    known: Vec<&'a Config>,
    /// None if no other module is to be installed.
    modules: Option<Modules<'a>>,
}

impl ModuleReader for PastReader<'_> {
    fn read_folder(&mut self, directory: &str) -> Result<BTreeMap<String, Vec<u8>>, String> {
        self.history.read_folder(self.commit, directory)
    }

    fn follow_links(&mut self, _: &ModulePath, directory: String) -> String {
        // A link that has changed must not be followed to where it leads now.
        if self.history.differs(self.commit, &directory) {
            directory
        } else {
            without_links(Path::new(&self.history.root), &directory).unwrap_or(directory)
        }
    }

    fn locate(&mut self, path: &ModulePath, source: &str, version: Option<&str>) -> Result<String, String> {
        let mut nodes = self.known.iter().filter_map(|config| Some(&config.modules[config.find(path)?]));
        if let Some(node) = nodes.find(|it| it.source.address == source && it.source.version.as_deref() == version) {
            return Ok(node.directory.clone());
        }
        let modules = self.modules.as_mut().ok_or("it is not installed")?;
        modules.locate(&path.0.join("."), source, version).map_err(|error| error.to_string())
    }
}

/// Gives none outside git.
pub fn recent_commits(context: Context) -> Vec<String> {
    repository(context).and_then(|git| git.recent_commits(MOST_RECENT_COMMITS).ok()).unwrap_or_default()
}

pub fn checked_out(context: Context) -> Option<git::Head> {
    repository(context)?.head()
}

fn repository(context: Context) -> Option<Git> {
    Some(Git::at(hectare_tree::repository_of(Path::new(&context.workdir.root))?.to_str()?, context))
}
