//! The tables in which a cluster's runs, workers, tokens and snapshots are listed.

use serde_json::Value as Json;

use crate::context::Context;
use crate::failure::Result;
use crate::flags;

/// Prints these columns of the rows or, with `-json`, the whole rows.
pub fn table(Context { args, ui, .. }: Context, columns: &[&str], rows: Vec<Json>) -> Result {
    if args.is_on(flags::JSON) {
        return ui.print_json(&rows);
    }
    let heading = columns.iter().map(|name| name.replace('_', " ").to_uppercase()).collect();
    let body = rows.iter().map(|row| columns.iter().map(|name| cell(&row[name])).collect());
    let lines: Vec<Vec<String>> = std::iter::once(heading).chain(body).collect();
    let widths: Vec<_> =
        (0..columns.len()).map(|at| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0)).collect();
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
