//! Objects in doubt: whatever moves, copies or replaces their state keeps them, and each can be settled truthfully.

mod journeys;

use std::process::Stdio;

use hectare_tests::fake::Cloud;
use hectare_tests::{Folder, Ran, eventually};

/// A root module, and a cloud that outlives it.
struct Estate {
    folder: Folder,
    cloud: Cloud,
    _place: Folder,
}

impl Estate {
    fn new() -> Estate {
        let place = Folder::with_main("");
        let estate = Estate { folder: Folder::with_main(""), cloud: Cloud(place.path().into()), _place: place };
        estate.folder.write("provider.tf", &format!("provider \"fake\" {{ cloud = {:?} }}", estate.cloud.0));
        estate
    }

    fn applied(main: &str) -> Estate {
        let estate = Estate::new();
        estate.folder.write("main.tf", main);
        estate.folder.apply();
        estate
    }

    /// Kills an apply of `main` once the cloud has this many objects, whose creates have not been answered.
    fn crash(&self, main: &str, objects: usize) {
        self.folder.write("main.tf", main);
        self.cloud.hold();
        let mut apply = self.folder.command(&["apply", "-auto-approve"]).stdout(Stdio::null()).spawn().unwrap();
        eventually("the creates take effect", || self.cloud.objects().len() == objects);
        assert_eq!(self.doubts(), [""; 0], "a create that is running is no doubt");
        apply.kill().unwrap();
        apply.wait().unwrap();
        self.cloud.release();
    }

    fn doubts(&self) -> Vec<String> {
        let listed = self.folder.json(&["recover", "-json"]);
        listed.as_array().unwrap().iter().map(|doubt| doubt["address"].as_str().unwrap().into()).collect()
    }

    /// Goes on in a new folder with the same configuration and no state. Gives the old one.
    fn move_house(&mut self) -> Folder {
        let new = Folder::with_main(&self.folder.read("main.tf"));
        new.write("provider.tf", &self.folder.read("provider.tf"));
        std::mem::replace(&mut self.folder, new)
    }
}

fn thing(label: &str, body: &str) -> String {
    format!("resource \"fake_thing\" \"{label}\" {{\n{}\n}}\n", body.replace("; ", "\n"))
}

fn import_block(id: &str) -> String {
    format!("import {{\nto = fake_thing.a\nid = {id:?}\n}}\n")
}

#[test]
fn a_doubt_in_a_replacement_that_creates_first_is_settled_beside_the_old_object() {
    let main = |name| thing("a", &format!("name = {name:?}; lifecycle {{ create_before_destroy = true }}"));
    for is_by_block in [false, true] {
        let estate = Estate::applied(&main("old"));
        estate.crash(&main("new"), 2);
        if is_by_block {
            estate.folder.write("import.tf", &import_block("old-1"));
            assert!(estate.folder.refused(&["apply", "-auto-approve"]).contains("Objects in doubt"));
            estate.folder.write("import.tf", &import_block("new-1"));
            assert!(estate.folder.apply().contains("1 imported"));
        } else {
            assert!(estate.folder.refused(&["recover", "-import=old-1", "fake_thing.a"]).contains("the old object"));
            estate.folder.ok(&["recover", "-import=new-1", "fake_thing.a"]);
        }
        assert!(estate.folder.apply().contains("0 added, 0 changed, 1 destroyed"));
        assert_eq!(estate.cloud.objects(), ["new-1"]);
    }
}

#[test]
fn an_imported_object_whose_provisioners_never_ran_is_replaced() {
    for is_by_block in [false, true] {
        let estate = Estate::new();
        estate.crash(&thing("a", "name = \"a\"; provisioner \"local-exec\" { command = \"echo ran >> log\" }"), 1);
        if is_by_block {
            estate.folder.write("import.tf", &import_block("a-1"));
        } else {
            let Ran { stdout, stderr, .. } = estate.folder.run(&["recover", "-import=a-1", "fake_thing.a"]);
            assert!((stdout + &stderr).contains("tainted"));
        }
        assert!(estate.folder.apply().contains("1 added, 0 changed, 1 destroyed"));
        assert_eq!((estate.folder.read("log").as_str(), estate.cloud.objects().len()), ("ran\n", 1));
    }
}

#[test]
fn what_an_object_in_doubt_depends_on_is_neither_destroyed_nor_replaced() {
    let net = thing("net", "name = \"net\"") + &thing("other", "name = \"other\"");
    let user = thing("a", "name = \"a\"; value = fake_thing.net.id");
    let estate = Estate::applied(&net);
    estate.crash(&(net + &user), 3);
    assert_eq!(estate.folder.run(&["plan", "-detailed-exitcode"]).code, Some(2));
    estate.folder.refused(&["apply", "-auto-approve", "-replace=fake_thing.net"]);
    estate.folder.refused(&["destroy", "-auto-approve"]);
    assert_eq!(estate.cloud.objects(), ["a-1", "net-1"]);

    // Nor once both blocks are gone, and the one that it needs has another name.
    estate.folder.ok(&["state", "mv", "fake_thing.net", "fake_thing.network"]);
    estate.folder.write("main.tf", "");
    estate.folder.refused(&["apply", "-auto-approve"]);
    assert_eq!(estate.cloud.calls_to("delete").len(), 1);

    estate.folder.ok(&["recover", "-import=a-1", "fake_thing.a"]);
    estate.folder.apply();
    let deleted = Vec::from_iter(estate.cloud.calls_to("delete").into_iter().map(|call| call.name));
    assert_eq!(deleted, ["other", "a", "net"]);
}

#[test]
fn nothing_moves_onto_an_address_in_doubt_and_rm_leaves_it() {
    let stays = thing("b", "name = \"b\"");
    let estate = Estate::applied(&stays);
    estate.crash(&(stays + &thing("a", "name = \"a\"")), 2);
    assert!(estate.folder.refused(&["state", "mv", "fake_thing.b", "fake_thing.a"]).contains("already"));
    assert!(estate.folder.refused(&["state", "rm", "fake_thing.a"]).contains("stays in doubt"));
    estate.folder.ok(&["state", "replace-provider", "-auto-approve", "hashicorp/fake", "acme/fake"]);
    assert!(estate.folder.json(&["recover", "-json"])[0]["provider"].as_str().unwrap().contains("acme/fake"));
}

#[test]
fn a_pushed_state_settles_only_the_doubts_whose_objects_it_holds() {
    let mut estate = Estate::new();
    estate.crash(&(thing("a", "name = \"a\"") + &thing("b", "name = \"b\"")), 2);
    let crashed = estate.move_house();
    estate.folder.ok(&["state", "push", crashed.path().join("terraform.tfstate").to_str().unwrap()]);
    estate.folder.ok(&["recover", "-import=a-1", "fake_thing.a"]);
    let mut pushed = estate.folder.json(&["state", "pull"]);
    pushed.as_object_mut().unwrap().remove("hectare_doubts").unwrap();

    estate.folder = crashed;
    estate.folder.write("pushed", &pushed.to_string());
    estate.folder.ok(&["state", "push", "pushed"]);
    assert_eq!(estate.doubts(), ["fake_thing.b"]);
}

#[test]
fn a_state_with_doubts_is_read_alike_with_peer() {
    let estate = Estate::applied(&thing("a", "name = \"a\""));
    estate.crash(&(thing("a", "name = \"a\"") + &thing("b", "name = \"b\"")), 2);
    estate.folder.write("pulled", &estate.folder.ok(&["state", "pull"]));
    assert!(estate.folder.read("pulled").contains("hectare_doubts"));
    let mut list = std::process::Command::new("tofu");
    list.args(["state", "list", "-state=pulled"]).current_dir(estate.folder.path());
    assert_eq!(Ran::from(list.output().unwrap()).succeeded(), "fake_thing.a\n");
}

#[test]
fn an_import_block_that_settles_the_last_doubt_frees_what_it_depended_on() {
    let net = thing("net", "name = \"net\"");
    let estate = Estate::applied(&net);
    estate.crash(&(net + &thing("a", "name = \"a\"; value = fake_thing.net.id")), 2);
    estate.folder.write("main.tf", &(thing("a", "name = \"a\"") + &import_block("a-1")));
    assert!(estate.folder.apply().contains("1 imported, 0 added, 1 changed, 1 destroyed"));
    assert_eq!(estate.cloud.objects(), ["a-1"]);
}
