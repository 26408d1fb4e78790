//! One attempt at one job in a runner: opening it, passing on what it says, and cancelling it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::State;
use hectare_proto::cluster as wire;
use hectare_run::life::Halt;
use hectare_run::{GateAccess, JournalSink};
use hectare_runner::protocol::{Done, FromRunner, Opening, Product, ToRunner, Work};
use prost::Message;

use super::Execution;
use crate::lock;
use crate::policy::Phase;
use crate::runners::{Ending, Lease, Need, Runner};
use crate::runs::gates::{GateSeat, Gates};
use crate::runs::live::LAST_CANCELLATION;

/// How often a run is started again, after losing its leader or its runner's host, without getting on in between.
const MOST_RETRIES: u32 = 4;

/// An engine that is deep in one expression hears no cancellation, so from then on it has only this much CPU time. An
/// apply that is cancelled once has more, since the results that it is about to store are worth waiting for.
const TIME_TO_STOP: Duration = Duration::from_secs(3);
const TIME_TO_STOP_APPLYING: Duration = Duration::from_secs(30);
/// A frozen runner uses no CPU time. It is killed this long after the last cancellation.
const LONGEST_FREEZE: Duration = Duration::from_secs(30);

pub(super) struct Assignment<'a> {
    pub work: Work,
    pub subject: Subject<'a>,
    pub journal: Option<Arc<dyn JournalSink>>,
}

/// What a job starts from.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Request,
    /// The request too.
    State(&'a State),
    /// The plan that the run has made or was given.
    Plan,
}

pub(super) enum Failure {
    /// The cause lies outside the run, which is to try again.
    Passing,
    /// The diagnostics are empty if the run was cancelled.
    Final(Diagnostics),
}

impl Execution<'_> {
    pub(super) async fn take_runner(&self, need: Need<'_>) -> Result<Lease, Halt> {
        let note_wait =
            || self.live.notice("Waiting for other runs to finish: the coordinator is at its limit.".into());
        let taken = self.unless_cancelled(self.runs.runners.take(&self.live.state, need, note_wait)).await?;
        taken.map_err(super::halting("Cannot start a runner process"))
    }

    pub(super) async fn attempt(&mut self, assignment: Assignment<'_>) -> Result<(Product, Diagnostics), Failure> {
        let Assignment { work, subject, journal } = assignment;
        let plan_file = self.plan_file.clone();
        let (file, need) = match subject {
            Subject::Plan => (&plan_file, Need::Plan(&plan_file)),
            Subject::Request | Subject::State(_) => (&self.spec.submission.request, Need::State),
        };
        let mut lease = match self.lease.take() {
            Some(lease) => lease,
            None => self.take_runner(need).await?,
        };
        self.count_retry().await?;
        let phase = if journal.is_some() { Phase::Apply } else { Phase::Plan };
        let renewal = self.renew_identity(phase).await.map_err(super::halting("Cannot sign the run's token"))?;
        let runner = &mut lease.runner;
        runner.allow(Some(self.runs.limits.cpu_time()));
        if let Subject::State(state) = subject {
            runner.give_state(state);
        }
        if matches!(work, Work::Plan { .. } | Work::Apply { .. }) {
            runner.give_fingerprints(self.fingerprints.read().await);
        }
        // A watch writes nothing, and must not make a run share its gate.
        let own_gates = matches!(work, Work::ReadForDrift(..)).then(Gates::default);
        let seat = own_gates.as_ref().unwrap_or(&self.runs.gates).join(&self.live.state);
        let opening = self.next_opening(runner, &seat, phase);
        self.sessions.attach(runner.outbox.clone(), opening, phase);
        self.runs.open_sessions(&self.sessions);
        let may_hold = matches!(
            work,
            Work::Plan { is_for_another_run: false, .. } | Work::Enrol | Work::CheckOtherStates | Work::CheckOtherRoots
        );
        runner.begin(work, file, self.spec.secret_variables.clone(), may_hold);

        let ended = tokio::select! {
            ended = self.attend(runner, &seat, journal.as_deref()) => ended,
            never = self.keep_identity_fresh(phase, renewal) => match never {},
        };
        self.sessions.detach();
        lock(&self.live.loads).clear();
        let Done { diagnostics, homes, product } = ended.map_err(|ending| {
            self.gate_seat = Some(seat);
            self.failure_of(&ending)
        })?;
        match (&product, subject) {
            (Product::Planned { file, .. }, _) if may_hold => runner.note_held(file),
            (_, Subject::Plan) if may_hold && diagnostics.is_empty() => runner.note_held(file),
            _ => {}
        }
        lease.give_back();
        self.homes = homes;
        let diagnostics = diagnostics.into_iter().filter_map(|encoded| wire::Diagnostic::decode(encoded).ok());
        Ok((product, self.places.read(diagnostics.collect())))
    }

    /// Gives the time until the next renewal, if runs have tokens.
    async fn renew_identity(&self, phase: Phase) -> anyhow::Result<Option<Duration>> {
        let (identity, renewal) = self.runs.identities.sign(&self.live.info(), phase).await?.unzip();
        self.sessions.set_identity(identity);
        Ok(renewal)
    }

    async fn keep_identity_fresh(&self, phase: Phase, mut renewal: Option<Duration>) -> Infallible {
        while let Some(pause) = renewal {
            tokio::time::sleep(pause).await;
            renewal = self.renew_identity(phase).await.unwrap_or(renewal);
        }
        std::future::pending().await
    }

    /// The count is stored before the job begins, since the job may be what ends the leader.
    async fn count_retry(&mut self) -> Result<(), Failure> {
        if !std::mem::take(&mut self.is_retry) {
            return Ok(());
        }
        let retries = self.retries.fetch_add(1, Ordering::Relaxed) + 1;
        if retries > MOST_RETRIES {
            self.is_abandoned = true;
            let detail = format!("It has lost its coordinator or its runner {retries} times without getting on.");
            return Err(Failure::Final(Diagnostic::error("The run was cut off", detail).hint("run it again").into()));
        }
        self.store_retries(retries).await;
        Ok(())
    }

    /// If this fails, the run only gets more tries.
    pub(super) async fn store_retries(&self, retries: u32) {
        if let Err(error) = self.runs.archive.note_retries(&self.live.id, retries).await {
            tracing::warn!(%error, run = self.live.id, "cannot count the run's tries");
        }
    }

    fn next_opening(&mut self, runner: &mut Runner, seat: &GateSeat, phase: Phase) -> Opening {
        let gate = self.gate();
        let first_task = self.jobs << 32;
        self.jobs += 1;
        Opening {
            first_task,
            homes: self.homes.clone(),
            parallelism: self.spec.submission.parallelism.map(|limit| limit as usize),
            pool: self.spec.pool(&gate, phase).into(),
            restrictions: gate.restrictions(),
            is_alone: seat.is_alone(),
            edition: self.live.edition,
            has_parent: self.live.parent.is_some(),
            tree: self.spec.tree.encode_to_vec().into(),
            pages: runner.new_pages(&self.files.pages),
            ..Opening::default()
        }
    }

    /// No call of the job is under way when it returns, so nothing of a lost runner's can be written after that.
    async fn attend(
        &self,
        runner: &mut Runner,
        seat: &GateSeat,
        journal: Option<&dyn JournalSink>,
    ) -> Result<Done, Ending> {
        let mut calls = FuturesUnordered::new();
        let mut cancellations = 0;
        let mut has_gate = seat.is_alone();
        let mut frozen = std::pin::pin!(async {
            self.live.cancelled(LAST_CANCELLATION).await;
            tokio::time::sleep(LONGEST_FREEZE).await
        });
        let mut wanted = std::pin::pin!(seat.wanted());
        let mut cancelled = Box::pin(self.live.cancelled(1));
        let ended = loop {
            tokio::select! {
                message = runner.next() => match message {
                    Ok(FromRunner::Done(done)) => break Ok(*done),
                    Ok(FromRunner::Call(number, call)) => calls.push(self.answer(number, call, seat, journal)),
                    Ok(other) => self.hear(other, seat),
                    Err(ending) => break Err(ending),
                },
                Some(answer) = calls.next() => runner.outbox.send(&answer),
                () = &mut wanted, if has_gate => {
                    has_gate = false;
                    runner.outbox.send(&ToRunner::ShareGate);
                }
                () = &mut cancelled, if cancellations < 2 => {
                    cancellations += 1;
                    cancelled = Box::pin(self.live.cancelled(2));
                    runner.outbox.send(&ToRunner::Interrupt);
                    let is_patient = journal.is_some() && cancellations == 1;
                    runner.allow(Some(if is_patient { TIME_TO_STOP_APPLYING } else { TIME_TO_STOP }));
                }
                () = &mut frozen => break Err(Ending::OutOfTime),
            }
        };
        while calls.next().await.is_some() {}
        ended
    }

    fn hear(&self, message: FromRunner, seat: &GateSeat) {
        match message {
            FromRunner::Order(worker, order) => self.sessions.order(worker, order),
            FromRunner::Events(update, headway) => self.live.add_events(update, headway),
            FromRunner::Loads(loads) => *lock(&self.live.loads) = loads,
            FromRunner::Finished(counts) => {
                for (id, tasks) in counts {
                    self.runs.registry.count_tasks(id, tasks);
                    self.sessions.name_of(id).inspect(|name| self.live.count_tasks(name, tasks));
                }
            }
            FromRunner::Unreadable(id, cause) => {
                self.sessions.worker(id).into_iter().for_each(|it| it.dismiss(cause.clone()))
            }
            FromRunner::SideEffects(id, encoded) => {
                let unknown = |_| wire::SideEffects { may_lack_some: true, ..Default::default() };
                self.sessions.hear_side_effects(id, wire::SideEffects::decode(encoded).unwrap_or_else(unknown).into());
            }
            FromRunner::GateEntries(entries) => seat.hand_in(entries),
            FromRunner::LeaveGate(passage, task) => seat.user.leave(passage, task),
            FromRunner::WithdrawFromGate(passage) => seat.user.withdraw(passage),
            FromRunner::Call(..) | FromRunner::Done(_) => {}
        }
    }

    fn failure_of(&mut self, ending: &Ending) -> Failure {
        let cause = ending.explain(self.runs.limits.cpu_time());
        if *ending == Ending::OutOfTime && self.live.is_cancelled() {
            let detail = "It was still evaluating its configuration after it had been cancelled, so it was stopped.";
            return Failure::Final(Diagnostic::interrupted(detail).into());
        }
        tracing::warn!(run = self.live.id, "a run has lost its runner: {cause}");
        if !ending.is_worth_a_retry() {
            return Failure::Final(
                Diagnostic::error("The run was stopped", format!("It cannot go on: {cause}.")).into(),
            );
        }
        self.live.notice(format!("The run goes on in another runner, since {cause}."));
        self.is_retry = true;
        Failure::Passing
    }
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Failure {
        let (Halt::Failed(diagnostics) | Halt::Unsaved(_, diagnostics)) = halt;
        Failure::Final(diagnostics)
    }
}
