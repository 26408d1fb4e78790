//! An index of a sequence's elements, for the functions that search it.

use std::collections::HashMap;

use hectare_value::Value;

#[derive(Default)]
pub(crate) struct Positions {
    known: HashMap<Value, Vec<usize>>,
    /// Nulls are equal whatever their types.
    nulls: Vec<usize>,
    /// The elements that are not wholly known.
    pub unknown: Vec<usize>,
}

impl Positions {
    pub fn of(elements: &[Value]) -> Positions {
        let mut positions = Positions::default();
        for (position, element) in elements.iter().enumerate() {
            match element {
                Value::Null(_) => positions.nulls.push(position),
                _ if element.is_wholly_known() => positions.known.entry(element.clone()).or_default().push(position),
                _ => positions.unknown.push(position),
            }
        }
        positions
    }

    /// Where the elements are that certainly equal `wanted`, in order.
    pub fn of_equals(&self, wanted: &Value) -> &[usize] {
        if wanted.is_null() { &self.nulls } else { self.known.get(wanted).map_or(&[], Vec::as_slice) }
    }
}
