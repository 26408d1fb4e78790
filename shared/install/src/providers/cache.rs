//! The cache that all folders share: unpacked packages, and the hashes of packages already read.
//!
//! Everything in it is named by its content and appears by a rename, so runs need no lock to share it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::sources::Target;
use crate::archive::Format;
use crate::{Result, at, names_in, parent_of, remove_folder, write_atomically};

pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn new(root: PathBuf) -> Cache {
        Cache { root }
    }

    /// Whether `package` is there and has one of the `accepted` hashes.
    pub(super) fn is_accepted(&self, package: &Path, accepted: &[String]) -> Result<bool> {
        Ok(!accepted.is_empty() && package.is_dir() && accepted.contains(&self.content_hash(package)?))
    }

    /// The packages of a release that were unpacked before.
    pub(super) fn packages(&self, target: &Target<'_>) -> Result<Vec<PathBuf>> {
        let folder = target.unpacked_in(&self.root.join("providers"));
        Ok(names_in(&folder)?.iter().map(|name| folder.join(name)).collect())
    }

    /// Unpacks an archive, and keeps it if `check` passes its `h1:` hash. Returns where, and that hash.
    pub(super) fn unpack(
        &self,
        target: &Target<'_>,
        archive: &Path,
        check: impl Fn(&str) -> Result<()>,
    ) -> Result<(PathBuf, String)> {
        let scratch = self.scratch()?;
        let unpacked = scratch.path().join("package");
        Format::Zip.unpack(archive, &unpacked)?;
        let hash = hash_files(&unpacked, &files_in(&unpacked)?)?;
        check(&hash)?;
        let place = target.unpacked_in(&self.root.join("providers")).join(hex::encode(&Sha256::digest(&hash)[..16]));
        if place.exists() && self.content_hash(&place)? != hash {
            remove_folder(&place)?;
        }
        match parent_of(&place).and_then(|_| fs::rename(&unpacked, &place)) {
            Ok(()) => _ = write_atomically(&self.note_for(&files_in(&place)?), &hash),
            Err(_) if place.is_dir() => {}
            Err(error) => return Err(at(&place)(error)),
        }
        Ok((place, hash))
    }

    /// The `h1:` hash of a folder. It is remembered for as long as no file in it changes, since a provider can be 1 GB.
    pub(super) fn content_hash(&self, package: &Path) -> Result<String> {
        let files = files_in(package)?;
        let note = self.note_for(&files);
        if let Some(hash) = fs::read_to_string(&note).ok().filter(|hash| hash.ends_with('=')) {
            return Ok(hash);
        }
        let hash = hash_files(package, &files)?;
        // A cache that cannot be written only costs time.
        _ = write_atomically(&note, &hash);
        Ok(hash)
    }

    pub(super) fn scratch(&self) -> Result<TempDir> {
        fs::create_dir_all(&self.root).and_then(|()| TempDir::new_in(&self.root)).map_err(at(&self.root))
    }

    fn note_for(&self, files: &[(String, fs::Metadata)]) -> PathBuf {
        let mut stamp = Sha256::new();
        for (name, file) in files {
            let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
            stamp.update(format!("{:?}", (name, file.dev(), file.ino(), file.len(), times)));
        }
        self.root.join("hashes").join(hex::encode(stamp.finalize()))
    }
}

/// In hexadecimal, as in a `zh:` hash.
pub(super) fn sha256_of(path: &Path) -> Result<String> {
    let mut hash = Sha256::new();
    File::open(path)
        .and_then(|file| io::copy(&mut io::BufReader::with_capacity(1 << 18, file), &mut hash))
        .map_err(at(path))?;
    Ok(hex::encode(hash.finalize()))
}

/// The `h1:` hash that the peers give a zip file, if it is not that of its unpacked content. They take it over all
/// entries as they are named, so it differs where there is one for a folder, or one such as `./name`.
pub(super) fn hash_of_entries(archive: &Path) -> Result<Option<String>> {
    let file = File::open(archive).map(io::BufReader::new).map_err(at(archive))?;
    let mut zip = zip::ZipArchive::new(file).map_err(at(archive))?;
    let mut names: Vec<_> = zip.file_names().map(String::from).collect();
    if !names.iter().any(|name| name.split('/').any(|part| matches!(part, "" | "."))) {
        return Ok(None);
    }
    names.sort();
    let hash_of_entry = |name: &str| {
        let mut hash = Sha256::new();
        io::copy(&mut zip.by_name(name).map_err(at(archive))?, &mut hash).map_err(at(archive))?;
        Ok(hex::encode(hash.finalize()))
    };
    hash_listing(names.iter(), hash_of_entry).map(Some)
}

fn hash_files(package: &Path, files: &[(String, fs::Metadata)]) -> Result<String> {
    hash_listing(files.iter().map(|(name, _)| name), |name| sha256_of(&package.join(name)))
}

/// The hash of a listing in the form that `sha256sum` prints.
fn hash_listing<'a>(
    names: impl Iterator<Item = &'a String>,
    mut hash_of: impl FnMut(&str) -> Result<String>,
) -> Result<String> {
    let mut listing = Sha256::new();
    for name in names {
        listing.update(format!("{}  {name}\n", hash_of(name)?));
    }
    Ok(format!("h1:{}", BASE64_STANDARD.encode(listing.finalize())))
}

/// Sorted by their relative paths.
fn files_in(package: &Path) -> Result<Vec<(String, fs::Metadata)>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(package).follow_links(true) {
        let entry = entry.map_err(at(package))?;
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(package).map_err(at(package))?.to_string_lossy().into_owned();
            files.push((name, entry.metadata().map_err(at(package))?));
        }
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(files)
}
