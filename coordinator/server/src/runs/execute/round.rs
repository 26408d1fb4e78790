//! One round of a watch. It is executed as a plan is, but it is on no list of runs, has no record and takes no lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hectare_model::{Round, State};
use hectare_proto::cluster::{self as wire, Closing, Submission};
use hectare_run::Pace;
use hectare_run::life::Operation;
use hectare_runner::protocol::{Product, Work};
use hectare_runner::watching::Reading;
use tokio::sync::OwnedSemaphorePermit;

use super::Execution;
use super::job::{Assignment, Failure, Subject};
use crate::caller::Caller;
use crate::lock;
use crate::runners::Need;
use crate::runs::worker_sessions::WorkerSessions;
use crate::runs::{LiveRun, RunSpec, Runs};
use crate::watches::{Configuration, Watch};

const TICK: Duration = Duration::from_millis(200);
/// It is long enough for workers to join a new leader.
const WAIT_FOR_WORKER: Duration = Duration::from_secs(15);
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

/// Closes the round's sessions, also if its watch ends first.
struct CloseOnDrop<'a>(&'a Runs, &'a str);

/// The error says why none of the objects could be judged. A round that has lost its runner gives no readings.
pub async fn read_round(
    runs: &Arc<Runs>,
    watch: &Watch,
    configuration: &Configuration,
    (state, round): (&State, Round),
    turn: OwnedSemaphorePermit,
) -> Result<Vec<Reading>, String> {
    let spec = spec_of(runs, watch, configuration).await?;
    let tree = runs.repository.reopen(&spec.submitter, &spec.tree).await;
    let tree = tree.map_err(|status| format!("Its files are lost: {}.", status.message()))?;
    let live = Arc::new(LiveRun::new(&spec, None));
    let mut execution = Execution::begin(&spec, tree, runs, &live, None);
    let lease = runs.runners.take_aside(&live.state, Need::Watch, turn);
    execution.lease = Some(lease.map_err(|error| format!("A runner cannot be started: {error}."))?);
    let _closing = CloseOnDrop(runs, &live.id);
    let sessions = execution.sessions.clone();
    let work = Work::ReadForDrift(round, pace_of(runs, watch, &live));
    let attempt = execution.attempt(Assignment { work, subject: Subject::State(state), journal: None });
    let ended = tokio::select! {
        ended = attempt => ended,
        cause = supervise(runs, watch, &live, &sessions) => return Err(cause),
    };
    match ended {
        Ok((Product::Readings(readings), diagnostics)) if !diagnostics.has_errors() => Ok(readings),
        Ok((_, diagnostics)) | Err(Failure::Final(diagnostics)) => {
            let error = diagnostics.iter().find(|it| it.is_error());
            Err(error.map(|error| format!("{}. {}", error.summary, error.detail)).unwrap_or_default())
        }
        Err(Failure::Passing) => Ok(Vec::new()),
    }
}

async fn spec_of(runs: &Runs, watch: &Watch, configuration: &Configuration) -> Result<RunSpec, String> {
    let record = &configuration.record;
    let fetched = runs.archive.fetch(&watch.place.state.name, &record.submission).await;
    let mut submission: Submission = fetched.map_err(|error| format!("Its configuration is lost: {error}."))?;
    submission.set_operation(wire::Operation::Plan);
    let submitter = Arc::new(Caller::of_principal(record.principal.clone().unwrap_or_default())?);
    Ok(RunSpec {
        place: watch.place.clone(),
        operation: Operation::Plan,
        inputs: Default::default(),
        counts: Default::default(),
        secret_variables: Default::default(),
        retries: None,
        planning: None,
        tree: submission.tree.take().unwrap_or_default(),
        environment: Default::default(),
        origin_settings: String::new(),
        has_secrets: false,
        signature: submitter.signature(""),
        submitter,
        is_approved: false,
        submission,
    })
}

/// Keeps the round's pace, and returns once there is a cause to give up.
async fn supervise(runs: &Runs, watch: &Watch, live: &LiveRun, sessions: &WorkerSessions) -> String {
    let mut last_staffed = Instant::now();
    let mut last_progress = (Instant::now(), 0);
    loop {
        tokio::time::sleep(TICK).await;
        sessions.set_pace(pace_of(runs, watch, live));
        let loads = lock(&live.loads).clone();
        match loads.iter().find(|load| load.waiting + load.throttled > 0 && !sessions.has_worker_in(&load.pool)) {
            Some(load) if last_staffed.elapsed() > WAIT_FOR_WORKER => {
                return format!("The pool {:?} has no worker that may read it.", load.pool);
            }
            Some(_) => {}
            None => last_staffed = Instant::now(),
        }
        let finished: u64 = live.info().tasks.values().sum();
        if finished > last_progress.1 {
            last_progress = (Instant::now(), finished);
        } else if last_progress.0.elapsed() > LONGEST_SILENCE {
            return format!("Its provider has not answered for {} s.", LONGEST_SILENCE.as_secs());
        }
    }
}

/// A watch yields to the runs of its own state, which call the same cloud, and to those that wait for its pools.
fn pace_of(runs: &Runs, watch: &Watch, round: &LiveRun) -> Pace {
    let own = lock(&round.loads).clone();
    let is_hindered = |run: &Arc<LiveRun>| {
        let shares_state = run.state == round.state;
        let waits = |load: &hectare_run::Load| load.waiting > 0 && own.iter().any(|it| it.pool == load.pool);
        lock(&run.loads).iter().any(|load| shares_state || waits(load))
    };
    let is_yielding = lock(&runs.live).values().any(is_hindered);
    Pace { reads_per_second: watch.memory().settings.reads_per_second, is_yielding }
}

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.close_sessions(self.1, Closing { saved: true });
    }
}
