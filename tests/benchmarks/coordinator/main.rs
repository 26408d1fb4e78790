//! How many tasks a real coordinator passes in a second, with etcd behind it and simulated workers that answer at once.
//!
//!     cargo build --release --workspace && cargo bench -p hectare-tests --bench coordinator -- 3 100 1000
//!
//! The numbers are counts of workers. Every create waits for its intent to be in etcd, as those of a real cloud do.

mod instant;

use std::time::Instant;

use hectare_client::Dialer;
use hectare_tests::cluster::{Cluster, Process, WORKER_TOKEN};
use hectare_tests::eventually;

const OBJECTS: usize = 200_000;
/// Over all workers.
const SLOTS: usize = 10_000;

fn main() {
    let counts: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    println!("| workers | command | tasks a second | CPU for each task: coordinator | etcd |\n|---|---|---|---|---|");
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
        let servers = [&cluster.coordinator, &cluster.etcd].map(|server| server.as_ref().unwrap());
        let start = Instant::now();
        let before = servers.map(cpu_seconds);
        assert!(folder.ok(&command).contains(&format!("{OBJECTS} {expected}")));
        let rate = OBJECTS as f64 / start.elapsed().as_secs_f64();
        let [coordinator, etcd] = [0, 1].map(|at| (cpu_seconds(servers[at]) - before[at]) * 1e6 / OBJECTS as f64);
        println!("| {workers} | {} | {rate:.0} | {coordinator:.0} µs | {etcd:.0} µs |", command[0]);
    }
}

fn cpu_seconds(process: &Process) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    ticks.map(|field| field.parse::<f64>().unwrap()).sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}
