//! Checks a detached OpenPGP signature (RFC 4880, version 4) made with an RSA, DSA, ECDSA or Ed25519 key.
//!
//! The registry vouches for the keys, so any key or subkey in them counts, expired or not: releases outlive keys.
//! This file only reads packets; libraries do the mathematics. `fuzz/` compiles it alone.

use base64::prelude::{BASE64_STANDARD, Engine};
use dsa::BoxedUint;
use ecdsa::signature::hazmat::PrehashVerifier;
use ring::signature::{ED25519, UnparsedPublicKey};
use rsa::{BigUint, Pkcs1v15Sign, RsaPublicKey};
use sha2::digest::DynDigest;

const SIGNATURE: u8 = 2;
const PUBLIC_KEY: u8 = 6;
const PUBLIC_SUBKEY: u8 = 14;

const OF_BINARY: u8 = 0;
const OF_TEXT: u8 = 1;

const RSA: u8 = 1;
const RSA_SIGN_ONLY: u8 = 3;
const DSA: u8 = 17;
const ECDSA: u8 = 19;
const EDDSA: u8 = 22;
const RSA_BITS: std::ops::RangeInclusive<usize> = 1024..=16384;

// The curves' object identifiers, in DER.
const NIST_P256: &[u8] = b"\x2a\x86\x48\xce\x3d\x03\x01\x07";
const NIST_P384: &[u8] = b"\x2b\x81\x04\x00\x22";
const NIST_P521: &[u8] = b"\x2b\x81\x04\x00\x23";
const SECP256K1: &[u8] = b"\x2b\x81\x04\x00\x0a";
const BRAINPOOL_P256: &[u8] = b"\x2b\x24\x03\x03\x02\x08\x01\x01\x07";
const BRAINPOOL_P384: &[u8] = b"\x2b\x24\x03\x03\x02\x08\x01\x01\x0b";
const CURVE_25519: &[u8] = b"\x2b\x06\x01\x04\x01\xda\x47\x0f\x01";

const NOT_VERSION_4: &str = "the signature of its checksums is not a version 4 OpenPGP signature";
const UNSUPPORTED: &str = "its checksums are signed with an unsupported algorithm; RSA, DSA, Ed25519 and ECDSA (but \
                           not on brainpoolP512r1) are supported, with SHA-1 or SHA-2";
const STRANGER: &str = "the signature of its checksums was not made by any key that the registry names";

struct Signature<'a> {
    algorithm: u8,
    /// The hash of the document, and of the part of the signature packet that is signed with it.
    digest: Box<[u8]>,
    /// The hash function's object identifier.
    hash_id: &'static [u8],
    numbers: &'a [u8],
}

/// The file may hold several signatures, and one that is good is enough.
pub fn verify<'a>(
    document: &[u8],
    signatures: &[u8],
    armored_keys: impl Iterator<Item = &'a str>,
) -> Result<(), &'static str> {
    let keyrings: Vec<_> = armored_keys.filter_map(dearmor).collect();
    let keys = keyrings.iter().flat_map(|keyring| packets(keyring));
    let keys: Vec<_> = keys.filter(|(tag, _)| matches!(*tag, PUBLIC_KEY | PUBLIC_SUBKEY)).map(|(_, key)| key).collect();
    let mut refusal = NOT_VERSION_4;
    for (_, packet) in packets(signatures).filter(|(tag, _)| *tag == SIGNATURE) {
        match Signature::parse(packet, document).and_then(|signature| signature.check_with_any(&keys)) {
            Ok(()) => return Ok(()),
            Err(why) => refusal = why,
        }
    }
    Err(refusal)
}

impl<'a> Signature<'a> {
    fn parse(packet: &'a [u8], document: &[u8]) -> Result<Signature<'a>, &'static str> {
        let Some((&[4, kind @ (OF_BINARY | OF_TEXT), algorithm, hash], mut rest)) = packet.split_first_chunk() else {
            return Err(NOT_VERSION_4);
        };
        let hashed = &packet[..6 + sized(&mut rest, 2).ok_or(NOT_VERSION_4)?.len()];
        let _unhashed = sized(&mut rest, 2).ok_or(NOT_VERSION_4)?;
        let _start_of_digest = rest.split_off(..2).ok_or(NOT_VERSION_4)?;
        let is_known = matches!(algorithm, RSA | RSA_SIGN_ONLY | DSA | ECDSA | EDDSA);
        let (mut hasher, hash_id) = hash_function(hash).filter(|_| is_known).ok_or(UNSUPPORTED)?;
        match kind {
            OF_TEXT => hasher.update(&with_crlf(document)),
            _ => hasher.update(document),
        }
        hasher.update(&[hashed, &[4, 0xff], &(hashed.len() as u32).to_be_bytes()].concat());
        Ok(Signature { algorithm, digest: hasher.finalize(), hash_id, numbers: rest })
    }

    fn check_with_any(&self, keys: &[&[u8]]) -> Result<(), &'static str> {
        let mut refusal = STRANGER;
        for key in keys {
            let Some((&[4, _, _, _, _, algorithm], key)) = key.split_first_chunk() else { continue };
            let checked = match (algorithm, self.algorithm) {
                (RSA | RSA_SIGN_ONLY, RSA | RSA_SIGN_ONLY) => self.check_rsa(key),
                (DSA, DSA) => self.check_dsa(key),
                (ECDSA, ECDSA) | (EDDSA, EDDSA) => self.check_on_curve(key, &mut refusal),
                _ => None,
            };
            if checked.is_some() {
                return Ok(());
            }
        }
        Err(refusal)
    }

    fn check_rsa(&self, mut key: &[u8]) -> Option<()> {
        let modulus = BigUint::from_bytes_be(number(&mut key)?);
        let exponent = BigUint::from_bytes_be(number(&mut key)?);
        let bits = Some(modulus.bits()).filter(|bits| RSA_BITS.contains(bits))?;
        let key = RsaPublicKey::new_with_max_size(modulus, exponent, bits).ok()?;
        // The start of RFC 8017's DigestInfo, in DER.
        let id_length = self.hash_id.len() as u8;
        let digest_length = self.digest.len() as u8;
        let head = [0x30, id_length + digest_length + 8, 0x30, id_length + 4, 0x06, id_length];
        let prefix = [&head, self.hash_id, &[0x05, 0, 0x04, digest_length]].concat().into();
        let signature = padded(number(&mut { self.numbers })?, bits.div_ceil(8));
        key.verify(Pkcs1v15Sign { hash_len: None, prefix }, &self.digest, &signature).ok()
    }

    fn check_dsa(&self, mut key: &[u8]) -> Option<()> {
        let p = number(&mut key)?;
        let q = number(&mut key)?;
        let g = number(&mut key)?;
        let y = number(&mut key)?;
        let (r, s) = self.pair()?;
        let as_wide_as = |model: &[u8], number| BoxedUint::from_be_slice(number, model.len() as u32 * 8).ok();
        let group = dsa::Components::from_components(as_wide_as(p, p)?, as_wide_as(q, q)?, as_wide_as(p, g)?).ok()?;
        let key = dsa::VerifyingKey::from_components(group, as_wide_as(p, y)?).ok()?;
        let signature = dsa::Signature::from_components(as_wide_as(q, r)?, as_wide_as(q, s)?)?;
        key.verify_prehash(&self.digest, &signature).ok()
    }

    /// Sets `refusal` if the key is on a curve that we lack.
    fn check_on_curve(&self, mut key: &[u8], refusal: &mut &'static str) -> Option<()> {
        let curve = sized(&mut key, 1)?;
        let point = number(&mut key)?;
        let (r, s) = self.pair()?;
        let joined = |width| [padded(r, width), padded(s, width)].concat();
        macro_rules! check_ecdsa {
            ($curve:ty) => {{
                let key = ecdsa::VerifyingKey::<$curve>::from_sec1_bytes(point).ok()?;
                let signature = ecdsa::Signature::<$curve>::from_slice(&joined(point.len() / 2)).ok()?;
                key.verify_prehash(&self.digest, &signature.normalize_s()).ok()
            }};
        }
        match (self.algorithm, curve) {
            (ECDSA, NIST_P256) => check_ecdsa!(p256::NistP256),
            (ECDSA, NIST_P384) => check_ecdsa!(p384::NistP384),
            (ECDSA, NIST_P521) => check_ecdsa!(p521::NistP521),
            (ECDSA, SECP256K1) => check_ecdsa!(k256::Secp256k1),
            (ECDSA, BRAINPOOL_P256) => check_ecdsa!(bp256::BrainpoolP256r1),
            (ECDSA, BRAINPOOL_P384) => check_ecdsa!(bp384::BrainpoolP384r1),
            (EDDSA, CURVE_25519) => {
                UnparsedPublicKey::new(&ED25519, point.strip_prefix(&[0x40])?).verify(&self.digest, &joined(32)).ok()
            }
            _ => {
                *refusal = UNSUPPORTED;
                None
            }
        }
    }

    fn pair(&self) -> Option<(&'a [u8], &'a [u8])> {
        let mut numbers = self.numbers;
        Some((number(&mut numbers)?, number(&mut numbers)?))
    }
}

/// The hash function that OpenPGP numbers `id`, and its object identifier.
fn hash_function(id: u8) -> Option<(Box<dyn DynDigest>, &'static [u8])> {
    Some(match id {
        2 => (Box::new(sha1::Sha1::default()), b"\x2b\x0e\x03\x02\x1a"),
        8 => (Box::new(sha2::Sha256::default()), b"\x60\x86\x48\x01\x65\x03\x04\x02\x01"),
        9 => (Box::new(sha2::Sha384::default()), b"\x60\x86\x48\x01\x65\x03\x04\x02\x02"),
        10 => (Box::new(sha2::Sha512::default()), b"\x60\x86\x48\x01\x65\x03\x04\x02\x03"),
        11 => (Box::new(sha2::Sha224::default()), b"\x60\x86\x48\x01\x65\x03\x04\x02\x04"),
        _ => return None,
    })
}

fn with_crlf(text: &[u8]) -> Vec<u8> {
    let mut converted = Vec::with_capacity(text.len());
    for &byte in text {
        if byte == b'\n' && converted.last() != Some(&b'\r') {
            converted.push(b'\r');
        }
        converted.push(byte);
    }
    converted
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

    #[test]
    fn every_kind_of_key_and_hash_signs_its_document_and_no_other() {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/signatures");
        let keys = std::fs::read_to_string(folder.join("keys.asc")).unwrap();
        let names = crate::names_in(&folder).unwrap();
        let names: Vec<_> = names.iter().filter(|name| name.ends_with(".sig")).collect();
        assert_eq!(names.len(), 13);
        for name in names {
            let signature = std::fs::read(folder.join(name)).unwrap();
            let expected = if name.starts_with("unsupported") { Err(UNSUPPORTED) } else { Ok(()) };
            assert_eq!(verify(DOCUMENT, &signature, [keys.as_str()].into_iter()), expected, "{name}");
            assert!(verify(b"another document", &signature, [keys.as_str()].into_iter()).is_err(), "{name}");
        }
    }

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
