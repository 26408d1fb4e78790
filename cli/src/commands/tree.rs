//! A tree as the peers print one.

use crate::render::put;

/// A line of the tree, and what hangs below it.
pub struct Branch(pub String, pub Vec<Branch>);

pub fn draw(branches: &[Branch], margin: &str, text: &mut String) {
    for (index, Branch(line, below)) in branches.iter().enumerate() {
        let (fork, stem) = if index + 1 < branches.len() { ("├── ", "│   ") } else { ("└── ", "    ") };
        put!(text, "{margin}{fork}{line}\n");
        draw(below, &format!("{margin}{stem}"), text);
    }
}
