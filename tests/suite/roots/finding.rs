//! Which folders are roots, and what `root` blocks say of them.

use serde_json::json;

use super::*;

#[test]
fn a_root_has_a_backend_a_state_or_a_root_block() {
    let folder = estate();
    write_root(&folder, "envs/with-backend", &[], r#"module "child" { source = "../../modules/child" }"#);
    folder.write("envs/with-state/main.tf", &object("1"));
    folder.ok(&["-chdir=envs/with-state", "apply", "-auto-approve"]);
    folder.write("envs/named/main.tf", &object("1"));
    folder.write("hectare.hcl", r#"root "envs/named" {}"#);
    write_root(&folder, "modules/child", &[], "");
    folder.write("modules/plain/main.tf", r#"variable "needed" {}"#);
    for other in ["modules/plain/examples/full", "envs/named/.terraform/modules/copy", "node_modules/it"] {
        write_root(&folder, other, &[], &object("1"));
    }
    let said = folder.run(&["plan", "-recursive"]);
    let said = said.stderr.clone() + &said.succeeded();
    assert_says(
        &said,
        "Found 3 roots: envs/named (a root block) envs/with-backend (a backend) envs/with-state (a state)",
    );
    assert_says(&said, "Left out modules/child, which is a child module of envs/with-backend.");
    assert_says(&said, "Left out modules/plain/examples/full, which is an example.");
}

#[test]
fn a_root_that_cannot_be_parsed_is_not_passed_over() {
    let folder = chain();
    write_root(&folder, "broken", &[], "resource {");
    assert_says(&folder.refused(&APPLY), "Errors in 1 root");
    assert_eq!(folder.read("other/terraform.tfstate"), "");
    folder.refused(&["validate", "-recursive"]);
    write_root(&folder, "broken", &[], "");
    folder.ok(&["init", "-recursive"]);
    folder.ok(&["validate", "-recursive"]);
}

#[test]
fn root_blocks_give_workspaces_variables_and_backend_settings() {
    let folder = estate();
    folder.write("net/main.tf", &format!("variable \"size\" {{}}\n{}", object("var.size")));
    folder.write("net/prod.tfvars", "size = 9");
    folder.write("net/test.tfvars", "size = 1");
    let reader = r#"variable "stage" { default = "prod" }
        data "terraform_remote_state" "net" {
          backend   = "local"
          workspace = var.stage
          config    = { workspace_dir = "../net/terraform.tfstate.d" }
        }
    "#;
    write_root(&folder, "app", &[], &format!("{reader}{}", object("data.terraform_remote_state.net.outputs.value")));
    let settings = r#"
        root "net" {
          workspaces = ["prod"]
          var_files  = ["prod.tfvars"]
        }
        root "net" {
          workspaces = ["test"]
          var_files  = ["test.tfvars"]
        }
        root "app" { backend_config = { path = "elsewhere.tfstate" } }
    "#;
    folder.write("hectare.hcl", settings);
    folder.ok(&APPLY);
    let value =
        |file: &str| serde_json::from_str::<Value>(&folder.read(file)).unwrap()["outputs"]["value"]["value"].take();
    assert_eq!(value("net/terraform.tfstate.d/test/terraform.tfstate"), json!(1));
    assert_eq!(value("app/elsewhere.tfstate"), json!(9));
    folder.ok(&IS_SETTLED);
    assert_says(&folder.ok(&["graph", "-recursive"]), r#""app" -> "net:prod""#);
}

#[test]
fn each_root_reads_and_writes_its_own_folder() {
    let folder = estate();
    let body = r#"resource "terraform_data" "it" {
          provisioner "local-exec" { command = "echo ${file("name")} ${basename(path.cwd)} > seen" }
        }
        resource "local_file" "it" {
          filename = "${path.module}/made"
          content  = file("${path.module}/name")
        }"#;
    for name in ["one", "two"] {
        write_root(&folder, name, &[], body);
        folder.write(&format!("{name}/name"), name);
    }
    folder.ok(&APPLY);
    assert_eq!([folder.read("one/seen"), folder.read("two/seen")], ["one one\n", "two two\n"]);
    assert_eq!([folder.read("one/made"), folder.read("two/made")], ["one", "two"]);
    folder.ok(&["-chdir=two", "plan", "-detailed-exitcode"]);
}

#[test]
fn two_roots_with_one_state_are_refused() {
    let folder = estate();
    for name in ["one", "two"] {
        folder.write(&format!("{name}/main.tf"), "terraform {\n  backend \"local\" { path = \"../all.tfstate\" }\n}");
    }
    assert_says(&folder.refused(&APPLY), "The backends of one and two name the same state.");
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    let folder = chain();
    assert_says(&folder.refused(&["plan", "-recursive", "-detach"]), "-detach needs a cluster");
    assert_says(&folder.refused(&["plan", "-recursive", "-pool=big"]), "-pool needs a cluster");
    assert_says(&folder.refused(&["plan", "-recursive", "-target=terraform_data.it"]), "-target is for one root");
    assert_says(&folder.refused(&["plan", "-recursive", "-var=typo=1"]), "which no root declares");
    folder.write("hectare.hcl", r#"root "app" { depends_on = ["typo"] }"#);
    assert_says(&folder.refused(&["plan", "-recursive"]), "depends_on names typo, and there is no such folder");
    folder.write("unit/terragrunt.hcl", "");
    assert_says(&folder.refused(&["plan", "-recursive"]), "terragrunt run --all");
}
