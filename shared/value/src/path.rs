//! Paths from a value to one inside it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Str, Value, quote};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Path(pub Vec<PathStep>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PathStep {
    /// An attribute of an object.
    Attr(Str),
    /// An element of a map.
    Key(Str),
    /// An element of a list or tuple.
    Index(i64),
    /// An element of a set, which is its own key.
    Element(Value),
}

impl Path {
    /// This path, one step longer.
    pub fn join(&self, step: PathStep) -> Path {
        Path(self.0.iter().cloned().chain([step]).collect())
    }

    pub fn starts_with(&self, prefix: &Path) -> bool {
        self.0.starts_with(&prefix.0)
    }
}

impl Value {
    /// The value at `path`, with the marks of all that holds it. `Attr` and `Key` stand in for each other.
    pub fn at(&self, path: &Path) -> Option<Value> {
        let (mut value, mut marks) = self.unmark();
        for step in &path.0 {
            let (child, child_marks) = value.children()[value.position_of(step)?].unmark();
            value = child;
            marks |= child_marks;
        }
        Some(value.with_marks(marks))
    }

    /// Which of [`Value::children`] `step` leads to.
    pub fn position_of(&self, step: &PathStep) -> Option<usize> {
        match (self, step) {
            (Value::Map(entries) | Value::Object(entries), PathStep::Attr(key) | PathStep::Key(key)) => {
                entries.position(key)
            }
            (Value::List(seq) | Value::Tuple(seq), PathStep::Index(index)) => {
                usize::try_from(*index).ok().filter(|index| *index < seq.len())
            }
            (Value::Set(seq), PathStep::Element(element)) => seq.iter().position(|other| other == element),
            _ => None,
        }
    }

    /// The step that leads to one of [`Value::children`].
    pub fn step_to(&self, index: usize) -> PathStep {
        match self {
            Value::Object(entries) => PathStep::Attr(entries.keys()[index].clone()),
            Value::Map(entries) => PathStep::Key(entries.keys()[index].clone()),
            Value::Set(elements) => PathStep::Element(elements[index].clone()),
            _ => PathStep::Index(index as i64),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|step| step.fmt(f))
    }
}

impl fmt::Display for PathStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PathStep::Attr(name) => write!(f, ".{name}"),
            PathStep::Key(key) | PathStep::Element(Value::String(key)) => write!(f, "[{}]", quote(key)),
            PathStep::Index(index) => write!(f, "[{index}]"),
            PathStep::Element(Value::Number(number)) => write!(f, "[{number}]"),
            PathStep::Element(_) => f.write_str("[...]"),
        }
    }
}
