//! Parses quoted strings, heredocs and template files: first into flat pieces, whose white space is then trimmed,
//! and last into nested directives.

use std::borrow::Cow;

use hectare_value::{Str, Value};

use super::cursor::{LineBreaks, Parsed, Parser};
use super::lexer::{Tok, Token};
use crate::expr::{For, Kind};
use crate::{Diagnostic, Expr, Span};

enum Piece<'a> {
    Text(Cow<'a, str>),
    Interpolation(Expr),
    If(Expr),
    For(Option<Str>, Str, Expr),
    /// `else`, `endif` or `endfor`.
    Closing(&'a str),
}

type Pieces<'a> = Vec<(Piece<'a>, Span)>;
type Remaining<'a> = std::iter::Peekable<std::vec::IntoIter<(Piece<'a>, Span)>>;

impl<'a> Parser<'a> {
    pub fn bare_template(&mut self) -> Parsed<Expr> {
        let first = self.peek();
        let pieces = self.pieces()?;
        self.template(pieces, self.span_from(first))
    }

    /// A quoted string or a heredoc.
    pub fn string(&mut self) -> Parsed<Expr> {
        let open = self.advance();
        if let [text, close, ..] = self.tokens[self.at..]
            && (text.kind, close.kind) == (Tok::QuotedText, Tok::CloseQuote)
        {
            self.at += 2;
            return Ok(Expr::literal(Value::from(&*self.unescape(text)?), self.span_from(open)));
        }
        let mut pieces = self.pieces()?;
        let close = self.advance();
        if !matches!(close.kind, Tok::CloseQuote | Tok::CloseHeredoc) {
            return Err(self.unterminated(open, close));
        }
        if self.text(open).starts_with("<<-") {
            remove_indentation(&mut pieces);
        }
        self.template(pieces, self.span_from(open))
    }

    fn unterminated(&self, open: Token, instead: Token) -> Box<Diagnostic> {
        if open.kind == Tok::OpenHeredoc {
            let marker = self.text(open).trim_end().trim_start_matches(['<', '-']);
            let detail = format!("The heredoc that starts with `<<{marker}` has no line that holds only {marker}.");
            return self.error(instead, "Unterminated template string", detail);
        }
        let detail = "A quoted string ends on the line where it starts. For several lines, use \\n or a heredoc.";
        self.error(instead, "Unterminated template string", detail)
    }

    fn pieces(&mut self) -> Parsed<Pieces<'a>> {
        let mut pieces = Vec::new();
        loop {
            let token = self.tokens[self.at];
            let before = self.tokens[self.at.saturating_sub(1)];
            let piece = match token.kind {
                Tok::QuotedText | Tok::RawText => {
                    self.at += 1;
                    let mut text = self.unescape(token)?;
                    if before.kind == Tok::CloseSequence && self.text(before) == "~}" {
                        text = Cow::Owned(text.trim_start().to_owned());
                    }
                    Piece::Text(text)
                }
                Tok::OpenInterpolation | Tok::OpenDirective => {
                    if let (true, Some((Piece::Text(text), _))) = (self.text(token).ends_with('~'), pieces.last_mut()) {
                        *text = Cow::Owned(text.trim_end().to_owned());
                    }
                    self.nested(LineBreaks::Skip, Self::sequence)?
                }
                _ => return Ok(pieces),
            };
            pieces.push((piece, self.span_from(token)));
        }
    }

    /// `${ ... }` or `%{ ... }`.
    fn sequence(&mut self) -> Parsed<Piece<'a>> {
        let open = self.advance();
        let piece = match open.kind {
            Tok::OpenInterpolation => Piece::Interpolation(self.expression()?),
            _ => self.directive()?,
        };
        let expected = "`}` (to keep such text as it is, begin it with `$${` or `%%{`)";
        self.close(open, Tok::CloseSequence, "Extra characters in template sequence", expected)?;
        Ok(piece)
    }

    fn directive(&mut self) -> Parsed<Piece<'a>> {
        const INVALID: &str = "Invalid template directive";
        let word = self.expect(Tok::Name, INVALID, "`if`, `else`, `endif`, `for` or `endfor`")?;
        match self.text(word) {
            "if" => self.expression().map(Piece::If),
            "for" => self.for_clause().map(|(key, value, collection)| Piece::For(key, value, collection)),
            closing @ ("else" | "endif" | "endfor") => Ok(Piece::Closing(closing)),
            _ => Err(self.error(word, INVALID, "Expected `if`, `else`, `endif`, `for` or `endfor`.")),
        }
    }

    fn template(&mut self, pieces: Pieces<'a>, span: Span) -> Parsed<Expr> {
        if let [(Piece::Interpolation(only), _)] = &pieces[..] {
            return Ok(Expr::new(Kind::Group(only.clone()), span));
        }
        let mut pieces = pieces.into_iter().peekable();
        let template = self.parts(&mut pieces, span)?;
        pieces.next().map_or(Ok(template), |(_, stray)| Err(unbalanced(stray, "This closes no open directive.")))
    }

    /// The pieces up to the next closing directive, as one string.
    fn parts(&mut self, pieces: &mut Remaining<'a>, span: Span) -> Parsed<Expr> {
        let mut parts = Vec::new();
        let mut text = String::new();
        while let Some((piece, at)) = pieces.next_if(|(piece, _)| !matches!(piece, Piece::Closing(_))) {
            let part = match piece {
                Piece::Text(more) => {
                    text.push_str(&more);
                    continue;
                }
                Piece::Interpolation(expr) => expr,
                opening => self.nested(self.line_breaks, |parser| parser.directive_body(opening, at, pieces))?,
            };
            if !text.is_empty() {
                parts.push(Expr::literal(Value::from(std::mem::take(&mut text)), span));
            }
            parts.push(part);
        }
        if parts.is_empty() {
            return Ok(Expr::literal(Value::from(text), span));
        }
        if !text.is_empty() {
            parts.push(Expr::literal(Value::from(text), span));
        }
        Ok(Expr::new(Kind::Template(parts.into()), span))
    }

    fn directive_body(&mut self, opening: Piece<'a>, span: Span, pieces: &mut Remaining<'a>) -> Parsed<Expr> {
        let body = self.parts(pieces, span)?;
        let (kind, closing) = match opening {
            Piece::If(condition) => {
                let otherwise = match pieces.next_if(|(piece, _)| matches!(piece, Piece::Closing("else"))) {
                    Some(_) => self.parts(pieces, span)?,
                    None => Expr::literal(Value::from(""), span),
                };
                (Kind::Conditional(condition, body, otherwise), "endif")
            }
            Piece::For(key_name, value_name, collection) => {
                let each =
                    For { key_name, value_name, collection, key: None, value: body, grouped: false, condition: None };
                (Kind::Join(Expr::new(Kind::For(Box::new(each)), span)), "endfor")
            }
            _ => return Ok(body),
        };
        match pieces.next() {
            Some((Piece::Closing(found), end)) if found == closing => Ok(Expr::new(kind, span.to(end))),
            Some((_, other)) => Err(unbalanced(other, &format!("Expected `%{{ {closing} }}` first."))),
            None => {
                let end = self.span(self.tokens[self.at - 1]);
                Err(unbalanced(
                    end,
                    &format!("The template ends while a directive still lacks its `%{{ {closing} }}`."),
                ))
            }
        }
    }

    /// A text token's meaning: `$${` and `%%{` lose a character, and in quotes backslashes escape.
    pub fn unescape(&self, token: Token) -> Parsed<Cow<'a, str>> {
        let mut rest = self.text(token);
        let quoted = token.kind == Tok::QuotedText;
        if !(rest.contains('{') || quoted && rest.contains('\\')) {
            return Ok(Cow::Borrowed(rest));
        }
        let mut text = String::with_capacity(rest.len());
        while let Some(next) = rest.chars().next() {
            let (character, length) = match next {
                '$' | '%' if rest.starts_with("$${") || rest.starts_with("%%{") => (next, 2),
                '\\' if quoted => escape(rest).ok_or_else(|| {
                    let detail = r#"The escapes are \n, \r, \t, \", \\, \uNNNN and \UNNNNNNNN."#;
                    self.error(token, "Invalid escape sequence", detail)
                })?,
                _ => (next, next.len_utf8()),
            };
            text.push(character);
            rest = &rest[length..];
        }
        Ok(Cow::Owned(text))
    }
}

/// The character that the backslash at the start stands for, and the escape's length.
fn escape(text: &str) -> Option<(char, usize)> {
    let length = match text.as_bytes().get(1)? {
        b'n' => return Some(('\n', 2)),
        b'r' => return Some(('\r', 2)),
        b't' => return Some(('\t', 2)),
        b'"' => return Some(('"', 2)),
        b'\\' => return Some(('\\', 2)),
        b'u' => 6,
        b'U' => 10,
        _ => return None,
    };
    let digits = text.get(2..length).filter(|digits| !digits.starts_with('+'))?;
    Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, length))
}

/// Removes the indentation that all lines share. Blank lines neither count nor change; a line that begins with a
/// sequence has none. This comes after `~` has done its trimming, so a line whose break was trimmed is no line.
fn remove_indentation(pieces: &mut Pieces) {
    let mut indented = Vec::new();
    let mut shared = usize::MAX;
    let mut starts_line = true;
    for (piece, _) in pieces {
        let Piece::Text(text) = piece else {
            if std::mem::take(&mut starts_line) {
                return;
            }
            continue;
        };
        let ends_line = text.ends_with('\n');
        if std::mem::replace(&mut starts_line, ends_line) && !(ends_line && text.trim_start().is_empty()) {
            shared = shared.min(text.chars().take_while(|character| character.is_whitespace()).count());
            indented.push(text);
        }
    }
    for text in indented {
        *text = Cow::Owned(text.chars().skip(shared).collect());
    }
}

fn unbalanced(span: Span, detail: &str) -> Box<Diagnostic> {
    Box::new(Diagnostic::error("Unbalanced template directive", detail).at(span))
}
