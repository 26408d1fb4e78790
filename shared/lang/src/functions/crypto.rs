//! Hashes, identifiers and decryption.

use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_value::Type;
use md5::Md5;
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::DecodePrivateKey;
use rsa::{BigUint, Pkcs1v15Encrypt, RsaPrivateKey};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use uuid::Uuid;

use super::call::{Call, CallError, Function, FunctionResult, number, string};
use super::encoding::{base64_argument, decode_base64, utf8};
use super::files::file_bytes;

const DEFAULT_COST: i64 = 10;
/// About a minute of work; each step up doubles it.
const HIGHEST_COST: i64 = 20;
const LONGEST_PASSWORD: usize = 72;

pub(super) fn functions() -> Vec<Function> {
    let of_text = |name, body| Function::new(name, [string("str")], Type::String, body);
    let of_file = |name, body| Function::new(name, [string("path")], Type::String, body);
    vec![
        of_text("md5", |call| in_hex::<Md5>(call.str(0)?)),
        of_text("sha1", |call| in_hex::<Sha1>(call.str(0)?)),
        of_text("sha256", |call| in_hex::<Sha256>(call.str(0)?)),
        of_text("sha512", |call| in_hex::<Sha512>(call.str(0)?)),
        of_text("base64sha256", |call| in_base64::<Sha256>(call.str(0)?)),
        of_text("base64sha512", |call| in_base64::<Sha512>(call.str(0)?)),
        of_text("bcrypt", bcrypt).variadic(number("cost")).impure(),
        of_file("filemd5", |call| in_hex::<Md5>(file_bytes(call)?)),
        of_file("filesha1", |call| in_hex::<Sha1>(file_bytes(call)?)),
        of_file("filesha256", |call| in_hex::<Sha256>(file_bytes(call)?)),
        of_file("filesha512", |call| in_hex::<Sha512>(file_bytes(call)?)),
        of_file("filebase64sha256", |call| in_base64::<Sha256>(file_bytes(call)?)),
        of_file("filebase64sha512", |call| in_base64::<Sha512>(file_bytes(call)?)),
        Function::new("rsadecrypt", [string("ciphertext"), string("privatekey")], Type::String, rsadecrypt),
        Function::new("uuid", [], Type::String, |call| Ok(Uuid::from_bytes(random(call)).to_string().into())).impure(),
        Function::new("uuidv5", [string("namespace"), string("name")], Type::String, uuidv5),
    ]
}

fn in_hex<Hash: Digest>(data: impl AsRef<[u8]>) -> FunctionResult {
    Ok(hex::encode(Hash::digest(data)).into())
}

fn in_base64<Hash: Digest>(data: impl AsRef<[u8]>) -> FunctionResult {
    Ok(BASE64_STANDARD.encode(Hash::digest(data)).into())
}

fn random(call: &Call<'_>) -> [u8; 16] {
    let mut bytes = [0; 16];
    call.host.fill_random(&mut bytes);
    bytes
}

fn bcrypt(call: &Call<'_>) -> FunctionResult {
    let cost = match call.args.len() {
        1 => DEFAULT_COST,
        2 => Some(call.int(1)?).filter(|cost| *cost >= 4).unwrap_or(DEFAULT_COST),
        _ => return Err(CallError::at(2, "bcrypt() takes no more than two arguments")),
    };
    if cost > HIGHEST_COST {
        return Err(CallError::at(1, format!("the cost is above the limit of {HIGHEST_COST}")));
    }
    if call.str(0)?.len() > LONGEST_PASSWORD {
        return Err(CallError::at(0, format!("password length exceeds {LONGEST_PASSWORD} bytes")));
    }
    let hash = bcrypt::hash_with_salt(call.str(0)?, cost as u32, random(call));
    Ok(hash.map_err(|error| CallError::new(call.show(error)))?.format_for_version(bcrypt::Version::TwoA).into())
}

fn uuidv5(call: &Call<'_>) -> FunctionResult {
    let namespace = match call.str(0)? {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => Uuid::try_parse(other)
            .map_err(|_| CallError::at(0, format!("{} is not dns, url, oid, x500 or a UUID", call.quote(other))))?,
    };
    Ok(Uuid::new_v5(&namespace, call.str(1)?.as_bytes()).to_string().into())
}

fn rsadecrypt(call: &Call<'_>) -> FunctionResult {
    let ciphertext = base64_argument(call)?;
    let key = private_key(call.str(1)?)
        .ok_or_else(|| CallError::at(1, "invalid private key: an unencrypted RSA key in PEM format is required"))?;
    let plaintext = key.decrypt(Pkcs1v15Encrypt, &ciphertext);
    utf8(
        plaintext.map_err(|_| CallError::new("failed to decrypt: the key does not fit the ciphertext"))?,
        "the plaintext",
    )
}

fn private_key(pem: &str) -> Option<RsaPrivateKey> {
    let (label, rest) = pem.split_once("-----BEGIN ")?.1.split_once("-----")?;
    let body = decode_base64(&rest.split_once("-----END ")?.0.replace([' ', '\t'], ""))?;
    match label {
        "RSA PRIVATE KEY" => RsaPrivateKey::from_pkcs1_der(&body).ok(),
        "PRIVATE KEY" => RsaPrivateKey::from_pkcs8_der(&body).ok(),
        "OPENSSH PRIVATE KEY" => openssh_key(&body),
        _ => None,
    }
}

/// The layout is that of OpenSSH's PROTOCOL.key.
fn openssh_key(body: &[u8]) -> Option<RsaPrivateKey> {
    fn field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
        rest.split_off(..length as usize)
    }
    let mut rest = body.strip_prefix(b"openssh-key-v1\0\0\0\0\x04none\0\0\0\x04none\0\0\0\0\0\0\0\x01")?;
    let _public_key = field(&mut rest)?;
    let mut private = field(&mut rest)?.get(8..)?.strip_prefix(b"\0\0\0\x07ssh-rsa")?;
    let [n, e, d, _inverse, p, q] = [(); 6].map(|()| field(&mut private).map(BigUint::from_bytes_be));
    RsaPrivateKey::from_components(n?, e?, d?, vec![p?, q?]).ok()
}
