//! People sign in through a real OpenID provider: with `hectare login`, and on the page.

use std::process::Command;

use hectare_tests::browser::{Browser, ENTER};
use hectare_tests::cluster::{Process, free_addresses};
use hectare_tests::http;

use super::*;

fn provider_and_cluster(arguments: &[&str]) -> (Process, Cluster) {
    let mut cluster = Cluster::only_etcd();
    let [address] = free_addresses();
    let mut command = Command::new("oidc-provider-mock");
    command.args(["--require-nonce=true", "--port", address.rsplit(':').next().unwrap()]).args(arguments);
    for (user, groups) in [("author", "engineers"), ("reviewer", "platform")] {
        command
            .arg("--user-claims")
            .arg(json!({"sub": user, "email": format!("{user}@example.com"), "groups": [groups]}).to_string());
    }
    let provider = Process::start(&mut command, cluster.path("provider.log"));
    eventually("the provider answers", || http().get(format!("http://{address}/jwks")).send().is_ok());
    std::fs::write(cluster.path("client-secret"), "secret\n").unwrap();
    let config = format!(
        r#"issuer "sso" {{
             url                = "http://{address}"
             client_id          = "hectare"
             client_secret_file = "client-secret"
             name_claim         = "email"
           }}
           grant "engineers" {{
             issuer = "sso"
             claims = {{ groups = "engineers" }}
             role   = "apply"
           }}
           grant "reviewers" {{
             issuer = "sso"
             claims = {{ groups = "platform" }}
             role   = "approve"
           }}
           rule "prod" {{
             states    = ["prod"]
             approvals = 1
             approvers = ["grant:reviewers"]
           }}"#
    );
    start(&mut cluster, &config, &["default"]);
    (provider, cluster)
}

fn laptop(cluster: &Cluster) -> Folder {
    let mut folder = with_token(cluster, "");
    let settings = cluster.path("settings").display().to_string();
    folder.environment.extend([("XDG_CONFIG_HOME", settings), ("BROWSER", "true".into())]);
    folder
}

/// Gives the exit code of `login`, and what it said.
fn log_in(cluster: &Cluster, laptop: &Folder, user: &str) -> (Option<i32>, String) {
    let [address] = free_addresses();
    let port = format!("-port={}", address.rsplit(':').next().unwrap());
    let mut login = Process::start(&mut laptop.command(&["login", &port]), cluster.path("login.log"));
    eventually("it shows an address", || cluster.log("login").contains("S256"));
    let said = cluster.log("login");
    let url = said.split_whitespace().find(|word| word.starts_with("http")).unwrap();
    assert_eq!(http().get(format!("http://{address}/?code=forged&state=other")).send().unwrap().status(), 404);
    assert_says(&http().post(url).form(&[("sub", user)]).send().unwrap().text().unwrap(), "back to the terminal");
    (login.exit_code(), cluster.log("login"))
}

#[test]
fn one_person_submits_after_login_and_another_approves_on_the_page() {
    let (_provider, cluster) = provider_and_cluster(&[]);
    let author = laptop(&cluster);
    assert_says(&author.refused(&["plan"]), "you have not run `hectare login`");
    assert_says(&log_in(&cluster, &author, "author").1, "Signed in as sso:author@example.com.");
    let file = std::fs::metadata(cluster.path("settings/hectare/logins.json")).unwrap();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&file.permissions()) & 0o77, 0);
    let id = awaiting(&author, &APPLY);
    assert_says(&author.refused(&["runs", "approve", &id]), "nobody approves");

    let page = format!("http://{}/", cluster.address);
    let browser = Browser::at(&format!("{page}?code=forged&state=other"));
    browser.await_text("belongs to no attempt");
    browser.open(&format!("{page}#/runs/{id}"));
    browser.activate("Sign in with sso");
    browser.await_text("Authorize Client");
    browser.evaluate("document.querySelector('[name=sub]').focus()");
    browser.press(format!("reviewer{ENTER}"));
    browser.await_text("Waiting for 1 approval");
    assert!(browser.text().contains("sso:reviewer@example.com · approve"));
    assert_eq!(browser.evaluate("location.search"), "");
    browser.screenshot("approval");
    browser.activate("Approve");
    browser.activate("Yes, approve");
    author.await_status(&id, "succeeded");
    assert_eq!(author.run_info(&id)["approved_by"], "sso:reviewer@example.com");
    author.ok(&["logout"]);
    author.refused(&["runs", "list"]);
}

#[test]
fn a_login_ends_with_its_token_and_someone_without_a_grant_gets_none() {
    let (_provider, cluster) = provider_and_cluster(&["--token-max-age=1", "--no-refresh-token=true"]);
    let laptop = laptop(&cluster);
    let (code, said) = log_in(&cluster, &laptop, "stranger@example.com");
    assert_eq!(code, Some(1));
    assert_says(&said, "grant matches the claims");
    assert_eq!(log_in(&cluster, &laptop, "author").0, Some(0));
    eventually("the login expires", || laptop.run(&["runs", "list"]).stderr.contains("run `hectare login`"));
    assert_says(&laptop.refused(&["login", "app.terraform.io"]), "not built for registries");
}
