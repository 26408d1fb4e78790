//! The names of modules, resources and their instances. They sort in the order in which the peers list them.

mod parse;

use std::cmp::Ordering;
use std::fmt::{self, Display, Formatter, Write};
use std::sync::Arc;

use hectare_value::{Str, Value};
use serde::{Deserialize, Serialize};

pub use parse::AddressError;

/// One instance of a resource: `module.a[0].aws_vpc.main["x"]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InstanceAddr {
    pub module: ModuleInstance,
    pub resource: ResourceName,
    pub key: Key,
}

/// All instances of a resource in one module instance: `module.a[0].aws_vpc.main`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResourceAddr {
    pub module: ModuleInstance,
    pub resource: ResourceName,
}

/// A resource block, over all instances of its module: `module.a.aws_vpc.main`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConfigResource {
    pub module: ModulePath,
    pub resource: ResourceName,
}

/// A resource as its own module names it: `data.aws_ami.base`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResourceName {
    pub mode: Mode,
    pub type_name: Str,
    pub name: Str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    Data,
    Managed,
    Ephemeral,
    Action,
    List,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    #[default]
    None,
    Int(i64),
    Str(Str),
    /// Stands for all instances of a block whose keys are not known yet: `[*]`.
    Unknown,
}

/// `module.a.module.b`; empty for the root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ModulePath(pub Arc<[Str]>);

/// `module.a[0].module.b`; empty for the root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModuleInstance(pub Arc<[ModuleStep]>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ModuleStep {
    pub name: Str,
    pub key: Key,
}

/// What a user may name in `-target`, `moved` or `state rm`: a module, a resource, or an instance of either.
/// A last step without a key stands for all instances.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub module: ModuleInstance,
    pub resource: Option<ResourceName>,
    pub key: Key,
}

/// Eight hex digits that tell the deposed objects of one instance apart.
pub type DeposedKey = Str;

impl InstanceAddr {
    pub fn resource_addr(&self) -> ResourceAddr {
        ResourceAddr { module: self.module.clone(), resource: self.resource.clone() }
    }

    pub fn config(&self) -> ConfigResource {
        ConfigResource { module: self.module.path(), resource: self.resource.clone() }
    }
}

impl ResourceAddr {
    pub fn instance(&self, key: Key) -> InstanceAddr {
        InstanceAddr { module: self.module.clone(), resource: self.resource.clone(), key }
    }

    pub fn config(&self) -> ConfigResource {
        ConfigResource { module: self.module.path(), resource: self.resource.clone() }
    }
}

impl Mode {
    /// The word in state files and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Mode::Managed => "managed",
            Mode::Data => "data",
            Mode::Ephemeral => "ephemeral",
            Mode::Action => "action",
            Mode::List => "list",
        }
    }

    /// The word that opens a block of this mode.
    pub fn keyword(self) -> &'static str {
        if self == Mode::Managed { "resource" } else { self.as_str() }
    }

    /// The mode that a reference starting with `word` has.
    pub fn from_prefix(word: &str) -> Option<Mode> {
        [Mode::Data, Mode::Ephemeral, Mode::Action, Mode::List, Mode::Managed].into_iter().find(|m| m.keyword() == word)
    }
}

impl Key {
    /// The key that a known string or whole number stands for.
    pub fn from_value(value: &Value) -> Option<Key> {
        match value {
            Value::String(text) => Some(Key::Str(text.clone())),
            Value::Number(number) => number.to_i64().map(Key::Int),
            _ => None,
        }
    }

    pub fn to_value(&self) -> Value {
        match self {
            Key::None => Value::null(),
            Key::Int(index) => Value::int(*index),
            Key::Str(text) => Value::String(text.clone()),
            Key::Unknown => Value::dynamic(),
        }
    }
}

impl ModulePath {
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn child(&self, name: Str) -> ModulePath {
        ModulePath(self.0.iter().cloned().chain([name]).collect())
    }
}

impl ModuleInstance {
    /// As a test names a module: any step without a key stands for all instances.
    pub fn is_override_of(&self, instance: &ModuleInstance) -> bool {
        let fits = |(own, other): (&ModuleStep, &ModuleStep)| {
            own.name == other.name && (own.key == Key::None || own.key == other.key)
        };
        self.0.len() == instance.0.len() && self.0.iter().zip(instance.0.iter()).all(fits)
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn child(&self, name: Str, key: Key) -> ModuleInstance {
        ModuleInstance(self.0.iter().cloned().chain([ModuleStep { name, key }]).collect())
    }

    /// The root first, and this one last.
    pub fn with_ancestors(&self) -> impl Iterator<Item = ModuleInstance> {
        (0..=self.0.len()).map(|depth| ModuleInstance(self.0[..depth].into()))
    }

    /// The innermost module instance around this one, or this one itself, that also holds the module at `path`.
    pub fn as_far_as(&self, path: &ModulePath) -> ModuleInstance {
        let depth = self.0.iter().zip(path.0.iter()).take_while(|(step, name)| step.name == **name).count();
        if depth == self.0.len() { self.clone() } else { ModuleInstance(self.0[..depth].into()) }
    }

    /// `inner`, which is relative to this module instance, as seen from the root.
    pub fn join(&self, inner: &ModuleInstance) -> ModuleInstance {
        ModuleInstance(self.0.iter().chain(inner.0.iter()).cloned().collect())
    }

    pub fn path(&self) -> ModulePath {
        if self.is_root() {
            return ModulePath::default();
        }
        ModulePath(self.0.iter().map(|step| step.name.clone()).collect())
    }

    pub fn has_keys(&self) -> bool {
        self.0.iter().any(|step| step.key != Key::None)
    }
}

impl Ord for ModuleInstance {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Ordering::Equal;
        }
        self.0.len().cmp(&other.0.len()).then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for ModuleInstance {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Address {
    pub fn contains(&self, instance: &InstanceAddr) -> bool {
        match &self.resource {
            None => self.contains_module(&instance.module),
            Some(resource) => {
                *resource == instance.resource
                    && self.module == instance.module
                    && (self.key == Key::None || self.key == instance.key)
            }
        }
    }

    /// Whether `module` is, or lies within, the module that this names.
    pub fn contains_module(&self, module: &ModuleInstance) -> bool {
        let Some((last, outer)) = self.module.0.split_last() else { return self.resource.is_none() };
        self.resource.is_none()
            && module.0.starts_with(outer)
            && module
                .0
                .get(outer.len())
                .is_some_and(|step| step.name == last.name && (last.key == Key::None || last.key == step.key))
    }

    /// As a test names a resource: any step without a key stands for all instances.
    pub fn is_override_of(&self, instance: &InstanceAddr) -> bool {
        self.resource.as_ref() == Some(&instance.resource)
            && self.module.is_override_of(&instance.module)
            && (self.key == Key::None || self.key == instance.key)
    }

    pub fn to_instance(&self) -> Option<InstanceAddr> {
        Some(InstanceAddr { module: self.module.clone(), resource: self.resource.clone()?, key: self.key.clone() })
    }

    /// This address, written inside `module`, as seen from the root.
    pub fn within(&self, module: &ModuleInstance) -> Address {
        Address { module: module.join(&self.module), ..self.clone() }
    }
}

impl From<InstanceAddr> for Address {
    fn from(instance: InstanceAddr) -> Address {
        Address { module: instance.module, resource: Some(instance.resource), key: instance.key }
    }
}

impl Display for InstanceAddr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}{}{}{}", self.module, dot(&self.module.0), self.resource, self.key)
    }
}

impl Display for ResourceAddr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}{}{}", self.module, dot(&self.module.0), self.resource)
    }
}

impl Display for ConfigResource {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}{}{}", self.module, dot(&self.module.0), self.resource)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.to_instance() {
            Some(instance) => instance.fmt(f),
            None => self.module.fmt(f),
        }
    }
}

impl Display for ResourceName {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.mode != Mode::Managed {
            write!(f, "{}.", self.mode.as_str())?;
        }
        write!(f, "{}.{}", self.type_name, self.name)
    }
}

impl Display for ModulePath {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, name)| write!(f, "{}module.{name}", dot(&self.0[..at])))
    }
}

impl Display for ModuleInstance {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut steps = self.0.iter().enumerate();
        steps.try_for_each(|(at, step)| write!(f, "{}module.{}{}", dot(&self.0[..at]), step.name, step.key))
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Key::None => Ok(()),
            Key::Int(index) => write!(f, "[{index}]"),
            Key::Str(text) => write!(f, "[{}]", Quoted(text)),
            Key::Unknown => f.write_str("[*]"),
        }
    }
}

fn dot<T>(before: &[T]) -> &'static str {
    if before.is_empty() { "" } else { "." }
}

/// Text as an HCL string literal.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_char('"')?;
        let mut chars = self.0.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '\n' => f.write_str("\\n")?,
                '\r' => f.write_str("\\r")?,
                '\t' => f.write_str("\\t")?,
                '"' | '\\' => write!(f, "\\{c}")?,
                '$' | '%' if chars.peek() == Some(&'{') => write!(f, "{c}{c}")?,
                _ if is_printable(c) => f.write_char(c)?,
                '\0'..='\u{ffff}' => write!(f, "\\u{:04x}", u32::from(c))?,
                _ => write!(f, "\\U{:08x}", u32::from(c))?,
            }
        }
        f.write_char('"')
    }
}

fn is_printable(c: char) -> bool {
    if c.is_ascii() {
        return !c.is_ascii_control();
    }
    // Away from the start of a string, Rust escapes exactly the characters that are not printable.
    String::from_iter([' ', c]).escape_debug().count() == 2
}
