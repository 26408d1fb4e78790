//! Reads the arguments of one block of the operator's file. Each error names its line, and nothing may be left unread.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use globset::GlobSet;
use hcl::edit::Span;
use hcl::edit::structure::{Block, Body};
use hcl::eval::{Context, Evaluate};
use serde::de::DeserializeOwned;

use crate::caller::patterns;

pub struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    body: &'a Body,
    span: Option<Range<usize>>,
    /// The arguments that have been asked for, and the kinds of blocks.
    known: Vec<&'static str>,
    kinds: Vec<&'static str>,
}

impl<'a> Reader<'a> {
    pub fn of_file(path: &'a Path, text: &'a str, body: &'a Body) -> Reader<'a> {
        Reader { path, text, body, span: None, known: Vec::new(), kinds: Vec::new() }
    }

    /// Reads each block of this kind, which has one label that no other of them has.
    pub fn named_blocks<T>(
        &mut self,
        kind: &'static str,
        read: impl Fn(String, &mut Reader) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut seen = HashSet::new();
        self.blocks(kind, |block, reader| match &block.labels[..] {
            [label] if label.is_empty() || label.contains(':') => {
                Err(reader.error("a name is not empty, and has no colon"))
            }
            [label] if seen.insert(label.to_string()) => read(label.to_string(), reader),
            [label] => Err(reader.error(format!("there is a {kind} named {:?} already", label.as_str()))),
            _ => Err(reader.error(format!("a {kind} block has one label, its name"))),
        })
    }

    pub fn single_block<T>(
        &mut self,
        kind: &'static str,
        read: impl Fn(&mut Reader) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut is_first = true;
        let mut all =
            self.blocks(kind, |block, reader| match std::mem::take(&mut is_first) && block.labels.is_empty() {
                true => read(reader),
                false => Err(reader.error(format!("there can be one {kind} block, with no label"))),
            })?;
        Ok(all.pop())
    }

    /// `convert` says what is wrong with a value of the right type.
    pub fn optional<V: DeserializeOwned, T>(
        &mut self,
        name: &'static str,
        convert: impl FnOnce(V) -> Result<T, String>,
    ) -> Result<Option<T>> {
        self.known.push(name);
        let Some(attribute) = self.body.get_attribute(name) else { return Ok(None) };
        let value =
            hcl::Expression::from(attribute.value.clone()).evaluate(&Context::new()).map_err(|it| it.to_string());
        let value =
            value.and_then(|it| serde_json::to_value(it).and_then(serde_json::from_value).map_err(|it| it.to_string()));
        value.and_then(convert).map(Some).map_err(|cause| self.error_at(attribute.span(), format!("{name}: {cause}")))
    }

    pub fn required<V: DeserializeOwned, T>(
        &mut self,
        name: &'static str,
        convert: impl FnOnce(V) -> Result<T, String>,
    ) -> Result<T> {
        self.optional(name, convert)?.ok_or_else(|| self.error(format!("the argument {name} is missing")))
    }

    pub fn value<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.optional(name, Ok)
    }

    pub fn patterns(&mut self, name: &'static str) -> Result<Option<GlobSet>> {
        self.optional(name, |texts: Vec<String>| patterns(&texts))
    }

    pub fn duration(&mut self, name: &'static str) -> Result<Option<Duration>> {
        self.optional(name, |text: String| {
            let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
            let is_sensible = |it: &Duration| (1..=24 * 3600).contains(&it.as_secs());
            duration.filter(is_sensible).ok_or_else(|| "it takes a duration from 1s to 24h, such as \"5m\"".into())
        })
    }

    /// A relative one starts at the file's folder.
    pub fn path(&mut self, name: &'static str) -> Result<Option<PathBuf>> {
        let file = self.path;
        self.optional(name, |path: PathBuf| Ok(file.with_file_name(path)))
    }

    pub fn file(&mut self, name: &'static str) -> Result<Option<Vec<u8>>> {
        let file = self.path;
        let read =
            |path: PathBuf| std::fs::read(file.with_file_name(&path)).map_err(|it| format!("{}: {it}", path.display()));
        self.optional(name, read)
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        self.error_at(self.span.clone(), cause)
    }

    /// A misspelt argument must not quietly leave a rule open.
    pub fn finish(self) -> Result<()> {
        let attributes =
            self.body.attributes().map(|it| (it.key.as_str(), it.span(), self.known.contains(&it.key.as_str())));
        let mut all = attributes.chain(
            self.body.blocks().map(|it| (it.ident.as_str(), it.span(), self.kinds.contains(&it.ident.as_str()))),
        );
        let Some((name, span, _)) = all.find(|(.., is_known)| !is_known) else { return Ok(()) };
        Err(self.error_at(
            span,
            format!("{name} is not expected here, only: {}", [&self.known[..], &self.kinds].concat().join(", ")),
        ))
    }

    fn blocks<T>(
        &mut self,
        kind: &'static str,
        mut read: impl FnMut(&Block, &mut Reader) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.kinds.push(kind);
        let one = |block: &Block| {
            let mut reader = Reader { span: block.span(), ..Reader::of_file(self.path, self.text, &block.body) };
            let read = read(block, &mut reader)?;
            reader.finish().map(|()| read)
        };
        self.body.get_blocks(kind).map(one).collect()
    }

    fn error_at(&self, span: Option<Range<usize>>, cause: impl std::fmt::Display) -> anyhow::Error {
        let line = span.and_then(|span| self.text.get(..span.start)).map(|before| before.matches('\n').count() + 1);
        anyhow!("{}{}: {cause}", self.path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())
    }
}
