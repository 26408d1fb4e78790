//! A state's file as a store has it: perhaps encrypted, and perhaps empty.

use bytes::Bytes;
use hectare_model::State;
use hectare_model::statefile::{self, StateFileError};

use crate::{Cipher, Decrypted, StoreError};

pub(crate) struct Snapshot {
    pub state: Option<State>,
    pub file: Decrypted,
}

impl Snapshot {
    /// `place` is what to call the file.
    pub fn parse(stored: Bytes, cipher: &Cipher, place: &str) -> Result<Snapshot, StoreError> {
        let cannot = |why: &str| format!("Cannot read {place}: {why}");
        let file = cipher.decrypt(stored).map_err(|error| error.reworded(cannot))?;
        match statefile::read(&file.content) {
            Ok(state) => Ok(Snapshot { state: Some(state), file }),
            Err(StateFileError::Empty) => Ok(Snapshot { state: None, file }),
            Err(error) => Err(StoreError::Unreadable(cannot(&error.to_string()))),
        }
    }
}
