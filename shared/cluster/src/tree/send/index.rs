//! Remembers the chunks of files between submissions, so that only those which have changed are read again. It is safe
//! to lose.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use hectare_model::codec;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::tree::disk::Stamp;

/// Changes with the encoding, and with what counts as a secret.
const HEADING: &[u8] = b"hectare index 1\n";
/// Below this, reading every file again is as quick, and no index is left behind.
const LEAST_COST: u64 = 4 << 20;
/// What opening a file costs, in bytes read.
const OPENING_COST: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Index {
    files: FxHashMap<String, Indexed>,
    new_cost: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Indexed {
    pub stamp: Stamp,
    pub size: u64,
    /// The hashes, joined.
    pub chunks: Bytes,
    pub is_secret: bool,
}

impl Index {
    pub fn load(place: &Path) -> Index {
        let files = fs::read(place).ok().and_then(|bytes| codec::decode(bytes.strip_prefix(HEADING)?).ok());
        Index { files: files.unwrap_or_default(), new_cost: 0 }
    }

    pub fn get(&self, path: &str, stamp: Stamp) -> Option<&Indexed> {
        self.files.get(path).filter(|indexed| indexed.stamp == stamp)
    }

    pub fn insert(&mut self, path: &str, indexed: Indexed) {
        self.new_cost += OPENING_COST + indexed.size;
        self.files.insert(path.into(), indexed);
    }

    /// Keeps what other roots of the repository have added, unless those files are gone.
    pub fn save(mut self, place: &Path) -> io::Result<()> {
        let Some(folder) = place.parent().filter(|_| self.new_cost >= LEAST_COST) else { return Ok(()) };
        self.files.retain(|path, _| Path::new(path).exists());
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(&[HEADING, &codec::encode(&self.files).map_err(io::Error::other)?].concat())?;
        file.persist(place)?;
        Ok(())
    }
}
