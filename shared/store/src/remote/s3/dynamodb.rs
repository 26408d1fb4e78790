//! The peers' items in DynamoDB: `BUCKET/KEY` is the lock, and `BUCKET/KEY-md5` holds the digest of the state.

use http::Method;
use serde_json::{Value, json};

use super::session::{AwsConfig, SignedClient};
use crate::Settings;
use crate::lock_info::LockInfo;
use crate::remote::client::{HttpResponse, Request, json_error};
use crate::remote::{Result, Unlocking};

const CONDITION_FAILED: &str = "ConditionalCheckFailedException";

pub struct Table {
    pub name: String,
    client: SignedClient,
    url: String,
}

impl Table {
    pub fn new(name: String, settings: &Settings, session: &AwsConfig) -> Result<Table, String> {
        let custom = session.custom_endpoint(settings, "dynamodb", &["endpoints.dynamodb", "dynamodb_endpoint"])?;
        let url = custom.unwrap_or_else(|| session.usual_endpoint("dynamodb")) + "/";
        Ok(Table { name, client: session.client("dynamodb", json_error), url })
    }

    /// Returns the holder, if that is another.
    pub async fn lock(&self, note: &LockInfo) -> Result<Option<LockInfo>> {
        let item = json!({"LockID": {"S": note.path}, "Info": {"S": note.to_json()}});
        let answer =
            self.call("PutItem", json!({"Item": item, "ConditionExpression": "attribute_not_exists(LockID)"})).await?;
        if !answer.complains_of(CONDITION_FAILED) {
            return answer.success().map(|_| None);
        }
        // It is our own if an earlier attempt got through unanswered.
        let holder = LockInfo::from_json(self.get(&note.path, "Info").await?.unwrap_or_default().as_bytes());
        Ok((holder.id != note.id).then_some(holder))
    }

    pub async fn unlock(&self, path: &str, id: &str) -> Result<Unlocking> {
        let Some(info) = self.get(path, "Info").await? else { return Ok(Unlocking::NotLocked) };
        let holder = LockInfo::from_json(info.as_bytes());
        if holder.id != id {
            return Ok(Unlocking::HeldBy(holder));
        }
        let arguments = json!({
            "Key": key(path),
            "ConditionExpression": "Info = :info",
            "ExpressionAttributeValues": {":info": {"S": info}},
        });
        let answer = self.call("DeleteItem", arguments).await?;
        if answer.complains_of(CONDITION_FAILED) {
            Ok(Unlocking::Released)
        } else {
            answer.success().map(|_| Unlocking::Released)
        }
    }

    pub async fn digest(&self, path: &str) -> Result<Option<String>> {
        Ok(self.get(&format!("{path}-md5"), "Digest").await?.filter(|digest| !digest.is_empty()))
    }

    pub async fn put_digest(&self, path: &str, digest: &str) -> Result<()> {
        let item = json!({"LockID": {"S": format!("{path}-md5")}, "Digest": {"S": digest}});
        self.call("PutItem", json!({"Item": item})).await?.success().map(drop)
    }

    pub async fn delete_digest(&self, path: &str) -> Result<()> {
        self.call("DeleteItem", json!({"Key": key(&format!("{path}-md5"))})).await?.success().map(drop)
    }

    async fn get(&self, id: &str, attribute: &str) -> Result<Option<String>> {
        let found: Value =
            self.call("GetItem", json!({"Key": key(id), "ConsistentRead": true})).await?.success()?.json()?;
        Ok(found["Item"][attribute]["S"].as_str().map(String::from))
    }

    async fn call(&self, operation: &str, mut arguments: Value) -> Result<HttpResponse> {
        arguments["TableName"] = self.name.as_str().into();
        let request =
            Request::new(Method::POST, &self.url).header("x-amz-target", format!("DynamoDB_20120810.{operation}"));
        let request = request.body("application/x-amz-json-1.0", arguments.to_string());
        self.client.send(format!("call {operation} on the DynamoDB table {}", self.name), request).await
    }
}

fn key(id: &str) -> Value {
    json!({"LockID": {"S": id}})
}
