//! A run's files and environment on workers that have only their own copies.

use hectare_tests::cluster::{Cluster, Process};
use hectare_tests::network::{HUB, Network, in_private_network, run};
use hectare_tests::{Ran, eventually};

const CHAIN: &str = r#"
    data "archive_file" "code" {
      type        = "zip"
      source_dir  = "source"
      output_path = "build/code.zip"
    }
    resource "terraform_data" "sum" {
      input = filesha256(data.archive_file.code.output_path)
      provisioner "local-exec" { command = "test -s build/code.zip && rm doomed && printf '%s' ${self.output} > sum" }
    }
    data "external" "consumer" {
      program    = ["sh", "-c", "printf '{\"sum\":\"%s\",\"worker\":\"%s\"}' $(cat sum) $WORKER"]
      depends_on = [terraform_data.sum]
    }
    output "seen" { value = "${data.external.consumer.result.worker} ${data.external.consumer.result.sum}" }
    output "right" { value = "w2 ${data.archive_file.code.output_sha256}" }"#;

#[test]
fn written_files_reach_functions_other_workers_the_saved_plan_and_the_submitter() {
    in_private_network(chain_across_hosts);
}

fn chain_across_hosts(mut network: Network) {
    let mut cluster = Cluster::only_etcd();
    cluster.address = format!("{HUB}:7420");
    cluster.settings = vec![("HECTARE_COORDINATOR", format!("http://{}", cluster.address))];
    cluster.start_coordinator(cluster.coordinator_command().arg("--allow-plaintext"));
    let folder = cluster.folder("chain", CHAIN);
    let hosts = [("w1", "default"), ("w2", "other")].map(|(name, pool)| {
        let host = network.add_host();
        host.mount_own(&cluster.path(""), "256m");
        host.mount_own(folder.path(), "1m");
        let mut worker = host.adopt(cluster.worker_command(name).args(["--pool", pool]));
        cluster.workers.push(Process::start(&mut worker, cluster.path(&format!("{name}.log"))));
        host
    });
    folder.write("hectare.hcl", "provider \"external\" { pool = \"other\" }\n");
    folder.write("source/index.txt", "hello");
    folder.write("doomed", "text");
    folder.ok(&["plan", "-out=saved"]);
    std::fs::remove_file(folder.path().join("build/code.zip")).unwrap();

    folder.ok(&["apply", "saved"]);
    let right = folder.ok(&["output", "-raw", "right"]);
    assert_eq!(folder.ok(&["output", "-raw", "seen"]), right);
    assert_eq!(format!("w2 {}", folder.read("sum")), right);
    assert!(folder.path().join("build/code.zip").exists() && !folder.path().join("doomed").exists());
    assert!(!cluster.path("w1").exists() && !cluster.path("w2").exists());
    eventually("the copies are removed", || {
        run(hosts[0].command("ls").arg(cluster.path("w1/hectare-runs"))).is_empty()
    });
}

#[test]
fn the_files_of_a_detached_run_can_be_pulled_into_any_folder() {
    let cluster = Cluster::with_workers(1);
    let main = "resource \"terraform_data\" \"a\" {\nprovisioner \"local-exec\" { command = \"mkdir out; mv old out/new\" }\n}";
    let [folder, other] = [(); 2].map(|()| cluster.folder("detached", main));
    [&folder, &other].iter().for_each(|folder| folder.write("old", "text"));
    let id = folder.detach(&["apply", "-auto-approve"]);
    folder.ok(&["runs", "logs", "-f", &id]);
    assert!(other.ok(&["runs", "pull", &id]).contains("3 changes"));
    assert_eq!([other.read("out/new"), other.read("old"), folder.read("old")], ["text", "", "text"]);
}

#[test]
fn a_run_gets_only_its_tree_and_what_is_forwarded() {
    let cluster = Cluster::with_workers(1);
    let main = r#"
        variable "path" { default = "main.tf" }
        resource "terraform_data" "look" {
          input = length(file(var.path))
          provisioner "local-exec" { command = "find . -type f > listing; env > environment" }
        }"#;
    let folder = cluster.folder("sealed", "");
    folder.write("root/main.tf", main);
    for name in ["root/kept", "root/ignored", "root/secret.tfvars", "outside"] {
        folder.write(name, "");
    }
    folder.write("root/.terraformignore", "ignored\n");
    std::os::unix::fs::symlink("../outside", folder.path().join("root/link")).unwrap();
    for path in ["../outside", "link", folder.path().join("outside").to_str().unwrap()] {
        assert!(folder.refused(&["-chdir=root", "plan", &format!("-var=path={path}")]).contains("on a cluster"));
    }

    let mut apply = folder.command(&["-chdir=root", "apply", "-auto-approve"]);
    apply.envs([("HECTARE_FORWARD_ENV", "SENT_*,HECTARE_*"), ("SENT_ONE", "1"), ("UNSENT", "2")]);
    Ran::from(apply.output().unwrap()).succeeded();
    let listing = folder.read("root/listing");
    let environment = folder.read("root/environment");
    assert!(listing.contains("kept") && !listing.contains("ignored") && !listing.contains("tfvars"), "{listing}");
    assert!(environment.contains("SENT_ONE=1") && !environment.contains("UNSENT") && !environment.contains("HECTARE_"));
}

#[test]
fn a_second_submission_stores_only_what_changed() {
    let mut cluster = Cluster::only_etcd();
    cluster.start_coordinator(cluster.coordinator_command().arg("--blobs").arg(cluster.path("shared")));
    cluster.start_worker("w1", &[]);
    let folder = cluster.folder("large", "output \"text\" { value = file(\"files/7\") }");
    (0..200).for_each(|number| folder.write(&format!("files/{number}"), &format!("text {number}")));
    let stored = || cluster.path("shared/blobs/.repository").read_dir().unwrap().count();
    folder.ok(&["plan"]);
    let first = stored();
    folder.write("files/7", "changed");
    assert!(folder.ok(&["plan"]).contains("changed"));
    // The file, and the page that lists it.
    assert_eq!((first > 200, stored() - first), (true, 2));
    assert_eq!(cluster.keys("blobs/"), [""; 0]);
}

#[test]
fn the_files_of_old_runs_are_collected() {
    let mut cluster = Cluster::only_etcd();
    cluster.start_coordinator(cluster.coordinator_command().args(["--upkeep", "1", "--kept-runs", "1"]));
    cluster.start_worker("w1", &[]);
    let folder = cluster.folder("tidy", "output \"text\" { value = file(\"text\") }");
    for text in ["one", "two", "three"] {
        folder.write("text", text);
        folder.ok(&["plan"]);
    }
    // The last tree's two files and its page, and the last run's log.
    eventually("the rest is collected", || cluster.keys("blobs/").len() == 4);
    let runs = folder.json(&["runs", "list", "-json"]);
    assert_eq!(runs.as_array().unwrap().len(), 1);
    assert!(folder.ok(&["runs", "logs", runs[0]["id"].as_str().unwrap()]).contains("three"));
    assert!(folder.apply().contains("three"));
}
