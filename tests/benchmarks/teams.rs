//! Forty submitters, each on a branch that changes one object of its own in one state of 10,000. A write takes 5 s.
//!
//!     cargo build --release --workspace && cargo bench -p hectare-tests --bench teams

use std::time::Instant;

use hectare_tests::Folder;
use hectare_tests::cluster::Cluster;

const SUBMITTERS: usize = 40;
const OBJECTS: usize = 10_000;

const SETTINGS: [(&str, &str); 3] = [
    ("`exclusive`", "provider \"fake\" {\nwrites = 40\nspread = true\n}\nstate { exclusive = true }"),
    ("`spread`", "provider \"fake\" {\nwrites = 40\nspread = true\n}"),
    ("Neither", "provider \"fake\" {\nwrites = 40\n}"),
];

fn main() {
    println!("| Settings | Until all have ended | Sooner than with `exclusive` |\n|---|---|---|");
    let mut exclusive = None;
    for (name, settings) in SETTINGS {
        let seconds = measure(settings);
        println!("| {name} | {seconds:.1} s | {:.1}x |", *exclusive.get_or_insert(seconds) / seconds);
    }
}

fn measure(settings: &str) -> f64 {
    let cluster = Cluster::with_workers(3);
    let others = format!("count = {}\nname = \"other${{count.index}}\"", OBJECTS - SUBMITTERS);
    let trunk = cluster.folder("estate", &format!("resource \"fake_thing\" \"other\" {{\n{others}\n}}\n"));
    trunk.write("hectare.hcl", settings);
    trunk.write(".gitignore", ".terraform*");
    (0..SUBMITTERS).for_each(|team| write_object(&trunk, team, 0));
    trunk.git(&["init", "--quiet", "--initial-branch=main"]);
    trunk.commit();
    trunk.apply();

    let branches = Vec::from_iter((0..SUBMITTERS).map(|team| branch(&cluster, &trunk, team)));
    let start = Instant::now();
    std::thread::scope(|scope| {
        for folder in &branches {
            scope.spawn(|| {
                let printed = folder.ok(&["apply", "-auto-approve", "-since=origin/main"]);
                assert!(printed.contains("0 added, 1 changed, 0 destroyed"), "{printed}");
            });
        }
    });
    let seconds = start.elapsed().as_secs_f64();

    (0..SUBMITTERS).for_each(|team| write_object(&trunk, team, 5000));
    trunk.ok(&["plan", "-detailed-exitcode"]);
    seconds
}

fn branch(cluster: &Cluster, trunk: &Folder, team: usize) -> Folder {
    let folder = cluster.folder("estate", "");
    folder.git(&["init", "--quiet"]);
    folder.git(&["remote", "add", "origin", trunk.path().to_str().unwrap()]);
    folder.git(&["fetch", "--quiet", "origin"]);
    folder.git(&["checkout", "--quiet", "--force", "-b", &format!("team{team}"), "origin/main"]);
    write_object(&folder, team, 5000);
    folder.commit();
    folder.ok(&["init"]);
    folder
}

fn write_object(folder: &Folder, team: usize, write_ms: u32) {
    let block =
        format!("resource \"fake_thing\" \"team{team}\" {{\nname = \"team{team}\"\nwrite_ms = {write_ms}\n}}\n");
    folder.write(&format!("team{team}.tf"), &block);
}
