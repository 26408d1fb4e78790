//! A run that has not ended, as the calls about it see it: its status, its log, its approval and its cancellation.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::Stream;
use hectare_model::{Event, Headway};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Approval, Events, FollowRequest, Operation, RunInfo, Secrets, StateRef, Update};
use hectare_run::Load;
use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::RunSpec;
use super::parent::Member;
use crate::lock;
use crate::states::{Holder, Ticket};

/// Past this, a log takes no more events.
const LARGEST_LOG: usize = 256 << 20;

/// This one kills the run's providers.
pub const LAST_CANCELLATION: u32 = 3;

pub struct LiveRun {
    pub id: String,
    pub state: StateRef,
    /// The id of the run that this is a root of.
    pub parent: Option<String>,
    member: OnceLock<Member>,
    pub(super) loads: Mutex<Vec<Load>>,
    headway: Mutex<Option<Headway>>,
    pub(super) edition: u64,
    info: Mutex<RunInfo>,
    /// The log's receivers are the followers.
    log: watch::Sender<Log>,
    decisions: watch::Sender<Decisions>,
    cancel_requests: Mutex<HashSet<String>>,
    secrets: watch::Sender<Option<Secrets>>,
    /// Its place in the queue of its state's writers.
    ticket: Mutex<Option<Arc<Ticket>>>,
    ended: CancellationToken,
}

#[derive(Default)]
struct Log {
    /// Each update is encoded after its length.
    updates: Vec<Bytes>,
    bytes: usize,
    is_complete: bool,
}

#[derive(Clone, Copy, Default)]
struct Decisions {
    is_approved: bool,
    cancellations: u32,
}

impl LiveRun {
    /// Ids sort by age.
    pub fn new_id() -> String {
        let milliseconds = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        format!("{milliseconds:011x}{:07x}", rand::random::<u32>() >> 4)
    }

    pub fn new(spec: &RunSpec, parent: Option<String>) -> LiveRun {
        let info = RunInfo {
            id: LiveRun::new_id(),
            parent,
            state: Some(spec.place.state.clone()),
            operation: spec.submission.operation().into(),
            submitted_by: spec.signature.clone(),
            submitted_at: crate::now(),
            folder: spec.tree.root.clone(),
            approved_by: spec.is_approved.then(|| spec.signature.clone()),
            shares_state: spec.shares_state(),
            commit: spec.submission.commits.first().cloned(),
            provenance: spec.submission.provenance.clone(),
            override_reason: spec.submission.override_reason.clone(),
            plan_digest: spec.planning.iter().map(|planning| planning.plan_digest.clone()).collect(),
            authors: [spec.submitter.name().into()]
                .into_iter()
                .chain(spec.planning.iter().flat_map(|it| it.authors.clone()))
                .collect(),
            ..RunInfo::default()
        };
        LiveRun::of(info)
    }

    pub fn of(info: RunInfo) -> LiveRun {
        let cancellations = info.cancelled_by.is_some().into();
        let decisions = watch::Sender::new(Decisions { is_approved: info.approved_by.is_some(), cancellations });
        let id = info.id.clone();
        let state = info.state.clone().unwrap_or_default();
        LiveRun {
            id,
            state,
            parent: info.parent.clone(),
            member: OnceLock::new(),
            loads: Mutex::default(),
            headway: Mutex::default(),
            edition: rand::random(),
            info: Mutex::new(RunInfo { holding: None, waiting_for: None, ..info }),
            log: Default::default(),
            decisions,
            cancel_requests: Mutex::default(),
            secrets: Default::default(),
            ticket: Mutex::default(),
            ended: CancellationToken::new(),
        }
    }

    pub fn join(&self, member: Member) {
        let _ = self.member.set(member);
    }

    pub fn member(&self) -> Option<&Member> {
        self.member.get()
    }

    pub fn holder(&self) -> Holder {
        Holder::Run(self.id.clone())
    }

    /// `join` puts the run at the end of the queue, unless it has a place there.
    pub fn ticket(&self, join: impl FnOnce() -> Arc<Ticket>) -> Arc<Ticket> {
        lock(&self.ticket).get_or_insert_with(join).clone()
    }

    /// A run that may wait for an approval takes a place only once it has that, unless it locks the whole state.
    /// A root takes one when its turn among the roots has come.
    pub fn lines_up_at_once(&self) -> bool {
        let info = self.info();
        self.parent.is_none()
            && matches!(info.operation(), Operation::Apply | Operation::Import)
            && (!info.shares_state || self.is_approved())
    }

    pub fn info(&self) -> RunInfo {
        lock(&self.info).clone()
    }

    pub fn describe(&self, change: impl FnOnce(&mut RunInfo)) {
        change(&mut lock(&self.info));
    }

    pub fn count_tasks(&self, worker: &str, tasks: u64) {
        if tasks > 0 {
            *lock(&self.info).tasks.entry(worker.into()).or_default() += tasks;
        }
    }

    /// Each approver counts once.
    pub fn add_approval(&self, approval: Approval) {
        let approvals = &mut lock(&self.info).approvals;
        approvals.retain(|earlier| earlier.by != approval.by);
        approvals.push(approval);
    }

    pub fn approve(&self, by: &str) {
        lock(&self.info).approved_by.get_or_insert_with(|| by.into());
        self.decisions.send_modify(|decisions| decisions.is_approved = true);
    }

    /// Each request counts once, however often it comes. With no names, this call is one.
    pub fn cancel(&self, by: &str, requests: &[String]) {
        let mut seen = lock(&self.cancel_requests);
        let new = requests.iter().take(LAST_CANCELLATION as usize).filter(|name| seen.insert(name.to_string())).count();
        self.count_cancellations(by, |count| count.saturating_add(if requests.is_empty() { 1 } else { new as u32 }));
    }

    /// Starts nothing new, and never adds to what people have asked for.
    pub fn cancel_gently(&self, by: &str) {
        self.cancel_up_to(by, 1);
    }

    pub fn cancel_up_to(&self, by: &str, times: u32) {
        self.count_cancellations(by, |count| count.max(times));
    }

    fn count_cancellations(&self, by: &str, count: impl FnOnce(u32) -> u32) {
        lock(&self.info).cancelled_by.get_or_insert_with(|| by.into());
        self.decisions.send_modify(|decisions| decisions.cancellations = count(decisions.cancellations));
    }

    /// Who has approved it, and the approvals that are for its present plan.
    pub fn approvals(&self) -> (Option<String>, Vec<Approval>) {
        let info = lock(&self.info);
        (
            info.approved_by.clone(),
            info.approvals.iter().filter(|it| it.plan_digest == info.plan_digest).cloned().collect(),
        )
    }

    pub fn is_approved(&self) -> bool {
        self.decisions.borrow().is_approved
    }

    pub fn is_cancelled(&self) -> bool {
        self.decisions.borrow().cancellations > 0
    }

    pub async fn approved(&self) {
        let _ = self.decisions.subscribe().wait_for(|decisions| decisions.is_approved).await;
    }

    pub async fn cancelled(&self, times: u32) {
        let _ = self.decisions.subscribe().wait_for(|decisions| decisions.cancellations >= times).await;
    }

    pub fn resupply(&self, secrets: Secrets) {
        self.secrets.send_replace(Some(secrets));
    }

    /// Gives no secrets if the submitter does not come back with them.
    pub async fn resupplied(&self, absence: Duration) -> Option<Secrets> {
        let mut secrets = self.secrets.subscribe();
        tokio::select! {
            given = tokio::time::timeout(2 * absence, secrets.wait_for(Option::is_some)) => given.ok()?.ok()?.clone(),
            () = self.cancelled(1) => None,
        }
    }

    /// Returns if the run has been without followers for `absence`, unless it is approved.
    pub async fn deserted(&self, absence: Duration) {
        let mut last_seen = Instant::now();
        while last_seen.elapsed() < absence {
            tokio::time::sleep(absence / 20).await;
            if self.log.receiver_count() > 0 || self.is_approved() {
                last_seen = Instant::now();
            }
        }
    }

    pub fn notice(&self, text: String) {
        self.add_events(self.encode_notice(text), None);
    }

    pub fn headway(&self) -> Option<Headway> {
        *lock(&self.headway)
    }

    /// `update` is encoded as the log keeps it, and `headway` is the last in it.
    pub fn add_events(&self, update: Bytes, headway: Option<Headway>) {
        if headway.is_some() {
            *lock(&self.headway) = headway;
        }
        if self.log.borrow().bytes >= LARGEST_LOG {
            return;
        }
        self.append(update);
        if self.log.borrow().bytes >= LARGEST_LOG {
            self.append(self.encode_notice("The log is full. The run goes on, and shows no more steps.".into()));
        }
    }

    pub fn publish(&self, kind: Kind) {
        self.append(self.encode(kind));
    }

    /// The log as it will be once `last` is published.
    pub fn log_ending_with(&self, last: Kind) -> Bytes {
        [self.log.borrow().updates.as_slice(), &[self.encode(last)]].concat().concat().into()
    }

    pub fn end(&self, info: RunInfo, last: Kind) {
        lock(&self.ticket).take();
        self.describe(|shown| *shown = info);
        self.publish(last);
        self.complete();
    }

    pub fn complete(&self) {
        lock(&self.ticket).take();
        self.log.send_modify(|log| log.is_complete = true);
        self.ended.cancel();
    }

    pub async fn completed(&self) {
        self.ended.cancelled().await;
    }

    pub fn follow(&self, request: &FollowRequest) -> impl Stream<Item = Update> + use<> {
        let first = if request.edition == self.edition { request.skip as usize } else { 0 };
        let end = if request.until_now { self.log.borrow().updates.len() } else { usize::MAX };
        futures::stream::unfold((self.log.subscribe(), first), move |(mut log, next)| async move {
            let has_news = |log: &Log| log.is_complete || next < log.updates.len() || next >= end;
            let update = log.wait_for(has_news).await.ok()?.updates.get(next).filter(|_| next < end)?.clone();
            Some((Update::decode_length_delimited(update).ok()?, (log, next + 1)))
        })
    }

    fn append(&self, update: Bytes) {
        self.log.send_modify(|log| {
            log.bytes += update.len();
            log.updates.push(update);
        });
    }

    fn encode_notice(&self, text: String) -> Bytes {
        self.encode(Kind::Events(Events::from_iter([Event::Notice(text)])))
    }

    fn encode(&self, kind: Kind) -> Bytes {
        Update { kind: Some(kind), edition: self.edition }.encode_length_delimited_to_vec().into()
    }
}
