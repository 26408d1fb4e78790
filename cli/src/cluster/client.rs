//! The connection to a cluster's coordinator, which is made again when it breaks.

use std::time::{Duration, Instant};

use hectare_client::{Connection, Dialer, describe, is_transient};
use hectare_retry::jittered;

use super::credentials;
use crate::context::Context;
use crate::failure::{Failure, Result, failed, sentence};

/// This is long enough for another coordinator to take over, or for the only one to be started again.
pub const RECONNECT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Client {
    dialer: Dialer,
    pub connection: Connection,
}

impl Client {
    pub async fn connect(context: Context<'_>) -> Result<Client> {
        let shared = context.estate.map(|estate| &estate.shared.connection);
        if let Some((dialer, connection)) = shared.and_then(|shared| shared.borrow().clone()) {
            return Ok(Client { dialer, connection });
        }
        let dialer = credentials::dialer(context.environment, &urls(context)?).await.map_err(cluster_failed)?;
        let connection = dialer.connect_patiently().await.map_err(cluster_failed)?;
        shared.map(|shared| shared.replace(Some((dialer.clone(), connection.clone()))));
        Ok(Client { connection, dialer })
    }

    /// Makes the call until a leader answers it.
    pub async fn call_leader<T, F: Future<Output = Result<T, tonic::Status>>>(
        &mut self,
        call: impl Fn(Connection) -> F,
    ) -> Result<T, tonic::Status> {
        let start = Instant::now();
        loop {
            match call(self.connection.clone()).await {
                Err(status) if is_transient(&status) && start.elapsed() < RECONNECT_TIMEOUT => self.reconnect().await,
                answer => return answer,
            }
        }
    }

    pub async fn reconnect(&mut self) {
        tokio::time::sleep(jittered(Duration::from_millis(500))).await;
        if let Ok(connection) = self.dialer.connect().await {
            self.connection = connection;
        }
    }
}

pub fn urls(context: Context) -> Result<String> {
    let urls = context.environment.setting("HECTARE_COORDINATOR");
    urls.ok_or_else(|| failed("No cluster", "This needs a cluster, and HECTARE_COORDINATOR is not set."))
}

pub fn cluster_failed(cause: impl std::fmt::Display) -> Failure {
    failed("The cluster cannot do this", sentence(format_args!("{cause:#}")))
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Failure {
        cluster_failed(describe(status))
    }
}
