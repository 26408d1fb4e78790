//! What reqsign, which finds credentials and signs requests, needs from its host: HTTP, files, commands and ring.

use std::collections::HashMap;
use std::env;

use async_trait::async_trait;
use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, Signer, SigningCredential, StaticEnv,
};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use ring::{digest, hmac};
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;

use super::transport::{Exchange, Transport};

#[async_trait]
pub trait Sign: Send + Sync {
    async fn sign(&self, request: &mut http::request::Parts) -> Result<()>;
}

#[async_trait]
impl<C: SigningCredential> Sign for Signer<C> {
    async fn sign(&self, request: &mut http::request::Parts) -> Result<()> {
        Signer::sign(self, request, None).await
    }
}

#[derive(Debug)]
struct Host;

/// The process's environment, with `overrides` over it.
pub fn context(transport: &Transport, overrides: Vec<(&str, String)>) -> Context {
    let text = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut envs: HashMap<_, _> = text.filter(|(_, value)| !value.is_empty()).collect();
    envs.extend(overrides.into_iter().map(|(name, value)| (name.to_owned(), value)));
    let context = Context::new().with_env(StaticEnv { home_dir: env::home_dir(), envs });
    context.with_http_send(transport.clone()).with_file_read(Host).with_command_execute(Host).with_crypto(Host)
}

/// The message, and the cause if that is a failure of ours to send or read. A parser's may quote a credential.
pub fn explain(error: &Error) -> String {
    match std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<Error>()) {
        Some(cause) => format!("{error}: {}", explain(cause)),
        None => error.to_string(),
    }
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    array(digest::digest(&digest::SHA256, bytes))
}

impl HttpSend for Transport {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        self.send(request).await.map_err(|why| Error::unexpected(format!("{host}: {why}")).set_retryable(true))
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path)
            .map_err(|error| Error::config_invalid(format!("cannot read {path}: {error}")).with_source(error))
    }
}

impl CommandExecute for Host {
    async fn command_execute<'a>(&'a self, program: &'a str, args: &'a [&'a str]) -> Result<CommandOutput> {
        let output = tokio::process::Command::new(program).args(args).stdin(std::process::Stdio::null()).output().await;
        let output = output.map_err(|error| Error::command_unavailable(format!("cannot run {program}: {error}")))?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input)))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        Ok(array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input)))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        Ok(array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input)))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let invalid =
            || Error::credential_invalid("the private key is not an RSA key of 2,048 bits or more in PEM form");
        let key = match PrivateKeyDer::from_pem_slice(private_key_pem) {
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()),
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            _ => return Err(invalid()),
        };
        let key = key.map_err(|_| invalid())?;
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), message, &mut signature)
            .map_err(|_| invalid())?;
        Ok(signature)
    }
}

/// Each caller asks for its algorithm's own length.
fn array<const N: usize>(digest: impl AsRef<[u8]>) -> [u8; N] {
    std::array::from_fn(|index| digest.as_ref()[index])
}
