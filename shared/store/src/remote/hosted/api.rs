//! The calls of HCP Terraform's API that keep a state: workspaces, their locks, and state versions.

use std::collections::BTreeMap;

use bytes::Bytes;
use hectare_install::Installer;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

use crate::remote::Result;
use crate::remote::client::{Client, HttpResponse, Request, Retries, base64, escape, md5};
use crate::remote::transport::Transport;
use crate::{Settings, StoreError};

const SERVICE: &str = "tfe.v2";
const JSON_API: &str = "application/vnd.api+json";
const REDIRECTS: usize = 5;

pub struct Api {
    pub host: String,
    pub organization: String,
    given_token: Option<String>,
    client: Client,
    /// The API's URL, and the token.
    access: OnceCell<(Url, String)>,
}

pub struct Workspace {
    pub id: String,
    pub name: String,
    /// What its holder said, if it is locked. Not every service tells that.
    pub lock: Option<Option<String>>,
    pub runs_remotely: bool,
    /// It has a state version, or the token may not know.
    may_have_state: bool,
}

pub struct StateVersion {
    pub id: String,
    download_url: Option<String>,
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Api, String> {
        let transport = Transport::new(reqwest::Client::builder())?;
        Ok(Api {
            host: settings.hostname(),
            organization: settings.required("organization")?,
            given_token: settings.text("token"),
            client: Client { transport, signer: None, retries: Retries::default(), read_error },
            access: OnceCell::new(),
        })
    }

    /// None also if the token may not see it.
    pub async fn workspace(&self, name: &str) -> Result<Option<Workspace>> {
        let path = format!("{}/{}", self.workspaces_path(), escape(name));
        let answer = self.call(format!("find the workspace {name}"), Method::GET, &path, None).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let answer = answer.success()?;
        Workspace::of(&answer.json::<Value>()?["data"]).map(Some).ok_or_else(|| answer.unexpected())
    }

    /// The names of all that pass the filters of the query.
    pub async fn workspaces(&self, filters: &[(String, String)]) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut page = 1;
        loop {
            let paging = [("page[number]".into(), page.to_string()), ("page[size]".into(), "100".into())];
            let path = self.workspaces_path() + &query(filters.iter().chain(&paging));
            let answer = self.call("list the workspaces".into(), Method::GET, &path, None).await?.success()?;
            let document: Value = answer.json()?;
            let found = document["data"].as_array().ok_or_else(|| answer.unexpected())?;
            names.extend(found.iter().filter_map(Workspace::of).map(|workspace| workspace.name));
            match document["meta"]["pagination"]["next-page"].as_u64() {
                Some(next) if next > page => page = next,
                _ => return Ok(names),
            }
        }
    }

    /// It runs locally, since hectare could not plan in it otherwise.
    pub async fn create(
        &self,
        name: &str,
        tags: &BTreeMap<String, Option<String>>,
        project: Option<&str>,
    ) -> Result<()> {
        let mut relationships = json!({});
        let tag = |(key, value): (&String, &Option<String>)| match value {
            Some(value) => json!({"type": "tag-bindings", "attributes": {"key": key, "value": value}}),
            None => json!({"type": "tags", "attributes": {"name": key}}),
        };
        let tags = Vec::from_iter(tags.iter().map(tag));
        if let Some(kind) = tags.first().and_then(|first| first["type"].as_str()) {
            relationships[kind] = json!({"data": tags});
        }
        if let Some(project) = project {
            relationships["project"] = json!({"data": {"type": "projects", "id": self.project(project).await?}});
        }
        let attributes = json!({"name": name, "execution-mode": "local"});
        let body = json!({"data": {"type": "workspaces", "attributes": attributes, "relationships": relationships}});
        let purpose = format!("make the workspace {name}, which does not exist or which the token may not see,");
        let created = self.call(purpose, Method::POST, &self.workspaces_path(), Some(body)).await?.success();
        // Another run, or an earlier attempt, may have made it.
        if created.is_err() && self.workspace(name).await?.is_some() { Ok(()) } else { created.map(drop) }
    }

    /// The id of the project with this name.
    pub async fn project(&self, name: &str) -> Result<String> {
        let filter = query([&("filter[names]".into(), name.into())]);
        let path = format!("organizations/{}/projects{filter}", escape(&self.organization));
        let purpose = format!("find the project {name:?}");
        let document: Value = self.call(purpose, Method::GET, &path, None).await?.success()?.json()?;
        let found = document["data"].as_array().into_iter().flatten().find(|it| it["attributes"]["name"] == name);
        let missing = || StoreError::Refused(format!("{} has no project {name:?}.", self.describe()));
        found.and_then(|project| project["id"].as_str()).map(String::from).ok_or_else(missing)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let path = format!("{}/{}", self.workspaces_path(), escape(name));
        self.call(format!("delete the workspace {name}"), Method::DELETE, &path, None).await?.success().map(drop)
    }

    /// `lock`, `unlock` or `force-unlock`. False if the workspace's lock is not as the action needs it.
    pub async fn act(&self, workspace: &Workspace, action: &str, reason: Option<&str>) -> Result<bool> {
        let path = format!("workspaces/{}/actions/{action}", escape(&workspace.id));
        let body = reason.map(|reason| json!({"reason": reason}));
        let answer = self.call(format!("{action} the workspace {}", workspace.name), Method::POST, &path, body).await?;
        if answer.status == StatusCode::CONFLICT { Ok(false) } else { answer.success().map(|_| true) }
    }

    pub async fn current_version(&self, workspace: &Workspace) -> Result<Option<StateVersion>> {
        let path = format!("workspaces/{}/current-state-version", escape(&workspace.id));
        let answer = self.call(format!("read the state of {}", workspace.name), Method::GET, &path, None).await?;
        // The API answers so too if the token may not read states, and that must not pass for an empty one.
        if answer.status == StatusCode::NOT_FOUND && !workspace.may_have_state {
            return Ok(None);
        }
        StateVersion::of(&answer.success()?).map(Some)
    }

    /// A redirect gets the token only if it stays on the same host.
    pub async fn download(&self, workspace: &Workspace, version: &StateVersion) -> Result<Bytes> {
        let (base, token) = self.access().await?;
        let purpose = format!("download the state of {} in {}", workspace.name, self.describe());
        let first = version.download_url.as_ref().and_then(|url| base.join(url).ok());
        let first = first.ok_or_else(|| StoreError::Refused(format!("Cannot {purpose}: it has no URL.")))?;
        let mut url = first.clone();
        for _ in 0..REDIRECTS {
            let mut request = Request::new(Method::GET, url.as_str());
            if url.origin() == first.origin() {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let answer = self.client.send(purpose.clone(), request).await?;
            match answer.header("location").and_then(|next| url.join(next).ok()) {
                Some(next) if answer.status.is_redirection() => url = next,
                _ => return Ok(answer.success()?.body),
            }
        }
        Err(StoreError::Refused(format!("Cannot {purpose}: it redirects more than {REDIRECTS} times.")))
    }

    /// The content goes with the request, so that a crash cannot leave a version that waits for it. With `Force::Yes`
    /// the service also takes another lineage, or a serial that it has seen. None if it finds a conflict.
    pub async fn upload(&self, workspace: &Workspace, state: &[u8], force: Force) -> Result<Option<StateVersion>> {
        #[derive(Deserialize)]
        struct Header {
            serial: u64,
            lineage: String,
        }
        let Header { serial, lineage } =
            serde_json::from_slice(state).map_err(|error| StoreError::Refused(error.to_string()))?;
        let attributes = json!({
            "serial": serial, "lineage": lineage, "md5": hex::encode(md5(state)), "state": base64(state),
            "force": force == Force::Yes,
        });
        let body = json!({"data": {"type": "state-versions", "attributes": attributes}});
        let path = format!("workspaces/{}/state-versions", escape(&workspace.id));
        let answer =
            self.call(format!("write the state of {}", workspace.name), Method::POST, &path, Some(body)).await?;
        match answer.status {
            StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => Ok(None),
            _ => StateVersion::of(&answer.success()?).map(Some),
        }
    }

    fn describe(&self) -> String {
        format!("{}/{}", self.host, self.organization)
    }

    fn workspaces_path(&self) -> String {
        format!("organizations/{}/workspaces", escape(&self.organization))
    }

    async fn call(&self, purpose: String, method: Method, path: &str, body: Option<Value>) -> Result<HttpResponse> {
        let (base, token) = self.access().await?;
        let request = Request::new(method, format!("{base}{path}")).header("authorization", format!("Bearer {token}"));
        let request = request.body(JSON_API, body.map(|body| body.to_string()).unwrap_or_default());
        self.client.send(format!("{purpose} in {}", self.describe()), request.header("accept", JSON_API)).await
    }

    async fn access(&self) -> Result<&(Url, String)> {
        let host = self.host.clone();
        let given = self.given_token.clone();
        let find = move || {
            let cannot = |error| format!("Cannot reach {host}: {error}");
            let installer = Installer::from_environment().map_err(|error| StoreError::Refused(cannot(error)))?;
            let stored = || installer.token_of(&host).map_err(|error| StoreError::Refused(cannot(error)));
            let token = given.map_or_else(stored, |token| Ok(Some(token)))?.ok_or_else(|| {
                StoreError::Refused(format!(
                    "There is no token for {host}. Run `terraform login {host}`, or set TF_TOKEN_{}.",
                    host.replace('-', "__").replace('.', "_")
                ))
            })?;
            Ok((installer.discover(&host, SERVICE).map_err(|error| StoreError::Unavailable(cannot(error)))?, token))
        };
        let stopped = |error| StoreError::Unavailable(format!("Finding the service stopped: {error}"));
        self.access.get_or_try_init(async || tokio::task::spawn_blocking(find).await.map_err(stopped)?).await
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Force {
    No,
    Yes,
}

impl Workspace {
    fn of(resource: &Value) -> Option<Workspace> {
        let attributes = &resource["attributes"];
        let reason = attributes["locked-reason"].as_str().map(String::from);
        Some(Workspace {
            id: resource["id"].as_str()?.into(),
            name: attributes["name"].as_str()?.into(),
            lock: (attributes["locked"] == true).then_some(reason),
            // Older services have only `operations`.
            runs_remotely: attributes["execution-mode"]
                .as_str()
                .map_or(attributes["operations"] == true, |it| it != "local"),
            may_have_state: resource["relationships"]["current-state-version"]["data"].is_object()
                || attributes["permissions"]["can-read-state-versions"] == false,
        })
    }
}

impl StateVersion {
    fn of(answer: &HttpResponse) -> Result<StateVersion> {
        let resource = &answer.json::<Value>()?["data"];
        Ok(StateVersion {
            id: resource["id"].as_str().ok_or_else(|| answer.unexpected())?.into(),
            download_url: resource["attributes"]["hosted-state-download-url"].as_str().map(String::from),
        })
    }
}

fn query<'a>(pairs: impl IntoIterator<Item = &'a (String, String)>) -> String {
    let pairs = pairs.into_iter().map(|(name, value)| format!("{}={}", escape(name), escape(value)));
    format!("?{}", Vec::from_iter(pairs).join("&"))
}

fn read_error(body: &[u8]) -> Option<String> {
    let document: Value = serde_json::from_slice(body).ok()?;
    let parts = ["title", "detail"].into_iter().filter_map(|part| document["errors"][0][part].as_str()?.lines().next());
    Some(Vec::from_iter(parts).join(": "))
}
