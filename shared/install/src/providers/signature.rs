//! Checks a detached OpenPGP signature (RFC 4880, version 4) made with an RSA or Ed25519 key.
//!
//! The registry vouches for the keys, so any key or subkey in them counts, expired or not: releases outlive keys.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, signature};

use crate::{InstallError, Result};

const SIGNATURE: u8 = 2;
const PUBLIC_KEY: u8 = 6;
const PUBLIC_SUBKEY: u8 = 14;
const RSA: u8 = 1;
const RSA_SIGN_ONLY: u8 = 3;
const EDDSA: u8 = 22;

struct Signature<'a> {
    algorithm: u8,
    hash: u8,
    /// The document, and the part of the signature packet that is signed with it.
    signed: Vec<u8>,
    numbers: &'a [u8],
}

pub(super) fn verify<'a>(document: &[u8], signature: &[u8], armored_keys: impl Iterator<Item = &'a str>) -> Result<()> {
    let packet = packets(signature).find(|(tag, _)| *tag == SIGNATURE);
    let signature = packet.and_then(|(_, body)| Signature::parse(body, document));
    let signature = signature
        .ok_or_else(|| InstallError::new("the signature of its checksums is not a version 4 OpenPGP signature"))?;
    if !matches!((signature.algorithm, signature.hash), (RSA | RSA_SIGN_ONLY | EDDSA, 8..=10) | (RSA, 2)) {
        return Err(InstallError::new(
            "its checksums are signed with an unsupported algorithm; RSA and Ed25519 with SHA-2 are supported",
        ));
    }
    let made_it = |(tag, key): (u8, &[u8])| matches!(tag, PUBLIC_KEY | PUBLIC_SUBKEY) && signature.check(key).is_some();
    match armored_keys.filter_map(dearmor).any(|keys| packets(&keys).any(made_it)) {
        true => Ok(()),
        false => {
            Err(InstallError::new("the signature of its checksums was not made by any key that the registry names"))
        }
    }
}

impl<'a> Signature<'a> {
    fn parse(packet: &'a [u8], document: &[u8]) -> Option<Signature<'a>> {
        let mut rest = packet;
        let &[4, 0, algorithm, hash] = rest.split_off(..4)? else { return None };
        let hashed = &packet[..6 + sized(&mut rest, 2)?.len()];
        let _unhashed_and_hash_start = (sized(&mut rest, 2)?, rest.split_off(..2)?);
        let signed = [document, hashed, &[4, 0xff], &(hashed.len() as u32).to_be_bytes()].concat();
        Some(Signature { algorithm, hash, signed, numbers: rest })
    }

    fn check(&self, key_packet: &[u8]) -> Option<()> {
        let (&[4, _, _, _, _, algorithm], mut key) = key_packet.split_first_chunk()? else { return None };
        let mut numbers = self.numbers;
        let (rsa, hash) = match self.hash {
            2 => (&signature::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY, &digest::SHA1_FOR_LEGACY_USE_ONLY),
            8 => (&signature::RSA_PKCS1_2048_8192_SHA256, &digest::SHA256),
            9 => (&signature::RSA_PKCS1_2048_8192_SHA384, &digest::SHA384),
            _ => (&signature::RSA_PKCS1_2048_8192_SHA512, &digest::SHA512),
        };
        match (algorithm, self.algorithm) {
            (RSA | RSA_SIGN_ONLY, RSA | RSA_SIGN_ONLY) => {
                let key = signature::RsaPublicKeyComponents { n: number(&mut key)?, e: number(&mut key)? };
                key.verify(rsa, &self.signed, &padded(number(&mut numbers)?, key.n.len())).ok()
            }
            (EDDSA, EDDSA) => {
                let _curve = sized(&mut key, 1)?;
                let key =
                    signature::UnparsedPublicKey::new(&signature::ED25519, number(&mut key)?.strip_prefix(&[0x40])?);
                let halves = [padded(number(&mut numbers)?, 32), padded(number(&mut numbers)?, 32)];
                key.verify(digest::digest(hash, &self.signed).as_ref(), &halves.concat()).ok()
            }
            _ => None,
        }
    }
}

fn dearmor(text: &str) -> Option<Vec<u8>> {
    let lines = text.lines().map(str::trim).skip_while(|line| !line.starts_with("-----BEGIN")).skip(1);
    let body = lines.filter(|line| !line.contains(':')).take_while(|line| !line.starts_with(['=', '-']));
    BASE64_STANDARD.decode(body.collect::<String>()).ok()
}

/// Each packet's tag and body, up to the first that is malformed.
fn packets(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let first = *rest.split_off_first()?;
        if first & 0x40 == 0 {
            return Some((first >> 2 & 0xf, sized(&mut rest, 1 << (first & 3))?));
        }
        let length = match integer(&mut rest, 1)? {
            short @ ..192 => short,
            high @ 192..224 => ((high - 192) << 8) + integer(&mut rest, 1)? + 192,
            255 => integer(&mut rest, 4)?,
            _ => return None,
        };
        Some((first & 0x3f, rest.split_off(..length)?))
    })
}

fn integer(rest: &mut &[u8], width: usize) -> Option<usize> {
    Some(rest.split_off(..width)?.iter().fold(0, |value, byte| value << 8 | usize::from(*byte)))
}

fn sized<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = integer(rest, width)?;
    rest.split_off(..length)
}

/// A big-endian number after its length in bits.
fn number<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let bits = integer(rest, 2)?;
    rest.split_off(..bits.div_ceil(8))
}

fn padded(number: &[u8], length: usize) -> Vec<u8> {
    [&vec![0; length.saturating_sub(number.len())], number].concat()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;

    const DOCUMENT: &[u8] = include_bytes!("../../fixtures/SHA256SUMS");
    const SIGNATURES_AND_KEYS: &[(&[u8], &str)] = &[
        (include_bytes!("../../fixtures/ed25519.sig"), include_str!("../../fixtures/ed25519.asc")),
        (include_bytes!("../../fixtures/rsa3072.sig"), include_str!("../../fixtures/rsa3072.asc")),
    ];

    #[derive(Clone, Debug)]
    enum Damage {
        Set(Index, u8),
        /// Sets one of the first bytes, where the tags and most lengths are.
        SetInHeader(usize, u8),
        Remove(Index),
        Truncate(Index),
    }

    fn damages() -> impl Strategy<Value = Vec<Damage>> {
        let damage = prop_oneof![
            any::<(Index, u8)>().prop_map(|(at, byte)| Damage::Set(at, byte)),
            (0..24usize, any::<u8>()).prop_map(|(at, byte)| Damage::SetInHeader(at, byte)),
            any::<Index>().prop_map(Damage::Remove),
            any::<Index>().prop_map(Damage::Truncate),
        ];
        vec(damage, 0..3)
    }

    fn damaged(mut bytes: Vec<u8>, damages: &[Damage]) -> Vec<u8> {
        for damage in damages {
            let length = bytes.len();
            match damage {
                _ if length == 0 => break,
                Damage::Set(at, byte) => bytes[at.index(length)] = *byte,
                Damage::SetInHeader(at, byte) => bytes[at % length] = *byte,
                Damage::Remove(at) => _ = bytes.remove(at.index(length)),
                Damage::Truncate(at) => bytes.truncate(at.index(length)),
            }
        }
        bytes
    }

    fn is_accepted(document: &[u8], signature: &[u8], key: &[u8]) -> bool {
        let armored = format!("-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n{}\n", BASE64_STANDARD.encode(key));
        verify(document, signature, [armored.as_str()].into_iter()).is_ok()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2_000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn arbitrary_input_is_refused(
            (signature, key) in select(SIGNATURES_AND_KEYS),
            bytes in vec(any::<u8>(), 0..200),
            text in "(-----BEGIN\n)?(?s:.){0,40}",
        ) {
            prop_assert!(verify(DOCUMENT, &bytes, [key].into_iter()).is_err());
            prop_assert!(verify(DOCUMENT, signature, [text.as_str()].into_iter()).is_err());
            prop_assert!(!is_accepted(DOCUMENT, signature, &bytes));
        }

        #[test]
        fn damaged_packets_never_panic_or_vouch_for_another_document(
            (signature, key) in select(SIGNATURES_AND_KEYS),
            signature_damages in damages(),
            key_damages in damages(),
        ) {
            let signature = damaged(signature.into(), &signature_damages);
            let key = damaged(dearmor(key).unwrap(), &key_damages);
            prop_assert!(!is_accepted(b"another document", &signature, &key));
            // Some bytes are not signed, so damage does not always lead to a refusal.
            let is_intact = signature_damages.is_empty() && key_damages.is_empty();
            prop_assert!(is_accepted(DOCUMENT, &signature, &key) || !is_intact);
        }
    }
}
