//! Data keys from the transit engine of OpenBao or Vault, for the key provider `openbao`.

use http::Method;
use serde_json::{Value, json};

use super::Result;
use super::client::{Client, HttpResponse, Request, Retries, endpoint, escape, escape_path};
use super::transport::{Transport, trusting};
use crate::StoreError;
use crate::encryption::{DataKey, OpenBao};
use crate::settings::variable;

const USUAL_ADDRESS: &str = "https://127.0.0.1:8200";

pub async fn generate(bao: OpenBao) -> Result<DataKey> {
    let answer = call(&bao, "datakey/plaintext", json!({"bits": bao.key_length * 8})).await?;
    let document: Value = answer.json()?;
    let wrapped = document["data"]["ciphertext"].as_str().ok_or_else(|| answer.unexpected())?;
    Ok(DataKey { key: answer.base64_at("/data/plaintext")?, wrapped: wrapped.into() })
}

pub async fn recover(bao: OpenBao, wrapped: Vec<u8>) -> Result<Vec<u8>> {
    call(&bao, "decrypt", json!({"ciphertext": String::from_utf8_lossy(&wrapped)})).await?.base64_at("/data/plaintext")
}

async fn call(bao: &OpenBao, operation: &str, mut arguments: Value) -> Result<HttpResponse> {
    let address = bao.address.clone().or_else(|| setting("ADDR")).unwrap_or(USUAL_ADDRESS.into());
    let address = endpoint(&address, "address").map_err(StoreError::Refused)?;
    let engine = escape_path(bao.transit_engine_path.trim_matches('/'));
    if let Some(data) = &bao.associated_data {
        arguments["associated_data"] = data.as_str().into();
    }
    let mut request =
        Request::new(Method::POST, format!("{address}/v1/{engine}/{operation}/{}", escape(&bao.key_name)));
    let token = bao.token.clone().or_else(|| setting("TOKEN"));
    for (name, value) in [("x-vault-token", token), ("x-vault-namespace", setting("NAMESPACE"))] {
        request = value.into_iter().fold(request, |request, value| request.header(name, value));
    }
    let transport = transport().map_err(StoreError::Refused)?;
    let client = Client { transport, signer: None, retries: Retries::default(), read_error };
    let purpose = format!("use the key {} at {address}", bao.key_name);
    client.send(purpose, request.body("application/json", arguments.to_string())).await?.success()
}

fn transport() -> Result<Transport, String> {
    let builder = reqwest::Client::builder();
    let Some(path) = setting("CACERT") else { return Transport::new(builder) };
    let pem = std::fs::read(&path).map_err(|error| format!("Cannot read {path}: {error}"))?;
    Transport::new(trusting(builder, &pem, "BAO_CACERT")?)
}

/// OpenBao's clients read each variable under Vault's name too.
fn setting(name: &str) -> Option<String> {
    variable(&format!("BAO_{name}")).or_else(|| variable(&format!("VAULT_{name}")))
}

fn read_error(body: &[u8]) -> Option<String> {
    let error: Value = serde_json::from_slice(body).ok()?;
    Some(error["errors"][0].as_str()?.split_whitespace().collect::<Vec<_>>().join(" "))
}
