//! YAML as the peers write and read it.

mod decode;
mod encode;

pub(super) use decode::decode;
pub(super) use encode::encode;
