//! The OpenPGP reader must not panic, nor vouch for a document that nobody signed.
//!
//! An input is a signature file followed by the keys' packets. `fuzz/seed-signatures` makes some that are well formed.
#![no_main]

#[path = "../../shared/install/src/providers/signature.rs"]
mod signature;

use base64::prelude::{BASE64_STANDARD, Engine};

libfuzzer_sys::fuzz_target!(|packets: &[u8]| {
    let armored = format!("-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n{}\n", BASE64_STANDARD.encode(packets));
    let keys = [armored.as_str(), &String::from_utf8_lossy(packets)];
    assert!(signature::verify(b"nobody signed\nthis\r\n", packets, keys.into_iter()).is_err());
});
