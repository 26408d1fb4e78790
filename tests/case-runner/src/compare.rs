//! Compares what the engine gave with a recording, leaving out what carries no meaning.

use std::collections::{BTreeMap, BTreeSet};

use crate::json::Json;

/// Stands in a recording for a value that differed between runs or peers.
pub const ANY: &str = "<any>";
/// Stands in a recording for a member that only some runs or peers had.
pub const MAYBE: &str = "<maybe>";
const PEER_SPECIFIC: &str = "identity_schema_version";

/// The members that hold a user's values, whose order always counts.
const VALUES: [&str; 6] = ["before", "after", "attributes", "value", "constant_value", "default"];
const CHANGES: [&str; 2] = ["resource_changes", "resource_drift"];
/// Lists of objects, and the members by which those are sorted.
const LISTINGS: [&str; 7] =
    ["resources", "instances", "child_modules", "checks", "check_results", "objects", "deferred_changes"];
const NAMES: [&str; 10] =
    ["module", "mode", "type", "name", "index", "index_key", "deposed", "address", "config_addr", "object_addr"];
const SETS: [&str; 6] =
    ["sensitive_attributes", "replace_paths", "relevant_attributes", "dependencies", "depends_on", "references"];

/// Describes each place at which `found` is not what the recording wants.
pub fn differences(wanted: &Json, found: &Json) -> Vec<String> {
    let mut problems = Vec::new();
    collect_differences(wanted, found, "", &mut problems);
    problems
}

fn collect_differences(wanted: &Json, found: &Json, at: &str, problems: &mut Vec<String>) {
    match (wanted, found) {
        _ if wanted == found || wanted.is_text(ANY) || wanted.is_text(MAYBE) => {}
        (Json::Object(wanted), Json::Object(found)) => {
            let absent = Json::from("<absent>");
            let keys: BTreeSet<_> = wanted.keys().chain(found.keys()).filter(|key| *key != PEER_SPECIFIC).collect();
            for key in keys {
                let [wanted, found] = [wanted, found].map(|members| members.get(key).unwrap_or(&absent));
                collect_differences(wanted, found, &format!("{at}.{key}"), problems);
            }
        }
        (Json::List(wanted), Json::List(found)) if wanted.len() == found.len() => {
            for (index, (wanted, found)) in wanted.iter().zip(found).enumerate() {
                collect_differences(wanted, found, &format!("{at}[{index}]"), problems);
            }
        }
        _ => problems.push(format!("{at}: wanted {:.400}, found {:.400}", wanted.to_string(), found.to_string())),
    }
}

/// Sorts the lists whose order carries no meaning, and keys the lists of changes by address.
pub fn unordered(document: Json) -> Json {
    unordered_member("", document)
}

fn unordered_member(key: &str, node: Json) -> Json {
    match node {
        _ if VALUES.contains(&key) => node,
        Json::Object(members) => {
            let member = |(key, value): (String, Json)| {
                let value = if key.starts_with("deposed") { "deposed".into() } else { unordered_member(&key, value) };
                (key, value)
            };
            Json::Object(members.into_iter().map(member).collect())
        }
        Json::List(items) => {
            let mut items: Vec<_> = items.into_iter().map(unordered).collect();
            if CHANGES.contains(&key) {
                return by_address(items);
            } else if LISTINGS.contains(&key) && items.iter().all(|item| matches!(item, Json::Object(_))) {
                items.sort_by_cached_key(|item| {
                    let named = item.get("resource_change").unwrap_or(item);
                    Json::List(NAMES.map(|name| named[name].clone()).into()).to_string()
                });
            } else if SETS.contains(&key) {
                items.sort_by_cached_key(Json::to_string);
            }
            Json::List(items)
        }
        _ => node,
    }
}

/// Several deposed objects of one instance share a name, so each after the first gets one more `'`.
fn by_address(mut changes: Vec<Json>) -> Json {
    changes.sort_by_cached_key(|change| change["change"]["actions"].to_string());
    let mut keyed = BTreeMap::new();
    for change in changes {
        let mut name = change["address"].text().unwrap_or_default().to_owned();
        if change.get("deposed").is_some() {
            name += " deposed";
        }
        while keyed.contains_key(&name) {
            name += "'";
        }
        keyed.insert(name, change);
    }
    Json::Object(keyed)
}
