//! Errors and warnings as data.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use crate::Span;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub summary: String,
    pub detail: String,
    pub span: Option<Span>,
    pub hint: Option<String>,
    /// The instance that it is about, such as `a.b[0]`.
    pub address: Option<String>,
    /// The enclosing block, such as `resource "a" "b"`.
    pub context: Option<String>,
    /// The values involved, as a reference and a statement: `("var.a", "is 1")`. Never a sensitive one.
    pub values: Vec<(String, String)>,
    /// How many instances share it.
    pub count: u32,
    pub kind: DiagnosticKind,
}

/// The diagnostics that code treats in a way of their own, so that none has to be told by its words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DiagnosticKind {
    Other,
    /// A file was not sent to the cluster. `try` and `can` do not catch this.
    Withheld,
    UndeclaredVariable,
    /// A validation rule, a precondition or a postcondition does not hold.
    ConditionFailed,
    /// An assertion of a `check` block does not hold.
    CheckFailed,
    Interrupted,
    /// A module's version constraint is not met.
    UnsupportedVersion,
    /// A variable or an output of a module is deprecated.
    Deprecated,
    /// The same, in a module that does not come from a local path.
    DeprecatedInInstalledModule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostic {
    pub fn error(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Diagnostic {
            severity: Severity::Error,
            summary: summary.into(),
            detail: detail.into(),
            span: None,
            hint: None,
            address: None,
            context: None,
            values: Vec::new(),
            count: 1,
            kind: DiagnosticKind::Other,
        }
    }

    pub fn interrupted(detail: impl Into<String>) -> Self {
        Self::error("Interrupted", detail).of_kind(DiagnosticKind::Interrupted)
    }

    pub fn warning(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Diagnostic { severity: Severity::Warning, ..Self::error(summary, detail) }
    }

    /// Takes a `Span` or an `Option<Span>`.
    pub fn at(self, span: impl Into<Option<Span>>) -> Self {
        Diagnostic { span: span.into(), ..self }
    }

    /// Gives it a place unless it has one.
    pub fn or_at(self, span: Span) -> Self {
        Diagnostic { span: self.span.or(Some(span)), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Diagnostic { hint: Some(hint.into()), ..self }
    }

    /// Hints at the candidate nearest to a mistyped name, if one is near.
    pub fn suggest<S: AsRef<str>>(self, name: &str, candidates: impl IntoIterator<Item = S>) -> Self {
        match did_you_mean(name, candidates) {
            Some(nearest) => self.hint(format!("did you mean {:?}?", nearest.as_ref())),
            None => self,
        }
    }

    pub fn address(self, address: impl ToString) -> Self {
        Diagnostic { address: Some(address.to_string()), ..self }
    }

    pub fn context(self, context: impl Into<String>) -> Self {
        Diagnostic { context: Some(context.into()), ..self }
    }

    pub fn of_kind(self, kind: DiagnosticKind) -> Self {
        Self { kind, ..self }
    }

    pub fn is_withheld(&self) -> bool {
        self.kind == DiagnosticKind::Withheld
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    pub fn extend(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>) {
        self.0.extend(diagnostics);
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(Diagnostic::is_error)
    }

    /// Keeps a result's diagnostics, so that the caller can go on to find independent mistakes.
    pub fn keep<T>(&mut self, result: Result<T, impl Into<Diagnostics>>) -> Option<T> {
        result.map_err(|failure| self.extend(failure.into())).ok()
    }

    /// `value`, unless there are errors. Warnings alone are dropped.
    pub fn into_result<T>(self, value: T) -> Result<T, Diagnostics> {
        if self.has_errors() { Err(self) } else { Ok(value) }
    }
}

/// Suggests names for many mistakes, where the candidates may be as many. Comparing each with all would be quadratic, so
/// after the first few mistakes it stops once it has made a fixed number of comparisons.
#[derive(Default)]
pub struct Suggester {
    mistakes: Cell<usize>,
    comparisons: Cell<usize>,
}

impl Suggester {
    const LEAST_MISTAKES: usize = 10;
    const MOST_COMPARISONS: usize = 5000;

    pub fn suggest<S: AsRef<str>>(
        &self,
        mistake: Diagnostic,
        name: &str,
        candidates: impl IntoIterator<Item = S>,
    ) -> Diagnostic {
        if self.mistakes.get() >= Self::LEAST_MISTAKES && self.comparisons.get() >= Self::MOST_COMPARISONS {
            return mistake;
        }
        self.mistakes.set(self.mistakes.get() + 1);
        mistake.suggest(name, candidates.into_iter().inspect(|_| self.comparisons.set(self.comparisons.get() + 1)))
    }
}

/// The candidate that `name` is most likely a slip for.
pub fn did_you_mean<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    const LONGEST: usize = 256;
    if name.len() > LONGEST {
        return None;
    }
    let tolerance = (name.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref() != name && candidate.as_ref().len().abs_diff(name.len()) <= tolerance)
        .map(|candidate| (strsim::osa_distance(name, candidate.as_ref()), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by(|a, b| (a.0, a.1.as_ref()).cmp(&(b.0, b.1.as_ref())))
        .map(|(_, candidate)| candidate)
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.detail.as_str() {
            "" => out.write_str(&self.summary),
            detail => write!(out, "{}: {detail}", self.summary),
        }
    }
}

impl std::fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::ops::Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl std::ops::DerefMut for Diagnostics {
    fn deref_mut(&mut self) -> &mut [Diagnostic] {
        &mut self.0
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Diagnostics(vec![diagnostic])
    }
}

impl From<Vec<Diagnostic>> for Diagnostics {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Diagnostics(diagnostics)
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(diagnostics: I) -> Self {
        Diagnostics(diagnostics.into_iter().collect())
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Diagnostics {
    type Item = &'a Diagnostic;
    type IntoIter = std::slice::Iter<'a, Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_near_names_are_suggested() {
        assert_eq!(did_you_mean("inptu", ["id", "input", "output"]), Some("input"));
        assert_eq!(did_you_mean("colour", ["id", "input"]), None);
    }

    #[test]
    fn suggestions_stop_only_after_many_mistakes_among_many_names() {
        let hints = |candidates| {
            let suggester = Suggester::default();
            let suggest = |_| suggester.suggest(Diagnostic::error("", ""), "inptu", vec!["input"; candidates]).hint;
            (0..100).filter_map(suggest).count()
        };
        assert_eq!([hints(20), hints(6000)], [100, Suggester::LEAST_MISTAKES]);
    }
}
