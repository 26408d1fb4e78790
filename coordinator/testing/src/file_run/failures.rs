//! Compares the conditions that failed in a run with those that it expects to fail.

use hectare_config::Config;
use hectare_lang::{Diagnostic, DiagnosticKind, Diagnostics, Severity};
use hectare_model::{CheckStatus, CheckSubject, Plan};

use crate::file::{Expected, header_of};

/// In a run that only plans, a `check` block that cannot be decided has failed.
pub fn unknown_checks(config: &Config, plan: &Plan) -> Diagnostics {
    let mut failures = Diagnostics::default();
    for result in plan.checks.iter().filter(|_| !plan.errored) {
        let CheckSubject::Check(name) = &result.subject else { continue };
        let block = config.find(&result.module).and_then(|id| config.modules[id].module.checks.get(name));
        for object in result.objects.iter().filter(|object| object.status == CheckStatus::Unknown) {
            let failure = Diagnostic::warning("Check block assertion known after apply", "The plan cannot decide it.")
                .at(block.map(|block| block.span))
                .context(format!("check {name:?}"))
                .of_kind(DiagnosticKind::CheckFailed);
            let address = (!object.module.is_root()).then(|| format!("{}.check.{name}", object.module));
            failures.push(Diagnostic { address, ..failure });
        }
    }
    failures
}

/// An error for each expected failure that did not happen.
pub fn missing(config: &Config, found: &Diagnostics, expected: &[Expected]) -> Diagnostics {
    let missing = expected.iter().filter(|expected| !found.iter().any(|found| meets(config, found, expected)));
    let error = |it: &Expected| {
        let detail = format!("No condition of {} failed.", it.instance.as_ref().unwrap_or(&it.block));
        Diagnostic::error("Missing expected failure", detail).at(it.span)
    };
    missing.map(error).collect()
}

/// The diagnostics that the run does not expect. In a test, a failed check is an error.
pub fn unexpected(config: &Config, found: Diagnostics, expected: &[Expected]) -> Diagnostics {
    let raise = |found: Diagnostic| match found.kind {
        DiagnosticKind::CheckFailed => Diagnostic { severity: Severity::Error, ..found },
        _ => found,
    };
    found.into_iter().filter(|found| !expected.iter().any(|it| meets(config, found, it))).map(raise).collect()
}

fn meets(config: &Config, found: &Diagnostic, expected: &Expected) -> bool {
    // A diagnostic that several instances share names only the first.
    let fits_instance = expected.instance.is_none() || found.count > 1 || found.address == expected.instance;
    matches!(found.kind, DiagnosticKind::ConditionFailed | DiagnosticKind::CheckFailed)
        && !found.address.as_ref().is_some_and(|address| address.starts_with("module."))
        && found.context.as_ref().is_some_and(|block| *block == expected.block || is_in_check(config, block, expected))
        && fits_instance
}

/// Whether this is the header of the data source of the expected `check` block.
fn is_in_check(config: &Config, header: &str, expected: &Expected) -> bool {
    let mut checks = config.root().module.checks.values();
    let check = checks.find(|check| check.data.as_ref().is_some_and(|data| header_of(data) == header));
    check.is_some_and(|check| format!("check {:?}", check.name) == expected.block)
}
