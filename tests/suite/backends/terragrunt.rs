//! Terragrunt drives hectare as it does the peers.

use super::*;

const ROOT: &str = r#"
remote_state {
  backend  = "local"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config   = { path = "${get_parent_terragrunt_dir()}/states/${path_relative_to_include()}.tfstate" }
}"#;
const INCLUDE: &str = "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }\n";
const DEPENDENCY: &str = r#"
dependency "network" {
  config_path                             = "../network"
  mock_outputs                            = { id = "mock" }
  mock_outputs_allowed_terraform_commands = ["init", "plan"]
}
inputs = { name = "app-in-${dependency.network.outputs.id}" }"#;

#[test]
fn two_dependent_units_under_terragrunt_with_peer() {
    let folder = Folder::with_main("");
    let cloud = Cloud(folder.path().join("cloud"));
    let module = format!(
        "provider \"fake\" {{ cloud = {:?} }}\nvariable \"name\" {{}}\n\
         resource \"fake_thing\" \"it\" {{ name = var.name }}\noutput \"id\" {{ value = fake_thing.it.id }}",
        cloud.0
    );
    folder.write("root.hcl", ROOT);
    for (unit, inputs) in [("network", "inputs = { name = \"network\" }"), ("app", DEPENDENCY)] {
        folder.write(&format!("live/{unit}/main.tf"), &module);
        folder.write(&format!("live/{unit}/terragrunt.hcl"), &format!("{INCLUDE}{inputs}"));
    }
    let run = |arguments: &[&str]| {
        let mut command = Command::new("terragrunt");
        command.args(["run", "--all", "--non-interactive", "--no-color", "--"]).args(arguments).stdin(Stdio::null());
        command.current_dir(folder.path().join("live")).envs(fake::environment()).env("TG_TF_PATH", binary(HECTARE));
        Ran::from(command.output().unwrap()).succeeded()
    };
    assert_says(&run(&["plan"]), "app-in-mock");
    run(&["apply"]);
    assert_eq!(cloud.objects(), ["app-in-network-1-1", "network-1"]);
    assert_says(&run(&["output"]), "id = \"app-in-network-1-1\"");
    run(&["plan", "-detailed-exitcode"]);
    run(&["destroy"]);
    assert_eq!(cloud.objects(), [""; 0]);
}
