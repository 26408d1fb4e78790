//! The small fields of a state file. Those that many objects repeat are parsed once and shared.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hectare_value::{Path, PathStep, Str};
use rustc_hash::FxHashMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{ConfigResource, Dependencies, Key, ModuleInstance, Provider, ProviderConfig, State, TERRAFORM_REGISTRY};

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A small JSON object. Once its known fields are taken, the unknown ones are left.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Fields<'a>(#[serde(borrow)] BTreeMap<Text<'a>, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn take_raw(&mut self, name: &'static str) -> Result<&'a str, String> {
        self.0.remove(&Text(name.into())).map(RawValue::get).ok_or_else(|| format!("missing field `{name}`"))
    }

    /// One that is absent counts as null.
    pub fn take<T: Deserialize<'a>>(&mut self, name: &'static str) -> Result<T, String> {
        let raw = self.take_raw(name);
        let parsed = serde_json::from_str(raw.clone().unwrap_or("null"));
        parsed.map_err(|_| raw.err().unwrap_or_else(|| format!("{name:?} has the wrong type")))
    }

    pub fn keep_rest(self, state: &mut State, place: impl FnOnce() -> String) {
        if !self.0.is_empty() {
            let rest = self.0.into_iter().map(|(Text(name), raw)| (name.into(), compact(raw).into()));
            state.unknown_nested_fields.insert(place(), rest.collect());
        }
    }
}

pub fn place_of_output(name: &str) -> String {
    format!("outputs/{name}")
}

#[derive(Default)]
pub struct Interner<'a> {
    modules: FxHashMap<Cow<'a, str>, ModuleInstance>,
    providers: FxHashMap<Cow<'a, str>, (ProviderConfig, Key)>,
    blocks: FxHashMap<Cow<'a, str>, ConfigResource>,
    dependencies: FxHashMap<&'a str, Dependencies>,
    paths: FxHashMap<&'a str, Vec<Path>>,
}

impl<'a> Interner<'a> {
    pub fn module(&mut self, Text(text): Text<'a>) -> Result<ModuleInstance, String> {
        remember(&mut self.modules, text, |text| {
            text.parse().map_err(|error| format!("{text:?} is not the address of a module ({error})"))
        })
    }

    /// With the key of the provider's instance, if it has `for_each`.
    pub fn provider(&mut self, Text(text): Text<'a>) -> Result<(ProviderConfig, Key), String> {
        remember(&mut self.providers, text, |text| {
            provider_instance(text).ok_or_else(|| format!("{text:?} is not the address of a provider configuration"))
        })
    }

    pub fn dependencies(&mut self, raw: &'a RawValue) -> Result<Dependencies, String> {
        remember(&mut self.dependencies, raw.get(), |json| {
            let names: Vec<Text> = serde_json::from_str(json).map_err(|_| "is not a list of strings")?;
            let block = |Text(name)| {
                remember(&mut self.blocks, name, |name| {
                    name.parse().map_err(|error| format!("holds {name:?}, which is not a resource ({error})"))
                })
            };
            let mut blocks = names.into_iter().map(block).collect::<Result<Vec<_>, _>>()?;
            blocks.sort();
            blocks.dedup();
            Ok(blocks.into())
        })
    }

    pub fn paths(&mut self, raw: &'a RawValue) -> Option<Vec<Path>> {
        let parse = |json: &&str| {
            let paths: Vec<Vec<StoredStep>> = serde_json::from_str(json).map_err(drop)?;
            Ok::<_, ()>(paths.into_iter().map(read_path).collect())
        };
        remember(&mut self.paths, raw.get(), parse).ok()
    }
}

fn remember<K: std::hash::Hash + Eq, V: Clone, E>(
    known: &mut FxHashMap<K, V>,
    key: K,
    make: impl FnOnce(&K) -> Result<V, E>,
) -> Result<V, E> {
    if let Some(value) = known.get(&key) {
        return Ok(value.clone());
    }
    let value = make(&key)?;
    known.insert(key, value.clone());
    Ok(value)
}

pub fn provider_instance(text: &str) -> Option<(ProviderConfig, Key)> {
    let Some(source_end) = text.find("\"]") else { return Some((legacy_provider(text)?, Key::None)) };
    let key_start = text[source_end..].find('[').map_or(text.len(), |at| source_end + at);
    let (config, key) = text.split_at(key_start);
    Some((config.parse().ok()?, key.parse().ok()?))
}

/// Terraform 0.12 wrote `module.a.provider.aws.west`, with no source; `-` is the namespace that stands for that.
fn legacy_provider(text: &str) -> Option<ProviderConfig> {
    let (module, rest) = match text.strip_prefix("provider.") {
        Some(rest) => ("", rest),
        None => text.rsplit_once(".provider.")?,
    };
    let (name, alias) = rest.split_once('.').map_or((rest, None), |(name, alias)| (name, Some(alias.into())));
    let provider = match name {
        "terraform" => Provider::builtin(),
        _ => format!("{TERRAFORM_REGISTRY}/-/{name}").parse().ok()?,
    };
    Some(ProviderConfig { module: module.parse::<ModuleInstance>().ok()?.path(), provider, alias })
}

pub fn instance_key(raw: &RawValue) -> Option<Key> {
    match raw.get() {
        json if json.starts_with('"') => serde_json::from_str(json).ok().map(Key::Str),
        digits => digits.parse().ok().map(Key::Int),
    }
}

/// The same JSON without the space between its tokens.
pub fn compact(raw: &RawValue) -> Cow<'_, str> {
    let text = raw.get();
    let bytes = text.as_bytes();
    let mut kept = String::new();
    let mut copied = 0;
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        if byte == b'"' {
            at += 1;
            while let Some(&inner) = bytes.get(at).filter(|&&inner| inner != b'"') {
                at += 1 + usize::from(inner == b'\\');
            }
        } else if byte.is_ascii_whitespace() {
            kept.push_str(&text[copied..at]);
            at += bytes[at..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
            copied = at;
            continue;
        }
        at += 1;
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(kept + &text[copied..]) }
}

/// One step of a path in `sensitive_attributes`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "value", rename_all = "snake_case")]
pub enum StoredStep {
    GetAttr(Str),
    Index(StoredIndex),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "value", rename_all = "snake_case")]
pub enum StoredIndex {
    String(Str),
    Number(i64),
    #[serde(untagged, skip_serializing)]
    Element(IgnoredAny),
}

/// A path into a set ends at the set, whose elements cannot be marked one by one.
pub fn stored_path(path: &Path) -> Vec<StoredStep> {
    let stored = |step: &PathStep| match step {
        PathStep::Attr(name) => Some(StoredStep::GetAttr(name.clone())),
        PathStep::Key(key) => Some(StoredStep::Index(StoredIndex::String(key.clone()))),
        PathStep::Index(index) => Some(StoredStep::Index(StoredIndex::Number(*index))),
        PathStep::Element(_) => None,
    };
    path.0.iter().map_while(stored).collect()
}

fn read_path(steps: Vec<StoredStep>) -> Path {
    let read = |step| match step {
        StoredStep::GetAttr(name) => Some(PathStep::Attr(name)),
        StoredStep::Index(StoredIndex::String(key)) => Some(PathStep::Key(key)),
        StoredStep::Index(StoredIndex::Number(index)) => Some(PathStep::Index(index)),
        StoredStep::Index(StoredIndex::Element(_)) => None,
    };
    Path(steps.into_iter().map_while(read).collect())
}
