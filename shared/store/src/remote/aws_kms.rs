//! Data keys from AWS KMS, for the key provider `aws_kms`.

use http::Method;
use serde_json::{Value, json};

use super::Result;
use super::client::{HttpResponse, Request, base64, json_error};
use super::s3::AwsConfig;
use crate::StoreError;
use crate::encryption::{AwsKms, DataKey};

pub async fn generate(kms: AwsKms) -> Result<DataKey> {
    let answer = call(&kms, "GenerateDataKey", json!({"KeySpec": kms.key_spec})).await?;
    Ok(DataKey { key: answer.base64_at("/Plaintext")?, wrapped: answer.base64_at("/CiphertextBlob")? })
}

pub async fn recover(kms: AwsKms, wrapped: Vec<u8>) -> Result<Vec<u8>> {
    call(&kms, "Decrypt", json!({"CiphertextBlob": base64(&wrapped)})).await?.base64_at("/Plaintext")
}

async fn call(kms: &AwsKms, operation: &str, mut arguments: Value) -> Result<HttpResponse> {
    let session = AwsConfig::new(&kms.settings).map_err(StoreError::Refused)?;
    let custom = session.custom_endpoint(&kms.settings, "kms", &["AWS_ENDPOINT_URL_KMS"]);
    let url = custom.map_err(StoreError::Refused)?.unwrap_or_else(|| session.usual_endpoint("kms")) + "/";
    arguments["KeyId"] = kms.key_id.as_str().into();
    if !kms.context.is_empty() {
        arguments["EncryptionContext"] = json!(kms.context);
    }
    let request = Request::new(Method::POST, url).header("x-amz-target", format!("TrentService.{operation}"));
    let request = request.body("application/x-amz-json-1.1", arguments.to_string());
    session.client("kms", json_error).send(format!("call {operation} on AWS KMS"), request).await?.success()
}
