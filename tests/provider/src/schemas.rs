//! The provider's types, and their description in either protocol.

use bytes::Bytes;
use hectare_lang::schema::{Attribute, Block, NestedBlock, Nesting};
use hectare_proto::provider as proto;
use hectare_value::{Str, Type};
use prost::Message;

pub const THING_VERSION: i64 = 2;

pub struct Schemas {
    protocol: u32,
    pub provider: Block,
    pub meta: Block,
    pub thing: Block,
    pub identity: Block,
    pub member: Block,
    pub nest: Block,
    pub echo: Block,
    pub lease: Block,
    pub search: Block,
    pub note: Block,
}

impl Schemas {
    pub fn new(protocol: u32) -> Schemas {
        let settings = [
            all(optional(), &["cloud", "account", "fault"]),
            all(Attribute::optional(Type::Number), &["read_ms", "write_ms", "leak_kb", "ballast_mb"]),
            all(Attribute::optional(Type::Bool), &["legacy"]),
            all(Attribute { sensitive: true, ..optional() }, &["token"]),
        ];
        let echo = [
            all(Attribute::optional(Type::Dynamic), &["input"]),
            all(Attribute::computed(Type::Dynamic), &["output"]),
            all(optional(), &["fault", "needs"]),
            all(computed(), &["account"]),
        ];
        let lease = [
            all(required(), &["name"]),
            all(optional(), &["fault", "needs"]),
            all(Attribute::optional(Type::Number), &["renew_ms"]),
            all(Attribute { sensitive: true, ..computed() }, &["token"]),
        ];
        Schemas {
            protocol,
            provider: flat(&settings),
            meta: flat(&[all(optional(), &["module"])]),
            thing: thing(),
            identity: flat(&[all(required(), &["id"]), all(optional(), &["account"])]),
            member: flat(&[all(required(), &["group", "name"]), all(computed(), &["id"])]),
            nest: nest(protocol),
            echo: flat(&echo),
            lease: flat(&lease),
            search: flat(&[all(optional(), &["prefix", "fault"])]),
            note: flat(&[all(required(), &["message"]), all(optional(), &["fault"]), all(write_only(), &["password"])]),
        }
    }

    pub fn managed(&self, type_name: &str) -> &Block {
        match type_name.split_once('_') {
            Some((_, "member")) => &self.member,
            Some((_, "nest")) => &self.nest,
            _ => &self.thing,
        }
    }

    pub fn describe(&self) -> proto::SchemaResponse {
        let plain = |name, block| self.named(name, self.schema(0, block));
        proto::SchemaResponse {
            provider: Some(self.schema(0, &self.provider)),
            provider_meta: Some(self.schema(0, &self.meta)),
            resource_schemas: vec![
                self.named("thing", self.schema(THING_VERSION, &self.thing)),
                plain("member", &self.member),
                plain("nest", &self.nest),
            ],
            data_source_schemas: vec![plain("echo", &self.echo)],
            ephemeral_resource_schemas: vec![plain("lease", &self.lease)],
            list_resource_schemas: vec![plain("thing", &self.search)],
            action_schemas: vec![self.named("note", proto::ActionSchema { schema: Some(self.schema(0, &self.note)) })],
            server_capabilities: Some(proto::ServerCapabilities {
                plan_destroy: true,
                get_provider_schema_optional: self.protocol == 6,
                move_resource_state: true,
                generate_resource_config: self.protocol == 6,
            }),
            ..Default::default()
        }
    }

    pub fn describe_identities(&self) -> proto::IdentitySchemasResponse {
        let attributes = self.identity.attributes.iter().map(|(name, attribute)| proto::IdentityAttribute {
            name: name.to_string(),
            r#type: attribute.ty.to_json().into(),
            required_for_import: attribute.required,
            optional_for_import: attribute.optional,
            description: String::new(),
        });
        let schema = proto::IdentitySchema { version: 1, attributes: attributes.collect() };
        proto::IdentitySchemasResponse { identity_schemas: vec![self.named("thing", schema)], diagnostics: Vec::new() }
    }

    fn named(&self, name: &str, schema: impl Message) -> proto::Named {
        let provider = if self.protocol == 5 { "fake5" } else { "fake" };
        proto::Named { name: format!("{provider}_{name}"), encoded: schema.encode_to_vec().into() }
    }

    fn schema(&self, version: i64, block: &Block) -> proto::Schema {
        proto::Schema { version, block: Some(self.block(block)) }
    }

    fn block(&self, block: &Block) -> proto::Block {
        let blocks = block.blocks.iter().map(|(name, nested)| proto::NestedBlock {
            type_name: name.to_string(),
            block: Some(self.block(&nested.block)),
            nesting: nesting(nested.nesting),
            min_items: nested.min_items as i64,
            max_items: nested.max_items as i64,
        });
        proto::Block { attributes: self.attributes(block), block_types: blocks.collect(), ..Default::default() }
    }

    fn attributes(&self, block: &Block) -> Vec<Bytes> {
        let described = block.attributes.iter().map(|(name, attribute)| {
            let &Attribute { required, optional, computed, sensitive, write_only, deprecated, .. } = attribute;
            let r#type = if attribute.nested.is_some() { Bytes::new() } else { attribute.ty.to_json().into() };
            let name = name.to_string();
            let unsaid = proto::Attribute::default();
            let common =
                proto::Attribute { name, r#type, required, optional, computed, sensitive, deprecated, ..unsaid };
            let nested_type = attribute.nested.as_ref().map(|nested| proto::NestedType {
                attributes: self.attributes(&nested.block),
                nesting: nesting(nested.nesting),
            });
            let traits = match self.protocol {
                5 => proto::Traits5 { write_only, ..Default::default() }.encode_to_vec(),
                _ => proto::Traits6 { nested_type, write_only, ..Default::default() }.encode_to_vec(),
            };
            [common.encode_to_vec(), traits].concat().into()
        });
        described.collect()
    }
}

fn thing() -> Block {
    let attributes = [
        all(required(), &["name"]),
        all(computed(), &["id", "receipt"]),
        all(optional(), &["value", "fault", "needs"]),
        all(Attribute { computed: true, ..Attribute::optional(Type::Number) }, &["size"]),
        all(Attribute::optional(Type::Number), &["read_ms", "write_ms"]),
        all(Attribute::optional(Type::map(Type::String)), &["tags"]),
        all(Attribute { sensitive: true, ..optional() }, &["secret"]),
        all(write_only(), &["password"]),
        all(Attribute { deprecated: true, ..optional() }, &["old"]),
    ];
    let timeouts = flat(&[all(optional(), &["create", "delete"])]);
    Block::new(attributes.concat(), [("timeouts".into(), NestedBlock::new(Nesting::Single, timeouts))])
}

/// A block of every nesting and, in protocol 6, an attribute of every nesting.
fn nest(protocol: u32) -> Block {
    let leaf = [all(optional(), &["key", "note", "zone"]), all(Attribute { computed: true, ..optional() }, &["auto"])]
        .concat();
    let secret = all(Attribute { sensitive: true, ..optional() }, &["secret"]);
    let rich = [leaf.clone(), secret.clone(), all(write_only(), &["password"])].concat();
    let block = |name: &str, nesting, attributes: &Members| {
        (name.into(), NestedBlock::new(nesting, Block::new(attributes.clone(), [])))
    };
    let outer = Block::new(all(required(), &["key"]), [block("inner", Nesting::Set, &leaf)]);
    let blocks = [
        block("single", Nesting::Single, &rich),
        block("group", Nesting::Group, &leaf),
        block("list", Nesting::List, &rich),
        block("set", Nesting::Set, &leaf),
        block("map", Nesting::Map, &rich),
        ("outer".into(), NestedBlock { max_items: 2, ..NestedBlock::new(Nesting::List, outer) }),
    ];
    let mut attributes = [
        all(required(), &["name"]),
        all(computed(), &["id"]),
        all(optional(), &["fault"]),
        all(Attribute::optional(Type::Dynamic), &["any"]),
    ]
    .concat();
    if protocol == 6 {
        let nested = |nesting, members: &Members| Attribute {
            optional: true,
            ..Attribute::with_nested_type(nesting, members.clone())
        };
        attributes.extend([
            ("one".into(), nested(Nesting::Single, &rich)),
            ("many".into(), nested(Nesting::List, &rich)),
            ("bag".into(), nested(Nesting::Set, &leaf)),
            ("vault".into(), nested(Nesting::Set, &[leaf.clone(), secret].concat())),
            ("named".into(), nested(Nesting::Map, &rich)),
            ("hidden".into(), Attribute { sensitive: true, ..nested(Nesting::Single, &leaf) }),
            ("status".into(), Attribute { computed: true, ..nested(Nesting::Single, &leaf) }),
        ]);
    }
    Block::new(attributes, blocks)
}

type Members = Vec<(Str, Attribute)>;

fn flat(groups: &[Members]) -> Block {
    Block::new(groups.concat(), [])
}

fn all(attribute: Attribute, names: &[&str]) -> Members {
    names.iter().map(|name| ((*name).into(), attribute.clone())).collect()
}

fn required() -> Attribute {
    Attribute::required(Type::String)
}

fn optional() -> Attribute {
    Attribute::optional(Type::String)
}

fn computed() -> Attribute {
    Attribute::computed(Type::String)
}

fn write_only() -> Attribute {
    Attribute { write_only: true, ..optional() }
}

fn nesting(nesting: Nesting) -> i32 {
    (match nesting {
        Nesting::Single => proto::Nesting::Single,
        Nesting::Group => proto::Nesting::Group,
        Nesting::List => proto::Nesting::List,
        Nesting::Set => proto::Nesting::Set,
        Nesting::Map => proto::Nesting::Map,
    }) as i32
}
