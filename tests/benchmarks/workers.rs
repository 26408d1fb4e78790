//! The speed-up from more workers, each of ten slots, with a provider that takes 200 ms for every read and write.
//!
//!     cargo build --release --workspace && cargo bench -p hectare-tests --bench workers

use std::time::Instant;

use hectare_tests::Folder;
use hectare_tests::cluster::Cluster;

const OBJECTS: usize = 1600;

fn main() {
    println!("| workers | refresh of one configuration | apply of eight configurations |\n|---|---|---|");
    let mut alone = None;
    for workers in [1, 2, 4, 8] {
        let mut cluster = Cluster::with_workers(0);
        (1..=workers).for_each(|number| cluster.start_worker(&format!("w{number}"), &["--slots", "10"]));
        let seconds = [refresh(&cluster), apply(&cluster)];
        let cells = seconds.iter().zip(*alone.get_or_insert(seconds)).map(|(now, alone)| {
            format!("{now:.2} s, {:.2}x, {:.0}% of linear", alone / now, 100.0 * alone / now / f64::from(workers))
        });
        println!("| {workers} | {} |", cells.collect::<Vec<_>>().join(" | "));
    }
}

fn refresh(cluster: &Cluster) -> f64 {
    let folder = cluster.folder("refresh", &estate(1, "read_ms"));
    folder.apply();
    time(&folder, &["plan"], "No changes.")
}

fn apply(cluster: &Cluster) -> f64 {
    let folder = cluster.folder("apply", &estate(8, "write_ms"));
    folder.ok(&["plan", "-out=saved"]);
    time(&folder, &["apply", "saved"], &format!("{OBJECTS} added"))
}

fn estate(configurations: usize, slow: &str) -> String {
    let account = |number| {
        format!(
            r#"provider "fake" {{
              alias = "a{number}"
              {slow} = 200
            }}
            resource "fake_thing" "a{number}" {{
              provider = fake.a{number}
              count    = {}
              name     = "t${{count.index}}"
            }}
            "#,
            OBJECTS / configurations
        )
    };
    (0..configurations).map(account).collect()
}

fn time(folder: &Folder, arguments: &[&str], expected: &str) -> f64 {
    let start = Instant::now();
    let printed = folder.ok(arguments);
    assert!(printed.contains(expected), "{printed}");
    start.elapsed().as_secs_f64()
}
