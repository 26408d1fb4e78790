//! Cost grows linearly with the estate. Work is counted in executed blocks of code, which no other load on the machine changes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use hectare_tests::cluster::Cluster;
use hectare_tests::{Folder, Ran, binary, eventually, fake, repository};

const SIZES: [usize; 2] = [120, 600];
/// How much more an object may cost in the larger estate. Sorted maps add a few per cent, and so can the way in which
/// outcomes happen to be batched.
const GROWTH_ALLOWED: f64 = 1.15;

static STRIPPED: LazyLock<PathBuf> = LazyLock::new(|| stripped("hectare"));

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

/// The coordinator's timers add to every count, so the sizes are larger here, and the smallest gives the fixed cost.
#[test]
fn the_life_of_a_state_on_a_cluster() {
    let coordinator = stripped("hectare-coordinator");
    let sizes = [1, 300, 1200];
    let [fixed, small, large] = sizes.map(|size| blocks_on_a_cluster(&coordinator, size));
    let growth = (large - fixed) / (small - fixed) * (sizes[1] - 1) as f64 / (sizes[2] - 1) as f64;
    println!("in the larger estate, each object costs {growth:.2} times as much");
    assert!(growth < GROWTH_ALLOWED);
}

#[test]
fn a_configuration_that_is_itself_quadratic_is_noticed() {
    let scanning = |size| {
        Folder::with_main(&format!(
            r#"resource "terraform_data" "n" {{
              count = {size}
              input = length([for other in range({size}) : other if other == count.index])
            }}"#
        ))
    };
    let growth = growth_of(&["plan"], Ending::Success, scanning);
    assert!(growth > GROWTH_ALLOWED, "{growth:.2}");
}

#[test]
fn conditionals_conversions_and_searches_of_large_values_in_a_loop() {
    let rounds = [
        "lookup(v != \"\" ? local.object : {}, k).v",
        "(v != \"\" ? local.object : { (k) = { v = v } })[k].v",
        "(v != \"\" ? local.tuple : [k])[0]",
        "try(coalesce(v == \"\" ? {} : null, local.object)[k].v, null)",
        "contains(keys(local.map), k)",
        "contains(local.secrets, k)",
        "index(local.tuple, k)",
        "length(setintersection(local.tuple, [k]))",
        "length(setsubtract([k], local.tuple))",
        "matchkeys(local.tuple, local.tuple, [k])[0]",
    ];
    let main = format!("locals {{ all = [for k, v in local.map : [{}]] }}", rounds.join(", "));
    check_command(&["plan"], Ending::Success, |size| beside_large_values(size, &main));
}

#[test]
fn nested_module_instances_that_each_go_over_one_large_value() {
    let outer = "module \"m\" {\nsource = \"./outer\"\nfor_each = local.map\nall = local.object\nkey = each.key\n}";
    let variables =
        "variable \"key\" {}\nvariable \"all\" { type = map(object({ v = string, w = optional(number, 1) })) }";
    let call = "module \"m\" {\nsource = \"../inner\"\nall = var.all\nkey = var.key\n}";
    let uses = r#"variable "checked" {
          default = ""
          validation {
            condition     = alltrue([for it in var.all : it.v != var.checked]) && contains(keys(var.all), var.key)
            error_message = "No."
          }
        }
        locals { count = length(distinct(flatten([values(var.all)[*].v, ["x"]]))) }"#;
    check_command(&["plan"], Ending::Success, |size| {
        let folder = beside_large_values(size, outer);
        folder.write("outer/main.tf", &format!("{variables}\n{call}"));
        folder.write("inner/main.tf", &format!("{variables}\n{uses}"));
        folder
    });
}

/// The first apply has unknowns to check, and the second has prior elements to match with unknown ones.
#[test]
fn set_blocks_with_unknowns() {
    let main = r#"resource "terraform_data" "seed" { triggers_replace = timestamp() }
        resource "fake_nest" "a" {
          name = "a"
          dynamic "set" {
            for_each = local.map
            content {
              key  = md5("${set.key}${terraform_data.seed.id}")
              note = set.key
            }
          }
        }"#;
    check_command(&["apply", "-auto-approve"], Ending::Success, |size| {
        let folder = beside_large_values(size, main);
        folder.apply();
        folder
    });
}

#[test]
fn references_to_undeclared_names() {
    let block =
        |n| format!("resource \"terraform_data\" \"a{n}\" {{ input = [terraform_data.b{n}.id, local.b{n}] }}\n");
    check_command(&["validate"], Ending::Failure, |size| Folder::with_main(&(0..size).map(block).collect::<String>()));
}

#[test]
fn the_graph_of_a_module_that_depends_on_another() {
    check_command(&["graph"], Ending::Success, |size| {
        let folder = Folder::with_main(
            "module \"a\" { source = \"./m\" }\nmodule \"b\" {\nsource = \"./m\"\ndepends_on = [module.a]\n}",
        );
        let block = |n| format!("resource \"terraform_data\" \"n{n}\" {{}}\n");
        folder.write("m/main.tf", &(0..size).map(block).collect::<String>());
        folder
    });
}

fn beside_large_values(size: usize, main: &str) -> Folder {
    Folder::with_main(&format!(
        r#"locals {{
          map     = tomap({{ for n in range({size}) : "k${{n}}" => "v${{n}}" }})
          object  = {{ for k, v in local.map : k => {{ v = v }} }}
          tuple   = [for k, v in local.map : k]
          secrets = [for k, v in local.map : sensitive(k)]
        }}
        {main}"#
    ))
}

#[derive(Clone, Copy)]
enum Ending {
    Success = 0,
    Failure = 1,
}

fn check_command(arguments: &[&str], ending: Ending, estate: impl Fn(usize) -> Folder) {
    let growth = growth_of(arguments, ending, estate);
    println!("in the larger estate, {} costs {growth:.2} times as much for each element", arguments[0]);
    assert!(growth < GROWTH_ALLOWED);
}

/// The fixed cost of one command is that of the same estate with one element.
fn growth_of(arguments: &[&str], ending: Ending, estate: impl Fn(usize) -> Folder) -> f64 {
    let fixed = blocks(&estate(1), arguments, ending);
    let [small, large] = SIZES.map(|size| (blocks(&estate(size), arguments, ending) - fixed) / (size - 1) as f64);
    large / small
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
    COMMANDS.map(|command| blocks(folder, &[command, "-auto-approve"], Ending::Success))
}

fn blocks(folder: &Folder, arguments: &[&str], ending: Ending) -> f64 {
    let mut valgrind = valgrind();
    valgrind.arg("--log-file=counts").arg(&*STRIPPED).args(arguments);
    let output = valgrind.current_dir(folder.path()).envs(fake::environment()).output();
    let ran = Ran::from(output.expect("valgrind starts"));
    assert_eq!(ran.code, Some(ending as i32), "{}{}", ran.stdout, ran.stderr);
    blocks_in(&folder.read("counts")).expect("a count")
}

/// Those of a coordinator and its runners, from their start to their end.
fn blocks_on_a_cluster(coordinator: &Path, size: usize) -> f64 {
    let mut cluster = Cluster::only_etcd();
    let logs = cluster.path("counts");
    std::fs::create_dir(&logs).unwrap();
    let plain = cluster.coordinator_command();
    let mut valgrind = valgrind();
    valgrind.args(["--trace-children=yes", "--fair-sched=yes", &format!("--log-file={}/%p", logs.display())]);
    valgrind.arg(coordinator).args(plain.get_args()).args(["--leader-lease=60", "--worker-lease=600"]);
    cluster.start_coordinator(valgrind.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    cluster.start_worker("w1", &[]);
    let main = format!(
        r#"variable "v" {{ default = 0 }}
        resource "terraform_data" "one" {{ input = var.v }}
        resource "terraform_data" "many" {{
          count = {size}
          input = terraform_data.one.id
        }}"#
    );
    let folder = cluster.folder("counted", &main);
    folder.apply();
    folder.ok(&["plan", "-refresh=changed", "-var=v=1", "-out=saved"]);
    folder.ok(&["apply", "saved"]);
    folder.ok(&["destroy", "-auto-approve"]);
    cluster.coordinator.iter().for_each(|coordinator| coordinator.signal("TERM"));
    let count = || {
        let logs = logs.read_dir().unwrap().map(|log| std::fs::read_to_string(log.unwrap().path()).unwrap());
        logs.map(|log| blocks_in(&log)).collect::<Option<Vec<_>>>()
    };
    eventually("each process has ended by itself", || count().is_some());
    assert!(count().unwrap().len() > 1, "no runner was counted");
    count().unwrap().iter().sum()
}

/// valgrind makes one "event check" for each block that it runs. Counting instructions instead takes twice as long.
fn valgrind() -> Command {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=none", "--stats=yes"]);
    // Most code runs only a few times, so valgrind would lose more by optimising it than it gains.
    valgrind.args(["--vex-iropt-level=0", "--vex-guest-chase=no"]);
    valgrind
}

fn blocks_in(log: &str) -> Option<f64> {
    log.split_once(" event checks")?.0.rsplit(' ').next()?.replace(',', "").parse().ok()
}

/// valgrind takes longer to read a debug build's symbols than to run it.
fn stripped(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    assert!(Command::new("strip").arg("-o").arg(&path).arg(binary(name)).status().unwrap().success());
    path
}
