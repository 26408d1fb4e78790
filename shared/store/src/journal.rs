//! The journal's format, in a file and in an object store: a versioned header, then checksummed batches of records.

use std::borrow::Cow;
use std::collections::BTreeSet;

use hectare_model::statefile::StateFileError;
use hectare_model::{Record, Revision, State, codec};
use serde::{Deserialize, Serialize};

use crate::encryption::NOT_ENCRYPTED;
use crate::{Cipher, Marker, StoreError};

pub(super) const HEADER: &[u8] = b"hectare journal 2\n";
/// Version 2 only adds kinds of records, and encrypted batches.
const FIRST_HEADER: &[u8] = b"hectare journal 1\n";
/// The body's length, the body's checksum, and a checksum of those two.
const FRAME_HEADER_BYTES: usize = 16;
/// A frame's body that starts with this goes on with an encrypted batch. No batch in the clear starts so.
const ENCRYPTED: u8 = 0xff;
const OBJECTS_NAMED: usize = 50;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SnapshotId {
    lineage: String,
    serial: u64,
    /// Of the snapshot's bytes, where the store gives back exactly what it was given.
    checksum: Option<u32>,
}

/// Each batch names its snapshot. One for the next snapshot is appended before that is written, so that the journal
/// fits whichever of the two a crash leaves.
#[derive(Serialize, Deserialize)]
pub(super) struct Batch {
    pub follows: SnapshotId,
    /// Earlier batches no longer count.
    pub starts_afresh: bool,
    pub records: Vec<Record>,
}

#[derive(Default)]
pub(super) struct Journal {
    pub batches: Vec<Batch>,
    /// Where the last whole batch ends. What follows it is a torn write, which was never acknowledged.
    pub length: u64,
}

impl From<&Revision> for SnapshotId {
    fn from(revision: &Revision) -> SnapshotId {
        SnapshotId { lineage: revision.lineage.clone(), serial: revision.serial, checksum: None }
    }
}

impl SnapshotId {
    pub fn of(state: Option<&State>) -> SnapshotId {
        state.map(|state| SnapshotId::from(&state.revision)).unwrap_or_default()
    }

    pub fn with_content(self, bytes: &[u8]) -> SnapshotId {
        SnapshotId { checksum: Some(crc32fast::hash(bytes)), ..self }
    }
}

impl Batch {
    /// The batch that starts the journal of a new snapshot. A cluster's copy has no journal, since it is replaced
    /// without one.
    pub fn opening(follows: SnapshotId, state: &State) -> Batch {
        let records = if Marker::of(state).is_some() { Vec::new() } else { state.opening_records().collect() };
        Batch { follows, starts_afresh: true, records }
    }

    pub fn names_an_object(&self) -> bool {
        self.records.iter().any(|record| record.addr().is_some())
    }

    /// A whole journal of this one batch.
    pub fn to_journal(&self, cipher: &Cipher) -> Result<Vec<u8>, StoreError> {
        Ok([HEADER, &self.to_frame(cipher)?].concat())
    }

    pub fn to_frame(&self, cipher: &Cipher) -> Result<Vec<u8>, StoreError> {
        let mut body = cipher.encrypt(codec::encode(self).map_err(|error| StoreError::Refused(error.to_string()))?)?;
        if cipher.encrypts() {
            body.insert(0, ENCRYPTED);
        }
        let header = [&(body.len() as u64).to_le_bytes()[..], &checksum(&body)].concat();
        Ok([&header[..], &checksum(&header), &body].concat())
    }
}

impl Journal {
    /// An error completes "Cannot use FILE: ".
    pub fn parse(bytes: &[u8], cipher: &Cipher) -> Result<Journal, String> {
        let body = bytes.strip_prefix(HEADER).or_else(|| bytes.strip_prefix(FIRST_HEADER));
        let mut rest = body.ok_or("it is damaged, or from a newer version of hectare")?;
        let damaged = |rest: &[u8]| format!("it is damaged at byte {}", bytes.len() - rest.len());
        let mut batches = Vec::new();
        while let Some(body) = frame_body(rest) {
            batches.push(codec::decode(&decrypted(body, cipher)?).map_err(|_| damaged(rest))?);
            rest = &rest[FRAME_HEADER_BYTES + body.len()..];
        }
        if (1..rest.len()).any(|start| frame_body(&rest[start..]).is_some()) {
            return Err(damaged(rest));
        }
        Ok(Journal { batches, length: (bytes.len() - rest.len()) as u64 })
    }

    /// Brings `state`, which is `snapshot`, up to date. Fails if the records were written for another.
    pub fn replay(self, snapshot: &SnapshotId, state: &mut Option<State>) -> Result<(), String> {
        for record in self.records_after(snapshot)? {
            let state = state.get_or_insert_default();
            state.replay(record);
            state.revision.journal_position += 1;
        }
        Ok(())
    }

    fn records_after(self, snapshot: &SnapshotId) -> Result<Vec<Record>, String> {
        let (ours, others): (Vec<_>, Vec<_>) = self.batches.into_iter().partition(|batch| batch.follows == *snapshot);
        if ours.is_empty() && others.iter().any(Batch::names_an_object) {
            return Err(describe_stranded(&others, snapshot));
        }
        let start = ours.iter().rposition(|batch| batch.starts_afresh).unwrap_or(0);
        Ok(ours.into_iter().skip(start).flat_map(|batch| batch.records).collect())
    }
}

fn decrypted<'a>(body: &'a [u8], cipher: &Cipher) -> Result<Cow<'a, [u8]>, String> {
    match body {
        [ENCRYPTED, ..] if cipher.scheme().is_empty() => Err(StateFileError::Encrypted.to_string()),
        [ENCRYPTED, envelope @ ..] if !Cipher::is_encrypted(envelope) => Err("it is damaged".into()),
        [ENCRYPTED, envelope @ ..] => match cipher.decrypt(envelope.to_vec().into()) {
            Ok(decrypted) => Ok(Vec::from(decrypted.content).into()),
            Err(error) => Err(error.to_string()),
        },
        _ if cipher.allows_unencrypted() => Ok(body.into()),
        _ => Err(NOT_ENCRYPTED.into()),
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_le_bytes()
}

fn frame_body(bytes: &[u8]) -> Option<&[u8]> {
    let (header, rest) = bytes.split_at_checked(FRAME_HEADER_BYTES)?;
    let body = rest.get(..usize::try_from(u64::from_le_bytes(*header.first_chunk()?)).ok()?)?;
    (header[12..] == checksum(&header[..12]) && header[8..12] == checksum(body)).then_some(body)
}

fn describe_stranded(batches: &[Batch], snapshot: &SnapshotId) -> String {
    let objects: BTreeSet<_> = batches.iter().flat_map(|batch| &batch.records).filter_map(Record::addr).collect();
    let mut list: String = objects.iter().take(OBJECTS_NAMED).map(|object| format!("\n  {object}")).collect();
    if objects.len() > OBJECTS_NAMED {
        list += &format!("\n  and {} more", objects.len() - OBJECTS_NAMED);
    }
    let follows = &batches[0].follows;
    format!(
        "it follows serial {} of lineage {:?}, but something else has since written the state, which is now serial {} \
         of lineage {:?}. The state may lack changes to:{list}\nEither put the earlier state back, or check those \
         objects, import any that are missing, and move the journal away",
        follows.serial, follows.lineage, snapshot.serial, snapshot.lineage
    )
}
