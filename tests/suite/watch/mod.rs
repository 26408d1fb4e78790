//! Knowing the estate: the watch for drift, webhooks, the list of states, SQL, and their pages.

mod aws;
mod drift;
mod formats;
mod page;
mod sql;
mod upkeep;
mod webhooks;

use hectare_tests::cluster::Cluster;
use hectare_tests::fake::Cloud;
use hectare_tests::{Folder, eventually};
use serde_json::{Value, json};

use crate::observing::SECRET;

const EVERY_SECOND: &str = "drift {\nevery = \"1s\"\nreads_per_second = 100\n}\n";
const NOTHING: [&str; 0] = [];

/// The state `prod` of a cluster, with a watch and a cloud.
struct Estate {
    folder: Folder,
    cloud: Cloud,
}

fn thing(name: &str, arguments: &str) -> String {
    format!("resource \"fake_thing\" \"{name}\" {{\nname = \"{name}\"\n{}\n}}\n", arguments.replace("; ", "\n"))
}

fn texts(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|it| it[key].as_str().unwrap().into()).collect()
}

impl Estate {
    fn unapplied(cluster: &Cluster, main: &str) -> Estate {
        let estate = Estate { folder: cluster.folder("prod", main), cloud: Cloud(cluster.path("cloud")) };
        estate.folder.write("provider.tf", &format!("provider \"fake\" {{ cloud = {:?} }}", estate.cloud.0));
        estate.folder.write("hectare.hcl", EVERY_SECOND);
        estate
    }

    fn applied(cluster: &Cluster, main: &str) -> Estate {
        let estate = Estate::unapplied(cluster, main);
        estate.folder.apply();
        estate
    }

    /// Changes an object in the cloud in one step, as someone with a console would.
    fn tamper(&self, name: &str, attribute: &str, value: Value) {
        let path = self.cloud.0.join(format!("objects/{name}-1"));
        let mut object: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        object[attribute] = value;
        std::fs::write(self.cloud.0.join("edited"), object.to_string()).unwrap();
        std::fs::rename(self.cloud.0.join("edited"), path).unwrap();
    }

    fn delete(&self, name: &str) {
        std::fs::remove_file(self.cloud.0.join(format!("objects/{name}-1"))).unwrap();
    }

    fn watch(&self) -> Value {
        self.folder.json(&["drift", "-json", "-state=prod"])[0].clone()
    }

    fn await_status(&self, status: &str) -> Value {
        let mut watch = Value::Null;
        eventually(status, || {
            watch = self.watch();
            watch["status"] == status
        });
        watch
    }

    /// The watch, once it has read every object since this call.
    fn after_a_round(&self) -> Value {
        let now = self.folder.ok(&["sql", "-csv", "select strftime('%FT%TZ')"]);
        let now = now.lines().nth(1).unwrap();
        let mut watch = Value::Null;
        eventually("every object is read again", || {
            watch = self.watch();
            assert_ne!(watch["status"], "failing", "{watch}");
            watch["oldest_reading"].as_str().is_some_and(|time| time > now) && watch["status"] != "pending"
        });
        watch
    }

    fn drifted(&self) -> Vec<String> {
        texts(&self.after_a_round()["objects"], "address")
    }

    fn sql(&self, query: &str) -> Value {
        self.folder.json(&["sql", "-json", query])
    }
}

/// A folder for the state `prod`, of someone whose token has these options.
fn user(cluster: &Cluster, name: &str, options: &[&str]) -> Folder {
    let token = cluster.folder("", "").ok(&[&["tokens", "create"], options, &[name]].concat());
    let mut folder = cluster.folder("prod", "");
    folder.environment.push(("HECTARE_TOKEN", token.trim().into()));
    folder
}

fn with_config(config: &str) -> Cluster {
    let mut cluster = Cluster::only_etcd();
    std::fs::write(cluster.path("coordinator.hcl"), config).unwrap();
    start_with_config(&mut cluster);
    cluster.start_worker("w1", &[]);
    cluster
}

fn start_with_config(cluster: &mut Cluster) {
    let mut command = cluster.coordinator_command();
    cluster.start_coordinator(command.arg("--config").arg(cluster.path("coordinator.hcl")));
}
