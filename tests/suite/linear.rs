//! Cost grows linearly with the estate. Work is counted in instructions, which no other load on the machine changes.

use std::process::Command;

use hectare_tests::{Folder, Ran, binary, fake, repository};

const SIZES: [usize; 3] = [20, 120, 600];
/// How much more an object may cost in the larger estate. Sorted maps make it a little more than 1.
const GROWTH_ALLOWED: f64 = 1.1;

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
    let growth = growth(&SIZES.map(scanning), "apply");
    assert!(growth > GROWTH_ALLOWED, "{growth:.2}");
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
    let folders = SIZES.map(estate);
    for command in ["apply", "destroy"] {
        let growth = growth(&folders, command);
        assert!(
            growth < GROWTH_ALLOWED,
            "in the larger estate, {command} costs {growth:.2} times as much for each object"
        );
    }
}

/// Compares the cost of each added object, so that what every run costs drops out.
fn growth(folders: &[Folder; 3], command: &str) -> f64 {
    let counts = folders.each_ref().map(|folder| instructions(folder, &[command, "-auto-approve"]));
    let each = |step: usize| (counts[step + 1] - counts[step]) / (SIZES[step + 1] - SIZES[step]) as f64;
    each(1) / each(0)
}

fn instructions(folder: &Folder, arguments: &[&str]) -> f64 {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=counts"]).arg(binary("hectare"));
    valgrind.args(arguments).current_dir(folder.path()).envs(fake::environment());
    Ran::from(valgrind.output().expect("valgrind starts")).succeeded();
    folder.read("counts").rsplit("summary:").next().and_then(|total| total.trim().parse().ok()).expect("a total")
}
