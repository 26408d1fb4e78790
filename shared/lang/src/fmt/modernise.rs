//! Rewrites older forms: bare labels, quoted and incomplete types, and strings that are one interpolation.

use std::borrow::Cow;
use std::ops::Range;

use super::Word;
use crate::body::Item;
use crate::expr::Kind;
use crate::syntax::lexer::{Tok, Token};
use crate::{Block, Body, Expr, Span};

/// The tokens of a file, with the rewriting done.
pub(super) fn words<'a>(text: &'a str, tokens: &[Token], body: &Body) -> Vec<Word<'a>> {
    let mut rewriter = Rewriter { text, tokens, copied: 0, words: Vec::with_capacity(tokens.len()) };
    for item in body.items.iter() {
        match item {
            Item::Block(block) if block.kind == "variable" => rewriter.variable(block),
            _ => rewriter.item(item),
        }
    }
    rewriter.copy(rewriter.copied..tokens.len() - 1);
    rewriter.words
}

struct Rewriter<'a, 't> {
    text: &'a str,
    tokens: &'t [Token],
    /// The tokens before this one are dealt with.
    copied: usize,
    words: Vec<Word<'a>>,
}

impl<'a> Rewriter<'a, '_> {
    fn item(&mut self, item: &Item) {
        match item {
            Item::Attribute(attribute) | Item::Property(attribute) => self.unwrap_interpolation(&attribute.expr),
            Item::Block(block) => {
                self.quote_labels(block);
                block.body.items.iter().for_each(|item| self.item(item));
            }
        }
    }

    fn variable(&mut self, block: &Block) {
        self.quote_labels(block);
        for item in block.body.items.iter() {
            match item {
                Item::Attribute(attribute) if attribute.name == "type" => self.complete_type(attribute.expr.span()),
                _ => self.item(item),
            }
        }
    }

    fn quote_labels(&mut self, block: &Block) {
        let Some(last) = block.labels.last() else { return };
        self.take_out(Span { start: block.header.start + block.kind.len() as u32, ..last.span });
        for label in &block.labels {
            self.push(Tok::OpenQuote, "\"");
            self.push(Tok::QuotedText, escaped(&label.text));
            self.push(Tok::CloseQuote, "\"");
        }
    }

    fn complete_type(&mut self, span: Span) {
        let modern = match &self.text[span.start as usize..span.end as usize] {
            "list" => "list(any)",
            "map" => "map(any)",
            "set" => "set(any)",
            "\"string\"" => "string",
            "\"list\"" => "list(string)",
            "\"map\"" => "map(string)",
            _ => return,
        };
        self.take_out(span);
        self.push(Tok::Name, modern);
    }

    fn unwrap_interpolation(&mut self, expr: &Expr) {
        if !matches!(expr.kind(), Kind::Group(_)) || self.text.as_bytes()[expr.span().start as usize] != b'"' {
            return;
        }
        let string = self.range(expr.span());
        let mut inner = string.start + 2..string.end - 2;
        while self.tokens[inner.start].kind == Tok::Newline {
            inner.start += 1;
        }
        while self.tokens[inner.end - 1].kind == Tok::Newline {
            inner.end -= 1;
        }
        let tokens = &self.tokens[inner.clone()];
        let has = |kind: Tok| tokens.iter().any(|token| token.kind == kind);
        let in_parentheses = tokens[0].kind == Tok::OpenParen && tokens[tokens.len() - 1].kind == Tok::CloseParen;
        let needs_parentheses = (has(Tok::Newline) || has(Tok::LineComment)) && !in_parentheses;
        // A heredoc's closing marker needs the line break that unwrapping would remove.
        if has(Tok::OpenHeredoc) {
            return;
        }
        self.take_out(expr.span());
        if needs_parentheses {
            self.push(Tok::OpenParen, "(");
        }
        self.copy(inner);
        if needs_parentheses {
            self.push(Tok::CloseParen, ")");
        }
    }

    /// Copies the tokens before `span`, and leaves out those in it.
    fn take_out(&mut self, span: Span) {
        let range = self.range(span);
        self.copy(self.copied..range.start);
        self.copied = range.end;
    }

    fn range(&self, span: Span) -> Range<usize> {
        let index = |offset: u32| self.tokens.partition_point(|token| token.start < offset);
        index(span.start)..index(span.end)
    }

    fn copy(&mut self, range: Range<usize>) {
        let text = self.text;
        self.words
            .extend(self.tokens[range].iter().map(|token| Word { kind: token.kind, text: token.text(text).into() }));
    }

    fn push(&mut self, kind: Tok, text: impl Into<Cow<'a, str>>) {
        self.words.push(Word { kind, text: text.into() });
    }
}

fn escaped(label: &str) -> String {
    let mut text = String::new();
    for character in label.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => text.extend(character.escape_default()),
            _ if character.is_control() => text.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => text.push(character),
        }
    }
    text.replace("${", "$${").replace("%{", "%%{")
}
