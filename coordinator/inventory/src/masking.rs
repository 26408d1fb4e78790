//! Takes the sensitive values out of objects and outputs. Each becomes null.

use std::collections::{HashMap, HashSet};

use hectare_model::{Attributes, Exposed, Mode, ObjectData, OutputState, ResourceName, State};
use hectare_proto::cluster::{Catalog, catalog};
use hectare_value::{Marks, PathStep, Value, json};

const NAMED_STATES: usize = 10;

pub struct Masker<'a> {
    types: HashMap<(&'a str, u64), &'a catalog::Type>,
    /// None if the state has no secret that the built-in provider has handed on.
    exposed: Option<Exposed>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Name(&'a str),
    Position(usize),
    Each,
    /// An element of a set, which the state's JSON does not tell from the others.
    Unplaced,
}

impl<'a> Masker<'a> {
    pub fn new(catalog: &'a Catalog, state: &State) -> Masker<'a> {
        let secrets = state.exposed_secrets();
        Masker {
            types: catalog.types.iter().map(|it| ((it.name.as_str(), it.schema_version), it)).collect(),
            exposed: (!secrets.is_empty()).then(|| Exposed::new(secrets)),
        }
    }

    /// As JSON. There are none unless the object's schema is known, since any of them may be secret.
    pub fn attributes(&self, resource: &ResourceName, data: &ObjectData) -> Option<String> {
        let name = catalog::Type::name_of(resource.mode, &resource.type_name);
        let known = self.types.get(&(name.as_str(), data.schema_version))?;
        let Attributes::Json(text) = &data.attributes else { return None };
        let secrets = secret_paths(resource, data, known);
        if secrets.is_empty() && known.dynamic.is_empty() && self.exposed.is_none() {
            return Some(text.to_string());
        }
        let unwrapped = |value: &Value| wrapped_value(value).unwrap_or(value).clone();
        let mut value = json::decode_implied(text.as_bytes()).ok()?;
        for pattern in &known.dynamic {
            value = replaced(&value, &steps(pattern), &unwrapped);
        }
        for path in secrets {
            value = replaced(&value, &path, &|_| Value::null());
        }
        self.as_json(value)
    }

    pub fn output(&self, output: &OutputState) -> Option<String> {
        self.as_json(Some(output.value.clone()).filter(|_| !output.sensitive)?)
    }

    fn as_json(&self, mut value: Value) -> Option<String> {
        if let Some(exposed) = &self.exposed {
            let [marked] = exposed.hide([&value]);
            value = without_marked(&marked);
        }
        json::encode_plain(&value).ok()
    }
}

/// Whether some objects are indexed without their attributes.
pub fn lacks_schemas(state: &State, catalog: &Catalog) -> bool {
    let known = HashSet::<_>::from_iter(catalog.types.iter().map(|it| (it.name.as_str(), it.schema_version)));
    state.resources.iter().any(|(addr, resource)| {
        let name = catalog::Type::name_of(addr.resource.mode, &addr.resource.type_name);
        let mut objects = resource.instances.values().filter_map(|instance| instance.current.as_ref());
        objects.any(|object| !known.contains(&(name.as_str(), object.data.schema_version)))
    })
}

/// For the states that lack schemas, since a search by an attribute would miss their objects without a word.
pub fn warning_of_schemas(mut states: Vec<String>) -> Option<String> {
    states.sort();
    let others = states.len().saturating_sub(NAMED_STATES);
    states.truncate(NAMED_STATES);
    states.extend((others > 0).then(|| format!("and {others} more")));
    let cause = "Some objects have no attributes and no id here, since it is not known which of those are sensitive.";
    (!states.is_empty()).then(|| format!("{cause} Apply these states, also without changes: {}.", states.join(", ")))
}

fn secret_paths<'a>(resource: &ResourceName, data: &'a ObjectData, known: &'a catalog::Type) -> Vec<Vec<Step<'a>>> {
    let step = |step: &'a PathStep| match step {
        PathStep::Attr(name) | PathStep::Key(name) => Step::Name(name),
        PathStep::Index(position) => usize::try_from(*position).map_or(Step::Unplaced, Step::Position),
        PathStep::Element(_) => Step::Unplaced,
    };
    let mut paths = Vec::from_iter(data.sensitive_paths.iter().map(|path| Vec::from_iter(path.0.iter().map(step))));
    match (resource.mode, resource.type_name.as_str()) {
        (Mode::Managed, "terraform_data") => {
            let copy = |path: &Vec<Step<'a>>| match path[..] {
                [Step::Name("input"), ..] => Some([&[Step::Name("output")], &path[1..]].concat()),
                [Step::Name("store"), ..] => Some(vec![Step::Name("store"), Step::Name("output")]),
                _ => None,
            };
            paths.extend(Vec::from_iter(paths.iter().filter_map(copy)));
        }
        // A state that a peer wrote does not say which of another state's outputs are sensitive.
        (Mode::Data, "terraform_remote_state") => paths.push(vec![Step::Name("outputs")]),
        _ => {}
    }
    paths.extend(known.secrets.iter().map(|pattern| steps(pattern)));
    paths
}

fn steps(pattern: &str) -> Vec<Step<'_>> {
    pattern.split('.').map(|name| if name == "*" { Step::Each } else { Step::Name(name) }).collect()
}

/// A path that does not fit the value's shape stands for all that is below the last step which does.
fn replaced(value: &Value, path: &[Step], change: &dyn Fn(&Value) -> Value) -> Value {
    let Some((step, rest)) = path.split_first().filter(|_| !value.is_null()) else { return change(value) };
    let wanted = match (step, value.as_entries()) {
        (Step::Each, _) if !value.children().is_empty() => None,
        (Step::Each, _) => return value.clone(),
        // Deep in a collection, a value of any type is still beside its type, and no path has a step for that.
        _ if wrapped_value(value).is_some() => return change(value),
        (Step::Name(name), Some(entries)) => Some(entries.keys().iter().position(|key| key == name)),
        (Step::Position(position), None) if value.as_seq().is_some() => Some(Some(*position)),
        _ => return change(value),
    };
    let child = |(position, child): (usize, &Value)| match wanted.is_none_or(|wanted| wanted == Some(position)) {
        true => replaced(child, rest, change),
        false => child.clone(),
    };
    value.with_children(value.children().iter().enumerate().map(child).collect())
}

fn wrapped_value(value: &Value) -> Option<&Value> {
    value.get("value").filter(|_| value.children().len() == 2 && value.get("type").is_some())
}

/// The result has only objects and tuples, since null need not have the type of what it stands for.
fn without_marked(value: &Value) -> Value {
    match value.as_entries() {
        _ if value.marks().contains(Marks::SENSITIVE) => Value::null(),
        _ if !value.contains_marks() => value.clone(),
        Some(entries) => Value::object(entries.iter().map(|(name, child)| (name.clone(), without_marked(child)))),
        None => Value::tuple(value.children().iter().map(without_marked).collect()),
    }
}
