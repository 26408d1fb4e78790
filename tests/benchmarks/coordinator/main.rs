//! How many tasks a real coordinator passes in a second, with etcd behind it and simulated workers that answer at once.
//!
//!     cargo build --release --workspace && cargo bench -p hectare-tests --bench coordinator -- 3 100 1000
//!
//! The numbers are counts of workers. Every create waits for its intent to be in etcd, as those of a real cloud do.

mod instant;

use std::time::Instant;

use hectare_client::Dialer;
use hectare_tests::cluster::{Cluster, WORKER_TOKEN};
use hectare_tests::eventually;

const OBJECTS: usize = 200_000;
/// Over all workers.
const SLOTS: usize = 10_000;

fn main() {
    let counts: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    println!(
        "| workers | command | tasks a second | CPU for each task: leader | runners | etcd |\n|---|---|---|---|---|---|"
    );
    for workers in if counts.is_empty() { vec![3, 100, 1000] } else { counts } {
        measure(workers);
    }
}

fn measure(workers: usize) {
    let cluster = Cluster::with_workers(0);
    let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let dialer = Dialer::new(&format!("http://{}", cluster.address), WORKER_TOKEN).unwrap();
    for number in 0..workers {
        threads.spawn(instant::work(dialer.clone(), format!("w{number}"), SLOTS / workers));
    }
    let main = format!("resource \"fake_thing\" \"t\" {{\n count = {OBJECTS}\n name = \"t${{count.index}}\"\n}}\n");
    let folder = cluster.folder("large", &main);
    folder.write(
        "hectare.hcl",
        &format!("provider \"fake\" {{\n spread = true\n reads = {SLOTS}\n writes = {SLOTS}\n}}\n"),
    );
    eventually("all have joined", || folder.json(&["workers", "-json"]).as_array().unwrap().len() == workers);

    for (command, expected) in [(["plan", "-out=saved"], "to add"), (["apply", "saved"], "added")] {
        let start = Instant::now();
        let before = cpu_seconds(&cluster);
        assert!(folder.ok(&command).contains(&format!("{OBJECTS} {expected}")));
        let rate = OBJECTS as f64 / start.elapsed().as_secs_f64();
        let after = cpu_seconds(&cluster);
        let [leader, runners, etcd] = [0, 1, 2].map(|at| (after[at] - before[at]) * 1e6 / OBJECTS as f64);
        println!("| {workers} | {} | {rate:.0} | {leader:.0} µs | {runners:.0} µs | {etcd:.0} µs |", command[0]);
    }
}

/// Of the leader's process, of its runners, and of etcd.
fn cpu_seconds(cluster: &Cluster) -> [f64; 3] {
    let [leader, etcd] = [&cluster.coordinator, &cluster.etcd].map(|server| server.as_ref().unwrap());
    let (own, ended_runners) = times_of(leader.0.id());
    let runners: f64 = leader.children().into_iter().map(|runner| times_of(runner).0).sum();
    [own, ended_runners + runners, times_of(etcd.0.id()).0]
}

/// A process's own CPU seconds, and those of the children that it has waited for.
fn times_of(process: u32) -> (f64, f64) {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(4);
    let ticks = Vec::from_iter(fields.map(|field| field.parse::<f64>().unwrap()));
    let second = rustix::param::clock_ticks_per_second() as f64;
    ((ticks[0] + ticks[1]) / second, (ticks[2] + ticks[3]) / second)
}
