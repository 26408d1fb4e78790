//! A name with the static steps that follow it.

use std::fmt;

use hectare_value::{Str, Value};

use crate::{Span, syntax};

#[derive(Clone, Debug)]
pub struct Traversal {
    pub root: Str,
    pub steps: Vec<TraversalStep>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TraversalStep {
    Attr(Str),
    /// A literal key: `[0]`, `["a"]`, or the older `.0`.
    Index(Value),
}

impl Traversal {
    /// Reads an address such as `module.a["k"].b.c[0]` from a command line or a state.
    pub fn parse(text: &str) -> Option<Traversal> {
        syntax::parse_embedded_expression(text, Span::default()).ok()?.as_traversal()
    }

    /// The name of the step at `position`, if it is an attribute.
    pub fn attr(&self, position: usize) -> Option<&Str> {
        match self.steps.get(position)? {
            TraversalStep::Attr(name) => Some(name),
            TraversalStep::Index(_) => None,
        }
    }
}

impl fmt::Display for Traversal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.root)?;
        self.steps.iter().try_for_each(|step| write!(out, "{step}"))
    }
}

impl fmt::Display for TraversalStep {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            TraversalStep::Attr(name) => write!(out, ".{name}"),
            TraversalStep::Index(Value::String(key)) => write!(out, "[{}]", hectare_value::quote(key)),
            TraversalStep::Index(Value::Number(index)) => write!(out, "[{index}]"),
            TraversalStep::Index(_) => out.write_str("[...]"),
        }
    }
}
