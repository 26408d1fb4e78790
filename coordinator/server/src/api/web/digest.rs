//! What the page shows of a run, made from the run's log. Each update is read once, and only if someone is looking.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use hectare_model::Event;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Diagnostic, FollowRequest, Update};
use hectare_proto::planfile;
use hectare_render::timeline::Timeline;
use serde_json::{Value, json};
use tonic::Status;

use super::outline::Outline;
use crate::lock;
use crate::runs::Runs;

/// A large run's digest is as large as its plan, so few are kept, and not for long.
const KEPT: usize = 8;
const KEPT_FOR: Duration = Duration::from_secs(300);
/// The page reads a plan in the leader's own memory, where it takes several times what its file unpacks to.
const MEMORY_SHARE: u64 = 32;
const MOST_DIAGNOSTICS: usize = 200;
const LAST_MESSAGES: usize = 500;

/// The one last read comes last.
#[derive(Default)]
pub(super) struct Digests(Mutex<VecDeque<Kept>>);

struct Kept {
    run: String,
    read_at: Instant,
    digest: Arc<tokio::sync::Mutex<Digest>>,
}

#[derive(Default)]
pub(super) struct Digest {
    pub edition: u64,
    updates: u64,
    pub is_over: bool,
    pub timeline: Timeline,
    pub diagnostics: Vec<Value>,
    /// Notices, and what provisioners and actions said.
    pub messages: VecDeque<String>,
    plan_file: Bytes,
    outline: Option<Outline>,
}

impl Digests {
    pub fn start() -> Arc<Digests> {
        let digests = Arc::new(Digests::default());
        let swept = digests.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(KEPT_FOR).await;
                lock(&swept.0).retain(|kept| kept.read_at.elapsed() < KEPT_FOR);
            }
        });
        digests
    }

    /// Brings the run's digest up to date first. Both happen apart from the threads that serve workers.
    pub async fn read<T: Send + 'static>(
        &self,
        runs: &Runs,
        id: &str,
        read: impl FnOnce(&mut Digest) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let mut digest = self.of(id).lock_owned().await;
        let request = FollowRequest { id: id.into(), skip: digest.updates, edition: digest.edition, until_now: true };
        let updates = if digest.is_over { Vec::new() } else { runs.follow(request).await?.collect().await };
        let work = move || {
            updates.into_iter().for_each(|update| digest.absorb(update));
            read(&mut digest)
        };
        tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))?
    }

    fn of(&self, run: &str) -> Arc<tokio::sync::Mutex<Digest>> {
        let mut kept = lock(&self.0);
        let known = kept.iter().position(|kept| kept.run == run).and_then(|at| kept.remove(at));
        let digest = known.map(|known| known.digest).unwrap_or_default();
        if kept.len() >= KEPT {
            kept.pop_front();
        }
        kept.push_back(Kept { run: run.into(), read_at: Instant::now(), digest: digest.clone() });
        digest
    }
}

impl Digest {
    pub fn has_plan(&self) -> bool {
        !self.plan_file.is_empty()
    }

    pub fn outline(&mut self) -> Result<&Outline, Status> {
        match &mut self.outline {
            Some(outline) => Ok(outline),
            None if self.plan_file.is_empty() => Err(Status::not_found("the run has no plan")),
            none => {
                let plan = planfile::read_within(&self.plan_file, hectare_telemetry::machine_memory() / MEMORY_SHARE);
                let plan =
                    plan.map_err(|error| Status::data_loss(format!("the page cannot show the plan: {error}")))?;
                Ok(none.insert(Outline::of(plan)))
            }
        }
    }

    fn absorb(&mut self, update: Update) {
        if update.edition != self.edition {
            *self = Digest { edition: update.edition, ..Digest::default() };
        }
        self.updates += 1;
        match update.kind {
            Some(Kind::Events(batch)) => batch.into_events().flatten().for_each(|event| self.note(event)),
            Some(Kind::Planned(planned)) => {
                self.plan_file = planned.plan;
                self.diagnose(planned.diagnostics);
            }
            Some(Kind::Finished(finished)) => {
                self.is_over = true;
                self.diagnose(finished.diagnostics);
            }
            Some(Kind::Root(_)) | None => {}
        }
    }

    fn note(&mut self, event: Event) {
        self.timeline.absorb(&event);
        self.messages.extend(match event {
            Event::Notice(text) => Some(text),
            Event::Output { task, line } => self.timeline.running(task).map(|step| format!("{}: {line}", step.addr)),
            _ => None,
        });
        if self.messages.len() > LAST_MESSAGES {
            self.messages.pop_front();
        }
    }

    /// Errors come first, so that no number of warnings can push them out.
    fn diagnose(&mut self, mut diagnostics: Vec<Diagnostic>) {
        diagnostics.sort_by_key(|found| found.is_warning);
        self.diagnostics.extend(diagnostics.into_iter().take(MOST_DIAGNOSTICS).map(|found| {
            let place = found.place.filter(|place| !place.file_name.is_empty());
            json!({
                "severity": if found.is_warning { "warning" } else { "error" },
                "summary": found.summary,
                "detail": found.detail,
                "address": found.address,
                "place": place.map(|place| format!("{}:{}", place.file_name, place.line)),
                "hint": found.hint,
            })
        }));
    }
}
