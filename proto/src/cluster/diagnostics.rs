//! Diagnostics on the wire.

use std::collections::HashMap;

use hectare_lang::{Diagnostic, DiagnosticKind, Diagnostics, FileId, Severity, Sources, Span};

use super as wire;
use super::diagnostic::{Deprecation, Involved, Place};

/// The files and lines of the diagnostics that have come in, for a process that passes them on and has no sources.
#[derive(Default)]
pub struct KnownPlaces(HashMap<(u32, u32), (String, u32)>);

impl KnownPlaces {
    pub fn read(&mut self, diagnostics: Vec<wire::Diagnostic>) -> Diagnostics {
        let places = diagnostics.iter().filter_map(|found| found.place.as_ref());
        self.0.extend(places.map(|place| ((place.file, place.start_byte), (place.file_name.clone(), place.line))));
        diagnostics_from_wire(diagnostics)
    }

    pub fn write(&self, diagnostics: Diagnostics) -> Vec<wire::Diagnostic> {
        let mut written = diagnostics_to_wire(diagnostics, &Sources::default());
        for place in written.iter_mut().filter_map(|found| found.place.as_mut()) {
            if let Some(known) = self.0.get(&(place.file, place.start_byte)) {
                (place.file_name, place.line) = known.clone();
            }
        }
        written
    }
}

pub fn diagnostics_to_wire(diagnostics: Diagnostics, sources: &Sources) -> Vec<wire::Diagnostic> {
    let place = |span: Span| Place {
        file: span.file.0,
        start_byte: span.start,
        end_byte: span.end,
        file_name: sources.name(span.file).into(),
        line: sources.line(span),
    };
    let convert = |found: Diagnostic| wire::Diagnostic {
        deprecation: match found.kind {
            DiagnosticKind::Deprecated => Deprecation::OfLocalModule,
            DiagnosticKind::DeprecatedInInstalledModule => Deprecation::OfInstalledModule,
            _ => Deprecation::NotADeprecation,
        } as i32,
        is_warning: !found.is_error(),
        summary: found.summary,
        detail: found.detail,
        place: found.span.map(place),
        hint: found.hint,
        address: found.address,
        context: found.context,
        values: found.values.into_iter().map(|(reference, statement)| Involved { reference, statement }).collect(),
        count: found.count,
    };
    diagnostics.into_iter().map(convert).collect()
}

pub fn diagnostics_from_wire(diagnostics: Vec<wire::Diagnostic>) -> Diagnostics {
    let convert = |found: wire::Diagnostic| Diagnostic {
        kind: match found.deprecation() {
            Deprecation::NotADeprecation => DiagnosticKind::Other,
            Deprecation::OfLocalModule => DiagnosticKind::Deprecated,
            Deprecation::OfInstalledModule => DiagnosticKind::DeprecatedInInstalledModule,
        },
        severity: if found.is_warning { Severity::Warning } else { Severity::Error },
        summary: found.summary,
        detail: found.detail,
        span: found.place.map(|place| Span { file: FileId(place.file), start: place.start_byte, end: place.end_byte }),
        hint: found.hint,
        address: found.address,
        context: found.context,
        values: found.values.into_iter().map(|involved| (involved.reference, involved.statement)).collect(),
        count: found.count,
    };
    diagnostics.into_iter().map(convert).collect()
}
