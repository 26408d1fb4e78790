//! Keeps a stream to whichever coordinator leads.

use std::time::Duration;

use hectare_client::{Connection, Dialer, describe};
use hectare_link::Timing;
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Frame, Hello};
use hectare_retry::jittered;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

const PAUSE: Duration = Duration::from_millis(500);

pub enum StreamEvent {
    Joined {
        connection: Connection,
        outgoing: UnboundedSender<Frame>,
        timing: Timing,
    },
    Forgotten,
    Frame(Box<Frame>),
    Broken,
    /// Trying again would not help.
    Refused(anyhow::Error),
}

pub async fn keep(dialer: Dialer, mut hello: Hello, stream_events: UnboundedSender<StreamEvent>) {
    let mut last_complaint = String::new();
    loop {
        let failure = match timeout(2 * Timing::default().silence(), join(&dialer, &hello)).await {
            Ok(Ok((joined, frames, timing))) => {
                last_complaint.clear();
                hello.resuming = true;
                let _ = stream_events.send(joined);
                listen(frames, timing, &stream_events).await
            }
            Ok(Err(status)) if is_final(&status) => {
                return drop(stream_events.send(StreamEvent::Refused(describe(status))));
            }
            Ok(Err(status)) => status,
            Err(_) => Status::unavailable("the coordinator does not answer"),
        };
        let _ = stream_events.send(StreamEvent::Broken);
        let complaint = describe(failure).to_string();
        if std::mem::replace(&mut last_complaint, complaint) != last_complaint {
            tracing::warn!("{last_complaint}; trying again");
        }
        sleep(jittered(PAUSE)).await;
    }
}

async fn join(dialer: &Dialer, hello: &Hello) -> Result<(StreamEvent, Streaming<Frame>, Timing), Status> {
    let mut connection = dialer.connect().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let (outgoing, to_send) = unbounded_channel();
    let _ = outgoing.send(Frame { body: Some(Body::Hello(hello.clone())), ..Frame::default() });
    let mut frames = connection.dispatch().join(UnboundedReceiverStream::new(to_send)).await?.into_inner();
    let Some(Body::Welcome(welcome)) = frames.message().await?.and_then(|frame| frame.body) else {
        return Err(Status::unavailable("the coordinator gave no welcome"));
    };
    let timing = Timing::from_lease_seconds(welcome.lease_seconds);
    connection.patience = timing.lease();
    let stream_events =
        if welcome.forgotten { StreamEvent::Forgotten } else { StreamEvent::Joined { connection, outgoing, timing } };
    Ok((stream_events, frames, timing))
}

/// Gives the reason why the stream ended.
async fn listen(mut frames: Streaming<Frame>, timing: Timing, stream_events: &UnboundedSender<StreamEvent>) -> Status {
    loop {
        match timeout(timing.silence(), frames.message()).await {
            Ok(Ok(Some(frame))) => drop(stream_events.send(StreamEvent::Frame(Box::new(frame)))),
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
