//! Keeps each watch going: surveys its state, has a round read what is due, and takes in what that has found.
//!
//! A reading counts only if no run was writing its object at the round's start or end, and neither the object nor its
//! configuration has changed in between. So no run's change is taken for drift, and no run has to stop a round.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hectare_json::cluster as json;
use hectare_model::{InstanceAddr, Round, State, codec};
use hectare_proto::cluster::Status;
use hectare_runner::watching::{Reading, Verdict};
use hectare_store::Store;
use serde_json::json;
use tokio::task::block_in_place;

use super::Runs;
use super::execute::read_round;
use crate::now_in_milliseconds;
use crate::policy::Event;
use crate::states::{Claim, Holder};
use crate::storage::{Stored, unreadable};
use crate::watches::{Batch, Configuration, Configurations, Findings, ROUND, Schedule, Survey, Watch};
use crate::webhooks::MOST_LISTED;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(10);
/// A survey looks at every object. The pause after it is this many times as long as it took.
const PAUSE_FOR_SURVEY: u32 = 10;
const UNCOVERED: &str = "No apply has written it or found it unchanged since the watch began. A whole apply will.";

struct Watcher {
    runs: Arc<Runs>,
    watch: Arc<Watch>,
    schedule: Schedule,
    survey_time: Duration,
}

/// The state and its runs at one moment.
struct Moment {
    state: State,
    configurations: Configurations,
    claims: Vec<Claim>,
}

impl Runs {
    pub fn begin_watching(self: &Arc<Self>, watch: Arc<Watch>) {
        let ended = watch.ended.clone();
        let watcher = Watcher { runs: self.clone(), watch, schedule: Schedule::default(), survey_time: Duration::ZERO };
        self.runtime.spawn(ended.run_until_cancelled_owned(watcher.keep_watching()));
    }

    pub(super) async fn wake_watches(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SHORTEST_PAUSE).await;
            let changed = self.states.to_watch.take_all();
            changed.iter().filter_map(|state| self.watches.get(state)).for_each(|watch| watch.wake.notify_one());
        }
    }
}

impl Watcher {
    async fn keep_watching(mut self) {
        loop {
            let next_due = self.step().await.unwrap_or_else(|error| {
                tracing::warn!(%error, state = %self.watch.place.state, "cannot watch a state");
                self.watch.memory().has_unread = true;
                now_in_milliseconds() + PAUSE_AFTER_ERROR.as_millis() as i64
            });
            self.runs.trim_caches();
            tokio::time::sleep(SHORTEST_PAUSE.max(self.survey_time * PAUSE_FOR_SURVEY)).await;
            let until_due = Duration::from_millis((next_due - now_in_milliseconds()).max(0).unsigned_abs());
            let _ = tokio::time::timeout(until_due, self.watch.wake.notified()).await;
        }
    }

    /// Gives the time of the next step.
    async fn step(&mut self) -> Stored<i64> {
        let (runs, watch) = (self.runs.clone(), self.watch.clone());
        if runs.states.has_left(&watch.place.state) {
            return runs.watches.end(&watch.place).await.map(|()| 0);
        }
        let Ok(turn) = runs.watch_turns.clone().acquire_owned().await else { return Ok(i64::MAX) };
        // The objects of an apply that is under way may not be in the state yet.
        let mut settled = watch.memory().configurations.clone();
        settled.retain(|configuration| runs.find_live(&configuration.record.run).is_none());
        let start = self.moment().await?;
        let Survey { batch, next_due, uncovered, unused, .. } = self.survey(&start);
        for configuration in unused.iter().filter(|it| settled.iter().any(|other| Arc::ptr_eq(it, other))) {
            runs.watches.remove(&watch, configuration).await?;
        }
        self.amend_findings(|findings| {
            findings
                .addresses()
                .iter()
                .filter(|addr| start.object(addr).is_none())
                .for_each(|addr| findings.forget(addr));
            uncovered.iter().for_each(|addr| findings.note_problem(addr, UNCOVERED));
        })
        .await;
        let Some(Batch { configuration, objects }) = batch else { return Ok(next_due) };

        let round = self.round_of(&configuration, objects.clone());
        let readings = read_round(&runs, &watch, &configuration, (&start.state, round), turn).await;
        let failed = |cause: String| {
            let reading = |addr| Reading { addr, at: now_in_milliseconds(), verdict: Verdict::Failed(cause.clone()) };
            objects.into_iter().map(reading).collect()
        };
        let mut readings: Vec<_> = readings.unwrap_or_else(failed);
        if readings.iter().all(|reading| matches!(reading.verdict, Verdict::Failed(_))) {
            self.schedule.rest(&configuration, watch.memory().settings, now_in_milliseconds());
        }
        let end = self.moment().await?;
        readings.retain(|reading| end.is_undisturbed(reading, &start, &configuration));
        self.take_in(&readings).await;
        Ok(self.survey(&end).next_due)
    }

    async fn moment(&self) -> Stored<Moment> {
        let (runs, place) = (&self.runs, &self.watch.place);
        // A run that had its claim, or takes it while the state is read, has one before or after.
        let mut claims = self.claims();
        let state = runs.states.store(place.clone(), Holder::Nobody).read().await?.unwrap_or_default();
        claims.extend(self.claims());
        let mut all = Vec::new();
        let configurations = self.watch.memory().configurations.clone();
        for configuration in configurations {
            let load = async || {
                let encoded: Bytes = runs.archive.fetch(&place.state.name, &configuration.record.coverage).await?;
                codec::decode(&encoded).map(Arc::new).map_err(|error| unreadable("a watch's objects", error))
            };
            let coverage = configuration.coverage.get_or_try_init(load).await?.clone();
            all.push((configuration, coverage));
        }
        Ok(Moment { state, configurations: block_in_place(|| Configurations::new(all)), claims })
    }

    /// Those of the runs that may be changing objects. One that has the whole state does so only once it applies.
    fn claims(&self) -> Vec<Claim> {
        let is_applying =
            |run: &str| self.runs.find_live(run).is_some_and(|run| run.info().status() == Status::Applying);
        let claims = self.runs.states.claims(&self.watch.place).into_iter();
        let writing = claims.filter(|(holder, claim)| {
            matches!(claim, Claim::Part(_)) || Holder::run_in(holder).is_some_and(is_applying)
        });
        writing.map(|(_, claim)| claim).collect()
    }

    fn survey(&mut self, moment: &Moment) -> Survey {
        let started = Instant::now();
        let settings = self.watch.memory().settings;
        std::mem::take(&mut self.watch.memory().urgent).iter().for_each(|addr| self.schedule.note_urgent(addr));
        let is_being_written = |addr: &InstanceAddr| moment.is_being_written(addr);
        let now = now_in_milliseconds();
        let survey = block_in_place(|| {
            self.schedule.survey(&moment.state, &moment.configurations, settings, &is_being_written, now)
        });
        self.survey_time = started.elapsed();
        let mut memory = self.watch.memory();
        let is_newest =
            |it: &Arc<Configuration>| moment.configurations.all.last().is_some_and(|last| last.0.number == it.number);
        memory.oldest_reading = survey.oldest_reading.map(|milliseconds| milliseconds / 1000);
        // An apply that is under way, or has begun since, may be adding objects that nothing can read.
        let has_unread_apply = memory.configurations.last().is_some_and(|last| {
            last.record.read_at.is_none() && (!is_newest(last) || self.runs.find_live(&last.record.run).is_some())
        });
        memory.has_unread =
            survey.has_unread || has_unread_apply || memory.configurations.is_empty() && !moment.claims.is_empty();
        survey
    }

    fn round_of(&self, configuration: &Configuration, objects: Vec<InstanceAddr>) -> Round {
        let memory = self.watch.memory();
        let Findings { drift, suspects, .. } = &memory.findings;
        let suspects =
            objects.iter().filter(|addr| drift.contains_key(addr) || suspects.contains(addr)).cloned().collect();
        Round { objects, suspects, time_limit: ROUND, lacks_environment: configuration.record.had_environment }
    }

    /// The fingerprints go first, so that a plan reads whatever anyone has been told of.
    async fn take_in(&mut self, readings: &[Reading]) {
        let drifted = Vec::from_iter(readings.iter().filter(|it| matches!(it.verdict, Verdict::Drifted { .. })));
        if !drifted.is_empty() {
            let fingerprints = self.runs.states.fingerprint_store(self.watch.place.clone());
            let table = fingerprints.read().await;
            let removals = Vec::from_iter(drifted.iter().filter_map(|reading| table.removal(&reading.addr)));
            if !removals.is_empty() {
                fingerprints.merge(removals).await;
            }
        }
        self.amend_findings(|findings| readings.iter().for_each(|reading| findings.take_in(reading))).await;
        for Reading { addr, at, verdict } in readings {
            match verdict {
                Verdict::Failed(_) => self.schedule.note_failure(addr, *at),
                Verdict::Sound | Verdict::Drifted { .. } => self.schedule.note_reading(addr, *at),
            }
        }
    }

    async fn amend_findings(&self, change: impl FnOnce(&mut Findings)) {
        self.runs.watches.amend_findings(&self.watch, change, async |old, new| self.announce(old, new).await).await;
    }

    /// A message has no values and no causes, since it leaves the cluster.
    async fn announce(&self, old: &Findings, new: &Findings) {
        let state = &self.watch.place.state;
        let tell = async |event, count: usize, objects: Vec<serde_json::Value>| {
            let data = json!({"state": state.name, "workspace": state.workspace, "count": count, "objects": objects});
            let occasion = format!("{data} {}", crate::now());
            self.runs.webhooks.tell(event, &[state], &occasion, || data.clone()).await;
        };
        let found = new
            .drift
            .iter()
            .filter(|(addr, drift)| old.drift.get(addr).is_none_or(|it| it.is_deleted != drift.is_deleted));
        let found = Vec::from_iter(found.map(|(_, drift)| drift));
        if !found.is_empty() {
            let listed = found.iter().take(MOST_LISTED);
            let listed =
                listed.map(|it| json!({"address": it.address, "kind": it.kind(), "since": json::time(it.since)}));
            tell(Event::Drift, found.len(), listed.collect()).await;
        }
        if old.problems.is_empty() && !new.problems.is_empty() {
            let listed = new.problems.keys().map(|addr| json!({"address": addr.to_string()}));
            tell(Event::WatchFailure, new.problems.len(), listed.collect()).await;
        }
    }
}

impl Moment {
    fn object(&self, addr: &InstanceAddr) -> Option<&Arc<hectare_model::Object>> {
        self.state.instance(addr)?.current.as_ref()
    }

    fn is_being_written(&self, addr: &InstanceAddr) -> bool {
        self.claims.iter().any(|claim| if let Claim::Part(footprint) = claim { footprint.writes(addr) } else { true })
    }

    /// An object that a run has changed and changed back has had another configuration since.
    fn is_undisturbed(&self, Reading { addr, .. }: &Reading, start: &Moment, judge: &Arc<Configuration>) -> bool {
        !self.is_being_written(addr)
            && self.object(addr) == start.object(addr)
            && self.configurations.judge_of(addr).is_some_and(|now| Arc::ptr_eq(now, judge))
    }
}
