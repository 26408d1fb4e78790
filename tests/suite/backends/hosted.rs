//! The `cloud` block and the `remote` backend, against the stand-in for HCP Terraform's API.

use serde_json::json;

use super::adopting::{MIGRATE, cluster_beside, move_there_and_back, submitter};
use super::*;

struct Service {
    server: Server,
    host: String,
    _files: Folder,
}

impl Service {
    fn start() -> Service {
        let files = Folder::with_main("");
        files.write(".well-known/terraform.json", r#"{"tfe.v2": "/api/v2/", "tfe.v2.1": "/api/v2/"}"#);
        let server = Server::with_tls(&files);
        Service { host: server.url.replace("https://", ""), server, _files: files }
    }

    /// `kind` is `cloud` or `backend "remote"`.
    fn block(&self, kind: &str, workspaces: &str) -> String {
        let host = &self.host;
        format!(
            "{kind} {{\nhostname = {host:?}\norganization = \"acme\"\ntoken = {SECRET:?}\nworkspaces {{\n{workspaces}\n}}\n}}"
        )
    }

    /// Makes the workspace, since the peers would make one that runs remotely.
    fn named(&self, kind: &str, name: &str) -> String {
        self.call("POST", "", json!({"name": name, "execution-mode": "local"}));
        self.block(kind, &format!("name = {name:?}"))
    }

    fn call(&self, method: &str, path: &str, attributes: serde_json::Value) {
        let request = self.server.request(method, &format!("/api/v2/organizations/acme/workspaces{path}"));
        let body = json!({"data": {"attributes": attributes}});
        request.bearer_auth(SECRET).json(&body).send().unwrap().error_for_status().unwrap();
    }
}

const REMOTE: &str = "backend \"remote\"";

#[test]
fn turns_in_a_cloud_workspace_with_peers() {
    let service = Service::start();
    let runners = share(&service.server, &service.named("cloud", "app"), &[HECTARE, "terraform", "tofu"]);
    let [(_, ours), (peer, theirs), ..] = &runners[..] else { panic!() };
    assert_eq!(ours.ok(HECTARE, "workspace list"), "* app\n\n");
    kill(theirs.hold_lock(peer));
    assert_eq!(ours.lock_id(), "acme/app");
    ours.ok(HECTARE, "force-unlock -force acme/app");
    kill(ours.hold_lock(HECTARE));
    theirs.ok(peer, "force-unlock -force acme/app");
    // hectare follows each peer's `init`.
    runners.iter().for_each(|(_, runner)| drop(runner.ok(HECTARE, "plan -detailed-exitcode -var=n=3")));
    ["terraform", "tofu"].iter().for_each(|peer| drop(runners[0].1.ok(peer, "init")));
}

#[test]
fn turns_in_the_remote_backend_with_peers() {
    let service = Service::start();
    let runners = share(&service.server, &service.named(REMOTE, "app"), &[HECTARE, "tofu", "terraform"]);
    runners.iter().for_each(|(_, runner)| drop(runner.ok(HECTARE, "plan -detailed-exitcode -var=n=3")));
    ["terraform", "tofu"].iter().for_each(|peer| drop(runners[0].1.ok(peer, "init")));
}

#[test]
fn workspaces_by_tags_and_by_prefix_are_shared_with_peer() {
    let service = Service::start();
    service.named("cloud", "untagged");
    for (kind, workspaces, peer, names) in [
        ("cloud", "tags = [\"eu\", \"app\"]\nproject = \"platform\"", "tofu", ["a", "b", "c"]),
        ("cloud", "tags = [\"us\", \"app\"]", "terraform", ["g", "h", "i"]),
        ("cloud", "tags = { team = \"net\" }", "terraform", ["d", "e", "f"]),
        (REMOTE, "prefix = \"web-\"", "terraform", ["a", "b", "c"]),
    ] {
        let runner = Runner::new(&service.server, &service.block(kind, workspaces), COUNTED);
        runner.ok(HECTARE, "init");
        assert_says(&runner.refused(HECTARE, "plan"), "no default workspace");
        names.iter().for_each(|name| drop(runner.ok(HECTARE, &format!("workspace new {name}"))));
        runner.ok(HECTARE, "apply -auto-approve -var=n=2");
        runner.ok(HECTARE, &format!("workspace delete {}", names[0]));
        let listed = runner.ok(HECTARE, "workspace list");
        assert_eq!(listed, format!("  {}\n* {}\n\n", names[1], names[2]));
        runner.ok(peer, "init");
        assert_eq!(runner.ok(peer, "workspace list"), listed);
        runner.ok(peer, "plan -detailed-exitcode -var=n=2");
        runner.ok(HECTARE, "plan -detailed-exitcode -var=n=2");
        if kind == "cloud" {
            assert_says(&runner.with(&[("TF_WORKSPACE", "untagged")]).refused(HECTARE, "plan"), "lacks the tags");
        }
    }
}

#[test]
fn the_token_of_login_reads_a_remote_state_and_one_that_cannot_read_finds_no_empty_state() {
    let service = Service::start();
    let host = &service.host;
    let block = service.named(REMOTE, "net");
    Runner::new(&service.server, &block, COUNTED).ok(HECTARE, "apply -auto-approve -var=n=2");
    let config = format!("{{ hostname = {host:?}, organization = \"acme\", workspaces = {{ name = \"net\" }} }}");
    let reader = Runner::new(&service.server, "", &super::cluster::reader("remote", &config));
    let reader = reader.with(&[("TF_CLI_CONFIG_FILE", "")]);
    assert_says(&reader.refused(HECTARE, "plan"), &format!("terraform login {host}"));
    let stored = json!({"credentials": {host: {"token": SECRET}}});
    reader.folder.write(".terraform.d/credentials.tfrc.json", &stored.to_string());
    assert_says(&reader.ok(HECTARE, "plan"), "n = \"2\"");

    for (token, words) in [("s3cret-blind", "404 Not Found"), ("wrong", "401 Unauthorized")] {
        assert_says(
            &Runner::new(&service.server, &block.replace(SECRET, token), COUNTED).refused(HECTARE, "plan"),
            words,
        );
    }
}

#[test]
fn a_cloud_block_can_be_filled_from_the_environment_and_needs_its_workspace_selected() {
    let service = Service::start();
    let main = "output \"w\" { value = terraform.workspace }";
    let named = Runner::new(&service.server, &service.block("cloud", "name = \"new\""), main);
    assert_says(&named.refused(HECTARE, "plan"), "`hectare init` selects it");
    named.ok(HECTARE, "init");
    assert_says(&named.ok(HECTARE, "apply -auto-approve"), "w = \"new\"");
    let variables = [("TF_CLOUD_HOSTNAME", &*service.host), ("TF_CLOUD_ORGANIZATION", "acme"), ("TF_WORKSPACE", "new")];
    let bare = Runner::new(&service.server, &format!("cloud {{ token = {SECRET:?} }}"), main).with(&variables);
    bare.ok(HECTARE, "plan -detailed-exitcode");
    assert_says(&bare.refused(HECTARE, "apply -auto-approve -lock=false"), "without its lock");
}

#[test]
fn a_workspace_that_runs_remotely_is_read_and_migrated_but_not_planned() {
    let service = Service::start();
    let runner = Runner::new(&service.server, "", COUNTED);
    runner.ok(HECTARE, "apply -auto-approve -var=n=2");
    runner.set_backend(&service.named("cloud", "app"));
    runner.ok(HECTARE, "init -force-copy");
    runner.ok(HECTARE, "apply -auto-approve -var=n=3");
    service.call("PATCH", "/app", json!({"execution-mode": "remote"}));
    for command in ["plan", "apply -auto-approve", "destroy -auto-approve", "import terraform_data.a[7] id"] {
        assert_says(&runner.refused(HECTARE, command), "Remote runs are not supported");
    }
    assert_eq!(runner.ok(HECTARE, "output -raw n"), "3");
    runner.set_backend("");
    assert_says(&runner.ok(HECTARE, "init -force-copy"), "Variables have not been moved");
    assert_eq!(runner.ok(HECTARE, "workspace show"), "default\n");
    runner.ok(HECTARE, "plan -detailed-exitcode -var=n=3");
}

#[test]
fn after_a_kill_the_folder_has_the_journal_and_the_workspace_names_what_is_in_doubt() {
    let service = Service::start();
    let block = service.named("cloud", "app");
    let (runner, cloud) = kill_an_apply(&service.server, &block);
    runner.ok(HECTARE, &format!("force-unlock -force {}", runner.lock_id()));
    let fresh = Runner::new(&service.server, &block, &runner.folder.read("main.tf"));
    fresh.ok(HECTARE, "init");
    assert_says(&fresh.ok(HECTARE, "recover -json"), "fake_thing.d");
    settle_doubt(&runner, &cloud);
}

#[test]
fn workspaces_move_onto_a_cluster_and_back_with_peers() {
    let service = Service::start();
    let Service { server, host, .. } = &service;
    let cluster = cluster_beside(server, &[]);
    move_there_and_back(&cluster, server, &service.named("cloud", "a"), "terraform", &format!("cloud/{host}/acme/a"));
    move_there_and_back(&cluster, server, &service.named(REMOTE, "b"), "tofu", &format!("remote/{host}/acme/b"));

    let block = service.named(REMOTE, "c");
    let embedded = Runner::new(server, &block, COUNTED);
    let first = submitter(&cluster, server, &block, COUNTED);
    service.call("PATCH", "/c", json!({"execution-mode": "agent"}));
    assert_says(&first.refused(HECTARE, "plan"), "Remote runs are not supported");
    service.call("PATCH", "/c", json!({"execution-mode": "local"}));
    embedded.ok(HECTARE, "apply -auto-approve");
    service.call("PATCH", "/c", json!({"execution-mode": "remote"}));
    assert_says(&first.ok(HECTARE, MIGRATE), "Variables have not been moved");
    // The lock passes to whichever user's token writes the copy.
    let second = submitter(&cluster, server, &block.replace(SECRET, "s3cret-other"), COUNTED);
    assert!(!second.ok(HECTARE, "apply -auto-approve -var=n=2").contains("Warning"));
    assert_eq!(embedded.ok(HECTARE, "output -raw n"), "2");
    first.ok(HECTARE, "init -leave-cluster");
    embedded.ok(HECTARE, "state rm terraform_data.a[1]");
}

#[test]
fn tagged_workspaces_move_together_and_then_need_no_token() {
    let service = Service::start();
    let server = &service.server;
    let cluster = cluster_beside(server, &[]);
    let block = service.block("cloud", "tags = [\"app\"]");
    let embedded = Runner::new(server, &block, COUNTED);
    embedded.ok(HECTARE, "workspace new one");
    embedded.ok(HECTARE, "apply -auto-approve");
    let remote = submitter(&cluster, server, &block, COUNTED);
    remote.ok(HECTARE, "init");
    assert_eq!(remote.ok(HECTARE, "workspace show"), "one\n");
    embedded.ok(HECTARE, "workspace new two");
    embedded.ok(HECTARE, "apply -auto-approve -var=n=2");
    remote.ok(HECTARE, MIGRATE);
    remote.ok(HECTARE, "workspace new three");
    assert!(!remote.ok(HECTARE, "apply -auto-approve -var=n=3").contains("Warning"));

    let tokenless = submitter(&cluster, server, &block.replace(&format!("token = {SECRET:?}"), ""), COUNTED);
    tokenless.ok(HECTARE, "init");
    tokenless.ok(HECTARE, "workspace select two");
    tokenless.ok(HECTARE, "plan -detailed-exitcode -var=n=2");
    remote.ok(HECTARE, "init -leave-cluster");
    embedded.ok(HECTARE, "workspace select three");
    embedded.ok(HECTARE, "plan -detailed-exitcode -var=n=3");
}

#[test]
fn a_state_that_was_pushed_to_a_cluster_stays_in_the_default_workspace() {
    let service = Service::start();
    let cluster = cluster_beside(&service.server, &[]);
    let runner = submitter(&cluster, &service.server, "", COUNTED).with(&[("HECTARE_STATE", "pushed")]);
    let source = Folder::with_main(COUNTED);
    source.apply();
    let pusher = cluster.folder("pushed", "");
    pusher.write("pulled", &source.ok(&["state", "pull"]));
    pusher.ok(&["state", "push", "pulled"]);
    runner.set_backend(&service.named("cloud", "app"));
    runner.ok(HECTARE, "init");
    assert_says(&runner.ok(HECTARE, "apply -auto-approve -var=n=2"), "1 added");
}
