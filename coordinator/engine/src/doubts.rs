//! What a plan and an apply say of the objects that are in doubt.

use hectare_lang::{Diagnostic, Severity};
use hectare_model::{InstanceAddr, State};

const MOST_SHOWN: usize = 20;

/// Gives nothing if no object that `matters` is in doubt.
pub fn describe(state: &State, severity: Severity, matters: impl Fn(&InstanceAddr) -> bool) -> Option<Diagnostic> {
    let doubts = || state.lasting_doubts().map(|(addr, _)| addr).filter(|addr| matters(addr));
    let count = doubts().count();
    let list: String = doubts().take(MOST_SHOWN).map(|addr| format!("\n  {addr}")).collect();
    let detail = format!(
        "{count} create(s) were sent and never answered, so these may or may not exist. They and their dependents wait, \
         and what they depend on is not destroyed:{list}"
    );
    let error = Diagnostic::error("Objects in doubt", detail).hint("run `hectare recover` to see and settle them");
    (count > 0).then_some(Diagnostic { severity, ..error })
}
