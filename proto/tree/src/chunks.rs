//! Contents cut into chunks at places that their bytes decide, so that an edit leaves most chunks as they were.

use std::io::{self, Read};

use bytes::Bytes;
use fastcdc::v2020::{FastCDC, StreamCDC};
use sha2::{Digest, Sha256};

/// With room to spare under etcd's 1.5 MiB for a request.
pub const LARGEST_CHUNK: usize = 768 << 10;
/// How many chunks one request may ask for.
pub const MOST_AT_ONCE: usize = 128;
/// How many hashes one question to the repository's store may hold.
pub const MOST_NAMES: usize = 4096;

const SIZES: (u32, u32, u32) = (64 << 10, 256 << 10, LARGEST_CHUNK as u32);

pub fn hash(chunk: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&Sha256::digest(chunk))
}

pub fn split(contents: &Bytes) -> Vec<Bytes> {
    let cuts = FastCDC::new(contents, SIZES.0, SIZES.1, SIZES.2);
    cuts.map(|cut| contents.slice(cut.offset..cut.offset + cut.length)).collect()
}

pub(crate) fn split_stream(contents: impl Read) -> impl Iterator<Item = io::Result<Bytes>> {
    StreamCDC::new(contents, SIZES.0, SIZES.1, SIZES.2).map(|cut| Ok(cut?.data.into()))
}
