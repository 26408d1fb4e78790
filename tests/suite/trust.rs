//! `-refresh=changed` asks a provider about exactly the objects whose inputs have changed.

use hectare_tests::Folder;
use hectare_tests::cluster::Cluster;
use hectare_tests::fake::Cloud;
use serde_json::Value;

const ESTATE: &str = r#"
    variable "account" { default = "one" }
    variable "second" { default = "b" }
    provider "fake" {
      cloud   = "CLOUD"
      account = var.account
    }
    resource "fake_thing" "t" {
      for_each = { a = "a", b = var.second, c = "c" }
      name     = each.key
      value    = each.value
      secret   = "hidden"
    }
    resource "fake_thing" "reader" {
      name  = "reader"
      value = fake_thing.t["b"].value
    }"#;

struct Estate {
    folder: Folder,
    cloud: Cloud,
}

impl Estate {
    fn applied(main: &str) -> Estate {
        let folder = Folder::with_main(&main.replace("CLOUD", "cloud"));
        folder.apply();
        Estate { cloud: Cloud(folder.path().join("cloud")), folder }
    }

    /// The plan, and the objects that a provider was asked about for it.
    fn plan(&self, arguments: &[&str]) -> (Value, Vec<String>) {
        let known = self.cloud.calls().len();
        let plan = self.folder.plan(&[&["-refresh=changed"], arguments].concat());
        let calls = self.cloud.calls().into_iter().skip(known).filter(|call| matches!(&*call.verb, "read" | "plan"));
        let mut names: Vec<_> = calls.map(|call| call.name).collect();
        names.sort();
        names.dedup();
        (plan, names)
    }
}

#[test]
fn only_what_changed_is_read_and_the_changes_are_those_of_a_full_plan() {
    let estate = Estate::applied(ESTATE);
    let (plan, asked) = estate.plan(&[]);
    assert_eq!((plan["taken_on_trust"].as_u64(), asked.len()), (Some(4), 0));
    assert!(estate.folder.ok(&["plan", "-refresh=changed"]).contains("Took 4 objects on trust"));

    let (plan, asked) = estate.plan(&["-var=second=x"]);
    assert_eq!((plan["taken_on_trust"].as_u64(), asked), (Some(2), vec!["b".into(), "reader".into()]));
    let full = estate.folder.plan(&["-var=second=x"]);
    for part in ["resource_changes", "planned_values", "prior_state"] {
        assert_eq!(plan[part], full[part], "{part}");
    }
    assert!(full.get("taken_on_trust").is_none());

    estate.folder.ok(&["apply", "-auto-approve", "-refresh=changed", "-var=second=x"]);
    assert_eq!(estate.plan(&["-var=second=x"]).1, [""; 0]);
}

#[test]
fn another_provider_configuration_stored_state_or_a_replacement_ends_the_trust() {
    let estate = Estate::applied(ESTATE);
    assert_eq!(estate.plan(&["-replace=fake_thing.t[\"a\"]"]).1, ["a"]);
    estate.folder.ok(&["plan"]);
    let state = estate.folder.read("terraform.tfstate");
    estate.folder.write("terraform.tfstate", &state.replace(r#""value":"c""#, r#""value":"edited""#));
    assert_eq!(estate.plan(&[]).1, ["c"]);
    assert_eq!(estate.plan(&["-var=account=two"]).1, ["a", "b", "c", "reader"]);
}

#[test]
fn another_build_of_the_provider_ends_the_trust() {
    let estate = Estate::applied(ESTATE);
    let lock = estate.folder.read(".terraform.lock.hcl");
    let other = format!("hashes = [\"h1:{}=\",", "A".repeat(43));
    estate.folder.write(".terraform.lock.hcl", &lock.replace("hashes = [", &other));
    assert_eq!(estate.plan(&[]).1.len(), 4);
}

#[test]
fn drift_is_overlooked_until_any_plan_has_seen_it() {
    for looking in [&["plan"][..], &["plan", "-refresh-only"]] {
        let estate = Estate::applied(ESTATE);
        std::fs::remove_file(estate.cloud.0.join("objects/a-1")).unwrap();
        assert_eq!(estate.plan(&[]).0["applyable"], false);
        estate.folder.ok(looking);
        let (plan, asked) = estate.plan(&[]);
        assert_eq!((plan["applyable"].as_bool(), asked), (Some(true), vec!["a".into()]));
    }
}

#[test]
fn damaged_fingerprints_cost_one_refresh() {
    let estate = Estate::applied(ESTATE);
    estate.folder.write(".terraform/fingerprints/default", "hectare fingerprints 1\nnothing of any use, and cut short");
    assert_eq!(estate.plan(&[]).1.len(), 4);
    assert_eq!(estate.plan(&[]).1.len(), 0);
}

#[test]
fn what_was_given_a_write_only_value_is_always_read() {
    let estate = Estate::applied(&ESTATE.replace("name  = \"reader\"", "name = \"reader\"\npassword = \"guess\""));
    assert_eq!(estate.plan(&[]).1, ["reader"]);
    assert!(estate.folder.refused(&["plan", "-refresh=changed", "-refresh-only"]).contains("nothing to do"));
}

#[test]
fn a_cluster_keeps_the_fingerprints_for_every_submitter() {
    let cluster = Cluster::with_workers(1);
    let main = ESTATE.replace("CLOUD", &cluster.path("cloud").display().to_string());
    cluster.folder("trusting", &main).apply();
    let estate = Estate { folder: cluster.folder("trusting", &main), cloud: Cloud(cluster.path("cloud")) };
    assert_eq!(estate.plan(&["-var=second=x"]).1, ["b", "reader"]);
}
