//! Which arguments of a provider or a provisioner name files.
//!
//! Only hectare's own functions can be told that a file is withheld. Providers and commands just look at a disk, so on
//! a cluster their arguments are checked while the plan is made. Schemas do not say which arguments are paths: those of
//! host-bound providers and provisioners are known by name, and those of any other provider are guessed.

use hectare_value::{Path, PathStep, Value};

use crate::{Finding, Provider, ProviderSetup};

/// Stands for an unknown part of a provisioner's argument while it is planned.
pub const UNKNOWN_PART: char = char::REPLACEMENT_CHARACTER;

/// Words that make an argument's name sound like a path's.
const PATH_WORDS: [&str; 17] = [
    "archive",
    "chart",
    "context",
    "dir",
    "directory",
    "dockerfile",
    "file",
    "filename",
    "filepath",
    "files",
    "folder",
    "kubeconfig",
    "path",
    "paths",
    "script",
    "source",
    "src",
];

/// Arguments whose values are data for a service, whatever they look like.
const DATA_ARGUMENTS: [&str; 16] = [
    "annotations",
    "container_path",
    "content",
    "data",
    "description",
    "env",
    "environment",
    "host_path",
    "keepers",
    "labels",
    "manifest",
    "mount_path",
    "tags",
    "tags_all",
    "triggers",
    "variables",
];

/// Refuses arguments that would not find on a worker what they would find on the submitter's machine.
pub trait PathGuard {
    fn check(&self, recipient: Recipient, config: &Value) -> Result<(), Box<Finding>>;

    /// Notes that the apply will use this configuration, so that a saved plan is refused where its files are missing.
    fn rely_on(&self, recipient: Recipient, config: &Value);
}

/// Who is given a configuration.
#[derive(Clone, Copy)]
pub enum Recipient<'a> {
    /// A resource, a data source or an action.
    Object(&'a ProviderSetup),
    /// A `provider` block.
    Provider(&'a ProviderSetup),
    /// A provider's function; its configuration is the tuple of its arguments.
    Function(&'a Provider),
    Provisioner(&'a str),
}

pub struct PathArgument<'a> {
    pub place: Path,
    pub text: &'a str,
    pub usage: Usage,
    pub is_secret: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Usage {
    /// It is read, with all that it holds.
    Input,
    /// It is written, or only looked at.
    Output,
    /// It is where the words of commands start from.
    WorkingDirectory,
    /// Any of its words may be a path.
    Command,
    /// Its name suggests a path, but it may as well mean a place in the cloud.
    Guess,
}

impl<'a> Recipient<'a> {
    /// The arguments that name files, or may.
    pub fn path_arguments<'v>(self, config: &'v Value) -> Vec<PathArgument<'v>> {
        let (config, marks) = config.unmark();
        let mut found = Found { arguments: Vec::new(), trail: Vec::new() };
        if self.provider().is_some_and(Provider::is_effect_free) {
            return found.arguments;
        }
        for (index, value) in config.children().iter().enumerate() {
            let name = config.as_entries().map_or("", |entries| &entries.keys()[index]);
            found.trail.push((config, index));
            match self.known_usage(name) {
                Some(usage) => found.collect(value, usage, !marks.is_empty()),
                None if self.is_guessed() => found.guess(name, value, !marks.is_empty()),
                None => {}
            }
            found.trail.pop();
        }
        found.arguments
    }

    /// Whether it works on the run's files, so that a worker may give it the paths that they have there.
    pub fn is_host_bound(self) -> bool {
        match self {
            Recipient::Object(setup) => {
                let home = setup.configured.as_ref().and_then(|configured| configured.placement.home);
                setup.release.provider.is_host_bound() || home == Some(true)
            }
            Recipient::Function(provider) => provider.is_host_bound(),
            Recipient::Provider(_) => false,
            Recipient::Provisioner(_) => true,
        }
    }

    /// The pool that `hectare.hcl` ties it to.
    pub fn pool(self) -> Option<&'a str> {
        match self {
            Recipient::Object(setup) | Recipient::Provider(setup) => {
                setup.configured.as_ref()?.placement.pool.as_deref()
            }
            Recipient::Function(_) | Recipient::Provisioner(_) => None,
        }
    }

    fn provider(self) -> Option<&'a Provider> {
        match self {
            Recipient::Object(setup) | Recipient::Provider(setup) => Some(&setup.release.provider),
            Recipient::Function(provider) => Some(provider),
            Recipient::Provisioner(_) => None,
        }
    }

    fn is_guessed(self) -> bool {
        self.provider().is_some_and(|provider| !provider.is_host_bound())
    }

    fn known_usage(self, argument: &str) -> Option<Usage> {
        let owner = match self {
            Recipient::Provisioner(kind) => kind,
            _ => self.provider().filter(|provider| provider.is_host_bound())?.name(),
        };
        Some(match (owner, argument) {
            ("archive" | "template", "source_dir" | "source_file") => Usage::Input,
            ("local" | "file", "source") | ("remote-exec", "script" | "scripts") => Usage::Input,
            // The arguments of a function have no names.
            ("local" | "template", "filename" | "destination_dir" | "") | ("archive", "output_path") => Usage::Output,
            ("local" | "external" | "local-exec", "working_dir" | "working_directory") => Usage::WorkingDirectory,
            ("local", "command" | "arguments") | ("external", "program" | "query") => Usage::Command,
            ("local-exec", "command" | "interpreter" | "environment") => Usage::Command,
            _ => return None,
        })
    }
}

struct Found<'a> {
    arguments: Vec<PathArgument<'a>>,
    /// The way to the value at hand, as each parent and a position in it.
    trail: Vec<(&'a Value, usize)>,
}

impl<'a> Found<'a> {
    /// Adds every string in `value`.
    fn collect(&mut self, value: &'a Value, usage: Usage, is_secret: bool) {
        let (value, marks) = value.unmark();
        let is_secret = is_secret || !marks.is_empty();
        if let Some(text) = value.as_str().filter(|text| !text.is_empty()) {
            let place = Path(self.trail.iter().map(|(parent, index)| parent.step_to(*index)).collect());
            self.arguments.push(PathArgument { place, text, usage, is_secret });
        }
        for (index, child) in value.children().iter().enumerate() {
            self.trail.push((value, index));
            self.collect(child, usage, is_secret);
            self.trail.pop();
        }
    }

    /// Adds the strings that start as a relative path does, or whose argument's name sounds like a path's.
    fn guess(&mut self, name: &str, value: &'a Value, is_secret: bool) {
        let (bare, marks) = value.unmark();
        if bare.is_null() || DATA_ARGUMENTS.contains(&name) {
            return;
        }
        if let Some(text) = bare.as_str() {
            if (text.starts_with("./") || text.starts_with("../") || sounds_like_path(name)) && !text.contains('\n') {
                self.collect(value, Usage::Guess, is_secret);
            }
            return;
        }
        for (index, child) in bare.children().iter().enumerate() {
            let name = if let Value::Object(attributes) = bare { &attributes.keys()[index] } else { name };
            self.trail.push((bare, index));
            self.guess(name, child, is_secret || !marks.is_empty());
            self.trail.pop();
        }
    }
}

impl PathArgument<'_> {
    pub fn is_named_as_path(&self) -> bool {
        let mut names =
            self.place.0.iter().filter_map(|step| if let PathStep::Attr(name) = step { Some(name) } else { None });
        names.next_back().is_some_and(|name| sounds_like_path(name))
    }

    /// The error for an absolute path among the run's files, if a worker has those elsewhere and may not say so.
    pub fn needs_mount_namespace(&self) -> Finding {
        let path = if self.is_secret { "a sensitive path".into() } else { format!("{:?}", self.text) };
        let detail = format!(
            "This provider is given {path}, which is absolute. A worker that cannot make a mount namespace has the run's \
             files at another path, and hectare never rewrites a value that may reach a cloud. Start the path with \
             path.module or path.root, or use a pool whose workers can make mount namespaces."
        );
        Finding::error("Path is not the worker's", detail).at(self.place.clone())
    }
}

fn sounds_like_path(name: &str) -> bool {
    name.split('_').any(|word| PATH_WORDS.contains(&word))
}

/// Whether `path` is `folder`, or lies below it, judging by the text alone.
pub fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
