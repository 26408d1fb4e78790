//! The http, gcs and azurerm backends, against `tests/bin/stand-in`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;

pub fn http(server: &Server, name: &str) -> String {
    let address = format!("\"{}/http/{name}\"", server.url);
    format!(
        "backend \"http\" {{\naddress = {address}\nlock_address = {address}\nunlock_address = {address}\nretry_wait_min = 0\n}}"
    )
}

pub fn gcs(bucket: &str) -> String {
    format!("backend \"gcs\" {{\nbucket = {bucket:?}\nprefix = \"team\"\n}}")
}

pub fn azurerm(container: &str) -> String {
    format!(
        "backend \"azurerm\" {{\nstorage_account_name = \"account\"\ncontainer_name = {container:?}\nkey = \"a b.tfstate\"\n}}"
    )
}

#[test]
fn turns_over_http_with_peer() {
    let server = Server::stand_in(&[]);
    take_turns(&server, &http(&server, "main"), &[HECTARE, "tofu"]);
}

#[test]
fn turns_on_gcs_with_peer() {
    take_turns(&Server::stand_in(&[]), &gcs("states"), &[HECTARE, "tofu"]);
}

#[test]
fn a_killed_apply_is_recovered_from_a_fresh_folder_though_answers_get_lost() {
    let server = Server::stand_in(&[]);
    recover_in_a_fresh_folder(&server, &gcs("flaky"));
    recover_in_a_fresh_folder(&server, &azurerm("flaky"));
    assert_eq!(server.objects(), ["flaky/a b.tfstate", "flaky/team/default.tfstate"]);
}

#[test]
fn over_http_the_journal_stays_in_the_folder() {
    let server = Server::stand_in(&[]);
    let (runner, cloud) = kill_an_apply(&server, &http(&server, "flaky"));
    recover(&runner, &cloud);
    assert_eq!(server.objects(), ["http/flaky"]);
    assert_says(&runner.refused(HECTARE, "workspace new blue"), "only the default workspace");
}

#[test]
fn a_redirect_never_turns_a_write_into_a_read() {
    let server = Server::stand_in(&[]);
    let runner =
        Runner::new(&server, &format!("backend \"http\" {{ address = \"{}/http/moved/a\" }}", server.url), COUNTED);
    runner.ok(HECTARE, "plan");
    assert_says(&runner.refused(HECTARE, "apply -auto-approve"), "302 Found");
}

#[test]
fn a_journal_is_never_replayed_in_part_or_over_anothers_state() {
    let server = Server::stand_in(&[]);
    let (runner, _cloud) = kill_an_apply(&server, &gcs("b"));
    let state = "b/team/default.tfstate";
    let segment = "b/team/default.tfstate.journal/0000000001";
    let refused_after = |name, change: &dyn Fn(Vec<u8>), words| {
        let original = server.get(name);
        change(original.clone());
        assert_says(&runner.refused(HECTARE, "state list"), words);
        server.put(name, original);
    };
    refused_after(state, &|bytes| server.put(state, [bytes, b" ".into()].concat()), "something else has since written");
    refused_after(segment, &|bytes| server.put(segment, bytes[..bytes.len() - 1].into()), "damaged");
    refused_after(segment, &|_| drop(server.request("DELETE", &format!("/_objects/{segment}")).send()), "removed");
    assert_eq!(runner.ok(HECTARE, "state list").lines().count(), 3);
}

#[test]
fn states_move_between_backends_under_the_peers_names() {
    let server = Server::stand_in(&[]);
    let runner = Runner::new(&server, &http(&server, "main"), COUNTED);
    runner.ok(HECTARE, "apply -auto-approve");
    runner.set_backend(&gcs("bucket"));
    assert_says(&runner.refused(HECTARE, "init"), "-migrate-state");
    runner.ok(HECTARE, "init -force-copy");
    runner.ok(HECTARE, "workspace new blue");
    runner.ok(HECTARE, "apply -auto-approve -var=n=2");
    runner.set_backend(&azurerm("container"));
    runner.ok(HECTARE, "init -force-copy");
    runner.ok(HECTARE, "plan -detailed-exitcode -var=n=2");
    let in_gcs = ["bucket/team/blue.tfstate", "bucket/team/default.tfstate"];
    assert_eq!(
        server.objects(),
        [&in_gcs[..], &["container/a b.tfstate", "container/a b.tfstateenv:blue", "http/main"]].concat()
    );

    for backend in [http(&server, "main"), gcs("bucket"), azurerm("container")] {
        let config = backend.replacen("backend", "backend =", 1).replacen('{', "\nconfig = {", 1);
        let main = format!(
            "data \"terraform_remote_state\" \"r\" {{\n{config}\n}}\noutput \"n\" {{ value = data.terraform_remote_state.r.outputs.n }}"
        );
        assert_says(&Runner::new(&server, "", &main).ok(HECTARE, "plan"), "n = 1");
    }
    for backend in [gcs("missing"), azurerm("missing")] {
        assert_says(&Runner::new(&server, &backend, COUNTED).refused(HECTARE, "plan -lock=false"), "404 Not Found");
    }
}

#[test]
fn azure_takes_each_kind_of_credential() {
    let server = Server::stand_in(&[]);
    let identity = [("ARM_TENANT_ID", "tenant"), ("ARM_CLIENT_ID", "client"), ("ARM_SUBSCRIPTION_ID", "subscription")];
    let runner = Runner::new(&server, &azurerm("c"), COUNTED).with(&identity).with(&[("ARM_ACCESS_KEY", "")]);
    let init =
        |arguments: &str| format!("init -reconfigure -backend-config={}", arguments.replace(' ', " -backend-config="));
    let az = "#!/bin/sh\nprintf '{\"accessToken\": \"for %s.default\"}' \"$4\"\n";
    runner.folder.write("az", az);
    std::fs::set_permissions(runner.folder.path().join("az"), PermissionsExt::from_mode(0o755)).unwrap();
    let url = &server.url;
    let only_our_az = runner.folder.path().display().to_string();
    let runner = runner.with(&[("PATH", &only_our_az)]);
    for (turn, arguments) in [
        &format!("use_azuread_auth=true use_msi=true msi_endpoint={url}/azure/identity"),
        &format!("use_azuread_auth=true use_oidc=true oidc_request_url={url}/azure/oidc oidc_request_token=s3cret"),
        "use_azuread_auth=true use_cli=true",
        // With no token to be had, as on a laptop.
        "use_azuread_auth=true use_cli=true use_oidc=true use_aks_workload_identity=true",
        "sas_token=?sv=2022-11-02&sig=s3cret",
        "use_azuread_auth=true client_secret=s3cret",
        "use_azuread_auth=true use_oidc=true oidc_token=s3cret",
        "resource_group_name=group client_secret=s3cret snapshot=true",
    ]
    .into_iter()
    .enumerate()
    {
        runner.ok(HECTARE, &init(arguments));
        assert_says(&runner.ok(HECTARE, &format!("apply -auto-approve -var=n={}", turn + 1)), "1 added");
    }
    assert!(server.objects().iter().any(|name| name.starts_with("snapshots/c/")));
    for (arguments, words) in
        [("sas_token=sig=wr0ng", "AuthenticationFailed"), ("use_azuread_auth=true client_secret=wr0ng", "AADSTS")]
    {
        let refusal = runner.refused(HECTARE, &init(arguments));
        assert!(refusal.contains(words) && !refusal.contains("wr0ng"), "{refusal}");
    }
}

#[test]
fn google_takes_the_machines_account_or_a_federated_one() {
    let server = Server::stand_in(&[]);
    let runner = Runner::new(&server, &gcs("b"), COUNTED).with(&[("GOOGLE_OAUTH_ACCESS_TOKEN", "")]);
    assert_says(&runner.ok(HECTARE, "apply -auto-approve"), "1 added");
    let federated = json!({
        "type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/google/sts", server.url), "credential_source": {"file": "subject"},
    });
    runner.folder.write("federated.json", &federated.to_string());
    let runner = runner.with(&[("GOOGLE_APPLICATION_CREDENTIALS", "federated.json")]);
    runner.folder.write("subject", SECRET);
    runner.ok(HECTARE, "plan -detailed-exitcode");
    runner.folder.write("subject", "wr0ng");
    assert!(!runner.refused(HECTARE, "plan").contains("wr0ng"));
}

#[test]
fn a_gcloud_login_that_does_not_work_never_gives_way_to_the_machines_account() {
    let server = Server::stand_in(&[]);
    let variables = [("GOOGLE_OAUTH_ACCESS_TOKEN", ""), ("XDG_CONFIG_HOME", "/not-for-gcloud")];
    let runner = Runner::new(&server, &gcs("b"), COUNTED).with(&variables);
    let login = |token| {
        let uri = format!("{}/google/token", server.url);
        json!({"type": "authorized_user", "client_id": "c", "client_secret": "c", "refresh_token": token, "token_uri": uri})
    };
    let file = ".config/gcloud/application_default_credentials.json";
    runner.folder.write(file, &login(SECRET).to_string());
    runner.ok(HECTARE, "plan");
    for content in [login("expired").to_string(), "{".into()] {
        runner.folder.write(file, &content);
        assert_says(&runner.refused(HECTARE, "plan"), "application_default_credentials.json do not work");
    }
}

#[test]
fn a_state_that_the_backend_refuses_is_saved_for_a_push() {
    let server = Server::stand_in(&[]);
    let address = |name: &str| format!("backend \"http\" {{ address = \"{}/http/{name}\" }}", server.url);
    let runner = Runner::new(&server, &address("moved/a"), COUNTED);
    assert_says(&runner.refused(HECTARE, "apply -auto-approve"), "hectare state push errored.tfstate");
    let saved = runner.folder.path().join("errored.tfstate");
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let mended = Runner::new(&server, &address("a"), COUNTED);
    mended.ok(HECTARE, &format!("state push {}", saved.display()));
    mended.ok(HECTARE, "plan -detailed-exitcode");
}

#[test]
fn a_plan_holds_no_secret_of_the_backend() {
    let server = Server::stand_in(&[]);
    let key = "a2tra2tra2tra2tra2tra2tra2tra2tra2tra2tra2s=";
    let planner = Runner::new(&server, &gcs("b"), COUNTED);
    let applier = Runner::new(&server, &gcs("b"), COUNTED);
    let init = format!("init -backend-config=encryption_key={key}");
    let plan = planner.folder.path().join("plan");
    planner.ok(HECTARE, &init);
    planner.ok(HECTARE, "plan -out=plan");
    let backend = hectare_proto::planfile::read(&std::fs::read(&plan).unwrap()).unwrap().backend;
    assert!(backend.contains("team") && !backend.contains(key), "{backend}");
    let apply = format!("apply {}", plan.display());
    assert_says(&applier.refused(HECTARE, &apply), "encryption_key, which a plan does not hold");
    applier.ok(HECTARE, &init);
    assert_says(&applier.ok(HECTARE, &apply), "1 added");
    assert_says(&Runner::new(&server, &gcs("b"), COUNTED).refused(HECTARE, "state list"), "customer-supplied");
}
