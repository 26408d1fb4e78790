//! Parses arguments and blocks, going on after a mistake with the next one.

use hectare_value::Str;
use rustc_hash::FxHashSet;

use super::cursor::{LineBreaks, Parsed, Parser};
use super::lexer::{Tok, Token};
use crate::body::Item;
use crate::reader::duplicate_argument;
use crate::{Attribute, Block, Body, Label, Span};

/// A file with more mistakes than this is no configuration, and is read no further.
const MAX_MISTAKES: usize = 100;

impl Parser<'_> {
    pub fn file(&mut self) -> Body {
        let span = Span { start: 0, end: 0, ..self.span(self.peek()) };
        Body::new(self.items(Tok::End), span)
    }

    /// The items up to `end`, which is left unread.
    fn items(&mut self, end: Tok) -> Vec<Item> {
        let mut items = Vec::new();
        let mut names = FxHashSet::default();
        loop {
            while self.eat(Tok::Newline).is_some() {}
            if self.diagnostics.len() >= MAX_MISTAKES {
                self.at = self.tokens.len() - 1;
            }
            if [end, Tok::End].contains(&self.peek().kind) {
                return items;
            }
            let start = self.at;
            match self.item() {
                Ok(Item::Attribute(attribute)) if !names.insert(attribute.name.clone()) => {
                    self.diagnostics.push(duplicate_argument(&attribute));
                }
                Ok(item) => items.push(item),
                Err(error) => {
                    self.diagnostics.push(*error);
                    self.skip_item(start, end);
                }
            }
        }
    }

    fn item(&mut self) -> Parsed<Item> {
        let name = self.expect(Tok::Name, "Argument or block definition required", "an unquoted name")?;
        let (item, summary) = match self.peek().kind {
            Tok::Assign => (Item::Attribute(self.attribute(name)?), "Missing newline after argument"),
            Tok::OpenQuote | Tok::OpenBrace | Tok::Name => {
                (Item::Block(self.block(name)?), "Missing newline after block definition")
            }
            _ => {
                let detail = "A name is followed by `=` and a value, or by a block in braces.";
                return Err(self.error(name, "Argument or block definition required", detail));
            }
        };
        match self.peek().kind {
            Tok::Newline | Tok::End => Ok(item),
            Tok::Comma => Err(self.unexpected(summary, "a line break: arguments are not separated by commas")),
            _ => Err(self.unexpected(summary, "a line break")),
        }
    }

    fn attribute(&mut self, name: Token) -> Parsed<Attribute> {
        self.expect(Tok::Assign, "Argument definition required", "`=`: a block on one line holds one argument")?;
        Ok(Attribute { name: Str::new(self.text(name)), name_span: self.span(name), expr: self.expression()? })
    }

    fn block(&mut self, kind: Token) -> Parsed<Block> {
        let mut labels = Vec::new();
        while let Tok::OpenQuote | Tok::Name = self.peek().kind {
            labels.push(self.label()?);
        }
        let header = self.span_from(kind);
        let open = self.expect(Tok::OpenBrace, "Invalid block definition", "`{` on the same line as the header")?;
        let items = self.nested(LineBreaks::Count, |parser| parser.block_items(open))?;
        Ok(Block { kind: Str::new(self.text(kind)), labels, header, body: Body::new(items, self.span(open)) })
    }

    fn block_items(&mut self, open: Token) -> Parsed<Vec<Item>> {
        let items = match self.peek().kind {
            Tok::Newline | Tok::End | Tok::CloseBrace => self.items(Tok::CloseBrace),
            _ => {
                let name = self.expect(Tok::Name, "Argument or block definition required", "an unquoted name")?;
                vec![Item::Attribute(self.attribute(name)?)]
            }
        };
        match self.peek().kind {
            // An earlier mistake has most likely swallowed the brace.
            Tok::End if !self.diagnostics.is_empty() => return Ok(items),
            Tok::End => return Err(self.error(open, "Unclosed configuration block", "This `{` is never closed.")),
            _ => {}
        }
        let expected = "`}`: a block that starts on one line holds one argument and ends on that line";
        self.expect(Tok::CloseBrace, "Invalid single-argument block definition", expected)?;
        Ok(items)
    }

    fn label(&mut self) -> Parsed<Label> {
        let first = self.advance();
        if first.kind == Tok::Name {
            return Ok(Label { text: Str::new(self.text(first)), span: self.span(first) });
        }
        let text = match self.eat(Tok::QuotedText) {
            Some(token) => Str::new(self.unescape(token)?),
            None => Str::default(),
        };
        self.expect(Tok::CloseQuote, "Invalid string literal", "the closing quote: a label is plain text")?;
        Ok(Label { text, span: self.span_from(first) })
    }

    /// Moves past the broken item that began at `start`: to the first line break outside its brackets.
    fn skip_item(&mut self, start: usize, end: Tok) {
        let failed_at = self.at;
        let mut braces = 0;
        let mut others = 0;
        for (index, token) in self.tokens.iter().enumerate().skip(start) {
            self.at = index;
            match token.kind {
                Tok::CloseBrace if braces == 0 && end == Tok::CloseBrace && index >= failed_at => return,
                Tok::OpenBrace => braces += 1,
                Tok::CloseBrace => braces = (braces - 1).max(0),
                kind if kind.ends_line() && braces == 0 && others == 0 && index >= failed_at => return,
                kind => others = (others + kind.depth_change()).max(0),
            }
        }
    }
}
