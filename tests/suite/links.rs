//! Folders that are reached through symbolic links have the paths that they have in the peers.

use std::os::unix::fs::symlink;
use std::process::Command;

use hectare_tests::{Folder, Ran};

fn link(folder: &Folder, name: &str, target: &str) {
    let path = folder.path().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(target, path).unwrap();
}

/// Has OpenTofu apply, as from a shell in `place`, and finds nothing to change then.
fn plans_no_change_after_peer(folder: &Folder, place: &str, first: &[&str]) {
    let place = folder.path().join(place);
    let run =
        |mut command: Command| Ran::from(command.current_dir(&place).env("PWD", &place).output().unwrap()).succeeded();
    for arguments in [&["init"][..], &["apply", "-auto-approve"]] {
        let mut peer = Command::new("tofu");
        peer.args(first).args(arguments);
        run(peer);
    }
    run(folder.command(&[first, &["plan", "-detailed-exitcode"]].concat()));
}

#[test]
fn a_linked_module_has_the_path_and_the_neighbours_that_it_has_with_peer() {
    let folder = Folder::with_main("");
    let placed = "resource \"terraform_data\" \"r\" { triggers_replace = path.module }\n";
    folder.write("lib/base/main.tf", placed);
    folder.write("lib/app/main.tf", &format!("{placed}module \"base\" {{ source = \"../base\" }}"));
    folder.write("env/links/base/main.tf", "");
    link(&folder, "env/links/relative", "../../lib/app");
    link(&folder, "env/links/twice", "relative");
    link(&folder, "env/links/absolute", folder.path().join("lib/app").to_str().unwrap());
    link(&folder, "env/above", "../lib");
    let sources = ["links/relative", "links/twice/", "links/absolute", "above/app"].into_iter().enumerate();
    let calls: String =
        sources.map(|(at, source)| format!("module \"m{at}\" {{ source = \"./{source}\" }}\n")).collect();
    folder.write("env/main.tf", &calls);
    plans_no_change_after_peer(&folder, "env", &[]);
}

#[test]
fn a_folder_entered_through_a_link_has_the_path_that_it_has_with_peer() {
    let main =
        "resource \"terraform_data\" \"r\" { triggers_replace = [path.cwd, abspath(path.root), abspath(\"..\")] }";
    for first in [&[][..], &["-chdir=."], &["-chdir=below"]] {
        let folder = Folder::with_main("");
        folder.write("releases/7/main.tf", main);
        folder.write("releases/7/below/main.tf", main);
        link(&folder, "current", "releases/7");
        plans_no_change_after_peer(&folder, "current", first);
    }
}

#[test]
fn links_that_lead_in_a_circle_are_an_error() {
    let folder = Folder::with_main("module \"m\" { source = \"./a\" }");
    link(&folder, "a", "b");
    link(&folder, "b", "a");
    assert!(folder.refused(&["plan"]).contains("symbolic links"));
}
