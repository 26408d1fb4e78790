//! All that a provider says of itself. A type's schema is decoded when it is first asked for.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use hectare_lang::schema::{Attribute, Block, BlockTraits, NestedBlock, Nesting};
use hectare_model::{Finding, FunctionSchema, IdentitySchema, Mode, Parameter, ProviderSchema, ResourceSchema};
use hectare_proto::provider::{self as proto, Named, StoredSchemas};
use hectare_value::{Str, Type};
use prost::Message;

use crate::Kind;
use crate::process::Protocol;

const MODES: [Mode; 5] = [Mode::Data, Mode::Managed, Mode::Ephemeral, Mode::Action, Mode::List];
const DEEPEST: usize = 100;

pub struct Catalog {
    pub config: Arc<Block>,
    pub meta: Option<Arc<Block>>,
    pub functions: BTreeMap<Str, FunctionSchema>,
    pub capabilities: Capabilities,
    /// By mode.
    decoded: RefCell<[BTreeMap<Str, Arc<Kind>>; MODES.len()]>,
    stored: Option<StoredSchemas>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    pub plans_destroys: bool,
    /// It works without having been asked for its schemas.
    pub schema_call_optional: bool,
    pub moves: bool,
    pub generates_config: bool,
}

impl Catalog {
    /// For a provider that is not a process, and takes no configuration.
    pub fn fixed(kinds: Vec<Kind>, functions: BTreeMap<Str, FunctionSchema>, capabilities: Capabilities) -> Catalog {
        let mut decoded: [BTreeMap<_, _>; MODES.len()] = Default::default();
        for kind in kinds {
            decoded[kind.mode as usize].insert(kind.name.clone(), Arc::new(kind));
        }
        Catalog { config: Arc::default(), meta: None, functions, capabilities, decoded: decoded.into(), stored: None }
    }

    pub(crate) fn decode(stored: StoredSchemas) -> Result<Catalog, Finding> {
        let none = proto::SchemaResponse::default();
        let reader = Reader::of(&stored);
        let schemas = stored.schemas.as_ref().unwrap_or(&none);
        let block = |schema: &proto::Schema| reader.block(schema.block.as_ref()).map(Arc::new).map_err(invalid);
        let functions = schemas.functions.iter().map(|found| Ok((Str::new(&found.name), function(&found.encoded)?)));
        let offered = schemas.server_capabilities.unwrap_or_default();
        Ok(Catalog {
            config: schemas.provider.as_ref().map(block).transpose()?.unwrap_or_default(),
            meta: schemas.provider_meta.as_ref().map(block).transpose()?,
            functions: functions.collect::<Read<_>>().map_err(invalid)?,
            capabilities: Capabilities {
                plans_destroys: offered.plan_destroy,
                schema_call_optional: offered.get_provider_schema_optional,
                moves: offered.move_resource_state,
                generates_config: offered.generate_resource_config,
            },
            decoded: RefCell::default(),
            stored: Some(stored),
        })
    }

    pub fn kind(&self, mode: Mode, name: &str) -> Result<Arc<Kind>, Finding> {
        let missing = || Finding::error("Unknown type", format!("The provider has no such type as {name:?}."));
        self.find(mode, name)?.ok_or_else(missing)
    }

    /// The part that a run needs.
    pub fn select(&self, wanted: &[(Mode, Str)]) -> Result<ProviderSchema, Finding> {
        let mut types = BTreeMap::new();
        for (mode, name) in wanted {
            types.extend(self.find(*mode, name)?.map(|kind| ((*mode, name.clone()), kind.schema.clone())));
        }
        let known_types = if wanted.iter().all(|key| types.contains_key(key)) { Vec::new() } else { self.names() };
        let config = self.config.clone();
        let meta = self.meta.clone();
        let functions = self.functions.clone();
        Ok(ProviderSchema { config, meta, types, functions, known_types })
    }

    pub(crate) fn stored(&self) -> Option<&StoredSchemas> {
        self.stored.as_ref()
    }

    fn find(&self, mode: Mode, name: &str) -> Result<Option<Arc<Kind>>, Finding> {
        if let Some(kind) = self.decoded.borrow()[mode as usize].get(name) {
            return Ok(Some(kind.clone()));
        }
        let Some((stored, encoded)) = self.stored.as_ref().zip(named(self.encoded(mode), name)) else {
            return Ok(None);
        };
        let identity = named(&stored.identities, name).filter(|_| mode == Mode::Managed);
        let schema = Reader::of(stored).resource(mode, encoded, identity);
        let kind =
            Arc::new(Kind::new(mode, name.into(), schema.map_err(|cause| invalid(format!("{name}: {cause}").into()))?));
        self.decoded.borrow_mut()[mode as usize].insert(name.into(), kind.clone());
        Ok(Some(kind))
    }

    fn encoded(&self, mode: Mode) -> &[Named] {
        let Some(schemas) = self.stored.as_ref().and_then(|stored| stored.schemas.as_ref()) else { return &[] };
        match mode {
            Mode::Managed => &schemas.resource_schemas,
            Mode::Data => &schemas.data_source_schemas,
            Mode::Ephemeral => &schemas.ephemeral_resource_schemas,
            Mode::Action => &schemas.action_schemas,
            Mode::List => &schemas.list_resource_schemas,
        }
    }

    fn names(&self) -> Vec<(Mode, Str)> {
        let mut names = std::collections::BTreeSet::new();
        for mode in MODES {
            names.extend(self.encoded(mode).iter().map(|found| (mode, Str::new(&found.name))));
            names.extend(self.decoded.borrow()[mode as usize].keys().map(|name| (mode, name.clone())));
        }
        names.into_iter().collect()
    }
}

type Fault = Box<dyn std::error::Error>;
type Read<T> = Result<T, Fault>;

#[derive(Clone, Copy)]
struct Reader {
    protocol: Protocol,
    depth: usize,
}

impl Reader {
    fn of(stored: &StoredSchemas) -> Reader {
        let protocol = if stored.protocol == Protocol::Five as u32 { Protocol::Five } else { Protocol::Six };
        Reader { protocol, depth: 0 }
    }

    fn resource(self, mode: Mode, encoded: &Bytes, identity: Option<&Bytes>) -> Read<ResourceSchema> {
        let schema = match mode {
            Mode::Action => proto::ActionSchema::decode(encoded.clone())?.schema.unwrap_or_default(),
            _ => proto::Schema::decode(encoded.clone())?,
        };
        let version = schema.version.try_into()?;
        let block = Arc::new(self.block(schema.block.as_ref())?);
        Ok(ResourceSchema { version, block, identity: identity.map(identity_schema).transpose()? })
    }

    fn block(self, block: Option<&proto::Block>) -> Read<Block> {
        let Some(block) = block else { return Ok(Block::default()) };
        let blocks = block.block_types.iter().map(|nested| {
            let inner = NestedBlock::new(nesting(nested.nesting())?, self.block(nested.block.as_ref())?);
            let min_items = nested.min_items.try_into()?;
            let max_items = nested.max_items.try_into()?;
            Ok((Str::new(&nested.type_name), NestedBlock { min_items, max_items, ..inner }))
        });
        let mut read = Block::new(self.attributes(&block.attributes)?, blocks.collect::<Read<Vec<_>>>()?);
        read.traits = BlockTraits { deprecated: block.deprecated, computed: block.computed };
        Ok(read)
    }

    fn attributes(self, encoded: &[Bytes]) -> Read<Vec<(Str, Attribute)>> {
        if self.depth > DEEPEST {
            return Err("attributes are nested too deeply".into());
        }
        encoded.iter().map(|encoded| Reader { depth: self.depth + 1, ..self }.attribute(encoded)).collect()
    }

    fn attribute(self, encoded: &Bytes) -> Read<(Str, Attribute)> {
        let proto::Attribute { name, r#type, required, optional, computed, sensitive, deprecated, .. } =
            proto::Attribute::decode(encoded.clone())?;
        let (write_only, nested) = match self.protocol {
            Protocol::Five => (proto::Traits5::decode(encoded.clone())?.write_only, None),
            Protocol::Six => proto::Traits6::decode(encoded.clone()).map(|more| (more.write_only, more.nested_type))?,
        };
        let typed = match nested {
            Some(nested) => {
                Attribute::with_nested_type(nesting(nested.nesting())?, self.attributes(&nested.attributes)?)
            }
            None => Attribute::new(Type::from_json(&r#type)?),
        };
        Ok((name.into(), Attribute { required, optional, computed, sensitive, write_only, deprecated, ..typed }))
    }
}

fn identity_schema(encoded: &Bytes) -> Read<IdentitySchema> {
    let schema = proto::IdentitySchema::decode(encoded.clone())?;
    let attributes = schema.attributes.iter().map(|found| {
        let attribute = if found.required_for_import { Attribute::required } else { Attribute::optional };
        Ok((Str::new(&found.name), attribute(Type::from_json(&found.r#type)?)))
    });
    let block = Arc::new(Block::new(attributes.collect::<Read<Vec<_>>>()?, []));
    Ok(IdentitySchema { version: schema.version.try_into()?, block })
}

fn function(encoded: &Bytes) -> Read<FunctionSchema> {
    let function = proto::Function::decode(encoded.clone())?;
    let parameter = |found: proto::Parameter| -> Read<Parameter> {
        Ok(Parameter {
            name: found.name.into(),
            ty: Type::from_json(&found.r#type)?,
            allows_null: found.allow_null_value,
            allows_unknown: found.allow_unknown_values,
        })
    };
    Ok(FunctionSchema {
        parameters: function.parameters.into_iter().map(parameter).collect::<Read<_>>()?,
        variadic: function.variadic_parameter.map(parameter).transpose()?,
        returns: Type::from_json(&function.returns.unwrap_or_default().r#type)?,
    })
}

fn nesting(nesting: proto::Nesting) -> Read<Nesting> {
    Ok(match nesting {
        proto::Nesting::Single => Nesting::Single,
        proto::Nesting::Group => Nesting::Group,
        proto::Nesting::List => Nesting::List,
        proto::Nesting::Set => Nesting::Set,
        proto::Nesting::Map => Nesting::Map,
        proto::Nesting::Invalid => return Err("a nesting mode is unknown".into()),
    })
}

fn named<'a>(all: &'a [Named], name: &str) -> Option<&'a Bytes> {
    all.iter().find(|found| found.name == name).map(|found| &found.encoded)
}

fn invalid(cause: Fault) -> Finding {
    Finding::error("Provider has an invalid schema", format!("{cause}."))
}
