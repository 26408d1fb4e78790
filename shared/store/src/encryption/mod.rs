//! OpenTofu's encryption of states and plans.
//!
//! A [`Scheme`] is what the configuration says of one kind of file, with its expressions evaluated: a method that
//! writes, and others that only read. A [`Cipher`] carries a scheme out, and keeps the keys that it has fetched.

mod cipher;
mod key_provider;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use self::cipher::NOT_ENCRYPTED;
pub use self::cipher::{Cipher, Decrypted};
pub use self::key_provider::KeyProvider;
pub(crate) use self::key_provider::{AwsKms, DataKey, OpenBao};

/// The default one encrypts nothing. It may hold secrets, so it is not `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scheme {
    /// The first writes. The others are its fallbacks.
    pub methods: Vec<Method>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Method {
    Unencrypted,
    /// `aad` is authenticated with the content, and is not stored.
    AesGcm {
        keys: Box<KeyProvider>,
        aad: Vec<u8>,
    },
}

/// The schemes of `remote_state_data_sources`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RemoteStateSchemes {
    pub default: Scheme,
    /// By names such as `network`, `vpc.network[0]` or `vpc.module.inner.network`.
    pub named: BTreeMap<String, Scheme>,
}

impl Scheme {
    pub fn is_empty(&self) -> bool {
        self.methods.is_empty()
    }

    /// What a cluster may store.
    pub fn without_secrets(mut self) -> Scheme {
        self.key_providers().for_each(KeyProvider::remove_secrets);
        self
    }

    /// The same scheme for a process with other variables, and whose working directory is not the root's `folder`.
    pub fn pinned(mut self, folder: &Path) -> Scheme {
        self.key_providers().for_each(|it| it.change_aws(&|settings| settings.pinned().with_files_in(folder)));
        self
    }

    /// Leaves out the files of credentials that only the submitter has.
    pub fn without_missing_files(mut self) -> Scheme {
        self.key_providers().for_each(|it| it.change_aws(&|settings| settings.without_missing_files()));
        self
    }

    fn key_providers(&mut self) -> impl Iterator<Item = &mut KeyProvider> {
        self.methods.iter_mut().filter_map(|method| match method {
            Method::Unencrypted => None,
            Method::AesGcm { keys, .. } => Some(&mut **keys),
        })
    }
}

impl RemoteStateSchemes {
    /// A cluster's run gives the schemes to its workers as JSON in this variable, which no provider sees.
    pub const VARIABLE: &str = "HECTARE_REMOTE_STATE_ENCRYPTION";

    /// The scheme for the data source with this address. As in OpenTofu, a name has all the keys of its instance, and
    /// only the outermost module goes without the word `module`.
    pub fn of(&self, address: &str) -> &Scheme {
        let name = address.strip_prefix("module.").unwrap_or(address).replacen("data.terraform_remote_state.", "", 1);
        self.named.get(&name).unwrap_or(&self.default)
    }
}
