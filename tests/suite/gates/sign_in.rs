//! Tokens of an issuer, as pipelines and workers have them.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hectare_tests::api_server::ApiServer;
use hectare_tests::cluster::Process;
use jsonwebtoken::{EncodingKey, Header};

use super::issuer::{Issuer, Key, now};
use super::*;

const LIST: [&str; 2] = ["runs", "list"];

fn config(issuer: &Issuer, grants: &[(&str, &str, &str)]) -> String {
    let grant = |(name, claims, rest): &(&str, &str, &str)| {
        format!("grant {name:?} {{\n issuer = \"ci\"\n claims = {claims}\n {rest}\n}}\n")
    };
    format!(
        "issuer \"ci\" {{\n url = {:?}\n audience = \"hectare\"\n}}\n{}",
        issuer.url,
        String::from_iter(grants.iter().map(grant))
    )
}

#[test]
fn expired_foreign_and_unsigned_tokens_are_refused_and_keys_may_rotate() {
    let [issuer, foreign] = [(); 2].map(|()| Issuer::start());
    let cluster = gated(&config(&issuer, &[("all", r#"{ sub = "someone" }"#, r#"role = "read""#)]), &[]);
    let good = issuer.token(json!({}));
    with_token(&cluster, &good).ok(&LIST);
    let claims = issuer.claims(json!({}));
    let encode = |part: &Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let parts = Vec::from_iter(good.split('.'));
    let refused = [
        (issuer.token(json!({"exp": now() - 120})), "has expired"),
        (issuer.token(json!({"exp": null})), "lacks the claim exp"),
        (issuer.token(json!({"nbf": now() + 300})), "is not valid yet"),
        (issuer.token(json!({"aud": "another"})), "is for another audience"),
        (issuer.token(json!({"aud": null})), "lacks the claim aud"),
        (issuer.token(json!({"sub": "another"})), "grant matches the claims"),
        (foreign.token(json!({})), "does not know this token"),
        (Key::new("first").sign(&claims), "is not signed by any of its keys"),
        (format!("{}.{}.{}", parts[0], encode(&issuer.claims(json!({"more": 1}))), parts[2]), "is not signed by any"),
        (format!("{}.{}.", parts[0], parts[1]), "is not signed by any"),
        (format!("{}.{}.", encode(&json!({"alg": "none"})), encode(&claims)), "token"),
        (
            jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(&[7; 32]).unwrap()).unwrap(),
            "one of its algorithms",
        ),
    ];
    for (token, why) in refused {
        assert_says(&with_token(&cluster, &token).refused(&LIST), why);
        assert!(!cluster.log("coordinator").contains(&token));
    }
    issuer.rotate("second");
    with_token(&cluster, &issuer.token(json!({}))).ok(&LIST);
    assert_says(&with_token(&cluster, &good).refused(&LIST), "is not signed by any of its keys");
}

#[test]
fn grants_go_by_single_claims_and_their_scopes_do_not_combine() {
    let issuer = Issuer::start();
    let grants = [
        (
            "prod",
            r#"{ repository = "acme/*", "/nested/groups" = ["a", "b"] }"#,
            "role = \"plan\"\nstates = [\"prod\"]\npools = [\"default\"]",
        ),
        ("scratch", r#"{ repository = "acme/*" }"#, "role = \"apply\"\nstates = [\"scratch\"]"),
        ("mail", r#"{ email = "*@example.com" }"#, "role = \"admin\""),
    ];
    let cluster = gated(&config(&issuer, &grants), &["default"]);
    let both =
        with_token(&cluster, &issuer.token(json!({"repository": "acme/infra", "nested": {"groups": ["c", "b"]}})));
    both.ok(&["plan"]);
    assert_says(&both.refused(&APPLY), "does not cover the state \"prod\"");
    assert_says(&both.refused(&["plan", "-pool=other"]), "does not cover the pool");
    assert_says(both.json(&["runs", "list", "-json"])[0]["submitted_by"].as_str().unwrap(), "ci:someone");
    let one = with_token(&cluster, &issuer.token(json!({"repository": "acme/infra", "nested": {"groups": ["c"]}})));
    assert_says(&one.refused(&["plan"]), "does not cover the state");
    let mail = |is_verified| {
        with_token(&cluster, &issuer.token(json!({"email": "a@example.com", "email_verified": is_verified})))
    };
    mail(true).ok(&LIST);
    assert_says(&mail(false).refused(&LIST), "grant matches the claims");
    reload(&cluster, &config(&issuer, &grants[1..]));
    assert_says(&both.refused(&["plan"]), "does not cover the state");
}

#[test]
fn a_login_is_renewed_by_its_refresh_token_which_is_then_replaced() {
    let issuer = Issuer::start();
    let config = config(&issuer, &[("all", r#"{ sub = "someone" }"#, r#"role = "read""#)]);
    let cluster = gated(&config.replace("audience", "client_id"), &[]);
    let mut laptop = with_token(&cluster, "");
    laptop.environment.push(("XDG_CONFIG_HOME", laptop.path().display().to_string()));
    let url = format!("http://{}", cluster.address);
    let expired =
        |refresh: &str| json!({&url: {"token": "old", "refresh_token": refresh, "expires_at": 1}}).to_string();
    laptop.write("hectare/logins.json", &expired("first"));
    laptop.ok(&LIST);
    let stored: Value = serde_json::from_str(&laptop.read("hectare/logins.json")).unwrap();
    assert_eq!(stored[&url]["refresh_token"], "second");
    laptop.write("hectare/logins.json", &expired("revoked"));
    assert_says(&laptop.refused(&LIST), "run `hectare login`");
}

#[test]
fn an_apply_outlives_its_token_its_grant_and_a_leader() {
    let issuer = Issuer::start();
    let mut cluster = gated(&config(&issuer, &[("all", r#"{ sub = "*" }"#, r#"role = "apply""#)]), &["default"]);
    let admin = cluster.folder("prod", "");
    let signed_in = awaiting(&with_token(&cluster, &issuer.token(json!({}))), &["apply"]);
    let mut short =
        with_token(&cluster, admin.ok(&["tokens", "create", "-role=apply", "-expires-in=15s", "short"]).trim());
    short.environment.push(("HECTARE_STATE", "other".into()));
    let with_static = short.detach(&["apply"]);
    admin.await_status(&with_static, "awaiting-approval");
    std::fs::write(cluster.path("coordinator.hcl"), "").unwrap();
    eventually("the token expires", || short.run(&LIST).stderr.contains("has expired"));
    restart(&mut cluster);
    for id in [signed_in, with_static] {
        admin.ok(&["runs", "approve", &id]);
        assert_says(&admin.ok(&["runs", "logs", "-f", &id]), "succeeded");
    }
}

#[test]
fn a_worker_joins_with_its_service_accounts_token_of_an_api_server_from_conda() {
    let mut cluster = Cluster::only_etcd();
    let folder = cluster.folder("prod", ONE_OBJECT);
    let api = ApiServer::start(&cluster);
    let ApiServer { url, files: secrets, .. } = &api;
    let post = |path: &str, body: Value| {
        let request = api.request("POST", &format!("/serviceaccounts{path}"));
        request.json(&body).send().and_then(|answer| answer.error_for_status()?.json::<Value>())
    };
    let token_of = |account: &str| {
        eventually("the account is made", || post("", json!({"metadata": {"name": account}})).is_ok());
        let issued = post(&format!("/{account}/token"), json!({"spec": {"audiences": ["hectare"]}})).unwrap();
        secrets.write(account, issued["status"]["token"].as_str().unwrap());
        secrets.path().join(account)
    };
    let [worker, other] = ["worker", "other"].map(token_of);
    let issuer = format!(
        r#"issuer "kubernetes" {{
             url        = "{url}"
             audience   = "hectare"
             ca_file    = "{0}/certificates/apiserver.crt"
             token_file = "{0}/admin-token"
           }}
        "#,
        secrets.path().display()
    );
    let grant = r#"grant "workers" {
          issuer = "kubernetes"
          claims = { "/kubernetes.io/namespace" = "default", "/kubernetes.io/serviceaccount/name" = "worker" }
          role   = "worker"
          pools  = ["default"]
        }"#;
    start(&mut cluster, &(issuer.clone() + grant), &[]);
    let join = |name: &str, token: &std::path::Path, pool: &str| {
        let mut command = cluster.worker_command(name);
        command.args(["--pool", pool]).env_remove("HECTARE_WORKER_TOKEN").env("HECTARE_WORKER_TOKEN_FILE", token);
        Process::start(&mut command, cluster.path(&format!("{name}.log")))
    };
    for (token, pool, refusal) in
        [(&other, "default", "grant matches the claims"), (&worker, "applies", "does not cover the pool")]
    {
        assert_eq!(join("w2", token, pool).exit_code(), Some(1));
        assert_says(&cluster.log("w2"), refusal);
    }
    let mut joined = join("w1", &worker, "default");
    assert_says(&folder.ok(&APPLY), "1 added");
    reload(&cluster, &issuer);
    assert_eq!(joined.exit_code(), Some(1));
}
