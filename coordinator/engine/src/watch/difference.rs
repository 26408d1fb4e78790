//! Tells drift from noise, value by value.

use std::collections::BTreeSet;

use hectare_value::Value;

/// The object that was `found`, with the values of `measure` wherever a plan would change it. So what is ignored, or is
/// the provider's to choose, stays as it was found. A part is sensitive if it is in any of the three.
pub fn without_drift(measure: &Value, found: &Value, planned: &Value) -> Value {
    if !planned.is_known() || is_same(Some(planned), Some(found)) || is_same(Some(measure), Some(found)) {
        return found.clone();
    }
    let marks = measure.marks() | found.marks() | planned.marks();
    let [measure, found, planned] = [measure, found, planned].map(|value| value.unmark().0);
    let has_length = |other: &Value| other.as_seq().is_some() && other.children().len() == found.children().len();
    let expected = match (measure, found) {
        (Value::Object(_), Value::Object(_)) => Value::object(entries(measure, found, planned)),
        (Value::Map(one), Value::Map(other)) if one.element_type() == other.element_type() => {
            Value::map(one.element_type().clone(), entries(measure, found, planned))
        }
        (Value::List(_), Value::List(_)) if has_length(measure) && has_length(planned) => {
            let sides = measure.children().iter().zip(found.children()).zip(planned.children());
            found.with_children(
                sides.map(|((measure, found), planned)| without_drift(measure, found, planned)).collect(),
            )
        }
        _ => measure.clone(),
    };
    expected.with_marks(marks)
}

fn entries(measure: &Value, found: &Value, planned: &Value) -> Vec<(hectare_value::Str, Value)> {
    let names =
        BTreeSet::from_iter([measure, found].into_iter().filter_map(Value::as_entries).flat_map(|it| it.keys()));
    let value = |name: &str| match (measure.get(name), found.get(name), planned.get(name)) {
        (Some(measure), Some(found), Some(planned)) => Some(without_drift(measure, found, planned)),
        (_, found, planned) if is_same(found, planned) => found.cloned(),
        (measure, ..) => measure.cloned(),
    };
    names.into_iter().filter_map(|name| Some((name.clone(), value(name)?))).collect()
}

fn is_same(one: Option<&Value>, other: Option<&Value>) -> bool {
    one.map(Value::unmark_deep) == other.map(Value::unmark_deep)
}

#[cfg(test)]
mod tests {
    use hectare_value::{Marks, Type};

    use super::*;

    /// `?` stands for a value that is not known.
    fn object(size: &str, updated: &str, tags: &[(&str, &str)]) -> Value {
        let text = |text: &str| if text == "?" { Value::unknown(Type::String) } else { Value::string(text) };
        let tags = Value::map(Type::String, tags.iter().map(|(name, value)| ((*name).into(), text(value))));
        Value::object([("size".into(), text(size)), ("updated".into(), text(updated)), ("tags".into(), tags)])
    }

    #[test]
    fn only_what_has_changed_outside_and_would_be_changed_back_is_drift() {
        let stored = object("1", "then", &[("kept", "a"), ("removed", "b"), ("time", "then")]);
        let found = object("1", "now", &[("kept", "x"), ("added", "c"), ("ignored", "d"), ("time", "now")]);
        let planned = object("2", "?", &[("kept", "a"), ("removed", "b"), ("ignored", "d"), ("time", "?")]);
        let expected = object("1", "now", &[("kept", "a"), ("removed", "b"), ("ignored", "d"), ("time", "now")]);
        assert_eq!(without_drift(&stored, &found, &planned), expected);
    }

    #[test]
    fn a_value_that_only_the_plan_calls_sensitive_stays_so() {
        let planned = Value::string("old").with_marks(Marks::SENSITIVE);
        assert_eq!(without_drift(&Value::string("old"), &Value::string("new"), &planned), planned);
    }
}
