//! A cluster of many states, each with 100 objects of about 600 bytes, made by an apply of its own and watched for drift.
//! It is measured when it has a tenth of its states, and when it has all.
//!
//!     cargo build --release --workspace && cargo bench -p hectare-tests --bench estate -- 10000

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Instant;

use hectare_tests::cluster::Cluster;
use hectare_tests::{Folder, eventually};
use serde_json::Value;

const OBJECTS: usize = 100;
const SUBMITTERS: usize = 6;
const COUNT_BY_TYPE: &str = "select type, count(*) n from resources group by type";

fn main() {
    let states: usize = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(10_000);
    let mut cluster = Cluster::only_etcd();
    cluster.start_coordinator(&mut cluster.coordinator_command());
    cluster.start_worker("w1", &[]);
    for new in [0..states / 10, states / 10..states] {
        let count = new.end;
        println!("\n| {count} states, {} objects | |\n|---|---|", count * OBJECTS);
        let (seconds, ()) = timed(|| in_each(&cluster, new, apply));
        println!("| Applying the new states | {seconds:.0} s |");
        compare_queries(&cluster, count);
        show_sizes(&cluster);
        let (seconds, ()) = timed(|| change_leader(&mut cluster, count));
        measure_upkeep(&mut cluster, count, seconds as u64);
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

/// Does the work in a folder for each of these states, several at once.
fn in_each(cluster: &Cluster, numbers: Range<usize>, work: impl Fn(&Folder, usize) + Sync) {
    let numbers = Mutex::new(numbers);
    let next = || numbers.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..SUBMITTERS {
            scope.spawn(|| std::iter::from_fn(next).for_each(|it| work(&cluster.folder(&format!("s{it}"), ""), it)));
        }
    });
}

/// One state in twenty has the test provider, whose process costs more than all else.
fn apply(folder: &Folder, number: usize) {
    let tags = format!("{{ for tag in range(5) : \"tag-${{tag}}\" => md5(\"{number}/${{count.index}}/${{tag}}\") }}");
    let (kind, arguments) = match number % 20 {
        0 => ("fake_thing", format!("name = \"{number}-${{count.index}}\"\ntags = {tags}")),
        _ => ("terraform_data", format!("input = {tags}")),
    };
    folder.write("main.tf", &format!("resource \"{kind}\" \"it\" {{\ncount = {OBJECTS}\n{arguments}\n}}"));
    folder.write("hectare.hcl", "drift { every = \"24h\" }");
    folder.apply();
}

/// One pass over the pulled states answers both questions.
fn compare_queries(cluster: &Cluster, count: usize) {
    let folder = cluster.folder(&format!("s{}", count - 1), "");
    let id = folder.json(&["state", "pull"])["resources"][0]["instances"][7]["attributes"]["id"].take();
    let (holders, counts) = (Mutex::new(Vec::new()), Mutex::new(BTreeMap::<String, usize>::new()));
    let pull = |folder: &Folder, number: usize| {
        for resource in folder.json(&["state", "pull"])["resources"].as_array().unwrap() {
            let instances = resource["instances"].as_array().unwrap();
            *counts.lock().unwrap().entry(resource["type"].as_str().unwrap().into()).or_default() += instances.len();
            let found = instances.iter().filter(|instance| instance["attributes"]["id"] == id);
            holders.lock().unwrap().extend(found.map(|_| serde_json::json!({"state": format!("s{number}")})));
        }
    };
    let (pulling, ()) = timed(|| in_each(cluster, 0..count, pull));
    println!("| Pulling them all | {pulling:.1} s |");

    let counts = counts.into_inner().unwrap().into_iter().map(|(kind, n)| serde_json::json!({"type": kind, "n": n}));
    let by_id = format!("select state from resources where id = '{}'", id.as_str().unwrap());
    folder.ok(&["sql", &by_id]);
    for (name, query, expected) in [
        ("Finding an object by id", by_id.as_str(), Value::from(holders.into_inner().unwrap())),
        ("Counting by type", COUNT_BY_TYPE, Value::from_iter(counts)),
    ] {
        let mut times = [(); 5].map(|()| timed(|| assert_eq!(folder.json(&["sql", "-json", query]), expected)).0);
        times.sort_by(f64::total_cmp);
        println!("| {name} | {:.3} s, {:.0}x |", times[2], pulling / times[2]);
    }
    let scan = "select count(*) from resources where attributes ->> '$.input.tag-1' like 'abc%'";
    println!("| A condition on every object's attributes | {:.2} s |", timed(|| folder.ok(&["sql", scan])).0);
    println!("| `states list` | {:.2} s |", timed(|| folder.ok(&["states", "list"])).0);
}

fn show_sizes(cluster: &Cluster) {
    let leader = cluster.coordinator.as_ref().unwrap();
    let field = |process: u32, name: &str| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.to_owned())
    };
    let index = leader.children().into_iter().find(|it| field(*it, "Name:").is_some_and(|it| it == "hectare-index"));
    for (name, process) in [("leader", leader.0.id()), ("index", index.unwrap())] {
        let kib: u64 = field(process, "VmHWM:").unwrap().parse().unwrap();
        println!("| Peak memory of the {name} | {} MiB |", kib >> 10);
    }
    let status = cluster.etcdctl(&["endpoint", "status", "-w", "json"]).succeeded();
    let bytes = serde_json::from_str::<Value>(&status).unwrap()[0]["Status"]["dbSize"].as_u64().unwrap();
    println!("| etcd's database | {} MiB |", bytes >> 20);
}

/// The leader is killed, and the next one waits for its lease to run out.
fn change_leader(cluster: &mut Cluster, count: usize) {
    let killed = Instant::now();
    cluster.coordinator = None;
    cluster.start_coordinator(&mut cluster.coordinator_command());
    let folder = cluster.folder("s1", "resource \"terraform_data\" \"it\" {}");
    folder.ok(&["plan"]);
    println!("| From killing the leader to the end of a plan | {:.1} s |", killed.elapsed().as_secs_f64());
    let objects = folder.json(&["sql", "-json", "select count(*) n from resources"])[0]["n"].take();
    assert_eq!(objects, count * OBJECTS);
    println!("| And to the answer of a query | {:.1} s |", killed.elapsed().as_secs_f64());
}

/// A new leader's first upkeep looks at every state. It comes after `period` seconds, when the index has been built.
fn measure_upkeep(cluster: &mut Cluster, count: usize, period: u64) {
    cluster.kill_coordinator();
    cluster.start_coordinator(cluster.coordinator_command().arg(format!("--upkeep={period}")));
    let time = |line: &str| line.split_once("upkeep has ended milliseconds=")?.1.parse::<f64>().ok();
    let first = || cluster.log("coordinator").lines().find_map(time);
    cluster.folder("", "").ok(&["sql", COUNT_BY_TYPE]);
    eventually("the upkeep has ended", || first().is_some());
    let milliseconds = first().unwrap();
    println!("| Upkeep | {:.1} s, {:.2} ms for each state |", milliseconds / 1000.0, milliseconds / count as f64);
    cluster.restart_coordinator();
}
