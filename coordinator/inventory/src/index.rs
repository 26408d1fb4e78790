//! The database. It is only ever in memory, also for what SQLite sorts.

use rusqlite::{Connection, ToSql, params_from_iter};

use crate::tables::Layout;
use crate::{Edit, Home, Table};

const PAGE_BYTES: u64 = 4096;

pub struct Index {
    pub(crate) connection: Connection,
    /// Ends the name of each stored table, so that no query can name one.
    pub(crate) suffix: String,
    pub(crate) is_of_cluster: bool,
}

impl Index {
    pub fn of_cluster(most_bytes: u64) -> rusqlite::Result<Index> {
        let index = Index { is_of_cluster: true, ..Index::of_folders()? };
        let pages = (most_bytes / PAGE_BYTES).clamp(1, i32::MAX as u64) as i64;
        index.connection.pragma_update(None, "max_page_count", pages).map(|()| index)
    }

    pub fn of_folders() -> rusqlite::Result<Index> {
        let suffix = format!("_{:032x}", rand::random::<u128>());
        let index = Index { connection: Connection::open_in_memory()?, suffix, is_of_cluster: false };
        index.connection.set_prepared_statement_cache_capacity(3 * Table::ALL.len());
        let mut statements = format!("PRAGMA page_size = {PAGE_BYTES}; PRAGMA temp_store = MEMORY;");
        for table in Table::ALL {
            let Layout { columns, key, .. } = table.layout();
            let id = if table == Table::Resources { ", id TEXT" } else { "" };
            let key = [&["state", "workspace"], &columns[..key]].concat().join(", ");
            let (name, columns) = (index.stored(table), columns.join(", "));
            statements += &format!("CREATE TABLE {name} (state, workspace{id}, {columns}, UNIQUE ({key}));");
        }
        let resources = index.stored(Table::Resources);
        statements += &format!("CREATE INDEX by_id ON {resources} (id); CREATE INDEX by_type ON {resources} (type);");
        index.connection.execute_batch(&statements).map(|()| index)
    }

    pub fn apply(&mut self, home: &Home, edits: &[Edit]) -> rusqlite::Result<()> {
        let transaction = self.connection.unchecked_transaction()?;
        edits.iter().try_for_each(|edit| self.apply_one(home, edit))?;
        transaction.commit()
    }

    pub(crate) fn stored(&self, table: Table) -> String {
        format!("{}{}", table.layout().name, self.suffix)
    }

    fn apply_one(&self, Home { state, workspace }: &Home, edit: &Edit) -> rusqlite::Result<()> {
        let deletion = |table| format!("DELETE FROM {} WHERE state = ?1 AND workspace = ?2", self.stored(table));
        match edit {
            Edit::Clear(table) => {
                self.connection.prepare_cached(&deletion(*table))?.execute((state, workspace)).map(drop)
            }
            Edit::Delete(table, keys) => {
                let sql = format!("{} AND {} = ?3", deletion(*table), table.layout().columns[0]);
                let mut statement = self.connection.prepare_cached(&sql)?;
                keys.iter().try_for_each(|key| statement.execute((state, workspace, key)).map(drop))
            }
            Edit::Insert(table, rows) => {
                let mut statement = self.connection.prepare_cached(&self.insertion(*table))?;
                rows.iter().try_for_each(|row| {
                    let cells = row.iter().map(|cell| cell as &dyn ToSql);
                    statement
                        .execute(params_from_iter([state as &dyn ToSql, workspace].into_iter().chain(cells)))
                        .map(drop)
                })
            }
        }
    }

    fn insertion(&self, table: Table) -> String {
        let last = table.layout().columns.len() + 2;
        let cells = Vec::from_iter((3..=last).map(|number| format!("?{number}"))).join(", ");
        // The attributes come last.
        let id = match table {
            Table::Resources => format!("iif(json_valid(?{last}), ?{last} ->> 'id', NULL), "),
            _ => String::new(),
        };
        format!("INSERT OR REPLACE INTO {} VALUES (?1, ?2, {id}{cells})", self.stored(table))
    }
}
