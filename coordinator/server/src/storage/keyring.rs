//! Encrypts stored values with XChaCha20-Poly1305. A value is bound to its key, so it cannot be passed off as another.
//!
//! A sealed value is the format (1 byte), the key's fingerprint (4), the nonce (24) and the ciphertext.

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use sha2::{Digest, Sha256};

use super::{Stored, unreadable};

const FORMAT: u8 = 1;

pub struct Keyring {
    current: Key,
    old: Vec<Key>,
}

struct Key {
    /// The format and the fingerprint.
    label: [u8; 5],
    cipher: XChaCha20Poly1305,
    hosting_token: String,
}

impl Keyring {
    pub fn new<'a>(current: &str, old: impl Iterator<Item = &'a str>) -> anyhow::Result<Keyring> {
        let current = Key::parse(current).context("HECTARE_STATE_KEY must be 32 bytes in base64")?;
        let old = old.map(Key::parse).collect::<Option<_>>();
        Ok(Keyring { current, old: old.context("each of HECTARE_OLD_STATE_KEYS must be 32 bytes in base64")? })
    }

    pub fn seal(&self, name: &str, plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; 24] = rand::random();
        let sealed = self.current.cipher.encrypt(&nonce.into(), Payload { msg: plain, aad: name.as_bytes() });
        [&self.current.label[..], &nonce, &sealed.expect("the cipher takes any value below 256 GiB")].concat()
    }

    pub fn open(&self, name: &str, sealed: &[u8]) -> Stored<Vec<u8>> {
        if sealed.first() != Some(&FORMAT) {
            return Err(unreadable(name, "it is damaged, or a later release of hectare wrote it"));
        }
        let key = std::iter::once(&self.current).chain(&self.old).find(|key| sealed.starts_with(&key.label));
        let key = key.ok_or_else(|| unreadable(name, "it was encrypted with another key than HECTARE_STATE_KEY"))?;
        let opened = sealed[key.label.len()..].split_first_chunk::<24>().and_then(|(nonce, text)| {
            key.cipher.decrypt(nonce.into(), Payload { msg: text, aad: name.as_bytes() }).ok()
        });
        opened.ok_or_else(|| unreadable(name, "it is damaged"))
    }

    /// By this a standby shows the leader that it has the key, and so may see every state anyway.
    pub fn hosting_token(&self) -> &str {
        &self.current.hosting_token
    }

    pub fn has_old_keys(&self) -> bool {
        !self.old.is_empty()
    }

    pub fn is_current(&self, sealed: &[u8]) -> bool {
        sealed.starts_with(&self.current.label)
    }
}

impl Key {
    fn parse(text: &str) -> Option<Key> {
        let bytes = BASE64_STANDARD.decode(text.trim()).ok()?;
        let print = Sha256::new_with_prefix("hectare key fingerprint").chain_update(&bytes).finalize();
        let label = [FORMAT, print[0], print[1], print[2], print[3]];
        let hosting_token =
            format!("{:x}", Sha256::new_with_prefix("hectare hosting token").chain_update(&bytes).finalize());
        Some(Key { label, cipher: XChaCha20Poly1305::new_from_slice(&bytes).ok()?, hosting_token })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_under_its_own_name_and_a_known_key() {
        let [first, second] = [1, 2].map(|byte| BASE64_STANDARD.encode([byte; 32]));
        let sealed = Keyring::new(&first, [].into_iter()).unwrap().seal("a", b"text");
        let rotated = Keyring::new(&second, [first.as_str()].into_iter()).unwrap();
        assert_eq!(rotated.open("a", &sealed).unwrap(), b"text");
        assert!(!rotated.is_current(&sealed));
        assert!(rotated.open("b", &sealed).is_err());
        assert!(rotated.open("a", &sealed[..10]).is_err());
        let error = Keyring::new(&second, [].into_iter()).unwrap().open("a", &sealed).unwrap_err();
        assert!(error.to_string().contains("another key"));
    }
}
