//! A state with doubts goes through random state commands, refactorings and migrations. No create is ever sent twice,
//! and in the end each doubt can still be settled. `HECTARE_SEEDS` asks for more than the usual few.

use std::os::unix::fs::symlink;

use hectare_tests::Folder;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Estate, thing};

const STEPS: usize = 12;

/// One block of three instances, of which the last two are in doubt, and one that they depend on.
struct Journey {
    estate: Estate,
    label: String,
    is_in_module: bool,
    /// The file of the backend that is in force.
    state_file: String,
    /// Links and paths may lead into these.
    left_behind: Vec<Folder>,
}

#[test]
fn no_journey_of_a_state_loses_a_doubt() {
    let seeds = std::env::var("HECTARE_SEEDS").map_or(4, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut chance = StdRng::seed_from_u64(seed);
        let mut journey = Journey::start();
        for step in 0..STEPS {
            journey.step(step, &mut chance);
            assert_eq!(journey.estate.doubts(), [1, 2].map(|index| format!("{}[{index}]", journey.address())));
        }
        journey.estate.folder.refused(&["apply", "-auto-approve"]);
        journey.settle(&mut chance);
        assert_eq!(journey.estate.cloud.calls_to("create").len(), 4);
        assert_eq!(journey.estate.cloud.objects(), ["n0-1", "n1-1", "n2-1", "net-1"]);
    }
}

impl Journey {
    fn start() -> Journey {
        let journey = Journey {
            estate: Estate::new(),
            label: "first".into(),
            is_in_module: false,
            state_file: "terraform.tfstate".into(),
            left_behind: Vec::new(),
        };
        journey.estate.folder.write("main.tf", &journey.main().replace("count = 3", "count = 1"));
        journey.estate.folder.apply();
        journey.estate.crash(&journey.main(), 4);
        journey
    }

    fn step(&mut self, step: usize, chance: &mut StdRng) {
        let kind = chance.gen_range(0..9);
        println!("step {step} is of kind {kind}");
        match kind {
            0 | 1 => {
                let from = self.address();
                self.label = format!("step{step}");
                self.is_in_module = chance.r#gen();
                self.write_configuration();
                if kind == 0 {
                    self.estate.folder.ok(&["state", "mv", &from, &self.address()]);
                } else {
                    self.estate
                        .folder
                        .write("moved.tf", &format!("moved {{\nfrom = {from}\nto = {}\n}}", self.address()));
                    self.estate.folder.refused(&["apply", "-auto-approve"]);
                    self.estate.folder.write("moved.tf", "");
                }
            }
            2 => {
                let pulled = self.estate.folder.ok(&["state", "pull"]);
                self.move_house();
                self.estate.folder.write("pulled", &pulled);
                self.estate.folder.ok(&["state", "push", "pulled"]);
            }
            3 => {
                let old = self.move_house();
                self.estate.folder.ok(&["state", "push", &old]);
            }
            4 => symlink(self.move_house(), self.estate.folder.path().join("terraform.tfstate")).unwrap(),
            5 => {
                self.state_file = format!("states/{step}.json");
                let backend = format!("terraform {{\nbackend \"local\" {{ path = {:?} }}\n}}", self.state_file);
                self.estate.folder.write("backend.tf", &backend);
                self.estate.folder.ok(&["init", "-migrate-state", "-force-copy"]);
            }
            6 => {
                let old = self.move_house();
                for address in ["fake_thing.net", &self.address()] {
                    let from = format!("-state={old}");
                    self.estate.folder.ok(&["state", "mv", &from, "-state-out=terraform.tfstate", address, address]);
                }
            }
            7 => {
                ["taint", "untaint"].into_iter().for_each(|verb| drop(self.estate.folder.ok(&[verb, "fake_thing.net"])))
            }
            _ => drop(self.estate.folder.refused(&["apply", "-auto-approve"])),
        }
    }

    fn settle(&self, chance: &mut StdRng) {
        let mut blocks = String::new();
        for index in [1, 2] {
            let address = format!("{}[{index}]", self.address());
            if chance.r#gen() {
                self.estate.folder.ok(&["recover", &format!("-import=n{index}-1"), &address]);
            } else {
                blocks += &format!("import {{\nto = {address}\nid = \"n{index}-1\"\n}}\n");
            }
        }
        self.estate.folder.write("imports.tf", &blocks);
        self.estate.folder.apply();
        assert_eq!(self.estate.folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
    }

    /// Gives the path of the state that is left behind.
    fn move_house(&mut self) -> String {
        let old = self.estate.move_house();
        let path = old.path().join(std::mem::replace(&mut self.state_file, "terraform.tfstate".into()));
        self.left_behind.push(old);
        self.write_configuration();
        path.display().to_string()
    }

    fn write_configuration(&self) {
        self.estate.folder.write("main.tf", &self.main());
        self.estate.folder.write("inner/main.tf", &format!("variable \"net\" {{}}\n{}", self.block("var.net")));
    }

    fn main(&self) -> String {
        let call = "module \"inner\" {\nsource = \"./inner\"\nnet = fake_thing.net.id\n}".into();
        thing("net", "name = \"net\"") + &if self.is_in_module { call } else { self.block("fake_thing.net.id") }
    }

    fn block(&self, net: &str) -> String {
        thing(&self.label, &format!("count = 3; name = \"n${{count.index}}\"; value = {net}"))
    }

    fn address(&self) -> String {
        format!("{}fake_thing.{}", if self.is_in_module { "module.inner." } else { "" }, self.label)
    }
}
