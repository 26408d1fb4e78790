//! Kubernetes' API server on loopback, with no nodes.

use std::process::Command;

use reqwest::blocking::{Client, RequestBuilder};

use crate::cluster::{Cluster, Process, free_addresses};
use crate::{Folder, eventually};

pub struct ApiServer {
    pub url: String,
    /// It has `certificates/apiserver.crt`, and the administrator's token in `admin-token`.
    pub files: Folder,
    _process: Process,
}

impl ApiServer {
    pub const TOKEN: &str = "secret";

    /// It keeps its objects in the cluster's etcd.
    pub fn start(cluster: &Cluster) -> ApiServer {
        let [address] = free_addresses();
        let url = format!("https://{address}");
        let files = Folder::with_main("");
        files.write("tokens.csv", &format!("{},admin,admin,system:masters\n", ApiServer::TOKEN));
        files.write("admin-token", ApiServer::TOKEN);
        let script = format!(
            "openssl genrsa -out accounts.key 2048 && \
             exec kube-apiserver --etcd-servers={} --cert-dir=certificates --bind-address=127.0.0.1 --secure-port={} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer={url} --service-account-jwks-uri={url}/openid/v1/jwks \
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key",
            cluster.etcd_url,
            address.rsplit(':').next().unwrap(),
        );
        let mut command = Command::new("sh");
        let process =
            Process::start(command.args(["-c", &script]).current_dir(files.path()), cluster.path("api-server.log"));
        let server = ApiServer { url, files, _process: process };
        eventually("the API server answers", || {
            server.request("GET", "").send().is_ok_and(|it| it.status().is_success())
        });
        server
    }

    /// `path` starts at the namespace `default`.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let client = Client::builder().no_proxy().danger_accept_invalid_certs(true).build().unwrap();
        let url = format!("{}/api/v1/namespaces/default{path}", self.url);
        client.request(method.parse().unwrap(), url).bearer_auth(ApiServer::TOKEN)
    }
}
