//! Providers: mirrors, registries, checksums, signatures and the lock file.

use serde_json::json;

use super::*;

const DEMO: &str = "registry.example.com/acme/demo";
const ARCHIVE: &str = "terraform-provider-demo_1.2.0_linux_amd64.zip";
const LOCK_FILE: &str = "project/.terraform.lock.hcl";
const FOLDER_MIRROR: &str = "provider_installation {\n  filesystem_mirror { path = \"HOME/mirror\" }\n}";

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)).unwrap()
}

fn requiring(provider: &str, constraints: &[&str]) -> Requirements {
    [
        (provider.parse().unwrap(), constraints.iter().map(ToString::to_string).collect()),
        (Provider::builtin(), Vec::new()),
    ]
    .into()
}

impl Machine {
    fn install(&self, provider: &str, constraints: &[&str], mode: Mode) -> Result<InstalledProvider> {
        Ok(self.installer().providers(&self.project(), &requiring(provider, constraints), mode)?.remove(0))
    }

    fn mirror_unpacked(&self, provider: &str, version: &str, content: &str) {
        self.write(&format!("mirror/{provider}/{version}/{}/terraform-provider-demo", current_platform()), content);
    }
}

/// Has the fixture's Linux package for this machine, signed with one key and vouching for another.
fn registry(signed_with: &str, vouching_for: &str) -> Server {
    registry_with(signed_with, vouching_for, serde_json::Value::Null)
}

fn registry_with(signed_with: &str, vouching_for: &str, packages: serde_json::Value) -> Server {
    let server = Server::start();
    let versions = ["1.1.0", "1.2.0", "1.3.0-beta", "2.0.0"].map(|version| json!({"version": version}));
    server.serve("/providers/acme/demo/versions", json!({"versions": versions}).to_string());
    server.serve("/sums", fixture("SHA256SUMS"));
    server.serve("/sums.sig", fixture(&format!("{signed_with}.sig")));
    let key = String::from_utf8(fixture(&format!("{vouching_for}.asc"))).unwrap();
    let sums = String::from_utf8(fixture("SHA256SUMS")).unwrap();
    for (line, platform) in sums.lines().zip(["other/arm64".into(), current_platform().replace('_', "/")]) {
        let (sum, name) = line.split_once("  ").unwrap();
        let package = json!({
            "protocols": ["5.0"], "filename": name, "download_url": format!("/{name}"), "shasum": sum, "shasums_url": "/sums",
            "shasums_signature_url": "/sums.sig", "signing_keys": {"gpg_public_keys": [{"ascii_armor": key}]},
            "packages": packages,
        });
        server.serve(&format!("/providers/acme/demo/1.2.0/download/{platform}"), package.to_string());
        server.serve(&format!("/{name}"), fixture(name));
    }
    server
}

#[test]
fn a_registry_install_writes_the_peers_lock_file_and_is_not_repeated() {
    for key in ["rsa3072", "ed25519"] {
        let server = registry(key, key);
        let machine = Machine::new(&server.as_registry());
        let constraints = ["< 3, ~> 1.1, != 1.1.5, >= 1", ">= 1.0.0, ~> 1, <= 1.2", "~> 1.2.0, = 1.2"];
        let installed = machine.install(DEMO, &constraints, Mode::Init).unwrap();
        assert_eq!(machine.read(LOCK_FILE).into_bytes(), fixture("written-by-tofu.lock.hcl"));
        assert!(installed.binary.starts_with(machine.path(&format!("project/.terraform/providers/{DEMO}/1.2.0"))));
        for request in server.requests() {
            assert_eq!(request.contains("Bearer t0ken"), request.starts_with("GET /providers/"), "{request}");
        }

        assert_eq!(machine.install(DEMO, &constraints, Mode::Run).unwrap().binary, installed.binary);
        fs::remove_dir_all(machine.path("project/.terraform")).unwrap();
        assert!(machine.install(DEMO, &constraints, Mode::ReadOnly).unwrap().binary.is_file());
        assert_eq!(server.requests(), [""; 0]);
    }
}

#[test]
fn a_changed_archive_changed_checksums_or_a_strangers_signature_are_refused() {
    let install = |server: &Server| {
        let machine = Machine::new(&server.as_registry());
        let outcome = machine.install(DEMO, &["~> 1.0"], Mode::Init);
        assert!(!machine.path(LOCK_FILE).exists() && !machine.path(".cache/hectare/providers").exists());
        outcome
    };
    assert_refused(install(&registry("ed25519", "rsa3072")), "not made by any key");
    for key in ["rsa3072", "ed25519"] {
        let server = registry(key, key);
        server.serve(&format!("/{ARCHIVE}"), zip_of(&[("terraform-provider-demo", "changed")]));
        assert_refused(install(&server), "matches no checksum in its source");
        server.serve("/sums", [fixture("SHA256SUMS"), b"\n".into()].concat());
        assert_refused(install(&server), "not made by any key");
    }
}

#[test]
fn a_passing_server_fault_is_retried() {
    let server = registry("ed25519", "ed25519");
    server.serve_in_turn(
        &format!("/{ARCHIVE}"),
        vec![("503 Busy".into(), Vec::new()), ("200 OK".into(), fixture(ARCHIVE))],
    );
    assert_eq!(
        Machine::new(&server.as_registry()).install(DEMO, &["~> 1.0"], Mode::Run).unwrap().release.version,
        "1.2.0"
    );
}

#[test]
fn a_locked_version_stays_until_an_upgrade() {
    let machine = Machine::new(FOLDER_MIRROR);
    machine.mirror_unpacked(DEMO, "1.0.0", "old");
    assert_refused(machine.install(DEMO, &[], Mode::ReadOnly), "read-only");
    assert_refused(machine.install(DEMO, &["> 1"], Mode::Init), "the newest are 1.0.0");
    assert_refused(machine.install("acme/absent", &[], Mode::Init), "was not found in");
    machine.install(DEMO, &[], Mode::Init).unwrap();

    machine.write(&format!("mirror/{DEMO}/terraform-provider-demo_1.2.0_{}.zip", current_platform()), fixture(ARCHIVE));
    assert_eq!(machine.install(DEMO, &[], Mode::Init).unwrap().release.version, "1.0.0");
    assert_refused(machine.install(DEMO, &["> 1"], Mode::Run), "init -upgrade");
    let upgraded = machine.install(DEMO, &["> 1"], Mode::Upgrade).unwrap();
    assert_eq!(upgraded.release.hashes, ["h1:FzPhs+phfYATFZRC0yWLmj4QRNUfRlMIVk2cwoqCphM="]);
    assert!(fs::read_to_string(upgraded.binary).unwrap().contains("linux_amd64"));

    for (mode, kept) in [(Mode::Run, 1), (Mode::Init, 0)] {
        machine.installer().providers(&machine.project(), &Requirements::new(), mode).unwrap();
        assert_eq!(locked_providers(&machine.project()).unwrap().len(), kept);
    }
}

#[test]
fn a_package_that_changes_after_it_was_locked_is_refused_here_and_on_workers() {
    let machine = Machine::new(FOLDER_MIRROR);
    machine.mirror_unpacked(DEMO, "1.0.0", "good");
    let release = machine.install(DEMO, &[], Mode::Init).unwrap().release;
    assert!(machine.installer().binary(&release).unwrap().is_file());
    machine.mirror_unpacked(DEMO, "1.0.0", "changed");
    assert_refused(machine.install(DEMO, &[], Mode::Run), "matches no checksum in the lock file");
    assert_refused(machine.installer().binary(&release), "matches no checksum in the lock file");
}

#[test]
fn a_lock_file_keeps_its_host_and_its_bytes() {
    let machine = Machine::new(FOLDER_MIRROR);
    machine.mirror_unpacked("registry.opentofu.org/acme/demo", "1.0.0", "program");
    machine.install("registry.terraform.io/acme/demo", &[], Mode::Init).unwrap();
    let as_saved = format!("\u{feff}{}", machine.read(LOCK_FILE).trim_end().replace('\n', "\r\n"));
    machine.write(LOCK_FILE, &as_saved);
    assert_eq!(machine.install("acme/demo", &[], Mode::Init).unwrap().release.provider.host(), "registry.terraform.io");
    assert_eq!(machine.read(LOCK_FILE), as_saved);
}

#[test]
fn overrides_and_patterns_choose_the_source() {
    let machine = Machine::new(
        "provider_installation {\n  dev_overrides {\n    \"acme/demo\" = \"HOME/build\" # mine\n  }\n  \
         filesystem_mirror {\n    path = \"HOME/mirror\"\n    include = [\"registry.example.com/*/*\"]\n    \
         exclude = [\"*/other/*\"]\n  }\n}",
    );
    machine.write("build/terraform-provider-demo", "program");
    let overridden = machine.install("acme/demo", &["9.9.9"], Mode::Init).unwrap();
    assert_eq!(overridden.binary, machine.path("build/terraform-provider-demo"));
    assert!(!machine.path(LOCK_FILE).exists());
    assert_refused(Machine::new("").installer().binary(&overridden.release), "dev_overrides");

    for provider in [DEMO, "registry.example.com/other/demo", "hashicorp/demo"] {
        machine.mirror_unpacked(&provider.parse::<Provider>().unwrap().to_string(), "1.0.0", "program");
        assert_eq!(machine.install(provider, &[], Mode::Init).is_ok(), provider == DEMO, "{provider}");
    }
}

#[test]
fn a_mirror_made_from_a_registry_serves_from_a_folder_and_over_the_network() {
    let origin = registry("ed25519", "ed25519");
    let maker = Machine::new(&origin.as_registry());
    let required = requiring(DEMO, &["~> 1.0"]);
    let platforms = [current_platform(), "other_arm64".into()];
    maker.installer().mirror(&maker.project(), &required, &platforms, &maker.path("mirror")).unwrap();
    maker.installer().lock(&maker.project(), &required, &platforms).unwrap();
    assert_eq!(maker.read(LOCK_FILE).matches("h1:").count(), 2);

    let server = Server::start();
    for name in names_in(&maker.path(&format!("mirror/{DEMO}"))).unwrap() {
        server.serve(&format!("/m/{DEMO}/{name}"), fs::read(maker.path(&format!("mirror/{DEMO}/{name}"))).unwrap());
    }
    let network = format!("provider_installation {{\n  network_mirror {{ url = \"{}/m\" }}\n}}", server.url);
    for config in [network, FOLDER_MIRROR.replace("HOME", maker.0.path().to_str().unwrap())] {
        let machine = Machine::new(&config);
        assert_eq!(machine.install(DEMO, &[], Mode::Init).unwrap().release.version, "1.2.0");
    }
}

#[test]
fn runs_share_the_cache_and_a_project_at_the_same_time() {
    let server = registry("ed25519", "ed25519");
    let machine = Machine::new(&server.as_registry());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert!(machine.install(DEMO, &["~> 1.0"], Mode::Run).unwrap().binary.is_file()));
        }
    });
}

#[test]
fn a_host_block_for_terraforms_registry_serves_a_provider_without_a_host() {
    let proxy = registry("ed25519", "ed25519");
    let other = Server::start();
    let machine = Machine::new(&(proxy.as_host("registry.terraform.io") + &other.as_host("registry.opentofu.org")));
    machine.install("acme/demo", &["~> 1.0"], Mode::Init).unwrap();
    assert!(machine.read(LOCK_FILE).contains("\"registry.terraform.io/acme/demo\""));
    assert_eq!(other.requests(), [""; 0]);
}

#[test]
fn a_registrys_packages_lock_every_platform_that_the_publisher_lists() {
    let sums = String::from_utf8(fixture("SHA256SUMS")).unwrap();
    let [other, own] = [0, 1].map(|line| format!("zh:{}", &sums.lines().nth(line).unwrap()[..64]));
    let install = |size: usize| {
        let packages = json!({
            current_platform(): {"hashes": [own], "package_size": size},
            "other_arm64": {"hashes": [other, "h1:listed="], "package_size": 1},
            "third_arm64": {"hashes": ["zh:unsigned", "h1:unsigned="], "package_size": 1},
        });
        let server = registry_with("ed25519", "ed25519", packages);
        let machine = Machine::new(&server.as_registry());
        machine.install(DEMO, &["~> 1.0"], Mode::Init).map(|_| machine.read(LOCK_FILE))
    };
    let locked = install(fixture(ARCHIVE).len()).unwrap();
    assert!(locked.contains("h1:listed=") && !locked.contains("unsigned"), "{locked}");
    assert_refused(install(1), "its source says otherwise");
}

/// Has `archive` with `hash` under Terraform's host, and refuses to say what it has under OpenTofu's.
fn bucket_mirror(archive: Vec<u8>, hash: &str) -> Server {
    let server = Server::start();
    let archives = json!({current_platform(): {"url": "/p.zip", "hashes": [hash]}, "other_arm64": {"url": "/o.zip", "hashes": ["h1:other="]}});
    for (name, document) in [("index", json!({"versions": {"1.2.0": {}}})), ("1.2.0", json!({"archives": archives}))] {
        server.serve(&format!("/registry.terraform.io/acme/demo/{name}.json"), document.to_string());
        let refusal = vec![("403 Forbidden".into(), Vec::new())];
        server.serve_in_turn(&format!("/registry.opentofu.org/acme/demo/{name}.json"), refusal);
    }
    server.serve("/p.zip", archive);
    server
}

fn mirrored_by(server: &Server, more: &str) -> Machine {
    Machine::new(&format!("provider_installation {{ \"network_mirror\" {{ url = \"{}\" {more} }} }}", server.url))
}

#[test]
fn a_mirror_may_refuse_the_name_that_it_lacks_and_is_trusted_for_other_platforms_only_if_told() {
    let server = bucket_mirror(fixture(ARCHIVE), "h1:FzPhs+phfYATFZRC0yWLmj4QRNUfRlMIVk2cwoqCphM=");
    for (provider, is_trusted) in [("acme/demo", false), ("registry.terraform.io/acme/demo", true)] {
        let machine = mirrored_by(&server, &format!("trust_all_hashes = {is_trusted}"));
        machine.install(provider, &[], Mode::Init).unwrap();
        assert_eq!(machine.read(LOCK_FILE).contains("h1:other="), is_trusted);
    }
    server.serve("/registry.terraform.io/acme/demo/index.json", r#"{"versions": {}}"#);
    assert_refused(mirrored_by(&server, "").install("acme/demo", &[], Mode::Init), "403 Forbidden");
}

#[test]
fn a_zip_with_entries_for_folders_fits_the_hash_that_the_peers_give_it() {
    let archive = |text| zip_of(&[("docs/", ""), ("docs/a.md", text), ("terraform-provider-demo", "program")]);
    let hash = "h1:GKoK1cdEbyY6lcJLzlw4DNv+7oJAczAsGloqDQTbKEU=";
    let install = |text| mirrored_by(&bucket_mirror(archive(text), hash), "").install("acme/demo", &[], Mode::Init);
    // The peers lock the hash of the unpacked files.
    assert_ne!(install("a").unwrap().release.hashes, [hash]);
    assert_refused(install("changed"), "matches no checksum in its source");
}

#[test]
fn an_override_leaves_the_providers_entry_in_the_lock_file() {
    let machine = Machine::new(FOLDER_MIRROR);
    machine.mirror_unpacked(DEMO, "1.0.0", "program");
    machine.install(DEMO, &[], Mode::Init).unwrap();
    let locked = machine.read(LOCK_FILE);
    machine.write("build/terraform-provider-demo", "program");
    let installation =
        json!({"provider_installation": [{"dev_overrides": {DEMO: machine.path("build")}}, {"direct": {}}]});
    machine.write(".tofurc", installation.to_string());
    for mode in [Mode::Init, Mode::Upgrade] {
        assert_eq!(machine.install(DEMO, &[], mode).unwrap().release.version, "");
        assert_eq!(machine.read(LOCK_FILE), locked);
    }
}
