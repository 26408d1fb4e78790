//! Parses expressions.

use hectare_value::{Number, Str, Value};

use super::cursor::{LineBreaks, Parsed, Parser};
use super::lexer::{Tok, Token};
use crate::expr::{Access, Call, For, Kind, Operator};
use crate::{Expr, Traversal, TraversalStep};

impl Parser<'_> {
    pub fn lone_expression(&mut self) -> Parsed<Expr> {
        self.line_breaks = LineBreaks::Skip;
        let expr = self.expression()?;
        self.expect(Tok::End, "Extra characters after expression", "the end of the expression")?;
        Ok(expr)
    }

    pub fn expression(&mut self) -> Parsed<Expr> {
        let condition = self.operations(0)?;
        match self.eat(Tok::Question) {
            Some(_) => self.nested(self.line_breaks, |parser| parser.branches(condition)),
            None => Ok(condition),
        }
    }

    fn branches(&mut self, condition: Expr) -> Parsed<Expr> {
        let yes = self.expression()?;
        self.expect(Tok::Colon, "Missing false expression in conditional", "`:` and the result for false")?;
        let no = self.expression()?;
        let span = condition.span().to(no.span());
        Ok(Expr::new(Kind::Conditional(condition, yes, no), span))
    }

    /// An operand and the operators after it that bind at least as tightly as `weakest`.
    fn operations(&mut self, weakest: u8) -> Parsed<Expr> {
        let first = self.operand()?;
        let mut span = first.span();
        let mut rest = Vec::new();
        while let Some((operator, strength)) = operator(self.peek().kind).filter(|found| found.1 >= weakest) {
            self.advance();
            let operand = self.nested(self.line_breaks, |parser| parser.operations(strength + 1))?;
            span = span.to(operand.span());
            rest.push((operator, operand));
        }
        Ok(if rest.is_empty() { first } else { Expr::new(Kind::Operations(first, rest.into()), span) })
    }

    fn operand(&mut self) -> Parsed<Expr> {
        let first = self.peek();
        let term = match first.kind {
            Tok::Minus | Tok::Bang => return self.unary(),
            Tok::Name => self.word(),
            Tok::Number => self.number(),
            Tok::OpenQuote | Tok::OpenHeredoc => self.string(),
            Tok::OpenParen | Tok::OpenBracket | Tok::OpenBrace => self.bracketed(),
            _ => Err(self.unexpected("Invalid expression", "the start of an expression")),
        }?;
        match self.peek().kind {
            Tok::Dot | Tok::OpenBracket => Ok(with_accesses(term, self.accesses()?)),
            _ => Ok(term),
        }
    }

    fn unary(&mut self) -> Parsed<Expr> {
        let sign = self.advance();
        let operand = self.nested(self.line_breaks, Self::operand)?;
        let kind = if sign.kind == Tok::Minus { Kind::Negate(operand) } else { Kind::Not(operand) };
        Ok(Expr::new(kind, self.span_from(sign)))
    }

    fn word(&mut self) -> Parsed<Expr> {
        let word = self.advance();
        let span = self.span(word);
        let kind = match (self.text(word), self.peek().kind) {
            (_, Tok::OpenParen | Tok::DoubleColon) => return self.call(word),
            ("true", _) => Kind::Literal(Value::from(true)),
            ("false", _) => Kind::Literal(Value::from(false)),
            ("null", _) => Kind::Literal(Value::null()),
            (root, _) => Kind::Reference(Traversal { root: Str::new(root), steps: Vec::new(), span }, Box::default()),
        };
        Ok(Expr::new(kind, span))
    }

    fn number(&mut self) -> Parsed<Expr> {
        let token = self.advance();
        match Number::parse(self.text(token)) {
            Ok(number) => Ok(Expr::literal(Value::from(number), self.span(token))),
            Err(_) => Err(self.error(token, "Invalid number literal", "This is malformed or out of range.")),
        }
    }

    fn bracketed(&mut self) -> Parsed<Expr> {
        let open = self.advance();
        let is_for = self.is_word(self.peek_past_line_breaks(), "for");
        let kind = match open.kind {
            Tok::OpenParen => self.nested(LineBreaks::Skip, |parser| parser.group(open)),
            _ if is_for => self.nested(LineBreaks::Skip, |parser| parser.for_expression(open)),
            Tok::OpenBracket => self.nested(LineBreaks::Skip, |parser| parser.tuple(open)),
            _ => self.nested(LineBreaks::Count, |parser| parser.object(open)),
        }?;
        Ok(Expr::new(kind, self.span_from(open)))
    }

    fn group(&mut self, open: Token) -> Parsed<Kind> {
        let inner = self.expression()?;
        self.close(open, Tok::CloseParen, "Unbalanced parentheses", "`)`")?;
        Ok(Kind::Group(inner))
    }

    fn tuple(&mut self, open: Token) -> Parsed<Kind> {
        let items = self.separated(Tok::CloseBracket)?;
        self.close(open, Tok::CloseBracket, "Missing item separator", "a comma or `]`")?;
        Ok(Kind::Tuple(items.into()))
    }

    /// Expressions between commas; the last comma is optional.
    fn separated(&mut self, close: Tok) -> Parsed<Vec<Expr>> {
        let mut items = Vec::new();
        while ![close, Tok::End].contains(&self.peek().kind) {
            items.push(self.expression()?);
            if self.eat(Tok::Comma).is_none() {
                break;
            }
        }
        Ok(items)
    }

    fn object(&mut self, open: Token) -> Parsed<Kind> {
        let mut pairs = Vec::new();
        loop {
            while self.eat(Tok::Newline).is_some() {}
            if matches!(self.peek().kind, Tok::CloseBrace | Tok::End) {
                break;
            }
            pairs.push((self.object_key()?, self.expression()?));
            if self.eat(Tok::Comma).or_else(|| self.eat(Tok::Newline)).is_none() {
                break;
            }
        }
        self.close(open, Tok::CloseBrace, "Missing attribute separator", "a line break, a comma or `}`")?;
        Ok(Kind::Object(pairs.into()))
    }

    /// A key with its `=` or `:`.
    fn object_key(&mut self) -> Parsed<Expr> {
        let start = self.at;
        let first = self.advance();
        let key = if first.kind == Tok::Name && matches!(self.peek().kind, Tok::Assign | Tok::Colon) {
            Expr::new(Kind::Name(Str::new(self.text(first))), self.span(first))
        } else {
            self.at = start;
            self.expression()?
        };
        if self.eat(Tok::Colon).is_none() {
            self.expect(Tok::Assign, "Missing key/value separator", "`=` and a value after the key")?;
        }
        Ok(key)
    }

    fn for_expression(&mut self, open: Token) -> Parsed<Kind> {
        const INVALID: &str = "Invalid 'for' expression";
        self.advance();
        let (key_name, value_name, collection) = self.for_clause()?;
        self.expect(Tok::Colon, INVALID, "`:` after the collection")?;
        let mut key = None;
        let mut value = self.expression()?;
        let mut grouped = false;
        let mut close = Tok::CloseBracket;
        if open.kind == Tok::OpenBrace {
            self.expect(Tok::Arrow, INVALID, "`=>`: in braces, the result is `key => value`")?;
            key = Some(std::mem::replace(&mut value, self.expression()?));
            (grouped, close) = (self.eat(Tok::Ellipsis).is_some(), Tok::CloseBrace);
        }
        let condition = self.eat_word("if").map(|_| self.expression()).transpose()?;
        self.close(open, close, INVALID, "`if` or the closing bracket")?;
        Ok(Kind::For(Box::new(For { key_name, value_name, collection, key, value, grouped, condition })))
    }

    /// `key, value in collection`, after the word `for`.
    pub fn for_clause(&mut self) -> Parsed<(Option<Str>, Str, Expr)> {
        const INVALID: &str = "Invalid 'for' expression";
        let mut key = None;
        let mut value = self.expect(Tok::Name, INVALID, "a name after `for`")?;
        if self.eat(Tok::Comma).is_some() {
            key = Some(Str::new(self.text(value)));
            value = self.expect(Tok::Name, INVALID, "a second name after the comma")?;
        }
        self.eat_word("in").ok_or_else(|| self.unexpected(INVALID, "`in` after the names"))?;
        Ok((key, Str::new(self.text(value)), self.expression()?))
    }

    fn call(&mut self, first: Token) -> Parsed<Expr> {
        let mut words = vec![self.text(first)];
        while self.eat(Tok::DoubleColon).is_some() {
            let word = self.expect(Tok::Name, "Missing function name", "a name after `::`")?;
            words.push(self.text(word));
        }
        let name_span = self.span_from(first);
        let (provider, name) = match words[..] {
            [name] | ["core", name] => (None, Str::new(name)),
            ["provider", provider, name] => (Some(Str::new(provider)), Str::new(name)),
            ["provider", provider, alias, name] => (Some(Str::new(format!("{provider}.{alias}"))), Str::new(name)),
            _ => (None, Str::new(words.join("::"))),
        };
        let open = self.expect(Tok::OpenParen, "Missing open parenthesis", "`(` after the function's name")?;
        let (args, expands) = self.nested(LineBreaks::Skip, |parser| parser.arguments(open))?;
        let call = Call { provider, name, name_span, args: args.into(), expands };
        Ok(Expr::new(Kind::Call(Box::new(call)), self.span_from(first)))
    }

    fn arguments(&mut self, open: Token) -> Parsed<(Vec<Expr>, bool)> {
        let args = self.separated(Tok::CloseParen)?;
        let expands = self.eat(Tok::Ellipsis).is_some();
        let expected = if expands { "`)`: only the last argument can be expanded" } else { "a comma or `)`" };
        self.close(open, Tok::CloseParen, "Missing argument separator", expected)?;
        Ok((args, expands))
    }

    fn accesses(&mut self) -> Parsed<Vec<Access>> {
        let mut accesses = Vec::new();
        while let Tok::Dot | Tok::OpenBracket = self.peek().kind {
            let first = self.advance();
            accesses.push(match first.kind {
                Tok::OpenBracket => self.index(first)?,
                _ if self.eat(Tok::Star).is_some() => self.attribute_splat(first)?,
                _ => self.dotted(first)?,
            });
        }
        Ok(accesses)
    }

    /// `[key]`, or `[*]` with all the steps after it.
    fn index(&mut self, open: Token) -> Parsed<Access> {
        let is_splat = self.eat(Tok::Star).is_some();
        let key = self.nested(LineBreaks::Skip, |parser| {
            let key = if is_splat { None } else { Some(parser.expression()?) };
            parser.close(open, Tok::CloseBracket, "Missing close bracket on index", "`]`")?;
            Ok(key)
        })?;
        Ok(match key {
            Some(key) => Access::Index(key, self.span_from(open)),
            None => Access::Splat(self.nested(self.line_breaks, Self::accesses)?.into(), self.span_from(open)),
        })
    }

    /// The older `.*`, which takes only the dotted steps after it.
    fn attribute_splat(&mut self, first: Token) -> Parsed<Access> {
        let mut each = Vec::new();
        while let Some(dot) = self.eat(Tok::Dot) {
            each.push(self.dotted(dot)?);
        }
        Ok(Access::Splat(each.into(), self.span_from(first)))
    }

    fn dotted(&mut self, dot: Token) -> Parsed<Access> {
        let token = self.peek();
        if token.kind != Tok::Number {
            self.expect(Tok::Name, "Invalid attribute name", "an attribute's name after the dot")?;
            return Ok(Access::Attr(Str::new(self.text(token)), self.span_from(dot)));
        }
        if self.text(token).contains('.') {
            let detail = "Two indexes cannot follow each other after dots; write them in brackets.";
            return Err(self.error(token, "Invalid legacy index syntax", detail));
        }
        Ok(Access::Index(self.number()?, self.span_from(dot)))
    }
}

/// The static steps straight after a name become part of its reference.
fn with_accesses(mut term: Expr, accesses: Vec<Access>) -> Expr {
    let mut accesses = accesses.into_iter().peekable();
    if let Kind::Reference(root, _) = term.kind() {
        let mut traversal = root.clone();
        let mut places = Vec::new();
        while let Some(step) = accesses.peek().and_then(static_step) {
            traversal.steps.push(step);
            places.extend(accesses.next().map(|access| access.span()));
        }
        traversal.span = places.last().map_or(root.span, |last| root.span.to(*last));
        let span = traversal.span;
        term = Expr::new(Kind::Reference(traversal, places.into()), span);
    }
    let accesses: Box<[Access]> = accesses.collect();
    match accesses.last().map(|last| term.span().to(last.span())) {
        Some(span) => Expr::new(Kind::Access(term, accesses), span),
        None => term,
    }
}

fn static_step(access: &Access) -> Option<TraversalStep> {
    match access {
        Access::Attr(name, _) => Some(TraversalStep::Attr(name.clone())),
        Access::Index(key, _) if let Kind::Literal(key) = key.kind() => Some(TraversalStep::Index(key.clone())),
        _ => None,
    }
}

impl Access {
    fn span(&self) -> crate::Span {
        let (Access::Attr(_, span) | Access::Index(_, span) | Access::Splat(_, span)) = self;
        *span
    }
}

/// A binary operator and how tightly it binds.
fn operator(kind: Tok) -> Option<(Operator, u8)> {
    Some(match kind {
        Tok::Or => (Operator::Or, 0),
        Tok::And => (Operator::And, 1),
        Tok::Equal => (Operator::Equal, 2),
        Tok::NotEqual => (Operator::NotEqual, 2),
        Tok::Less => (Operator::Less, 3),
        Tok::LessOrEqual => (Operator::LessOrEqual, 3),
        Tok::Greater => (Operator::Greater, 3),
        Tok::GreaterOrEqual => (Operator::GreaterOrEqual, 3),
        Tok::Plus => (Operator::Add, 4),
        Tok::Minus => (Operator::Subtract, 4),
        Tok::Star => (Operator::Multiply, 5),
        Tok::Slash => (Operator::Divide, 5),
        Tok::Percent => (Operator::Modulo, 5),
        _ => return None,
    })
}
