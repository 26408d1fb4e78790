//! The peers' flags: each is taken, or refused by name.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use hectare_tests::cluster::Process;
use hectare_tests::{Folder, Ran};
use serde_json::{Value, json};

const CHAIN: &str = r#"
    resource "terraform_data" "a" { input = "one" }
    resource "terraform_data" "b" {
      for_each = toset(["say \"x\""])
      input    = terraform_data.a.id
    }"#;

fn help_of_peer(peer: &str, command: &[&str]) -> String {
    let ran = Ran::from(Command::new(peer).args(command).arg("-help").output().unwrap());
    ran.stdout + &ran.stderr
}

/// The first word of each line that is indented as an entry of a list is.
fn entries(help: &str) -> impl Iterator<Item = &str> {
    let listed = help.lines().filter(|line| (1..=4).contains(&(line.len() - line.trim_start().len())));
    listed.filter_map(|line| line.trim_start().split([' ', '=', ',']).next())
}

fn commands_in(help: &str, heading: &str) -> Vec<String> {
    let list = help.split_once(heading).map_or("", |(_, list)| list);
    entries(list).filter(|word| word.starts_with(|c: char| c.is_ascii_lowercase())).map(String::from).collect()
}

#[test]
fn every_flag_in_the_help_is_taken_or_refused_by_name_with_peer() {
    let folder = Folder::with_main("");
    let mut compared = 0;
    for peer in ["terraform", "tofu"] {
        let mut commands = commands_in(&help_of_peer(peer, &[]), "Main commands:");
        while let Some(command) = commands.pop() {
            let words: Vec<&str> = command.split(' ').collect();
            let ours = folder.run(&[&words[..], &["-help"]].concat());
            if ours.stderr.contains(&format!("does not implement `{command}`")) {
                continue;
            }
            let ours = ours.succeeded();
            let theirs = help_of_peer(peer, &words);
            commands.extend(commands_in(&theirs, "Subcommands:").iter().map(|below| format!("{command} {below}")));
            for flag in entries(&theirs).filter(|word| word.len() > 1 && word.starts_with('-')) {
                compared += 1;
                if !entries(&ours).any(|taken| taken == flag) {
                    let said = folder.refused(&[&words[..], &[flag]].concat());
                    assert!(said.contains(&format!("does not implement `{command} {flag}`. ")), "{peer}: {said}");
                }
            }
        }
    }
    assert!(compared > 300, "only {compared} flags were found in the help");
}

#[test]
fn a_saved_plan_takes_only_the_addresses_that_it_was_made_with() {
    let folder = Folder::with_main(CHAIN);
    folder.ok(&["plan", "-target=terraform_data.a", "-out=p"]);
    for other in ["-target=terraform_data.b", "-exclude=terraform_data.a", "-replace=terraform_data.a"] {
        assert!(folder.refused(&["apply", other, "p"]).contains("cannot change a saved plan"));
    }
    folder.ok(&["apply", "-target", "terraform_data.a", "p"]);
    assert_eq!(folder.addresses(), ["terraform_data.a"]);
}

#[test]
fn graph_draws_a_saved_plan_a_destroy_and_a_cycle() {
    let folder = Folder::with_main(CHAIN);
    folder.ok(&["plan", "-out=p"]);
    let create = r#""terraform_data.b[\"say \\\"x\\\"\"] (create)" -> "terraform_data.a";"#;
    assert!(folder.ok(&["graph", "-plan=p"]).contains(create));
    assert!(folder.ok(&["graph", "-plan=p", "-format=mermaid"]).contains("terraform_data.b[#34;say #92;#34;x"));
    folder.apply();
    let destroy = r#""terraform_data.a (destroy)" -> "terraform_data.b (destroy)";"#;
    assert!(folder.ok(&["graph", "-type=plan-destroy"]).contains(destroy));
    assert!(folder.refused(&["graph", "-type=refresh"]).contains("plan-refresh-only"));

    folder.write("cycle.tf", "locals {\nx = local.y\ny = local.x\nz = local.x\n}");
    assert!(folder.refused(&["graph"]).contains("Cycle"));
    let drawn = folder.ok(&["graph", "-draw-cycles"]);
    let red: Vec<_> = drawn.lines().filter_map(|line| Some(line.split_once(" [color")?.0.trim())).collect();
    assert_eq!(red, [r#""local.x" -> "local.y""#, r#""local.y" -> "local.x""#]);
}

#[test]
fn import_takes_its_configuration_from_another_folder() {
    let folder = Folder::with_main("");
    folder.write("elsewhere/main.tf", "module \"m\" { source = \"./m\" }");
    folder.write("elsewhere/m/main.tf", "resource \"terraform_data\" \"a\" {}");
    folder.refused(&["import", "module.m.terraform_data.a", "x"]);
    folder.ok(&["import", "-config=elsewhere", "module.m.terraform_data.a", "x"]);
    assert_eq!(folder.addresses(), ["module.m.terraform_data.a"]);
}

#[test]
fn secrets_are_shown_only_on_request_and_concise_runs_have_no_progress() {
    let folder = Folder::with_main(
        "resource \"terraform_data\" \"a\" { input = sensitive(\"swordfish\") }\n\
         output \"o\" {\nvalue = terraform_data.a.input\nsensitive = true\n}",
    );
    folder.ok(&["plan", "-out=p"]);
    let applied = folder.ok(&["apply", "-concise", "p"]);
    assert!(applied.contains("Apply complete!") && !applied.contains("Creating"), "{applied}");
    for (command, rest) in [
        (&["show"][..], &["p"][..]),
        (&["show"], &[]),
        (&["state", "show"], &["terraform_data.a"]),
        (&["output"], &[]),
        (&["plan"], &["-destroy"]),
        (&["apply"], &["-auto-approve"]),
    ] {
        assert!(!folder.ok(&[command, rest].concat()).contains("swordfish"), "{command:?}");
        assert!(folder.ok(&[command, &["-show-sensitive"], rest].concat()).contains("swordfish"), "{command:?}");
    }
}

#[test]
fn warnings_can_be_silenced_or_joined() {
    let folder = Folder::with_main("module \"m\" {\nsource = \"./m\"\nold = 1\n}\noutput \"a\" { value = module.m.o }");
    folder.write("more.tf", "output \"b\" { value = module.m.o }");
    folder.write(
        "m/main.tf",
        "variable \"old\" { deprecated = \"No.\" }\noutput \"o\" {\nvalue = 1\ndeprecated = \"No.\"\n}",
    );
    let warnings = |flag| folder.ok(&["plan", flag]).matches("Warning:").count();
    let flags =
        ["-deprecation=module:all", "-deprecation=module:local", "-consolidate-warnings", "-deprecation=module:none"];
    assert_eq!(flags.map(warnings), [3, 3, 2, 0]);
}

#[test]
fn json_goes_into_a_file_beside_the_text() {
    let folder = Folder::with_main(CHAIN);
    let kinds = |stream: &str| -> Vec<Value> {
        stream.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["type"].take()).collect()
    };
    assert!(folder.ok(&["apply", "-auto-approve", "-json-into=events"]).contains("Apply complete!"));
    let twin = Folder::with_main(CHAIN);
    assert_eq!(kinds(&folder.read("events")), kinds(&twin.ok(&["apply", "-auto-approve", "-json"])));
    for command in [&["show"][..], &["validate"], &["output"], &["workspace", "list"], &["modules"]] {
        assert_eq!(folder.ok(&[command, &["-json-into=file"]].concat()), folder.ok(command));
        assert_eq!(folder.read("file"), folder.ok(&[command, &["-json"]].concat()));
    }
    assert_eq!(kinds(&folder.ok(&["state", "list", "-json"])), ["version", "resource_address", "resource_address"]);
    assert_eq!(
        kinds(&folder.ok(&["state", "mv", "-json", "terraform_data.a", "terraform_data.c"])),
        ["version", "log", "log"]
    );
    assert_eq!(folder.json(&["state", "show", "-json", "terraform_data.c"])["resource"]["values"]["input"], "one");
    assert_eq!(
        folder.json(&["workspace", "list", "-json"])["workspaces"],
        json!([{"name": "default", "is_current": true}])
    );
}

#[test]
fn modules_and_the_configuration_are_listed_and_the_console_enters_one() {
    let folder = Folder::with_main("module \"a\" {\nsource = \"./a\"\nfor_each = { k = 7 }\nn = each.value\n}");
    folder.write(
        "a/main.tf",
        "variable \"n\" {}\nresource \"terraform_data\" \"r\" { input = var.n }\nmodule \"b\" { source = \"../b\" }",
    );
    folder.write("b/main.tf", "");
    assert!(folder.ok(&["modules"]).contains("└── \"a\"[./a]\n    └── \"b\"[../b]\n"));
    assert_eq!(folder.json(&["modules", "-json"])["modules"][1], json!({"key": "b", "source": "../b", "version": ""}));
    assert_eq!(folder.json(&["show", "-config", "-json"])["root_module"]["module_calls"]["a"]["source"], "./a");

    let mut console = folder.command(&["console", "-plan", "-scope=module.a[\"k\"]"]);
    let mut console = console.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    console.stdin.take().unwrap().write_all(b"var.n + terraform_data.r.input").unwrap();
    assert_eq!(Ran::from(console.wait_with_output().unwrap()).succeeded(), "14\n");
}

#[test]
fn a_provider_that_runs_already_is_used_and_left_running() {
    let main = "resource \"random_pet\" \"a\" {}";
    let installed = Folder::with_main(main);
    installed.ok(&["init"]);
    let found =
        Command::new("find").arg("-L").arg(installed.path()).args(["-name", "terraform-provider-random*"]).output();
    let mut provider = Command::new(Ran::from(found.unwrap()).succeeded().lines().last().unwrap());
    provider.env("TF_PLUGIN_MAGIC_COOKIE", "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2");
    provider.env("PLUGIN_UNIX_SOCKET_DIR", installed.path()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut provider = Process(provider.spawn().unwrap());
    let mut handshake = String::new();
    BufReader::new(provider.0.stdout.as_mut().unwrap()).read_line(&mut handshake).unwrap();
    let address = json!({"Network": "unix", "String": handshake.split('|').nth(3).unwrap()});

    // No mirror has this source, so nothing could be installed for it.
    let mut folder = Folder::with_main(main);
    folder.write("terraform.tf", "terraform {\nrequired_providers {\nrandom = { source = \"nobody/random\" }\n}\n}");
    let entry =
        json!({"Protocol": "grpc", "ProtocolVersion": 5, "Pid": provider.0.id(), "Test": true, "Addr": address});
    folder
        .environment
        .push(("TF_REATTACH_PROVIDERS", json!({"registry.terraform.io/nobody/random": entry}).to_string()));
    folder.ok(&["init"]);
    folder.ok(&["plan", "-out=p"]);
    folder.ok(&["apply", "p"]);
    folder.ok(&["plan", "-detailed-exitcode"]);
    assert!(provider.0.try_wait().unwrap().is_none());
    drop(provider);
    assert!(folder.refused(&["plan"]).contains("Cannot connect to the provider random"));
    folder.environment[0].1 = "{\"random\": 1}".into();
    assert!(folder.refused(&["plan"]).contains("Invalid TF_REATTACH_PROVIDERS"));
}
