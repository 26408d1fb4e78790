//! Runs one statement that someone else has written, within its scope and its limits.

use std::time::{Duration, Instant};

use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Batch, ErrorCode, Statement, ffi, params_from_iter};
use serde::{Deserialize, Serialize};

use crate::{Index, Table};

pub const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Beside what the index takes.
const MEMORY_LIMIT: i64 = 256 << 20;
const MOST_ROWS: usize = 100_000;
const LARGEST_ANSWER: usize = 64 << 20;
const LONGEST_STATEMENT: i32 = 100_000;
/// SQLite asks whether to go on after so many of its instructions.
const INSTRUCTIONS: i32 = 10_000;

const ONLY_SELECT: &str = "only a SELECT over the inventory's tables is allowed";

#[derive(Default, Serialize, Deserialize)]
pub struct Query {
    pub sql: String,
    pub parameters: Vec<String>,
    /// The names of the states that the caller may see. None stands for all.
    pub scope: Option<Vec<String>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    /// No two are equal.
    pub columns: Vec<String>,
    /// JSON: an array of arrays.
    pub rows: String,
}

impl Index {
    /// The index can take no edit and no other query afterwards, so a server asks a copy.
    pub fn answer(&mut self, query: &Query) -> Result<Answer, String> {
        self.confine(query.scope.as_deref()).map_err(|error| error.to_string())?;
        // SAFETY: these read and set counters of SQLite, and take no memory of ours.
        let unlimited = unsafe { ffi::sqlite3_hard_heap_limit64(ffi::sqlite3_memory_used() + MEMORY_LIMIT) };
        let answer = self.run(query);
        // SAFETY: as above.
        unsafe { ffi::sqlite3_hard_heap_limit64(unlimited) };
        answer.map_err(|cause| cause.replace(&self.suffix, ""))
    }

    fn confine(&mut self, scope: Option<&[String]>) -> rusqlite::Result<()> {
        let connection = &self.connection;
        let visible = format!("visible{}", self.suffix);
        connection.execute_batch(&format!("CREATE TEMP TABLE {visible} (name PRIMARY KEY)"))?;
        let names = serde_json::json!(scope.unwrap_or_default()).to_string();
        connection.execute(&format!("INSERT OR IGNORE INTO {visible} SELECT value FROM json_each(?)"), [names])?;
        // SQLite moves no condition of a query into a view with a limit and an offset. So none is ever tried on a row
        // out of scope, where its failing or its time would tell of that row.
        let fence = scope.map(|_| format!("WHERE state IN {visible} LIMIT -1 OFFSET 0")).unwrap_or_default();
        for table in self.tables() {
            let name = table.layout().name;
            connection.execute_batch(&format!("CREATE TEMP VIEW {name} AS {} {fence}", self.selection(table)))?;
        }
        connection.pragma_update(None, "query_only", true)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_SQL_LENGTH, LONGEST_STATEMENT)?;
        let deadline = Instant::now() + TIME_LIMIT;
        self.connection.progress_handler(INSTRUCTIONS, Some(move || Instant::now() > deadline))?;
        self.connection.authorizer(Some(authorize))
    }

    fn tables(&self) -> impl Iterator<Item = Table> {
        Table::ALL.into_iter().filter(|table| self.is_of_cluster || !table.is_only_on_clusters())
    }

    fn selection(&self, table: Table) -> String {
        let stored = self.stored(table);
        match table {
            Table::Resources => format!(
                "SELECT state, workspace, address, block, module, mode, type, name, provider, id, tainted, attributes FROM {stored}"
            ),
            Table::Dependencies => format!(
                "SELECT state, workspace, address, depends_on FROM {} JOIN {stored} USING (state, workspace, dependency_set)",
                self.stored(Table::Resources)
            ),
            _ => format!("SELECT * FROM {stored}"),
        }
    }

    fn run(&self, query: &Query) -> Result<Answer, String> {
        let describe = |error| self.describe(error);
        let mut statements = Batch::new(&self.connection, &query.sql);
        let mut statement = statements.next().map_err(describe)?.ok_or("the query is empty")?;
        if statements.next().map_err(describe)?.is_some() {
            return Err("only one statement is allowed".into());
        }
        // A query's plan names the stored tables.
        if !statement.readonly() || statement.is_explain() != 0 {
            return Err(ONLY_SELECT.into());
        }
        let columns = distinct_names(&statement);
        let mut rows = statement.query(params_from_iter(&query.parameters)).map_err(describe)?;
        let mut encoded = Vec::new();
        let mut bytes = 0;
        while let Some(row) = rows.next().map_err(describe)? {
            let mut cells = Vec::new();
            for column in 0..columns.len() {
                let cell = as_json(row.get_ref(column).map_err(describe)?).to_string();
                bytes += cell.len() + 1;
                if encoded.len() == MOST_ROWS || bytes > LARGEST_ANSWER {
                    return Err(format!(
                        "the answer has more than {MOST_ROWS} rows or {} MiB; add a LIMIT",
                        LARGEST_ANSWER >> 20
                    ));
                }
                cells.push(cell);
            }
            encoded.push(format!("[{}]", cells.join(",")));
        }
        Ok(Answer { columns, rows: format!("[{}]", encoded.join(",")) })
    }

    fn describe(&self, error: rusqlite::Error) -> String {
        let message = match &error {
            rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
            other => other.to_string(),
        };
        match error.sqlite_error_code() {
            Some(ErrorCode::OperationInterrupted) => format!("it has taken more than {} s", TIME_LIMIT.as_secs()),
            Some(ErrorCode::OutOfMemory) => format!("it needs more than {} MiB of memory", MEMORY_LIMIT >> 20),
            Some(ErrorCode::AuthorizationForStatementDenied) => ONLY_SELECT.into(),
            _ if message.starts_with("no such table") => {
                let names = Vec::from_iter(self.tables().map(|table| table.layout().name)).join(", ");
                let others = if self.is_of_cluster { "" } else { "; only a cluster has watches, drift and changes" };
                format!("{message}. The tables are {names}{others}")
            }
            _ => message,
        }
    }
}

/// SQLite's own tables tell of the stored ones, and of other states' rows.
fn authorize(context: AuthContext<'_>) -> Authorization {
    let is_own = |table: &str| {
        let table = table.to_ascii_lowercase();
        table == "dbstat" || ["sqlite_", "pragma_"].iter().any(|start| table.starts_with(start))
    };
    match context.action {
        AuthAction::Read { table_name, .. } if !is_own(table_name) => Authorization::Allow,
        AuthAction::Function { function_name } if !["load_extension", "fts3_tokenizer"].contains(&function_name) => {
            Authorization::Allow
        }
        AuthAction::Select | AuthAction::Recursive => Authorization::Allow,
        _ => Authorization::Deny,
    }
}

/// Rows become objects in JSON, where one of two equal names would be lost.
fn distinct_names(statement: &Statement) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for name in statement.column_names() {
        let numbered = (2..).map(|number| format!("{name}:{number}"));
        names.extend([name.to_owned()].into_iter().chain(numbered).find(|it| !names.contains(it)));
    }
    names
}

fn as_json(cell: ValueRef) -> serde_json::Value {
    match cell {
        ValueRef::Null => serde_json::Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => hex::encode(bytes).into(),
    }
}
