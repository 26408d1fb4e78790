//! The files and the clock that a survey sees: the run's, with a commit's differences laid over them.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::time::SystemTime;

use hectare_lang::functions::{FileKind, Pattern, Withheld, clean_path};
use hectare_model::paths::{Recipient, Usage, is_within};
use hectare_model::{Commit, Inputs, PastFile, Since};
use hectare_value::PathStep;

use super::survey::Declared;
use crate::Environment;

/// Its clock stands still and its random bytes are zero, so two surveys of one expression agree.
pub struct SurveyEnvironment<'a> {
    pub run: &'a dyn Environment,
    pub inputs: &'a Inputs,
    /// None for the working tree.
    pub past: Option<(&'a Since, &'a Commit)>,
}

impl Environment for SurveyEnvironment<'_> {
    /// An untracked file can be read, since the base may rely on one that each user makes.
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        let Some((since, commit)) = self.past else { return self.run.read_file(path) };
        match commit.file(&absolute(since, self.inputs, path)) {
            None => self.run.read_file(path),
            Some(PastFile::Absent) => Err(ErrorKind::NotFound.into()),
            Some(PastFile::Opaque) => Err(opaque()),
            Some(PastFile::Present(index)) => match since.contents.get(index).ok_or(ErrorKind::InvalidData)? {
                Ok(bytes) => Ok(bytes.to_vec()),
                Err(why) => Err(io::Error::other(Withheld(why.clone()))),
            },
        }
    }

    fn file_kind(&self, path: &str) -> io::Result<FileKind> {
        let Some((since, commit)) = self.past else { return self.run.file_kind(path) };
        match past_file(since, commit, &absolute(since, self.inputs, path)) {
            None => self.run.file_kind(path),
            Some(PastFile::Absent) => Err(ErrorKind::NotFound.into()),
            Some(PastFile::Opaque) => Err(opaque()),
            Some(PastFile::Present(_)) => Ok(FileKind::File),
        }
    }

    fn list_files(&self, directory: &str, wanted: &Pattern) -> io::Result<Vec<String>> {
        let Some((since, commit)) = self.past else { return self.run.list_files(directory, wanted) };
        let folder = absolute(since, self.inputs, directory);
        let mut names = match self.run.list_files(directory, wanted) {
            _ if commit.file(&folder) == Some(PastFile::Opaque) => return Err(opaque()),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
            listed => listed?,
        };
        names.retain(|name| past_file(since, commit, &clean_path(&format!("{folder}/{name}"))).is_none());
        for (name, file) in commit.files_below(&folder) {
            match file {
                PastFile::Present(_) => names.push(name.into()),
                PastFile::Opaque if wanted.matches(name) || wanted.may_match_below(name) => return Err(opaque()),
                PastFile::Opaque | PastFile::Absent => {}
            }
        }
        Ok(names)
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill(0);
    }
}

/// Whether a data source reads a file that the branch has changed, or a folder that holds one.
pub fn reads_branchs_change(since: &Since, inputs: &Inputs, data: &Declared) -> bool {
    paths_read(since, inputs, data).iter().any(|path| {
        since.base.file(path).is_some()
            || since.base.files_below(path).next().is_some()
            || has_any_at(&since.untracked, path)
    })
}

/// The same for the changes that the ref has, and the branch lacks.
pub fn reads_refs_change(since: &Since, inputs: &Inputs, data: &Declared) -> bool {
    paths_read(since, inputs, data).iter().any(|path| has_any_at(&since.changed_on_ref, path))
}

fn paths_read(since: &Since, inputs: &Inputs, data: &Declared) -> Vec<String> {
    let mut paths = Vec::new();
    for argument in Recipient::Object(&data.setup).path_arguments(&data.config) {
        match argument.usage {
            Usage::Input | Usage::Guess => paths.push(argument.text),
            Usage::Command => paths.extend(argument.text.split_whitespace()),
            // A resource writes its `filename`, and a data source reads it.
            Usage::Output if argument.place.0 == [PathStep::Attr("filename".into())] => paths.push(argument.text),
            Usage::Output | Usage::WorkingDirectory => {}
        }
    }
    paths.into_iter().map(|path| absolute(since, inputs, path)).collect()
}

fn has_any_at(files: &BTreeSet<String>, path: &str) -> bool {
    files.contains(path) || files.range(format!("{path}/")..).next().is_some_and(|file| is_within(file, path))
}

/// A file that git does not track yet is one that the branch adds.
fn past_file(since: &Since, commit: &Commit, path: &str) -> Option<PastFile> {
    commit.file(path).or(since.untracked.contains(path).then_some(PastFile::Absent))
}

/// `abspath` and `path.cwd` keep the links that led to the root, which git's paths do not have.
fn absolute(since: &Since, inputs: &Inputs, path: &str) -> String {
    if !path.starts_with('/') {
        return clean_path(&format!("{}/{path}", since.root));
    }
    let mut entered = inputs.root_directory.as_str();
    let mut real = since.root.as_str();
    while !is_within(path, entered) {
        match entered.rsplit_once('/').zip(real.rsplit_once('/')) {
            Some(((above, name), (real_above, real_name))) if name == real_name => {
                entered = above;
                real = real_above;
            }
            _ => return clean_path(path),
        }
    }
    clean_path(&format!("{real}/{}", path.strip_prefix(entered).unwrap_or_default()))
}

/// `try` and `can` pass this on, so the file is never taken for absent.
fn opaque() -> io::Error {
    io::Error::other(Withheld("-since cannot read through a symbolic link or a submodule that has changed".into()))
}
