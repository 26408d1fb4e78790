//! Errors and warnings for people: the place, the source, the values involved and a hint.

use hectare_lang::{Diagnostic, FileId, Sources, Span};

use super::{BOLD, CYAN, Colour, GREY, RED, YELLOW, put};

/// Generated files may be one line of many megabytes.
const CONTEXT_BYTES: usize = 160;
const LONGEST_HIGHLIGHT: usize = 640;
const MOST_LINES: usize = 8;

/// The sources of a run, and which of them must not be quoted.
#[derive(Clone, Default)]
pub struct Quotable {
    pub sources: Sources,
    /// Variables files that may hold a sensitive value.
    pub secret: Vec<FileId>,
}

/// The lines that a span touches, as far as they are near it.
pub struct Excerpt<'a> {
    pub code: &'a str,
    pub first_line: u32,
    pub highlight: std::ops::Range<usize>,
}

impl Quotable {
    /// The span, unless it comes from a file that is not at hand.
    pub fn place(&self, diagnostic: &Diagnostic) -> Option<Span> {
        diagnostic.span.filter(|span| !self.sources.name(span.file).is_empty())
    }

    pub fn excerpt(&self, span: Span) -> Option<Excerpt<'_>> {
        if self.secret.contains(&span.file) {
            return None;
        }
        let text = self.sources.text(span.file);
        let lines = self.sources.whole_lines(span);
        let first = lines.start as usize;
        let last = lines.end as usize;
        let start = text.floor_char_boundary((span.start as usize).min(last));
        let end = text.floor_char_boundary((span.end as usize).min(last).min(start + LONGEST_HIGHLIGHT)).max(start);
        let from = text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES).max(first));
        let to = text.floor_char_boundary((end + CONTEXT_BYTES).min(last));
        let code = text.get(from..to).filter(|_| !text.is_empty())?;
        Some(Excerpt { code, first_line: self.sources.line(span), highlight: start - from..end - from })
    }
}

pub fn whole(diagnostic: &Diagnostic, quotable: &Quotable, colour: Colour) -> String {
    let mut text = format!("\n{}\n", headline(diagnostic, colour));
    let place = quotable.place(diagnostic);
    if diagnostic.address.is_some() || place.is_some() {
        text.push('\n');
    }
    if let Some(address) = &diagnostic.address {
        let others = if diagnostic.count > 1 { format!(" and {} more", diagnostic.count - 1) } else { String::new() };
        put!(text, "  with {address}{others}{}\n", if place.is_some() { "," } else { "" });
    }
    if let Some(span) = place {
        let context = diagnostic.context.as_ref().map(|context| format!(", in {context}")).unwrap_or_default();
        put!(text, "  on {} line {}{context}:\n", quotable.sources.name(span.file), quotable.sources.line(span));
        match quotable.excerpt(span) {
            Some(excerpt) => source_lines(&excerpt, diagnostic, colour, &mut text),
            None => text.push_str("  (not quoted, as it may hold a sensitive value)\n"),
        }
    }
    for (reference, statement) in &diagnostic.values {
        put!(text, "    {} {} {statement}\n", colour.paint(GREY, '│'), colour.paint(BOLD, reference));
    }
    if !diagnostic.detail.is_empty() {
        put!(text, "\n{}\n", diagnostic.detail.trim_end());
    }
    if diagnostic.count > 1 {
        put!(text, "\nThe same was found for {} instances.\n", diagnostic.count);
    }
    if let Some(hint) = &diagnostic.hint {
        put!(text, "\n{} {hint}\n", colour.paint(CYAN.bold(), "hint:"));
    }
    text
}

/// For `-compact-warnings`.
pub fn brief(diagnostic: &Diagnostic, quotable: &Quotable, colour: Colour) -> String {
    let place = quotable.place(diagnostic).map(|span| format!(" ({})", quotable.sources.place(span)));
    format!("{}{}\n", headline(diagnostic, colour), place.unwrap_or_default())
}

fn headline(diagnostic: &Diagnostic, colour: Colour) -> String {
    let (style, word) = if diagnostic.is_error() { (RED, "Error:") } else { (YELLOW, "Warning:") };
    format!("{} {}", colour.paint(style.bold(), word), colour.paint(BOLD, &diagnostic.summary))
}

fn source_lines(excerpt: &Excerpt, diagnostic: &Diagnostic, colour: Colour, text: &mut String) {
    for (number, line) in (excerpt.first_line..).zip(excerpt.code.split('\n').take(MOST_LINES)) {
        put!(text, "{number:4}: {}\n", line.trim_end());
    }
    if !excerpt.code.contains('\n') {
        let before = excerpt.code[..excerpt.highlight.start].chars().map(|c| if c == '\t' { c } else { ' ' });
        let margin = excerpt.first_line.to_string().len().max(4) + 2;
        let carets = "^".repeat(excerpt.code[excerpt.highlight.clone()].chars().count().max(1));
        let style = if diagnostic.is_error() { RED } else { YELLOW };
        put!(text, "{:margin$}{}{}\n", "", String::from_iter(before), colour.paint(style, carets));
    }
}
