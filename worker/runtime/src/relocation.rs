//! Lets providers and provisioners use the submitter's absolute paths on a worker, whose copy of the files lies elsewhere.
//!
//! With a mount namespace, each program sees the copy at the submitter's path. Without one, the paths that are given to
//! provisioners and host-bound providers are mapped, and mapped back in what they answer. No other value is changed,
//! since it might be stored in a cloud.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::rc::Rc;
use std::sync::Arc;

use hectare_model::paths::{Recipient, is_within};
use hectare_model::{Finding, ProviderSetup};
use hectare_plugin::{Translation, launched};
use hectare_value::{Path, Value};
use tokio::process::Command;

/// The default is for files that are where the configuration says.
#[derive(Clone, Default)]
pub struct Relocation {
    /// The folders and files of the run, by the submitter's paths.
    pub areas: Vec<String>,
    /// What comes before those paths on this disk.
    pub base: String,
    /// Starts a program in a mount namespace, in the submitter's path for its working directory. Empty without one.
    pub launcher: Vec<OsString>,
}

/// The mapping for one host-bound provider.
struct MappedArguments {
    relocation: Rc<Relocation>,
    setup: Arc<ProviderSetup>,
}

impl Relocation {
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        launched(&self.launcher, program.as_ref())
    }

    /// Where this process, which is in no run's namespace, finds a path.
    pub(crate) fn on_disk<'a>(&self, path: &'a str) -> Cow<'a, str> {
        if self.holds(path) { [&self.base, path].concat().into() } else { path.into() }
    }

    /// A text for a program, with each absolute path into the run's files as that program finds it.
    pub(crate) fn for_program<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.is_mapped() {
            return text.into();
        }
        let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
        let starts_path = |at: usize| {
            let (before, rest) = text.split_at(at);
            // A short option may stand right before its value.
            let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
            let is_option = word.len() == 2 && word.starts_with('-');
            let is_whole = |area: &String| rest.strip_prefix(area).is_some_and(|after| !after.starts_with(is_in_name));
            (is_option || !before.ends_with(is_in_name)) && self.areas.iter().any(is_whole)
        };
        let mut mapped = String::new();
        let mut done = 0;
        for (at, _) in text.match_indices('/').filter(|(at, _)| starts_path(*at)) {
            mapped.extend([&text[done..at], &self.base]);
            done = at;
        }
        (mapped + &text[done..]).into()
    }

    /// A program's text, with the paths that the submitter has.
    pub(crate) fn for_submitter<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.base.is_empty() || !text.contains(&self.base) {
            text.into()
        } else {
            text.replace(&self.base, "").into()
        }
    }

    pub(crate) fn translation(self: &Rc<Self>, setup: &Arc<ProviderSetup>) -> Option<Box<dyn Translation>> {
        let is_needed = self.is_mapped() && Recipient::Object(setup).is_host_bound();
        is_needed.then(|| Box::new(MappedArguments { relocation: self.clone(), setup: setup.clone() }) as _)
    }

    /// The coordinator refuses this in the plan already, unless it did not know that this worker maps paths.
    pub(crate) fn refusal(&self, recipient: Recipient, config: &Value) -> Option<Finding> {
        if !self.is_mapped() || recipient.is_host_bound() {
            return None;
        }
        recipient.path_arguments(config).iter().find(|it| self.holds(it.text)).map(|it| it.needs_mount_namespace())
    }

    fn is_mapped(&self) -> bool {
        !self.areas.is_empty() && self.launcher.is_empty()
    }

    fn holds(&self, path: &str) -> bool {
        self.areas.iter().any(|area| is_within(path, area))
    }
}

impl Translation for MappedArguments {
    fn to_provider(&self, value: &Value) -> Value {
        // A function's arguments come one by one.
        if let Some(text) = value.as_str() {
            return Value::string(self.relocation.on_disk(text));
        }
        let arguments = Recipient::Object(&self.setup).path_arguments(value);
        let places: Vec<_> = arguments.into_iter().map(|argument| argument.place).collect();
        map_at(value, &Path::default(), &places, &self.relocation)
    }

    fn to_engine(&self, value: &Value) -> Value {
        value.transform(&mut |value| match value.as_str().map(|text| self.relocation.for_submitter(text)) {
            Some(Cow::Owned(text)) => Value::string(text),
            _ => value,
        })
    }
}

fn map_at(value: &Value, here: &Path, places: &[Path], relocation: &Relocation) -> Value {
    if !places.iter().any(|place| place.starts_with(here)) {
        return value.clone();
    }
    if let Some(text) = value.as_str() {
        return Value::string(relocation.for_program(text));
    }
    let children = value.children().iter().enumerate();
    let mapped = children.map(|(index, child)| map_at(child, &here.join(value.step_to(index)), places, relocation));
    value.with_children(mapped.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_into_the_tree_are_mapped() {
        let relocation = Relocation { areas: vec!["/repo".into()], base: "/copy".into(), launcher: Vec::new() };
        let mapped = [
            ("/repo", "/copy/repo"),
            ("cat '/repo/a' -f/repo/b x=/repo", "cat '/copy/repo/a' -f/copy/repo/b x=/copy/repo"),
        ];
        for (given, expected) in mapped {
            assert_eq!(relocation.for_program(given), expected);
            assert_eq!(relocation.for_submitter(expected), given);
        }
        for other in ["/repository", "/srv/repo/a", "./repo", "https://host/repo/a"] {
            assert_eq!(relocation.for_program(other), other);
        }
    }
}
