//! A cluster's plan holds only what it changes or reads. It must still show and apply as a whole plan does.

use hectare_tests::Folder;
use hectare_tests::cluster::Cluster;
use serde_json::Value;

const MODULE: &str = r#"
variable "v" {
  validation {
    condition     = var.v > 0
    error_message = "Not positive."
  }
}
resource "terraform_data" "a" { input = var.v }
resource "terraform_data" "b" {
  count = 2
  input = sensitive(terraform_data.a.input > 0)
  lifecycle {
    postcondition {
      condition     = self.input
      error_message = "False."
    }
  }
}
output "v" { value = terraform_data.a.output }
"#;

fn estate(values: &str, rest: &str) -> String {
    format!("module \"m\" {{\nsource = \"./m\"\nfor_each = {values}\nv = each.value\n}}\n{rest}")
}

/// Without what differs between any two states or plans: ids and times.
fn comparable(mut document: Value) -> Value {
    match &mut document {
        Value::Array(items) => items.iter_mut().for_each(|item| *item = comparable(item.take())),
        Value::Object(fields) => {
            fields.retain(|name, _| !["id", "timestamp", "lineage", "serial"].contains(&name.as_str()));
            fields.values_mut().for_each(|field| *field = comparable(field.take()));
        }
        _ => {}
    }
    document
}

#[test]
fn each_plan_shows_and_applies_as_an_embedded_one() {
    let cluster = Cluster::with_workers(1);
    let both = [cluster.folder("same", ""), Folder::with_main("")];
    let lone =
        |name| format!("resource \"terraform_data\" \"{name}\" {{}}\noutput \"x\" {{ value = module.m[\"x\"].v }}\n");
    let moved = lone("new") + "moved {\nfrom = terraform_data.old\nto = terraform_data.new\n}";
    let steps: [(String, &[&str]); 7] = [
        (estate("{ x = 1, y = 1, z = 1 }", &lone("old")), &[]),
        (estate("{ x = 1, y = 2, z = 1 }", &lone("old")), &[]),
        (estate("{ x = 2, y = 2 }", &moved), &[]),
        (estate("{ x = 3, y = 3 }", &moved), &["-target=module.m[\"y\"]"]),
        (estate("{ x = 3, y = 3 }", &moved), &["-replace=module.m[\"y\"].terraform_data.b[1]"]),
        (estate("{ x = 3, y = 3 }", &moved), &["-refresh-only"]),
        (estate("{ x = 3, y = 3 }", &moved), &["-destroy", "-target=terraform_data.new"]),
    ];
    for (main, flags) in steps {
        let [shared, embedded] = both.each_ref().map(|folder| {
            folder.write("m/main.tf", MODULE);
            folder.write("main.tf", &main);
            let plan = comparable(folder.plan(flags));
            folder.ok(&["apply", "test.plan"]);
            (plan, comparable(folder.json(&["state", "pull"])))
        });
        assert_eq!(shared, embedded, "{main} {flags:?}");
    }
}

#[test]
fn an_apply_still_evaluates_what_the_plan_could_not_settle() {
    let cluster = Cluster::with_workers(1);
    let guarded = |condition| {
        format!(
            "resource \"terraform_data\" \"b\" {{\nlifecycle {{\nprecondition {{\ncondition = {condition}\nerror_message = \"Refused.\"\n}}\n}}\n}}"
        )
    };
    let cases = [
        ("locals { unused = tonumber(terraform_data.a.output) }".to_owned(), "cannot convert"),
        (guarded("terraform_data.a.output == \"1\""), "Refused."),
        (guarded("!terraform.applying || terraform_data.c.input == null"), "Refused."),
    ];
    for (number, (rest, expected)) in cases.into_iter().enumerate() {
        let objects = |a| {
            format!(
                "resource \"terraform_data\" \"a\" {{ input = \"{a}\" }}\nresource \"terraform_data\" \"c\" {{ input = 1 }}\n"
            )
        };
        let folder = cluster.folder(&format!("s{number}"), &(objects("1") + &guarded("path.root != \"\"")));
        folder.apply();
        let kept = if rest.starts_with("locals") { guarded("path.root != \"\"") } else { String::new() };
        folder.write("main.tf", &format!("{}{rest}\n{kept}", objects("one")));
        folder.ok(&["plan", "-out=saved"]);
        let said = folder.refused(&["apply", "saved"]);
        assert!(said.contains(expected), "{said}");
    }
}

/// The bytes of all keys and values that have been written since the revision, and the revision that etcd now has.
fn written_since(cluster: &Cluster, revision: u64) -> (usize, u64) {
    let all: Value =
        serde_json::from_str(&cluster.etcdctl(&["get", "--prefix", "/", "-w", "json"]).succeeded()).unwrap();
    let newer = all["kvs"].as_array().unwrap().iter().filter(|kv| kv["mod_revision"].as_u64().unwrap() > revision);
    let bytes = newer.flat_map(|kv| [&kv["key"], &kv["value"]]).map(|text| text.as_str().map_or(0, str::len) * 3 / 4);
    (bytes.sum(), all["header"]["revision"].as_u64().unwrap())
}

#[test]
fn one_change_writes_as_little_to_etcd_in_a_large_state_as_in_a_small_one() {
    let cluster = Cluster::with_workers(1);
    let [small, large] = [30, 1500].map(|count| {
        let input = "count.index == 7 ? var.v : count.index";
        let main =
            format!("variable \"v\" {{}}\nresource \"terraform_data\" \"a\" {{\ncount = {count}\ninput = {input}\n}}");
        let folder = cluster.folder(&format!("of{count}"), &main);
        folder.ok(&["apply", "-auto-approve", "-var=v=one"]);
        let (_, before) = written_since(&cluster, 0);
        folder.ok(&["plan", "-refresh=changed", "-var=v=two", "-out=saved"]);
        assert!(folder.ok(&["apply", "saved"]).contains("1 changed"));
        written_since(&cluster, before).0
    });
    assert!(large < small + small / 4, "{small} and {large} bytes");
}

#[test]
fn a_small_plan_shows_without_the_cluster() {
    let cluster = Cluster::with_workers(1);
    let mut folder = cluster.folder("small", "resource \"terraform_data\" \"a\" { count = 3 }");
    folder.apply();
    let online = folder.plan(&["-replace=terraform_data.a[1]"]);
    folder.environment.retain(|(name, _)| !name.starts_with("HECTARE_"));
    assert_eq!(folder.json(&["show", "-json", "test.plan"]), online);
    assert_eq!(online["resource_changes"].as_array().unwrap().len(), 3);
}

/// A plan without its base is what `plan -out` saves of a large state.
#[test]
fn the_base_of_a_large_plan_outlives_folds_the_history_and_the_leader() {
    let mut cluster = Cluster::only_etcd();
    let restart = |cluster: &mut Cluster| cluster.start_coordinator(cluster.coordinator_command().arg("--history=2"));
    restart(&mut cluster);
    cluster.start_worker("w1", &[]);
    let main =
        "variable \"v\" {}\nresource \"terraform_data\" \"a\" {\ncount = 12\ninput = count.index < 2 ? var.v : 0\n}";
    let mut folder = cluster.folder("large", main);
    let apply = |value: u32| folder.ok(&["apply", "-auto-approve", &format!("-var=v={value}")]);
    (0..2).for_each(|value| drop(apply(value)));
    let whole = folder.plan(&["-var=v=1", "-replace=terraform_data.a[5]"]);
    let path = folder.path().join("test.plan");
    let plan = hectare_proto::planfile::read(&std::fs::read(&path).unwrap()).unwrap();
    let large = hectare_model::Plan { base: Default::default(), ..plan };
    std::fs::write(&path, hectare_proto::planfile::write(&large).unwrap()).unwrap();

    (2..5).for_each(|value| drop(apply(value)));
    cluster.kill_coordinator();
    restart(&mut cluster);
    (5..9).for_each(|value| drop(apply(value)));
    assert_eq!(folder.json(&["show", "-json", "test.plan"]), whole);
    assert!(folder.ok(&["apply", "test.plan"]).contains("1 added, 0 changed, 1 destroyed"));

    folder.environment.retain(|(name, _)| !name.starts_with("HECTARE_"));
    assert!(folder.refused(&["show", "-json", "test.plan"]).contains("HECTARE_COORDINATOR"));
    assert!(folder.ok(&["show", "test.plan"]).contains("terraform_data.a[5] will be replaced"));
}
