//! Providers' schemas on disk, since asking a large provider for them takes seconds.
//!
//! A schema can depend on the environment: an argument is required unless a variable gives its default, and other
//! variables switch on beta features. So there is a file for each binary and environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use hectare_model::ProviderRelease;
use hectare_proto::provider::StoredSchemas;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::Catalog;

/// Part of every file's name, so that another format is never read.
const FORMAT: u32 = 2;
const ENVIRONMENTS_KEPT: usize = 8;

/// These variables come and go from one command to the next, and are meant for a shell or for hectare itself.
const IGNORED: &[&str] = &["_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "TMUX", "TMUX_PANE", "WINDOWID"];
const IGNORED_PREFIXES: &[&str] = &["HECTARE_", "TF_CLI_", "TF_DATA_DIR", "TF_WORKSPACE", "TRACEPARENT"];
/// Of these variables only the presence counts: they hold a secret, an input, or the identity of a session or a job.
const OPAQUE_PARTS: &[&str] = &["TOKEN", "SECRET", "PASSWORD", "_KEY", "EXPIRATION", "SESSION"];
const OPAQUE_PREFIXES: &[&str] = &["TF_VAR_", "SSH_", "CI_", "GITHUB_", "RUNNER_", "ACTIONS_", "BUILD", "SYSTEM_"];

/// The place of one binary's schemas. A file is replaced whole and carries a checksum, so any number of processes
/// can share the folder, and a damaged file is only a miss.
pub struct SchemaCache {
    file: PathBuf,
}

/// `HECTARE_SCHEMA_CACHE`, which turns the cache off if empty, or else a folder in the user's cache.
pub fn default_schema_cache() -> Option<PathBuf> {
    if let Some(chosen) = std::env::var_os("HECTARE_SCHEMA_CACHE") {
        return Some(PathBuf::from(chosen)).filter(|path| !path.as_os_str().is_empty());
    }
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(configured.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("hectare/schemas"))
}

impl SchemaCache {
    /// A locked release is known by its hashes, wherever it is installed; any other binary by its place and age.
    pub fn new(
        folder: &Path,
        release: &ProviderRelease,
        binary: &Path,
        environment: &[(OsString, OsString)],
    ) -> io::Result<SchemaCache> {
        let file = binary.metadata()?;
        let origin = match release.hashes.as_slice() {
            [] => format!("{:?} {} {}.{}", binary.canonicalize()?, file.ino(), file.ctime(), file.ctime_nsec()),
            hashes => hashes.join(" "),
        };
        let key = Sha256::digest(format!("{FORMAT} {} {} {origin}", release.version, file.len()));
        let of_binary = folder.join(format!("{}-{key:.32x}", release.provider.name()));
        Ok(SchemaCache { file: of_binary.join(digest_of(environment)) })
    }

    pub fn load(&self) -> Option<Catalog> {
        let mut body = Bytes::from(std::fs::read(&self.file).ok()?);
        let checksum = body.split_off(body.len().checked_sub(4)?);
        if *checksum != crc32fast::hash(&body).to_le_bytes() {
            return None;
        }
        Catalog::decode(StoredSchemas::decode(body).ok()?).ok()
    }

    pub fn save(&self, catalog: &Catalog) -> io::Result<()> {
        let Some((folder, stored)) = self.file.parent().zip(catalog.stored()) else { return Ok(()) };
        std::fs::create_dir_all(folder)?;
        let body = stored.encode_to_vec();
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&body)?;
        file.write_all(&crc32fast::hash(&body).to_le_bytes())?;
        file.persist(&self.file)?;
        remove_oldest(folder)
    }
}

fn digest_of(environment: &[(OsString, OsString)]) -> String {
    let mut relevant = BTreeMap::new();
    for (name, value) in environment {
        let name = name.to_string_lossy();
        let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        if IGNORED.contains(&&*name) || has_prefix(IGNORED_PREFIXES) {
            continue;
        }
        let is_opaque = has_prefix(OPAQUE_PREFIXES) || OPAQUE_PARTS.iter().any(|part| name.contains(part));
        relevant.insert(name, Some(value).filter(|value| !is_opaque || value.is_empty()));
    }
    format!("{:.32x}", Sha256::digest(format!("{relevant:?}")))
}

fn remove_oldest(folder: &Path) -> io::Result<()> {
    let entries = std::fs::read_dir(folder)?.flatten();
    let mut files: Vec<_> =
        entries.filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.path()))).collect();
    files.sort();
    for (_, path) in files.iter().rev().skip(ENVIRONMENTS_KEPT) {
        // Another process may be removing it too.
        _ = std::fs::remove_file(path);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use hectare_model::Mode;
    use hectare_proto::provider::{Named, SchemaResponse};

    use super::*;

    fn catalog() -> Catalog {
        let resource_schemas = vec![Named { name: "a_b".into(), encoded: Bytes::new() }];
        let schemas = Some(SchemaResponse { resource_schemas, ..Default::default() });
        Catalog::decode(StoredSchemas { protocol: 5, schemas, identities: Vec::new() }).unwrap()
    }

    #[test]
    fn a_catalog_serves_only_an_environment_like_its_own_and_few_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let place = |variables: &str| {
            let pairs = variables.split(' ').filter_map(|variable| variable.split_once('='));
            let environment: Vec<_> = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            SchemaCache::new(folder.path(), &ProviderRelease::builtin(), Path::new("/bin/sh"), &environment).unwrap()
        };
        place("VAULT_TOKEN=a BETA=true PWD=/a").save(&catalog()).unwrap();
        assert!(place("BETA=true VAULT_TOKEN=b PWD=/b HECTARE_LOG=debug").load().is_some());
        for other in [
            "BETA=true",
            "BETA=true VAULT_TOKEN=",
            "BETA=false VAULT_TOKEN=a",
            "BETA=true VAULT_TOKEN=a ADDR=b",
            "BETA=true VAULT_TOKEN=a TF_VAR_region=b",
        ] {
            assert!(place(other).load().is_none(), "{other}");
        }
        (0..20).for_each(|job| place(&format!("JOB={job}")).save(&catalog()).unwrap());
        assert_eq!(place("").file.parent().unwrap().read_dir().unwrap().count(), ENVIRONMENTS_KEPT);
    }

    #[test]
    fn a_saved_catalog_loads_until_it_is_damaged_or_the_binary_changes() {
        let folder = tempfile::tempdir().unwrap();
        let binary = folder.path().join("binary");
        std::fs::write(&binary, "one").unwrap();
        let place = || SchemaCache::new(folder.path(), &ProviderRelease::builtin(), &binary, &[]).unwrap();
        let catalog = catalog();
        place().save(&catalog).unwrap();
        assert!(place().load().unwrap().kind(Mode::Managed, "a_b").is_ok());

        let saved = std::fs::read(place().file).unwrap();
        std::fs::write(place().file, &saved[1..]).unwrap();
        assert!(place().load().is_none());

        place().save(&catalog).unwrap();
        std::fs::write(&binary, "other").unwrap();
        assert!(place().load().is_none());
    }
}
