//! Which instances and outputs count as the branch's change.

use hectare_tests::Folder;
use hectare_tests::fake::Cloud;
use serde_json::json;

use super::{NOTHING, Repository, output, thing, three};

#[test]
fn a_branch_changes_its_own_objects_and_their_dependents_and_says_what_it_left_out() {
    let provider = "provider \"fake\" { cloud = \"cloud\" }\n".to_owned();
    let repository = Repository::with_main(&(provider.clone() + &three(1, 1) + &thing("gone", "")));
    repository.colleague_applies_main(&(provider.clone() + &three(2, 1) + &thing("new", "")));
    assert_eq!(repository.changes(&[]), NOTHING);

    repository.edit(&(provider.clone() + &three(1, 2) + &thing("gone", "")));
    let cloud = Cloud(repository.folder.path().join("cloud"));
    let known = cloud.calls().len();
    let plan = repository.folder.plan(&["-since=main"]);
    let mut calls = cloud.calls().into_iter().skip(known).filter(|call| matches!(&*call.verb, "read" | "plan"));
    assert!(calls.all(|call| call.name == "b" || call.name == "c"));
    let differing =
        json!({"fake_thing.a": "other_values", "fake_thing.gone": "not_in_state", "fake_thing.new": "only_in_state"});
    assert_eq!((&plan["since"]["differing"], &plan["complete"]), (&differing, &json!(false)));
    assert!(repository.folder.ok(&["plan", "-since=main", "-json"]).contains("Left out 3 instances"));

    let said = repository.apply();
    assert!(said.contains("0 added, 2 changed, 0 destroyed") && said.contains("fake_thing.new is only in the state"));
    repository.assert_state_is(&(provider + &three(2, 2) + &thing("new", "")));
}

#[test]
fn instances_are_selected_one_by_one_in_nested_modules() {
    let outer = "variable \"values\" {}\nmodule \"inner\" {\nsource = \"../inner\"\nfor_each = var.values\nvalue = each.value\n}";
    let inner = "variable \"value\" {}\n".to_owned() + &thing("t", "value = var.value");
    let main = |values: &str| {
        format!("locals {{ v = {values} }}\nmodule \"m\" {{\nsource = \"./outer\"\nvalues = local.v\n}}")
    };
    let files = [("outer/main.tf", outer), ("inner/main.tf", &inner)];
    let repository = Repository::with_files(Folder::with_main(&main("{ a = 1, b = 1, c = 1 }")), &files, &[]);
    repository.colleague_applies_main(&main("{ a = 2, b = 1, c = 1, theirs = 1 }"));
    repository.edit(&main("{ a = 1, b = 2, mine = 1 }"));
    let at = |action: &str, key: &str| format!("{action} module.m.module.inner[\"{key}\"].t");
    assert_eq!(repository.changes(&[]), [at("update", "b"), at("delete", "c"), at("create", "mine")]);
    repository.apply();
    repository.assert_state_is(&main("{ a = 2, b = 2, mine = 1, theirs = 1 }"));
}

#[test]
fn a_module_that_the_branch_removes_with_its_folder_is_destroyed_and_an_untracked_file_is_new() {
    let main = "module \"m\" { source = \"./m\" }\n";
    let repository = Repository::with_files(Folder::with_main(main), &[("m/main.tf", &thing("t", "count = 2"))], &[]);
    repository.edit("");
    std::fs::remove_dir_all(repository.folder.path().join("m")).unwrap();
    repository.write(&[("added.tf", &thing("added", ""))]);
    let mut changes = repository.changes(&[]);
    changes.sort();
    assert_eq!(changes, ["create added", "delete module.m.t[0]", "delete module.m.t[1]"]);
}

#[test]
fn the_base_has_its_own_tracked_variable_files() {
    let names = ["auto", "default", "flag", "named", "untracked"];
    let block =
        |name| format!("variable \"{name}\" {{ default = 0 }}\n") + &thing(name, &format!("value = var.{name}"));
    let main: String = names.map(block).concat();
    let files = [("terraform.tfvars", "default = 1"), ("x.auto.tfvars", "auto = 1"), ("env/prod.tfvars", "named = 1")];
    let named = "-var-file=env/prod.tfvars";
    let repository = Repository::with_files(Folder::with_main(&main), &files, &[named]);
    repository.write(&[("own.auto.tfvars", "untracked = 2")]);
    assert_eq!(repository.changes(&[named, "-var=flag=2"]), NOTHING);

    repository.write(&[("terraform.tfvars", "default = 2"), ("env/prod.tfvars", "named = 2")]);
    repository.git(&["rm", "--quiet", "x.auto.tfvars"]);
    repository.edit(&(main + "variable \"added\" {}"));
    assert_eq!(repository.changes(&[named, "-var=added=1"]), ["update auto", "update default", "update named"]);
}

#[test]
fn functions_read_the_files_of_the_base_from_a_root_in_a_subfolder() {
    let main = thing("text", "value = templatefile(\"../shared/text\", {})")
        + &thing("linked", "value = file(abspath(\"link/text\"))")
        + &thing("same", "value = file(\"same\")")
        + &thing("each", "for_each = fileset(path.module, \"set/*\")");
    let folder = Folder::with_main("");
    folder.write("root/main.tf", &main);
    std::os::unix::fs::symlink("../shared", folder.path().join("root/link")).unwrap();
    let files = [("shared/text", "1"), ("root/same", "1"), ("root/set/kept", ""), ("root/set/old", "")];
    let repository = Repository::unapplied(folder, &files);
    repository.folder.ok(&["-chdir=root", "apply", "-auto-approve"]);
    repository.write(&[("shared/text", "2"), ("root/set/new", "")]);
    std::fs::remove_file(repository.folder.path().join("root/set/old")).unwrap();
    let said = repository.folder.ok(&["-chdir=root", "apply", "-auto-approve", "-since=main"]);
    assert!(said.contains("1 added, 2 changed, 1 destroyed") && said.contains("Left out 2 instances"), "{said}");
    repository.folder.ok(&["-chdir=root", "plan", "-detailed-exitcode"]);
}

#[test]
fn a_saved_plan_stores_the_outputs_of_the_branch_and_keeps_the_others() {
    let outputs = output("b", "fake_thing.b.value") + &output("theirs", "1") + &output("removed", "1");
    let repository = Repository::with_main(&(three(1, 1) + &outputs + &output("dropped", "1")));
    let changed = outputs.replace(&output("theirs", "1"), &output("theirs", "2")) + &output("new", "1");
    repository.colleague_applies_main(&(three(2, 1) + &changed));
    let own = |outputs: &str| outputs.replace(&output("removed", "1"), &output("added", "1"));
    repository.edit(&(three(1, 2) + &own(&outputs) + &output("dropped", "1")));
    let expected = ["update b", "update c", "create output.added", "update output.b", "delete output.removed"];
    assert_eq!(repository.changes(&[]), expected);

    assert!(repository.folder.refused(&["apply", "-since=mine", "test.plan"]).contains("not made with -since=mine"));
    repository.folder.ok(&["apply", "test.plan"]);
    repository.assert_state_is(&(three(2, 2) + &own(&changed)));
}

#[test]
fn a_move_of_the_branch_keeps_the_object_as_it_is_and_none_is_implied_for_anothers() {
    let repository = Repository::with_main(&(thing("old", "value = 1") + &thing("counted", "")));
    repository.colleague_applies_main(&(thing("old", "value = 2") + &thing("counted", "count = 2")));
    let moved = |value| {
        thing("old", value).replace("\"old\" {", "\"new\" {")
            + "moved {\nfrom = fake_thing.old\nto = fake_thing.new\n}\n"
    };
    repository.edit(&(moved("value = 1") + &thing("counted", "")));
    assert!(repository.apply().contains("fake_thing.old has moved to fake_thing.new"));
    assert_eq!(repository.changes(&[]), NOTHING);
    repository.assert_state_is(&(moved("value = 2") + &thing("counted", "count = 2")));
}

#[test]
fn an_import_and_a_removed_block_count_if_the_branch_adds_them() {
    let provider = "provider \"fake\" { cloud = \"cloud\" }\n".to_owned();
    let repository = Repository::with_main(&(provider.clone() + &thing("a", "") + &thing("b", "")));
    repository.folder.ok(&["state", "rm", "fake_thing.a"]);
    assert_eq!(repository.changes(&[]), NOTHING);
    let blocks = "import {\nto = fake_thing.a\nid = \"a-1\"\n}\nremoved {\nfrom = fake_thing.b\nlifecycle { destroy = false }\n}";
    repository.edit(&(provider + &thing("a", "") + blocks));
    assert!(repository.apply().contains("1 imported, 0 added, 0 changed, 0 destroyed, 1 forgotten"));
}

#[test]
fn a_data_source_is_read_only_if_the_branch_has_changed_it() {
    let read = |name: &str, input: u32| {
        format!("data \"fake_echo\" \"{name}\" {{ input = \"{input}\" }}\n")
            + &thing(name, &format!("value = data.fake_echo.{name}.output"))
    };
    let repository = Repository::with_main(&(read("mine", 1) + &read("theirs", 1)));
    repository.colleague_applies_main(&(read("mine", 1) + &read("theirs", 2)));
    for input in [2, 3] {
        repository.edit(&(read("mine", input) + &read("theirs", 1)));
        assert_eq!(repository.changes(&[]), ["update mine"]);
        repository.apply();
    }
    repository.edit(&(read("mine", 3) + &read("theirs", 3)));
    repository.assert_needs_merge(&[], "data.fake_echo.theirs holds work");
    repository.assert_state_is(&(read("mine", 3) + &read("theirs", 2)));
}

#[test]
fn a_data_source_that_reads_a_changed_file_is_read_again() {
    let main = "data \"local_file\" \"f\" { filename = \"text\" }\n".to_owned()
        + &thing("a", "value = data.local_file.f.content");
    let repository = Repository::with_files(Folder::with_main(&main), &[("text", "1")], &[]);
    repository.write(&[("text", "2")]);
    assert_eq!(repository.changes(&[]), ["update a"]);

    repository.write(&[("text", "1")]);
    repository.colleague_applies(&[("text", "3")], &[]);
    assert_eq!(repository.changes(&[]), NOTHING);
    repository.write(&[("text", "2")]);
    repository.assert_needs_merge(&[], "It reads a file that main has changed");
}

#[test]
fn a_changed_provider_configuration_selects_its_instances_and_anothers_alias_is_no_obstacle() {
    let main = |account: &str| {
        format!("provider \"fake\" {{\nalias = \"x\"\naccount = \"{account}\"\n}}\n")
            + &thing("a", "provider = fake.x")
            + &thing("b", "")
    };
    let repository = Repository::with_main(&main("one"));
    let theirs = "provider \"fake\" { alias = \"y\" }\n".to_owned() + &thing("new", "provider = fake.y");
    repository.colleague_applies_main(&(main("one") + &theirs));
    repository.edit(&main("two"));
    let plan = repository.folder.plan(&["-since=main"]);
    let planned = plan["resource_changes"].as_array().unwrap().iter().map(|change| &change["address"]);
    assert_eq!(Vec::from_iter(planned), ["fake_thing.a"]);
}

#[test]
fn an_impure_function_is_no_change_until_its_expression_is() {
    let main = |suffix: &str| {
        thing("a", &format!("value = \"${{timestamp()}}{suffix}\""))
            + &thing("b", &format!("value = \"${{plantimestamp()}}{suffix}\""))
    };
    let repository = Repository::with_main(&main("x"));
    assert_eq!(repository.changes(&[]), NOTHING);
    repository.edit(&main("y"));
    assert_eq!(repository.changes(&[]), ["update a", "update b"]);
}

#[test]
fn target_narrows_the_change_and_a_later_run_does_the_rest() {
    let repository = Repository::with_main(&three(1, 1));
    repository.edit(&three(2, 2));
    assert_eq!(repository.changes(&["-target=fake_thing.b"]), ["update b"]);
    repository.folder.ok(&["apply", "test.plan"]);
    assert_eq!(repository.changes(&[]), ["update a", "update c"]);
}

#[test]
fn a_dependent_that_still_holds_an_id_which_the_branch_has_replaced_is_planned() {
    let main = |name: &str| {
        format!("resource \"terraform_data\" \"a\" {{ triggers_replace = \"{name}\" }}\n")
            + &thing("b", "value = terraform_data.a.id")
    };
    let repository = Repository::with_main(&main("one"));
    repository.edit(&main("two"));
    repository.folder.ok(&["apply", "-auto-approve", "-since=main", "-target=terraform_data.a"]);
    assert_eq!(repository.changes(&[]), ["update b"]);
}

#[test]
fn the_base_has_its_own_version_of_a_remote_module() {
    let text = thing("a", "value = file(\"${path.module}/text\")") + &thing("same", "");
    let module = Repository::unapplied(Folder::with_main(&text), &[("text", "1")]);
    module.write(&[("text", "2")]);
    module.commit();
    let main =
        |at: &str| format!("module \"m\" {{ source = \"git::file://{}?ref={at}\" }}", module.folder.path().display());
    let repository = Repository::with_main(&main("main"));
    repository.edit(&main("mine"));
    assert_eq!(repository.changes(&[]), ["update module.m.a"]);
}

#[test]
fn replace_and_its_triggers_select_an_unchanged_instance() {
    let triggered = thing("b", "lifecycle { replace_triggered_by = [fake_thing.a] }");
    let repository = Repository::with_main(&(thing("a", "") + &triggered + &thing("c", "value = fake_thing.b.id")));
    assert_eq!(repository.changes(&["-replace=fake_thing.a"]), ["delete+create a", "delete+create b", "update c"]);
}
