//! Output in which each line says which root it is about.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use crate::process::Output;

/// Holds a line back until it is whole, so that the lines of several roots never mix.
struct Labelled {
    output: Output,
    label: String,
    /// The label takes the place of so many bytes at the start of each line.
    replaced: usize,
    line: Vec<u8>,
}

pub fn text(output: &Output, root: &str) -> Output {
    labelled(output, format!("[{root}] "), 0)
}

/// Each line is a JSON object, which gets the field `root`.
pub fn events(output: &Output, root: &str) -> Output {
    labelled(output, format!("{{\"root\":{},", serde_json::json!(root)), 1)
}

fn labelled(output: &Output, label: String, replaced: usize) -> Output {
    Output::Given(Arc::new(Mutex::new(Labelled { output: output.clone(), label, replaced, line: Vec::new() })))
}

impl Write for Labelled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut whole = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                whole.extend(self.label.bytes().take_while(|_| line.len() > 1));
                whole.extend(&line[self.replaced.min(line.len() - 1)..]);
            }
        }
        self.output.lock().write_all(&whole).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.lock().flush()
    }
}
