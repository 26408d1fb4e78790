//! Providers' schemas and releases as a [`Catalog`].

use hectare_model::{Mode, ProviderRelease, Schemas};
use hectare_value::{Str, Type};

use super::{Catalog, catalog};

impl Catalog {
    pub fn of(schemas: &Schemas, releases: &[ProviderRelease]) -> Catalog {
        let types = schemas.0.values().flat_map(|provider| &provider.types);
        let types = types.filter(|((mode, _), _)| matches!(mode, Mode::Managed | Mode::Data));
        let types = types.map(|((mode, name), schema)| catalog::Type {
            name: catalog::Type::name_of(*mode, name),
            schema_version: schema.version,
            secrets: dotted(schema.block.patterns_of(|attribute| attribute.sensitive)),
            dynamic: dotted(schema.block.patterns_of(|attribute| attribute.ty == Type::Dynamic)),
        });
        let providers = releases
            .iter()
            .map(|it| catalog::Provider { source: it.provider.to_string(), version: it.version.clone() });
        Catalog { types: types.collect(), providers: providers.collect() }
    }
}

impl catalog::Type {
    pub fn name_of(mode: Mode, type_name: &str) -> String {
        if mode == Mode::Managed { type_name.into() } else { format!("{}.{type_name}", mode.keyword()) }
    }
}

fn dotted(patterns: Vec<Vec<Str>>) -> Vec<String> {
    patterns.iter().map(|steps| steps.join(".")).collect()
}
