//! A rule's checks: what they get, and what their ends mean.

use hectare_tests::browser::{Browser, ENTER};

use super::*;

fn rule(checks: &[(&str, Value, &str)]) -> String {
    let check = |(name, command, more): &(&str, Value, &str)| {
        format!("check {name:?} {{\n command = {command}\n pool = \"checks\"\n {more}\n}}\n")
    };
    format!("rule \"prod\" {{\n states = [\"prod\"]\n{}}}\n", String::from_iter(checks.iter().map(check)))
}

#[test]
fn conftest_from_conda_refuses_a_plan_on_every_way_and_its_words_are_shown_as_text() {
    let mut cluster = Cluster::only_etcd();
    let policy = r#"package main
        deny contains message if {
          some change in input.resource_changes
          contains(change.change.after.input, "public")
          message := sprintf("%s is %s", [change.address, change.change.after.input])
        }"#;
    std::fs::write(cluster.path("policy.rego"), policy).unwrap();
    let command =
        json!(["conftest", "test", "--no-color", "--parser=json", "--policy", cluster.path("policy.rego"), "-"]);
    start(&mut cluster, &rule(&[("opa", command, "")]), &["default", "checks"]);
    let author = user(&cluster, "author", "apply");
    assert_says(&author.ok(&APPLY), r#"The check "opa" has passed"#);

    let public = "-var=v=public \u{1b}[2J<img src=x onerror=window.taken=1>";
    for command in [&["plan", "-out=saved.plan", public][..], &["apply", "-auto-approve", public]] {
        let said = author.refused(command);
        assert_says(&said, "terraform_data.it is public [2J<img");
        assert!(!said.contains('\u{1b}'));
    }
    assert_says(&author.refused(&["apply", "saved.plan"]), "did not succeed");
    assert_eq!(stored_value(&cluster), "first");

    let run = &author.json(&["runs", "list", "-json"])[0];
    assert_eq!((&run["status"], &run["checks"][0]["passed"]), (&json!("failed"), &json!(false)));
    let browser = Browser::at(&format!("http://{}/#/runs/{}", cluster.address, run["id"].as_str().unwrap()));
    browser.await_text("A token of this cluster");
    browser.press(format!("{}{ENTER}", user(&cluster, "viewer", "view").environment.last().unwrap().1));
    browser.await_text("is public [2J<img src=x");
    assert_eq!(browser.evaluate("window.taken ?? document.querySelector('main img')"), Value::Null);
}

#[test]
fn a_check_gets_the_whole_plan_and_the_runs_facts_on_its_own_pool() {
    let mut cluster = Cluster::only_etcd();
    let [plan, facts] = ["plan.json", "facts"].map(|name| cluster.path(name));
    let script = format!("cat > {}; env > {}", plan.display(), facts.display());
    start(&mut cluster, &rule(&[("note", json!(["sh", "-c", script]), "")]), &["default", "checks"]);
    let author = user(&cluster, "author", "apply");
    author.write("other.tf", "resource \"terraform_data\" \"other\" {}");
    author.ok(&APPLY);
    let shown = author.plan(&["-var=v=second"]);
    let given = || serde_json::from_slice::<Value>(&std::fs::read(&plan).unwrap()).unwrap();
    assert_eq!((&given(), shown["resource_changes"].as_array().unwrap().len()), (&shown, 2));
    std::fs::remove_file(&plan).unwrap();
    author.ok(&["apply", "test.plan"]);
    assert_eq!(given(), shown);
    let facts = std::fs::read_to_string(facts).unwrap();
    for fact in ["WORKER=checks", "HECTARE_STATE=prod", "HECTARE_SUBMITTER=author", "HECTARE_OPERATION=apply"] {
        assert!(facts.lines().any(|line| line == fact), "{fact}");
    }
    assert!(!facts.contains("HECTARE_WORKER_TOKEN"));
}

#[test]
fn a_check_that_fails_crashes_hangs_or_cannot_run_refuses_the_plan_unless_it_is_advisory() {
    let cluster = gated("", &["default", "checks"]);
    let author = user(&cluster, "author", "apply");
    author.ok(&["plan", "-out=saved.plan"]);
    let failures = [
        (json!(["sh", "-c", "echo because >&2; exit 3"]), "", "ended with exit status: 3. because"),
        (json!(["sh", "-c", "kill -9 $$"]), "", "SIGKILL"),
        (json!(["sh", "-c", "yes"]), "timeout = \"1s\"", "did not end within 1 s"),
        (json!(["no-such-program"]), "", "could not be run: no-such-program"),
    ];
    for (command, more, wanted) in failures.clone() {
        reload(&cluster, &rule(&[("good", json!(["true"]), ""), ("bad", command, more)]));
        assert_says(&author.refused(&APPLY), wanted);
        assert_says(&author.refused(&["apply", "saved.plan"]), wanted);
    }
    reload(&cluster, &rule(&[("away", json!(["true"]), "timeout = \"1s\"")]).replace("\"checks\"", "\"empty\""));
    assert_says(&author.refused(&APPLY), r#"no worker of the pool "empty""#);
    assert_eq!(stored_value(&cluster), Value::Null);
    reload(&cluster, &rule(&[("bad", failures[0].0.clone(), "advisory = true")]));
    assert_says(&author.ok(&APPLY), r#"Warning: The check "bad" advises against the plan"#);
}

#[test]
fn a_verdict_outlasts_a_leader_and_not_an_edit_of_its_check() {
    let mut cluster = Cluster::only_etcd();
    let count = json!(["sh", "-c", format!("echo >> {}", cluster.path("count").display())]);
    start(&mut cluster, &rule(&[("count", count, "")]), &["default", "checks"]);
    let author = user(&cluster, "author", "apply");
    let [first, second] = [(); 2].map(|()| awaiting(&author, &["apply"]));
    restart(&mut cluster);
    author.ok(&["runs", "approve", &first]);
    author.ok(&["runs", "logs", "-f", &first]);
    assert_eq!(std::fs::read_to_string(cluster.path("count")).unwrap(), "\n\n");
    author.ok(&["runs", "cancel", &second]);

    let id = awaiting(&author, &["apply", "-var=v=second"]);
    reload(&cluster, &rule(&[("count", json!(["false"]), "")]));
    author.ok(&["runs", "approve", &id]);
    assert_says(&author.refused(&["runs", "logs", "-f", &id]), r#"The run lacks the check "count""#);
}
