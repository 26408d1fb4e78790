//! Keeps a compressed argument as it is stored, if only its compression differs.
//!
//! `base64gzip` gives other bytes in OpenTofu 1.13 than in the other releases of the peers. The result is often a
//! machine's user data, where any difference replaces the machine.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_value::Value;

/// How every result of `base64gzip` starts: a header with no name and no time.
const HEADER: &str = "H4sIAAAAAAAA/";
/// The limit on a string that a function makes.
const LONGEST_TEXT: u64 = 256 << 20;

/// The configuration, which may have marks, with the stored bytes wherever both decompress to the same.
pub(crate) fn with_stored_bytes(config: &Value, stored: &Value) -> Option<Value> {
    let (bare, marks) = config.unmark();
    if let Some((new, old)) = bare.as_str().zip(stored.as_str()) {
        let is_alike = new.starts_with(HEADER) && new != old && decompressed(new)? == decompressed(old)?;
        return is_alike.then(|| stored.with_marks(marks));
    }
    let mut children: Option<Vec<Value>> = None;
    for (at, child) in bare.children().iter().enumerate().filter(|(_, child)| may_hold_gzip(child)) {
        // The elements of a set have no keys, so each stored one is tried.
        let candidates = match stored {
            Value::Set(_) => stored.children(),
            _ => stored.position_of(&bare.step_to(at)).map_or(&[][..], |at| &stored.children()[at..=at]),
        };
        if let Some(kept) = candidates.iter().find_map(|old| with_stored_bytes(child, old)) {
            children.get_or_insert_with(|| bare.children().to_vec())[at] = kept;
        }
    }
    children.map(|children| bare.with_children(children).with_marks(marks))
}

fn may_hold_gzip(value: &Value) -> bool {
    let bare = value.unmark().0;
    bare.as_str().is_some_and(|text| text.starts_with(HEADER)) || bare.children().iter().any(may_hold_gzip)
}

fn decompressed(text: &str) -> Option<Vec<u8>> {
    let compressed = BASE64_STANDARD.decode(text).ok().filter(|_| text.starts_with(HEADER))?;
    let mut bytes = Vec::new();
    let length = flate2::read::MultiGzDecoder::new(&compressed[..]).take(LONGEST_TEXT).read_to_end(&mut bytes).ok()?;
    ((length as u64) < LONGEST_TEXT).then_some(bytes)
}
