//! A secret that loses its mark in `terraform_data` or `terraform_remote_state` is not printed.

use hectare_tests::Folder;

const SECRET: &str = "tapir4410";

/// Runs each command in turn, whatever its exit code.
fn never_prints_it(folder: &Folder, commands: &[&[&str]]) {
    for command in commands {
        let ran = folder.run(command);
        let said = ran.stdout + &ran.stderr;
        assert!(!said.is_empty() && !said.contains(SECRET), "{command:?}: {said}");
    }
}

/// Uses the secret in every way that prints a value.
fn users_of(secret: &str) -> String {
    format!(
        r#"locals {{ secret = {secret} }}
        variable "fails" {{ default = false }}
        resource "terraform_data" "user" {{
          input = "postgres://me:${{local.secret}}@host"
          provisioner "local-exec" {{ command = "echo ${{local.secret}} > used; cat used" }}
          lifecycle {{
            precondition {{
              condition     = !var.fails || local.secret == ""
              error_message = "It is ${{local.secret}}."
            }}
          }}
        }}
        output "plain" {{ value = {{ inside = local.secret }} }}"#
    )
}

fn keeps_it_through_a_whole_life(folder: &Folder) {
    never_prints_it(
        folder,
        &[
            &["plan"],
            &["apply", "-auto-approve"],
            &["show"],
            &["output"],
            &["state", "show", "terraform_data.user"],
            &["plan", "-var=fails=true"],
            &["plan", "-replace=terraform_data.user", "-out=p"],
            &["show", "p"],
            &["apply", "-json", "p"],
            &["plan", "-destroy"],
        ],
    );
    assert_eq!(folder.read("used").trim(), SECRET);
    assert_eq!(folder.json(&["output", "-json", "plain"])["inside"], SECRET);
    never_prints_it(folder, &[&["destroy", "-auto-approve"]]);
}

#[test]
fn through_the_output_of_terraform_data() {
    let folder = Folder::with_main(&users_of("terraform_data.holder.output.s"));
    folder.write("holder.tf", "resource \"terraform_data\" \"holder\" { input = { s = sensitive(file(\"s\")) } }");
    folder.write("s", SECRET);
    keeps_it_through_a_whole_life(&folder);
}

#[test]
fn through_an_output_of_another_state() {
    let other = Folder::with_main(&format!("output \"s\" {{\nvalue = {SECRET:?}\nsensitive = true\n}}"));
    other.apply();
    let folder = Folder::with_main(&users_of("data.terraform_remote_state.other.outputs.s"));
    let path = other.path().join("terraform.tfstate");
    folder.write(
        "other.tf",
        &format!(
            "data \"terraform_remote_state\" \"other\" {{\nbackend = \"local\"\nconfig = {{ path = {path:?} }}\n}}"
        ),
    );
    keeps_it_through_a_whole_life(&folder);
}
