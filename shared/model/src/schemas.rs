//! What a provider says about its own configuration, its resource types and its functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_lang::schema::Block;
use hectare_value::{Str, Type};
use serde::{Deserialize, Serialize};

use crate::{Mode, Provider, ResourceName};

/// The schemas that one run needs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Schemas(pub BTreeMap<Provider, Arc<ProviderSchema>>);

/// The part of a provider's schema that was asked for: the whole can be many megabytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProviderSchema {
    pub config: Arc<Block>,
    pub meta: Option<Arc<Block>>,
    pub types: BTreeMap<(Mode, Str), Arc<ResourceSchema>>,
    pub functions: BTreeMap<Str, FunctionSchema>,
    /// The names of all its types, given only when one that was asked for does not exist.
    pub known_types: Vec<(Mode, Str)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResourceSchema {
    pub version: u64,
    pub block: Arc<Block>,
    pub identity: Option<IdentitySchema>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdentitySchema {
    pub version: u64,
    /// An attribute that an import must give is `required`; the others are `optional`.
    pub block: Arc<Block>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionSchema {
    pub parameters: Vec<Parameter>,
    pub variadic: Option<Parameter>,
    pub returns: Type,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub name: Str,
    pub ty: Type,
    pub allows_null: bool,
    pub allows_unknown: bool,
}

impl Schemas {
    pub fn resource(&self, provider: &Provider, resource: &ResourceName) -> Option<&Arc<ResourceSchema>> {
        self.0.get(provider)?.types.get(&(resource.mode, resource.type_name.clone()))
    }
}
