//! Values and types as JSON, in the forms that states, plans and providers use.

mod decode;
mod encode;
mod reader;
mod types;

pub use decode::{decode, decode_implied};
pub use encode::{encode, encode_plain, push_string};
