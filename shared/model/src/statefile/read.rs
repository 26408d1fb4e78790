//! Reading a state file in one pass, without a tree of its JSON.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::{self, Formatter};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_lang::is_identifier;
use hectare_value::{Str, Type, json};
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::checks::read_result;
use super::fields::{Fields, Interner, Text, compact, instance_key, place_of_output};
use super::{FORMAT_VERSION, StateFileError, doubts};
use crate::{
    Attributes, DeposedKey, Identity, InstanceState, Key, Mode, ModuleInstance, Object, ObjectData, OutputState,
    ProviderConfig, ResourceAddr, ResourceName, ResourceState, State,
};

pub fn read(bytes: &[u8]) -> Result<State, StateFileError> {
    let text = as_text(bytes)?;
    let mut reader = serde_json::Deserializer::from_str(text);
    let outcome = reader.deserialize_map(File).and_then(|file| reader.end().map(|()| file));
    match outcome {
        Ok((Some(FORMAT_VERSION), state)) => Ok(state),
        Ok(_) => Err(other_format(text).unwrap_or(StateFileError::Unversioned)),
        Err(error) if error.is_eof() => Err(StateFileError::Truncated { line: error.line() }),
        Err(error) => Err(other_format(text).unwrap_or(StateFileError::Damaged(error.to_string()))),
    }
}

fn as_text(bytes: &[u8]) -> Result<&str, StateFileError> {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] = bytes {
        return Err(StateFileError::Utf16);
    }
    let text = str::from_utf8(bytes).map_err(|error| StateFileError::NotUtf8 {
        line: bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count(),
    })?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().is_empty() { Err(StateFileError::Empty) } else { Ok(text) }
}

/// A file of another format is not damaged, however badly it fits this one.
fn other_format(text: &str) -> Option<StateFileError> {
    #[derive(Deserialize)]
    struct Header {
        version: Option<u64>,
        encrypted_data: Option<IgnoredAny>,
    }
    match serde_json::from_str(text).ok()? {
        Header { encrypted_data: Some(_), .. } => Some(StateFileError::Encrypted),
        Header { version: None, .. } => Some(StateFileError::Unversioned),
        Header { version: Some(FORMAT_VERSION), .. } => None,
        Header { version: Some(version @ ..FORMAT_VERSION), .. } => Some(StateFileError::Older(version)),
        Header { version: Some(version), .. } => Some(StateFileError::Newer(version)),
    }
}

struct File;

impl<'de> Visitor<'de> for File {
    type Value = (Option<u64>, State);

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a state")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut version = None;
        let mut state = State::default();
        let mut interner = Interner::default();
        while let Some(Text(name)) = map.next_key()? {
            match &*name {
                "version" => version = Some(map.next_value()?),
                "terraform_version" => drop(map.next_value::<IgnoredAny>()?),
                "serial" => state.revision.serial = map.next_value()?,
                "lineage" => state.revision.lineage = map.next_value()?,
                "outputs" => {
                    for (name, fields) in map.next_value::<Option<BTreeMap<Str, Fields>>>()?.into_iter().flatten() {
                        read_output(name, fields, &mut state).map_err(A::Error::custom)?;
                    }
                }
                "resources" => map.next_value_seed(Each(Resources(&mut interner, &mut state.resources)))?,
                "check_results" => map.next_value_seed(Each(Checks(&mut state)))?,
                doubts::FIELD => state.doubts = doubts::from_stored(map.next_value()?).map_err(A::Error::custom)?,
                _ => state.unknown_fields.push((name.into(), compact(map.next_value()?).into())),
            }
        }
        Ok((version, state))
    }
}

fn read_output(name: Str, mut fields: Fields, state: &mut State) -> Result<(), String> {
    let ty = Type::from_json(fields.take_raw("type")?.as_bytes())
        .map_err(|error| format!("the output {name:?} has an invalid type ({error})"))?;
    // The cause could quote a sensitive value.
    let value = json::decode(fields.take_raw("value")?.as_bytes(), &ty)
        .map_err(|_| format!("the value of the output {name:?} does not have its type"))?;
    let sensitive = fields.take::<Option<bool>>("sensitive")?.unwrap_or_default();
    fields.keep_rest(state, || place_of_output(&name));
    state.outputs.insert(name, OutputState { value, sensitive });
    Ok(())
}

/// Takes in the objects of a JSON array as they are parsed.
trait Absorb<'de> {
    const ITEM: &'static str;

    fn absorb<A: MapAccess<'de>>(&mut self, item: A) -> Result<(), A::Error>;
}

/// An array of objects, or null.
struct Each<T>(T);

struct Item<'a, T>(&'a mut T);

impl<'de, T: Absorb<'de>> DeserializeSeed<'de> for Each<T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de, T: Absorb<'de>> Visitor<'de> for Each<T> {
    type Value = ();

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "an array with an object for each {}", T::ITEM)
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Item(&mut self.0))?.is_some() {}
        Ok(())
    }
}

impl<'de, T: Absorb<'de>> DeserializeSeed<'de> for Item<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_map(self)
    }
}

impl<'de, T: Absorb<'de>> Visitor<'de> for Item<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "an object for one {}", T::ITEM)
    }

    fn visit_map<A: MapAccess<'de>>(self, item: A) -> Result<(), A::Error> {
        self.0.absorb(item)
    }
}

struct Checks<'a>(&'a mut State);

impl<'de> Absorb<'de> for Checks<'_> {
    const ITEM: &'static str = "check result";

    fn absorb<A: MapAccess<'de>>(&mut self, map: A) -> Result<(), A::Error> {
        read_result(Fields::deserialize(MapAccessDeserializer::new(map))?, self.0).map_err(A::Error::custom)
    }
}

struct Resources<'a, 'de>(&'a mut Interner<'de>, &'a mut BTreeMap<ResourceAddr, ResourceState>);

impl<'de> Absorb<'de> for Resources<'_, 'de> {
    const ITEM: &'static str = "resource";

    fn absorb<A: MapAccess<'de>>(&mut self, mut map: A) -> Result<(), A::Error> {
        let Resources(interner, resources) = self;
        let mut module = ModuleInstance::default();
        let mut mode = None;
        let mut type_name = None;
        let mut name = None;
        let mut provider = None;
        let mut instances = BTreeMap::new();
        let mut unknown_fields = Vec::new();
        while let Some(Text(field)) = map.next_key()? {
            match &*field {
                "module" => module = interner.module(map.next_value()?).map_err(A::Error::custom)?,
                "mode" => mode = Some(read_mode(&map.next_value::<Text>()?.0).map_err(A::Error::custom)?),
                "type" => type_name = Some(identifier(map.next_value()?).map_err(A::Error::custom)?),
                "name" => name = Some(identifier(map.next_value()?).map_err(A::Error::custom)?),
                "provider" => provider = Some(interner.provider(map.next_value()?).map_err(A::Error::custom)?.0),
                "instances" => {
                    map.next_value_seed(Each(Instances { interner, provider: &mut provider, found: &mut instances }))?;
                }
                // Terraform 0.13 wrote down what the keys already say.
                "each" => drop(map.next_value::<IgnoredAny>()?),
                _ => unknown_fields.push((field.into(), compact(map.next_value()?).into())),
            }
        }
        let resource = ResourceName {
            mode: mode.ok_or_else(|| A::Error::missing_field("mode"))?,
            type_name: type_name.ok_or_else(|| A::Error::missing_field("type"))?,
            name: name.ok_or_else(|| A::Error::missing_field("name"))?,
        };
        let provider = provider.ok_or_else(|| A::Error::missing_field("provider"))?;
        match resources.entry(ResourceAddr { module, resource }) {
            Entry::Vacant(entry) => {
                entry.insert(ResourceState { provider, instances: instances.into(), unknown_fields });
            }
            Entry::Occupied(entry) => return Err(A::Error::custom(format!("{} is listed twice", entry.key()))),
        }
        Ok(())
    }
}

fn identifier(text: Str) -> Result<Str, String> {
    if is_identifier(&text) { Ok(text) } else { Err(format!("{text:?} cannot be a resource's type or name")) }
}

fn read_mode(word: &str) -> Result<Mode, String> {
    match word {
        "managed" => Ok(Mode::Managed),
        "data" => Ok(Mode::Data),
        _ => Err(format!("a resource has the unknown mode {word:?}")),
    }
}

struct Instances<'a, 'de> {
    interner: &'a mut Interner<'de>,
    provider: &'a mut Option<ProviderConfig>,
    found: &'a mut BTreeMap<Key, InstanceState>,
}

impl<'de> Absorb<'de> for Instances<'_, 'de> {
    const ITEM: &'static str = "instance";

    fn absorb<A: MapAccess<'de>>(&mut self, mut map: A) -> Result<(), A::Error> {
        let mut fields = InstanceFields::default();
        while let Some(Text(name)) = map.next_key()? {
            let raw = map.next_value()?;
            fields.set(&name, raw, self.interner).map_err(|cause| A::Error::custom(format!("{name:?} {cause}")))?;
        }
        let key = fields.key.clone();
        let deposed = fields.deposed.take();
        let provider = fields.provider.take();
        let object = fields.into_object().ok_or_else(|| A::Error::missing_field("attributes"))?;
        let instance = self.found.entry(key).or_default();
        if instance.object(deposed.as_ref()).is_some() {
            return Err(A::Error::custom("an instance is listed twice"));
        }
        instance.set_object(deposed.as_ref(), Some(Arc::new(object)));
        if let Some((provider, provider_key)) = provider {
            if *self.provider.get_or_insert_with(|| provider.clone()) != provider {
                return Err(A::Error::custom("the instances of one resource have different provider configurations"));
            }
            instance.provider_key = provider_key;
        }
        Ok(())
    }
}

#[derive(Default)]
struct InstanceFields {
    key: Key,
    deposed: Option<DeposedKey>,
    provider: Option<(ProviderConfig, Key)>,
    tainted: bool,
    create_before_destroy: bool,
    schema_version: u64,
    attributes: Option<Attributes>,
    sensitive_paths: Vec<hectare_value::Path>,
    private: Vec<u8>,
    identity: Option<Arc<str>>,
    identity_version: u64,
    dependencies: crate::Dependencies,
    unknown: crate::UnknownFields,
}

impl InstanceFields {
    /// The error completes a sentence that starts with the field's name.
    fn set<'de>(&mut self, name: &str, raw: &'de RawValue, interner: &mut Interner<'de>) -> Result<(), String> {
        if raw.get() == "null" {
            return Ok(());
        }
        match name {
            "index_key" => self.key = instance_key(raw).ok_or("is neither a whole number nor a string")?,
            "deposed" => self.deposed = Some(parse::<Str>(raw, "a string")?).filter(|key| !key.is_empty()),
            "provider" => self.provider = Some(interner.provider(parse(raw, "a string")?)?),
            "status" => match &*parse::<Text>(raw, "a string")?.0 {
                "tainted" => self.tainted = true,
                "" => {}
                _ => return Err("is neither \"tainted\" nor absent".into()),
            },
            "create_before_destroy" => self.create_before_destroy = parse(raw, "true or false")?,
            "schema_version" => self.schema_version = parse(raw, "a whole number")?,
            "attributes" if raw.get().starts_with('{') => self.attributes = Some(Attributes::Json(compact(raw).into())),
            "attributes" => return Err("is not an object".into()),
            "attributes_flat" => {
                let flat = Attributes::Flat(Arc::new(parse(raw, "an object of strings")?));
                self.attributes.get_or_insert(flat);
            }
            "sensitive_attributes" => self.sensitive_paths = interner.paths(raw).ok_or("is not a list of paths")?,
            "private" => {
                self.private =
                    BASE64_STANDARD.decode(&*parse::<Text>(raw, "a string")?.0).map_err(|_| "is not base64")?;
            }
            "identity" => self.identity = Some(compact(raw).into()),
            "identity_schema_version" => self.identity_version = parse(raw, "a whole number")?,
            "dependencies" => self.dependencies = interner.dependencies(raw)?,
            _ => self.unknown.push((name.into(), compact(raw).into())),
        }
        Ok(())
    }

    fn into_object(self) -> Option<Object> {
        let data = ObjectData {
            schema_version: self.schema_version,
            attributes: self.attributes?,
            sensitive_paths: self.sensitive_paths,
            private: self.private.into(),
            identity: self.identity.map(|json| Identity { schema_version: self.identity_version, json }),
        };
        Some(Object {
            data,
            tainted: self.tainted,
            create_before_destroy: self.create_before_destroy,
            dependencies: self.dependencies,
            unknown_fields: self.unknown,
        })
    }
}

fn parse<'de, T: Deserialize<'de>>(raw: &'de RawValue, expected: &str) -> Result<T, String> {
    serde_json::from_str(raw.get()).map_err(|_| format!("is not {expected}"))
}
