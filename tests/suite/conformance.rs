//! Holds hectare to what the peers were recorded doing.

use std::collections::BTreeSet;

use hectare_tests::{Ran, binary, repository, script};

#[test]
fn every_recorded_case_passes_unless_it_is_listed() {
    let ran = Ran::from(script("conform").arg(binary("hectare")).arg("--full").output().unwrap());
    assert!(ran.stdout.contains("basics "), "{}{}", ran.stdout, ran.stderr);
    let failing: BTreeSet<&str> =
        ran.stdout.lines().filter_map(|line| line.strip_prefix("FAIL ")?.split(':').next()).collect();
    let list = std::fs::read_to_string(repository("tests/cases/not-passing.txt")).unwrap();
    let listed: BTreeSet<&str> = list.lines().filter(|line| !line.starts_with('#')).collect();
    assert!(failing.is_subset(&listed), "cases that no longer pass:\n{}", ran.stdout);
    assert_eq!(listed, failing, "these pass now: take them off tests/cases/not-passing.txt");
}

#[test]
fn takes_turns_on_one_state_with_peer() {
    Ran::from(script("conform").arg(binary("hectare")).args(["--with", "tofu", "basics/"]).output().unwrap())
        .succeeded();
}

#[test]
fn generated_histories_agree_with_peer() {
    Ran::from(script("differ").arg(binary("hectare")).args(["--seeds", "8"]).output().unwrap()).succeeded();
}
