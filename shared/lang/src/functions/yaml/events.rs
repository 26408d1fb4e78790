//! The events of a YAML text, from a port of libyaml. The peers use another port of it, and it accepts common layouts
//! that stricter parsers refuse, such as a closing bracket at the start of a line.
//!
//! The text is edited before the parser sees it, and the edits are undone in each scalar. One edit adds an escape that
//! the peers have. The other two keep from the parser the inputs on which it panics.

use std::io::{BufReader, Cursor};
use std::sync::LazyLock;

use libyaml_safer::{Encoding, EventData, Mark, ScalarStyle};
use regex::{Captures, Regex};

/// A noncharacter that marks an edit. It is dropped from every scalar.
const FILLER: char = '\u{fdd0}';
const ESCAPED_FILLER: &str = r"\uFDD0";

pub(super) struct Parser {
    parser: libyaml_safer::Parser<BufReader<Cursor<String>>>,
    /// The line break that was put after the text.
    added_break: Option<char>,
    /// Where the text ended before that.
    end_index: u64,
    /// The line and column of the last event or error.
    pub place: (u64, u64),
}

#[derive(PartialEq)]
pub(super) enum Event {
    /// The start or end of the stream.
    Stream,
    /// The start or end of a document.
    Document,
    Alias(String),
    Node {
        content: Content,
        anchor: Option<String>,
        tag: Option<String>,
    },
    /// The end of a sequence or a mapping.
    End,
}

#[derive(PartialEq)]
pub(super) enum Content {
    Scalar(String, Style),
    Sequence,
    Mapping,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Plain,
    Quoted,
    Block,
}

impl Parser {
    pub fn new(text: &str) -> Parser {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut text = spoil_tags_before_commas(&allow_escaped_quotes(text));
        let end_index = text.len() as u64;
        let added_break = closing_break(&text);
        text.extend(added_break);

        let mut parser = libyaml_safer::Parser::new();
        // Left to guess, the parser takes any first character from U+F000 to U+FFFF for a bad byte order mark.
        parser.set_encoding(Encoding::Utf8);
        parser.set_input(BufReader::new(Cursor::new(text)));
        Parser { parser, added_break, end_index, place: (1, 1) }
    }

    pub fn next(&mut self) -> Result<Event, String> {
        let event = self.parser.parse();
        let mark = event.as_ref().map_or_else(|error| error.problem_mark().unwrap_or_default(), |it| it.start_mark);
        self.place = (mark.line + 1, mark.column + 1);
        let event = event.map_err(|error| error.problem().to_owned())?;
        Ok(match event.data {
            EventData::StreamStart { .. } | EventData::StreamEnd => Event::Stream,
            EventData::DocumentStart { .. } | EventData::DocumentEnd { .. } => Event::Document,
            EventData::SequenceEnd | EventData::MappingEnd => Event::End,
            EventData::Alias { anchor } => Event::Alias(anchor),
            EventData::SequenceStart { anchor, tag, .. } => Event::Node { content: Content::Sequence, anchor, tag },
            EventData::MappingStart { anchor, tag, .. } => Event::Node { content: Content::Mapping, anchor, tag },
            EventData::Scalar { anchor, tag, value, style, .. } => {
                let style = match style {
                    ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted => Style::Quoted,
                    ScalarStyle::Literal | ScalarStyle::Folded => Style::Block,
                    _ => Style::Plain,
                };
                Event::Node { content: Content::Scalar(self.undo_edits(&value, event.end_mark), style), anchor, tag }
            }
        })
    }

    fn undo_edits(&self, scalar: &str, end: Mark) -> String {
        let added_break = self.added_break.filter(|_| end.index > self.end_index);
        let unbroken = added_break.and_then(|added| scalar.strip_suffix(added));
        unbroken.unwrap_or(scalar).replace(ESCAPED_FILLER, r"\").replace(FILLER, "")
    }
}

/// The peers take `\'` for an escape, and libyaml does not. So that backslash is swapped for the escape of the filler,
/// which is dropped where it was read as an escape and swapped back where it was not.
fn allow_escaped_quotes(text: &str) -> String {
    text.replace(r"\'", &format!("{ESCAPED_FILLER}'"))
}

/// The parser panics on a tag that a comma follows at once, as in `[!!str, a]`, which the peers refuse. A filler after
/// each `!` makes such a tag a syntax error, and does no harm where the same characters are part of a scalar.
fn spoil_tags_before_commas(text: &str) -> String {
    static TAG_AND_COMMA: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"!(?:<[!-;=?-~]*>|[0-9A-Za-z_;/?:@&=+$.%!~*'()-]*),").expect("the pattern is valid")
    });
    TAG_AND_COMMA.replace_all(text, |found: &Captures| found[0].replace('!', &format!("!{FILLER}"))).into_owned()
}

/// The parser panics if the text ends in a line of a block scalar, or after the backslash of an escape. So such a
/// text gets a last line break, of a kind that a block scalar keeps as it is and that its own last break is not.
fn closing_break(text: &str) -> Option<char> {
    const LINE_SEPARATOR: char = '\u{2028}';
    const PARAGRAPH_SEPARATOR: char = '\u{2029}';
    let ends_in_break = text.ends_with(['\n', '\r', '\u{85}', LINE_SEPARATOR, PARAGRAPH_SEPARATOR]);
    let may_panic = text.ends_with('\\') || (text.contains(['|', '>']) && !ends_in_break);
    let last_separator = text.chars().rfind(|c| matches!(*c, LINE_SEPARATOR | PARAGRAPH_SEPARATOR));
    may_panic.then_some(if last_separator == Some(LINE_SEPARATOR) { PARAGRAPH_SEPARATOR } else { LINE_SEPARATOR })
}
