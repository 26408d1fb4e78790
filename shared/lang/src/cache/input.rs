//! A value as part of a key. Hashing and comparing it take constant time, since its large parts go by their addresses.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use hectare_value::{Entries, Seq, Value};

/// Work on fewer values than this costs about as much as looking for its result.
const LARGE: usize = 64;
/// A constructor such as `[var.large, "x"]` makes a new value each time. So this many levels of a large value are
/// looked into, if they are narrow.
const WRAPPER_LEVELS: usize = 2;
const WRAPPER_WIDTH: usize = 8;

/// Inputs that are equal give the same result in any operation. The reverse does not hold.
pub(super) struct Input(pub Value);

pub(crate) fn is_large(value: &Value) -> bool {
    value.size() >= LARGE
}

impl PartialEq for Input {
    fn eq(&self, other: &Input) -> bool {
        are_alike(&self.0, &other.0, 0)
    }
}

impl Eq for Input {}

impl Hash for Input {
    fn hash<H: Hasher>(&self, state: &mut H) {
        hash(&self.0, 0, state);
    }
}

fn goes_by_address(value: &Value, level: usize) -> bool {
    is_large(value) && (level >= WRAPPER_LEVELS || value.children().len() > WRAPPER_WIDTH)
}

fn are_alike(a: &Value, b: &Value, level: usize) -> bool {
    let (a, a_marks) = a.unmark();
    let (b, b_marks) = b.unmark();
    let is_opened = |value: &Value| value.depth() > 0 && !goes_by_address(value, level);
    let have_alike_children = || a.children().iter().zip(b.children()).all(|(a, b)| are_alike(a, b, level + 1));
    a_marks == b_marks
        && (a.is_same(b) || is_opened(a) && is_opened(b) && have_one_shape(a, b) && have_alike_children())
}

fn have_one_shape(a: &Value, b: &Value) -> bool {
    discriminant(a) == discriminant(b)
        && a.children().len() == b.children().len()
        && a.as_seq().map(Seq::element_type) == b.as_seq().map(Seq::element_type)
        && a.as_entries().map(Entries::element_type) == b.as_entries().map(Entries::element_type)
        && a.as_entries().map(Entries::keys) == b.as_entries().map(Entries::keys)
}

fn hash(value: &Value, level: usize, state: &mut impl Hasher) {
    match value.unmark().0 {
        bare if goes_by_address(bare, level) => bare.children().as_ptr().hash(state),
        bare if bare.depth() == 0 => bare.hash(state),
        bare => {
            bare.as_entries().map(Entries::keys).hash(state);
            bare.children().iter().for_each(|child| hash(child, level + 1, state));
        }
    }
}
