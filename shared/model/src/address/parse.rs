//! Reading addresses, from text and from traversals in a configuration.

use std::str::FromStr;

use hectare_lang::{Traversal, TraversalStep};
use hectare_value::Str;

use super::{Address, ConfigResource, InstanceAddr, Key, Mode, ModuleInstance, ModuleStep, ResourceName};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AddressError(pub &'static str);

/// A name and the key that follows it.
type Part = (Str, Key);

const BAD_KEY: AddressError = AddressError("an instance key must be a whole number or a quoted string, in brackets");
const STRAY_KEY: AddressError = AddressError("only the name of a module or of a resource can be followed by a key");

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Address, AddressError> {
        assemble(&split(text.trim())?)
    }
}

impl Address {
    pub fn from_traversal(traversal: &Traversal) -> Result<Address, AddressError> {
        let mut parts = vec![(traversal.root.clone(), Key::None)];
        for step in traversal.steps.iter() {
            match (step, parts.last_mut()) {
                (TraversalStep::Attr(name), _) => parts.push((name.clone(), Key::None)),
                (TraversalStep::Index(value), Some((_, key @ Key::None))) => {
                    *key = Key::from_value(value).ok_or(BAD_KEY)?
                }
                _ => return Err(STRAY_KEY),
            }
        }
        assemble(&parts)
    }
}

impl FromStr for InstanceAddr {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<InstanceAddr, AddressError> {
        text.parse::<Address>()?.to_instance().ok_or(AddressError("a resource is needed here, not a module"))
    }
}

impl FromStr for ConfigResource {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<ConfigResource, AddressError> {
        Ok(text.parse::<InstanceAddr>()?.config())
    }
}

impl FromStr for ModuleInstance {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<ModuleInstance, AddressError> {
        if text.is_empty() {
            return Ok(ModuleInstance::default());
        }
        match text.parse()? {
            Address { module, resource: None, .. } => Ok(module),
            _ => Err(AddressError("a module is needed here, not a resource")),
        }
    }
}

impl FromStr for Key {
    type Err = AddressError;

    /// Reads what `Display` writes: nothing, `[0]` or `["a"]`.
    fn from_str(text: &str) -> Result<Key, AddressError> {
        match read_key(text)? {
            (key, "") => Ok(key),
            _ => Err(BAD_KEY),
        }
    }
}

fn assemble(mut parts: &[Part]) -> Result<Address, AddressError> {
    let mut steps = Vec::new();
    while let [(word, Key::None), (name, key), rest @ ..] = parts
        && word == "module"
    {
        steps.push(ModuleStep { name: name.clone(), key: key.clone() });
        parts = rest;
    }
    let module = ModuleInstance(steps.into());
    let Some(((name, key), before)) = parts.split_last() else {
        return Ok(Address { module, resource: None, key: Key::None });
    };
    if before.iter().any(|(_, key)| *key != Key::None) {
        return Err(STRAY_KEY);
    }
    let extra = AddressError("nothing may follow the resource's name and key");
    let (mode, type_name) = match before {
        [(type_name, _)] if !matches!(type_name.as_str(), "data" | "ephemeral" | "resource") => {
            (Mode::Managed, type_name)
        }
        [(word, _), (type_name, _)] => (Mode::from_prefix(word).ok_or(extra)?, type_name),
        [] | [_] => return Err(AddressError("a resource needs both a type and a name")),
        _ => return Err(extra),
    };
    if before.len() == 1
        && matches!(type_name.as_str(), "count" | "each" | "local" | "path" | "self" | "terraform" | "var")
    {
        return Err(AddressError("this names neither a resource nor a module"));
    }
    let resource = ResourceName { mode, type_name: type_name.clone(), name: name.clone() };
    Ok(Address { module, resource: Some(resource), key: key.clone() })
}

fn split(mut text: &str) -> Result<Vec<Part>, AddressError> {
    let mut parts = Vec::with_capacity(4);
    loop {
        let end = text.find(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_' && c != '-');
        let (name, rest) = text.split_at(end.unwrap_or(text.len()));
        if name.is_empty() || name.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            return Err(AddressError("a name must start with a letter or an underscore"));
        }
        let (key, rest) = read_key(rest)?;
        parts.push((Str::new(name), key));
        if rest.is_empty() {
            return Ok(parts);
        }
        text = rest.strip_prefix('.').ok_or(AddressError("names must be separated by dots"))?;
    }
}

fn read_key(text: &str) -> Result<(Key, &str), AddressError> {
    let Some(inner) = text.strip_prefix('[').map(str::trim_start) else { return Ok((Key::None, text)) };
    let (key, rest) = match inner.strip_prefix('"') {
        Some(quoted) => unquote(quoted).map(|(text, rest)| (Key::Str(text.into()), rest)).ok_or(BAD_KEY)?,
        None => {
            let (digits, rest) = inner.split_at(inner.find(|c: char| !c.is_ascii_digit()).ok_or(BAD_KEY)?);
            (Key::Int(digits.parse().map_err(|_| BAD_KEY)?), rest)
        }
    };
    Ok((key, rest.trim_start().strip_prefix(']').ok_or(BAD_KEY)?))
}

/// The text up to the closing quote, and what follows that.
fn unquote(quoted: &str) -> Option<(String, &str)> {
    let mut text = String::new();
    let mut chars = quoted.chars();
    loop {
        match chars.next()? {
            '"' => return Some((text, chars.as_str())),
            '\\' => text.push(match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                c @ ('"' | '\\') => c,
                c @ ('u' | 'U') => {
                    let digits: String = chars.by_ref().take(if c == 'u' { 4 } else { 8 }).collect();
                    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
                }
                _ => return None,
            }),
            c @ ('$' | '%') if chars.as_str().strip_prefix(c).is_some_and(|rest| rest.starts_with('{')) => {
                text.push(c);
                chars.next();
            }
            c => text.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_back_as_they_are_written() {
        for text in [
            "a.b",
            "data.a.b[3]",
            "module.m",
            r#"module.m["k"].module.n[0].ephemeral.a.b["q\"\\\n$${x}%%{y}$é\u00a0"]"#,
            "action.a.b",
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in ["", "a", "data.a", "a.b.c", "a[0].b", "a.b[", "a.b[x]", "a.b[0][1]", "module", "var.x", "a.b[\"x]"]
        {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_last_step_without_a_key_contains_every_instance() {
        let contains = |outer: &str, inner: &str| outer.parse::<Address>().unwrap().contains(&inner.parse().unwrap());
        assert!(contains("module.m", "module.m[1].module.n.a.b"));
        assert!(contains("a.b", "a.b[2]"));
        assert!(!contains("module.m[0]", "module.m[1].a.b"));
        assert!(!contains("a.b", "module.m.a.b"));
    }
}
