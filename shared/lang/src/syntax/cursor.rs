//! The parser's position in the tokens: looking ahead, line breaks, nesting and errors.

use super::lexer::{Start, Tok, Token, tokenize};
use super::{MAX_NESTING, too_deep};
use crate::{Diagnostic, Diagnostics, FileId, Span};

pub(super) type Parsed<T> = Result<T, Box<Diagnostic>>;

pub(super) struct Parser<'a> {
    text: &'a str,
    origin: Origin,
    pub tokens: Vec<Token>,
    /// The next token, which may be one to skip.
    pub at: usize,
    pub line_breaks: LineBreaks,
    pub depth: usize,
    pub diagnostics: Diagnostics,
}

#[derive(Clone, Copy)]
pub(super) enum Origin {
    File(FileId),
    /// The decoded content of a string, whose offsets mean nothing in the file.
    String(Span),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LineBreaks {
    Count,
    Skip,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, origin: Origin, start: Start) -> Self {
        let tokens = tokenize(text, start);
        let diagnostics = Diagnostics::default();
        Parser { text, origin, tokens, at: 0, line_breaks: LineBreaks::Count, depth: 0, diagnostics }
    }

    /// The next token that counts. A line comment reads as a line break.
    pub fn peek(&self) -> Token {
        let token = self.tokens[self.next_index(self.line_breaks)];
        if token.kind.ends_line() { Token { kind: Tok::Newline, ..token } } else { token }
    }

    pub fn peek_past_line_breaks(&self) -> Token {
        self.tokens[self.next_index(LineBreaks::Skip)]
    }

    pub fn advance(&mut self) -> Token {
        let token = self.peek();
        self.at = self.next_index(self.line_breaks) + usize::from(token.kind != Tok::End);
        token
    }

    pub fn eat(&mut self, kind: Tok) -> Option<Token> {
        (self.peek().kind == kind).then(|| self.advance())
    }

    pub fn eat_word(&mut self, word: &str) -> Option<Token> {
        self.is_word(self.peek(), word).then(|| self.advance())
    }

    pub fn is_word(&self, token: Token, word: &str) -> bool {
        token.kind == Tok::Name && self.text(token) == word
    }

    pub fn expect(&mut self, kind: Tok, summary: &str, expected: &str) -> Parsed<Token> {
        self.eat(kind).ok_or_else(|| self.unexpected(summary, expected))
    }

    /// Expects the token that closes `open`. At the end of the text, the mistake is reported at `open`.
    pub fn close(&mut self, open: Token, kind: Tok, summary: &str, expected: &str) -> Parsed<Token> {
        if self.peek().kind == Tok::End {
            let detail = format!("This `{}` is never closed.", self.text(open).trim_end());
            return Err(self.error(open, "Unclosed bracket", detail));
        }
        self.expect(kind, summary, expected)
    }

    /// Parses one level deeper, with that level's rule for line breaks.
    pub fn nested<T>(&mut self, line_breaks: LineBreaks, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_NESTING {
            return Err(too_deep(self.span(self.peek())).into());
        }
        let outer = std::mem::replace(&mut self.line_breaks, line_breaks);
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        self.line_breaks = outer;
        parsed
    }

    /// Refuses the next token. It is not quoted, since it may be part of a secret.
    pub fn unexpected(&self, summary: &str, expected: &str) -> Box<Diagnostic> {
        let token = self.peek();
        match token.kind {
            Tok::Invalid => Box::new(invalid_character(self.text(token)).at(self.span(token))),
            Tok::UnclosedComment => {
                self.error(Token { end: token.start + 2, ..token }, "Unclosed comment", "This `/*` has no `*/`.")
            }
            _ if self.text[token.start as usize..].starts_with("<<") => self.error(
                token,
                summary,
                "A heredoc opens with `<<WORD` or `<<-WORD`, and not even a space may follow.",
            ),
            Tok::End => self.error(token, summary, format!("Expected {expected}, but the text ends here.")),
            Tok::Newline => {
                let detail = format!("Expected {expected}, but the line ends here.");
                self.error(Token { end: token.start, ..token }, summary, detail)
            }
            _ => self.error(token, summary, format!("Expected {expected}.")),
        }
    }

    pub fn error(&self, token: Token, summary: &str, detail: impl Into<String>) -> Box<Diagnostic> {
        Box::new(Diagnostic::error(summary, detail).at(self.span(token)))
    }

    pub fn text(&self, token: Token) -> &'a str {
        token.text(self.text)
    }

    pub fn span(&self, token: Token) -> Span {
        match self.origin {
            Origin::File(file) => Span { file, start: token.start, end: token.end },
            Origin::String(span) => span,
        }
    }

    /// From `first` to the last token read.
    pub fn span_from(&self, first: Token) -> Span {
        self.span(Token { end: self.tokens[self.at.saturating_sub(1)].end, ..first })
    }

    fn next_index(&self, line_breaks: LineBreaks) -> usize {
        let skipped = |kind: Tok| kind == Tok::BlockComment || (line_breaks == LineBreaks::Skip && kind.ends_line());
        self.at + self.tokens[self.at..].iter().take_while(|token| skipped(token.kind)).count()
    }
}

fn invalid_character(character: &str) -> Diagnostic {
    let error = Diagnostic::error("Invalid character", format!("{character:?} is not part of the language."));
    match character {
        "'" | "`" | "“" | "”" | "‘" | "’" => error.hint("strings are written in straight double quotes"),
        ";" => error.hint("end an argument with a line break, and separate items with commas"),
        "&" | "|" => error.hint("the logical operators are `&&` and `||`"),
        "$" => error.hint("outside a string, write a reference without `${ }`"),
        "\r" => error.hint("save the file with LF or CRLF line ends"),
        "\0" => error.hint("the file may be UTF-16; save it as UTF-8"),
        _ => error,
    }
}

impl From<Box<Diagnostic>> for Diagnostics {
    fn from(diagnostic: Box<Diagnostic>) -> Self {
        (*diagnostic).into()
    }
}
