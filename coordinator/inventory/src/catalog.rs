//! Adds what one run has learned from providers to what is known of its state.

use std::collections::{BTreeMap, BTreeSet};

use hectare_proto::cluster::{Catalog, catalog};

/// What any release has called sensitive stays so. A provider's version is replaced only by one that `is_applied`.
pub fn merge_catalogs(known: Catalog, new: Catalog, is_applied: bool) -> Catalog {
    let mut types: BTreeMap<_, catalog::Type> = BTreeMap::new();
    for mut added in known.types.into_iter().chain(new.types) {
        let key = (added.name.clone(), added.schema_version);
        let earlier = types.remove(&key).unwrap_or_default();
        added.secrets = BTreeSet::from_iter(earlier.secrets.into_iter().chain(added.secrets)).into_iter().collect();
        types.insert(key, added);
    }
    let [first, last] = if is_applied { [known.providers, new.providers] } else { [new.providers, known.providers] };
    // The two public registries name the same providers.
    let keyed = |it: catalog::Provider| Some((it.source.parse::<hectare_model::Provider>().ok()?, it));
    let mut providers = BTreeMap::new();
    providers.extend(first.into_iter().chain(last).filter_map(keyed));
    Catalog { types: types.into_values().collect(), providers: providers.into_values().collect() }
}
