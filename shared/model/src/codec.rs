//! The one place that knows bincode. Whoever stores these bytes wraps them in an envelope with a format version.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// No length inside a damaged message can make the decoder ask for more memory than this.
const LARGEST: usize = 1 << 34;

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("cannot encode: {0}")]
    Encode(#[from] bincode::error::EncodeError),
    #[error("cannot decode: {0}")]
    Decode(#[from] bincode::error::DecodeError),
    #[error("cannot decode: {0} bytes are left over")]
    Trailing(usize),
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, CodecError> {
    Ok(bincode::serde::encode_to_vec(value, bincode::config::standard())?)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    let config = bincode::config::standard().with_limit::<LARGEST>();
    let (value, used) = bincode::serde::borrow_decode_from_slice(bytes, config)?;
    if used < bytes.len() { Err(CodecError::Trailing(bytes.len() - used)) } else { Ok(value) }
}
