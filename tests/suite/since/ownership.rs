//! A change to someone else's work is refused, and the branch's own earlier work is not taken for that.

use super::{NOTHING, Repository, output, thing, three};

#[test]
fn a_change_that_would_undo_anothers_argument_is_refused_until_the_merge() {
    let repository = Repository::with_main(&three(1, 1));
    repository.colleague_applies_main(&three(2, 1));
    let state = repository.folder.read("terraform.tfstate");
    let with_a = |block: &str| three(1, 1).replace(&thing("a", "value = 1"), block);
    let renamed = thing("a", "value = 1").replace("name = \"a\"", "name = \"z\"");
    for block in [&thing("a", "value = 3"), &thing("a", "value = 1\ntags = { k = 1 }"), &renamed, ""] {
        repository.edit(&with_a(block));
        repository.assert_needs_merge(&[], "fake_thing.a holds work that this branch lacks");
    }
    repository.edit(&three(1, 1));
    repository.assert_needs_merge(&["-replace=fake_thing.a"], "stored \"value\"");
    assert_eq!(repository.folder.read("terraform.tfstate"), state);

    repository.edit(&with_a(&thing("a", "value = 2\ntags = { k = 1 }")));
    assert_eq!(repository.changes(&[]), ["update a"]);
    repository.edit(&three(1, 1));
    repository.git(&["merge", "--quiet", "main"]);
    repository.edit(&three(3, 1));
    assert_eq!(repository.changes(&[]), ["update a"]);
}

#[test]
fn a_dependent_a_new_object_and_an_output_of_another_are_guarded_too() {
    let base = three(1, 1) + &output("o", "1");
    let repository = Repository::with_main(&base);
    let tagged = base.replace("fake_thing.b.value", "fake_thing.b.value\ntags = { k = 1 }");
    repository
        .colleague_applies_main(&(tagged.replace(&output("o", "1"), &output("o", "2")) + &thing("new", "value = 1")));
    repository.edit(&(three(1, 2) + &output("o", "1")));
    repository.assert_needs_merge(&[], "fake_thing.c holds work");
    repository.edit(&(base + &thing("new", "value = 2")));
    repository.assert_needs_merge(&[], "fake_thing.new holds work");
    repository.edit(&(three(1, 1) + &output("o", "3")));
    repository.assert_needs_merge(&[], "output.o holds work");
}

#[test]
fn an_object_that_another_has_removed_is_neither_changed_nor_built_on() {
    let each = |keys: &str| thing("t", &format!("for_each = toset({keys})"));
    let repository = Repository::with_main(&(each("[\"x\"]") + &thing("gone", "value = 1")));
    repository.colleague_applies_main(&each("[]"));
    repository.edit(&(each("[\"x\"]") + &thing("gone", "value = 2")));
    repository.assert_needs_merge(&[], "the state does not have it");

    let reading = |key: &str| {
        each("[\"x\", \"y\"]")
            + &thing("gone", "value = 1")
            + &thing("reader", &format!("value = fake_thing.t[\"{key}\"].id"))
    };
    repository.edit(&reading("x"));
    repository.assert_needs_merge(&[], "fake_thing.reader is computed from an object that the state does not have");
    repository.edit(&reading("y"));
    assert!(repository.apply().contains("2 added, 0 changed, 0 destroyed"));
}

#[test]
fn what_anothers_new_object_depends_on_is_not_destroyed() {
    let counted = |count: u32| thing("t", &format!("count = {count}"));
    let provider = "provider \"fake\" { cloud = \"cloud\" }\n".to_owned();
    let repository = Repository::with_main(&(provider.clone() + &counted(2)));
    repository.colleague_applies_main(&(provider.clone() + &counted(2) + &thing("new", "value = fake_thing.t[0].id")));
    repository.edit(&(provider.clone() + &counted(1)));
    assert_eq!(repository.changes(&[]), ["delete t[1]"]);
    repository.edit(&(provider + &counted(0)));
    repository.assert_needs_merge(&[], "fake_thing.new, which the branch lacks, depends on it");
}

#[test]
fn a_branch_applies_again_and_again_without_a_commit() {
    let main = |value: u32| {
        three(1, value)
            + &thing("d", &format!("secret = \"s{value}\"\nvalue = fake_thing.e.id"))
            + &thing("e", "").replace("name = \"e\"", &format!("name = \"e{value}\""))
            + &output("o", "fake_thing.b.value")
    };
    let repository = Repository::with_main(&main(1));
    for value in 2..5 {
        repository.edit(&main(value));
        assert!(repository.apply().contains("1 added, 3 changed, 1 destroyed"));
        assert_eq!(repository.changes(&[]), NOTHING);
    }

    repository.edit(&main(5));
    repository.git(&["checkout", "--quiet", "-b", "other"]);
    repository.assert_needs_merge(&[], "fake_thing.b holds work");
}

#[test]
fn the_commits_of_a_branch_explain_what_was_applied_from_elsewhere() {
    let repository = Repository::with_main(&three(1, 1));
    repository.edit(&three(1, 2));
    repository.folder.apply();
    repository.commit();
    repository.edit("broken {");
    repository.commit();
    repository.edit(&three(1, 3));
    assert_eq!(repository.changes(&[]), ["update b", "update c"]);

    repository.edit(&three(1, 9));
    repository.folder.apply();
    repository.edit(&three(1, 3));
    repository.assert_needs_merge(&[], "fake_thing.b holds work");
}

#[test]
fn drift_is_nobodys_work() {
    let main = |value: &str| {
        "provider \"fake\" { cloud = \"cloud\" }\n".to_owned() + &thing("a", &format!("value = \"{value}\""))
    };
    let repository = Repository::with_main(&main("first"));
    let object = repository.folder.read("cloud/objects/a-1");
    assert!(object.contains("first"));
    repository.folder.write("cloud/objects/a-1", &object.replace("first", "drift"));
    repository.edit(&main("again"));
    assert_eq!(repository.changes(&[]), ["update a"]);
}
