//! Keeps a stream to whichever coordinator leads.

use std::time::Duration;

use hectare_cluster::link::SILENCE;
use hectare_cluster::{Connection, Dialer, describe};
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Frame, Hello};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

const PAUSE: Duration = Duration::from_millis(500);

pub enum News {
    Joined {
        connection: Connection,
        outgoing: UnboundedSender<Frame>,
    },
    Forgotten,
    Frame(Box<Frame>),
    Broken,
    /// Trying again would not help.
    Refused(anyhow::Error),
}

pub async fn keep(dialer: Dialer, mut hello: Hello, news: UnboundedSender<News>) {
    let mut last_complaint = String::new();
    loop {
        let failure = match timeout(2 * SILENCE, join(&dialer, &hello)).await {
            Ok(Ok((joined, frames))) => {
                last_complaint.clear();
                hello.resuming = true;
                let _ = news.send(joined);
                listen(frames, &news).await
            }
            Ok(Err(status)) if is_final(&status) => return drop(news.send(News::Refused(describe(status)))),
            Ok(Err(status)) => status,
            Err(_) => Status::unavailable("the coordinator does not answer"),
        };
        let _ = news.send(News::Broken);
        let complaint = describe(failure).to_string();
        if std::mem::replace(&mut last_complaint, complaint) != last_complaint {
            tracing::warn!("{last_complaint}; trying again");
        }
        sleep(PAUSE).await;
    }
}

async fn join(dialer: &Dialer, hello: &Hello) -> Result<(News, Streaming<Frame>), Status> {
    let connection = dialer.connect().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let (outgoing, to_send) = unbounded_channel();
    let _ = outgoing.send(Frame { body: Some(Body::Hello(hello.clone())), ..Frame::default() });
    let mut frames = connection.dispatch().join(UnboundedReceiverStream::new(to_send)).await?.into_inner();
    match frames.message().await?.and_then(|frame| frame.body) {
        Some(Body::Welcome(welcome)) if welcome.forgotten => Ok((News::Forgotten, frames)),
        Some(Body::Welcome(_)) => Ok((News::Joined { connection, outgoing }, frames)),
        _ => Err(Status::unavailable("the coordinator gave no welcome")),
    }
}

/// Gives the reason why the stream ended.
async fn listen(mut frames: Streaming<Frame>, news: &UnboundedSender<News>) -> Status {
    loop {
        match timeout(SILENCE, frames.message()).await {
            Ok(Ok(Some(frame))) => drop(news.send(News::Frame(Box::new(frame)))),
            Ok(Ok(None)) => return Status::unavailable("the coordinator ended the stream"),
            Ok(Err(status)) => return status,
            Err(_) => return Status::unavailable("the coordinator has gone silent"),
        }
    }
}

fn is_final(status: &Status) -> bool {
    let refusals = [Code::Unauthenticated, Code::PermissionDenied, Code::FailedPrecondition, Code::InvalidArgument];
    refusals.contains(&status.code())
}
