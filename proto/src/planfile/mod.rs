//! The plan file: a checked envelope around the compressed `Plan` message of `schema/plan.proto`.

mod decode;
mod encode;
mod enums;
#[cfg(test)]
mod tests;

mod wire {
    include!(concat!(env!("OUT_DIR"), "/hectare.plan.rs"));
}

use std::io::{self, Read};

use bytes::Bytes;
use hectare_model::Plan;
use prost::Message;
pub use wire::RootPlan;

const MAGIC: &[u8] = b"hectare plan\n";
const FORMAT_VERSION: u32 = 2;
const ROOTS_MAGIC: &[u8] = b"hectare plans\n";
const ROOTS_VERSION: u32 = 1;
const COMPRESSION_LEVEL: i32 = 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanFileError {
    #[error("it is a zip archive, as the plans of Terraform and OpenTofu are; make the plan again with hectare")]
    Foreign,
    #[error("it is not a plan file")]
    NotAPlan,
    #[error("it has format version {0}, and this release of hectare reads versions up to {1}")]
    OtherVersion(u32, u32),
    #[error("it holds the plans of several roots, which only `apply` and `show` take")]
    OfRoots,
    #[error("it is cut short")]
    Truncated,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it unpacks to more than {} MiB", .0 >> 20)]
    TooLarge(u64),
}

pub fn write(plan: &Plan) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::Encoder::new(Vec::new(), COMPRESSION_LEVEL)?;
    encode::plan(plan, &mut compressor)?;
    Ok(enveloped(MAGIC, FORMAT_VERSION, &compressor.finish()?))
}

pub fn write_roots(roots: Vec<RootPlan>) -> Vec<u8> {
    enveloped(ROOTS_MAGIC, ROOTS_VERSION, &wire::RootPlans { roots }.encode_to_vec())
}

/// Gives none for a file of another kind.
pub fn read_roots(bytes: &[u8]) -> Result<Option<Vec<RootPlan>>, PlanFileError> {
    let Some(rest) = bytes.strip_prefix(ROOTS_MAGIC) else { return Ok(None) };
    let roots = wire::RootPlans::decode(body_of(rest, ROOTS_VERSION)?).map_err(damaged)?.roots;
    match roots.iter().flat_map(|root| &root.upstream).all(|position| (*position as usize) < roots.len()) {
        true => Ok(Some(roots)),
        false => Err(damaged("it names a root that it does not hold")),
    }
}

pub fn read(bytes: &[u8]) -> Result<Plan, PlanFileError> {
    read_within(bytes, u64::MAX)
}

/// Refuses a plan that unpacks to `limit` bytes or more.
pub fn read_within(bytes: &[u8], limit: u64) -> Result<Plan, PlanFileError> {
    let mut message = Vec::new();
    let unpacked = zstd::Decoder::with_buffer(checked_body(bytes)?).map_err(damaged)?;
    if unpacked.take(limit).read_to_end(&mut message).map_err(damaged)? as u64 == limit {
        return Err(PlanFileError::TooLarge(limit));
    }
    decode::plan(wire::Plan::decode(Bytes::from(message)).map_err(damaged)?)
}

/// Whether an earlier release wrote it, which cannot read the plans that this one writes.
pub fn is_of_earlier_release(bytes: &[u8]) -> bool {
    let version = bytes.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk());
    version.is_some_and(|version| u32::from_le_bytes(*version) < FORMAT_VERSION)
}

fn enveloped(magic: &[u8], version: u32, body: &[u8]) -> Vec<u8> {
    let length = body.len() as u64;
    [magic, &version.to_le_bytes(), &length.to_le_bytes(), &crc32fast::hash(body).to_le_bytes(), body].concat()
}

/// Whether the file begins as a plan does, of hectare or of a peer.
pub fn is_plan(bytes: &[u8]) -> bool {
    !matches!(checked_body(bytes), Err(PlanFileError::NotAPlan))
}

fn checked_body(bytes: &[u8]) -> Result<&[u8], PlanFileError> {
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| match bytes {
        [b'P', b'K', 3, 4, ..] => PlanFileError::Foreign,
        _ if bytes.starts_with(ROOTS_MAGIC) => PlanFileError::OfRoots,
        [_, ..] if MAGIC.starts_with(bytes) => PlanFileError::Truncated,
        _ => PlanFileError::NotAPlan,
    })?;
    body_of(rest, FORMAT_VERSION)
}

fn body_of(rest: &[u8], newest: u32) -> Result<&[u8], PlanFileError> {
    let (version, rest) = rest.split_first_chunk().ok_or(PlanFileError::Truncated)?;
    if !(1..=newest).contains(&u32::from_le_bytes(*version)) {
        return Err(PlanFileError::OtherVersion(u32::from_le_bytes(*version), newest));
    }
    let (length, rest) = rest.split_first_chunk().ok_or(PlanFileError::Truncated)?;
    let (checksum, body) = rest.split_first_chunk().ok_or(PlanFileError::Truncated)?;
    if (body.len() as u64) < u64::from_le_bytes(*length) {
        return Err(PlanFileError::Truncated);
    }
    if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
        return Err(damaged("its checksum does not match"));
    }
    Ok(body)
}

fn damaged(cause: impl ToString) -> PlanFileError {
    PlanFileError::Damaged(cause.to_string())
}
