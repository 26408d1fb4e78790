//! Decides the blanks between tokens: indentation, spacing, and the alignment of `=` and of comments.

use unicode_segmentation::UnicodeSegmentation;

use super::Word;
use crate::syntax::lexer::Tok;

/// A line as three columns; a heredoc is part of the line that opens it.
struct Line {
    /// The indentation and all that comes before an aligned `=`.
    text: String,
    /// From the `=` on, if the value's brackets close on this line.
    assignment: Option<String>,
    comment: Option<String>,
}

pub(super) fn write(words: &[Word]) -> String {
    let mut open = OpenBrackets::default();
    let mut lines: Vec<Line> =
        words.split_inclusive(|word| word.kind.ends_line()).map(|words| Line::new(words, &mut open)).collect();
    append_aligned(&mut lines, |line| &mut line.assignment);
    append_aligned(&mut lines, |line| &mut line.comment);
    lines.into_iter().map(|line| line.text).collect()
}

impl Line {
    fn new(words: &[Word], open: &mut OpenBrackets) -> Line {
        let (code, comment) = match words {
            [code @ .., last] if !code.is_empty() && matches!(last.kind, Tok::LineComment | Tok::BlockComment) => {
                (code, Some(last.text.to_string()))
            }
            _ => (words, None),
        };
        let equals = code.iter().skip(1).position(|word| word.kind == Tok::Assign).map(|at| at + 1);
        let (name, value) = code.split_at(equals.filter(|&at| depth_change(&code[at..]) == 0).unwrap_or(code.len()));
        let level = if code[0].kind == Tok::Newline { 0 } else { open.level(depth_change(code)) };
        Line {
            text: "  ".repeat(level) + &spaced(name),
            assignment: (!value.is_empty()).then(|| spaced(value)),
            comment,
        }
    }
}

/// For each level of indentation, how many brackets its line left open.
#[derive(Default)]
struct OpenBrackets(Vec<i32>);

impl OpenBrackets {
    /// The level of a line that opens `change` more brackets than it closes.
    fn level(&mut self, mut change: i32) -> usize {
        if change > 0 {
            self.0.push(change);
            return self.0.len() - 1;
        }
        while change < 0
            && let Some(innermost) = self.0.pop()
        {
            change += innermost;
            if change > 0 {
                self.0.push(change);
            }
        }
        self.0.len()
    }
}

fn depth_change(words: &[Word]) -> i32 {
    words.iter().take_while(|word| word.kind != Tok::OpenHeredoc).map(|word| word.kind.depth_change()).sum()
}

/// Moves one column into the lines' text, starting at the same place throughout each run of lines that have it.
fn append_aligned(lines: &mut [Line], column: fn(&mut Line) -> &mut Option<String>) {
    let cells: Vec<Option<String>> = lines.iter_mut().map(|line| column(line).take()).collect();
    let mut rows: Vec<_> = lines.iter_mut().zip(cells).collect();
    for run in rows.chunk_by_mut(|a, b| a.1.is_some() == b.1.is_some()).filter(|run| run[0].1.is_some()) {
        let widths: Vec<usize> = run.iter().map(|(line, _)| line.text.graphemes(true).count()).collect();
        let widest = widths.iter().copied().max().unwrap_or(0);
        for ((line, cell), width) in run.iter_mut().zip(widths) {
            line.text.extend(std::iter::repeat_n(' ', widest - width + 1));
            line.text.extend(cell.take());
        }
    }
}

fn spaced(words: &[Word]) -> String {
    let mut text = String::new();
    for (index, word) in words.iter().enumerate() {
        if index > 0 && has_space(index.checked_sub(2).map(|at| words[at].kind), &words[index - 1], word.kind) {
            text.push(' ');
        }
        text.push_str(&word.text);
    }
    text
}

/// Whether a blank stands between `left` and `right`; `earlier` is the token before `left`.
fn has_space(earlier: Option<Tok>, left: &Word, right: Tok) -> bool {
    use Tok::*;
    match (left.kind, right) {
        // Without the blank, two indexes would read as one fraction.
        (Dot, Number) if earlier == Some(Number) => true,
        (_, Newline | Dot | Comma | Ellipsis) | (Dot, _) => false,
        (Name, OpenParen | DoubleColon) | (DoubleColon, Name) => false,
        (QuotedText | RawText | OpenQuote | OpenHeredoc, _) => false,
        (_, QuotedText | RawText | CloseQuote | CloseHeredoc) => false,
        (Comma, _) => true,
        (Name, _) if left.text == "in" && earlier == Some(Name) => true,
        (Name | Number | CloseBrace | CloseBracket | CloseParen | CloseSequence, OpenBracket) => false,
        (Bang, _) | (OpenBrace, CloseBrace) => false,
        (Minus, _) => !earlier.is_none_or(awaits_operand),
        (OpenBrace, _) | (_, CloseBrace) => true,
        (OpenInterpolation | OpenDirective, OpenBrace) | (CloseBrace, CloseSequence) => true,
        (CloseSequence, OpenInterpolation | OpenDirective) => false,
        (left, right) => left.depth_change() <= 0 && right.depth_change() >= 0,
    }
}

/// After these a minus is a sign. The peers do not count `=>` and `${` among them.
fn awaits_operand(kind: Tok) -> bool {
    use Tok::*;
    matches!(kind, OpenParen | OpenBrace | OpenBracket | Assign | Colon | Comma | Question)
        || matches!(kind, Plus | Minus | Star | Slash | Percent | And | Or | Bang)
        || matches!(kind, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
}
