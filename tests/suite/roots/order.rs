//! The order of roots, and what a failure stops.

use serde_json::json;

use super::*;

/// An object that notes in `../log` when it is made and destroyed.
pub(super) fn logged(name: &str) -> String {
    format!(
        r#"resource "terraform_data" "logged" {{
             provisioner "local-exec" {{ command = "test ! -e fail && echo +{name} >> ../log" }}
             provisioner "local-exec" {{
               when    = destroy
               command = "test ! -e fail && echo -{name} >> ../log"
             }}
           }}
           output "name" {{ value = "{name}" }}
        "#
    )
}

/// No object uses what its root reads, so only the order of roots keeps them apart. `a` comes last by a `root` block.
fn logging_chain() -> Folder {
    let folder = estate();
    write_root(&folder, "d", &[], &logged("d"));
    write_root(&folder, "c", &["d"], &logged("c"));
    write_root(&folder, "b", &["c"], &logged("b"));
    write_root(&folder, "a", &[], &logged("a"));
    folder.write("hectare.hcl", r#"root "a" { depends_on = ["b"] }"#);
    folder
}

#[test]
fn roots_are_applied_in_order_and_destroyed_in_reverse() {
    for limit in ["-parallel-roots=1", "-parallel-roots=8"] {
        let folder = logging_chain();
        folder.ok(&["apply", "-recursive", "-auto-approve", limit]);
        assert_says(&folder.ok(&["destroy", "-recursive", "-auto-approve", limit]), "4 destroyed");
        assert_eq!(folder.read("log"), "+d\n+c\n+b\n+a\n-a\n-b\n-c\n-d\n");
    }
}

#[test]
fn independent_roots_are_applied_at_once() {
    let folder = estate();
    for (name, other) in [("one", "two"), ("two", "one")] {
        let meet = format!("touch here && timeout 60 sh -c 'until test -e ../{other}/here; do sleep 0.05; done'");
        let body = format!(
            "resource \"terraform_data\" \"it\" {{\n provisioner \"local-exec\" {{ command = \"{meet}\" }}\n}}"
        );
        write_root(&folder, name, &[], &body);
    }
    assert_says(&folder.ok(&APPLY), "2 added");
}

#[test]
fn a_failure_stops_only_its_dependents_and_a_second_apply_ends_the_work() {
    let folder = logging_chain();
    write_root(&folder, "apart", &["d"], &object("local.d.name"));
    folder.write("c/fail", "");
    let said = folder.refused(&APPLY);
    assert_says(&said, "a: not started, because c failed b: not started, because c failed c: failed");
    assert_eq!(folder.read("log"), "+d\n");
    assert_eq!(output(&folder, "apart", "value"), json!("d"));
    std::fs::remove_file(folder.path().join("c/fail")).unwrap();
    folder.ok(&APPLY);
    assert_eq!(folder.read("log"), "+d\n+c\n+b\n+a\n");
    folder.ok(&IS_SETTLED);
}

#[test]
fn a_failed_destroy_keeps_what_that_root_reads_and_a_second_one_ends_the_work() {
    let folder = chain();
    write_root(&folder, "db", &["net"], &(object("local.net.value") + &logged("db")));
    folder.ok(&APPLY);
    folder.write("db/fail", "");
    let destroy = ["destroy", "-recursive", "-auto-approve"];
    assert_says(&folder.refused(&destroy), "net: not started, because db failed");
    assert_eq!(output(&folder, "net", "value"), json!(1));
    std::fs::remove_file(folder.path().join("db/fail")).unwrap();
    folder.ok(&destroy);
    for root in ["-chdir=app", "-chdir=db", "-chdir=net", "-chdir=other"] {
        assert_eq!(folder.ok(&[root, "state", "list"]), "");
    }
}

#[test]
fn destroying_what_was_never_made_changes_nothing() {
    let folder = chain();
    folder.ok(&["-chdir=net", "apply", "-auto-approve"]);
    assert_says(&folder.ok(&["destroy", "-recursive", "-auto-approve"]), "1 destroyed");
}

#[test]
fn a_cycle_is_shown_as_a_path() {
    let folder = chain();
    write_root(&folder, "net", &["app"], &object("1"));
    let paths = ["app -> db -> net -> app", "db -> net -> app -> db", "net -> app -> db -> net"];
    for command in ["plan", "destroy"] {
        let said = Vec::from_iter(folder.refused(&[command, "-recursive"]).split_whitespace()).join(" ");
        assert!(paths.iter().any(|path| said.replace("│ ", "").contains(path)), "{said}");
    }
}

#[test]
fn the_graph_has_an_edge_for_each_read() {
    let graph = chain().ok(&["graph", "-recursive"]);
    let edges = Vec::from_iter(graph.lines().filter(|line| line.contains("->")).map(str::trim));
    assert_eq!(edges, [r#""app" -> "db";"#, r#""db" -> "net";"#]);
}
