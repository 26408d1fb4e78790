//! Collects diagnostics, so that one mistake in a block of many instances is reported once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use hectare_lang::{Diagnostic, Diagnostics, Span};
use hectare_model::Finding;

/// The cause is already reported, or the run was stopped. Work that ends in this goes to [`Reports::conclude`], which
/// makes sure of that.
#[derive(Clone, Copy, Debug)]
pub struct Failed;

pub type Attempt<T> = Result<T, Failed>;

/// How many different details of one mistake are shown.
const MOST_DETAILS: usize = 10;

#[derive(Default)]
pub struct Reports {
    groups: RefCell<BTreeMap<Mistake, Group>>,
    has_errors: Cell<bool>,
    has_failed: Cell<bool>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Mistake {
    is_error: bool,
    place: Option<Span>,
    summary: String,
    /// Only what is about no instance is told apart by its detail.
    detail: Option<String>,
}

#[derive(Default)]
struct Group {
    count: u32,
    /// One for each detail, with the least addresses, so that the report does not depend on the order of outcomes.
    examples: Vec<Diagnostic>,
}

impl Reports {
    pub fn add(&self, diagnostic: Diagnostic) {
        self.has_errors.set(self.has_errors.get() || diagnostic.is_error());
        let mistake = Mistake {
            is_error: diagnostic.is_error(),
            place: diagnostic.span,
            summary: diagnostic.summary.clone(),
            detail: diagnostic.address.is_none().then(|| diagnostic.detail.clone()),
        };
        self.groups.borrow_mut().entry(mistake).or_default().add(diagnostic);
    }

    pub fn extend(&self, diagnostics: impl IntoIterator<Item = Diagnostic>) {
        diagnostics.into_iter().for_each(|diagnostic| self.add(diagnostic));
    }

    pub fn fail(&self, diagnostic: Diagnostic) -> Failed {
        self.add(diagnostic);
        Failed
    }

    /// Takes the end of some work that nothing else waits for. If that failed, the job fails, whether or not anything
    /// has said why.
    pub fn conclude<T>(&self, attempt: Attempt<T>) -> Option<T> {
        self.has_failed.set(self.has_failed.get() || attempt.is_err());
        attempt.ok()
    }

    pub fn has_errors(&self) -> bool {
        self.has_errors.get() || self.has_failed.get()
    }

    pub fn has_reported_error(&self) -> bool {
        self.has_errors.get()
    }

    pub fn take(&self) -> Diagnostics {
        if self.has_failed.get() && !self.has_errors.get() {
            let detail = "Part of the work failed, and nothing said why. This is a bug in hectare or in a provider.";
            self.add(Diagnostic::error("Work was left undone", detail));
        }
        self.groups.take().into_values().filter_map(Group::merge).collect()
    }
}

impl Group {
    fn add(&mut self, diagnostic: Diagnostic) {
        if diagnostic.address.is_some() {
            self.count += 1;
        }
        match self.examples.iter_mut().find(|example| example.detail == diagnostic.detail) {
            Some(example) if rank(&diagnostic) < rank(example) => *example = diagnostic,
            Some(_) => return,
            None => self.examples.push(diagnostic),
        }
        self.examples.sort_by(|a, b| rank(a).cmp(&rank(b)));
        self.examples.truncate(MOST_DETAILS);
    }

    fn merge(self) -> Option<Diagnostic> {
        let mut examples = self.examples.into_iter();
        let mut merged = examples.next()?;
        for other in examples {
            merged.detail += &format!("\n\nFor {}: {}", other.address.unwrap_or_default(), other.detail);
        }
        merged.count = self.count.max(1);
        Some(merged)
    }
}

/// Puts `a[9]` before `a[10]`.
fn rank(diagnostic: &Diagnostic) -> Option<(usize, &str)> {
    diagnostic.address.as_deref().map(|address| (address.len(), address))
}

pub fn diagnose(finding: Finding) -> Diagnostic {
    Diagnostic { severity: finding.severity, ..Diagnostic::error(finding.summary, finding.detail) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_an_error_even_if_nothing_reported_it() {
        let reports = Reports::default();
        reports.add(Diagnostic::warning("Only a warning", ""));
        assert_eq!(reports.conclude(Attempt::<()>::Err(Failed)), None);
        assert!(reports.has_errors() && reports.take().has_errors());
    }

    #[test]
    fn one_mistake_in_many_instances_is_one_diagnostic() {
        let reports = Reports::default();
        for index in (0..5000).rev() {
            reports.add(Diagnostic::error("Bad", format!("Kind {}.", index % 2)).address(format!("a.b[{index}]")));
        }
        let merged = reports.take();
        assert_eq!(merged.len(), 1);
        assert_eq!((merged[0].count, merged[0].address.as_deref()), (5000, Some("a.b[0]")));
        assert_eq!(merged[0].detail, "Kind 0.\n\nFor a.b[1]: Kind 1.");
    }
}
