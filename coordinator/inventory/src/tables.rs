//! The tables, and the edits that keep them up to date. `docs/inventory.md` says what their columns mean.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Table {
    States,
    Resources,
    /// It holds each set of dependencies once, and its view joins those with the resources.
    Dependencies,
    Outputs,
    Providers,
    Watches,
    Drift,
    Changes,
}

/// The state that rows belong to. These are the first two columns of every table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Home {
    pub state: String,
    pub workspace: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cell {
    Null,
    Integer(i64),
    Text(String),
}

/// The cells of the columns that follow the home.
pub type Row = Vec<Cell>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Edit {
    Clear(Table),
    /// The rows with one of these values in their first column after the home.
    Delete(Table, Vec<String>),
    /// A row replaces one with the same key.
    Insert(Table, Vec<Row>),
}

pub(crate) struct Layout {
    pub name: &'static str,
    pub columns: &'static [&'static str],
    /// How many of the columns, after the home, tell its rows apart.
    pub key: usize,
}

impl Table {
    pub const ALL: [Table; 8] = [
        Table::States,
        Table::Resources,
        Table::Dependencies,
        Table::Outputs,
        Table::Providers,
        Table::Watches,
        Table::Drift,
        Table::Changes,
    ];

    pub(crate) fn is_only_on_clusters(self) -> bool {
        matches!(self, Table::Watches | Table::Drift | Table::Changes)
    }

    pub(crate) fn layout(self) -> Layout {
        let (name, key, columns): (_, _, &[_]) = match self {
            Table::States => {
                ("states", 0, &["serial", "lineage", "objects", "doubts", "bytes", "written_at", "written_by", "run"])
            }
            Table::Resources => (
                "resources",
                1,
                &[
                    "address",
                    "block",
                    "module",
                    "mode",
                    "type",
                    "name",
                    "provider",
                    "tainted",
                    "dependency_set",
                    "attributes",
                ],
            ),
            Table::Dependencies => ("dependencies", 2, &["dependency_set", "depends_on"]),
            Table::Outputs => ("outputs", 1, &["name", "sensitive", "value"]),
            Table::Providers => ("providers", 1, &["provider", "version"]),
            Table::Watches => ("watches", 0, &["status", "oldest_reading"]),
            Table::Drift => ("drift", 1, &["address", "kind", "since", "difference"]),
            Table::Changes => (
                "changes",
                3,
                &[
                    "run",
                    "address",
                    "action",
                    "failed",
                    "finished_at",
                    "submitted_by",
                    "approved_by",
                    "commit_id",
                    "branch",
                ],
            ),
        };
        Layout { name, columns, key }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Cell {
        Cell::Text(text)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Cell {
        Cell::Text(text.into())
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Cell {
        Cell::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<bool> for Cell {
    fn from(flag: bool) -> Cell {
        Cell::Integer(flag.into())
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Cell {
        value.map_or(Cell::Null, Into::into)
    }
}

impl rusqlite::ToSql for Cell {
    fn to_sql(&self, target: rusqlite::types::Assign) -> rusqlite::Result<()> {
        match self {
            Cell::Null => rusqlite::types::Null.to_sql(target),
            Cell::Integer(number) => number.to_sql(target),
            Cell::Text(text) => text.to_sql(target),
        }
    }
}
