//! The kubernetes backend, against a real API server. That is slow to start, so one test has all the parts.

use hectare_tests::api_server::ApiServer;
use serde_json::{Value, json};

use super::adopting::{cluster_beside, move_there_and_back};
use super::*;

#[test]
fn secrets_and_leases_of_an_api_server_are_shared_with_peers() {
    let server = Server::stand_in(&[]);
    let cluster = cluster_beside(&server, &[]);
    let api = ApiServer::start(&cluster);
    let context = |name: &str| json!({"name": name, "context": {"cluster": "c", "user": name, "namespace": "unused"}});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "nobody",
        "clusters": [{"name": "c", "cluster": {"server": api.url, "certificate-authority": "certificates/apiserver.crt"}}],
        "users": [{"name": "admin", "user": {"token": ApiServer::TOKEN}}, {"name": "nobody", "user": {}}],
        "contexts": [context("admin"), context("nobody")],
    });
    api.files.write("config", &kubeconfig.to_string());
    let block = |suffix: &str, arguments: &str| {
        let path = api.files.path().join("config");
        format!("backend \"kubernetes\" {{\nsecret_suffix = {suffix:?}\nconfig_path = {path:?}\n{arguments}\n}}")
    };
    let backend = |suffix: &str| block(suffix, "config_context = \"admin\"\nlabels = { team = \"a\" }");

    std::thread::scope(|scope| {
        scope.spawn(|| take_turns(&server, &backend("turns"), &[HECTARE, "terraform", "tofu"]));
        recover_in_a_fresh_folder(&server, &backend("killed"));
        assert_eq!(secrets(&api, "killed"), ["tfstate-default-killed"]);
        workspaces_are_shared(&Runner::new(&server, &backend("spaces"), COUNTED));
        a_large_state_is_written_in_parts(&api, &Runner::new(&server, &backend("large"), LARGE));
        for peer in ["terraform", "tofu"] {
            let name = format!("kubernetes/{}/default/{peer}", api.url.replace("https://", ""));
            move_there_and_back(&cluster, &server, &backend(peer), peer, &name);
        }
    });

    assert_says(&Runner::new(&server, &block("turns", ""), COUNTED).refused(HECTARE, "plan"), "403 Forbidden");
    let misspelt = Runner::new(&server, "backend \"kubernetes\" { secret_suffix = \"a\" }", "")
        .with(&[("KUBE_CONFIG_PATH", "config")]);
    assert_says(&misspelt.refused(HECTARE, "output"), "No such file");
    misspelt.folder.write("config", "kind: Config\nusers:\n- user: {token: s3cret\n");
    let refusal = misspelt.refused(HECTARE, "output");
    assert!(refusal.contains("should be on line") && !refusal.contains(SECRET), "{refusal}");
    let program = r#"exec {
        api_version = "client.authentication.k8s.io/v1beta1"
        command     = "sh"
        args        = ["-c", "echo \"$ANSWER\"; exit $${CODE:-0}"]
        env         = { ANSWER = jsonencode({ kind = "ExecCredential", status = { token = "secret" } }) }
      }"#;
    let runner = Runner::new(&server, &block("turns", program), COUNTED);
    assert_eq!(runner.ok(HECTARE, "output -raw n"), "4");
    let refusal = runner.with(&[("CODE", "3")]).refused(HECTARE, "output");
    assert!(refusal.contains("exit status: 3") && !refusal.contains(ApiServer::TOKEN), "{refusal}");
}

const LARGE: &str = r#"resource "terraform_data" "a" { triggers_replace = file("content") }"#;

fn secrets(api: &ApiServer, suffix: &str) -> Vec<String> {
    let list: Value = api.request("GET", "/secrets").send().unwrap().json().unwrap();
    let names = list["items"].as_array().unwrap().iter().map(|it| it["metadata"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.contains(suffix)).collect()
}

fn workspaces_are_shared(runner: &Runner) {
    runner.ok("tofu", "init");
    runner.ok("tofu", "workspace new theirs");
    runner.ok(HECTARE, "workspace new ours");
    assert_eq!(runner.ok(HECTARE, "workspace list"), "  default\n* ours\n  theirs\n\n");
    runner.ok(HECTARE, "workspace delete theirs");
    assert_eq!(runner.ok("tofu", "workspace list"), "  default\n* ours\n\n");
}

fn a_large_state_is_written_in_parts(api: &ApiServer, runner: &Runner) {
    let fill = |bytes: usize| shell(&runner.folder, &format!("head -c {bytes} /dev/urandom | base64 -w0 >content"));
    fill(1_100_000);
    runner.ok("terraform", "init");
    runner.ok("terraform", "apply -auto-approve");
    runner.ok(HECTARE, "plan -detailed-exitcode");

    // A part that cannot be replaced cuts the write off after the first, as a crash would.
    let part = "/secrets/tfstate-default-large-part-1";
    let mut frozen: Value = api.request("GET", part).send().unwrap().json().unwrap();
    frozen["immutable"] = true.into();
    api.request("PUT", part).json(&frozen).send().unwrap().error_for_status().unwrap();
    assert_says(&runner.refused(HECTARE, "taint terraform_data.a"), "immutable");
    assert_says(&runner.ok(HECTARE, "plan"), "tainted");
    api.request("DELETE", part).send().unwrap().error_for_status().unwrap();
    runner.ok(HECTARE, "apply -auto-approve");
    assert_eq!(secrets(api, "large"), ["tfstate-default-large", "tfstate-default-large-part-1"]);
    runner.ok("terraform", "plan -detailed-exitcode");

    fill(10);
    runner.ok(HECTARE, "apply -auto-approve");
    assert_eq!(secrets(api, "large"), ["tfstate-default-large"]);
}
