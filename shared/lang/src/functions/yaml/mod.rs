//! YAML as the peers write and read it.

mod decode;
mod encode;
mod events;

pub(super) use decode::decode;
pub(super) use encode::encode;
