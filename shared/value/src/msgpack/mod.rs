//! Values as MessagePack, the form in which providers send and receive them.

mod decode;
mod encode;

pub use decode::decode;
pub use encode::encode;

/// The extension that holds an unknown's refinements. Any other stands for an unknown with none.
const REFINED_UNKNOWN: i8 = 12;

/// The keys of that extension's map.
const IS_NULL: u8 = 1;
const STRING_PREFIX: u8 = 2;
const NUMBER_MIN: u8 = 3;
const NUMBER_MAX: u8 = 4;
const LENGTH_MIN: u8 = 5;
const LENGTH_MAX: u8 = 6;
