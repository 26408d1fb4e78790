//! The tables in which runs, workers, tokens, states and the answers of queries are listed.

use serde_json::Value as Json;

use crate::context::Context;
use crate::failure::Result;
use crate::flags;

/// A longer cell pushes only the rest of its own line aside.
const WIDEST_COLUMN: usize = 200;

/// Prints these columns of the rows or, with `-json`, the whole rows.
pub fn table(context @ Context { args, ui, .. }: Context, columns: &[&str], rows: Vec<Json>) -> Result {
    if args.is_on(flags::JSON) {
        return ui.print_json(&rows);
    }
    let heading = columns.iter().map(|name| name.replace('_', " ").to_uppercase()).collect();
    let body = rows.iter().map(|row| columns.iter().map(|name| cell(&row[name])).collect());
    aligned(context, std::iter::once(heading).chain(body).collect())
}

/// Every line has a cell for each column.
pub fn aligned(Context { ui, .. }: Context, lines: Vec<Vec<String>>) -> Result {
    let width = |at: usize| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0).min(WIDEST_COLUMN);
    let widths = Vec::from_iter((0..lines.first().map_or(0, Vec::len)).map(width));
    let padded = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(text, width)| format!("{text:width$}  ")).collect::<String>()
    };
    ui.write(|out| lines.iter().try_for_each(|line| writeln!(out, "{}", padded(line).trim_end())))
}

pub fn cell(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        Json::Array(patterns) if patterns.is_empty() => "*".into(),
        Json::Array(patterns) => patterns.iter().map(cell).collect::<Vec<_>>().join(","),
        Json::Object(counts) => {
            counts.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}
