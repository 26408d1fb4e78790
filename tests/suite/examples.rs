//! The examples run as their comments say. That of many accounts needs moto, and is among the tests of `s3`.

use hectare_tests::{Folder, Ran, repository};
use serde_json::json;

fn example(name: &str) -> Folder {
    Folder::with_main(&std::fs::read_to_string(repository("examples").join(name).join("main.tf")).unwrap())
}

#[test]
fn the_first_example_needs_no_provider() {
    let folder = example("start");
    let applied = folder.command(&["apply", "-auto-approve"]).env_remove("TF_CLI_CONFIG_FILE").output().unwrap();
    Ran::from(applied).succeeded();
    assert_eq!(folder.json(&["output", "-json", "endpoints"]), json!({"api": "10.0.0.10:8080", "web": "10.0.1.10:80"}));
}

#[test]
fn the_example_of_deferral_needs_the_flag_only_once() {
    let folder = example("deferral");
    assert!(folder.refused(&["plan"]).contains("-allow-deferral"));
    assert!(folder.ok(&["plan", "-allow-deferral"]).contains("terraform_data.route[*]"));
    folder.ok(&["apply", "-allow-deferral", "-auto-approve"]);
    assert_eq!(folder.json(&["output", "-json", "routes"]), json!(["subnet-east", "subnet-west"]));
    folder.ok(&["plan", "-detailed-exitcode"]);
}

#[test]
fn the_wide_example_makes_each_object() {
    let folder = example("wide");
    folder.ok(&["apply", "-auto-approve", "-var=duration=1ms"]);
    assert_eq!(folder.ok(&["output", "-raw", "made"]), "120");
}

#[test]
fn the_example_of_many_roots_shows_a_change_two_roots_away() {
    let folder = Folder::with_main("");
    for root in ["network", "database", "app"] {
        let file = format!("{root}/main.tf");
        folder.write(&file, &std::fs::read_to_string(repository("examples/roots").join(&file)).unwrap());
    }
    folder.ok(&["apply", "-recursive", "-auto-approve"]);
    assert_eq!(folder.ok(&["-chdir=app", "output", "-raw", "database_url"]), "postgres://10.0.1.5/app");
    let plan = folder.ok(&["plan", "-recursive", "-var=range=10.1.0.0/16"]);
    assert!(plan.contains("terraform_data.service will be updated"), "{plan}");
}

#[test]
fn the_examples_are_formatted() {
    Folder::with_main("").ok(&["fmt", "-check", "-recursive", repository("examples").to_str().unwrap()]);
}
