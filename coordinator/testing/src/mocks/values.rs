//! Fills the computed attributes that a configuration leaves open.

use std::cell::OnceCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use hectare_lang::schema::Block;
use hectare_model::contract::{map_members, map_nested};
use hectare_value::{Str, Type, Value, convert};

/// What becomes of an open attribute.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Open {
    /// It is unknown, whatever is given.
    Unknown,
    /// It has the given value, or one that is made up.
    Invent,
    /// It has the given value, or stays null.
    Leave,
}

pub struct Filler {
    /// What made-up strings are derived from, so that a plan and its apply agree on them.
    seed: u64,
    open: Open,
    mistake: OnceCell<String>,
}

impl Filler {
    pub fn new(seed: impl Hash, open: Open) -> Filler {
        Filler { seed: hash(seed), open, mistake: OnceCell::new() }
    }

    /// The configuration has no marks.
    pub fn fill(self, block: &Block, config: &Value, given: &Value) -> Result<Value, String> {
        let value = self.object(block, config, given);
        self.mistake.into_inner().map_or(Ok(value), Err)
    }

    fn object(&self, block: &Block, config: &Value, given: &Value) -> Value {
        map_members(config, |name, member| match (block.attributes.get(name), block.nested(name)) {
            (Some(attribute), _) if attribute.write_only => Value::Null(attribute.ty.clone()),
            (Some(attribute), _) if attribute.computed && member.is_null() => {
                self.attribute(name, &attribute.ty, given.get(name))
            }
            // One object gives the values for all blocks of a type.
            (_, Some((nesting, inner))) => map_nested(nesting, member, |object| {
                self.object(inner, object, given.get(name).unwrap_or(&Value::null()))
            }),
            _ => member.clone(),
        })
    }

    fn attribute(&self, name: &Str, ty: &Type, given: Option<&Value>) -> Value {
        match (self.open, given) {
            (Open::Unknown, _) => Value::unknown(ty.clone()),
            (Open::Invent, None) => self.invent(name, ty),
            (Open::Leave, None) => Value::Null(ty.clone()),
            (_, Some(given)) => convert(&self.complete(given, ty), ty).unwrap_or_else(|error| {
                self.mistake.get_or_init(|| format!("the value given for {name:?} is unsuitable: {error}"));
                Value::Null(ty.clone())
            }),
        }
    }

    /// The given value, with what its objects lack made up, and what they have too much left out.
    fn complete(&self, given: &Value, ty: &Type) -> Value {
        let (bare, marks) = given.unmark();
        let completed = match (ty, bare.as_entries(), bare.as_seq()) {
            (Type::Object(attributes), Some(_), _) => Value::object(attributes.iter().map(|(name, ty)| {
                (name.clone(), bare.get(name).map_or_else(|| self.invent(name, ty), |it| self.complete(it, ty)))
            })),
            (Type::Map(element), Some(entries), _) => {
                Value::object(entries.iter().map(|(key, it)| (key.clone(), self.complete(it, element))))
            }
            (Type::List(element) | Type::Set(element), _, Some(_)) => {
                Value::tuple(bare.children().iter().map(|it| self.complete(it, element)).collect())
            }
            _ => bare.clone(),
        };
        completed.with_marks(marks)
    }

    fn invent(&self, name: &str, ty: &Type) -> Value {
        match ty {
            Type::String => Value::string(format!("m{:07x}", hash((self.seed, name)) >> 36)),
            Type::Number => Value::int(0),
            Type::Bool => Value::Bool(false),
            Type::List(element) => Value::list(Type::clone(element), Vec::new()),
            Type::Set(element) => Value::set(Type::clone(element), Vec::new()),
            Type::Map(element) => Value::map(Type::clone(element), []),
            Type::Object(attributes) => {
                Value::object(attributes.iter().map(|(name, ty)| (name.clone(), self.invent(name, ty))))
            }
            Type::Tuple(_) | Type::Dynamic => Value::Null(ty.clone()),
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
