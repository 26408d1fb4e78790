//! What `-since` refuses before it plans.

use hectare_tests::Folder;

use super::{Repository, thing, three};

#[test]
fn other_modes_are_refused_by_name() {
    let folder = Folder::with_main(&three(1, 1));
    for flag in ["-destroy", "-refresh-only", "-allow-deferral"] {
        assert!(folder.refused(&["plan", "-since=main", flag]).contains(&format!("-since cannot be used with {flag}")));
    }
    assert!(folder.refused(&["destroy", "-since=main"]).contains("-since"));
}

#[test]
fn a_missing_repository_ref_or_merge_base_is_named() {
    assert!(Folder::with_main(&three(1, 1)).refused(&["plan", "-since=main"]).contains("-since needs git"));
    let repository = Repository::unapplied(Folder::with_main(&three(1, 1)), &[]);
    for reference in ["nowhere", "--output=written", "--all", "main..mine", "^main", ""] {
        let said = repository.folder.refused(&["plan", &format!("-since={reference}")]);
        assert!(said.contains("names no commit"), "{reference}: {said}");
    }
    assert_eq!(repository.git(&["status", "--porcelain"]), "");

    repository.commit();
    let source = format!("file://{}", repository.folder.path().display());
    repository.git(&["clone", "--quiet", "--depth=1", "--no-single-branch", &source, "shallow"]);
    assert!(repository.folder.refused(&["-chdir=shallow", "plan", "-since=origin/main"]).contains("shallow clone"));

    repository.write(&[("cloud/main.tf", &three(1, 1))]);
    assert!(repository.folder.refused(&["-chdir=cloud", "plan", "-since=main"]).contains("that git can track"));
}

#[test]
fn a_base_with_a_mistake_is_refused_with_its_place() {
    for base in ["resource {".to_owned(), thing("a", "wrong = 1"), thing("a", "value = file(\"absent\")")] {
        let repository = Repository::unapplied(Folder::with_main(&base), &[]);
        repository.edit(&thing("a", ""));
        let said = repository.refusal(&[]);
        assert!(said.contains("The configuration at main (merge base") && said.contains("main.tf"), "{said}");
    }
}
