//! Source files and places in them.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

/// The files of one run. Clones share the texts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    files: Vec<Arc<SourceFile>>,
}

/// A file's index in its [`Sources`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub u32);

/// A range of bytes in one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
}

/// A place as people count it: from 1, with columns in grapheme clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct SourceFile {
    name: String,
    text: String,
    #[serde(skip)]
    line_starts: OnceLock<Vec<u32>>,
}

impl Sources {
    pub fn add(&mut self, name: impl Into<String>, text: impl Into<String>) -> FileId {
        self.files.push(Arc::new(SourceFile { name: name.into(), text: text.into(), line_starts: OnceLock::new() }));
        FileId(self.files.len() as u32 - 1)
    }

    /// The name given to [`Sources::add`]; empty for a file of other sources.
    pub fn name(&self, file: FileId) -> &str {
        self.file(file).map_or("", |file| &file.name)
    }

    pub fn text(&self, file: FileId) -> &str {
        self.file(file).map_or("", |file| &file.text)
    }

    /// The text that a span covers.
    pub fn slice(&self, span: Span) -> &str {
        self.text(span.file).get(span.start as usize..span.end as usize).unwrap_or_default()
    }

    /// The line on which a span starts.
    pub fn line(&self, span: Span) -> u32 {
        self.file(span.file).map_or(1, |file| file.line_of(span.start) as u32)
    }

    pub fn position(&self, file: FileId, offset: u32) -> Position {
        let Some(file) = self.file(file) else { return Position { line: 1, column: 1 } };
        let line = file.line_of(offset);
        let before = file.text.get(file.line_starts()[line - 1] as usize..offset as usize).unwrap_or_default();
        Position { line: line as u32, column: before.graphemes(true).count() as u32 + 1 }
    }

    /// The whole lines that a span touches, without the last line break.
    pub fn whole_lines(&self, span: Span) -> Span {
        let Some(file) = self.file(span.file) else { return span };
        let starts = file.line_starts();
        let last = file.line_of(span.end.saturating_sub(1).max(span.start));
        let start = starts[file.line_of(span.start) - 1];
        let end = starts.get(last).map_or(file.text.len(), |&next| next as usize);
        let text = file.text[start as usize..end].trim_end_matches(['\n', '\r']);
        Span { file: span.file, start, end: start + text.len() as u32 }
    }

    /// `main.tf:12`, for use in a message.
    pub fn place(&self, span: Span) -> String {
        format!("{}:{}", self.name(span.file), self.line(span))
    }

    pub fn ids(&self) -> impl Iterator<Item = FileId> + use<> {
        (0..self.files.len() as u32).map(FileId)
    }

    fn file(&self, file: FileId) -> Option<&SourceFile> {
        self.files.get(file.0 as usize).map(Arc::as_ref)
    }
}

impl Span {
    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span { end: last.end, ..self }
    }
}

impl SourceFile {
    fn line_of(&self, offset: u32) -> usize {
        self.line_starts().partition_point(|&start| start <= offset)
    }

    fn line_starts(&self) -> &[u32] {
        self.line_starts.get_or_init(|| {
            std::iter::once(0).chain(self.text.match_indices('\n').map(|(at, _)| at as u32 + 1)).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_count_lines_and_characters() {
        let mut sources = Sources::default();
        let file = sources.add("main.tf", "a = 1\r\né = 2\nlast");
        assert_eq!(sources.position(file, 10), Position { line: 2, column: 3 });
        assert_eq!(sources.slice(sources.whole_lines(Span { file, start: 2, end: 3 })), "a = 1");
        assert_eq!(sources.place(Span { file, start: 18, end: 18 }), "main.tf:3");
    }
}
