//! The actor for one worker: the coordinator's end of its link, across broken streams, until its lease is over.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message, SpawnHandle, StreamHandler};
use hectare_link::LinkEnd;
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{self as wire, Frame};
use hectare_run::{WorkerId, WorkerLoad};
use tokio::sync::mpsc::UnboundedSender;
use tonic::{Status, Streaming};

use super::WorkerRegistry;
use crate::caller::Caller;

pub(super) struct Link {
    registry: Arc<WorkerRegistry>,
    id: WorkerId,
    name: String,
    token: Arc<Caller>,
    link_end: LinkEnd,
    incoming: Option<SpawnHandle>,
    /// When a frame last came; with no stream, when the last one ended.
    since: Instant,
}

pub(super) struct Attach {
    pub incoming: Streaming<Frame>,
    pub outgoing: UnboundedSender<Frame>,
}

pub(super) struct Deliver {
    pub run: String,
    pub body: Body,
}

pub(super) struct Dismiss(pub String);

impl Message for Dismiss {
    type Result = ();
}

impl Message for Attach {
    type Result = ();
}

impl Message for Deliver {
    type Result = ();
}

impl Actor for Link {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.registry.timing.heartbeat(), Link::tick);
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        tracing::info!(worker = self.name, "worker is gone");
        self.registry.remove_worker(self.id);
    }
}

impl Link {
    pub fn new(registry: Arc<WorkerRegistry>, id: WorkerId, name: String, token: Arc<Caller>) -> Link {
        Link { registry, id, name, token, link_end: LinkEnd::default(), incoming: None, since: Instant::now() }
    }

    /// The worker counts its lease from the last frame that it got, which is before the stream ended here.
    fn tick(&mut self, context: &mut Context<Self>) {
        let timing = self.registry.timing;
        match self.incoming {
            Some(_)
                if self.since.elapsed() > timing.silence() || self.token.is_revoked() || self.token.has_expired() =>
            {
                self.detach(context)
            }
            Some(_) => self.link_end.beat(None),
            None if self.since.elapsed() > timing.lease() + timing.grace() + timing.heartbeat() => context.stop(),
            None => {}
        }
    }

    fn detach(&mut self, context: &mut Context<Self>) {
        let Some(incoming) = self.incoming.take() else { return };
        tracing::info!(worker = self.name, "worker is unreachable");
        context.cancel_future(incoming);
        self.link_end.detach();
        self.since = Instant::now();
        self.registry.update(self.id, |member| member.is_reachable = false);
    }

    /// What it said may have been an outcome that a run is waiting for, so it must not resume.
    fn dismiss(&mut self, cause: &str, context: &mut Context<Self>) {
        tracing::error!(worker = self.name, "dropping the worker: {cause}");
        self.registry.update(self.id, |member| member.may_resume = false);
        self.detach(context);
    }

    fn hear(&mut self, run: &str, body: Body, context: &mut Context<Self>) -> anyhow::Result<()> {
        match (body, self.registry.subscriber(run)) {
            (Body::Draining(_), _) => self.registry.update(self.id, |member| member.is_draining = true),
            (Body::Leaving(_), _) => context.stop(),
            (report @ (Body::CopyReport(_) | Body::CheckReport(_)), _) => {
                self.registry.hear_report(self.id, run, report)
            }
            (Body::Files(changes), Some(run)) => run.change_files(self.id, changes.entries)?,
            (Body::Report(report), Some(run)) => run.report(self.id, report)?,
            (Body::Recalled(bundle), Some(run)) => run.hear_recalled(self.id, *bundle)?,
            (Body::Files(_) | Body::Report(_) | Body::Recalled(_), None) => {}
            _ => anyhow::bail!("it sent a frame that only a coordinator sends"),
        }
        Ok(())
    }
}

impl Handler<Attach> for Link {
    type Result = ();

    fn handle(&mut self, Attach { incoming, outgoing }: Attach, context: &mut Context<Self>) {
        self.incoming.take().into_iter().for_each(|old| _ = context.cancel_future(old));
        self.incoming = Some(context.add_stream(incoming));
        self.link_end.attach(outgoing);
        self.since = Instant::now();
        self.registry.update(self.id, |member| member.is_reachable = true);
    }
}

impl Handler<Deliver> for Link {
    type Result = ();

    fn handle(&mut self, Deliver { run, body }: Deliver, _: &mut Context<Self>) {
        self.link_end.send(&run, body);
    }
}

impl Handler<Dismiss> for Link {
    type Result = ();

    fn handle(&mut self, Dismiss(cause): Dismiss, context: &mut Context<Self>) {
        self.dismiss(&cause, context);
    }
}

impl StreamHandler<Result<Frame, Status>> for Link {
    fn handle(&mut self, frame: Result<Frame, Status>, context: &mut Context<Self>) {
        let Ok(frame) = frame else { return self.detach(context) };
        if self.incoming.is_none() {
            return;
        }
        self.since = Instant::now();
        if let Some(wire::Load { tasks, memory_used, memory_limit }) = frame.load {
            self.registry.update(self.id, |member| {
                member.load = WorkerLoad { tasks: tasks as usize, memory_used, memory_limit }
            });
            tracing::trace!(worker = self.name, tasks, "load heard");
        }
        let Some((run, body)) = self.link_end.accept(frame) else { return };
        if let Err(error) = self.hear(&run, body, context) {
            self.dismiss(&format!("{error:#}"), context);
        }
    }

    fn finished(&mut self, context: &mut Context<Self>) {
        self.detach(context);
    }
}
