//! Sorts the elements of two sets into groups that may answer to each other, so that not every pair has to be tried.

use std::hash::{Hash, Hasher};

use hectare_value::Value;
use rustc_hash::{FxHashMap, FxHasher};

/// With no more elements than this on one side, trying every pair is quicker.
const FEW: usize = 8;

/// The parts of an element that its partner must have too.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Mask {
    Nothing,
    Whole,
    /// So many bytes at the start of a string.
    Prefix(usize),
    /// A mask for each value directly inside.
    Parts(Vec<Mask>),
}

/// Positions in both sets, in order.
#[derive(Default)]
pub(super) struct Group {
    pub patterns: Vec<usize>,
    pub others: Vec<usize>,
}

/// Each pattern is in one group, with all others that agree with it under its mask. Most patterns have the same mask.
pub(super) fn groups(patterns: &[Value], others: &[Value], mask_of: impl Fn(&Value) -> Mask) -> Vec<Group> {
    if patterns.len().min(others.len()) <= FEW {
        return vec![Group { patterns: (0..patterns.len()).collect(), others: (0..others.len()).collect() }];
    }
    let mut by_mask: FxHashMap<Mask, FxHashMap<u64, Group>> = FxHashMap::default();
    for (position, pattern) in patterns.iter().enumerate() {
        let mask = mask_of(pattern);
        let digest = mask.digest(pattern);
        by_mask.entry(mask).or_default().entry(digest).or_default().patterns.push(position);
    }
    for (mask, groups) in &mut by_mask {
        for (position, other) in others.iter().enumerate() {
            groups.entry(mask.digest(other)).and_modify(|group| group.others.push(position));
        }
    }
    by_mask.into_values().flat_map(FxHashMap::into_values).collect()
}

impl Mask {
    fn digest(&self, value: &Value) -> u64 {
        let mut hasher = FxHasher::default();
        self.feed(value, &mut hasher);
        hasher.finish()
    }

    fn feed(&self, value: &Value, hasher: &mut FxHasher) {
        match self {
            Mask::Nothing => {}
            Mask::Whole => value.hash(hasher),
            Mask::Prefix(length) => value.as_str().unwrap_or(&value.range().prefix).get(..*length).hash(hasher),
            Mask::Parts(masks) => masks.iter().zip(value.children()).for_each(|(mask, part)| mask.feed(part, hasher)),
        }
    }
}
