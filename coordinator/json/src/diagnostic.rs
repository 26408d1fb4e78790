//! A diagnostic in JSON, as the event stream and `validate -json` give it.

use hectare_lang::{Diagnostic, Diagnostics, Span};
use hectare_render::diagnostic::Quotable;
use serde_json::{Value, json};

pub fn validation(diagnostics: &Diagnostics, quotable: &Quotable) -> Value {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
    json!({
        "format_version": "1.0",
        "valid": errors == 0,
        "error_count": errors,
        "warning_count": diagnostics.len() - errors,
        "diagnostics": diagnostics.iter().map(|diagnostic| one(diagnostic, quotable)).collect::<Value>(),
    })
}

/// The format has no field for a hint or a count, so they end the detail.
pub fn one(diagnostic: &Diagnostic, quotable: &Quotable) -> Value {
    let count = (diagnostic.count > 1).then(|| format!("The same was found for {} instances.", diagnostic.count));
    let hint = diagnostic.hint.as_ref().map(|hint| format!("hint: {hint}"));
    let paragraphs = [Some(diagnostic.detail.clone()).filter(|detail| !detail.is_empty()), count, hint];
    let mut fields = json!({
        "severity": if diagnostic.is_error() { "error" } else { "warning" },
        "summary": diagnostic.summary,
        "detail": paragraphs.into_iter().flatten().collect::<Vec<_>>().join("\n\n"),
    });
    if let Some(address) = &diagnostic.address {
        fields["address"] = json!(address);
    }
    let Some(span) = quotable.place(diagnostic) else { return fields };
    fields["range"] = range(span, quotable);
    if let Some(excerpt) = quotable.excerpt(span) {
        let values = diagnostic.values.iter();
        let values = values.map(|(traversal, statement)| json!({"traversal": traversal, "statement": statement}));
        fields["snippet"] = json!({
            "context": diagnostic.context,
            "code": excerpt.code,
            "start_line": excerpt.first_line,
            "highlight_start_offset": excerpt.highlight.start,
            "highlight_end_offset": excerpt.highlight.end,
            "values": values.collect::<Value>(),
        });
    }
    fields
}

fn range(span: Span, quotable: &Quotable) -> Value {
    let position = |byte| {
        let position = quotable.sources.position(span.file, byte);
        json!({"line": position.line, "column": position.column, "byte": byte})
    };
    json!({"filename": quotable.sources.name(span.file), "start": position(span.start), "end": position(span.end)})
}
