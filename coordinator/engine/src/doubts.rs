//! What a plan and an apply say of the objects that are in doubt.

use hectare_lang::{Diagnostic, Severity};
use hectare_model::State;

pub fn describe(state: &State, severity: Severity) -> Diagnostic {
    const MOST_SHOWN: usize = 20;
    let list: String = state.doubts.keys().take(MOST_SHOWN).map(|addr| format!("\n  {addr}")).collect();
    let detail = format!(
        "{} create(s) were sent and never answered, so these may or may not exist. They and their dependents wait:{list}",
        state.doubts.len()
    );
    Diagnostic {
        severity,
        ..Diagnostic::error("Objects in doubt", detail).hint("run `hectare recover` to see and settle them")
    }
}
