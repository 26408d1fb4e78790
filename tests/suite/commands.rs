//! What the command line does that the recorded cases do not reach.

use std::io::Write;
use std::process::{Command, Stdio};

use hectare_tests::fake::Cloud;
use hectare_tests::{Folder, Ran, eventually, repository};
use serde_json::{Value, json};

const ONE: &str = r#"resource "terraform_data" "a" {}"#;

fn typed(folder: &Folder, arguments: &[&str], input: &str) -> Ran {
    let mut command = folder.command(arguments);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn missing_variables_are_asked_for_and_only_yes_applies() {
    let folder = Folder::with_main("variable \"n\" { type = list(number) }\noutput \"o\" { value = var.n }");
    assert!(folder.refused(&["apply", "-input=false"]).contains("No value for required variable"));
    let declined = typed(&folder, &["apply"], "[1]\ny\n");
    assert!(declined.code == Some(1) && declined.stdout.contains("Apply cancelled."), "{}", declined.stdout);
    assert_eq!(folder.json(&["output", "-json"]), json!({}));
    typed(&folder, &["apply"], "[2]\r\nyes\r\n").succeeded();
    assert_eq!(folder.json(&["output", "-json", "o"]), json!([2]));
}

#[test]
fn an_error_in_a_variables_file_does_not_quote_its_secrets() {
    let folder = Folder::with_main("variable \"key\" { sensitive = true }\nvariable \"n\" { type = number }");
    folder.write("terraform.tfvars.json", r#"{"key": "swordfish", "n": [1]}"#);
    folder.write("broken.tfvars", "key = \"swordfish\" n = 1");
    for arguments in
        [&["plan"][..], &["plan", "-json"], &["plan", "-var-file=broken.tfvars"], &["plan", "-var=swordfish"]]
    {
        let said = folder.refused(arguments);
        assert!(said.contains("Error") && !said.contains("swordfish"), "{said}");
    }
}

#[test]
fn the_event_stream_tells_of_a_whole_apply_and_hides_sensitive_outputs() {
    let folder = Folder::with_main(&format!("{ONE}\noutput \"o\" {{\nvalue = \"swordfish\"\nsensitive = true\n}}"));
    let stream = folder.ok(&["apply", "-auto-approve", "-json"]);
    let kinds: Vec<Value> =
        stream.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["type"].take()).collect();
    let planning = ["version", "planned_change", "change_summary", "outputs"];
    assert_eq!(kinds, [planning, ["apply_start", "apply_complete", "change_summary", "outputs"]].concat());
    assert!(!stream.contains("swordfish"));
}

#[test]
fn bad_plans_and_states_are_refused_with_their_cause_and_left_alone() {
    let folder = Folder::with_main(ONE);
    folder.ok(&["plan", "-out=whole"]);
    let whole = std::fs::read(folder.path().join("whole")).unwrap();
    std::fs::write(folder.path().join("half"), &whole[..whole.len() / 2]).unwrap();
    folder.write("foreign", "PK\x03\x04");
    assert!(folder.refused(&["apply", "half"]).contains("cut short"));
    assert!(folder.refused(&["show", "foreign"]).contains("zip archive"));
    for (state, cause) in [(r#"{"version": 5}"#, "newer"), ("{\"version\": 4,\n\"serial\": x}", "line 2")] {
        folder.write("terraform.tfstate", state);
        assert!(folder.refused(&["apply", "-auto-approve"]).contains(cause));
        assert_eq!(folder.read("terraform.tfstate"), state);
    }
    folder.write("terraform.tfstate", "");
    folder.write("terraform.tfstate.backup", "{}");
    assert!(folder.ok(&["plan"]).contains("Warning: Empty state file"));
}

#[test]
fn a_saved_plan_is_applied_only_in_its_workspace() {
    let folder = Folder::with_main(ONE);
    folder.ok(&["plan", "-out=saved"]);
    folder.ok(&["workspace", "new", "other"]);
    assert!(folder.refused(&["apply", "saved"]).contains("made for the workspace \"default\""));
}

#[test]
fn state_out_gathers_every_round_and_leaves_the_source_alone() {
    let folder = Folder::with_main(&format!(
        "{ONE}\nresource \"terraform_data\" \"b\" {{ count = terraform_data.a.id == \"\" ? 0 : 1 }}"
    ));
    folder.ok(&["apply", "-auto-approve", "-allow-deferral", "-state-out=out.tfstate"]);
    assert_eq!(folder.ok(&["state", "list", "-state=out.tfstate"]), "terraform_data.a\nterraform_data.b[0]\n");
    assert_eq!(folder.read("terraform.tfstate"), "");
}

#[test]
fn state_mv_carries_an_object_to_another_state() {
    let folder = Folder::with_main(&format!("{ONE}\nresource \"terraform_data\" \"b\" {{}}"));
    folder.apply();
    folder.ok(&["state", "mv", "-state-out=other.tfstate", "terraform_data.b", "module.m.terraform_data.c"]);
    assert_eq!(folder.addresses(), ["terraform_data.a"]);
    assert_eq!(folder.ok(&["state", "list", "-state=other.tfstate"]), "module.m.terraform_data.c\n");
}

#[test]
fn a_backend_change_never_strands_a_state() {
    let folder = Folder::with_main(ONE);
    folder.apply();
    folder.write("backend.tf", "terraform {\nbackend \"local\" { path = \"kept/main.json\" }\n}");
    assert!(folder.refused(&["plan"]).contains("-migrate-state"));
    assert!(folder.refused(&["init", "-input=false"]).contains("-force-copy"));
    typed(&folder, &["init"], "yes\n").succeeded();
    assert!(folder.read("kept/main.json").contains("terraform_data"));
    folder.ok(&["plan", "-detailed-exitcode"]);
    folder.write("backend.tf", "terraform {\nbackend \"consul\" {}\n}");
    assert!(folder.refused(&["state", "list"]).contains("backend \"consul\""));
}

#[test]
fn the_console_reads_the_state_and_hides_secrets() {
    let folder = Folder::with_main(r#"resource "terraform_data" "a" { input = toset([1]) }"#);
    folder.apply();
    let last = |input| typed(&folder, &["console"], input).succeeded();
    assert_eq!(
        last("1\n[terraform_data.a.output,\nsensitive(2)]\n"),
        "[\n  toset([\n    1,\n  ]),\n  (sensitive value),\n]\n"
    );
    assert_eq!(last("type(terraform_data.a.output)"), "set(number)\n");
    assert_eq!(typed(&folder, &["console"], "var.absent\n").code, Some(1));
}

#[test]
fn the_graph_leaves_out_edges_that_others_imply() {
    let chain = "locals { a = terraform_data.a.id }\nresource \"terraform_data\" \"b\" { input = local.a }\n\
        resource \"terraform_data\" \"c\" { input = [local.a, terraform_data.b.id] }";
    let graph = Folder::with_main(&format!("{ONE}\n{chain}")).ok(&["graph"]);
    let edges: Vec<_> = graph.lines().map(str::trim).filter(|line| line.contains("->")).collect();
    assert_eq!(edges, [r#""terraform_data.b" -> "terraform_data.a";"#, r#""terraform_data.c" -> "terraform_data.b";"#]);
}

#[test]
fn the_graph_draws_a_junction_between_large_modules_only() {
    let edges = |size: usize| {
        let folder = Folder::with_main(
            "module \"a\" { source = \"./m\" }\nmodule \"b\" {\nsource = \"./m\"\ndepends_on = [module.a]\n}",
        );
        let mut blocks: String = (0..size).map(|n| format!("resource \"terraform_data\" \"n{n}\" {{}}\n")).collect();
        blocks += "resource \"terraform_data\" \"last\" { input = terraform_data.n0.id }";
        folder.write("m/main.tf", &blocks);
        let graph = folder.ok(&["graph"]);
        (graph.matches("->").count(), graph.matches("\"module.a (close)\" ->").count())
    };
    assert_eq!([edges(5), edges(40)], [(5 * 5 + 2, 0), (40 + 40 + 2, 40)]);
}

#[test]
fn the_schemas_hold_types_that_the_configuration_does_not_use() {
    let schemas = Folder::with_main(ONE).json(&["providers", "schema", "-json"]);
    let remote_state = &schemas["provider_schemas"]["terraform.io/builtin/terraform"]["data_source_schemas"];
    assert_eq!(remote_state["terraform_remote_state"]["block"]["attributes"]["backend"]["required"], true);
}

#[test]
fn fmt_checks_without_writing_and_enters_folders_only_when_asked() {
    let folder = Folder::with_main("a = 1\n");
    folder.write("sub/x.tf", "a=1\n");
    assert_eq!(folder.ok(&["fmt", "-check"]), "");
    let checked = folder.run(&["fmt", "-check", "-recursive", "-diff"]);
    assert_eq!(checked.code, Some(3));
    assert_eq!(checked.stdout, "sub/x.tf\n--- old/sub/x.tf\n+++ new/sub/x.tf\n@@ -1 +1 @@\n-a=1\n+a = 1\n");
    assert_eq!(folder.read("sub/x.tf"), "a=1\n");
    assert_eq!(typed(&folder, &["fmt", "-"], "a=1\n").succeeded(), "a = 1\n");
    assert_eq!(typed(&folder, &["fmt", "-"], "a = {").code, Some(2));
}

#[test]
fn recover_lists_the_unanswered_creates_and_settles_each_way() {
    let things = "resource \"fake_thing\" \"a\" { name = \"a\" }\nresource \"fake_thing\" \"b\" { name = \"b\" }";
    let folder = Folder::with_main(&format!("provider \"fake\" {{ cloud = \"cloud\" }}\n{things}"));
    folder.write("cloud/hold", "");
    let cloud = Cloud(folder.path().join("cloud"));
    let mut apply = folder.command(&["apply", "-auto-approve"]).stdout(Stdio::null()).spawn().unwrap();
    eventually("both creates take effect", || cloud.objects().len() == 2);
    apply.kill().unwrap();
    apply.wait().unwrap();
    cloud.release();
    let doubts = folder.json(&["recover", "-json"]);
    assert_eq!([&doubts[0]["address"], &doubts[1]["sent"]["name"]], ["fake_thing.a", "b"]);

    folder.ok(&["recover", "-import=a-1", "fake_thing.a"]);
    std::fs::remove_file(folder.path().join("cloud/objects/b-1")).unwrap();
    folder.ok(&["recover", "-absent", "fake_thing.b"]);
    assert!(folder.refused(&["recover", "-absent", "fake_thing.b"]).contains("not in doubt"));
    assert!(folder.apply().contains("1 added, 0 changed"));
    assert_eq!(cloud.objects(), ["a-1", "b-1"]);
}

#[test]
fn each_shell_completes_commands_and_flags() {
    let folder = Folder::with_main("");
    let in_bash = "source ./script; offer() { COMP_WORDS=(hectare $@); COMP_CWORD=$#; _hectare; echo ${COMPREPLY[@]}; }
                   offer state rep; offer state replace-provider -auto";
    // Only a zsh on a terminal completes.
    let in_zsh = r#"zmodload zsh/zpty; zpty typed zsh -f -i
        zpty -w typed 'autoload -U compinit; compinit -uD; source ./script; hectare() { echo $2 $3 >offered; exit }'
        zpty -w typed $'hectare state rep\t-auto\t'; zpty -r typed >/dev/null; cat offered"#;
    let in_fish =
        "source ./script; complete -C 'hectare state rep'; complete -C 'hectare state replace-provider -auto'";
    for (shell, asking) in [("bash", in_bash), ("zsh", in_zsh), ("fish", in_fish)] {
        folder.write("script", &folder.ok(&["completions", shell]));
        let mut command = Command::new(shell);
        command.args(["-c", asking]).env("HOME", folder.path()).current_dir(folder.path());
        let offered = Ran::from(command.output().unwrap()).succeeded();
        assert_eq!(offered.split_whitespace().collect::<Vec<_>>(), ["replace-provider", "-auto-approve"], "{shell}");
    }
}

#[test]
fn the_functions_signatures_agree_with_peer() {
    let theirs = Command::new("tofu").args(["metadata", "functions", "-json"]).output().unwrap();
    let theirs: Value = serde_json::from_str(&Ran::from(theirs).succeeded()).unwrap();
    let ours = Folder::with_main("").json(&["metadata", "functions", "-json"]);
    let shape = |signature: &Value| {
        let parameters = signature["parameters"].as_array().into_iter().flatten().map(|it| it["type"].clone());
        json!([parameters.collect::<Value>(), signature["variadic_parameter"]["type"], signature["return_type"]])
    };
    let functions = theirs["function_signatures"].as_object().unwrap().iter();
    let differing: Vec<_> = functions
        .map(|(name, signature)| (name, shape(signature), shape(&ours["function_signatures"][name])))
        .filter(|(_, theirs, ours)| theirs != ours)
        .map(|(name, theirs, ours)| format!("{name}: {theirs}, not {ours}"))
        .collect();
    assert_eq!(differing, [""; 0]);
}

#[test]
fn the_reference_names_every_command_and_flag() {
    let folder = Folder::with_main("");
    let reference = repository("docs/commands.md");
    let reference = std::fs::read_to_string(reference).unwrap();
    let listed = |help: String| -> Vec<String> {
        help.lines().filter_map(|line| Some(line.strip_prefix("  ")?.split("  ").next()?.to_owned())).collect()
    };
    let commands = listed(folder.ok(&["-help"]));
    assert!(commands.len() > 40, "{commands:?}");
    for command in commands.iter().filter(|name| !name.starts_with('-')) {
        assert!(reference.contains(&format!("`{command}")), "{command}");
        let help = folder.ok(&command.split(' ').chain(["-help"]).collect::<Vec<_>>());
        for flag in listed(help).iter().filter_map(|flag| flag.split('=').next()) {
            assert!(
                ["`", " ", "["].iter().any(|before| reference.contains(&format!("{before}{flag}"))),
                "{command} {flag}"
            );
        }
    }
}
