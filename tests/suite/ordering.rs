//! Changes for which both peers report a cycle, though a right order exists.

use hectare_tests::Folder;

/// Each create and destroy in an apply's events, in the order in which they started.
fn started(folder: &Folder) -> Vec<String> {
    let events = folder.ok(&["apply", "-auto-approve", "-json"]);
    let events = events.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let hooks = events.filter(|event| event["type"] == "apply_start").map(|event| event["hook"].clone());
    hooks
        .map(|hook| {
            format!("{} {}", hook["action"].as_str().unwrap(), hook["resource"]["resource_name"].as_str().unwrap())
        })
        .collect()
}

#[test]
fn a_removed_create_before_destroy_object_keeps_its_dependency_alive() {
    let folder = Folder::with_main(
        r#"resource "null_resource" "image" { triggers = { v = 1 } }
        resource "null_resource" "server" {
          triggers = { image = null_resource.image.id }
          lifecycle { create_before_destroy = true }
        }"#,
    );
    folder.apply();
    folder.write("main.tf", r#"resource "null_resource" "image" { triggers = { v = 2 } }"#);
    assert_eq!(started(&folder), ["create image", "delete server", "delete image"]);
    folder.ok(&["plan", "-detailed-exitcode"]);
}

#[test]
fn a_reversed_dependency_is_destroyed_in_the_old_order_and_created_in_the_new() {
    let folder = Folder::with_main(
        r#"resource "null_resource" "a" { triggers = { v = 1 } }
        resource "null_resource" "b" { triggers = { a = null_resource.a.id } }"#,
    );
    folder.apply();
    folder.write(
        "main.tf",
        r#"resource "null_resource" "a" { triggers = { b = null_resource.b.id } }
        resource "null_resource" "b" { triggers = { v = 2 } }"#,
    );
    assert_eq!(started(&folder), ["delete b", "delete a", "create b", "create a"]);
    folder.ok(&["plan", "-detailed-exitcode"]);
}
