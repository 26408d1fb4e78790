//! Modules: source addresses, registries, archives and git.

use std::process::Command;

use super::*;
use crate::modules::Source;

const NETWORK: &str = "registry.example.com/acme/network/aws";

impl Machine {
    /// The text of the installed module's `main.tf`.
    fn module(&self, source: &str, version: Option<&str>, mode: Mode) -> Result<String> {
        let folder = self.installer().modules(&self.project(), mode).locate("a.b", source, version)?;
        Ok(self.read(&format!("project/{folder}/main.tf")))
    }

    fn git(&self, arguments: &str) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(arguments.split(' '));
        let output = git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(self.path("repository")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

#[test]
fn sources_are_read_as_the_peers_read_them() {
    for (written, full) in [
        ("acme/network/aws", "registry.opentofu.org/acme/network/aws"),
        ("Example.com:8443/acme/network/aws//modules/a/", "example.com:8443/acme/network/aws//modules/a"),
        ("github.com/acme/network?ref=v1", "git::https://github.com/acme/network.git?ref=v1"),
        ("github.com/acme/network.git/a//b?ref=v1", "git::https://github.com/acme/network.git//a/b?ref=v1"),
        ("git@github.com:acme/network.git//a?ref=x/y", "git::ssh://git@github.com/acme/network.git//a?ref=x/y"),
        ("git::git@example.com:acme/network", "git::ssh://git@example.com/acme/network"),
        ("git::ssh://git@example.com:2222/network.git", "git::ssh://git@example.com:2222/network.git"),
        ("https://example.com/m.zip//a/../b?x=http://y//z", "https://example.com/m.zip//b?x=http://y//z"),
        ("/srv/modules//a", "file:///srv/modules//a"),
    ] {
        assert_eq!(Source::parse(written).unwrap().to_string(), full);
        assert_eq!(Source::parse(full).unwrap(), Source::parse(written).unwrap());
    }
    for (written, words) in [
        ("modules/network", "starts with ./"),
        ("git::--upload-pack=x", "not a registry address or a URL"),
        ("acme/network/aws//../..", "outside its package"),
        ("s3::example.com/m.zip", "must be followed by an https URL"),
        ("hg::https://example.com/m", "hg sources are not supported"),
    ] {
        assert_refused(Source::parse(written), words);
    }
}

#[test]
fn a_registry_module_is_fetched_once_and_kept_while_its_version_fits() {
    let server = Server::start();
    let base = "/modules/acme/network/aws";
    server
        .serve(&format!("{base}/versions"), r#"{"modules":[{"versions":[{"version":"1.0.0"},{"version":"v2.0.0"}]}]}"#);
    server.serve_in_turn(
        &format!("{base}/1.0.0/download"),
        vec![("204 No Content\r\nX-Terraform-Get: /1.zip".into(), Vec::new())],
    );
    server.serve(&format!("{base}/v2.0.0/download"), r#"{"location":"./package//*?archive=zip"}"#);
    server.serve("/1.zip", zip_of(&[("main.tf", "one")]));
    server.serve(&format!("{base}/v2.0.0/package"), zip_of(&[("top/main.tf", "two"), ("top/inner/main.tf", "inner")]));
    let machine = Machine::new(&server.as_registry());

    assert_eq!(machine.module(NETWORK, Some("~> 1.0"), Mode::Init).unwrap(), "one");
    server.requests();
    assert_eq!(machine.module(NETWORK, None, Mode::Init).unwrap(), "one");
    assert_eq!(server.requests(), [""; 0]);
    assert_eq!(machine.module(NETWORK, None, Mode::Upgrade).unwrap(), "two");
    assert_eq!(machine.module(&format!("{NETWORK}//inner"), None, Mode::Run).unwrap(), "inner");
    assert_eq!(machine.module(NETWORK, Some("< 2"), Mode::Run).unwrap(), "one");
    assert_refused(machine.module(NETWORK, Some("> 2"), Mode::Run), "the newest are 2.0.0, 1.0.0");

    server.requests();
    let installer = machine.installer();
    let mut modules = installer.modules(&machine.project(), Mode::Init);
    for key in ["x", "y", "z"] {
        assert_eq!(modules.locate(key, NETWORK, Some("1.0.0")).unwrap(), format!(".terraform/modules/{key}"));
        assert_eq!(machine.read(&format!("project/.terraform/modules/{key}/main.tf")), "one");
    }
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_page_can_name_an_archive_but_no_local_folder() {
    let server = Server::start();
    let machine = Machine::new("");
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    machine.write("main.tf", "from tar");
    archive.append_path_with_name(machine.path("main.tf"), "main.tf").unwrap();
    server.serve("/m.tgz", archive.into_inner().unwrap().finish().unwrap());
    server.serve("/page?terraform-get=1", r#"<html><meta name="terraform-get" content="/m.tgz"></html>"#);
    assert_eq!(machine.module(&format!("{}/page", server.url), None, Mode::Init).unwrap(), "from tar");

    server.serve("/local?terraform-get=1", format!(r#"{{"location":"file://{}"}}"#, machine.path("").display()));
    assert_refused(
        machine.module(&format!("{}/local", server.url), None, Mode::Init),
        "neither a repository nor an archive",
    );
    let error =
        machine.module(&format!("{}/absent.zip?token=s3cret", server.url), None, Mode::Init).unwrap_err().to_string();
    assert!(error.contains("absent.zip: 404") && !error.contains("s3cret"), "{error}");
}

#[test]
fn an_archive_cannot_write_outside_its_folder() {
    let machine = Machine::new("");
    for name in ["../../../../escaped", machine.path("escaped").to_str().unwrap()] {
        machine.write("m.zip", zip_of(&[("main.tf", ""), (name, "x")]));
        assert_refused(machine.module(machine.path("m.zip").to_str().unwrap(), None, Mode::Init), "outside its folder");
        assert!(!machine.path("escaped").exists());
    }
}

#[test]
fn git_checks_out_the_ref_and_takes_no_option_from_a_source() {
    let machine = Machine::new("");
    machine.write("repository/inner/main.tf", "first");
    for command in ["init -b main", "add .", "commit -m first", "tag v1", "branch old"] {
        machine.git(command);
    }
    let first = machine.git("rev-parse HEAD");
    machine.write("repository/inner/main.tf", "second");
    machine.git("commit -am second");

    let source = |query: &str| format!("git::file://{}//inner{query}", machine.path("repository").display());
    for query in ["?ref=v1", "?ref=old", "?ref=v1&depth=1", &format!("?ref={first}")] {
        assert_eq!(machine.module(&source(query), None, Mode::Init).unwrap(), "first", "{query}");
    }
    for query in ["", "?depth=1", "?ref=main"] {
        assert_eq!(machine.module(&source(query), None, Mode::Init).unwrap(), "second", "{query}");
    }
    assert_refused(machine.module(&source("?ref=absent"), None, Mode::Init), "git checkout failed");
    assert_refused(machine.module(&source("?ref=--orphan=x"), None, Mode::Init), "cannot start with a dash");
    assert_refused(machine.module(&source(""), Some("1.0"), Mode::Init), "only a module from a registry");
}

#[test]
fn a_registry_says_whether_its_token_goes_to_the_package() {
    let server = Server::start();
    let elsewhere = Server::start();
    server.serve("/modules/acme/network/aws/versions", r#"{"modules":[{"versions":[{"version":"1.0.0"}]}]}"#);
    elsewhere.serve("/blob?archive=7", zip_of(&[("inner/main.tf", "direct")]));
    let install = |location: &str, choice: &str| {
        let answer = format!(r#"{{"location": "{location}", "use_registry_credentials": {choice}}}"#);
        server.serve("/modules/acme/network/aws/1.0.0/download", answer);
        Machine::new(&server.as_registry()).module(NETWORK, None, Mode::Init)
    };
    let location = format!("{}/blob//inner?archive=7", elsewhere.url);
    for sends_token in [true, false] {
        assert_eq!(install(&location, &sends_token.to_string()).unwrap(), "direct");
        assert_eq!(elsewhere.requests()[0].contains("Bearer t0ken"), sends_token);
    }
    assert_refused(install(&location, "\"true\""), "no boolean");
    assert_refused(install("git::https://example.test/a.git", "false"), "not HTTP");
    assert_refused(install("http://example.test/a.zip", "true"), "plain HTTP");
}

#[test]
fn a_host_block_for_terraforms_registry_serves_a_source_without_a_host() {
    let proxy = Server::start();
    let other = Server::start();
    for (server, name) in [(&proxy, "network"), (&other, "network"), (&other, "disk")] {
        let base = format!("/modules/acme/{name}/aws");
        server.serve(&format!("{base}/versions"), r#"{"modules":[{"versions":[{"version":"1.0.0"}]}]}"#);
        server.serve(&format!("{base}/1.0.0/download"), r#"{"location":"/m.zip"}"#);
        server.serve("/m.zip", zip_of(&[("main.tf", &server.url)]));
    }
    let machine = Machine::new(&(proxy.as_host("registry.terraform.io") + &other.as_host("registry.opentofu.org")));
    assert_eq!(machine.module("acme/network/aws", None, Mode::Init).unwrap(), proxy.url);
    assert_eq!(other.requests(), [""; 0]);
    assert_eq!(machine.module("acme/disk/aws", None, Mode::Init).unwrap(), other.url);
}
