//! Which API server the backend's settings lead to, and as whom: a kubeconfig's or the pod's, with arguments over it.

use std::path::PathBuf;

use kube_client::config::{AuthInfo, Cluster, ExecConfig, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster};
use serde_json::json;

use crate::Settings;
use crate::remote::client::{base64, endpoint};
use crate::remote::transport::first_cause;
use crate::settings::{expand_home, variable};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A kubeconfig with one context, and its server's URL.
pub fn load(settings: &Settings) -> Result<(Kubeconfig, String), String> {
    let paths = paths(settings);
    let (mut cluster, mut user) = match &paths[..] {
        [] if settings.is_on("in_cluster_config") => of_pod()?,
        [] => Default::default(),
        _ => from_files(settings, &paths)?,
    };
    let pem = |name| settings.text(name).map(|pem| base64(pem.as_bytes()));
    let missing = "The kubernetes backend needs a config_path, in_cluster_config or a host.";
    let server = endpoint(&settings.text("host").or(cluster.server).ok_or(missing)?, "host")?;
    cluster.server = Some(server.clone());
    cluster.proxy_url = settings.text("proxy_url").or(cluster.proxy_url);
    cluster.certificate_authority_data = pem("cluster_ca_certificate").or(cluster.certificate_authority_data);
    if settings.is_on("insecure") {
        cluster.insecure_skip_tls_verify = Some(true);
    }
    user.client_certificate_data = pem("client_certificate").or(user.client_certificate_data);
    user.client_key_data = pem("client_key").map(Into::into).or(user.client_key_data);
    user.username = settings.text("username").or(user.username);
    user.password = settings.text("password").map(Into::into).or(user.password);
    user.token = settings.text("token").map(Into::into).or(user.token);
    user.exec = exec(settings)?.or(user.exec);

    let context = json!({"name": "", "context": {"cluster": "", "user": ""}});
    let kubeconfig = Kubeconfig {
        clusters: vec![NamedCluster { cluster: Some(cluster), ..Default::default() }],
        auth_infos: vec![NamedAuthInfo { auth_info: Some(user), ..Default::default() }],
        contexts: vec![serde_json::from_value(context).map_err(|error| error.to_string())?],
        current_context: Some(String::new()),
        ..Kubeconfig::default()
    };
    Ok((kubeconfig, server))
}

pub fn server(settings: &Settings) -> Option<String> {
    settings.text("host").or_else(|| Some(load(settings).ok()?.1))
}

fn paths(settings: &Settings) -> Vec<PathBuf> {
    let mut paths = settings.text("config_path").map_or_else(|| settings.list("config_paths"), |path| vec![path]);
    if paths.is_empty() {
        paths.extend(variable("KUBE_CONFIG_PATHS").iter().flat_map(|all| all.split(':')).map(String::from));
    }
    if paths.is_empty() && settings.is_on("load_config_file") {
        paths.push("~/.kube/config".into());
    }
    paths.iter().filter(|path| !path.is_empty()).map(|path| expand_home(path)).collect()
}

fn from_files(settings: &Settings, paths: &[PathBuf]) -> Result<(Cluster, AuthInfo), String> {
    let mut merged = Kubeconfig::default();
    for path in paths.iter().filter(|path| paths.len() == 1 || path.exists()) {
        let cannot = |why: &dyn std::fmt::Display| format!("Cannot read {}: {why}.", path.display());
        let file = Kubeconfig::read_from(path).map_err(|error| match error {
            // The parser's message quotes the lines around the mistake.
            KubeconfigError::Parse(mistake) => {
                let place = mistake.location().map(|it| format!(" on line {}", it.line())).unwrap_or_default();
                cannot(&format!("it is not written as a kubeconfig should be{place}"))
            }
            other => cannot(&first_cause(&other)),
        })?;
        merged = merged.merge(file).map_err(|error| cannot(&error))?;
    }
    let lacks = |kind: &str, name: &str| format!("The kubeconfig has no {kind} {name:?}.");
    let mut context = Default::default();
    if let Some(name) = settings.text("config_context").or(merged.current_context).filter(|name| !name.is_empty()) {
        let found = merged.contexts.into_iter().find(|it| it.name == name).ok_or_else(|| lacks("context", &name))?;
        context = found.context.unwrap_or(context);
    }
    let cluster = settings.text("config_context_cluster").or(Some(context.cluster)).filter(|name| !name.is_empty());
    let cluster =
        cluster.map(|name| merged.clusters.into_iter().find(|it| it.name == name).ok_or(lacks("cluster", &name)));
    let user = settings.text("config_context_auth_info").or(context.user).filter(|name| !name.is_empty());
    let user = user.map(|name| merged.auth_infos.into_iter().find(|it| it.name == name).ok_or(lacks("user", &name)));
    Ok((
        cluster.transpose()?.and_then(|it| it.cluster).unwrap_or_default(),
        user.transpose()?.and_then(|it| it.auth_info).unwrap_or_default(),
    ))
}

fn of_pod() -> Result<(Cluster, AuthInfo), String> {
    let address = variable("KUBERNETES_SERVICE_HOST").zip(variable("KUBERNETES_SERVICE_PORT"));
    let (host, port) = address.ok_or("in_cluster_config needs a pod, and KUBERNETES_SERVICE_HOST is not set.")?;
    let cluster = Cluster {
        server: Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }),
        certificate_authority: Some(format!("{SERVICE_ACCOUNT}/ca.crt")),
        ..Cluster::default()
    };
    Ok((cluster, AuthInfo { token_file: Some(format!("{SERVICE_ACCOUNT}/token")), ..AuthInfo::default() }))
}

fn exec(settings: &Settings) -> Result<Option<ExecConfig>, String> {
    if settings.given("exec").is_none() {
        return Ok(None);
    }
    let variables = settings.map("exec.env").into_iter().map(|(name, value)| json!({"name": name, "value": value}));
    let exec = json!({
        "apiVersion": settings.required("exec.api_version")?,
        "command": settings.required("exec.command")?,
        "args": settings.list("exec.args"),
        "env": Vec::from_iter(variables),
        "interactiveMode": "Never",
    });
    serde_json::from_value(exec).map_err(|error| error.to_string())
}
