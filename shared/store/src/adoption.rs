//! A backend's place for a state that a cluster has adopted.
//!
//! The place keeps a copy of the state for whoever reads it there. The cluster holds the place's lock, if it has one,
//! and each copy ends with a marker: a field that names the cluster's state. hectare refuses to change a state with a
//! marker. The peers drop the field when they write, which is how the cluster notices that they have.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hectare_model::{State, statefile};
use serde::{Deserialize, Serialize};

use crate::{LocalStore, LockRequest, Store, StoreError};

const MARKER_FIELD: &str = "hectare_cluster";
/// How a state file ends after its last field.
const CLOSING: &[u8] = b"}\n";

/// Which state of which cluster has adopted a place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// A UUID that no other state has, on any cluster. It is the ID of the place's lock too.
    pub id: String,
    pub state: String,
    pub workspace: String,
    /// The coordinators' URLs, for people to read.
    pub coordinator: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Marker {
    #[serde(flatten)]
    pub claim: Claim,
    /// How many times the cluster had written the state. It orders the copies.
    pub generation: u64,
    serial: u64,
    /// Of the file up to the marker.
    sha256: String,
}

/// What a place holds.
#[derive(Default)]
pub struct Contents {
    /// Without its marker.
    pub state: Option<State>,
    pub marker: Option<Marker>,
    /// There is a marker, and nothing has changed since it was written.
    pub is_intact: bool,
    /// It took a fallback of the encryption to read it.
    pub is_outdated: bool,
}

/// One workspace's place in a backend, for the commands that move a state onto a cluster and off it.
#[async_trait]
pub trait Adoptable: Send + Sync {
    /// With the journal replayed.
    async fn read(&self) -> Result<Contents, StoreError>;

    /// Succeeds too if the claim holds the lock already. Does nothing where the settings name no lock.
    async fn lock(&self, claim: &Claim, timeout: Duration) -> Result<(), StoreError>;

    /// Leaves the lock of anyone else in place.
    async fn unlock(&self, claim: &Claim) -> Result<(), StoreError>;

    /// Needs the lock. The state is stored as it is: `Marker::put` makes a copy of it.
    async fn write(&self, state: State) -> Result<(), StoreError>;
}

impl Claim {
    /// What anyone is told who tries to change the state in its old place.
    pub fn note(&self) -> String {
        let Claim { id, state, coordinator, .. } = self;
        format!(
            "The state has moved to the hectare cluster at {coordinator}, under the name {state}; this is only a copy. \
             Set HECTARE_COORDINATOR to work on it there, or to bring it back with `hectare init -leave-cluster`. If \
             that cluster is gone for good, `hectare force-unlock {id}` makes the copy the state."
        )
    }
}

impl Marker {
    pub fn of(state: &State) -> Option<Marker> {
        let (_, json) = state.unknown_fields.iter().find(|(name, _)| name == MARKER_FIELD)?;
        serde_json::from_str(json).ok()
    }

    pub fn take(state: &mut State) -> Option<Marker> {
        let marker = Marker::of(state);
        state.unknown_fields.retain(|(name, _)| name != MARKER_FIELD);
        marker
    }

    /// The copy of `state` for its old place.
    pub fn put(mut state: State, claim: &Claim, generation: u64) -> Result<State, StoreError> {
        Marker::take(&mut state);
        if state.revision.lineage.is_empty() {
            state.revision.lineage = claim.id.clone();
        }
        let file = to_file(&state)?;
        let sha256 = digest(file.strip_suffix(CLOSING).unwrap_or(&file));
        let marker = Marker { claim: claim.clone(), generation, serial: state.revision.serial, sha256 };
        let json = serde_json::to_string(&marker).map_err(|error| StoreError::Refused(error.to_string()))?;
        state.unknown_fields.push((MARKER_FIELD.into(), json));
        Ok(state)
    }

    fn fits_file(&self, file: &[u8]) -> bool {
        let start = format!(",\"{MARKER_FIELD}\":");
        let at = file.windows(start.len()).rposition(|window| window == start.as_bytes());
        at.is_some_and(|at| digest(&file[..at]) == self.sha256)
    }
}

impl Contents {
    /// With `file`, which must be the very bytes that were written, an edit that kept the serial is noticed too.
    pub(crate) fn new(mut state: Option<State>, file: Option<&[u8]>) -> Contents {
        let marker = state.as_mut().and_then(Marker::take);
        let is_intact = marker.as_ref().zip(state.as_ref()).is_some_and(|(marker, state)| {
            marker.serial == state.revision.serial && file.is_none_or(|file| marker.fits_file(file))
        });
        Contents { state, marker, is_intact, is_outdated: false }
    }

    /// The generation of the copy, if this is one that `claim` wrote and nobody has changed.
    pub fn copy_of(&self, claim: &Claim) -> Option<u64> {
        self.marker.as_ref().filter(|it| self.is_intact && it.claim.id == claim.id).map(|it| it.generation)
    }

    /// Whether this is a copy of `claim` that one of this generation should replace.
    pub fn is_behind(&self, claim: &Claim, generation: u64) -> bool {
        self.copy_of(claim).is_some_and(|copied| copied < generation || copied == generation && self.is_outdated)
    }

    pub fn holds_anything(&self) -> bool {
        self.state.as_ref().is_some_and(holds_anything)
    }
}

pub fn holds_anything(state: &State) -> bool {
    !(state.resources.is_empty() && state.outputs.is_empty() && state.doubts.is_empty())
}

/// A file's lock ends with its process, so afterwards only the marker guards it.
#[async_trait]
impl Adoptable for LocalStore {
    async fn read(&self) -> Result<Contents, StoreError> {
        let contents = Contents::new(Store::read(self).await?, None);
        Ok(Contents { is_outdated: self.has_outdated_encryption(), ..contents })
    }

    async fn lock(&self, _: &Claim, timeout: Duration) -> Result<(), StoreError> {
        let request = LockRequest { operation: "copy".into(), who: "hectare".into(), timeout };
        Store::lock(self, &request).await
    }

    async fn unlock(&self, _: &Claim) -> Result<(), StoreError> {
        Store::unlock(self).await
    }

    async fn write(&self, state: State) -> Result<(), StoreError> {
        Store::write(self, Arc::new(state)).await
    }
}

pub(crate) fn to_file(state: &State) -> Result<Vec<u8>, StoreError> {
    let mut file = Vec::new();
    statefile::write(state, &mut file).map_err(|error| StoreError::Refused(error.to_string()))?;
    Ok(file)
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents_of(file: &str) -> Contents {
        Contents::new(statefile::read(file.as_bytes()).ok(), Some(file.as_bytes()))
    }

    #[test]
    fn a_copy_is_known_until_anything_in_it_changes() {
        let claim = Claim { id: "id".into(), state: "s".into(), workspace: "default".into(), coordinator: "c".into() };
        let state = br#"{"version":4,"serial":3,"lineage":"l","outputs":{"o":{"value":"old","type":"string"}}}"#;
        let copy = Marker::put(statefile::read(state).unwrap(), &claim, 7).unwrap();
        let file = String::from_utf8(to_file(&copy).unwrap()).unwrap();

        assert_eq!(contents_of(&file).copy_of(&claim), Some(7));
        assert_eq!(contents_of(&file).state, statefile::read(state).ok());
        assert_eq!(contents_of(&file).copy_of(&Claim { id: "another".into(), ..claim.clone() }), None);
        assert_eq!(contents_of(&file.replace("old", "new")).copy_of(&claim), None);
        assert_eq!(contents_of(&file.replace(MARKER_FIELD, "other")).copy_of(&claim), None);
    }
}
