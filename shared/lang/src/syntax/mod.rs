//! Text to bodies and expressions, in the native syntax and in JSON.

mod body;
mod cursor;
mod expression;
mod json;
pub(crate) mod lexer;
mod template;

use cursor::{Origin, Parser};
use lexer::Start;

use crate::{Body, Diagnostic, Diagnostics, Expr, FileId, Sources, Span};

/// How deep brackets, blocks, templates and conditionals may nest. It keeps every recursive walk off the stack's end.
pub const MAX_NESTING: usize = 256;
pub const MAX_FILE_BYTES: usize = 256 << 20;

/// Adds a file's bytes to `sources` and parses them: as JSON if the name ends in `.json`.
pub fn load_file(sources: &mut Sources, name: &str, bytes: Vec<u8>) -> (Body, Diagnostics) {
    let added = add_text(sources, name, bytes);
    parse_added(sources, added)
}

/// Parses what [`add_text`] has given.
pub fn parse_added(sources: &Sources, added: Result<FileId, Diagnostic>) -> (Body, Diagnostics) {
    match added {
        Ok(file) if sources.name(file).ends_with(".json") => parse_json_file(sources.text(file), file),
        Ok(file) => parse_file(sources.text(file), file),
        Err(error) => (Body::default(), error.into()),
    }
}

/// Adds a file's bytes to `sources` if they are UTF-8 and within the size limit.
pub fn add_text(sources: &mut Sources, name: &str, bytes: Vec<u8>) -> Result<FileId, Diagnostic> {
    if bytes.len() > MAX_FILE_BYTES {
        let detail = format!("{name} is larger than the limit of {} MiB for one file.", MAX_FILE_BYTES >> 20);
        return Err(Diagnostic::error("File too large", detail));
    }
    let error = match String::from_utf8(bytes) {
        Ok(text) => return Ok(sources.add(name, text)),
        Err(error) => error,
    };
    let at = error.utf8_error().valid_up_to();
    let file = sources.add(name, String::from_utf8_lossy(&error.as_bytes()[..at]));
    let detail = format!("{name} is not UTF-8 text; it may have been saved as UTF-16 or in a code page.");
    let span = Span { file, start: at as u32, end: at as u32 };
    Err(Diagnostic::error("Invalid character encoding", detail).at(span).hint("save the file as UTF-8"))
}

/// Parses a file in the native syntax. The body holds whatever could be read beside the mistakes.
pub fn parse_file(text: &str, file: FileId) -> (Body, Diagnostics) {
    let mut parser = Parser::new(text, Origin::File(file), Start::Code);
    (parser.file(), parser.diagnostics)
}

pub fn parse_json_file(text: &str, file: FileId) -> (Body, Diagnostics) {
    let mut diagnostics = Diagnostics::default();
    let span = Span { file, start: 0, end: 0 };
    let body = match diagnostics.keep(json::parse(text, file)) {
        Some(json) => Body::from_json(&json, span, &mut diagnostics),
        None => Body::empty(span),
    };
    (body, diagnostics)
}

/// Parses text that is one expression, such as a line of the console or the value of `-var`.
pub fn parse_expression(text: &str, file: FileId) -> Result<Expr, Diagnostics> {
    Parser::new(text, Origin::File(file), Start::Code).lone_expression().map_err(Diagnostics::from)
}

/// Parses text that is one template, as `templatefile` reads it.
pub fn parse_template(text: &str, file: FileId) -> Result<Expr, Diagnostics> {
    Parser::new(text, Origin::File(file), Start::Template).bare_template().map_err(Diagnostics::from)
}

/// Parses the content of a string; all its places are the string's.
pub(crate) fn parse_embedded_expression(text: &str, string: Span) -> Result<Expr, Diagnostics> {
    Parser::new(text, Origin::String(string), Start::Code).lone_expression().map_err(Diagnostics::from)
}

/// Whether `text` can be written as a bare name.
pub fn is_identifier(text: &str) -> bool {
    !text.is_empty() && lexer::identifier_length(text) == text.len()
}

fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::error("Nesting too deep", format!("The limit is {MAX_NESTING} levels.")).at(span)
}
