//! `hectare sql` and `hectare states list`.

use hectare_tests::cluster::signal;

use super::*;

const COUNT: &str = "select count(*) n from resources";

fn with_secrets() -> String {
    thing("a", &format!("secret = \"{SECRET}\"; tags = {{ open = \"yes\", shut = sensitive(\"{SECRET}\") }}"))
        + &thing("b", "value = fake_thing.a.id")
        + "output \"open\" { value = fake_thing.b.id }\n"
        + "output \"shut\" {\nvalue = fake_thing.a.secret\nsensitive = true\n}\n"
}

/// The answers that are the same with and without a cluster.
fn check_tables(folder: &Folder) {
    let rows = |query: &str| folder.ok(&["sql", "-csv", query]).lines().skip(1).collect::<Vec<_>>().join(" ");
    assert_eq!(
        rows("select address, attributes ->> '$.tags.open' from resources where id = 'a-1'"),
        "fake_thing.a,yes"
    );
    assert_eq!(rows("select address, depends_on from dependencies"), "fake_thing.b,fake_thing.a");
    assert_eq!(rows("select name, sensitive, value ->> '$' from outputs order by name"), "open,0,b-1 shut,1,");
    assert!(rows("select provider, version from providers").ends_with("/hashicorp/fake,1.0.0"));
    assert_eq!(rows("select workspace, objects, doubts from states"), "default,2,0");
    assert!(!rows("select * from resources, outputs").contains(SECRET));
}

#[test]
fn a_cluster_answers_from_what_was_applied_a_moment_ago_and_knows_who_did_it() {
    let cluster = Cluster::with_workers(1);
    let mut folder = user(&cluster, "author", &["-role=apply"]);
    assert_eq!(folder.json(&["sql", "-json", COUNT]), json!([{"n": 0}]));
    folder.write("main.tf", &with_secrets());
    folder.apply();
    check_tables(&folder);

    folder.environment = cluster.folder("prod", "").environment;
    folder.write("main.tf", &thing("b", "value = \"alone\""));
    folder.apply();
    let token = "substr(submitted_by, 1, instr(submitted_by, ' ') - 1)";
    let history =
        folder.ok(&["sql", "-csv", &format!("select address, action, {token} from changes order by run, address")]);
    let expected = ["a,create,author", "b,create,author", "a,destroy,admin", "b,update,admin"];
    assert_eq!(Vec::from_iter(history.lines().skip(1)), expected.map(|row| format!("fake_thing.{row}")));
    let listed = folder.json(&["states", "list", "-json"]);
    assert!(listed[0]["objects"] == 1 && texts(&listed, "written_by")[0].starts_with("admin"), "{listed}");
    assert!(folder.ok(&["states", "list"]).contains("not watched"));
}

#[test]
fn a_token_sees_only_its_states_and_one_that_may_not_read_them_gets_no_answer() {
    let cluster = Cluster::with_workers(1);
    let estate = Estate::applied(&cluster, &thing("a", ""));
    cluster.folder("team/own", &thing("own", "")).apply();
    estate.delete("a");
    estate.await_status("drifted");
    let reader = user(&cluster, "reader", &["-role=read", "-states=team/*"]);
    for table in ["states", "resources", "providers", "changes"] {
        let seen = reader.json(&["sql", "-json", &format!("select distinct state from {table}")]);
        assert_eq!(texts(&seen, "state"), ["team/own"], "{table}");
    }
    assert_eq!(
        reader.json(&["sql", "-json", "select state from drift union all select state from watches"]),
        json!([])
    );
    assert_eq!(texts(&reader.json(&["states", "list", "-json"]), "state"), ["team/own"]);
    assert_eq!(reader.json(&["drift", "-json"]), json!([]));
    assert!(user(&cluster, "viewer", &["-role=view"]).refused(&["sql", COUNT]).contains("read"));
}

#[test]
fn a_state_that_was_pushed_has_its_attributes_and_none_of_its_secrets() {
    let local = Folder::with_main(&with_secrets());
    local.apply();
    check_tables(&local);
    let cluster = Cluster::with_workers(0);
    let folder = cluster.folder("pushed", &with_secrets());
    folder.ok(&["init"]);
    folder.ok(&["state", "push", local.path().join("terraform.tfstate").to_str().unwrap()]);
    check_tables(&folder);
}

#[test]
fn the_index_is_built_again_after_a_kill_and_a_query_past_its_limits_harms_no_other() {
    let mut cluster = Cluster::with_workers(1);
    let folder = cluster.folder("prod", &with_secrets());
    folder.apply();
    let numbers = "with recursive n(i) as (select 1 union all select i + 1 from n)";
    let endless = folder.command(&["sql", &format!("{numbers} select count(*) from n")]).output();
    assert!(hectare_tests::Ran::from(endless.unwrap()).stderr.contains("more than 10 s"));
    assert!(folder.refused(&["sql", "select hex(randomblob(200000000))"]).contains("256 MiB"));
    assert!(folder.refused(&["sql", "select * from nowhere"]).contains("The tables are"));
    assert!(folder.refused(&["sql", "delete from resources"]).contains("cannot be answered"));

    let is_index = |id: &u32| std::fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|it| it.contains("index"));
    let index = cluster.coordinator.as_ref().unwrap().children().into_iter().find(is_index).unwrap();
    signal(index, "KILL");
    eventually("another answers", || folder.run(&["sql", COUNT]).code == Some(0));
    check_tables(&folder);
    cluster.restart_coordinator();
    check_tables(&folder);
}

#[test]
fn roots_are_queried_together_and_their_text_stays_text() {
    let folder = Folder::with_main("");
    std::fs::remove_file(folder.path().join("main.tf")).unwrap();
    for (root, input) in [("one", "=1+1"), ("two/deep", "a,\\\"b\\\"\\n\\u001b[2J")] {
        let main = format!(
            "terraform {{\nbackend \"local\" {{}}\n}}\nresource \"terraform_data\" \"it\" {{ input = \"{input}\" }}"
        );
        folder.write(&format!("{root}/main.tf"), &main);
    }
    folder.ok(&["apply", "-recursive", "-auto-approve"]);
    let query = "select state, attributes ->> 'input' as input, -1 as number from resources order by state";
    let expected = "state,input,number\none,'=1+1,-1\ntwo/deep,\"a,\"\"b\"\"\n\u{1b}[2J\",-1\n";
    assert_eq!(folder.ok(&["sql", "-recursive", "-csv", query]), expected);
    assert_eq!(
        folder.json(&["sql", "-recursive", "-json", query])[0],
        json!({"state": "one", "input": "=1+1", "number": -1})
    );
    let table = folder.ok(&["sql", "-recursive", query]);
    assert!(table.lines().count() == 3 && !table.contains('\u{1b}'), "{table}");
    assert!(folder.refused(&["sql", COUNT]).contains("-recursive"));
    assert!(folder.refused(&["-chdir=one", "sql", "select * from drift"]).contains("only a cluster"));
}
