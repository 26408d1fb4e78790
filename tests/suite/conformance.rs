//! Holds the `hectare` binary to OpenTofu, which runs beside it. `tests/case-runner` has the tests of the recorded cases.

use hectare_tests::{Ran, binary, script};

#[test]
fn takes_turns_on_one_state_with_peer() {
    Ran::from(script("conform").arg(binary("hectare")).args(["--with", "tofu", "basics/"]).output().unwrap())
        .succeeded();
}

#[test]
fn generated_histories_agree_with_peer() {
    Ran::from(script("differ").arg(binary("hectare")).args(["--seeds", "8"]).output().unwrap()).succeeded();
}
