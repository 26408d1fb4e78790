//! Cost grows linearly with the estate. Work is counted in executed blocks of code, which no other load on the machine changes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use hectare_tests::{Folder, Ran, binary, fake, repository};

const SIZES: [usize; 2] = [120, 600];
/// How much more an object may cost in the larger estate. Sorted maps add a few per cent, and so can the way in which
/// outcomes happen to be batched.
const GROWTH_ALLOWED: f64 = 1.15;

/// valgrind takes longer to read a debug build's symbols than to run it.
static STRIPPED: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hectare");
    assert!(Command::new("strip").arg("-o").arg(&path).arg(binary("hectare")).status().unwrap().success());
    path
});

/// What every run costs, whatever its size.
static FIXED: LazyLock<Counts> = LazyLock::new(|| life(&Folder::with_main("resource \"terraform_data\" \"n\" {}")));

const COMMANDS: [&str; 2] = ["apply", "destroy"];
type Counts = [f64; COMMANDS.len()];

#[test]
fn one_wide_block() {
    check_shape("wide");
}

#[test]
fn instances_that_each_read_a_splat_of_the_others() {
    check_shape("splat");
}

#[test]
fn module_instances_that_share_one_large_map() {
    check_shape("map");
}

#[test]
fn a_module_that_depends_on_another() {
    check_shape("depends_on");
}

#[test]
fn many_instances_of_a_module() {
    check_shape("modules");
}

/// It goes through locals, as the state format makes the dependencies of a chain of resources quadratic.
#[test]
fn a_deep_chain_of_blocks() {
    check(|size| {
        let link = |n| {
            format!(
                "locals {{ l{n} = local.l{} }}\nresource \"terraform_data\" \"n{n}\" {{ input = local.l{n} }}\n",
                n - 1
            )
        };
        let first = "resource \"terraform_data\" \"n0\" {}\nlocals { l0 = terraform_data.n0.id }\n";
        Folder::with_main(&(first.to_owned() + &(1..size).map(link).collect::<String>()))
    });
}

#[test]
fn a_configuration_that_is_itself_quadratic_is_noticed() {
    let scanning = |size| {
        Folder::with_main(&format!(
            r#"resource "terraform_data" "n" {{
              count = {size}
              input = index(range({size}), count.index)
            }}"#
        ))
    };
    let [apply, _] = growth(scanning);
    assert!(apply > GROWTH_ALLOWED, "{apply:.2}");
}

fn check_shape(name: &str) {
    check(|size| {
        let folder = Folder::with_main("");
        let copy = Command::new("cp")
            .arg("-R")
            .arg(repository("tests/benchmarks/shapes").join(name).join("."))
            .arg(folder.path())
            .status();
        assert!(copy.unwrap().success());
        folder.write("terraform.tfvars", &format!("size = {size}"));
        folder
    });
}

fn check(estate: impl Fn(usize) -> Folder) {
    for (command, growth) in COMMANDS.into_iter().zip(growth(estate)) {
        println!("in the larger estate, {command} costs {growth:.2} times as much for each object");
        assert!(growth < GROWTH_ALLOWED);
    }
}

fn growth(estate: impl Fn(usize) -> Folder) -> Counts {
    let counts = SIZES.map(|size| life(&estate(size)));
    let each = |estate: usize, command: usize| (counts[estate][command] - FIXED[command]) / SIZES[estate] as f64;
    std::array::from_fn(|command| each(1, command) / each(0, command))
}

fn life(folder: &Folder) -> Counts {
    COMMANDS.map(|command| blocks(folder, &[command, "-auto-approve"]))
}

/// valgrind makes one "event check" for each block that it runs. Counting instructions instead takes twice as long.
fn blocks(folder: &Folder, arguments: &[&str]) -> f64 {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=none", "--stats=yes", "--log-file=counts"]);
    // Most code runs only a few times, so valgrind would lose more by optimising it than it gains.
    valgrind.args(["--vex-iropt-level=0", "--vex-guest-chase=no"]);
    valgrind.arg(&*STRIPPED).args(arguments).current_dir(folder.path()).envs(fake::environment());
    Ran::from(valgrind.output().expect("valgrind starts")).succeeded();
    let log = folder.read("counts");
    let count = log.split_once(" event checks").and_then(|(before, _)| before.rsplit(' ').next());
    count.and_then(|count| count.replace(',', "").parse().ok()).expect("a count")
}
