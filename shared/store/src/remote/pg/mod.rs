//! The `pg` backend: a row for each workspace, advisory locks, and the journal in a table beside the peers' one.
//!
//! A lock belongs to a connection, and every write goes through that same one. If it breaks, the next one takes the
//! locks again, and goes on only if nobody has written the state in between.

mod connection;
mod locks;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Mutex;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, Row};

use self::connection::{Connector, failure};
use self::locks::Lock;
use super::signing::sha256;
use super::{Locking, Objects, Result, Service, Unlocking, Version};
use crate::lock_info::LockInfo;
use crate::settings::{USUAL_SCHEMA, USUAL_TABLE};
use crate::{Settings, StoreError};

const LONGEST_TABLE_NAME: usize = 62;

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub struct Pg {
    connector: Connector,
    table: Table,
    /// The statements that make the peers' table, as far as the settings allow.
    creation: String,
    creates_schema: bool,
    session: Mutex<Session>,
}

struct Table {
    schema: String,
    name: String,
}

#[derive(Default)]
struct Session {
    client: Option<Arc<Client>>,
    /// By workspace.
    held: BTreeMap<String, Held>,
}

struct Held {
    id: String,
    lock: Lock,
    /// The digests that the state can have if nobody else has written it: several after a write without an answer.
    digests: Vec<[u8; 32]>,
}

impl Pg {
    pub fn new(settings: &Settings) -> Result<Pg, String> {
        let table = Table {
            schema: settings.text("schema_name").unwrap_or(USUAL_SCHEMA.into()),
            name: settings.text("table_name").unwrap_or(USUAL_TABLE.into()),
        };
        // The server cuts a longer name short, and the journal's table could then be the states' one.
        if table.name.len() > LONGEST_TABLE_NAME {
            return Err(format!("The table_name can have at most {LONGEST_TABLE_NAME} bytes."));
        }
        let states = table.states();
        let mut creation = String::new();
        if !settings.is_on("skip_table_creation") {
            creation += &format!(
                "CREATE SEQUENCE IF NOT EXISTS public.global_states_id_seq AS bigint;
                 CREATE TABLE IF NOT EXISTS {states} (
                   id bigint NOT NULL DEFAULT nextval('public.global_states_id_seq') PRIMARY KEY,
                   name text UNIQUE, data text);"
            );
        }
        if !settings.is_on("skip_index_creation") {
            let index = quote(&settings.text("index_name").unwrap_or("states_by_name".into()));
            creation += &format!("CREATE UNIQUE INDEX IF NOT EXISTS {index} ON {states} (name);");
        }
        Ok(Pg {
            connector: Connector::new(settings)?,
            creates_schema: !settings.is_on("skip_schema_creation"),
            table,
            creation,
            session: Mutex::default(),
        })
    }

    async fn client(&self) -> Result<Arc<Client>> {
        let mut session = self.session.lock().await;
        if let Some(client) = session.client.as_ref().filter(|client| !client.is_closed()) {
            return Ok(client.clone());
        }
        let client = self.connector.connect().await?;
        for (workspace, held) in &mut session.held {
            let lost = format!("The connection that held the lock on {} broke", self.address(workspace));
            // The server may not have noticed yet that the old connection is gone.
            let lock = Lock::take(&client, &self.table, workspace).await.map_err(self.cannot("lock"))?;
            held.lock = lock.ok_or_else(|| StoreError::Unavailable(format!("{lost}, and another holds it now.")))?;
            if !held.digests.contains(&self.digest(&client, workspace).await?) {
                return Err(StoreError::Fenced(format!("{lost}, and someone else has written the state since.")));
            }
        }
        Ok(session.client.insert(Arc::new(client)).clone())
    }

    /// Gives none if the table does not exist. The statement is sent again if its connection turns out to be broken.
    async fn query(&self, verb: &str, statement: &str, parameters: &[Parameter<'_>]) -> Result<Option<Vec<Row>>> {
        let client = self.client().await?;
        let mut outcome = client.query_typed(statement, parameters).await;
        if outcome.as_ref().is_err_and(connection::has_broken) {
            self.session.lock().await.client.take_if(|present| Arc::ptr_eq(present, &client));
            outcome = self.client().await?.query_typed(statement, parameters).await;
        }
        match outcome {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
            other => other.map(Some).map_err(self.cannot(verb)),
        }
    }

    /// The first column of each row.
    async fn select<T: for<'a> FromSql<'a>>(&self, statement: &str, name: &str) -> Result<Vec<T>> {
        let rows = self.query("read", statement, &[(&name, Type::TEXT)]).await?.unwrap_or_default();
        rows.iter().map(|row| row.try_get(0).map_err(self.cannot("read"))).collect()
    }

    async fn digest(&self, client: &Client, workspace: &str) -> Result<[u8; 32]> {
        let rows = client.query_typed(&self.table.reading(), &[(&workspace, Type::TEXT)]).await;
        let data = rows.and_then(|rows| rows.first().map_or(Ok(None), |row| row.try_get::<_, Option<String>>(0)));
        Ok(sha256(data.map_err(self.cannot("read"))?.unwrap_or_default().as_bytes()))
    }

    /// Two connections that make the same table at once would fail, so they take turns.
    async fn create(&self, statements: &str) -> Result<()> {
        let in_turn = format!("{}; {statements}", locks::WAIT_TO_CREATE);
        self.client().await?.batch_execute(&in_turn).await.map_err(self.cannot("make a table in"))
    }

    async fn create_table_if_missing(&self) -> Result<()> {
        if self.query("read", &format!("SELECT FROM {} LIMIT 0", self.table.states()), &[]).await?.is_some() {
            return Ok(());
        }
        let schemas = "SELECT nspname::text FROM pg_namespace WHERE nspname = $1";
        // Even with IF NOT EXISTS, a schema that is there takes the right to make one.
        let schema = match self.creates_schema && self.select::<String>(schemas, &self.table.schema).await?.is_empty() {
            true => format!("CREATE SCHEMA IF NOT EXISTS {};", quote(&self.table.schema)),
            false => String::new(),
        };
        self.create(&(schema + &self.creation)).await
    }

    /// Whoever may read or write the states must be able to do the same with their journals, so the rights are copied.
    async fn create_journal(&self) -> Result<()> {
        let rights = "SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
            FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
            WHERE pg_class.oid = $1::regclass AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')";
        let journal = self.table.journal();
        let mut statements =
            format!("CREATE TABLE IF NOT EXISTS {journal} (name text PRIMARY KEY, data bytea NOT NULL);");
        for row in self.query("read", rights, &[(&self.table.states(), Type::TEXT)]).await?.unwrap_or_default() {
            let [right, role] = [0, 1].map(|column| row.try_get::<_, String>(column).map_err(self.cannot("read")));
            statements += &format!("GRANT {} ON {journal} TO {};", right?, role?);
        }
        self.create(&statements).await
    }

    /// Whether the row still had the version `old`, and so was written. None if the table does not exist.
    async fn upsert(&self, table: &str, name: &str, data: Parameter<'_>, old: &Version) -> Result<Option<bool>> {
        let statement = format!(
            "INSERT INTO {table} AS stored (name, data) VALUES ($1, $2) ON CONFLICT (name)
             DO UPDATE SET data = EXCLUDED.data WHERE $3 IS NULL OR stored.xmin::text = $3 RETURNING 1"
        );
        let expected = match old {
            Version::Unknown => None,
            Version::Absent => Some(""),
            Version::Tagged(transaction) => Some(transaction.as_str()),
        };
        let rows = self.query("write", &statement, &[(&name, Type::TEXT), data, (&expected, Type::TEXT)]).await?;
        Ok(rows.map(|rows| !rows.is_empty()))
    }

    async fn remove(&self, table: &str, name: &str) -> Result<()> {
        self.query("write", &format!("DELETE FROM {table} WHERE name = $1"), &[(&name, Type::TEXT)]).await.map(drop)
    }

    fn cannot(&self, verb: &str) -> impl Fn(tokio_postgres::Error) -> StoreError + use<> {
        let purpose = format!("{verb} {}", self.connector.place);
        move |error| failure(&purpose, &error)
    }
}

#[async_trait]
impl Service for Pg {
    fn address(&self, workspace: &str) -> String {
        format!("postgres://{}/{}.{}/{workspace}", self.connector.place, self.table.schema, self.table.name)
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        self.select(&format!("SELECT name FROM {} WHERE name <> $1", self.table.states()), "").await
    }

    async fn read(&self, workspace: &str) -> Result<Option<Bytes>> {
        Ok(self.select::<Option<String>>(&self.table.reading(), workspace).await?.pop().flatten().map(Bytes::from))
    }

    async fn write(&self, workspace: &str, state: Bytes, lock: Option<&LockInfo>) -> Result<()> {
        self.replace(workspace, state, lock, &Version::Unknown).await.map(drop)
    }

    /// The transaction that last wrote the row. A cluster needs it, since a peer may hold the lock while a copy is due.
    async fn version(&self, workspace: &str) -> Result<Version> {
        let statement = format!("SELECT xmin::text FROM {} WHERE name = $1", self.table.states());
        Ok(self.select(&statement, workspace).await?.pop().map_or(Version::Absent, Version::Tagged))
    }

    async fn replace(&self, workspace: &str, state: Bytes, lock: Option<&LockInfo>, old: &Version) -> Result<bool> {
        if lock.is_none() {
            self.create_table_if_missing().await?;
        }
        let digest = sha256(&state);
        self.session.lock().await.held.get_mut(workspace).into_iter().for_each(|held| held.digests.push(digest));
        let text = std::str::from_utf8(&state).map_err(|error| StoreError::Refused(error.to_string()))?;
        let written = self.upsert(&self.table.states(), workspace, (&text, Type::TEXT), old).await?;
        let missing = || StoreError::Refused(format!("The table of {} is missing.", self.address(workspace)));
        if !written.ok_or_else(missing)? {
            return Ok(false);
        }
        let Session { client, held } = &mut *self.session.lock().await;
        if let Some((client, held)) = client.as_ref().zip(held.get_mut(workspace)) {
            held.digests = vec![digest];
            // After a failure the wider lock stays, or the next connection takes the right one.
            _ = held.lock.narrow_to_row(client, &self.table, workspace).await;
        }
        Ok(true)
    }

    async fn delete_workspace(&self, workspace: &str) -> Result<()> {
        self.remove(&self.table.states(), workspace).await
    }

    async fn lock(&self, workspace: &str, note: LockInfo) -> Result<Locking> {
        self.create_table_if_missing().await?;
        let client = self.client().await?;
        let mut session = self.session.lock().await;
        // The server gives a connection the same lock twice.
        if let Some(held) = session.held.get(workspace) {
            return Ok(if held.id == note.id { Locking::Taken(note) } else { Locking::HeldBy(LockInfo::default()) });
        }
        let Some(lock) = Lock::take(&client, &self.table, workspace).await.map_err(self.cannot("lock"))? else {
            return Ok(Locking::HeldBy(LockInfo::default()));
        };
        let held = Held { id: note.id.clone(), lock, digests: Vec::new() };
        let held = session.held.entry(workspace.into()).or_insert(held);
        held.digests.push(self.digest(&client, workspace).await?);
        Ok(Locking::Taken(note))
    }

    async fn unlock(&self, workspace: &str, note: &LockInfo) -> Result<Unlocking> {
        let Session { client, held } = &mut *self.session.lock().await;
        let is_ours = held.get(workspace).is_some_and(|held| held.id == note.id);
        let Some((held, client)) = is_ours.then(|| held.remove(workspace)).flatten().zip(client.as_ref()) else {
            return Ok(Unlocking::NotLocked);
        };
        match held.lock.release(client).await {
            Err(error) if !connection::has_broken(&error) => Err(self.cannot("unlock")(error)),
            _ => Ok(Unlocking::Released),
        }
    }

    fn lock_outlives_holder(&self) -> bool {
        false
    }

    fn journal(self: Arc<Self>, workspace: &str) -> Option<(Arc<dyn Objects>, String)> {
        Some((self, format!("{workspace}/")))
    }
}

/// The journal's table. The peers would take a row in their own for a workspace.
#[async_trait]
impl Objects for Pg {
    fn describe(&self, name: &str) -> String {
        format!("postgres://{}/{}.{}_journal/{name}", self.connector.place, self.table.schema, self.table.name)
    }

    async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let statement = format!("SELECT data FROM {} WHERE name = $1", self.table.journal());
        Ok(self.select::<Vec<u8>>(&statement, name).await?.pop().map(Bytes::from))
    }

    async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        let journal = self.table.journal();
        while self.upsert(&journal, name, (&&content[..], Type::BYTEA), &Version::Unknown).await?.is_none() {
            self.create_journal().await?;
        }
        Ok(())
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.remove(&self.table.journal(), name).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        self.select(&format!("SELECT name FROM {} WHERE strpos(name, $1) = 1", self.table.journal()), prefix).await
    }
}

impl Table {
    fn states(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.name))
    }

    fn journal(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&format!("{}_journal", self.name)))
    }

    fn reading(&self) -> String {
        format!("SELECT data FROM {} WHERE name = $1", self.states())
    }
}

fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
