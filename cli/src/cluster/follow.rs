//! Follows a run: shows its events, writes the files that it changes, and finds it again when the connection breaks.
//!
//! A run's log is a stream of updates: events, at most one plan, and an end. The follower counts the updates that it
//! has seen of the log's current edition, so a new connection goes on from there. A coordinator that takes a run over
//! lacks its secrets, so the follower sends them again first.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Instant;

use hectare_client::{Connection, describe, is_transient};
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Event, Plan};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{
    Cancellation, Entry, Finished, FollowRequest, Resupplying, RunRef, Secrets, Status, Update, diagnostics_from_wire,
};
use hectare_proto::planfile;
use hectare_run::{Applied, Saved};
use tonic::{Code, Streaming};

use super::client::{Client, RECONNECT_TIMEOUT, cluster_failed};
use super::files::Files;
use crate::failure::Result;
use crate::interrupt::LAST_SIGNAL;
use crate::ui::{EventSink, Ui};

pub struct Follower<'a> {
    ui: &'a Ui,
    client: Client,
    request: FollowRequest,
    /// A random name, which tells this process's cancellations from those of others.
    caller: String,
    stream: Option<Streaming<Update>>,
    events: EventSink,
    files: Option<Files>,
    /// What a coordinator that takes the run over must be given again.
    secrets: Vec<Resupplying>,
    is_resupplied: bool,
    /// The run's end, if it came during `follow_during`.
    ending: Option<Finished>,
}

impl<'a> Follower<'a> {
    pub fn new(ui: &'a Ui, client: Client, id: String) -> Follower<'a> {
        let request = FollowRequest { id, ..FollowRequest::default() };
        Follower {
            ui,
            client,
            request,
            caller: format!("{:x}", RandomState::new().hash_one(())),
            stream: None,
            events: ui.events(),
            files: None,
            secrets: Vec::new(),
            is_resupplied: true,
            ending: None,
        }
    }

    pub fn returning(self, files: Files) -> Self {
        Follower { files: Some(files), ..self }
    }

    /// They are the run's own, or those of its roots.
    pub fn holding(self, mut secrets: Vec<Resupplying>) -> Self {
        secrets.retain(|it| it.secrets.iter().any(|secrets| *secrets != Secrets::default()));
        Follower { secrets, ..self }
    }

    /// Goes on where another follower has got to.
    pub fn at(self, request: FollowRequest) -> Self {
        Follower { request, ..self }
    }

    pub fn seen(&self) -> FollowRequest {
        self.request.clone()
    }

    /// Its connection may be a newer one than it was given.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn until_now(mut self) -> Self {
        self.request.until_now = true;
        self
    }

    pub fn without_events(self) -> Self {
        Follower { events: Box::new(drop), ..self }
    }

    /// What to do at each signal.
    pub fn canceller(&self) -> impl FnMut(u32) + use<> {
        let client = self.client.clone();
        let run = self.request.id.clone();
        let caller = self.caller.clone();
        let mut notices = self.ui.events();
        move |signals| {
            let notice = match signals {
                1 => {
                    "\nInterrupted. Waiting for what is running, to save it. Interrupt again to ask providers to stop."
                }
                LAST_SIGNAL.. => "\nLeaving. The cluster kills the providers, and saves what is done.",
                _ => "\nAsking providers to stop. Interrupt again to kill them and leave at once.",
            };
            notices(vec![Event::Notice(notice.into())]);
            let cancelled = cancel(client.clone(), cancellation(&run, &caller, signals));
            tokio::spawn(async move {
                if cancelled.await && signals >= LAST_SIGNAL {
                    std::process::exit(1);
                }
            });
        }
    }

    pub async fn plan(&mut self) -> Result<(Plan, Diagnostics)> {
        match self.next().await? {
            Some(Kind::Planned(planned)) => {
                let mut diagnostics = diagnostics_from_wire(planned.diagnostics);
                diagnostics.extend(self.return_files(planned.files).await);
                Ok((planfile::read(&planned.plan).map_err(cluster_failed)?, diagnostics))
            }
            Some(Kind::Finished(mut finished)) => Err(self.conclude(&mut finished).await.into()),
            _ => Err(cluster_failed("the run's log has no plan")),
        }
    }

    /// For a run that only plans.
    pub async fn plan_and_end(&mut self) -> Result<(Plan, Diagnostics)> {
        let (plan, mut diagnostics) = self.plan().await?;
        let (_, later) = self.end().await?;
        diagnostics.extend(later.into_iter().filter(|_| !plan.errored));
        Ok((plan, diagnostics))
    }

    /// Waits for the run's end. The diagnostics hold an error unless the run succeeded.
    pub async fn end(&mut self) -> Result<(Finished, Diagnostics)> {
        loop {
            if let Kind::Finished(mut finished) =
                self.next().await?.ok_or_else(|| cluster_failed("the run's log has no end"))?
            {
                let diagnostics = self.conclude(&mut finished).await;
                return Ok((finished, diagnostics));
            }
        }
    }

    pub async fn applied(&mut self) -> Result<Applied> {
        let (finished, diagnostics) = self.end().await?;
        let Some(state) = finished.state else { return Err(diagnostics.into()) };
        let state = Arc::new(state.unpack().map_err(cluster_failed)?);
        let tally = finished.tally.unwrap_or_default().into();
        Ok(Applied {
            state,
            saved: if finished.unsaved { Saved::Not } else { Saved::InSnapshot },
            tally,
            diagnostics,
            root_values: Default::default(),
        })
    }

    /// Approves the plan. It is no error if the run is over already, or a rule wants others' approvals: its log says so.
    pub async fn approve(&mut self) -> Result {
        let run = self.reference();
        match self
            .client
            .call_leader(|connection| {
                let run = run.clone();
                async move { connection.coordinator().approve(run).await }
            })
            .await
        {
            Err(status) if status.code() != Code::FailedPrecondition => Err(status.into()),
            _ => Ok(()),
        }
    }

    /// Keeps following while the user is asked, since a run without followers is cancelled.
    pub async fn follow_during<T>(&mut self, asking: impl Future<Output = T>) -> T {
        let listen = async {
            while let Ok(Some(update)) = self.next().await {
                if let Kind::Finished(finished) = update {
                    self.ending = Some(finished);
                    break;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            answer = asking => answer,
            never = listen => never,
        }
    }

    /// Cancels the run as a first signal does, and says whether that has reached it.
    pub async fn cancel(&self) -> bool {
        self.ui.signals.have_come()
            || cancel(self.client.clone(), cancellation(&self.request.id, &self.caller, 1)).await
    }

    /// The next update that is not events, which it shows on the way. None at the end of the log.
    pub async fn next(&mut self) -> Result<Option<Kind>> {
        if let Some(finished) = self.ending.take() {
            return Ok(Some(Kind::Finished(finished)));
        }
        while let Some(update) = self.receive().await? {
            let seen = if update.edition == self.request.edition { self.request.skip } else { 0 };
            self.request.edition = update.edition;
            self.request.skip = seen + 1;
            match update.kind {
                Some(Kind::Events(batch)) => {
                    let events = batch.into_events();
                    (self.events)(events.collect::<Result<_, _>>().map_err(cluster_failed)?);
                }
                None => {}
                other => return Ok(other),
            }
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Result<Option<Update>> {
        let mut broken_since = None;
        loop {
            let status = match self.try_receive().await {
                Err(status) if is_transient(&status) => status,
                other => return Ok(other?),
            };
            self.is_resupplied = self.secrets.is_empty();
            if self.stream.take().is_some() {
                broken_since = None;
                (self.events)(vec![Event::Notice("Lost the coordinator; trying to reach it again.".into())]);
            }
            if broken_since.get_or_insert_with(Instant::now).elapsed() > RECONNECT_TIMEOUT {
                let hint = format!("the run may be going on: hectare runs logs -f {}", self.request.id);
                return Err(cluster_failed(describe(status)).hint(hint));
            }
            self.client.reconnect().await;
        }
    }

    async fn try_receive(&mut self) -> Result<Option<Update>, tonic::Status> {
        for request in self.secrets.iter().filter(|_| !self.is_resupplied) {
            match self.client.connection.coordinator().resupply(request.clone()).await {
                Err(status) if is_transient(&status) => return Err(status),
                // If it was refused, the run's log says what came of that.
                _ => {}
            }
        }
        self.is_resupplied = true;
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => none.insert(self.client.connection.coordinator().follow(self.request.clone()).await?.into_inner()),
        };
        stream.message().await
    }

    pub(super) async fn conclude(&mut self, finished: &mut Finished) -> Diagnostics {
        let mut diagnostics = diagnostics_from_wire(std::mem::take(&mut finished.diagnostics));
        if finished.status() != Status::Succeeded && !diagnostics.has_errors() {
            diagnostics.push(ending(finished.status()));
        }
        diagnostics.extend(self.return_files(std::mem::take(&mut finished.files)).await);
        diagnostics
    }

    async fn return_files(&self, changes: Vec<Entry>) -> Diagnostics {
        match self.files.as_ref().filter(|_| !changes.is_empty()) {
            Some(files) => files.restore(&self.client.connection, changes).await.1,
            None => Diagnostics::default(),
        }
    }

    fn reference(&self) -> RunRef {
        RunRef::of(&self.request.id)
    }
}

/// Each signal so far has a name, so that it counts once however often the call is repeated.
fn cancellation(run: &str, caller: &str, signals: u32) -> Cancellation {
    Cancellation { id: run.into(), requests: (1..=signals).map(|signal| format!("{caller}-{signal}")).collect() }
}

async fn cancel(mut client: Client, run: Cancellation) -> bool {
    let call = |connection: Connection| {
        let run = run.clone();
        async move { connection.coordinator().cancel(run).await }
    };
    client.call_leader(call).await.is_ok()
}

fn ending(status: Status) -> Diagnostic {
    match status {
        Status::Cancelled => Diagnostic::error("The run was cancelled", "What it had done is in the state."),
        _ => Diagnostic::error("The run failed", "`hectare runs logs` shows what is known of it."),
    }
}
