//! `-since` with many roots, embedded and on a cluster.

use hectare_tests::cluster::Cluster;
use serde_json::json;

use super::*;

const SINCE: [&str; 2] = ["-recursive", "-since=main"];
const APPLY_SINCE: [&str; 4] = ["apply", "-recursive", "-since=main", "-auto-approve"];

/// Runs `test` on an applied estate whose branch has no change yet. `db` reads `net`, and `app` reads `db`.
fn on_a_branch(test: impl Fn(&Folder)) {
    let cluster = Cluster::with_workers(1);
    for folder in [estate(), cluster.folder("estate", "")] {
        folder.write(".gitignore", ".terraform\n*.tfstate*\n*.plan\n");
        folder.write("modules/range/main.tf", r#"output "it" { value = "10.0" }"#);
        folder.write("motd.txt", "hello");
        write_root(&folder, "net", &[], &net("first"));
        write_root(&folder, "db", &["net"], &db("first"));
        write_root(&folder, "app", &["db"], &object("local.db.id"));
        write_root(&folder, "motd", &[], &object(r#"file("../motd.txt")"#));
        write_root(&folder, "sized", &[], &format!("variable \"size\" {{}}\n{}", object("var.size")));
        folder.write("sized/prod.tfvars", "size = 1");
        folder.write("hectare.hcl", r#"root "sized" { var_files = ["prod.tfvars"] }"#);
        folder.git(&["init", "--quiet", "--initial-branch=main"]);
        folder.commit();
        folder.ok(&APPLY);
        folder.git(&["checkout", "--quiet", "-b", "mine"]);
        test(&folder);
    }
}

fn net(tag: &str) -> String {
    format!(
        r#"module "range" {{ source = "../modules/range" }}
           resource "terraform_data" "tag" {{ input = "{tag}" }}
           output "range" {{ value = module.range.it }}"#
    )
}

/// While there is a file `fail`, the apply stops after its read of `net` and before its object.
fn db(tag: &str) -> String {
    format!(
        r#"resource "terraform_data" "tag" {{ input = "{tag}" }}
           resource "terraform_data" "before" {{
             triggers_replace = local.net.range
             provisioner "local-exec" {{ command = "test ! -e fail" }}
           }}
           {}"#,
        object("local.net.range").replacen("input ", "depends_on = [terraform_data.before]\ninput ", 1)
    )
}

/// The changes to objects, each as its root and its name.
fn changes(folder: &Folder) -> Vec<String> {
    let plans = folder.plan(&SINCE);
    let mut found = Vec::new();
    for (root, plan) in plans["roots"].as_object().unwrap() {
        let all = plan["resource_changes"].as_array().into_iter().flatten();
        let real = all.filter(|it| it["mode"] == "managed" && it["change"]["actions"] != json!(["no-op"]));
        found.extend(real.map(|it| format!("{root} {}", it["name"].as_str().unwrap())));
    }
    found
}

#[test]
fn a_change_selects_the_roots_that_it_touches_and_those_whose_inputs_change() {
    on_a_branch(|folder| {
        let edits: [(&str, &str, &[&str]); 4] = [
            ("modules/range/main.tf", r#"output "it" { value = "10.1" }"#, &["app it", "db before", "db it"]),
            ("motd.txt", "goodbye", &["motd it"]),
            ("sized/prod.tfvars", "size = 2", &["sized it"]),
            ("net/more.tf", r#"resource "terraform_data" "more" {}"#, &["net more"]),
        ];
        assert_eq!(changes(folder), [""; 0]);
        for (file, text, wanted) in edits {
            folder.write(file, text);
            assert_eq!(changes(folder), wanted, "{file}");
            folder.git(&["stash", "--quiet", "--include-untracked"]);
        }
        write_root(folder, "added", &["net"], &object("local.net.range"));
        assert_eq!(changes(folder), ["added it"]);
        assert_says(&folder.ok(&["apply", "test.plan"]), "1 added");
    });
}

#[test]
fn a_colleagues_work_stays_and_does_not_make_the_plan_of_other_roots_stale() {
    on_a_branch(|folder| {
        write_root(folder, "db", &["net"], &db("theirs"));
        folder.ok(&APPLY);
        write_root(folder, "db", &["net"], &db("first"));
        folder.write("modules/range/main.tf", r#"output "it" { value = "10.1" }"#);
        assert_eq!(changes(folder), ["app it", "db before", "db it"]);
        in_root(folder, "motd", &["taint", "terraform_data.it"]);
        folder.ok(&["apply", "test.plan"]);
        assert_eq!(output(folder, "db", "value"), json!("10.1"));
        assert_eq!(output(folder, "app", "value"), output(folder, "db", "id"));
        assert_says(&in_root(folder, "db", &["state", "show", "terraform_data.tag"]), "theirs");
        assert_eq!(changes(folder), [""; 0]);
    });
}

#[test]
fn a_second_apply_ends_the_work_of_one_that_failed_half_way() {
    on_a_branch(|folder| {
        folder.write("modules/range/main.tf", r#"output "it" { value = "10.1" }"#);
        folder.write("db/fail", "");
        assert_says(&folder.refused(&APPLY_SINCE), "app: not started, because db failed");
        std::fs::remove_file(folder.path().join("db/fail")).unwrap();
        folder.ok(&APPLY_SINCE);
        assert_eq!(output(folder, "db", "value"), json!("10.1"));
        folder.ok(&IS_SETTLED);
    });
}

#[test]
fn a_second_apply_also_passes_on_an_output_that_only_the_first_has_computed() {
    on_a_branch(|folder| {
        let with_range =
            |trigger| net("first").replace("module.range.it", "terraform_data.it.id") + "\n" + &object(trigger);
        write_root(folder, "net", &[], &with_range("1"));
        folder.commit();
        folder.git(&["branch", "--force", "main"]);
        folder.ok(&APPLY);
        write_root(folder, "net", &[], &with_range("2"));
        folder.write("db/fail", "");
        folder.refused(&APPLY_SINCE);
        std::fs::remove_file(folder.path().join("db/fail")).unwrap();
        folder.ok(&APPLY_SINCE);
        assert_eq!(output(folder, "db", "value"), output(folder, "net", "id"));
        folder.ok(&IS_SETTLED);
    });
}
