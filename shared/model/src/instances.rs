//! The instances of one resource. Copies of a state share them until one of those changes any, so copying a state and
//! comparing two copies cost a step for each resource, and not for each object.

use std::collections::{BTreeMap, btree_map};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::{InstanceState, Key};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Instances(Arc<Shared>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Shared {
    by_key: BTreeMap<Key, InstanceState>,
    #[serde(skip)]
    has_sensitive_paths: OnceLock<bool>,
}

impl Instances {
    pub fn is_shared_with(&self, other: &Instances) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn has_sensitive_paths(&self) -> bool {
        let mut objects = self.values().flat_map(InstanceState::objects);
        *self.0.has_sensitive_paths.get_or_init(|| objects.any(|(_, object)| !object.data.sensitive_paths.is_empty()))
    }
}

impl Deref for Instances {
    type Target = BTreeMap<Key, InstanceState>;

    fn deref(&self) -> &Self::Target {
        &self.0.by_key
    }
}

impl DerefMut for Instances {
    fn deref_mut(&mut self) -> &mut Self::Target {
        let own = Arc::make_mut(&mut self.0);
        own.has_sensitive_paths.take();
        &mut own.by_key
    }
}

impl PartialEq for Instances {
    fn eq(&self, other: &Instances) -> bool {
        self.is_shared_with(other) || self.0.by_key == other.0.by_key
    }
}

impl From<BTreeMap<Key, InstanceState>> for Instances {
    fn from(by_key: BTreeMap<Key, InstanceState>) -> Instances {
        Instances(Arc::new(Shared { by_key, ..Shared::default() }))
    }
}

impl<'a> IntoIterator for &'a Instances {
    type Item = (&'a Key, &'a InstanceState);
    type IntoIter = btree_map::Iter<'a, Key, InstanceState>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.by_key.iter()
    }
}
