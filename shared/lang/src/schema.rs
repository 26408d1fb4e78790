//! What a provider says a block may hold.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use hectare_value::{Path, PathStep, Str, Type, Value, ValueError, convert};
use serde::{Deserialize, Serialize};

/// Build it with [`Block::new`], and do not change it afterwards: its type is cached.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Block {
    pub attributes: BTreeMap<Str, Attribute>,
    pub blocks: BTreeMap<Str, NestedBlock>,
    pub traits: BlockTraits,
    #[serde(skip)]
    implied: OnceLock<Type>,
}

/// Plan files hold these in one byte, of which version 1 uses the lowest bit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
pub struct BlockTraits {
    pub deprecated: bool,
    /// If the configuration has no such nested block, the provider may fill some in.
    pub computed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attribute {
    /// With a nested type, the type that it implies.
    pub ty: Type,
    pub nested: Option<NestedType>,
    pub required: bool,
    pub optional: bool,
    pub computed: bool,
    pub sensitive: bool,
    pub write_only: bool,
    pub deprecated: bool,
}

/// The attributes inside an attribute, which protocol 6 describes one by one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NestedType {
    pub nesting: Nesting,
    /// Holds only attributes.
    pub block: Arc<Block>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NestedBlock {
    pub nesting: Nesting,
    pub block: Arc<Block>,
    pub min_items: usize,
    /// Zero for no limit.
    pub max_items: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Nesting {
    Single,
    /// Like `Single`, but an absent block reads as an empty one.
    Group,
    List,
    Set,
    Map,
}

impl Block {
    pub fn new(
        attributes: impl IntoIterator<Item = (Str, Attribute)>,
        blocks: impl IntoIterator<Item = (Str, NestedBlock)>,
    ) -> Block {
        Block { attributes: attributes.into_iter().collect(), blocks: blocks.into_iter().collect(), ..Block::default() }
    }

    /// The object type of the block's values.
    pub fn implied_type(&self) -> Type {
        let build = || {
            let attributes = self.attributes.iter().map(|(name, attribute)| (name.clone(), attribute.ty.clone()));
            Type::object(attributes.chain(self.blocks.iter().map(|(name, block)| (name.clone(), block.implied_type()))))
        };
        self.implied.get_or_init(build).clone()
    }

    /// The value of the block with nothing in it.
    pub fn empty_value(&self) -> Value {
        let attributes = self.attributes.iter().map(|(name, found)| (name.clone(), Value::Null(found.ty.clone())));
        Value::object(attributes.chain(self.blocks.iter().map(|(name, nested)| (name.clone(), nested.empty_value()))))
    }

    /// The schema inside the nested block or nested attribute of that name.
    pub fn nested(&self, name: &str) -> Option<(Nesting, &Arc<Block>)> {
        match self.attributes.get(name) {
            Some(attribute) => attribute.nested.as_ref().map(|nested| (nested.nesting, &nested.block)),
            None => self.blocks.get(name).map(|nested| (nested.nesting, &nested.block)),
        }
    }

    /// Whether the provider may choose this attribute or nested block where the configuration has null.
    pub fn is_computed(&self, name: &str) -> bool {
        match self.attributes.get(name) {
            Some(attribute) => attribute.computed,
            None => self.blocks.get(name).is_some_and(|nested| nested.block.traits.computed),
        }
    }

    /// Where `value` has an attribute that the schema calls sensitive, null or not.
    pub fn sensitive_paths(&self, value: &Value) -> Vec<Path> {
        let mut found = Vec::new();
        self.find_paths(value, |attribute| attribute.sensitive, &mut Path::default(), &mut found);
        found
    }

    /// The names that lead to each wanted attribute, with `*` for any element of a collection.
    pub fn patterns_of(&self, wanted: fn(&Attribute) -> bool) -> Vec<Vec<Str>> {
        let mut patterns = Vec::new();
        for name in self.attributes.keys().chain(self.blocks.keys()) {
            if self.attributes.get(name).is_some_and(wanted) {
                patterns.push(vec![name.clone()]);
            } else if let Some((nesting, block)) = self.nested(name) {
                let any = (!matches!(nesting, Nesting::Single | Nesting::Group)).then(|| Str::from("*"));
                let within = |rest: Vec<Str>| [name.clone()].into_iter().chain(any.clone()).chain(rest).collect();
                patterns.extend(block.patterns_of(wanted).into_iter().map(within));
            }
        }
        patterns
    }

    /// Where `value` has a write-only attribute, null or not.
    pub fn write_only_paths(&self, value: &Value) -> Vec<Path> {
        let mut found = Vec::new();
        self.find_paths(value, |attribute| attribute.write_only, &mut Path::default(), &mut found);
        found
    }

    /// Makes a value of this block out of an object that may lack attributes and blocks, or have them in other types.
    pub fn coerce(&self, value: &Value) -> Result<Value, ValueError> {
        let (bare, marks) = value.unmark();
        let entries = match bare {
            Value::Object(entries) | Value::Map(entries) => entries,
            _ => return convert(value, &self.implied_type()),
        };
        let is_known = |name: &&Str| self.attributes.contains_key(*name) || self.blocks.contains_key(*name);
        if let Some(stray) = entries.keys().iter().find(|name| !is_known(name)) {
            return Err(ValueError::new(format!("unexpected attribute {stray:?}")));
        }
        let attributes = self.attributes.iter().map(|(name, attribute)| match entries.get(name) {
            Some(given) => (name, attribute.convert(given)),
            None if attribute.required => (name, Err(ValueError::new("a value is required"))),
            None => (name, Ok(Value::Null(attribute.ty.clone()))),
        });
        let blocks = self.blocks.iter().map(|(name, nested)| {
            (name, entries.get(name).map_or_else(|| Ok(nested.empty_value()), |given| nested.coerce(given)))
        });
        let coerced = attributes.chain(blocks).map(|(name, coerced)| match coerced {
            Ok(value) => Ok((name.clone(), value)),
            Err(error) => Err(error.within(PathStep::Attr(name.clone()))),
        });
        Ok(Value::object(coerced.collect::<Result<Vec<_>, _>>()?).with_marks(marks))
    }

    fn find_paths(&self, value: &Value, wanted: fn(&Attribute) -> bool, at: &mut Path, found: &mut Vec<Path>) {
        let value = value.unmark().0;
        if value.is_null() {
            return;
        }
        let attributes = self.attributes.iter().filter(|(_, attribute)| wanted(attribute));
        found.extend(attributes.map(|(name, _)| at.join(PathStep::Attr(name.clone()))));
        let nested = self.attributes.iter().filter(|(_, attribute)| attribute.nested.is_some() && !wanted(attribute));
        for name in nested.map(|(name, _)| name).chain(self.blocks.keys()) {
            let (Some((nesting, block)), Some(inner)) = (self.nested(name), value.get(name)) else { continue };
            at.0.push(PathStep::Attr(name.clone()));
            match nesting {
                Nesting::Single | Nesting::Group => block.find_paths(inner, wanted, at, found),
                _ => {
                    for (step, element) in elements(inner.unmark().0) {
                        at.0.push(step);
                        block.find_paths(element, wanted, at, found);
                        at.0.pop();
                    }
                }
            }
            at.0.pop();
        }
    }
}

impl From<u8> for BlockTraits {
    fn from(bits: u8) -> BlockTraits {
        BlockTraits { deprecated: bits & 1 != 0, computed: bits & 2 != 0 }
    }
}

impl From<BlockTraits> for u8 {
    fn from(traits: BlockTraits) -> u8 {
        u8::from(traits.deprecated) | u8::from(traits.computed) << 1
    }
}

impl Attribute {
    /// With no flag set.
    pub fn new(ty: Type) -> Attribute {
        Attribute {
            ty,
            nested: None,
            required: Default::default(),
            optional: Default::default(),
            computed: Default::default(),
            sensitive: Default::default(),
            write_only: Default::default(),
            deprecated: Default::default(),
        }
    }

    pub fn required(ty: Type) -> Attribute {
        Attribute { required: true, ..Attribute::new(ty) }
    }

    pub fn optional(ty: Type) -> Attribute {
        Attribute { optional: true, ..Attribute::new(ty) }
    }

    pub fn computed(ty: Type) -> Attribute {
        Attribute { computed: true, ..Attribute::new(ty) }
    }

    /// With no flag set.
    pub fn with_nested_type(nesting: Nesting, attributes: impl IntoIterator<Item = (Str, Attribute)>) -> Attribute {
        let block = Arc::new(Block::new(attributes, []));
        let ty = nesting.type_of(block.implied_type());
        Attribute { nested: Some(NestedType { nesting, block }), ..Attribute::new(ty) }
    }

    /// Converts what a configuration gives: inside a nested type, what is not required may be left out.
    pub fn convert(&self, value: &Value) -> Result<Value, ValueError> {
        convert(value, &self.constraint())
    }

    pub(crate) fn constraint(&self) -> Type {
        let Some(NestedType { nesting, block }) = &self.nested else { return self.ty.clone() };
        let types = block.attributes.iter().map(|(name, inner)| (name.clone(), inner.constraint()));
        let optional = block.attributes.iter().filter(|(_, inner)| !inner.required).map(|(name, _)| name.clone());
        nesting.type_of(Type::object_with_optional(types, optional))
    }
}

impl NestedBlock {
    pub fn new(nesting: Nesting, block: Block) -> NestedBlock {
        NestedBlock { nesting, block: Arc::new(block), min_items: 0, max_items: 0 }
    }

    /// Lists and maps of blocks whose types may differ are tuples and objects, so their type is open.
    pub fn implied_type(&self) -> Type {
        if self.is_open() { Type::Dynamic } else { self.nesting.type_of(self.block.implied_type()) }
    }

    pub fn empty_value(&self) -> Value {
        if self.block.traits.computed { Value::Null(self.implied_type()) } else { self.collect(Vec::new()) }
    }

    /// The value of these blocks, each with its label if the nesting is `Map`.
    pub fn collect(&self, mut blocks: Vec<(Str, Value)>) -> Value {
        let element = self.block.implied_type();
        let values = |blocks: Vec<(Str, Value)>| blocks.into_iter().map(|(_, value)| value).collect();
        match self.nesting {
            Nesting::Single => blocks.pop().map_or(Value::Null(element), |(_, value)| value),
            Nesting::Group => blocks.pop().map_or_else(|| self.block.empty_value(), |(_, value)| value),
            Nesting::List if self.is_open() => Value::tuple(values(blocks)),
            Nesting::Map if self.is_open() => Value::object(blocks),
            Nesting::List => Value::list(element, values(blocks)),
            Nesting::Set => Value::set(element, values(blocks)),
            Nesting::Map => Value::map(element, blocks),
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.nesting, Nesting::List | Nesting::Map) && self.block.implied_type().has_dynamic()
    }

    fn coerce(&self, value: &Value) -> Result<Value, ValueError> {
        let (bare, marks) = value.unmark();
        match (self.nesting, bare) {
            (Nesting::Single | Nesting::Group, _) => self.block.coerce(value),
            (Nesting::List | Nesting::Set, Value::List(_) | Value::Set(_) | Value::Tuple(_))
            | (Nesting::Map, Value::Map(_) | Value::Object(_)) => {
                let blocks = elements(bare).map(|(step, element)| {
                    let label = if let PathStep::Key(label) = &step { label.clone() } else { Str::default() };
                    Ok((label, self.block.coerce(element).map_err(|error| error.within(step))?))
                });
                Ok(self.collect(blocks.collect::<Result<_, ValueError>>()?).with_marks(marks))
            }
            _ => convert(value, &self.implied_type()),
        }
    }
}

impl Nesting {
    fn type_of(self, element: Type) -> Type {
        match self {
            Nesting::Single | Nesting::Group => element,
            Nesting::List => Type::list(element),
            Nesting::Set => Type::set(element),
            Nesting::Map => Type::map(element),
        }
    }
}

/// The blocks in a collection, each with the step that leads to it.
fn elements(collection: &Value) -> impl Iterator<Item = (PathStep, &Value)> {
    collection.children().iter().enumerate().map(move |(index, element)| match collection {
        Value::Map(entries) | Value::Object(entries) => (PathStep::Key(entries.keys()[index].clone()), element),
        Value::Set(_) => (PathStep::Element(element.clone()), element),
        _ => (PathStep::Index(index as i64), element),
    })
}
