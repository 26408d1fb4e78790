//! The advisory locks that keep the peers, and other runs of hectare, off a workspace.
//!
//! The peers lock the id of the workspace's row. While there is no row they hold a creation lock instead, which they
//! also try before any row: Terraform's is one for the whole database, and OpenTofu's one for each table. hectare holds
//! those two shared, so that its own first runs do not keep each other out, and has a lock of its own for that.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::Table;

/// Keys of two numbers are apart from the peers' keys of one.
pub const WAIT_TO_CREATE: &str = "SELECT pg_advisory_xact_lock(1751475060, 0)";
const TERRAFORM_CREATION: i64 = -1;

pub struct Lock(Vec<Key>);

#[derive(Clone, Copy)]
enum Key {
    Own(i32, i32),
    Creation(i64),
    Row(i64),
}

impl Lock {
    /// Gives none if another holds it.
    pub async fn take(client: &Client, table: &Table, workspace: &str) -> Result<Option<Lock>, Error> {
        let of_table = fnv(&format!("{}\0{}", table.schema, table.name));
        let own = Key::Own(of_table as i32, fnv(workspace) as i32);
        let mut lock = Lock(Vec::new());
        let attempt = async {
            for key in [own, Key::Creation(TERRAFORM_CREATION), Key::Creation(-i64::from(of_table))] {
                if !lock.add(client, key).await? {
                    return Ok(false);
                }
            }
            lock.narrow_to_row(client, table, workspace).await
        };
        match attempt.await {
            Ok(true) => Ok(Some(lock)),
            outcome => outcome.and(lock.release(client).await).map(|()| None),
        }
    }

    /// Once the workspace has a row, locks that in place of creation. False if another holds the row.
    pub async fn narrow_to_row(&mut self, client: &Client, table: &Table, workspace: &str) -> Result<bool, Error> {
        if self.0.iter().any(|key| matches!(key, Key::Row(_))) {
            return Ok(true);
        }
        let statement = format!("SELECT id::bigint FROM {} WHERE name = $1", table.states());
        let Some(row) = client.query_typed(&statement, &[(&workspace, Type::TEXT)]).await?.pop() else {
            return Ok(true);
        };
        if !self.add(client, Key::Row(row.try_get(0)?)).await? {
            return Ok(false);
        }
        let creation = self.0.extract_if(.., |key| matches!(key, Key::Creation(_))).collect();
        Lock(creation).release(client).await.map(|()| true)
    }

    pub async fn release(self, client: &Client) -> Result<(), Error> {
        for key in self.0 {
            key.call(client, "pg_advisory_unlock").await?;
        }
        Ok(())
    }

    async fn add(&mut self, client: &Client, key: Key) -> Result<bool, Error> {
        let is_taken = key.call(client, "pg_try_advisory_lock").await?;
        self.0.extend(is_taken.then_some(key));
        Ok(is_taken)
    }
}

impl Key {
    async fn call(self, client: &Client, function: &str) -> Result<bool, Error> {
        let statement = match self {
            Key::Own(table, workspace) => format!("SELECT {function}(({table})::int, ({workspace})::int)"),
            Key::Creation(key) => format!("SELECT {function}_shared({key})"),
            Key::Row(id) => format!("SELECT {function}({id})"),
        };
        client.query_typed(&statement, &[]).await?.first().map_or(Ok(false), |row| row.try_get(0))
    }
}

/// FNV-1 with 32 bits, from which OpenTofu makes its creation lock.
fn fnv(text: &str) -> u32 {
    text.bytes().fold(2_166_136_261, |hash: u32, byte| hash.wrapping_mul(16_777_619) ^ u32::from(byte))
}
