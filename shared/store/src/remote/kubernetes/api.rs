//! The objects of one namespace in Kubernetes' API, as JSON. kube-client signs in and carries the requests.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, StatusCode};
use kube_client::Config;
use kube_client::client::AuthError;
use kube_client::config::Kubeconfig;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::remote::Result;
use crate::remote::client::{Client, HttpResponse, Request, Retries, escape, json_error};
use crate::remote::transport::{CONNECTING, Exchange, first_cause, patience, spawn};

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Copy)]
pub enum Kind {
    Secret,
    Lease,
}

pub struct Api {
    client: Client<Connection>,
    pub namespace: String,
    pub server: String,
}

#[derive(Clone)]
struct Connection {
    kubeconfig: Kubeconfig,
    /// Made on first use, since that may run a program for credentials.
    client: Arc<Mutex<Option<kube_client::Client>>>,
}

impl Api {
    /// The current context of `kubeconfig` leads to `server`.
    pub fn new(kubeconfig: Kubeconfig, server: String, namespace: String) -> Api {
        let transport = Connection { kubeconfig, client: Arc::default() };
        let client = Client { transport, signer: None, retries: Retries::default(), read_error: json_error };
        Api { client, namespace, server }
    }

    pub fn describe(&self, name: &str) -> String {
        format!("{}/{name} at {}", self.namespace, self.server)
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        let answer = self.send("read", name, Request::new(Method::GET, self.path(kind, name))).await?;
        unless_absent(answer)?.map(|answer| answer.json()).transpose()
    }

    /// Creates the object, or replaces the one that it was read as. False if another has got in between.
    pub async fn put(&self, kind: Kind, object: &Value) -> Result<bool> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let request = match object["metadata"]["resourceVersion"].is_null() {
            true => Request::new(Method::POST, self.path(kind, "")),
            false => Request::new(Method::PUT, self.path(kind, name)),
        };
        let answer = self.send("write", name, request.body("application/json", object.to_string())).await?;
        if answer.status == StatusCode::CONFLICT { Ok(false) } else { answer.success().map(|_| true) }
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        unless_absent(self.send("delete", name, Request::new(Method::DELETE, self.path(kind, name))).await?).map(drop)
    }

    /// The metadata of the Secrets that have these labels.
    pub async fn list_secrets(&self, selector: &str) -> Result<Vec<Value>> {
        let request = Request::new(Method::GET, self.path(Kind::Secret, "")).query("labelSelector", selector);
        let answer = self.send("list", "", request.header("accept", METADATA_ONLY)).await?.success()?;
        let mut list: Value = answer.json()?;
        let items = list.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten();
        Ok(items.filter_map(|item| Some(item.get_mut("metadata")?.take())).collect())
    }

    fn path(&self, kind: Kind, name: &str) -> String {
        let (group, plural) = match kind {
            Kind::Secret => ("api/v1", "secrets"),
            Kind::Lease => ("apis/coordination.k8s.io/v1", "leases"),
        };
        format!("/{group}/namespaces/{}/{plural}/{}", escape(&self.namespace), escape(name))
            .trim_end_matches('/')
            .into()
    }

    async fn send(&self, verb: &str, name: &str, request: Request) -> Result<HttpResponse> {
        self.client.send(format!("{verb} {}", self.describe(name)), request).await
    }
}

impl Exchange for Connection {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, String> {
        let connection = self.clone();
        let patience = patience(request.body());
        let exchange = async move {
            let response = connection.client().await?.send(request.map(Into::into)).await.map_err(describe)?;
            let (head, body) = response.into_parts();
            Ok(http::Response::from_parts(head, body.collect_bytes().await.map_err(describe)?))
        };
        let answer = spawn(async move { tokio::time::timeout(patience, exchange).await }).await?;
        answer.map_err(|_| "the server did not answer in time".to_owned())?
    }
}

impl Connection {
    async fn client(&self) -> Result<kube_client::Client, String> {
        let mut client = self.client.lock().await;
        // A certificate from a program can expire during an apply. Tokens are renewed by the client itself.
        let is_valid = |it: &&kube_client::Client| it.valid_until().is_none_or(|end| jiff::Timestamp::now() < end);
        if let Some(client) = client.as_ref().filter(is_valid) {
            return Ok(client.clone());
        }
        let config = Config::from_custom_kubeconfig(self.kubeconfig.clone(), &Default::default()).await;
        let mut config = config.map_err(|error| error.to_string())?;
        config.connect_timeout = Some(CONNECTING);
        config.default_retry = false;
        Ok(client.insert(config.try_into().map_err(describe)?).clone())
    }
}

/// A 404 of anything but the API itself, such as a proxy's, must not pass for an empty state.
fn unless_absent(answer: HttpResponse) -> Result<Option<HttpResponse>> {
    let is_absent = || answer.json::<Value>().is_ok_and(|status| status["details"]["name"].is_string());
    if answer.status == StatusCode::NOT_FOUND && is_absent() { Ok(None) } else { answer.success().map(Some) }
}

fn describe(error: kube_client::Error) -> String {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    match causes.find_map(|cause| cause.downcast_ref::<AuthError>()) {
        // Its own message has the program's environment and standard output.
        Some(AuthError::AuthExecRun { out, .. }) => {
            format!(
                "the program for credentials failed ({}): {}",
                out.status,
                String::from_utf8_lossy(&out.stderr).trim()
            )
        }
        Some(AuthError::AuthExecParse(_)) => "the program for credentials gave no ExecCredential".into(),
        Some(other) => other.to_string(),
        None => first_cause(&error),
    }
}
