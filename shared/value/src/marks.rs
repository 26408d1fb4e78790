//! Marks, which say that a value is sensitive or ephemeral and follow it through every computation.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Path, PathStep, Value};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Marks(u8);

impl Marks {
    pub const NONE: Marks = Marks(0);
    pub const SENSITIVE: Marks = Marks(1);
    pub const EPHEMERAL: Marks = Marks(2);
    /// Shows which values are computed from certain others. It is in no value that is planned, sent or stored.
    pub const TRACED: Marks = Marks(4);
    pub const ALL: Marks = Marks(7);

    pub fn is_empty(self) -> bool {
        self == Marks::NONE
    }

    /// Whether all of `other` are here.
    pub fn contains(self, other: Marks) -> bool {
        self & other == other
    }

    pub fn intersects(self, other: Marks) -> bool {
        !(self & other).is_empty()
    }

    pub fn without(self, other: Marks) -> Marks {
        Marks(self.0 & !other.0)
    }
}

impl Value {
    /// The marks on the value itself, leaving out those inside it.
    pub fn marks(&self) -> Marks {
        self.unmark().1
    }

    /// The marks on the value or anywhere inside it.
    pub fn deep_marks(&self) -> Marks {
        self.summary().marks
    }

    pub fn contains_marks(&self) -> bool {
        !self.deep_marks().is_empty()
    }

    /// The value with `marks` added to those it has.
    pub fn with_marks(&self, marks: Marks) -> Value {
        match self {
            _ if marks.is_empty() => self.clone(),
            Value::Marked(present, inner) => Value::Marked(*present | marks, inner.clone()),
            _ => Value::Marked(marks, Arc::new(self.clone())),
        }
    }

    pub fn unmark(&self) -> (&Value, Marks) {
        if let Value::Marked(marks, inner) = self { (inner, *marks) } else { (self, Marks::NONE) }
    }

    pub fn unmark_deep(&self) -> Value {
        self.without_marks_deep(Marks::ALL)
    }

    /// The value with `unwanted` removed at every depth.
    pub fn without_marks_deep(&self, unwanted: Marks) -> Value {
        if !self.deep_marks().intersects(unwanted) {
            return self.clone();
        }
        let (bare, marks) = self.unmark();
        if !bare.deep_marks().intersects(unwanted) {
            return bare.with_marks(marks.without(unwanted));
        }
        bare.map_children(|child| child.without_marks_deep(unwanted)).with_marks(marks.without(unwanted))
    }

    /// Where any of `wanted` are found, outer values first.
    pub fn marked_paths(&self, wanted: Marks) -> Vec<Path> {
        let mut found = Vec::new();
        collect_paths(self, wanted, &mut Vec::new(), &mut found);
        found
    }

    /// The value with `marks` added at each of `paths`. Paths that lead nowhere are ignored.
    pub fn mark_paths(&self, paths: &[Path], marks: Marks) -> Value {
        if paths.is_empty() {
            return self.clone();
        }
        mark(self, &paths.iter().map(|path| path.0.as_slice()).collect::<Vec<_>>(), marks)
    }
}

fn collect_paths(value: &Value, wanted: Marks, here: &mut Vec<PathStep>, found: &mut Vec<Path>) {
    let (bare, marks) = value.unmark();
    if marks.intersects(wanted) {
        found.push(Path(here.clone()));
    }
    if !bare.deep_marks().intersects(wanted) {
        return;
    }
    for (index, child) in bare.children().iter().enumerate().filter(|(_, child)| child.deep_marks().intersects(wanted))
    {
        here.push(bare.step_to(index));
        collect_paths(child, wanted, here, found);
        here.pop();
    }
}

fn mark(value: &Value, paths: &[&[PathStep]], marks: Marks) -> Value {
    let (bare, mut own) = value.unmark();
    let mut below: BTreeMap<usize, Vec<&[PathStep]>> = BTreeMap::new();
    for path in paths {
        match path.split_first() {
            None => own |= marks,
            Some((step, rest)) => {
                bare.position_of(step).into_iter().for_each(|at| below.entry(at).or_default().push(rest))
            }
        }
    }
    if below.is_empty() {
        return bare.with_marks(own);
    }
    let mut children = bare.children().to_vec();
    for (index, paths) in below {
        children[index] = mark(&children[index], &paths, marks);
    }
    bare.with_children(children).with_marks(own)
}

impl BitOr for Marks {
    type Output = Marks;

    fn bitor(self, other: Marks) -> Marks {
        Marks(self.0 | other.0)
    }
}

impl BitOrAssign for Marks {
    fn bitor_assign(&mut self, other: Marks) {
        self.0 |= other.0;
    }
}

impl BitAnd for Marks {
    type Output = Marks;

    fn bitand(self, other: Marks) -> Marks {
        Marks(self.0 & other.0)
    }
}

impl FromIterator<Marks> for Marks {
    fn from_iter<I: IntoIterator<Item = Marks>>(all: I) -> Marks {
        all.into_iter().fold(Marks::NONE, Marks::bitor)
    }
}

impl fmt::Debug for Marks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Marks::NONE => "unmarked",
            Marks::SENSITIVE => "sensitive",
            Marks::EPHEMERAL => "ephemeral",
            _ => "sensitive, ephemeral",
        })
    }
}
