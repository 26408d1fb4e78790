//! Which root a state belongs to, where no remote backend says so.

use hectare_tests::Folder;
use hectare_tests::cluster::Cluster;

const MAIN: &str = r#"
    variable "text" { default = "" }
    resource "terraform_data" "a" { input = var.text }
    output "text" { value = terraform_data.a.output }"#;

/// A repository with the same configuration in each of these folders.
fn checkout(cluster: &Cluster, name: &str, roots: &[&str]) -> Folder {
    let folder = cluster.folder(name, "");
    let made = std::process::Command::new("git").args(["init", "-q"]).current_dir(folder.path()).output().unwrap();
    assert!(made.status.success());
    roots.iter().for_each(|root| folder.write(&format!("{root}/main.tf"), MAIN));
    folder
}

#[test]
fn a_local_root_is_known_by_its_path_in_the_repository() {
    let cluster = Cluster::with_workers(1);
    let cached = "app/.terragrunt-cache/one/two";
    let first = checkout(&cluster, "shared", &["app", "db"]);
    first.ok(&["-chdir=db", "plan", "-out=early"]);
    first.ok(&["-chdir=app", "apply", "-auto-approve"]);
    for command in [&["plan"][..], &["apply", "early"], &["state", "rm", "terraform_data.a"], &["init", "-reconfigure"]]
    {
        assert!(first.refused(&[&["-chdir=db"], command].concat()).contains("in the folder \"app\""));
    }
    let second = checkout(&cluster, "shared", &[cached, "moved"]);
    second.ok(&[&format!("-chdir={cached}"), "plan", "-detailed-exitcode"]);
    second.ok(&["-chdir=moved", "init", "-rebind"]);
    second.ok(&["-chdir=moved", "plan", "-detailed-exitcode"]);
    assert!(first.refused(&["-chdir=app", "plan"]).contains("in the folder \"moved\""));

    // Outside a repository, only the configuration tells a copy of the folder from another root.
    cluster.folder("loose", MAIN).apply();
    cluster.folder("loose", MAIN).ok(&["plan", "-detailed-exitcode"]);
    let other = cluster.folder("loose", "resource \"terraform_data\" \"other\" {}");
    assert!(other.refused(&["plan"]).contains("belongs to the root"));
}

#[test]
fn an_adopted_file_is_a_copy_that_only_the_cluster_changes() {
    let cluster = Cluster::with_workers(1);
    let mut folder = cluster.folder("filed", MAIN);
    let on_cluster = std::mem::take(&mut folder.environment);
    folder.ok(&["apply", "-auto-approve", "-var=text=local"]);
    let unmarked = folder.read("terraform.tfstate");
    folder.environment = on_cluster.clone();
    folder.ok(&["init", "-force-copy"]);
    folder.ok(&["apply", "-auto-approve", "-var=text=remote"]);

    folder.environment.clear();
    assert!(folder.refused(&["plan"]).contains("under the name filed"));
    assert_eq!(folder.ok(&["output", "-raw", "text"]), "remote");
    let path = folder.path().join("terraform.tfstate");
    let reader = Folder::with_main(&format!(
        "data \"terraform_remote_state\" \"r\" {{\nbackend = \"local\"\nconfig = {{ path = {path:?} }}\n}}"
    ));
    assert!(reader.refused(&["plan"]).contains("HECTARE_REMOTE_STATE_COORDINATOR"));

    let stale = cluster.folder("filed", MAIN);
    stale.write("terraform.tfstate", &unmarked);
    stale.ok(&["plan", "-detailed-exitcode", "-var=text=remote"]);
    let mut stale = stale;
    stale.environment.clear();
    stale.ok(&["apply", "-auto-approve", "-var=text=astray"]);
    stale.environment = on_cluster;
    assert!(stale.refused(&["plan"]).contains("Someone else has written"));
}

#[test]
fn a_backend_that_cannot_be_read_is_never_taken_for_empty() {
    let cluster = Cluster::with_workers(1);
    let source = Folder::with_main(MAIN);
    source.apply();
    for (name, block) in [("consul", "backend \"consul\" {}"), ("oss", "backend \"oss\" {}")] {
        let folder = cluster.folder(name, &format!("terraform {{\n{block}\n}}\n{MAIN}"));
        for command in [&["init"][..], &["init", "-force-copy"], &["plan"], &["state", "list"]] {
            assert!(folder.refused(command).contains("Unsupported backend"));
        }
        folder.write("pulled", &source.ok(&["state", "pull"]));
        folder.ok(&["state", "push", "pulled"]);
        folder.ok(&["init"]);
        folder.ok(&["plan", "-detailed-exitcode"]);
    }
}

#[test]
fn a_name_may_have_512_bytes_also_with_blobs_in_a_folder() {
    let mut cluster = Cluster::only_etcd();
    cluster.start_coordinator(cluster.coordinator_command().arg("--blobs").arg(cluster.path("shared")));
    cluster.start_worker("w1", &[]);
    let name = "é/.".repeat(128);
    let folder = cluster.folder(&name, MAIN);
    folder.apply();
    let run = &folder.json(&["runs", "list", "-json"])[0];
    assert_eq!(run["state"], name);
    assert!(folder.ok(&["runs", "logs", run["id"].as_str().unwrap()]).contains("Creation complete"));
    assert!(cluster.folder(&format!("{name}x"), MAIN).refused(&["plan"]).contains("512 bytes"));
}
