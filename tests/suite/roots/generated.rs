//! Generated graphs of roots, and edits of them, end as they do when OpenTofu applies one root after another.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use hectare_tests::cluster::Cluster;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::*;

const ROOTS: usize = 5;
const EDITS: usize = 3;

/// `ROOT_SEEDS` asks for more than the usual. Every third is on a cluster.
#[test]
fn the_states_are_those_of_opentofu_and_only_shown_changes_are_applied_with_peer() {
    let cluster = Cluster::with_workers(2);
    for seed in 0..std::env::var("ROOT_SEEDS").map_or(3, |seeds| seeds.parse().unwrap()) {
        let mut random = StdRng::seed_from_u64(seed);
        let ours = if seed % 3 == 2 { cluster.folder(&format!("seed{seed}"), "") } else { estate() };
        let theirs = estate();
        for edit in 0..=EDITS {
            for root in 0..ROOTS {
                if edit == 0 || random.gen_ratio(1, 3) {
                    let (reads, body) = generate(root, &mut random);
                    let reads = Vec::from_iter(reads.iter().map(String::as_str));
                    [&ours, &theirs].into_iter().for_each(|folder| write_root(folder, &name(root), &reads, &body));
                }
            }
            apply_shown_changes(&ours);
            for root in (0..ROOTS).map(name) {
                if edit == 0 {
                    tofu(&theirs, &root, &["init"]);
                }
                tofu(&theirs, &root, &["apply", "-auto-approve"]);
                assert_eq!(contents(&ours, &root), contents(&theirs, &root), "seed {seed}, edit {edit}, {root}");
            }
        }
    }
}

/// The names run against the order, so that the alphabet cannot give it.
fn name(root: usize) -> String {
    format!("r{}", ROOTS - root)
}

/// Each output is known in the plan or only after the apply, and is read as a value, a trigger, keys or a count.
fn generate(root: usize, random: &mut StdRng) -> (Vec<String>, String) {
    let reads = Vec::from_iter((0..root).filter(|_| random.gen_bool(0.5)).map(name));
    let own = random.gen_range(0..3);
    let mut read = |output: &str, otherwise: &str| {
        reads.choose(random).map_or(otherwise.into(), |other| format!("local.{other}.{output}"))
    };
    let (text, trigger, keys, counted) =
        (read("text", "\"\""), read("text", "0"), read("keys", "[\"a\"]"), read("keys", "[]"));
    let texts = ["local.text", "terraform_data.updated.output", "terraform_data.replaced.output"];
    let key_lists =
        ["[\"a\", \"b\"]", "[substr(md5(terraform_data.updated.output), 0, 1)]", "keys(terraform_data.keyed)"];
    let body = format!(
        r#"locals {{ text = "${{{text}}}{own}" }}
           resource "terraform_data" "updated" {{ input = local.text }}
           resource "terraform_data" "replaced" {{
             input            = "r{own}"
             triggers_replace = {trigger}
           }}
           resource "terraform_data" "keyed" {{
             for_each = toset({keys})
             input    = "${{each.key}}{own}"
           }}
           resource "terraform_data" "counted" {{ count = length({counted}) }}
           output "text" {{ value = {} }}
           output "keys" {{ value = {} }}
        "#,
        texts.choose(random).unwrap(),
        key_lists.choose(random).unwrap(),
    );
    (reads, body)
}

fn apply_shown_changes(folder: &Folder) {
    for _ in 0..=ROOTS {
        if folder.run(&["plan", "-recursive", "-detailed-exitcode", "-out=all.plan"]).code == Some(0) {
            return;
        }
        let plans = folder.json(&["show", "-json", "all.plan"]);
        let mut shown = BTreeSet::new();
        for (root, plan) in plans["roots"].as_object().unwrap() {
            for change in plan["resource_changes"].as_array().into_iter().flatten() {
                let actions = change["change"]["actions"].as_array().unwrap();
                shown.extend(actions.iter().map(|action| format!("{root:?} {} {action}", change["address"])));
            }
        }
        for event in events(&folder.ok(&["apply", "-json", "all.plan"])).iter().filter(|it| it["type"] == "apply_start")
        {
            let done = format!("{} {} {}", event["root"], event["hook"]["resource"]["addr"], event["hook"]["action"]);
            assert!(shown.contains(&done), "{done} is not among {shown:#?}");
        }
    }
    panic!("the rounds do not end:\n{}", folder.ok(&["plan", "-recursive"]));
}

fn tofu(folder: &Folder, root: &str, arguments: &[&str]) {
    Ran::from(Command::new("tofu").args(arguments).current_dir(folder.path().join(root)).output().unwrap()).succeeded();
}

/// A root's outputs and instances, without their random ids.
fn contents(folder: &Folder, root: &str) -> BTreeMap<String, Value> {
    let file = Some(folder.read(&format!("{root}/terraform.tfstate"))).filter(|file| !file.is_empty());
    let state: Value =
        serde_json::from_str(&file.unwrap_or_else(|| in_root(folder, root, &["state", "pull"]))).unwrap();
    let mut contents = BTreeMap::from([("outputs".into(), state["outputs"].clone())]);
    for resource in state["resources"].as_array().unwrap() {
        for instance in resource["instances"].as_array().unwrap() {
            let mut attributes = instance["attributes"].clone();
            attributes.as_object_mut().unwrap().remove("id");
            contents.insert(format!("{} {}", resource["name"], instance["index_key"]), attributes);
        }
    }
    contents
}
