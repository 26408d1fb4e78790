//! Chooses the release of the built-in provider: only a run that needs `terraform_data`'s `store` block gets it.

use hectare_config::{Config, Resource};
use hectare_lang::BodyReader;
use hectare_model::{Attributes, ObjectData, ProviderRelease, Schemas, State};

const TYPE: &str = "terraform_data";
const BLOCK: &str = "store";

pub fn release_for(config: Option<&Config>, state: &State) -> ProviderRelease {
    let modules = config.iter().flat_map(|config| &config.modules);
    let mut blocks = modules.flat_map(|node| node.module.resources.values()).filter(|it| it.name.type_name == TYPE);
    let stored = state.resources.iter().filter(|(addr, _)| addr.resource.type_name == TYPE);
    let mut objects = stored.flat_map(|(_, resource)| resource.instances.values()).flat_map(|it| it.objects());
    release(blocks.any(|block| is_configured(block)) || objects.any(|(_, object)| is_stored(&object.data)))
}

/// The release that gave these schemas.
pub fn release_of(schemas: &Schemas) -> ProviderRelease {
    let builtin = schemas.0.get(&ProviderRelease::builtin().provider);
    release(builtin.is_some_and(|schema| schema.types.values().any(|it| it.block.blocks.contains_key(BLOCK))))
}

fn release(has_store: bool) -> ProviderRelease {
    if has_store { ProviderRelease::builtin_with_store() } else { ProviderRelease::builtin() }
}

fn is_configured(resource: &Resource) -> bool {
    let mut reader = BodyReader::new(&resource.body);
    !reader.blocks(BLOCK, &[]).is_empty()
        || reader.blocks("dynamic", &["type"]).iter().any(|dynamic| dynamic.labels[0].text == BLOCK)
}

fn is_stored(data: &ObjectData) -> bool {
    // Most objects need not be decoded to tell.
    let may_be = matches!(&data.attributes, Attributes::Json(text) if text.contains("\"store\":"));
    may_be && data.untyped().is_some_and(|object| object.get(BLOCK).is_some())
}
