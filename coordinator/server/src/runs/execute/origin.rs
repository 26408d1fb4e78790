//! A run's dealings with its state's origin: a check before it plans, the binding before it writes, and the copy after.

use hectare_lang::Diagnostic;
use hectare_proto::cluster::bind_request::Step as BindStep;
use hectare_proto::cluster::{Role, Secrets, conflict, unguarded};
use hectare_run::life::Halt;

use super::{Execution, halting};
use crate::origin_copies::Request;
use crate::policy::Phase;

const REFUSED: &str = "Cannot use this state";

impl Execution<'_> {
    pub(super) async fn check_origin(&mut self) -> Result<(), Halt> {
        let spec = self.spec;
        let origins = &self.runs.states.origins;
        let state = &spec.place.state;
        let root = spec.submission.origin.as_ref().map_or(Ok(()), |origin| origins.check_root(state, origin));
        root.and_then(|()| origins.check_current(state)).map_err(halting(REFUSED))?;
        let Some(binding) = origins.get(state) else { return Ok(()) };
        // A run that writes reports on the copy when it ends.
        if !spec.may_write() {
            self.warn_of_copy();
        }
        let gate = self.gate();
        let pool = spec.pool(&gate, Phase::Plan);
        if !gate.opens_pool(pool, Phase::Plan, || spec.submitter.may_use_pool(Role::Plan, &state.name, pool)) {
            return Ok(());
        }
        let found = self.unless_cancelled(self.runs.copies.finds_conflict(&spec.place, pool, self.secrets())).await?;
        if found.map_err(halting(REFUSED))? { Err(Halt::error(REFUSED, conflict(state, &binding))) } else { Ok(()) }
    }

    /// A new state takes its origin just before its first change, so that a plan which is declined leaves no trace.
    pub(super) async fn begin_to_write(&mut self) -> Result<(), Halt> {
        self.bind_origin().await?;
        self.has_begun_to_write = true;
        Ok(())
    }

    async fn bind_origin(&mut self) -> Result<(), Halt> {
        let spec = self.spec;
        let runs = self.runs;
        let Some(origin) = spec.submission.origin.clone() else { return Ok(()) };
        let pool = spec.submission.pool.clone();
        let request = Request { origin, step: BindStep::Use, replaces: false, generation: 0, pool };
        let binding = runs.copies.bind(&spec.place, &spec.submitter, request).await;
        let binding = binding.map_err(halting(REFUSED))?;
        let Some(place) = binding.copy_place().filter(|_| binding.copied.is_none()) else { return Ok(()) };
        if !place.has_lock {
            let (summary, detail) = unguarded(&place.object);
            self.diagnostics.push(Diagnostic::warning(summary, detail));
        }
        let updated = runs.copies.update(&spec.place, &spec.submitter, self.secrets()).await;
        updated.map_err(halting(REFUSED))?;
        let state = &spec.place.state;
        let obstacle = runs.states.origins.get(state).and_then(|binding| binding.obstacle_to_first_change(state));
        obstacle.map_or(Ok(()), |why| Err(Halt::error(REFUSED, why)))
    }

    /// Whether or not the copy can be written, the run's result stands.
    pub(super) async fn update_copy(&mut self) {
        let spec = self.spec;
        let copies = &self.runs.copies;
        if !self.has_begun_to_write {
            return;
        }
        // With etcd out of reach there is no new snapshot to copy.
        if !self.result.unsaved
            && copies.is_behind(&spec.place).await.unwrap_or(true)
            && let Err(error) = copies.update(&spec.place, &spec.submitter, self.secrets()).await
        {
            tracing::warn!(%error, run = self.live.id, "cannot record an attempt to copy the state");
        }
        self.warn_of_copy();
    }

    fn warn_of_copy(&mut self) {
        let state = &self.spec.place.state;
        if let Some(trouble) = self.runs.states.origins.get(state).and_then(|binding| binding.trouble(state)) {
            self.diagnostics.push(Diagnostic::warning("The copy in the backend is not up to date", trouble));
        }
    }

    fn secrets(&self) -> Secrets {
        let environment = self.spec.environment.clone();
        Secrets { environment, origin_settings: self.spec.origin_settings.clone(), ..Secrets::default() }
    }
}
