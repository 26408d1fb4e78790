//! What a plan leaves for the next one: the resources that it found unchanged, each with all that this rested on.
//!
//! An entry is used only if all of that is still the same, so the cache needs no notice of edits or applies, and can
//! be dropped at any time. `plan::reuse` fills it and reads it.

use std::sync::Arc;

use hectare_model::{Dependencies, ResourceAddr, ResourceState};
use hectare_value::Value;
use rustc_hash::FxHashMap;

use crate::fingerprint_table::{Fingerprint, FingerprintTable};
use crate::walk::Expansion;

#[derive(Default)]
pub struct PlanCache {
    pub(crate) entries: FxHashMap<ResourceAddr, Arc<Entry>>,
    /// Those that vouched for the entries' objects.
    pub(crate) fingerprints: FingerprintTable,
    pub(crate) bytes: usize,
}

/// One resource in one module instance.
pub(crate) struct Entry {
    pub premises: Premises,
    /// The keys of its objects' fingerprints, sorted.
    pub fingerprint_keys: Vec<u64>,
    pub expansion: Arc<Expansion>,
    /// None if nothing read it.
    pub value: Option<Value>,
}

pub(crate) struct Premises {
    /// Of the block's text, its provider configuration, and the few other things that its instances can see.
    pub block: Fingerprint,
    pub dependencies: Dependencies,
    /// The values of the cells that it needs.
    pub inputs: Vec<Value>,
    pub stored: ResourceState,
}

impl PlanCache {
    /// An estimate of the memory that it holds beside the state's.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Entry {
    pub fn bytes(&self) -> usize {
        const EACH_ENTRY: usize = 512;
        const EACH_INSTANCE: usize = 64;
        const EACH_VALUE: usize = 48;
        let values = self.value.as_ref().map_or(0, Value::size);
        EACH_ENTRY + EACH_INSTANCE * self.expansion.instances.len() + EACH_VALUE * values
    }
}
