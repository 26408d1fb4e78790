//! The difference between two values: `compare` finds it, and `print` lays it out.

mod align;
mod compare;
mod print;
mod strings;
#[cfg(test)]
mod tests;

use hectare_value::Value;

pub use compare::{of_block, of_untyped, restrict};
pub use print::{Printer, Symbol};

pub struct Diff<'a> {
    pub edit: Edit,
    forces_replacement: bool,
    shape: Shape<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Keep,
    Add,
    Change,
    Remove,
}

enum Shape<'a> {
    /// Strings, numbers, booleans and nulls, without marks.
    Leaf {
        before: Option<&'a Value>,
        after: Option<&'a Value>,
    },
    /// With the removal of what was there before.
    Unknown(Option<Box<Diff<'a>>>),
    /// A value of one kind makes way for one of another.
    Swap(Box<[Diff<'a>; 2]>),
    Sensitive(Secrecy),
    WriteOnly {
        sensitive: bool,
    },
    Entries(Keyed, Vec<(&'a str, Diff<'a>)>),
    Elements(Listed, Vec<Diff<'a>>),
    Block {
        attributes: Vec<(&'a str, Diff<'a>)>,
        blocks: Vec<Nested<'a>>,
    },
    SensitiveBlock(Secrecy),
    UnknownBlocks,
}

#[derive(Clone, Copy)]
struct Secrecy {
    before: bool,
    after: bool,
    same_value: bool,
}

/// The `Nested` kinds are attributes whose parts have schemas of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keyed {
    Object,
    Map,
    NestedObject,
    NestedMap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Listed {
    List,
    Set,
    NestedList,
    NestedSet,
}

struct Nested<'a> {
    kind: &'a str,
    label: Option<&'a str>,
    diff: Diff<'a>,
}
