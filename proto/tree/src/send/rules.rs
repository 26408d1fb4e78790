//! Decides, path by path, what is sent and what is withheld. `docs/files.md` gives the same rules in words.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;
use hectare_proto::cluster::withheld::Reason;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Choice;
use super::git::{Repository, terragrunt_download_of};
use super::include::{Include, Mention};
use super::secrets::has_secret_name;
use crate::restore::Returned;
use crate::{Layout, is_record, is_within, parent};

pub(super) struct Rules<'a> {
    choice: &'a Choice,
    repository: Option<&'a Repository<'a>>,
    is_repository_too_large: bool,
    pub returned: Returned,
    /// The folders of the root and of its modules.
    own_folders: BTreeSet<String>,
    includes: Vec<Include>,
    terraformignores: Vec<Gitignore>,
}

/// What holds for all that lies in one folder.
#[derive(Clone, Copy, Default)]
pub(super) struct Surrounding {
    is_own: bool,
    is_included: bool,
    /// It lies in the data folder, where `.terraformignore` does not reach.
    is_data: bool,
    /// It lies in a module that was downloaded, which holds none of the user's secrets.
    is_installed: bool,
    withheld: Option<Reason>,
}

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Send,
    SendUnlessSecret,
    Withhold(Reason),
}

impl<'a> Rules<'a> {
    pub fn new(choice: &'a Choice, repository: Option<&'a Repository<'a>>) -> anyhow::Result<Rules<'a>> {
        let download = terragrunt_download_of(Path::new(&choice.root)).and_then(Path::to_str).map(String::from);
        let own_folders = choice.modules.iter().cloned().chain([choice.root.clone()]).chain(download).collect();
        let mut ruled = vec![choice.root.as_str()];
        ruled.extend(repository.map(|repository| repository.top).filter(|top| *top != choice.root));
        let mut rules = Rules {
            choice,
            repository,
            is_repository_too_large: false,
            returned: Returned::load(&choice.data),
            own_folders,
            includes: choice.includes.clone(),
            terraformignores: ruled.into_iter().map(read_terraformignore).collect::<anyhow::Result<_>>()?,
        };
        // A link among the run's files is sent as a link, so its target must be sent too.
        let is_among_files = |include: &&Include| rules.folders().any(|folder| is_within(&include.base, folder));
        let targets: Vec<_> =
            choice.includes.iter().filter(is_among_files).filter_map(Include::through_links).collect();
        rules.includes.extend(targets);
        Ok(rules)
    }

    /// For a repository past the limits: only the modules' folders and what is included are sent.
    pub fn without_repository(self) -> Rules<'a> {
        Rules { is_repository_too_large: true, ..self }
    }

    /// Also gives the included paths that lie outside it and do not exist.
    pub fn layout(&self) -> anyhow::Result<(Layout, Vec<String>)> {
        let bases = self.includes.iter().map(|include| include.base.clone());
        let (present, mut absent): (Vec<_>, Vec<_>) =
            bases.partition(|base| Path::new(base).try_exists().unwrap_or(true));
        let layout = Layout::new(self.choice.root.clone(), self.folders().map(String::from).chain(present))?;
        absent.retain(|path| layout.area_of(path).is_none());
        Ok((layout, absent))
    }

    /// What holds inside a folder; or why it is withheld as a whole, with the names of its files.
    pub fn enter(&self, path: &str, name: &str, outer: Surrounding) -> Result<Surrounding, Reason> {
        let mention = self.mention(path);
        let mut inner = outer;
        inner.is_own |= self.own_folders.contains(path);
        inner.is_included |= mention > Mention::None;
        inner.is_data |= path == self.choice.data;
        inner.is_installed |= parent(path) == self.choice.data && name == "modules";
        let is_wanted = mention == Mention::Named || self.own_folders.contains(path);
        inner.withheld = match outer.withheld {
            _ if path == self.choice.root => None,
            Some(Reason::ToolData) if is_wanted => None,
            None if self.is_tool_data(path, name) && !is_wanted => Some(Reason::ToolData),
            None if !inner.is_data && self.is_terraformignored(path, Kind::Folder) => Some(Reason::Terraformignore),
            inherited => inherited,
        };
        let is_chosen = || inner.is_own || inner.is_included || self.git().is_some_and(|git| git.may_hold_files(path));
        let reason = inner.withheld.or_else(|| (!is_chosen()).then(|| self.why_not_chosen(path)));
        // The data folder has few files, and with their names `fileset` can search the root module's folder.
        let sends_names = inner.is_data && inner.is_own && name != ".git";
        match reason {
            Some(reason) if !sends_names && !self.leads_to_something(path) => Err(reason),
            _ => Ok(inner),
        }
    }

    /// For a file or a link.
    pub fn judge(&self, path: &str, name: &str, around: Surrounding) -> Verdict {
        let mention = self.mention(path);
        let is_ignored = || !around.is_data && self.is_terraformignored(path, Kind::File);
        let is_chosen = || {
            around.is_own
                || around.is_included
                || mention > Mention::None
                || self.git().is_some_and(|git| git.would_add(path))
        };
        let is_tracked =
            || self.repository.is_some_and(|git| git.tracks(path)) && (!self.is_repository_too_large || is_chosen());
        Verdict::Withhold(match around.withheld {
            _ if self.choice.variable_files.iter().any(|file| file == path) => Reason::VariableFile,
            Some(Reason::Terraformignore) => Reason::Terraformignore,
            None if is_ignored() => Reason::Terraformignore,
            _ if mention == Mention::Named => return Verdict::Send,
            Some(reason) => reason,
            None if self.is_tool_data(path, name) => Reason::ToolData,
            None if !around.is_own && self.repository.is_some_and(|git| git.filters(path)) => Reason::FilteredByGit,
            None if around.is_installed || is_tracked() => return Verdict::Send,
            None if !is_chosen() => self.why_not_chosen(path),
            None if !has_secret_name(name) => return Verdict::SendUnlessSecret,
            None if self.is_copy_of_tracked_file(path) => return Verdict::Send,
            None => Reason::Secret,
        })
    }

    /// Terragrunt runs in a copy of the unit and of its source, where git tracks nothing.
    pub fn is_copy_of_tracked_file(&self, path: &str) -> bool {
        terragrunt_download_of(Path::new(path)).is_some() && self.repository.is_some_and(|git| git.tracks_same(path))
    }

    /// `environment` holds only the workspace's name, which scripts read.
    fn is_tool_data(&self, path: &str, name: &str) -> bool {
        match name {
            ".git" | ".terragrunt-cache" => true,
            // The data folder may be elsewhere, and this a link to it.
            ".terraform" => {
                let leads_to_data =
                    || Path::new(path).canonicalize().is_ok_and(|end| end == Path::new(&self.choice.data));
                path != self.choice.data && !leads_to_data()
            }
            _ => {
                path.strip_suffix(name).and_then(|it| it.strip_suffix('/')) == Some(&self.choice.data)
                    && is_record(name)
                    && name != "environment"
            }
        }
    }

    fn leads_to_something(&self, folder: &str) -> bool {
        let prefix = format!("{folder}/");
        self.own_folders.range(prefix.clone()..).next().is_some_and(|own| own.starts_with(&prefix))
            || self.returned.has_any_within(folder)
            || self.includes.iter().any(|include| include.may_match_below(folder))
    }

    fn why_not_chosen(&self, path: &str) -> Reason {
        match self.repository.filter(|repository| is_within(path, repository.top)) {
            Some(_) if self.is_repository_too_large => Reason::RepositoryTooLarge,
            Some(_) => Reason::IgnoredByGit,
            None => Reason::NotIncluded,
        }
    }

    fn is_terraformignored(&self, path: &str, kind: Kind) -> bool {
        let ruling = self.terraformignores.iter().filter(|rules| !rules.is_empty());
        let mut verdicts = ruling.filter_map(|rules| {
            let below = Path::new(path).strip_prefix(rules.path()).ok().filter(|rest| !rest.as_os_str().is_empty())?;
            Some(rules.matched(below, kind == Kind::Folder))
        });
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    fn mention(&self, path: &str) -> Mention {
        self.includes.iter().map(|include| include.mention(path)).max().unwrap_or(Mention::None)
    }

    /// The repository, if its files are sent.
    fn git(&self) -> Option<&Repository<'a>> {
        self.repository.filter(|_| !self.is_repository_too_large)
    }

    fn folders(&self) -> impl Iterator<Item = &str> {
        self.own_folders.iter().map(String::as_str).chain(self.repository.map(|repository| repository.top))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    File,
    Folder,
}

fn read_terraformignore(folder: &str) -> anyhow::Result<Gitignore> {
    let file = Path::new(folder).join(".terraformignore");
    let read = || {
        let mut rules = GitignoreBuilder::new(folder);
        let text = if file.exists() { std::fs::read_to_string(&file)? } else { String::new() };
        for line in text.trim_start_matches('\u{feff}').split(['\n', '\r']) {
            rules.add_line(None, line)?;
        }
        anyhow::Ok(rules.build()?)
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}
