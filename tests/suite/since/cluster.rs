//! `-since` on a cluster, where the base's configuration and files travel with the run.

use hectare_tests::cluster::Cluster;

use super::{Repository, thing, three};

#[test]
fn a_cluster_plans_saves_and_guards_a_branchs_change() {
    let cluster = Cluster::with_workers(1);
    let main = |a| three(a, 1).replace(&thing("b", "value = 1"), &thing("b", "value = file(\"text\")"));
    let repository = Repository::with_files(cluster.folder("shared", &main(1)), &[("text", "1")], &[]);
    repository.colleague_applies_main(&(main(2) + &thing("new", "")));
    repository.write(&[("text", "2")]);
    assert_eq!(repository.changes(&[]), ["update b", "update c"]);
    repository.folder.ok(&["apply", "test.plan"]);
    repository.write(&[("text", "3")]);
    assert!(repository.apply().contains("fake_thing.a has other values in the state"));
    repository.edit(&main(3));
    repository.assert_needs_merge(&[], "fake_thing.a holds work");
    repository.assert_state_is(&(main(2) + &thing("new", "")));
}

#[test]
fn the_earlier_version_of_a_withheld_file_is_withheld_too() {
    let cluster = Cluster::with_workers(1);
    let files = [("terraform.tfvars", "v = 1"), (".terraformignore", "private"), ("private", "1")];
    for (state, name) in [("variables", "terraform.tfvars"), ("ignored", "private")] {
        let base = "variable \"v\" {}\n".to_owned() + &thing("a", &format!("value = try(file(\"{name}\"), 0)"));
        let repository = Repository::unapplied(cluster.folder(state, &base), &files);
        repository.write(&[("terraform.tfvars", "v = 2"), ("private", "2")]);
        repository.edit("variable \"v\" {}");
        let said = repository.refusal(&[]);
        assert!(said.contains(&format!("{name} is withheld from the cluster")), "{said}");
    }
}
