//! Checks the paths among the arguments of providers and provisioners against a tree, so that what could not work on a
//! worker is refused in the plan. `hectare_model::paths` says which arguments those are.

use std::collections::HashSet;

use globset::{GlobBuilder, GlobSet};
use hectare_lang::functions::Withheld;
use hectare_model::Finding;
use hectare_model::paths::{PathArgument, Recipient, UNKNOWN_PART, Usage};
use hectare_proto::cluster::withheld::Reason;
use hectare_value::{PathStep, Value};

use super::{Listing, Lookup, Refusal, is_within, join, parent};

/// Arguments of any provider's resources that, at the top of the block, always name a local file.
const LOCAL_ARGUMENTS: [&str; 6] = ["chart", "filename", "source", "source_dir", "source_file", "zip_file"];

/// Commands of git that need the repository's history.
const GIT_COMMANDS: [&str; 19] = [
    "add",
    "archive",
    "branch",
    "checkout",
    "commit",
    "describe",
    "diff",
    "fetch",
    "log",
    "ls-files",
    "pull",
    "push",
    "remote",
    "rev-list",
    "rev-parse",
    "show",
    "status",
    "symbolic-ref",
    "tag",
];

pub struct Guard<'a> {
    pub listing: &'a Listing,
    pub mounts: Mounts,
    pub recipient: Recipient<'a>,
    pub config: &'a Value,
    /// The files that `local_file` writes with one of the submitter's paths inside, as far as they have been checked.
    pub files_with_paths: &'a mut HashSet<String>,
}

/// What some arguments rely on, as paths from the root module's folder.
#[derive(Default)]
pub struct Needs {
    /// Files that they are sure to read.
    pub files: Vec<String>,
    /// All that they may mean as a path, whether or not anything is there.
    pub named: Vec<String>,
}

/// Where the workers that may get a task have the run's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mounts {
    AtSubmittersPaths,
    Elsewhere,
}

impl Guard<'_> {
    pub fn check(&mut self, arguments: &[PathArgument]) -> Result<Needs, Box<Finding>> {
        let working_directory = arguments.iter().find(|argument| argument.usage == Usage::WorkingDirectory);
        let start = working_directory.map_or(".", |argument| argument.text);
        let mut needs = Needs::default();
        for argument in arguments {
            if self.needs_mount_namespace(argument) {
                return Err(argument.needs_mount_namespace().into());
            }
            self.check_paths_inside(argument, start)?;
            // What is needed goes into the plan's file, and may be shown.
            let needed = if argument.is_secret { &mut Needs::default() } else { &mut needs };
            if argument.usage != Usage::Command {
                needed.named.push(argument.text.into());
            }
            let checked = match argument.usage {
                Usage::Command => self.command(argument.text, start, needed),
                Usage::Guess => self.guess(argument, needed),
                // The folder of a path that is not known yet may hold more than it will need.
                _ if argument.text.contains(UNKNOWN_PART) => {
                    self.path(known_part(argument.text), Usage::WorkingDirectory, needed)
                }
                usage => self.path(argument.text, usage, needed),
            };
            checked.map_err(|refusal| finding(argument, &refusal))?;
        }
        Ok(needs)
    }

    fn needs_mount_namespace(&self, argument: &PathArgument) -> bool {
        self.mounts == Mounts::Elsewhere && !self.recipient.is_host_bound() && self.starts_in_tree(argument.text)
    }

    /// A worker maps arguments, and not the contents of files. So a command must not be given a file with a path inside.
    fn check_paths_inside(&mut self, argument: &PathArgument, start: &str) -> Result<(), Box<Finding>> {
        let layout = &self.listing.layout;
        if argument.usage == Usage::Output {
            let content = self.config.unmark().0.get("content").and_then(|content| content.unmark().0.as_str());
            if content.is_some_and(|content| layout.entrances().any(|area| content.contains(area))) {
                self.files_with_paths.insert(join(&layout.root, argument.text));
            }
        }
        if argument.usage != Usage::Command || self.mounts != Mounts::Elsewhere || self.files_with_paths.is_empty() {
            return Ok(());
        }
        let start = join(&layout.root, start);
        let Some(file) = words(argument.text).find(|word| self.files_with_paths.contains(&join(&start, word))) else {
            return Ok(());
        };
        let file = if argument.is_secret { "a file".into() } else { format!("{file:?}") };
        let detail = format!(
            "This command is given {file}, into which the run writes an absolute path of your machine. A worker that \
             cannot make a mount namespace has the run's files at another path. Start the path with path.module or \
             path.root, or use a pool whose workers can make mount namespaces."
        );
        Err(Finding::error("Path is not the worker's", detail).at(argument.place.clone()).into())
    }

    fn starts_in_tree(&self, path: &str) -> bool {
        self.listing.layout.entrances().any(|area| is_within(path, area))
    }

    /// For an argument that is known to be a path.
    fn path(&self, path: &str, usage: Usage, needed: &mut Needs) -> Result<(), Refusal> {
        let listing = self.listing;
        if matches!(self.recipient, Recipient::Provisioner(_)) && path.starts_with("~/") {
            return Err(Refusal { path: path.into(), reason: Reason::NotIncluded });
        }
        match listing.look_up(path) {
            Lookup::Withheld(path, withheld) => Err(listing.refusal(&path, withheld.reason())),
            Lookup::Hidden(path, reason) => Err(listing.refusal(&path, reason)),
            // It was included, but a worker has no place for what does not exist yet.
            Lookup::Absent(path) if listing.layout.area_of(&path).is_none() && usage == Usage::Output => {
                Err(listing.refusal(parent(&path), Reason::NotIncluded))
            }
            Lookup::Folder(folder) if usage == Usage::Input => {
                let excluded = self.excluded();
                self.folder(&folder, |path, _| !is_excluded(&excluded, &path[folder.len() + 1..]))
            }
            Lookup::File(..) if usage == Usage::Input => {
                needed.files.push(path.into());
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// For an argument of a provider that we do not know. It is refused only on good evidence.
    fn guess(&self, argument: &PathArgument, needed: &mut Needs) -> Result<(), Refusal> {
        let listing = self.listing;
        let text = argument.text;
        let is_object = matches!(self.recipient, Recipient::Object(_));
        let is_local = is_object
            && matches!(&argument.place.0[..], [PathStep::Attr(name)] if LOCAL_ARGUMENTS.contains(&name.as_str()));
        match listing.look_up(text) {
            Lookup::Hidden(path, _) if listing.layout.area_of(&path).is_none() => {
                let climbs_out = argument.is_named_as_path() && (!text.starts_with('/') || self.starts_in_tree(text));
                if climbs_out || is_local { Err(listing.refusal(&path, Reason::NotIncluded)) } else { Ok(()) }
            }
            Lookup::Hidden(path, reason) => Err(listing.refusal(&path, reason)),
            // A bare name is as likely that of a file in another repository, and no setting could lift the refusal.
            Lookup::Withheld(_, withheld)
                if withheld.reason() == Reason::VariableFile && !is_local && !text.contains('/') =>
            {
                Ok(())
            }
            Lookup::Withheld(path, withheld) => Err(listing.refusal(&path, withheld.reason())),
            Lookup::Folder(folder) if is_object && is_within(&listing.layout.root, &folder) => {
                self.folder(&folder, |_, reason| reason == Reason::IgnoredByGit)
            }
            Lookup::Folder(folder) if is_object => self.folder(&folder, |_, reason| reason != Reason::ToolData),
            Lookup::File(..) if is_local => {
                needed.files.push(text.into());
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Looks at each word as a path from `start`, or from where the last `cd` went.
    fn command(&self, text: &str, start: &str, needed: &mut Needs) -> Result<(), Refusal> {
        let mut folder = Some(start.to_owned()).filter(|start| known_part(start) == start);
        let mut previous = "";
        for word in words(text) {
            let known = known_part(word);
            let path = match &folder {
                _ if known.starts_with('/') => Some(known.to_owned()),
                Some(folder) if !known.is_empty() && !word.contains("://") => Some(format!("{folder}/{known}")),
                _ => None,
            };
            if matches!(previous, "cd" | "pushd" | "-C") {
                folder = path.filter(|_| known == word && !word.starts_with('~'));
                folder.iter().try_for_each(|folder| self.word(folder, Usage::WorkingDirectory).map(drop))?;
            } else if previous == "git" && GIT_COMMANDS.contains(&word) && !text.contains("git clone") {
                folder.iter().try_for_each(|folder| self.git_history(folder))?;
            } else if let Some(path) = path.filter(|_| word != "..") {
                let usage = if known == word { Usage::Input } else { Usage::WorkingDirectory };
                let is_program = word.contains('/') && text.trim_start().starts_with(word);
                if self.word(&path, usage)? && is_program {
                    needed.files.push(path.clone());
                }
                needed.named.push(path);
            }
            previous = word;
        }
        Ok(())
    }

    /// Says whether it names a file. An absolute path outside the tree is the worker's own, as `/bin/sh` is.
    fn word(&self, path: &str, usage: Usage) -> Result<bool, Refusal> {
        let listing = self.listing;
        match listing.look_up(path) {
            _ if path.starts_with('/') && !self.starts_in_tree(path) => Ok(false),
            Lookup::Hidden(path, reason) => Err(listing.refusal(&path, reason)),
            Lookup::Withheld(path, withheld) => Err(listing.refusal(&path, withheld.reason())),
            // The root and the folders above it are mostly named as a place to start from.
            Lookup::Folder(folder) if usage == Usage::Input && !is_within(&listing.layout.root, &folder) => {
                self.folder(&folder, |_, reason| reason != Reason::ToolData).map(|()| false)
            }
            found => Ok(matches!(found, Lookup::File(..))),
        }
    }

    fn git_history(&self, folder: &str) -> Result<(), Refusal> {
        let start = join(&self.listing.layout.root, folder);
        let folders =
            std::iter::successors(Some(start.as_str()), |folder| Some(parent(folder)).filter(|it| !it.is_empty()));
        let nearest = folders.map(|folder| format!("{folder}/.git")).find(|path| self.listing.get(path).is_some());
        nearest.map_or(Ok(()), |path| self.word(&path, Usage::WorkingDirectory).map(drop))
    }

    fn folder(&self, folder: &str, matters: impl Fn(&str, Reason) -> bool) -> Result<(), Refusal> {
        let first = self.listing.withheld_below(folder).find(|(path, reason)| matters(path, *reason));
        first.map_or(Ok(()), |(path, reason)| Err(self.listing.refusal(path, reason)))
    }

    /// What `archive_file` leaves out by itself.
    fn excluded(&self) -> GlobSet {
        let patterns = self.config.unmark().0.get("excludes").map(Value::unmark_deep).unwrap_or_else(Value::null);
        let patterns = patterns.children().iter().filter_map(Value::as_str);
        let globs = patterns.filter_map(|pattern| GlobBuilder::new(pattern).literal_separator(true).build().ok());
        GlobSet::new(globs).unwrap_or_default()
    }
}

/// The words of a shell's command that may be paths, roughly. Comments and what `echo` prints are prose.
fn words(command: &str) -> impl Iterator<Item = &str> {
    let lines = command.lines().filter(|line| !line.trim_start().starts_with('#'));
    let parts = lines.flat_map(|line| line.split([';', '|', '&', '<', '>', '(', ')', '`']));
    let parts = parts.filter(|part| !matches!(part.split_whitespace().next(), Some("echo" | "printf")));
    parts
        .flat_map(|part| part.split(|c: char| c.is_whitespace() || "\"'=,\\".contains(c)))
        .filter(|word| !word.is_empty())
}

/// The provider skips a folder that matches, and takes `a/**` to match `a`.
fn is_excluded(excluded: &GlobSet, path: &str) -> bool {
    let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
    excluded.is_match(path) || excluded.is_match(format!("{path}/\n/\n")) || folders.any(|it| excluded.is_match(it))
}

/// The whole text, or the folder that it names before a part that only the shell or the apply will know.
fn known_part(text: &str) -> &str {
    match text.find(['$', '*', '?', '[', '{', UNKNOWN_PART]) {
        Some(unknown) => &text[..text[..unknown].rfind('/').map_or(0, |slash| slash + 1)],
        None => text,
    }
}

fn finding(argument: &PathArgument, refusal: &Refusal) -> Box<Finding> {
    let why = if argument.is_secret { Withheld::UNNAMED.into() } else { refusal.to_string() };
    let detail = format!("This argument would not find on a worker what it finds on your machine: {why}.");
    Box::new(Finding::error(Withheld::SUMMARY, detail).at(argument.place.clone()))
}
