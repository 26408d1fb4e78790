//! One item of `files { include = [...] }`.

use std::path::Path;

use anyhow::Context;
use globset::{GlobBuilder, GlobMatcher};

use crate::{is_within, join};

#[derive(Clone)]
pub struct Include {
    /// Absolute: the whole item, or the folder before its first wildcard.
    pub(super) base: String,
    glob: Option<Glob>,
}

#[derive(Clone)]
struct Glob {
    /// For paths relative to the base.
    matcher: GlobMatcher,
    /// How many names a match has, unless that is open.
    depth: Option<usize>,
    /// Its last part is more than a wildcard, as `*.pem` is.
    chooses_names: bool,
}

/// How closely an item speaks of a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mention {
    None,
    /// A bare wildcard matches it.
    Covered,
    Named,
}

impl Include {
    /// `folder` holds the file that lists it.
    pub fn new(item: &str, folder: &str, home: Option<&str>) -> anyhow::Result<Include> {
        let (folder, item) = match item.strip_prefix("~/") {
            Some(rest) => (home.context("~ cannot be expanded, as HOME is not set")?, rest),
            None => (folder, item),
        };
        let Some(wildcard) = item.find(['*', '?', '[', '{']) else {
            return Ok(Include { base: join(folder, item), glob: None });
        };
        let (literal, pattern) = item.split_at(item[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let pattern = pattern.trim_end_matches('/');
        let glob = Glob {
            matcher: GlobBuilder::new(pattern).literal_separator(true).build()?.compile_matcher(),
            depth: (!pattern.contains("**")).then(|| pattern.split('/').count()),
            chooses_names: !matches!(pattern.rsplit('/').next(), Some("*" | "**")),
        };
        Ok(Include { base: join(folder, literal), glob: Some(glob) })
    }

    /// The same item at the place that its links lead to, if that is another.
    pub(super) fn through_links(&self) -> Option<Include> {
        let base = Path::new(&self.base).canonicalize().ok()?.into_os_string().into_string().ok()?;
        (base != self.base).then(|| Include { base, glob: self.glob.clone() })
    }

    pub(super) fn mention(&self, path: &str) -> Mention {
        match &self.glob {
            None if path == self.base => Mention::Named,
            Some(glob) if self.rest(path).is_some_and(|rest| glob.matcher.is_match(rest)) => {
                if glob.chooses_names {
                    Mention::Named
                } else {
                    Mention::Covered
                }
            }
            _ => Mention::None,
        }
    }

    pub(super) fn may_match_below(&self, folder: &str) -> bool {
        let is_shallow = |(glob, rest): (&Glob, &str)| glob.depth.is_none_or(|depth| rest.split('/').count() < depth);
        is_within(&self.base, folder) || self.glob.as_ref().zip(self.rest(folder)).is_some_and(is_shallow)
    }

    fn rest<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.base)?.strip_prefix('/')
    }
}
