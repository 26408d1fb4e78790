//! An incremental plan equals the full one, on generated histories of edits, applies and drift.

use hectare_tests::Folder;
use hectare_tests::cluster::Cluster;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;

const KNOBS: usize = 16;

/// Each knob is one place that a user can edit. Most have three settings.
fn write(folder: &Folder, cloud: &str, knobs: [u32; KNOBS]) {
    let [
        variable,
        file,
        local,
        text,
        count,
        argument,
        inner,
        provider,
        name,
        after,
        eager,
        ignored,
        limit,
        data,
        overriding,
        mark,
    ] = knobs;
    let choose = |knob: u32, texts: [&'static str; 2]| texts[knob as usize % 2];
    folder.write("terraform.tfvars", &format!("v = {variable}"));
    folder.write("text", &file.to_string());
    folder.write(
        "main.tf",
        &format!(
            r#"
        provider "fake" {{
          cloud   = {cloud:?}
          read_ms = {provider}
        }}
        variable "v" {{
          validation {{
            condition     = var.v >= 0
            error_message = "Negative."
          }}
        }}
        locals {{
          read  = file("text")
          names = {{ a = {local}, b = 0 }}
        }}
        resource "fake_thing" "net" {{
          name  = "net"
          value = {marked}(var.v)
        }}
        resource "fake_thing" "many" {{
          count = {count} + 2
          name  = "many${{count.index}}"
          value = fake_thing.net.name
          lifecycle {{
            postcondition {{
              condition     = self.value == "net" && length(local.names) + {limit} > 0
              error_message = "Wrong."
            }}
          }}
        }}
        resource "terraform_data" "direct" {{ input = file("text") }}
        resource "terraform_data" "through" {{ input = local.read }}
        resource "terraform_data" "{renamed}" {{ input = {text} }}
        moved {{
          from = terraform_data.{former}
          to   = terraform_data.{renamed}
        }}
        resource "terraform_data" "late" {{
          input      = {ignored}
          depends_on = [{dependency}]
          lifecycle {{
            create_before_destroy = {is_eager}
            ignore_changes        = [{ignoring}]
            replace_triggered_by  = [terraform_data.through]
          }}
        }}
        resource "terraform_data" "sum" {{ input = [join(",", fake_thing.many[*].name), module.m["a"].v, {data}] }}
        module "m" {{
          source   = "./m"
          for_each = local.names
          v        = each.value + {argument}
        }}
        "#,
            marked = choose(mark, ["tostring", "sensitive"]),
            renamed = choose(name, ["one", "two"]),
            former = choose(name, ["two", "one"]),
            dependency = choose(after, ["", "module.m"]),
            is_eager = choose(eager, ["false", "true"]),
            ignoring = choose(ignored, ["", "input"]),
        ),
    );
    folder.write(
        "m/main.tf",
        &format!(
            r#"
        variable "v" {{}}
        resource "terraform_data" "a" {{ input = var.v }}
        resource "terraform_data" "b" {{ input = [terraform_data.a.id, {inner}] }}
        output "v" {{ value = terraform_data.a.input }}
        "#
        ),
    );
    let path = folder.path().join("m/override.tf");
    match overriding {
        0 => drop(std::fs::remove_file(path)),
        _ => std::fs::write(path, format!("resource \"terraform_data\" \"b\" {{ input = {overriding} }}")).unwrap(),
    }
}

/// An exclusive state's plan is whole, and is made without the cache.
fn plan(folder: &Folder, is_exclusive: bool) -> Value {
    folder.write("hectare.hcl", &format!("state {{ exclusive = {is_exclusive} }}"));
    let mut plan = folder.plan(&["-refresh=changed"]);
    // The first of two plans leaves fingerprints, on which the second takes more on trust.
    plan.as_object_mut().unwrap().retain(|name, _| name != "timestamp" && name != "taken_on_trust");
    plan
}

fn reused(folder: &Folder) -> u64 {
    let file = std::fs::read(folder.path().join("test.plan")).unwrap();
    hectare_proto::planfile::read(&file).unwrap().delta.unwrap().reused
}

fn follow_history(seed: u64, steps: usize) {
    let mut chance = StdRng::seed_from_u64(seed);
    let cluster = Cluster::with_workers(1);
    let cloud = cluster.path("cloud").display().to_string();
    let folder = cluster.folder("history", "");
    let mut knobs = [0; KNOBS];
    write(&folder, &cloud, knobs);
    folder.apply();
    folder.ok(&["plan"]);
    let mut total = 0;
    for step in 0..steps {
        let knob = (step + seed as usize) % KNOBS;
        knobs[knob] = (knobs[knob] + chance.gen_range(1..3)) % 3;
        write(&folder, &cloud, knobs);
        let full = plan(&folder, true);
        assert_eq!(plan(&folder, false), full, "seed {seed}, step {step}: {knobs:?}");
        total += reused(&folder);
        match chance.gen_range(0..4) {
            0 => {}
            // A colleague applies something else.
            1 => {
                write(&folder, &cloud, knobs.map(|knob| if chance.gen_bool(0.2) { 1 } else { knob }));
                folder.apply();
            }
            _ => drop(folder.ok(&["apply", "test.plan"])),
        }
    }
    assert!(total > 2 * steps as u64, "only {total} objects were reused");
}

#[test]
fn after_each_kind_of_edit_it_equals_the_full_plan() {
    follow_history(0, KNOBS);
    let long_histories = std::env::var("HECTARE_SEEDS").map_or(0, |count| count.parse().unwrap());
    (1..=long_histories).for_each(|seed| follow_history(seed, 4 * KNOBS));
}

#[test]
fn drift_that_a_targeted_plan_has_seen_is_not_hidden_by_the_cache() {
    let cluster = Cluster::with_workers(1);
    let cloud = hectare_tests::fake::Cloud(cluster.path("cloud"));
    let thing = |name| format!("resource \"fake_thing\" \"{name}\" {{ name = \"{name}\" }}\n");
    let folder = cluster
        .folder("drift", &(format!("provider \"fake\" {{ cloud = {:?} }}\n", cloud.0) + &thing("a") + &thing("b")));
    folder.apply();
    folder.ok(&["plan"]);
    folder.plan(&["-refresh=changed"]);
    assert_eq!(reused(&folder), 2);

    std::fs::remove_dir_all(cloud.0.join("objects")).unwrap();
    folder.ok(&["plan", "-target=fake_thing.a"]);
    assert!(folder.ok(&["plan", "-refresh=changed", "-out=test.plan"]).contains("1 to add"));
    assert_eq!(reused(&folder), 1);
}
