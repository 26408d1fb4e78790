//! A few hundred seeds of the simulator.

use std::process::Command;

use hectare_tests::{Ran, binary};

#[test]
fn no_seed_breaks_an_invariant() {
    let printed = Ran::from(Command::new(binary("simulate")).arg("300").output().unwrap()).succeeded();
    assert!(printed.starts_with("300 seeds passed") && !printed.contains("with 0 faults"), "{printed}");
}
