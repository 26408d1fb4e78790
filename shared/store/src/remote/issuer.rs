//! Asking a cloud's sign-in service for a token or a key.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::client::{Request, json_error};

/// The answer's JSON. An error names what was `wanted`, and quotes no more of the answer than the service's complaint.
pub async fn ask<T: DeserializeOwned>(context: &Context, wanted: &str, request: Request) -> Result<T> {
    let answer = context.http_send(request.to_http()?).await?;
    let status = answer.status();
    if status.is_success() {
        let unexpected = |_| Error::credential_invalid(format!("asking for {wanted} gave an answer without it"));
        return serde_json::from_slice(answer.body()).map_err(unexpected);
    }
    let complaint = json_error(answer.body()).unwrap_or_default();
    let is_passing = status.is_server_error() || status == http::StatusCode::TOO_MANY_REQUESTS;
    Err(Error::credential_invalid(format!("asking for {wanted} gave {status} ({complaint})")).set_retryable(is_passing))
}

pub fn seconds_from_now(seconds: u64) -> Timestamp {
    Timestamp::now().saturating_add(Duration::from_secs(seconds))
}

/// A JSON Web Token in its compact form (RFC 7519).
pub fn jwt(header: Value, claims: Value, sign: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<String> {
    let content = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = BASE64_URL_SAFE_NO_PAD.encode(sign(content.as_bytes())?);
    Ok(format!("{content}.{signature}"))
}

/// A sign-in service for tests, which needs no socket.
#[cfg(test)]
pub mod fake {
    use std::sync::{Arc, Mutex};

    use bytes::Bytes;
    use reqsign_core::HttpSend;

    use super::*;
    use crate::remote::signing;
    use crate::remote::transport::Transport;

    /// Gives one answer to every request.
    #[derive(Clone, Debug)]
    pub struct Issuer {
        answer: Value,
        requests: Arc<Mutex<Vec<http::Request<Bytes>>>>,
    }

    impl Issuer {
        pub fn answering(answer: Value) -> Issuer {
            Issuer { answer, requests: Arc::default() }
        }

        pub fn context(&self, variables: Vec<(&str, String)>) -> Context {
            let transport = Transport::new(reqwest::Client::builder().tls_built_in_root_certs(false)).unwrap();
            signing::context(&transport, variables).with_http_send(self.clone())
        }

        /// Those since the last call.
        pub fn requests(&self) -> Vec<http::Request<Bytes>> {
            std::mem::take(&mut self.requests.lock().unwrap())
        }
    }

    impl HttpSend for Issuer {
        async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
            self.requests.lock().unwrap().push(request);
            Ok(http::Response::new(self.answer.to_string().into()))
        }
    }

    /// The header, the claims and the signature.
    pub fn parts_of(jwt: &str) -> (Value, Value, Vec<u8>) {
        let parts: Vec<_> = jwt.split('.').map(|part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap()).collect();
        (serde_json::from_slice(&parts[0]).unwrap(), serde_json::from_slice(&parts[1]).unwrap(), parts[2].clone())
    }
}
