//! Modules from buckets, from behind a login and from OCI registries, and providers from an `oci_mirror`.

use hectare_tests::repository;
use serde_json::{Value, json};

use super::s3::MOTO;
use super::*;

const MODULE: &str = "output \"word\" { value = \"found\" }";

/// A folder with the module as `m.zip`.
fn packed() -> Folder {
    let files = Folder::with_main(MODULE);
    shell(&files, "python3 -m zipfile -c m.zip main.tf");
    files
}

fn bytes_of(files: &Folder, name: &str) -> Vec<u8> {
    std::fs::read(files.path().join(name)).unwrap()
}

fn calling(server: &Server, source: &str) -> Runner {
    let main = format!("module \"m\" {{ source = {source:?} }}\noutput \"word\" {{ value = module.m.word }}");
    Runner::new(server, "", &main)
}

/// hectare finds the module, and so does the peer; and then hectare installs nothing anew.
fn assert_found(runner: &Runner, peers: &[&str]) {
    assert_says(&runner.ok(HECTARE, "plan"), "word = \"found\"");
    for peer in peers {
        std::fs::remove_dir_all(runner.folder.path().join(".terraform")).unwrap();
        runner.ok(peer, "init");
        assert!(!runner.ok(HECTARE, "plan").contains("Installed module"));
    }
}

#[test]
fn modules_come_from_s3_with_peers() {
    let files = packed();
    MOTO.bucket("modules", "");
    for (key, content) in [("a/m.zip", bytes_of(&files, "m.zip")), ("plain/sub/main.tf", MODULE.into())] {
        MOTO.aws("s3", "PUT", &format!("/modules/{key}")).body(content).send().unwrap().error_for_status().unwrap();
    }
    let url = &MOTO.url;
    assert_found(&calling(&MOTO, "s3::https://s3-eu-west-1.amazonaws.com/modules/a/m.zip"), &[]);
    assert_found(&calling(&MOTO, "modules.s3.amazonaws.com/plain//sub"), &[]);
    let with_keys = "aws_access_key_id=id&aws_access_key_secret=s3cret&region=us-east-1";
    assert_found(&calling(&MOTO, &format!("s3::{url}/modules/a/m.zip?{with_keys}")), &["terraform"]);
    for (source, words) in [("none.zip", "there is no object s3://modules/none.zip"), ("none", "has nothing below it")]
    {
        assert_says(&calling(&MOTO, &format!("s3::{url}/modules/{source}")).refused(HECTARE, "init"), words);
    }
}

#[test]
fn modules_come_from_gcs() {
    let server = Server::stand_in(&[]);
    server.put("b/m.zip", bytes_of(&packed(), "m.zip"));
    ["a.txt", "b.txt", "sub/", "sub/main.tf"]
        .iter()
        .for_each(|name| server.put(&format!("b/plain/{name}"), MODULE.into()));
    let bucket = "www.googleapis.com/storage/v1/b";
    assert_found(&calling(&server, &format!("gcs::https://{bucket}/m.zip")), &[]);
    assert_found(&calling(&server, &format!("{bucket}/plain//sub")), &[]);
    assert_says(&calling(&server, &format!("{bucket}/m.zip#1")).refused(HECTARE, "init"), "there is no object");
    assert_says(&calling(&server, "gcs::https://example.com/storage/v1/b/m.zip").refused(HECTARE, "init"), "the form");
}

#[test]
fn an_archive_is_checked_and_may_need_a_login_with_peers() {
    let files = packed();
    shell(&files, "mkdir basic; cp m.zip basic; sha256sum main.tf m.zip >sums; md5sum --tag main.tf m.zip >tagged");
    let server = Server::with_tls(&files);
    let url = &server.url;
    let digest = |program| shell(&files, &format!("{program} m.zip")).split(' ').next().unwrap().to_owned();
    for checksum in [
        format!("sha512:{}", digest("sha512sum")),
        digest("sha1sum"),
        format!("file:{url}/sums"),
        format!("file:{url}/tagged"),
    ] {
        assert_found(&calling(&server, &format!("{url}/m.zip?checksum={checksum}")), &["tofu"]);
    }
    let wrong = format!("checksum=md5:{}", "0".repeat(32));
    for place in [url.clone(), files.path().display().to_string()] {
        let runner = calling(&server, &format!("{place}/m.zip?{wrong}"));
        assert_says(&runner.refused(HECTARE, "init"), &format!("has the checksum md5:{}", digest("md5sum")));
        assert!(!runner.folder.path().join(".terraform/modules/m").exists());
    }
    assert_says(&calling(&server, &format!("{url}/page?{wrong}")).refused(HECTARE, "init"), "only an archive");

    let runner = calling(&server, &format!("{url}/basic/m.zip"));
    assert_says(&runner.refused(HECTARE, "init"), "401");
    let host = url.replace("https://", "");
    runner.folder.write(
        ".netrc",
        &format!(
            "machine other login a password b\n\n#our own modules\nmachine {host}\n login user\n password {SECRET}\n"
        ),
    );
    assert_found(&runner, &["terraform", "tofu"]);
}

/// Stores a blob in the repository, and gives its descriptor.
fn push(files: &Folder, repository: &str, media_type: &str, content: &[u8]) -> Value {
    let folder = format!("oci/{repository}");
    std::fs::write(files.path().join("blob"), content).unwrap();
    let script =
        format!("mkdir -p {folder}/blobs; d=sha256:$(sha256sum blob | cut -c-64); mv blob {folder}/blobs/$d; echo $d");
    json!({"mediaType": media_type, "digest": shell(files, &script).trim(), "size": content.len()})
}

/// Stores a manifest or an index under these tags, and gives its descriptor.
fn publish(files: &Folder, repository: &str, tags: &[&str], kind: &str, mut document: Value) -> Value {
    let media_type = format!("application/vnd.oci.image.{kind}.v1+json");
    document["schemaVersion"] = 2.into();
    document["mediaType"] = media_type.as_str().into();
    tags.iter().for_each(|tag| files.write(&format!("oci/{repository}/tags/{tag}"), &document.to_string()));
    let mut descriptor = push(files, repository, &media_type, document.to_string().as_bytes());
    descriptor["artifactType"] = document["artifactType"].clone();
    descriptor
}

fn artifact(files: &Folder, repository: &str, kind: &str, archive: &[u8]) -> Value {
    json!({
        "artifactType": format!("application/vnd.opentofu.{kind}"),
        "config": push(files, repository, "application/vnd.oci.empty.v1+json", b"{}"),
        "layers": [push(files, repository, "archive/zip", archive)],
    })
}

#[test]
fn modules_come_from_an_oci_registry_with_peer() {
    let files = packed();
    let manifest = artifact(&files, "team/net", "modulepkg", &bytes_of(&files, "m.zip"));
    let layer = manifest["layers"][0]["digest"].as_str().unwrap().to_owned();
    let digest = publish(&files, "team/net", &["latest", "v1"], "manifest", manifest)["digest"].clone();
    let server = Server::with_tls(&files);
    let host = server.url.replace("https://", "");
    let signed_in = |query: &str| {
        let runner = calling(&server, &format!("oci://{host}/team/net{query}")).with(&[("TF_CLI_CONFIG_FILE", "")]);
        runner
            .folder
            .write(".docker/config.json", &json!({"auths": {&host: {"auth": "dXNlcjpzM2NyZXQ="}}}).to_string());
        runner
    };
    for query in ["", "?tag=v1", &format!("?digest={}", digest.as_str().unwrap())] {
        assert_found(&signed_in(query), &["tofu"]);
    }
    assert_says(&signed_in("?tag=v2").refused(HECTARE, "init"), "has no v2");
    assert_says(&calling(&server, &format!("oci://{host}/team/net")).refused(HECTARE, "init"), "docker login");

    // The closer match wins.
    let runner = signed_in("").with(&[("PATH", &format!(".:{}", std::env::var("PATH").unwrap()))]);
    let helper = "#!/bin/sh\necho \"{\\\"Username\\\": \\\"user\\\", \\\"Secret\\\": \\\"$(cat word)\\\"}\"";
    runner.folder.write("docker-credential-mine", helper);
    runner
        .folder
        .write(".tofurc", &format!("oci_credentials \"{host}/team\" {{ docker_credentials_helper = \"mine\" }}"));
    shell(&runner.folder, "chmod +x docker-credential-mine; echo wrong >word");
    assert_says(&runner.refused(HECTARE, "init"), "cannot sign in");
    runner.folder.write("word", SECRET);
    assert_found(&runner, &[]);

    files.write(&format!("oci/team/net/blobs/{layer}"), "another");
    assert_says(&signed_in("").refused(HECTARE, "init"), "has the checksum");
}

#[test]
fn providers_come_from_an_oci_mirror_with_peer() {
    let files = Folder::with_main("");
    let archive = std::fs::read(repository("shared/install/fixtures/terraform-provider-demo_1.2.0_linux_amd64.zip"));
    let manifest = artifact(&files, "acme/demo", "provider-target", &archive.unwrap());
    let mut target = publish(&files, "acme/demo", &[], "manifest", manifest);
    target["platform"] =
        json!({"os": "linux", "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }});
    let index = json!({"artifactType": "application/vnd.opentofu.provider", "manifests": [target]});
    publish(&files, "acme/demo", &["1.0.0", "1.1.0", "1.2.0", "2.0.0", "latest"], "index", index);
    let server = Server::with_tls(&files);
    let host = server.url.replace("https://", "");
    let main = "terraform {\nrequired_providers {\ndemo = { source = \"acme/demo\", version = \"~> 1.1\" }\n}\n}";
    let runner = |template: &str| {
        let runner = Runner::new(&server, "", main).with(&[("TF_CLI_CONFIG_FILE", "")]);
        let mirror = format!("repository_template = \"{host}/{template}\"\ninclude = [\"registry.opentofu.org/*/*\"]");
        let login = format!("oci_credentials {host:?} {{\nusername = \"user\"\npassword = {SECRET:?}\n}}");
        runner.folder.write(".tofurc", &format!("provider_installation {{\noci_mirror {{\n{mirror}\n}}\n}}\n{login}"));
        runner
    };
    let locked = |engine: &str, command: &str| {
        let runner = runner("${namespace}/${type}");
        runner.ok(engine, command);
        runner.folder.read(".terraform.lock.hcl").split_once("provider ").unwrap().1.to_owned()
    };
    let theirs = locked("tofu", "init");
    assert_says(&theirs, "\"1.2.0\"");
    assert_eq!(locked(HECTARE, "init"), theirs);
    assert_eq!(locked(HECTARE, &format!("providers lock -oci-mirror={host}/{{namespace}}/{{type}}")), theirs);
    assert_says(&runner("acme/${type}").refused(HECTARE, "init"), "needs ${namespace}");
}
