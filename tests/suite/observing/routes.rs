//! The JSON behind the page: who may ask, and what it never holds.

use hectare_tests::Folder;
use hectare_tests::cluster::{ADMIN_TOKEN, Cluster, WORKER_TOKEN};
use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::{SECRET, http};
use crate::cluster::security::CERTIFICATES;

/// Gives the status and the body.
fn ask(cluster: &Cluster, token: Option<&str>, method: Method, path: &str) -> (u16, String) {
    let request = http().request(method, format!("http://{}/api/v1/{path}", cluster.address));
    let answer = token.into_iter().fold(request, |request, token| request.bearer_auth(token.trim())).send().unwrap();
    (answer.status().as_u16(), answer.text().unwrap())
}

fn read(cluster: &Cluster, path: &str) -> Value {
    let (status, body) = ask(cluster, Some(ADMIN_TOKEN), Method::GET, path);
    assert!(status == 200 && !body.contains(SECRET), "{path}: {status} {body}");
    serde_json::from_str(&body).unwrap()
}

#[test]
fn every_route_needs_a_token_with_its_role_and_scope() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("mine", "resource \"terraform_data\" \"a\" {}");
    // Its lock puts the state on the list before it is first written.
    folder.write("hectare.hcl", "state { exclusive = true }");
    let id = folder.detach(&["apply"]);
    folder.await_status(&id, "awaiting-approval");
    let token = |name: &str, grant: &[&str]| folder.ok(&[&["tokens", "create"], grant, &[name]].concat());
    let [reader, planner, applier] =
        ["read", "plan", "apply"].map(|role| token(role, &[&format!("-role={role}"), "-states=mi*"]));
    let stranger = token("stranger", &["-role=admin", "-states=other", "-pools=other"]);
    let revoked = token("revoked", &["-role=admin"]);
    folder.ok(&["tokens", "revoke", "revoked"]);

    let lists = ["runs", "states", "workers"].map(String::from);
    let mut reads = ["", "/timeline", "/plan", "/plan/0"].map(|rest| format!("runs/{id}{rest}")).to_vec();
    reads.push("history?state=mine&workspace=default".into());
    let writes = ["approve", "cancel"].map(|action| format!("runs/{id}/{action}"));
    let own = "token".to_owned();
    let mut routes = Vec::new();
    routes.extend(lists.iter().chain(&reads).chain([&own]).map(|path| (Method::GET, path)));
    routes.extend(writes.iter().map(|path| (Method::POST, path)));
    for (method, path) in routes {
        let status = |token| ask(&cluster, token, method.clone(), path).0;
        let outsiders = [None, Some("a-wrong-token"), Some(&revoked), Some(WORKER_TOKEN)];
        assert_eq!(outsiders.map(status), [401, 401, 401, 403], "{path}");
        let expected = if method == Method::GET { 200 } else { 403 };
        assert_eq!([status(Some(&reader)), status(Some(&planner))], [expected; 2], "{path}");
        if lists.contains(path) {
            assert_eq!(ask(&cluster, Some(&stranger), Method::GET, path), (200, "[]".into()));
            assert_eq!(read(&cluster, path).as_array().unwrap().len(), 1, "{path}");
        } else if *path != own {
            assert_eq!(status(Some(&stranger)), 403, "{path}");
        }
    }

    assert_eq!(ask(&cluster, Some(&applier), Method::GET, &writes[0]).0, 405);
    assert_eq!(folder.run_info(&id)["status"], "awaiting-approval");
    assert_eq!(ask(&cluster, Some(&applier), Method::POST, &writes[0]).0, 204);
    folder.await_status(&id, "succeeded");
    assert_eq!(folder.run_info(&id)["approved_by"], "apply");
    assert_eq!(ask(&cluster, Some(&applier), Method::POST, &writes[1]).0, 409);
    let huge = format!(
        "runs/{id}/timeline?skip={}&edition={}",
        u64::MAX,
        read(&cluster, &reads[1])["edition"].as_str().unwrap()
    );
    let mistakes =
        ["runs/none", "nothing", "history", &format!("runs/{id}/plan/9"), &format!("runs/{id}/plan?skip=-1"), &huge];
    assert_eq!(mistakes.map(|path| ask(&cluster, Some(&reader), Method::GET, path).0), [404, 404, 400, 404, 400, 200]);
}

#[test]
fn a_saved_plan_is_searched_and_shown_without_its_secrets() {
    let cluster = Cluster::with_workers(1);
    let main = r#"
        variable "hidden" { sensitive = true }
        resource "fake_thing" "a" {
          name   = "a"
          value  = var.hidden
          secret = "swordfish-4711"
          provisioner "local-exec" { command = "echo ${var.hidden}" }
        }
        module "Many" { source = "./many" }
        output "hidden" {
          value     = var.hidden
          sensitive = true
        }"#;
    let folder = cluster.folder("searched", main);
    folder.write("many/main.tf", "resource \"terraform_data\" \"n\" { count = 130 }");
    folder.ok(&["plan", "-out=saved", &format!("-var=hidden={SECRET}")]);
    folder.ok(&["apply", "saved"]);
    let run = format!("runs/{}", read(&cluster, "runs")[0]["id"].as_str().unwrap());
    let plan = |rest: &str| read(&cluster, &format!("{run}/plan{rest}"));

    assert_eq!(plan("")["actions"], json!([["create", 131], ["outputs", 1]]));
    assert_eq!(plan("?module=module.Many&skip=100")["parts"].as_array().unwrap().len(), 30);
    assert_eq!(plan("?search=many+[129")["parts"][0]["address"], "module.Many.terraform_data.n[129]");
    assert_eq!(plan("?search=swordfish")["found"], 0);
    for part in plan("?module=")["parts"].as_array().unwrap() {
        assert!(plan(&format!("/{}", part["part"]))["text"].as_str().unwrap().contains("(sensitive value)"));
    }
    assert_eq!(read(&cluster, &run)["changes"]["added"], 131);
    let timeline = read(&cluster, &format!("{run}/timeline"));
    assert_eq!(timeline["steps"].as_array().unwrap().len(), 132);
    let rest = read(&cluster, &format!("{run}/timeline?skip=130&edition={}", timeline["edition"].as_str().unwrap()));
    assert_eq!(rest["steps"].as_array().unwrap()[..], timeline["steps"].as_array().unwrap()[130..]);
}

#[test]
fn the_page_has_the_tls_of_the_coordinator() {
    let certificates = Folder::with_main(CERTIFICATES);
    certificates.apply();
    let mut cluster = Cluster::only_etcd();
    let mut coordinator = cluster.coordinator_command();
    coordinator.current_dir(certificates.path()).args(["--tls-cert=cert", "--tls-key=key", "--tls-client-ca=ca"]);
    cluster.start_coordinator(&mut coordinator);

    let authority = reqwest::Certificate::from_pem(certificates.read("ca").as_bytes()).unwrap();
    let identity = reqwest::Identity::from_pem((certificates.read("cert") + &certificates.read("key")).as_bytes());
    let trusting = || Client::builder().no_proxy().add_root_certificate(authority.clone());
    let page = |client: Client, scheme| client.get(format!("{scheme}://{}/", cluster.address)).send();
    assert!(page(http(), "http").is_err() && page(trusting().build().unwrap(), "https").is_err());
    let answer = page(trusting().identity(identity.unwrap()).build().unwrap(), "https").unwrap();
    assert!(answer.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    assert!(answer.text().unwrap().contains("<title>hectare</title>"));
}
