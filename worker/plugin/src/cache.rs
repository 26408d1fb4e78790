//! Providers' schemas on disk, one file for each binary: asking a large provider for them takes seconds.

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
const FORMAT: u32 = 1;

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
    pub fn new(folder: &Path, release: &ProviderRelease, binary: &Path) -> io::Result<SchemaCache> {
        let file = binary.metadata()?;
        let origin = match release.hashes.as_slice() {
            [] => format!("{:?} {} {}.{}", binary.canonicalize()?, file.ino(), file.ctime(), file.ctime_nsec()),
            hashes => hashes.join(" "),
        };
        let key = Sha256::digest(format!("{FORMAT} {} {} {origin}", release.version, file.len()));
        Ok(SchemaCache { file: folder.join(format!("{}-{key:.32x}", release.provider.name())) })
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
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use hectare_model::Mode;
    use hectare_proto::provider::{Named, SchemaResponse};

    use super::*;

    #[test]
    fn a_saved_catalog_loads_until_it_is_damaged_or_the_binary_changes() {
        let folder = tempfile::tempdir().unwrap();
        let binary = folder.path().join("binary");
        std::fs::write(&binary, "one").unwrap();
        let place = || SchemaCache::new(folder.path(), &ProviderRelease::builtin(), &binary).unwrap();
        let resource_schemas = vec![Named { name: "a_b".into(), encoded: Bytes::new() }];
        let schemas = Some(SchemaResponse { resource_schemas, ..Default::default() });
        let catalog = Catalog::decode(StoredSchemas { protocol: 5, schemas, identities: Vec::new() }).unwrap();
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
