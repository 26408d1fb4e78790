//! The token that the coordinator signs for each run.

use std::process::Command;

use hectare_tests::cluster::{Process, free_addresses};
use hectare_tests::http;

use super::*;

fn identity(cluster: &Cluster, more: &str) -> String {
    format!("identity {{\n url = \"http://{}\"\n audience = \"vault\"\n{more}\n}}\n", cluster.address)
}

#[test]
fn the_vault_provider_from_conda_reads_in_a_plan_and_writes_only_in_an_apply() {
    let mut cluster = Cluster::only_etcd();
    let config = identity(&cluster, "token_variables = [\"TERRAFORM_VAULT_AUTH_JWT\"]");
    start(&mut cluster, &config, &["default"]);
    let [address] = free_addresses();
    let mut server = Command::new("vault");
    server.args([
        "server",
        "-dev",
        "-dev-no-store-token",
        "-dev-root-token-id=root",
        &format!("-dev-listen-address={address}"),
    ]);
    let _vault = Process::start(server.env("HOME", cluster.path("home")), cluster.path("vault.log"));
    let vault = |method: &str, path: &str, body: Value| {
        let request = http().request(method.parse().unwrap(), format!("http://{address}/v1/{path}"));
        request.header("x-vault-token", "root").json(&body).send().and_then(|answer| answer.error_for_status()?.text())
    };
    eventually("Vault answers", || vault("POST", "sys/auth/jwt", json!({"type": "jwt"})).is_ok());
    vault("POST", "sys/mounts/kv", json!({"type": "kv"})).unwrap();
    vault("POST", "kv/given", json!({"word": "read"})).unwrap();
    vault("POST", "auth/jwt/config", json!({"oidc_discovery_url": format!("http://{}", cluster.address)})).unwrap();
    for (phase, rights) in [("plan", json!(["read"])), ("apply", json!(["read", "create", "update"]))] {
        let policy = format!("path \"kv/*\" {{ capabilities = {rights} }}");
        vault("PUT", &format!("sys/policies/acl/{phase}"), json!({"policy": policy})).unwrap();
        let phases = if phase == "plan" { json!(["plan", "apply"]) } else { json!("apply") };
        let claims = json!({"state": "prod", "phase": phases});
        let role = json!({"role_type": "jwt", "user_claim": "submitter", "bound_audiences": ["vault"], "bound_claims": claims, "token_policies": [phase]});
        vault("POST", &format!("auth/jwt/role/{phase}"), role).unwrap();
    }
    let main = |role: &str| {
        format!(
            r#"provider "vault" {{
                 address          = "http://{address}"
                 skip_child_token = true
                 auth_login_jwt {{ role = {role} }}
               }}
               data "vault_kv_secret" "given" {{ path = "kv/given" }}
               resource "vault_kv_secret" "made" {{
                 path      = "kv/made"
                 data_json = jsonencode({{ word = "${{data.vault_kv_secret.given.data.word}} and written" }})
               }}"#
        )
    };
    let by_phase = main(r#"terraform.applying ? "apply" : "plan""#);
    assert_says(&cluster.folder("prod", &main("\"apply\"")).refused(&["plan"]), "claim \"phase\" does not match");
    assert_says(&cluster.folder("scratch", &by_phase).refused(&APPLY), "claim \"state\" does not match");
    assert_says(&cluster.folder("prod", &main("\"plan\"")).refused(&APPLY), "permission denied");
    assert!(vault("GET", "kv/made", Value::Null).is_err());
    // Vault keeps the keys that it has read, so the next leader must sign with the same one.
    restart(&mut cluster);
    cluster.folder("prod", &by_phase).ok(&APPLY);
    assert_says(&vault("GET", "kv/made", Value::Null).unwrap(), "read and written");
}

#[test]
fn the_tokens_file_is_renewed_during_an_apply_and_gone_after_it() {
    let mut cluster = Cluster::only_etcd();
    let config = identity(&cluster, "lifetime = \"3s\"\n file_variables = [\"CLOUD_TOKEN_FILE\"]");
    start(&mut cluster, &config, &["default"]);
    let script = "echo $CLOUD_TOKEN_FILE > place; cp $HECTARE_IDENTITY_TOKEN_FILE first; \
                  timeout 60 sh -c 'while cmp -s first $CLOUD_TOKEN_FILE; do sleep 0.05; done'; cp $CLOUD_TOKEN_FILE second";
    let main =
        format!("resource \"terraform_data\" \"it\" {{\n provisioner \"local-exec\" {{ command = {script:?} }}\n}}");
    let folder = cluster.folder("a:phase:b", &main);
    folder.ok(&APPLY);
    let claims = |file| jsonwebtoken::dangerous::insecure_decode_claims::<Value>(folder.read(file)).unwrap();
    let [first, second] = ["first", "second"].map(claims);
    assert_eq!([&first["sub"], &first["submitter"]], ["state:a%3Aphase%3Ab:workspace:default:phase:apply", "admin"]);
    assert!(second["exp"].as_u64() > first["exp"].as_u64());
    eventually("the file is removed", || !std::path::Path::new(folder.read("place").trim()).exists());
}
