//! OpenTofu's encryption, beside OpenTofu itself: with a passphrase, with moto's KMS, and with Vault's transit engine.

use hectare_tests::cluster::{Process, free_addresses};
use hectare_tests::http;
use serde_json::{Value, json};

use super::adopting::{MIGRATE, cluster_beside, submitter};
use super::s3::MOTO;
use super::*;

/// The secret is in no source file, so any file that holds it has leaked it.
const WITH_SECRET: &str = r#"
variable "n" { default = 1 }
resource "terraform_data" "a" {
  count = var.n
  input = upper("hunter2")
}
output "n" { value = var.n }
"#;
const LEAK: &str = "HUNTER2";
const STATE: &str = "terraform.tfstate";

/// A key provider of this type and its method, both with this name.
fn keys(kind: &str, name: &str, arguments: &str) -> String {
    format!(
        "key_provider {kind:?} {name:?} {{\n{arguments}\n}}\nmethod \"aes_gcm\" {name:?} {{ keys = key_provider.{kind}.{name} }}\n"
    )
}

fn passphrase(name: &str, word: &str) -> String {
    keys("pbkdf2", name, &format!("passphrase = \"{word} {word} {word} {word}\"\niterations = 200000"))
}

/// A `state` block or its like, with these methods in turn.
fn target(header: &str, methods: &[&str]) -> String {
    let reference = |name| if name == "clear" { "unencrypted.clear".into() } else { format!("aes_gcm.{name}") };
    let nested = Vec::from_iter(methods.iter().map(|name| format!("method = method.{}\n", reference(*name))));
    format!("{header} {{\n{}{}", nested.join("fallback {\n"), "}\n".repeat(methods.len()))
}

fn encryption(declarations: &str, methods: &[&str]) -> String {
    format!("\nencryption {{\nmethod \"unencrypted\" \"clear\" {{}}\n{declarations}{}}}", target("state", methods))
}

/// `provider` declares the keys of a name, which has the first or the second of two keys.
fn take_turns_through_a_rotation(server: &Server, provider: impl Fn(&str, usize) -> String) {
    let both = provider("old", 0) + &provider("new", 1);
    let runner = Runner::new(server, &encryption(&both, &["old"]), WITH_SECRET);
    assert_says(&runner.ok("tofu", "apply -auto-approve"), "1 added");
    assert_says(&runner.ok(HECTARE, "apply -auto-approve -var=n=2"), "1 added");
    assert_says(&runner.ok("tofu", "apply -auto-approve -var=n=3"), "1 added");

    let before = runner.folder.read(STATE);
    runner.set_backend(&encryption(&provider("old", 1), &["old"]));
    for command in ["apply -auto-approve", "state rm terraform_data.a", "output"] {
        assert_says(&runner.refused(HECTARE, command), "no method of the encryption block decrypts it");
    }
    assert_eq!(runner.folder.read(STATE), before);

    // An apply that changes nothing is enough, and hectare's leaves no backup under the old key.
    for (engine, next, last) in [(HECTARE, "new", "old"), ("tofu", "old", "new")] {
        runner.set_backend(&encryption(&both, &[next, last]));
        runner.ok(engine, "apply -auto-approve -var=n=3");
        runner.set_backend(&encryption(&both, &[next]));
        runner.ok(if engine == HECTARE { "tofu" } else { HECTARE }, "plan -detailed-exitcode -var=n=3");
        if engine == HECTARE {
            runner.ok(HECTARE, "show terraform.tfstate.backup");
        }
    }
    assert_eq!(runner.files_with(LEAK), "");

    let (killed, cloud) = kill_an_apply(server, &encryption(&both, &["old"]));
    assert_says(&killed.files_with("encrypted_data"), "./terraform.tfstate.journal");
    assert_eq!(killed.files_with("a-1"), "");
    killed.set_backend(&encryption(&both, &["new", "old"]));
    settle_doubt(&killed, &cloud);
    killed.set_backend(&encryption(&both, &["new"]));
    assert_eq!(killed.ok("tofu", "state list").lines().count(), 4);
    assert_says(&killed.ok(HECTARE, "state pull"), "a-1");
    assert_eq!(killed.files_with("a-1"), "");
}

#[test]
fn turns_with_a_passphrase_with_peer() {
    take_turns_through_a_rotation(&Server::stand_in(&[]), |name, key| passphrase(name, ["first", "second"][key]));
}

fn kms_key() -> String {
    let request = MOTO.aws("kms", "POST", "/").header("x-amz-target", "TrentService.CreateKey");
    let created: Value =
        request.header("content-type", "application/x-amz-json-1.1").body("{}").send().unwrap().json().unwrap();
    format!(
        "kms_key_id = {}\nkey_spec = \"AES_256\"\nregion = \"us-east-1\"\nskip_credentials_validation = true\n\
         skip_requesting_account_id = true\nendpoints {{ sts = {:?} }}",
        created["KeyMetadata"]["KeyId"], MOTO.url
    )
}

/// moto decrypts whichever key is named, so another context stands for the wrong key.
#[test]
fn turns_with_aws_kms_with_peer() {
    let arguments = [kms_key(), kms_key()];
    take_turns_through_a_rotation(&MOTO, |name, key| match (name, key) {
        ("old", 1) => keys("aws_kms", name, &format!("{}\nencryption_context = {{ a = \"b\" }}", arguments[0])),
        _ => keys("aws_kms", name, &arguments[key]),
    });
}

#[test]
fn turns_with_the_transit_engine_of_vault_with_peer() {
    let home = Folder::with_main("");
    let [address] = free_addresses();
    let mut vault = Command::new("vault");
    vault.args(["server", "-dev", "-dev-no-store-token", "-dev-root-token-id=root", "-dev-listen-address", &address]);
    let _vault = Process::start(vault.env("HOME", home.path()), home.path().join("log"));
    let post = |path: &str, body: Value| {
        let request = http().post(format!("http://{address}/v1/{path}")).header("x-vault-token", "root");
        request.json(&body).send().and_then(|answer| answer.error_for_status()).is_ok()
    };
    eventually("Vault answers", || post("sys/mounts/keys", json!({"type": "transit"})));
    assert!(post("keys/keys/k0", json!({})) && post("keys/keys/k1", json!({})));
    let mut server = Server::stand_in(&[]);
    server.variables.extend([("BAO_ADDR".into(), format!("http://{address}")), ("BAO_TOKEN".into(), "root".into())]);
    let arguments = |key| format!("key_name = \"k{key}\"\ntransit_engine_path = \"/keys\"");
    take_turns_through_a_rotation(&server, |name, key| keys("openbao", name, &arguments(key)));
}

#[test]
fn the_options_and_the_variable_mean_the_same_with_peer() {
    let block = r#"encryption {
        key_provider "pbkdf2" "inner" { iterations = 200000 }
        key_provider "pbkdf2" "outer" {
          chain                    = key_provider.pbkdf2.inner
          iterations               = 200001
          hash_function            = "sha256"
          key_length               = 24
          salt_length              = 7
          encrypted_metadata_alias = "mine"
        }
        state { enforced = true }
      }"#;
    let variable = r#"{
        "key_provider": {"pbkdf2": {"inner": {"passphrase": "${var.word}"}}},
        "method": {"aes_gcm": {"m": {"keys": "key_provider.pbkdf2.outer", "aad": [1, 2]}}},
        "state": {"method": "method.aes_gcm.m"}}"#;
    let main = format!("{WITH_SECRET}\nvariable \"word\" {{ ephemeral = true }}");
    let runner = Runner::new(&Server::stand_in(&[]), block, &main).with(&[("TF_VAR_word", "long enough to be taken")]);
    runner.ok(HECTARE, "validate");
    assert_says(&runner.refused(HECTARE, "apply -auto-approve"), "names no method");
    let runner = runner.with(&[("TF_ENCRYPTION", variable)]);
    runner.ok(HECTARE, "apply -auto-approve");
    assert_says(&runner.ok("tofu", "apply -auto-approve -var=n=2"), "1 added");
    runner.ok(HECTARE, "plan -var=n=3 -out=saved");
    assert_says(&runner.ok(HECTARE, "apply saved"), "1 added");

    for (variable, words) in [
        ("method \"unencrypted\" \"u\" {}\nstate {\nenforced = false\nmethod = method.unencrypted.u\n}", "is enforced"),
        (&(keys("gcp_kms", "g", "") + &target("state", &["g"])), "and not \"gcp_kms\""),
        (&(keys("pbkdf2", "p", "passphrase = \"s3cret\"") + &target("state", &["p"])), "16 characters"),
        (&(keys("pbkdf2", "p", "chain = key_provider.pbkdf2.p") + &target("state", &["p"])), "in a circle"),
        ("key_provider \"pbkdf2\" \"p\" { passphrase = \"s3cret }", "TF_ENCRYPTION line 1"),
    ] {
        let output = runner.command(HECTARE, "plan").env("TF_ENCRYPTION", variable).output().unwrap();
        let Ran { stderr, .. } = output.into();
        assert!(stderr.contains(words) && !stderr.contains(SECRET), "{stderr}");
    }
}

#[test]
fn a_state_is_encrypted_with_its_backup_and_plans_and_decrypted_again() {
    let key = passphrase("k", "first");
    let runner = Runner::new(&Server::stand_in(&[]), "", WITH_SECRET);
    runner.ok(HECTARE, "apply -auto-approve");
    runner.ok(HECTARE, "plan -out=clear");
    runner.set_backend(&encryption(&(key.clone() + &target("plan", &["k"])), &["k"]));
    assert_says(&runner.refused(HECTARE, "plan"), "it is not encrypted");
    assert_says(&runner.refused(HECTARE, "apply clear"), "It is not encrypted");
    runner.set_backend(&encryption(&key, &["k", "clear"]));
    runner.ok(HECTARE, "apply -auto-approve");
    runner.set_backend(&encryption(&key, &["k"]));
    assert_eq!(runner.files_with(LEAK), "");

    for flag in ["", " -recursive"] {
        runner.ok(HECTARE, &format!("plan -var=n=2 -out=saved{flag}"));
        assert_says(&runner.files_with("encrypted_data"), "./saved");
        runner.ok(HECTARE, "show saved");
        runner.ok(HECTARE, "apply saved");
        runner.ok(HECTARE, "state rm terraform_data.a[1]");
    }
    runner.ok(HECTARE, "state mv -state-out=other terraform_data.a terraform_data.b");
    runner.ok(HECTARE, "state push -force other");
    assert_eq!(runner.files_with(LEAK), "");
    assert_says(&runner.ok(HECTARE, "state pull"), LEAK);

    runner.set_backend("");
    assert_says(&runner.refused(HECTARE, "plan"), "it is encrypted");
    assert_says(&runner.refused(HECTARE, "apply saved"), "It is encrypted");
    runner.set_backend(&encryption(&key, &["clear", "k"]));
    runner.ok(HECTARE, "apply -auto-approve -refresh-only");
    assert_says(&runner.folder.read(STATE), LEAK);
}

#[test]
fn in_a_backend_the_journal_and_a_rescued_state_are_encrypted_too() {
    let server = Server::stand_in(&[]);
    let block = encryption(&passphrase("k", "first"), &["k"]);
    let backend = stand_ins::gcs("b") + &block;
    let (killed, cloud) = kill_an_apply(&server, &backend);
    assert!(server.objects().len() > 3);
    for name in server.objects() {
        assert!(!String::from_utf8_lossy(&server.get(&name)).contains("fake_thing"), "{name}");
    }
    recover(&Runner::new(&server, &backend, &killed.folder.read("main.tf")), &cloud);

    let unwritable = format!("backend \"http\" {{ address = \"{}/http/moved/a\" }}{block}", server.url);
    let runner = Runner::new(&server, &unwritable, WITH_SECRET);
    assert_says(&runner.refused(HECTARE, "apply -auto-approve"), "errored.tfstate");
    assert_says(&runner.folder.read("errored.tfstate"), "encrypted_data");
    runner.set_backend(&block);
    runner.ok(HECTARE, "init -reconfigure");
    runner.ok(HECTARE, "state push errored.tfstate");
    assert_eq!(runner.files_with(LEAK), "");
}

#[test]
fn other_states_are_read_with_their_own_keys_also_on_a_cluster_with_peer() {
    let server = Server::stand_in(&[]);
    let [first, second] = [("a", "first"), ("b", "second")].map(|(name, word)| passphrase(name, word));
    Runner::new(&server, &(stand_ins::gcs("b") + &encryption(&first, &["a"])), COUNTED)
        .ok(HECTARE, "apply -auto-approve");
    let local = Runner::new(&server, &encryption(&second, &["b"]), COUNTED);
    local.ok(HECTARE, "apply -auto-approve -var=n=2");

    let sources = target("default", &["a"]) + &target("remote_state_data_source \"m.module.n.file[0]\"", &["b"]);
    let block = format!("encryption {{\n{first}{second}remote_state_data_sources {{\n{sources}}}\n}}");
    let main = r#"data "terraform_remote_state" "bucket" {
          backend = "gcs"
          config  = { bucket = "b", prefix = "team" }
        }
        module "m" { source = "./m" }
        output "n" { value = data.terraform_remote_state.bucket.outputs.n + 10 * module.m.n }"#;
    let module = r#"data "terraform_remote_state" "file" {
          count   = 1
          backend = "local"
          config  = { path = "other.json" }
        }
        output "n" { value = data.terraform_remote_state.file[0].outputs.n }"#;
    let cluster = cluster_beside(&server, &[]);
    let on_cluster = submitter(&cluster, &server, &block, main).with(&[("HECTARE_STATE", "reader")]);
    let embedded = Runner::new(&server, &block, main);
    for (engine, runner) in [("tofu", &embedded), (HECTARE, &embedded), (HECTARE, &on_cluster)] {
        runner.folder.write("m/main.tf", "module \"n\" { source = \"./n\" }\noutput \"n\" { value = module.n.n }");
        runner.folder.write("m/n/main.tf", module);
        runner.folder.write("hectare.hcl", "files { include = [\"other.json\"] }");
        runner.folder.write("other.json", &local.folder.read(STATE));
        runner.ok(engine, "init");
        assert_says(&runner.ok(engine, "plan"), "n = 21");
    }
    on_cluster.set_backend("");
    assert_says(&on_cluster.refused(HECTARE, "plan"), "it is encrypted");
}

#[test]
fn a_clusters_copy_is_encrypted_and_follows_a_rotation_with_peer() {
    let cluster = cluster_beside(&MOTO, &[]);
    let both = passphrase("old", "first") + &keys("aws_kms", "new", &kms_key());
    let bucket = MOTO.bucket("encrypted", "use_lockfile = true");
    let backend = |methods: &[&str]| bucket.clone() + &encryption(&both, methods);
    let theirs = Runner::new(&MOTO, &backend(&["old"]), WITH_SECRET);
    let remote = submitter(&cluster, &MOTO, &backend(&["old"]), WITH_SECRET);
    theirs.ok("tofu", "init");
    theirs.ok("tofu", "apply -auto-approve");
    assert!(!remote.ok(HECTARE, MIGRATE).contains("Warning"));
    remote.ok(HECTARE, "plan -var=n=2 -out=saved");
    assert!(!remote.ok(HECTARE, "apply saved").contains("Warning"));
    assert_eq!(theirs.ok("tofu", "output -raw n"), "2");

    remote.set_backend(&backend(&["new", "old"]));
    assert!(!remote.ok(HECTARE, "apply -auto-approve -var=n=2").contains("Warning"));
    [&theirs, &remote].iter().for_each(|runner| runner.set_backend(&backend(&["new"])));
    assert_eq!(theirs.ok("tofu", "output -raw n"), "2");

    // A submitter without the block never gets a copy written in the clear.
    remote.set_backend(&bucket);
    assert_says(&remote.ok(HECTARE, "apply -auto-approve -var=n=3"), "not up to date");
    remote.set_backend(&backend(&["new"]));
    remote.ok(HECTARE, "init -leave-cluster");
    theirs.ok("tofu", "plan -detailed-exitcode -var=n=3");

    let local =
        submitter(&cluster, &MOTO, &encryption(&both, &["old"]), WITH_SECRET).with(&[("HECTARE_STATE", "local")]);
    local.ok("tofu", "apply -auto-approve");
    local.ok(HECTARE, MIGRATE);
    local.ok(HECTARE, "apply -auto-approve -var=n=2");
    assert_eq!(local.ok("tofu", "output -raw n"), "2");
    assert_eq!(local.files_with(LEAK) + &remote.files_with(LEAK), "");
}
