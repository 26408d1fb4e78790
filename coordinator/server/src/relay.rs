//! A standby passes connections on to the leader, unopened, so that a load balancer may send them to any coordinator.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::storage::Candidate;

const PATIENCE: Duration = Duration::from_secs(3);
/// Nobody has shown a token yet, and each takes two file descriptors. More wait in the listener's queue.
const MOST_CONNECTIONS: usize = 4096;

/// Returns only if it cannot start. Dropping it frees the address, and ends its connections.
pub async fn relay(candidate: &Candidate, listen: SocketAddr) -> anyhow::Error {
    let listener = match hectare_telemetry::listen(listen).await {
        Ok(listener) => listener,
        Err(error) => return error,
    };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((client, _)) => connections.push(pass_on(client, candidate)),
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(ended) = connections.next() => if let Err(error) = ended {
                tracing::debug!("a relayed connection broke: {error:#}");
            },
        }
    }
}

async fn pass_on(mut client: TcpStream, candidate: &Candidate) -> anyhow::Result<()> {
    let connect = async {
        let address = candidate.leaders_address().await?.context("no other coordinator leads with --advertise")?;
        let (host, port) = address.rsplit_once(':').context("the leader's address has no port")?;
        anyhow::Ok(TcpStream::connect((host, port.parse()?)).await?)
    };
    let mut leader = timeout(PATIENCE, connect).await??;
    client.set_nodelay(true).and_then(|()| leader.set_nodelay(true))?;
    Ok(tokio::io::copy_bidirectional(&mut client, &mut leader).await.map(drop)?)
}
