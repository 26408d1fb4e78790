//! Splits native syntax into tokens. It never fails: what it cannot read becomes a token that the parser refuses.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token {
    pub kind: Tok,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tok {
    Name,
    Number,
    Newline,
    /// `#` or `//` up to and including the line break.
    LineComment,
    BlockComment,
    OpenBrace,
    CloseBrace,
    OpenBracket,
    CloseBracket,
    OpenParen,
    CloseParen,
    OpenQuote,
    CloseQuote,
    /// `<<EOT` with its line break.
    OpenHeredoc,
    /// The closing marker with its indentation, without the line break.
    CloseHeredoc,
    /// `${` or `${~`.
    OpenInterpolation,
    /// `%{` or `%{~`.
    OpenDirective,
    /// The `}` or `~}` that ends either.
    CloseSequence,
    /// Text in quotes, where backslashes escape.
    QuotedText,
    /// At most one line of a heredoc or a template file.
    RawText,
    Assign,
    Arrow,
    Colon,
    DoubleColon,
    Comma,
    Dot,
    Ellipsis,
    Question,
    Bang,
    Plus,
    Minus,
    Star,
    Slash,
    Percent,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Or,
    /// Stands for the closing quote of a string that runs into the end of its line.
    MissingQuote,
    UnclosedComment,
    Invalid,
    End,
}

/// What the text begins as.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    Code,
    Template,
}

#[derive(Clone, Copy)]
enum Mode<'a> {
    /// With the number of braces open in it.
    Code(u32),
    Quoted,
    Heredoc(&'a str),
    Bare,
}

pub(crate) fn tokenize(text: &str, start: Start) -> Vec<Token> {
    let at = text.len() - text.strip_prefix('\u{feff}').unwrap_or(text).len();
    let mode = match start {
        Start::Code => Mode::Code(0),
        Start::Template => Mode::Bare,
    };
    let mut lexer = Lexer { text, at, mode, outer: Vec::new(), tokens: Vec::new() };
    while lexer.at < text.len() {
        let mode = lexer.mode;
        match mode {
            Mode::Code(braces) => lexer.code(braces),
            Mode::Heredoc(marker) if lexer.close_heredoc(marker) => {}
            Mode::Quoted | Mode::Heredoc(_) | Mode::Bare => lexer.template(),
        }
    }
    lexer.emit(Tok::End, 0);
    lexer.tokens
}

struct Lexer<'a> {
    text: &'a str,
    at: usize,
    mode: Mode<'a>,
    outer: Vec<Mode<'a>>,
    tokens: Vec<Token>,
}

impl<'a> Lexer<'a> {
    fn code(&mut self, braces: u32) {
        let rest = self.rest();
        let in_sequence = braces == 0 && !self.outer.is_empty();
        match rest.as_bytes() {
            [b' ' | b'\t', ..] => self.at += 1,
            [b'"', ..] => self.enter(Mode::Quoted, Tok::OpenQuote, 1),
            [b'}', ..] if in_sequence => self.leave(Tok::CloseSequence, 1),
            [b'~', b'}', ..] if in_sequence => self.leave(Tok::CloseSequence, 2),
            [b'{', ..] => {
                self.mode = Mode::Code(braces + 1);
                self.emit(Tok::OpenBrace, 1);
            }
            [b'}', ..] => {
                self.mode = Mode::Code(braces.saturating_sub(1));
                self.emit(Tok::CloseBrace, 1);
            }
            [b'<', b'<', ..] if let Some((marker, length)) = heredoc_opening(rest) => {
                self.enter(Mode::Heredoc(marker), Tok::OpenHeredoc, length);
            }
            _ => {
                let (kind, length) = plain_token(rest);
                self.emit(kind, length);
            }
        }
    }

    fn template(&mut self) {
        let rest = self.rest().as_bytes();
        let quoted = matches!(self.mode, Mode::Quoted);
        let opening = if rest.get(2) == Some(&b'~') { 3 } else { 2 };
        match rest {
            [b'$', b'{', ..] => self.enter(Mode::Code(0), Tok::OpenInterpolation, opening),
            [b'%', b'{', ..] => self.enter(Mode::Code(0), Tok::OpenDirective, opening),
            [b'"', ..] if quoted => self.leave(Tok::CloseQuote, 1),
            [b'\n' | b'\r', ..] if quoted => self.leave(Tok::MissingQuote, 0),
            _ if quoted => self.emit(Tok::QuotedText, quoted_text_length(rest)),
            _ => self.emit(Tok::RawText, raw_text_length(rest)),
        }
    }

    fn close_heredoc(&mut self, marker: &str) -> bool {
        if !self.text[..self.at].ends_with('\n') {
            return false;
        }
        let line = self.rest().lines().next().unwrap_or_default();
        let closes = line.trim() == marker;
        if closes {
            self.leave(Tok::CloseHeredoc, line.len());
        }
        closes
    }

    fn enter(&mut self, mode: Mode<'a>, kind: Tok, length: usize) {
        self.outer.push(std::mem::replace(&mut self.mode, mode));
        self.emit(kind, length);
    }

    fn leave(&mut self, kind: Tok, length: usize) {
        self.mode = self.outer.pop().unwrap_or(Mode::Code(0));
        self.emit(kind, length);
    }

    fn emit(&mut self, kind: Tok, length: usize) {
        self.tokens.push(Token { kind, start: self.at as u32, end: (self.at + length) as u32 });
        self.at += length;
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }
}

/// A token that leaves the mode as it is.
fn plain_token(rest: &str) -> (Tok, usize) {
    match rest.as_bytes() {
        [b'\n', ..] => (Tok::Newline, 1),
        [b'\r', b'\n', ..] => (Tok::Newline, 2),
        [b'#', ..] | [b'/', b'/', ..] => (Tok::LineComment, rest.find('\n').map_or(rest.len(), |at| at + 1)),
        [b'/', b'*', ..] => {
            rest[2..].find("*/").map_or((Tok::UnclosedComment, rest.len()), |at| (Tok::BlockComment, at + 4))
        }
        [b'0'..=b'9', ..] => (Tok::Number, number_length(rest.as_bytes())),
        [b'.', b'.', b'.', ..] => (Tok::Ellipsis, 3),
        [b'=', b'=', ..] => (Tok::Equal, 2),
        [b'=', b'>', ..] => (Tok::Arrow, 2),
        [b'!', b'=', ..] => (Tok::NotEqual, 2),
        [b'<', b'=', ..] => (Tok::LessOrEqual, 2),
        [b'>', b'=', ..] => (Tok::GreaterOrEqual, 2),
        [b'&', b'&', ..] => (Tok::And, 2),
        [b'|', b'|', ..] => (Tok::Or, 2),
        [b':', b':', ..] => (Tok::DoubleColon, 2),
        [b'[', ..] => (Tok::OpenBracket, 1),
        [b']', ..] => (Tok::CloseBracket, 1),
        [b'(', ..] => (Tok::OpenParen, 1),
        [b')', ..] => (Tok::CloseParen, 1),
        [b'=', ..] => (Tok::Assign, 1),
        [b':', ..] => (Tok::Colon, 1),
        [b',', ..] => (Tok::Comma, 1),
        [b'.', ..] => (Tok::Dot, 1),
        [b'?', ..] => (Tok::Question, 1),
        [b'!', ..] => (Tok::Bang, 1),
        [b'+', ..] => (Tok::Plus, 1),
        [b'-', ..] => (Tok::Minus, 1),
        [b'*', ..] => (Tok::Star, 1),
        [b'/', ..] => (Tok::Slash, 1),
        [b'%', ..] => (Tok::Percent, 1),
        [b'<', ..] => (Tok::Less, 1),
        [b'>', ..] => (Tok::Greater, 1),
        _ => match identifier_length(rest) {
            0 => (Tok::Invalid, rest.ceil_char_boundary(1)),
            length => (Tok::Name, length),
        },
    }
}

pub(super) fn identifier_length(text: &str) -> usize {
    if !text.starts_with(|first| first == '_' || unicode_ident::is_xid_start(first)) {
        return 0;
    }
    text.find(|next| next != '-' && !unicode_ident::is_xid_continue(next)).unwrap_or(text.len())
}

/// Digits, dots and exponents, but never a final dot: that begins an attribute or an ellipsis.
fn number_length(bytes: &[u8]) -> usize {
    let mut at = 0;
    let mut end = 0;
    loop {
        at += match &bytes[at..] {
            [b'0'..=b'9' | b'.', ..] => 1,
            [b'e' | b'E', b'0'..=b'9', ..] => 2,
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => 3,
            _ => return end,
        };
        if bytes[at - 1] != b'.' {
            end = at;
        }
    }
}

fn heredoc_opening(rest: &str) -> Option<(&str, usize)> {
    let named = rest.strip_prefix("<<-").unwrap_or(&rest[2..]);
    let (marker, after) = named.split_at(identifier_length(named));
    let content = after.strip_prefix('\n').or_else(|| after.strip_prefix("\r\n"))?;
    (!marker.is_empty()).then_some((marker, rest.len() - content.len()))
}

fn quoted_text_length(bytes: &[u8]) -> usize {
    let mut at = 0;
    loop {
        at += match &bytes[at..] {
            [] | [b'"' | b'\n' | b'\r', ..] | [b'$' | b'%', b'{', ..] => return at,
            [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => 3,
            [b'\\', b'"' | b'\\', ..] => 2,
            _ => 1,
        };
    }
}

fn raw_text_length(bytes: &[u8]) -> usize {
    let mut at = 0;
    loop {
        at += match &bytes[at..] {
            [] | [b'$' | b'%', b'{', ..] => return at,
            [b'\n', ..] => return at + 1,
            [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => 3,
            _ => 1,
        };
    }
}

impl Tok {
    /// How the token changes the depth of brackets.
    pub(crate) fn depth_change(self) -> i32 {
        match self {
            Tok::OpenBrace | Tok::OpenBracket | Tok::OpenParen | Tok::OpenInterpolation | Tok::OpenDirective => 1,
            Tok::CloseBrace | Tok::CloseBracket | Tok::CloseParen | Tok::CloseSequence => -1,
            _ => 0,
        }
    }

    pub(crate) fn ends_line(self) -> bool {
        matches!(self, Tok::Newline | Tok::LineComment)
    }
}

impl Token {
    pub(crate) fn text(self, source: &str) -> &str {
        &source[self.start as usize..self.end as usize]
    }
}
