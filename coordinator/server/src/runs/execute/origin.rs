//! A run's dealings with its state's origin: a check before it plans, the binding before it writes, and the copy after.

use hectare_lang::Diagnostic;
use hectare_proto::cluster::bind_request::Step as BindStep;
use hectare_proto::cluster::{Secrets, conflict, unguarded};

use super::{Execution, Step};
use crate::origin_copies::Request;
use crate::runs::Work;

const REFUSED: &str = "Cannot use this state";

impl Execution<'_> {
    pub(super) async fn check_origin(&mut self) -> Step {
        let job = self.job;
        let origins = &self.runs.states.origins;
        let state = &job.place.state;
        let root = job.submission.origin.as_ref().map_or(Ok(()), |origin| origins.check_root(state, origin));
        self.check(REFUSED, root.and_then(|()| origins.check_current(state)))?;
        let Some(binding) = origins.get(state) else { return Ok(()) };
        // A run that writes reports on the copy when it ends.
        if !self.may_write() {
            self.warn_of_copy();
        }
        let pool = job.pool();
        if !job.submitter.covers_pool(pool) {
            return Ok(());
        }
        let found = self.unless_cancelled(self.runs.copies.finds_conflict(&job.place, pool, self.secrets())).await?;
        if self.check(REFUSED, found)? { self.fail(REFUSED, &conflict(state, &binding)) } else { Ok(()) }
    }

    /// Only now, so that a plan which is declined leaves no trace. A new state takes its origin before it changes.
    pub(super) async fn begin_to_write(&mut self) -> Step {
        self.bind_origin().await?;
        self.has_begun_to_write = true;
        Ok(())
    }

    async fn bind_origin(&mut self) -> Step {
        let job = self.job;
        let runs = self.runs;
        let Some(origin) = job.submission.origin.clone() else { return Ok(()) };
        let pool = job.submission.pool.clone();
        let request = Request { origin, step: BindStep::Use, replaces: false, generation: 0, pool };
        let binding = runs.copies.bind(&job.place, &job.submitter, request).await;
        let binding = self.check(REFUSED, binding)?;
        let Some(place) = binding.copy_place().filter(|_| binding.copied.is_none()) else { return Ok(()) };
        if !place.has_lock {
            let (summary, detail) = unguarded(&place.object);
            self.diagnostics.push(Diagnostic::warning(summary, detail));
        }
        let updated = runs.copies.update(&job.place, &job.submitter, self.secrets()).await;
        self.check(REFUSED, updated)?;
        let state = &job.place.state;
        let obstacle = runs.states.origins.get(state).and_then(|binding| binding.obstacle_to_first_change(state));
        obstacle.map_or(Ok(()), |why| self.fail(REFUSED, &why))
    }

    /// Whatever comes of it, the run's outcome stands.
    pub(super) async fn update_copy(&mut self) {
        let job = self.job;
        let copies = &self.runs.copies;
        if !self.has_begun_to_write {
            return;
        }
        // With etcd out of reach there is no new snapshot to copy.
        if !self.result.unsaved
            && copies.is_behind(&job.place).await.unwrap_or(true)
            && let Err(error) = copies.update(&job.place, &job.submitter, self.secrets()).await
        {
            tracing::warn!(%error, run = self.live.id, "cannot record an attempt to copy the state");
        }
        self.warn_of_copy();
    }

    fn warn_of_copy(&mut self) {
        let state = &self.job.place.state;
        if let Some(trouble) = self.runs.states.origins.get(state).and_then(|binding| binding.trouble(state)) {
            self.diagnostics.push(Diagnostic::warning("The copy in the backend is not up to date", trouble));
        }
    }

    fn may_write(&self) -> bool {
        !matches!(self.job.work, Work::Plan | Work::Query)
    }

    fn secrets(&self) -> Secrets {
        let environment = self.job.environment.clone();
        Secrets { environment, origin_settings: self.job.origin_settings.clone(), ..Secrets::default() }
    }
}
