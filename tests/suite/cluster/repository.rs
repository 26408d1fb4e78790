//! A root module in a git repository gives the embedded result on a cluster, or is refused before anything changes.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use hectare_proto::cluster::{ChunkNames, Chunks, Entry, File, Page, entry};
use hectare_tests::cluster::{Cluster, Process};
use hectare_tests::network::run;
use hectare_tests::{Folder, Ran, eventually};
use hectare_tree::chunks;
use prost::Message;

/// A repository whose root module is `envs/prod`.
struct Repository(Folder);

impl Repository {
    /// Git tracks the files that are given, and ignores `ignored`.
    fn new(cluster: &Cluster, state: &str, main: &str, files: &[(&str, &str)]) -> Repository {
        let folder = cluster.folder(state, "");
        let files = files.iter().copied().chain([("envs/prod/main.tf", main), (".gitignore", "ignored\n.terraform\n")]);
        for (name, text) in files {
            folder.write(name, text);
            std::fs::set_permissions(folder.path().join(name), PermissionsExt::from_mode(0o755)).unwrap();
        }
        run(Command::new("sh").args(["-c", "git init -q && git add -A"]).current_dir(folder.path()));
        Repository(folder)
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        self.0.command(arguments).current_dir(self.0.path().join("envs/prod")).output().unwrap().into()
    }

    fn ok(&self, arguments: &[&str]) -> String {
        self.run(arguments).succeeded()
    }

    /// The error, on one line, of a command that has started no change.
    fn refused(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert!(ran.code == Some(1) && !ran.stdout.contains("ing..."), "{}{}", ran.stdout, ran.stderr);
        ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn set_main(&self, main: &str) {
        self.0.write("envs/prod/main.tf", main);
    }
}

const ABSOLUTE_PATHS: &str = r#"
    locals { top = abspath("../..") }
    resource "local_file" "out" {
      filename = "${path.cwd}/out/file"
      content  = file("${local.top}/config.yaml")
    }
    resource "local_file" "place" {
      filename = "place"
      content  = path.cwd
    }
    data "archive_file" "code" {
      type        = "zip"
      source_dir  = "${local.top}/src"
      output_path = "${local.top}/ignored/code.zip"
    }
    data "external" "look" {
      program = ["${local.top}/scripts/look"]
      query   = { path = "${local.top}/src/index.js" }
    }
    resource "template_dir" "rendered" {
      source_dir      = "../../src"
      destination_dir = "rendered"
    }
    resource "terraform_data" "script" {
      triggers_replace = data.external.look.result
      provisioner "local-exec" {
        working_dir = "${local.top}/src"
        command     = "cat ${local_file.out.filename} $LINK > ../copied"
        environment = { LINK = "${local.top}/link" }
      }
    }
    output "looked" { value = data.external.look.result }"#;

const LOOK: &str = r#"#!/bin/sh
path=$(cut -d '"' -f 4)
stat -c '{"path": "%n", "time": "%.9Y"}' "$path""#;

/// The worker finds `folder` empty. `setup` is a shell's command that runs before it, with its `&&`.
fn start_worker_without(cluster: &mut Cluster, folder: &str, setup: &str) {
    let worker = cluster.worker_command("w1");
    let mut apart = Command::new("unshare");
    apart.args(["-rm", "sh", "-c", &format!("mount -t tmpfs none $0 && {setup} exec \"$@\""), folder]);
    apart.arg(worker.get_program()).args(worker.get_args());
    apart.envs(worker.get_envs().filter_map(|(name, value)| Some((name, value?))));
    cluster.workers.push(Process::start(&mut apart, cluster.path("w1.log")));
}

/// The worker cannot see the repository.
fn works_with_absolute_paths(setup: &str) -> (Cluster, Repository) {
    let mut cluster = Cluster::with_workers(0);
    let files = [("config.yaml", "shared"), ("src/index.js", " code"), ("scripts/look", LOOK)];
    let repository = Repository::new(&cluster, "absolute", ABSOLUTE_PATHS, &files);
    let top = repository.0.path().display().to_string();
    std::os::unix::fs::symlink(format!("{top}/src/index.js"), format!("{top}/link")).unwrap();
    start_worker_without(&mut cluster, &top, setup);

    repository.ok(&["apply", "-auto-approve"]);
    assert_eq!(repository.0.read("copied"), "shared code");
    assert_eq!(repository.0.read("envs/prod/place"), format!("{top}/envs/prod"));
    assert!(repository.ok(&["output", "looked"]).contains(&format!("\"{top}/src/index.js\"")));
    repository.ok(&["plan", "-detailed-exitcode"]);
    repository.0.write("state", &repository.ok(&["state", "pull"]));
    let mut embedded =
        repository.0.command(&["plan", "-detailed-exitcode", "-state=../../state", "-exclude=template_dir.rendered"]);
    embedded
        .current_dir(format!("{top}/envs/prod"))
        .env_remove("HECTARE_COORDINATOR")
        .env("TF_DATA_DIR", cluster.path("data"));
    Ran::from(embedded.output().unwrap()).succeeded();
    (cluster, repository)
}

const OTHER_PROVIDER: &str = r#"
    data "cloudinit_config" "a" {
      part {
        filename = abspath("main.tf")
        content  = "text"
      }
    }"#;

#[test]
fn absolute_paths_work_in_a_mount_namespace_which_hides_other_runs() {
    let (cluster, repository) = works_with_absolute_paths("");
    assert!(!cluster.log("w1").contains("paths will be mapped"));
    let look = format!("pwd -P > here; ls -A {} | wc -l > runs", cluster.path("w1/hectare-runs").display());
    std::fs::create_dir(cluster.path("w1/hectare-runs/another")).unwrap();
    repository.set_main(&format!(
        "resource \"terraform_data\" \"a\" {{\nprovisioner \"local-exec\" {{ command = {look:?} }}\n}}"
    ));
    repository.ok(&["apply", "-auto-approve"]);
    assert_eq!(repository.0.read("envs/prod/here").trim(), repository.0.path().join("envs/prod").to_str().unwrap());
    assert_eq!(repository.0.read("envs/prod/runs").trim(), "1");
}

#[test]
fn absolute_paths_are_mapped_without_a_mount_namespace_but_never_for_a_cloud() {
    let (cluster, repository) = works_with_absolute_paths("echo 0 > /proc/sys/user/max_mnt_namespaces &&");
    assert!(cluster.log("w1").contains("paths will be mapped"));
    repository.set_main(OTHER_PROVIDER);
    assert!(repository.refused(&["plan", "-target=data.cloudinit_config.a"]).contains("cannot make a mount namespace"));
}

#[test]
fn a_withheld_file_is_never_taken_for_absent() {
    let cluster = Cluster::with_workers(1);
    let files = [
        ("nested.tftpl", "${try(file(\"../../ignored/flag\"), \"\")}"),
        ("look", "test -f ../../ignored/flag; echo {}"),
    ];
    let repository = Repository::new(&cluster, "withheld", "", &files);
    repository.0.write("ignored/flag", "on");
    let expressions = [
        "try(file(\"../../ignored/flag\"), \"\")",
        "can(filesha256(\"../../ignored/flag\"))",
        "try(fileexists(\"../../ignored/flag\"), false)",
        "try(fileset(\"../..\", \"*/flag\"), [])",
        "try(templatefile(\"../../nested.tftpl\", {}), \"\")",
        "try(provider::local::direxists(\"../../ignored\"), false)",
    ];
    let requirement = "terraform {\nrequired_providers {\nlocal = { source = \"hashicorp/local\" }\n}\n}";
    let outputs = expressions.iter().enumerate().map(|(index, it)| format!("output \"o{index}\" {{ value = {it} }}\n"));
    repository.set_main(&format!("{requirement}\n{}", outputs.collect::<String>()));
    let refusal = repository.refused(&["plan"]);
    assert_eq!(
        refusal.matches("\"../../ignored\" is not sent, because git ignores it").count(),
        expressions.len(),
        "{refusal}"
    );

    // The file at the top of the repository holds for all its roots, until a nearer one says otherwise.
    repository.0.write("hectare.hcl", "files { include = [\"ignored\"] }");
    assert!(repository.ok(&["plan"]).contains("o4 = \"on\""));
    repository.0.write("envs/hectare.hcl", "files { include = [] }");
    repository.set_main("data \"external\" \"a\" { program = [\"sh\", \"../../look\"] }");
    assert!(repository.run(&["plan"]).stderr.contains("\"../../ignored\""));

    repository.set_main("output \"a\" { value = false ? file(\"../../ignored/flag\") : \"other\" }");
    repository.ok(&["plan"]);
    repository.set_main("output \"a\" { value = timestamp() == \"\" ? file(\"../../ignored/flag\") : \"other\" }");
    assert!(repository.refused(&["plan"]).contains("is not sent"));
    repository.set_main("output \"a\" { value = can(file(sensitive(\"/hunter2\"))) }");
    let events = repository.run(&["plan", "-json"]).stdout;
    let errors: Vec<_> =
        events.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()).collect();
    let detail = errors.iter().find_map(|event| event["diagnostic"]["detail"].as_str()).unwrap();
    assert!(detail.contains("a sensitive path") && !detail.contains("hunter2"), "{detail}");
}

#[test]
fn what_a_provisioner_could_not_find_is_refused_in_the_plan() {
    let cluster = Cluster::with_workers(1);
    let with = |provisioner: &str| {
        format!(
            "variable \"key\" {{ default = \"id_rsa\" }}\nresource \"terraform_data\" \"first\" {{}}\n\
             resource \"terraform_data\" \"a\" {{\ndepends_on = [terraform_data.first]\n{provisioner}\n}}"
        )
    };
    let repository = Repository::new(&cluster, "provisioners", "", &[]);
    let on_destroy = "provisioner \"local-exec\" {\nwhen = destroy\ncommand = \"cat id_rsa\"\n}";
    repository.0.write("envs/prod/id_rsa", "only copy");
    let provisioners = [
        "provisioner \"local-exec\" { command = \"echo ${terraform_data.first.id} >> id_rsa\" }",
        "provisioner \"remote-exec\" {\ninline = [\"true\"]\nconnection {\nhost = \"127.0.0.1\"\nprivate_key = file(var.key)\n}\n}",
    ];
    for provisioner in provisioners {
        repository.set_main(&with(provisioner));
        assert!(repository.refused(&["apply", "-auto-approve"]).contains("\"id_rsa\" is not sent"));
    }
    repository.set_main(&with(on_destroy));
    repository.ok(&["apply", "-auto-approve"]);
    assert!(repository.run(&["plan", "-destroy"]).stderr.contains("\"id_rsa\""));
    assert_eq!(repository.0.read("envs/prod/id_rsa"), "only copy");
}

#[test]
fn a_file_that_is_edited_during_the_run_is_kept_beside_the_runs() {
    let cluster = Cluster::with_workers(1);
    let main = super::gate(&cluster).replace("echo $WORKER", "echo run > notes; echo $WORKER");
    let folder = cluster.folder("edited", &main);
    folder.write("notes", "sent");
    let apply = folder.command(&["apply", "-auto-approve"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    super::await_gate(&cluster);
    folder.write("notes", "edited");
    super::open_gate(&cluster);
    assert!(Ran::from(apply.wait_with_output().unwrap()).succeeded().contains("Both versions"));
    let id = folder.json(&["runs", "list", "-json"])[0]["id"].as_str().unwrap().to_owned();
    assert_eq!([folder.read("notes"), folder.read(&format!("notes.run-{id}"))], ["edited", "run\n"]);
}

const PACKAGE: &str = r#"
    data "archive_file" "code" {
      type        = "zip"
      source_dir  = "../../src"
      output_path = "../../code.zip"
    }
    resource "terraform_data" "upload" {
      input = file("../../config.yaml")
      provisioner "local-exec" { command = "../../upload ${data.archive_file.code.output_sha256} ../../src" }
    }"#;

#[test]
fn a_saved_plan_applies_with_its_own_files_or_not_at_all() {
    let cluster = Cluster::with_workers(1);
    let upload = "#!/bin/sh\nsha256sum ../../code.zip | grep $1";
    let checkout = |code| {
        Repository::new(&cluster, "saved", PACKAGE, &[("src/a", code), ("config.yaml", "1"), ("upload", upload)])
    };
    let planner = checkout("reviewed");
    let other = checkout("another branch");
    let saved = cluster.path("saved").display().to_string();
    planner.ok(&["plan", "-out", &saved]);
    other.ok(&["plan"]);

    other.0.write("config.yaml", "2");
    assert!(other.refused(&["apply", &saved]).contains("\"../../config.yaml\", which has changed"));
    other.0.write("config.yaml", "1");
    std::fs::rename(other.0.path().join("upload"), cluster.path("upload")).unwrap();
    assert!(other.refused(&["apply", &saved]).contains("upload\", which is not here"));
    std::fs::rename(cluster.path("upload"), other.0.path().join("upload")).unwrap();
    other.0.write("src/ignored", "");
    assert!(other.refused(&["apply", &saved]).contains("\"../../src/ignored\" is not sent"));
    std::fs::remove_file(other.0.path().join("src/ignored")).unwrap();
    other.ok(&["apply", &saved]);

    planner.0.write("src/a", "next");
    planner.ok(&["plan", "-replace=terraform_data.upload", "-out", &saved]);
    cluster.etcdctl(&["del", "--prefix", "/hectare/v1/blobs/saved/"]).succeeded();
    assert!(other.refused(&["apply", &saved]).contains("no longer kept"));
    planner.ok(&["apply", &saved]);
}

#[test]
fn plans_do_not_push_applies_out_of_the_history() {
    let mut cluster = Cluster::only_etcd();
    cluster.start_coordinator(cluster.coordinator_command().args(["--upkeep", "1", "--kept-runs", "1"]));
    cluster.start_worker("w1", &[]);
    let folder = cluster.folder("history", "output \"a\" { value = 1 }");
    folder.apply();
    (0..2).for_each(|_| drop(folder.ok(&["plan"])));
    eventually("the older plan is dropped", || folder.json(&["runs", "list", "-json"])[2].is_null());
    assert_eq!(folder.json(&["runs", "list", "-json"])[1]["operation"], "apply");
}

#[test]
fn a_repository_is_stored_once_and_no_token_reaches_what_another_sent() {
    let cluster = Cluster::with_workers(1);
    let names: Vec<_> = (0..300).map(|number| format!("src/{number}")).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), name.as_str())).collect();
    let main = "output \"text\" { value = file(\"../../src/7\") }";
    let stored = || cluster.keys("blobs/.repository/").len();
    let first = Repository::new(&cluster, "one", main, &files);
    first.ok(&["plan"]);
    let once = stored();
    let token = first.ok(&["tokens", "create", "-role=plan", "other"]);
    let mut second = Repository::new(&cluster, "two", main, &files);
    second.ok(&["plan"]);
    assert_eq!((once > 300, stored()), (true, once));

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let dialer = hectare_client::Dialer::new(&cluster.settings[0].1, &token).unwrap();
        let connection = dialer.connect().await.unwrap();
        let hashes = vec![chunks::hash(b"src/7")];
        let asked = || ChunkNames { scope: "one".into(), hashes: hashes.clone() };
        assert_eq!(connection.repository().find_missing_chunks(asked()).await.unwrap().into_inner().hashes, hashes);
        assert_eq!(connection.files().find_missing(asked()).await.unwrap().into_inner().hashes, hashes);
        assert!(connection.files().get(asked()).await.is_err());
        let kind = Some(entry::Kind::File(File { chunks: hashes.clone(), ..File::default() }));
        let page = Page { entries: vec![Entry { kind, ..Entry::default() }] }.encode_to_vec().into();
        let refused = connection.repository().put_pages(Chunks { scope: "one".into(), chunks: vec![page] }).await;
        assert_eq!(refused.unwrap_err().code(), tonic::Code::NotFound);
    });
    second.0.environment.push(("HECTARE_TOKEN", token));
    assert!(second.ok(&["plan"]).contains("src/7"));
    assert_eq!(stored(), once);
}

#[test]
fn a_repository_entered_through_a_link_keeps_that_path_on_any_worker() {
    let main = r#"
        module "app" { source = "./app" }
        resource "local_file" "out" {
          filename = "${path.cwd}/out"
          content  = "${basename(abspath("../.."))} ${file(abspath("../../config"))} ${module.app.place}"
          provisioner "local-exec" { command = "cat ${self.filename} > copied" }
        }"#;
    for setup in ["", "echo 0 > /proc/sys/user/max_mnt_namespaces &&"] {
        let mut cluster = Cluster::with_workers(0);
        let files = [("config", "shared"), ("lib/app/main.tf", "output \"place\" { value = path.module }")];
        let repository = Repository::new(&cluster, "linked", main, &files);
        std::os::unix::fs::symlink("../../lib/app", repository.0.path().join("envs/prod/app")).unwrap();
        let shortcuts = Folder::with_main("");
        std::os::unix::fs::symlink(repository.0.path(), shortcuts.path().join("work")).unwrap();
        start_worker_without(&mut cluster, shortcuts.path().to_str().unwrap(), setup);

        let entered = shortcuts.path().join("work/envs/prod");
        for arguments in [&["plan", "-out=p"][..], &["apply", "p"], &["plan", "-detailed-exitcode"]] {
            Ran::from(repository.0.command(arguments).current_dir(&entered).env("PWD", &entered).output().unwrap())
                .succeeded();
        }
        assert_eq!(repository.0.read("envs/prod/copied"), "work shared ../../lib/app");
    }
}
