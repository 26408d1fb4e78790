//! The examples run as their comments say.

use hectare_tests::{Folder, repository};
use serde_json::json;

fn example(name: &str) -> Folder {
    Folder::with_main(&std::fs::read_to_string(repository("examples").join(name).join("main.tf")).unwrap())
}

#[test]
fn the_first_example_needs_no_provider() {
    let folder = example("start");
    let applied = folder.command(&["apply", "-auto-approve"]).env_remove("TF_CLI_CONFIG_FILE").output().unwrap();
    hectare_tests::Ran::from(applied).succeeded();
    assert_eq!(folder.json(&["output", "-json", "endpoints"]), json!({"api": "10.0.0.10:8080", "web": "10.0.1.10:80"}));
}
