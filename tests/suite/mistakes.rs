//! How mistakes in a configuration are reported, and what is refused for its size.

use hectare_tests::Folder;

fn errors(folder: &Folder, command: &str) -> Vec<String> {
    folder.refused(&[command]).lines().filter_map(|line| line.strip_prefix("Error: ")).map(String::from).collect()
}

#[test]
fn independent_mistakes_are_reported_in_one_run() {
    let folder = Folder::with_main(
        r#"variable "region" { default = "x" }
        locals { a = var.regoin }
        resource "terraform_data" "b" { inptu = 1 }
        resource "terraform_data" "c" { input = [local.a, uper("x")] }
        output "d" { value = terraform_data.c.otput }"#,
    );
    assert_eq!(errors(&folder, "plan").len(), 4);
    let text = folder.refused(&["plan"]);
    for name in ["region", "input", "upper", "output"] {
        assert!(text.contains(&format!("did you mean \"{name}\"")), "{text}");
    }
}

#[test]
fn one_mistake_in_many_instances_is_reported_once_with_a_count() {
    let folder = Folder::with_main(
        "variable \"none\" { default = [] }\nresource \"terraform_data\" \"a\" {\n count = 5000\n input = var.none[count.index]\n}",
    );
    assert_eq!(errors(&folder, "plan"), ["Invalid index"]);
    assert!(folder.refused(&["plan"]).replace(',', "").contains("5000"));
}

#[test]
fn a_cycle_is_shown_as_a_path_with_places() {
    let folder = Folder::with_main(
        "locals {\n a = terraform_data.b.id\n}\nresource \"terraform_data\" \"b\" {\n input = local.a\n}",
    );
    let text = folder.refused(&["validate"]);
    assert!(text.contains("local.a needs terraform_data.b (main.tf:2)"), "{text}");
    assert!(text.contains("terraform_data.b needs local.a (main.tf:5)"), "{text}");
}

#[test]
fn too_many_instances_are_refused_by_the_limit() {
    let folder = Folder::with_main(r#"resource "terraform_data" "a" { count = 1e12 }"#);
    assert!(folder.refused(&["plan"]).contains("limited to 2000000 instances"));
}

#[test]
fn a_long_chain_of_blocks_needs_no_deep_stack() {
    let links: String = (1..20_000).map(|n| format!("l{n} = local.l{} + 1\n", n - 1)).collect();
    let folder = Folder::with_main(&format!("locals {{\nl0 = 0\n{links}}}\noutput \"end\" {{ value = local.l19999 }}"));
    assert_eq!(folder.plan(&[])["output_changes"]["end"]["after"], 19_999);
}

#[test]
fn a_stale_plan_is_refused() {
    let folder = Folder::with_main(r#"resource "terraform_data" "a" {}"#);
    folder.ok(&["plan", "-out=first"]);
    folder.apply();
    assert!(folder.refused(&["apply", "first"]).contains("stale"));
}
