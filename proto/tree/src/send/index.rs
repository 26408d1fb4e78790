//! Remembers folders between submissions: the names in each, and the chunks of its files. A folder or a file is read
//! again only if its stamp has changed. The index is safe to lose.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use bincode::config::{Configuration, Fixint, LittleEndian, NoLimit, legacy};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::disk::Stamp;

/// Changes with the encoding, and with what counts as a secret.
const HEADING: &[u8] = b"hectare index 1\n";
const ENCODING: Configuration<LittleEndian, Fixint, NoLimit> = legacy();

/// Each folder's record, by its path. A record is decoded only by the thread that lists that folder.
#[derive(Default)]
pub(super) struct Index<'a>(FxHashMap<&'a str, &'a [u8]>);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record<'a> {
    /// None if the names may have changed without it.
    pub stamp: Option<Stamp>,
    /// Sorted by name.
    #[serde(borrow)]
    pub children: Vec<Child<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Child<'a> {
    pub name: &'a str,
    /// For a file that was read.
    #[serde(borrow)]
    pub file: Option<HashedFile<'a>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct HashedFile<'a> {
    pub stamp: Stamp,
    /// As an inventory holds it.
    pub content: &'a [u8],
    pub is_secret: bool,
}

impl<'a> Index<'a> {
    /// It is empty unless `file` is a whole index.
    pub fn of(file: &'a [u8]) -> Index<'a> {
        let checked = file.strip_prefix(HEADING).and_then(|rest| rest.split_first_chunk());
        let body = checked.filter(|(checksum, body)| crc32fast::hash(body).to_le_bytes() == **checksum);
        Index(body.and_then(|(_, body)| decode(body)).unwrap_or_default())
    }

    pub fn get(&self, folder: &str) -> Record<'a> {
        self.0.get(folder).and_then(|record| decode(record)).unwrap_or_default()
    }

    /// Keeps what other roots of the repository have added, unless those folders are gone.
    pub fn save(&self, place: &Path, listed: &[(&str, Record)]) -> io::Result<()> {
        let encode = |record| bincode::serde::encode_to_vec(record, ENCODING).map_err(io::Error::other);
        let mut records: FxHashMap<&str, bytes::Bytes> = FxHashMap::default();
        for (folder, record) in listed {
            records.insert(folder, encode(record)?.into());
        }
        for (folder, record) in &self.0 {
            if !records.contains_key(folder) && Path::new(folder).is_dir() {
                records.insert(folder, record.to_vec().into());
            }
        }
        let body = bincode::serde::encode_to_vec(records, ENCODING).map_err(io::Error::other)?;
        let folder = place.parent().unwrap_or(place);
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(&[HEADING, &crc32fast::hash(&body).to_le_bytes(), &body].concat())?;
        file.persist(place)?;
        Ok(())
    }
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    bincode::serde::borrow_decode_from_slice(bytes, ENCODING).ok().map(|(decoded, _)| decoded)
}
