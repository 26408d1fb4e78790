//! Follows a run: shows its events, writes the files that it changes, and finds it again when the connection breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hectare_cluster::{Connection, describe, is_transient};
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Event, Plan};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{
    Entry, Finished, FollowRequest, Resupplying, RunRef, Secrets, Status, Update, diagnostics_from_wire,
};
use hectare_proto::planfile;
use hectare_run::Applied;
use tonic::{Code, Streaming};

use super::files::Files;
use super::{Client, cluster_failed};
use crate::failure::Outcome;
use crate::ui::{EventSink, Ui};

/// Long enough for another coordinator to take over, or for the only one to be started again.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Followed<'a> {
    ui: &'a Ui,
    client: Client,
    request: FollowRequest,
    stream: Option<Streaming<Update>>,
    events: EventSink,
    files: Option<Files>,
    /// What a coordinator that takes the run over must be given again.
    secrets: Secrets,
    is_resupplied: bool,
    /// What came while nobody was asking.
    ending: Option<Finished>,
}

impl<'a> Followed<'a> {
    pub(super) fn new(ui: &'a Ui, client: Client, id: String) -> Followed<'a> {
        let request = FollowRequest { id, ..FollowRequest::default() };
        Followed {
            ui,
            client,
            request,
            stream: None,
            events: ui.events(),
            files: None,
            secrets: Secrets::default(),
            is_resupplied: true,
            ending: None,
        }
    }

    pub fn returning(self, files: Files) -> Self {
        Followed { files: Some(files), ..self }
    }

    pub fn holding(self, secrets: Secrets) -> Self {
        Followed { secrets, ..self }
    }

    pub fn until_now(mut self) -> Self {
        self.request.until_now = true;
        self
    }

    pub fn without_events(self) -> Self {
        Followed { events: Box::new(drop), ..self }
    }

    /// What to do at each signal.
    pub fn canceller(&self) -> impl FnMut(u32) + use<> {
        let (client, run, mut notices) = (self.client.clone(), self.reference(), self.ui.events());
        move |signals| {
            let notice = match signals {
                1 => {
                    "\nInterrupted. Waiting for what is running, to save it. Interrupt again to ask providers to stop."
                }
                _ => "\nAsking providers to stop. Interrupt again to leave at once; the cluster saves what is done.",
            };
            notices(vec![Event::Notice(notice.into())]);
            tokio::spawn(cancel(client.clone(), run.clone()));
        }
    }

    pub async fn plan(&mut self) -> Outcome<(Plan, Diagnostics)> {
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

    /// The diagnostics hold an error unless it succeeded.
    pub async fn end(&mut self) -> Outcome<(Finished, Diagnostics)> {
        loop {
            if let Kind::Finished(mut finished) =
                self.next().await?.ok_or_else(|| cluster_failed("the run's log has no end"))?
            {
                let diagnostics = self.conclude(&mut finished).await;
                return Ok((finished, diagnostics));
            }
        }
    }

    pub async fn applied(&mut self) -> Outcome<Applied> {
        let (finished, diagnostics) = self.end().await?;
        let Some(state) = finished.state else { return Err(diagnostics.into()) };
        let (state, tally) =
            (Arc::new(state.unpack().map_err(cluster_failed)?), finished.tally.unwrap_or_default().into());
        Ok(Applied { state, saved: !finished.unsaved, tally, diagnostics })
    }

    /// If the run is over already, its log says why.
    pub async fn approve(&mut self) -> Outcome {
        let run = self.reference();
        match self
            .client
            .insist(|connection| {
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
    pub async fn attend<T>(&mut self, asking: impl Future<Output = T>) -> T {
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

    /// Whether the run knows. After a signal it has been told already, and a second time would stop its providers.
    pub async fn cancel(&self) -> bool {
        self.ui.signals.have_come() || cancel(self.client.clone(), self.reference()).await
    }

    /// The next update that is not events, which it shows on the way. None at the end of the log.
    pub async fn next(&mut self) -> Outcome<Option<Kind>> {
        if let Some(finished) = self.ending.take() {
            return Ok(Some(Kind::Finished(finished)));
        }
        while let Some(update) = self.receive().await? {
            let seen = if update.edition == self.request.edition { self.request.skip } else { 0 };
            (self.request.edition, self.request.skip) = (update.edition, seen + 1);
            match update.kind {
                Some(Kind::Events(batch)) => {
                    let events = batch.events.into_iter().filter_map(|event| Some(event.kind?.into_event()));
                    (self.events)(events.collect::<Result<_, _>>().map_err(cluster_failed)?);
                }
                None => {}
                other => return Ok(other),
            }
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Outcome<Option<Update>> {
        let mut broken_since = None;
        loop {
            let status = match self.try_receive().await {
                Err(status) if is_transient(&status) => status,
                other => return Ok(other?),
            };
            self.is_resupplied = self.secrets == Secrets::default();
            if self.stream.take().is_some() {
                broken_since = None;
                (self.events)(vec![Event::Notice("Lost the coordinator; trying to reach it again.".into())]);
            }
            if broken_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                let hint = format!("the run may be going on: hectare runs logs -f {}", self.request.id);
                return Err(cluster_failed(describe(status)).hint(hint));
            }
            self.client.reconnect().await;
        }
    }

    async fn try_receive(&mut self) -> Result<Option<Update>, tonic::Status> {
        if !self.is_resupplied {
            let request = Resupplying { id: self.request.id.clone(), secrets: Some(self.secrets.clone()) };
            match self.client.connection.coordinator().resupply(request).await {
                Err(status) if is_transient(&status) => return Err(status),
                // If it was refused, the run's log says what came of that.
                _ => self.is_resupplied = true,
            }
        }
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => none.insert(self.client.connection.coordinator().follow(self.request.clone()).await?.into_inner()),
        };
        stream.message().await
    }

    async fn conclude(&mut self, finished: &mut Finished) -> Diagnostics {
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
        RunRef { id: self.request.id.clone() }
    }
}

async fn cancel(mut client: Client, run: RunRef) -> bool {
    let call = |connection: Connection| {
        let run = run.clone();
        async move { connection.coordinator().cancel(run).await }
    };
    client.insist(call).await.is_ok()
}

impl Client {
    /// Makes the call until a leader answers it.
    async fn insist<T, F: Future<Output = Result<T, tonic::Status>>>(
        &mut self,
        call: impl Fn(Connection) -> F,
    ) -> Result<T, tonic::Status> {
        let start = Instant::now();
        loop {
            match call(self.connection.clone()).await {
                Err(status) if is_transient(&status) && start.elapsed() < PATIENCE => self.reconnect().await,
                answer => return answer,
            }
        }
    }

    async fn reconnect(&mut self) {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if let Ok(connection) = self.dialer.connect().await {
            self.connection = connection;
        }
    }
}

fn ending(status: Status) -> Diagnostic {
    match status {
        Status::Cancelled => Diagnostic::error("The run was cancelled", "What it had done is in the state."),
        _ => Diagnostic::error("The run failed", "`hectare runs logs` shows what is known of it."),
    }
}
