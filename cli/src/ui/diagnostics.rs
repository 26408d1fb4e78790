//! Which diagnostics are shown, and how many of each kind.

use std::collections::HashMap;

use hectare_lang::{Diagnostic, DiagnosticKind, Diagnostics};

use crate::failure::Result;
use crate::flags::{self, Args, invalid_value};
use crate::render::counted;

#[derive(Clone, Default)]
pub struct DiagnosticFilter {
    pub silenced: Vec<DiagnosticKind>,
    consolidates_warnings: bool,
    consolidates_errors: bool,
}

impl DiagnosticFilter {
    pub fn of(args: &Args) -> Result<DiagnosticFilter> {
        let silenced: &[_] = match args.value(flags::DEPRECATION) {
            None | Some("module:all") => &[],
            Some("module:local") => &[DiagnosticKind::DeprecatedInInstalledModule],
            Some("module:none") => &[DiagnosticKind::Deprecated, DiagnosticKind::DeprecatedInInstalledModule],
            Some(other) => {
                return Err(invalid_value(&flags::DEPRECATION, other, "module:all, module:local or module:none"));
            }
        };
        Ok(DiagnosticFilter {
            silenced: silenced.into(),
            consolidates_warnings: args.is_on(flags::CONSOLIDATE_WARNINGS),
            consolidates_errors: args.is_on(flags::CONSOLIDATE_ERRORS),
        })
    }

    pub fn wanted(&self, mut diagnostics: Diagnostics) -> Diagnostics {
        diagnostics.0.retain(|diagnostic| !self.silenced.contains(&diagnostic.kind));
        diagnostics
    }

    /// Keeps the first of those that have one summary, and has it say how many others there are.
    pub fn consolidated(&self, diagnostics: Diagnostics) -> Diagnostics {
        let mut kept: Vec<(Diagnostic, usize)> = Vec::new();
        let mut positions = HashMap::new();
        for diagnostic in diagnostics {
            let is_joined = if diagnostic.is_error() { self.consolidates_errors } else { self.consolidates_warnings };
            let first = *positions.entry((diagnostic.is_error(), diagnostic.summary.clone())).or_insert(kept.len());
            match kept.get_mut(first).filter(|_| is_joined) {
                Some((_, others)) => *others += 1,
                None => kept.push((diagnostic, 0)),
            }
        }
        let with_count = |(mut diagnostic, others): (Diagnostic, usize)| {
            if others > 0 {
                let noun = if diagnostic.is_error() { "similar error" } else { "similar warning" };
                diagnostic.detail += &format!("\n\n(and {} elsewhere)", counted(others, noun));
            }
            diagnostic
        };
        kept.into_iter().map(with_count).collect()
    }
}
