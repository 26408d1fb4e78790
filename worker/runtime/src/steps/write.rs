//! Creating, updating and destroying one object.

use bytes::Bytes;
use hectare_model::contract;
use hectare_model::{Decoded, Reply, WriteWork};
use hectare_plugin::{CallResult, Change, Changed, Failure, Remote};
use hectare_value::{Marks, Value};

use super::plan::Draft;
use super::{Object, TaskContext, whole};

const INCONSISTENT_PLAN: &str = "Provider produced inconsistent final plan";
const INCONSISTENT_RESULT: &str = "Provider produced inconsistent result after apply";

impl TaskContext<'_> {
    pub async fn write(&mut self, work: &WriteWork) -> CallResult<Reply> {
        // What the plan did not put off cannot be put off now.
        self.exchange.allow_deferral = false;
        self.exchange.planned_private = work.planned_private.clone();
        self.validate(&work.config).await?;
        let prior = work.prior.as_ref().map_or_else(|| self.absent(), |prior| self.recall(prior));
        let planned = self.final_plan(&prior, work).await?;
        if prior.remote.value.try_equals(&planned.remote.value) == Some(true) {
            // Nothing is left to change but, perhaps, which parts are sensitive.
            return self.applied(&Object { sensitive: planned.sensitive, ..prior });
        }
        let config = work.config.unmark_deep();
        let change = Change { prior: &prior.remote.value, next: &planned.remote, config: &config };
        let changed = match self.send(change).await {
            Ok(changed) => changed,
            Err(reply) => return Ok(reply),
        };
        let remote = self.check_result(&planned.remote, changed);
        if remote.value.is_null() {
            return Ok(Reply::Applied(work.prior.clone().map(Box::new)));
        }
        // The object exists now, so failing to describe it must not pass for having changed nothing.
        Ok(self.applied(&Object { remote, sensitive: planned.sensitive }).unwrap_or(Reply::Lost))
    }

    pub async fn destroy(&mut self, stored: &Decoded, private: &Bytes) -> CallResult<Reply> {
        self.secrets.note(&stored.value);
        let prior = self.recall(stored);
        let gone = Remote { value: self.kind.null(), private: private.clone(), ..prior.remote.clone() };
        let left = match self.send(Change { prior: &prior.remote.value, next: &gone, config: &gone.value }).await {
            Ok(changed) => changed.object,
            Err(reply) => return Ok(reply),
        };
        let unchanged = || Reply::Applied(Some(Box::new(stored.clone())));
        if left.value.is_null() {
            return Ok(if self.exchange.has_errors() { unchanged() } else { Reply::Applied(None) });
        }
        if !self.exchange.has_errors() {
            let _ = self.blame(INCONSISTENT_RESULT, whole("it still returned an object after destroying it"));
        }
        let remote = Remote {
            value: contract::storable(self.block(), &left.value),
            identity: left.identity.or(prior.remote.identity),
            private: left.private,
        };
        Ok(self.applied(&Object { remote, sensitive: prior.sensitive }).unwrap_or_else(|_| unchanged()))
    }

    fn recall(&self, Decoded { value, data }: &Decoded) -> Object {
        let remote =
            Remote { value: value.unmark_deep(), private: data.private.clone(), identity: self.current_identity(data) };
        Object { remote, sensitive: value.marked_paths(Marks::SENSITIVE) }
    }

    /// Plans again, now that the configuration is known. The result may only fill in what the saved plan left open.
    async fn final_plan(&mut self, prior: &Object, work: &WriteWork) -> CallResult<Object> {
        let ignore = work.prior.as_ref().map(|_| &work.ignore);
        let Draft { object, replace_paths } = self.draft(prior, &work.config, ignore).await?;
        let problem = "it now requires a replacement, where an update was planned";
        let mut breaches: Vec<_> = replace_paths.into_iter().map(|path| contract::Breach { path, problem }).collect();
        breaches.extend(contract::check_compatible(self.block(), &work.planned.unmark_deep(), &object.remote.value));
        self.blame(INCONSISTENT_PLAN, breaches)?;
        Ok(object)
    }

    /// The one call that changes the world. Without an answer, it gives the task's reply.
    async fn send(&mut self, change: Change<'_>) -> Result<Changed, Reply> {
        if self.job.stop.is_cancelled() {
            return Err(Reply::NotStarted);
        }
        self.guard.provider.apply(&self.kind, change, self.exchange).await.map_err(|failure| match failure {
            Failure::Refused => Reply::Failed,
            Failure::Unanswered => Reply::Lost,
        })
    }

    /// Blames the provider for a wrong result, but keeps as much of it as a state can hold.
    fn check_result(&mut self, planned: &Remote, Changed { object, legacy, .. }: Changed) -> Remote {
        // A provider that reports an error is expected to have stopped halfway.
        if !self.exchange.has_errors() {
            let mut breaches = contract::check_storable(self.block(), &object.value);
            if matches!(object.value, Value::Null(_)) {
                breaches = whole("it returned no object");
            } else if breaches.is_empty() && !legacy {
                breaches = contract::check_compatible(self.block(), &planned.value, &object.value);
            }
            let _ = self.blame(INCONSISTENT_RESULT, breaches);
        }
        Remote { value: contract::storable(self.block(), &object.value), ..object }
    }

    fn applied(&mut self, object: &Object) -> CallResult<Reply> {
        let decoded = self.decoded(object)?;
        self.secrets.note(&decoded.value);
        Ok(Reply::Applied(Some(Box::new(decoded))))
    }
}
