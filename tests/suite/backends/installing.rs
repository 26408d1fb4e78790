//! `init` beside OpenTofu's, against a registry, a mirror and a git server on loopback.

use std::os::unix::fs::PermissionsExt;

use hectare_tests::repository;
use serde_json::{Value, json};

use super::*;

const LOCK_FILE: &str = ".terraform.lock.hcl";
const ARCHIVE: &str = "terraform-provider-demo_1.2.0_linux_amd64.zip";

struct Registry {
    server: Server,
    files: Folder,
    host: String,
}

impl Registry {
    /// Its API is under /private/, which needs a token.
    fn start() -> Registry {
        let files = Folder::with_main("");
        let script = r#"set -e
            cp "$0"/SHA256SUMS "$0"/rsa3072.sig "$0"/*.zip .
            git init -q source
            for version in 1.0.0 1.4.0 2.0.0; do
              mkdir -p source/sub && echo "output \"version\" { value = \"$version\" }" >source/sub/main.tf
              git -C source add . && git -C source -c user.name=test -c user.email=test@example.com commit -qm $version
              git -C source tag v$version
            done
            git clone -q --bare source net.git"#;
        let mut prepare = Command::new("sh");
        prepare.args(["-c", script]).arg(repository("shared/install/fixtures")).current_dir(files.path());
        Ran::from(prepare.output().unwrap()).succeeded();
        let server = Server::with_tls(&files);
        let registry = Registry { host: server.url.replace("https://", ""), server, files };
        registry
            .serve(".well-known/terraform.json", json!({"providers.v1": "/private/p/", "modules.v1": "/private/m/"}));
        registry.serve_provider();
        registry.serve_module();
        registry
    }

    fn serve_provider(&self) {
        let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let version = |it| json!({"version": it, "protocols": ["5.0"], "platforms": [{"os": "linux", "arch": arch}]});
        self.serve(
            "private/p/acme/demo/versions",
            json!({"versions": (["1.1.0", "1.2.0", "1.3.0-beta", "2.0.0"].map(version))}),
        );
        let key = std::fs::read_to_string(repository("shared/install/fixtures/rsa3072.asc")).unwrap();
        let sums = self.files.read("SHA256SUMS");
        let package = json!({
            "protocols": ["5.0"], "os": "linux", "arch": arch, "filename": ARCHIVE, "download_url": format!("/{ARCHIVE}"),
            "shasum": sums.lines().find(|line| line.ends_with(ARCHIVE)).unwrap()[..64], "shasums_url": "/SHA256SUMS",
            "shasums_signature_url": "/rsa3072.sig", "signing_keys": {"gpg_public_keys": [{"ascii_armor": key}]},
        });
        self.serve(&format!("private/p/acme/demo/1.2.0/download/linux/{arch}"), package);
    }

    fn serve_module(&self) {
        let versions = ["1.0.0", "1.4.0", "2.0.0"];
        self.serve(
            "private/m/acme/net/any/versions",
            json!({"modules": [{"versions": versions.map(|it| json!({"version": it}))}]}),
        );
        for version in versions {
            let location = format!("git::{}/net.git//sub?ref=v{version}", self.server.url);
            self.serve(&format!("private/m/acme/net/any/{version}/download"), json!({"location": location}));
        }
    }

    fn serve(&self, path: &str, document: Value) {
        self.files.write(path, &document.to_string());
    }

    /// Its token comes from a `credentials_helper`.
    fn runner(&self, main: &str, cli_config: &str) -> Runner {
        let runner = Runner::new(&self.server, "", main);
        let helper = ".terraform.d/plugins/terraform-credentials-vault";
        let script =
            format!("#!/bin/sh\n[ \"$*\" = '--quiet get {}' ] && echo '{{\"token\": \"{SECRET}\"}}'\n", self.host);
        runner.folder.write(helper, &script);
        std::fs::set_permissions(runner.folder.path().join(helper), PermissionsExt::from_mode(0o755)).unwrap();
        runner
            .folder
            .write(".tofurc", &format!("credentials_helper \"vault\" {{\nargs = [\"--quiet\"]\n}}\n{cli_config}"));
        let certificate = self.files.path().join("cert").display().to_string();
        runner.with(&[("GIT_SSL_CAINFO", &certificate), ("TF_CLI_CONFIG_FILE", "")])
    }

    /// Each installs by itself, and then under the other's lock file, which it must leave as it is.
    fn assert_agreement(&self, main: &str, cli_config: &str) {
        for (writer, reader) in [(HECTARE, "tofu"), ("tofu", HECTARE)] {
            let first = self.runner(main, cli_config);
            let second = self.runner(main, cli_config);
            first.ok(writer, "init");
            let lock_file = first.folder.read(LOCK_FILE);
            assert_says(&lock_file, "version     = \"1.2.0\"");
            second.folder.write(LOCK_FILE, &lock_file);
            second.ok(reader, "init");
            assert_eq!(second.folder.read(LOCK_FILE), lock_file, "{reader} changed what {writer} wrote");
        }
    }
}

fn needing(source_host: &str) -> String {
    format!(
        "terraform {{\nrequired_providers {{\ndemo = {{ source = \"{source_host}/acme/demo\", version = \"~> 1.1\" }}\n}}\n}}"
    )
}

#[test]
fn providers_and_lock_files_agree_with_peer() {
    let registry = Registry::start();
    registry.assert_agreement(&needing(&registry.host), "");

    // A mirror's paths hold the registry's name, in which OpenTofu takes no port.
    let services = format!(
        "host \"registry.example.com\" {{\nservices = {{ \"providers.v1\" = \"{}/private/p/\" }}\n}}",
        registry.server.url
    );
    let main = needing("registry.example.com");
    let mirror = registry.files.path().join("mirror");
    let filler = registry.runner(&main, &services).with(&[("TF_TOKEN_registry_example_com", SECRET)]);
    filler.ok(HECTARE, &format!("providers mirror {}", mirror.display()));
    for method in [
        format!("network_mirror {{ url = \"{}/mirror/\" }}", registry.server.url),
        format!("filesystem_mirror {{ path = {mirror:?} }}"),
    ] {
        registry.assert_agreement(&main, &format!("provider_installation {{\n{method}\n}}"));
    }
}

#[test]
fn providers_lock_agrees_with_peer() {
    let registry = Registry::start();
    let lock_file = |engine| {
        let runner = registry.runner(&needing(&registry.host), "");
        runner.ok(engine, "providers lock");
        assert_says(&runner.refused(engine, "providers lock -platform=plan9_mips"), "plan9_mips");
        runner.folder.read(LOCK_FILE).split_once("provider \"").unwrap().1.to_owned()
    };
    assert_eq!(lock_file(HECTARE), lock_file("tofu"));
}

#[test]
fn modules_agree_with_peer() {
    let registry = Registry::start();
    let main = format!(
        r#"module "registry" {{
          source  = "{0}/acme/net/any"
          version = "~> 1.0"
        }}
        module "git" {{ source = "git::https://{0}/net.git//sub?ref=v1.0.0&depth=1" }}
        output "versions" {{ value = "${{module.registry.version}} ${{module.git.version}}" }}"#,
        registry.host
    );
    for (installer, user) in [(HECTARE, "tofu"), ("tofu", HECTARE)] {
        let runner = registry.runner(&main, "");
        runner.ok(installer, "init");
        for engine in [installer, user] {
            assert_says(&runner.ok(engine, "plan"), "\"1.4.0 1.0.0\"");
        }
    }
}

#[test]
fn a_credentials_helper_is_run_and_its_failure_is_reported() {
    let registry = Registry::start();
    let main = needing(&registry.host);
    assert_says(&registry.runner(&main, "").ok(HECTARE, "init"), "1.2.0");
    let runner = registry.runner(&main, "");
    runner
        .folder
        .write(".terraform.d/plugins/terraform-credentials-vault", "#!/bin/sh\necho s3cret; echo sealed >&2; exit 1\n");
    let refusal = runner.refused(HECTARE, "init");
    assert!(refusal.contains("sealed") && !refusal.contains(SECRET), "{refusal}");
    runner.folder.write(".tofurc", "credentials_helper \"other\" {}");
    assert_says(&runner.refused(HECTARE, "init"), "no terraform-credentials-other");
}
