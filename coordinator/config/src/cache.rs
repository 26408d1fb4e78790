//! Modules that several configurations share, so that each is parsed and held once.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::Module;

#[derive(Default)]
pub struct ModuleCache(RefCell<HashMap<Key, Arc<Module>>>);

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Key {
    /// A module's spans name its files by their positions in the configuration, so it is shared only where those agree.
    pub first_file: usize,
    pub directory: String,
    pub files: BTreeMap<String, Vec<u8>>,
}

impl ModuleCache {
    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Module>> {
        self.0.borrow().get(key).cloned()
    }

    /// Only for a module with no diagnostics, since those are not kept.
    pub(crate) fn insert(&self, key: Key, module: Arc<Module>) {
        self.0.borrow_mut().insert(key, module);
    }
}
