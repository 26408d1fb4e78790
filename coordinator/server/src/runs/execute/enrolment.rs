//! Gives an apply's configuration to its state's watch, which from then on judges that apply's objects by it.
//!
//! This comes before the first change. So whatever the apply does, also if it fails or is cut off, is never drift.

use std::sync::Arc;

use bytes::Bytes;
use hectare_lang::Diagnostic;
use hectare_model::{Coverage, InstanceAddr, Plan, Refresh, codec};
use hectare_proto::cluster::Submission;
use hectare_proto::stored::WatchedConfiguration;
use hectare_run::life::Halt;
use hectare_runner::protocol::{Product, Work};
use hectare_runner::watching::Enrolment;
use hectare_tree::{chunks_of, pages_of};

use super::Execution;
use super::job::Subject;
use crate::states::{Claim, Holder};
use crate::storage::Stored;
use crate::watches::{Configuration, Findings, Watch};

const NOT_APPROVED: &str = "Under a rule that asks for approvals, a plan without changes cannot change or end the watch \
                            for drift, unless one of the rule's editors applies it.";

impl Execution<'_> {
    /// A watch that cannot be given the plan does not stop its apply.
    pub(super) async fn enrol(&mut self, plan: &Arc<Plan>) -> Result<(), Halt> {
        let is_watched = self.runs.watches.get(&self.live.state).is_some();
        if !is_watched && !self.spec.submission.asks_for_watch {
            return Ok(());
        }
        let stored = match self.evaluate(Work::Enrol, Subject::Plan).await? {
            (Product::Enrolment(enrolment), _) => {
                self.store_enrolment(plan, enrolment).await.map_err(|it| it.to_string())
            }
            (_, diagnostics) => Err(diagnostics.to_string()),
        };
        match stored {
            Ok(()) => self.enrolled_plan = Some(plan.clone()),
            Err(cause) => self.diagnostics.push(Diagnostic::warning("The watch for drift lacks this apply", cause)),
        }
        Ok(())
    }

    /// Adds the files that the apply has written, and has the watch look again at what it had found.
    pub(super) async fn update_watch(&self, has_succeeded: bool) {
        let Some(watch) = self.runs.watches.get(&self.live.state) else { return };
        let Some(own) = watch.configuration_of(&self.live.id) else { return };
        if let Err(error) = self.add_written_files(&watch, &own).await {
            tracing::warn!(%error, run = self.live.id, "cannot give the watch the files that the run has written");
        }
        let covered = |addr: &InstanceAddr| own.coverage.get().is_none_or(|coverage| coverage.includes(addr));
        let plan = self.enrolled_plan.as_deref().filter(|_| has_succeeded);
        let settle = |findings: &mut Findings| {
            for addr in findings.addresses() {
                let since = findings.drift.get(&addr).map(|drift| drift.since);
                if plan.is_some_and(|plan| writes(plan, &addr) || covered(&addr) && has_judged(plan, since)) {
                    findings.forget(&addr);
                }
                watch.memory().urgent.extend(covered(&addr).then_some(addr));
            }
        };
        self.runs.watches.amend_findings(&watch, settle, async |_, _| {}).await;
    }

    async fn store_enrolment(&self, plan: &Plan, enrolment: Enrolment) -> Stored<()> {
        let Enrolment { settings, is_whole, request, mut coverage, read_at, suspects } = enrolment;
        let (runs, place) = (self.runs, &self.spec.place);
        let known = runs.watches.get(&place.state);
        if let Some(watch) = known.as_ref().filter(|_| !self.may_change_watch(plan)) {
            if settings != Some(watch.memory().settings) && (settings.is_some() || is_whole) {
                self.live.notice(NOT_APPROVED.into());
            }
            return Ok(());
        }
        let watch = match (settings, known) {
            (Some(settings), _) => {
                let (watch, is_new) = runs.watches.begin(place, settings).await?;
                if is_new {
                    runs.begin_watching(watch.clone());
                }
                watch
            }
            (None, Some(watch)) if !is_whole => watch,
            (None, Some(_)) => {
                self.live.notice(
                    "The state is no longer watched for drift, since hectare.hcl does not ask for that.".into(),
                );
                return runs.watches.end(place).await;
            }
            (None, None) => return Ok(()),
        };
        if !suspects.is_empty() {
            watch.memory().urgent.extend(suspects.iter().cloned());
            runs.watches.amend_findings(&watch, |findings| findings.suspects.extend(suspects), async |_, _| {}).await;
        }
        match self.work_of_others(plan).await? {
            Some(theirs) => coverage.exclude(theirs),
            None => coverage = Coverage::Only(plan.footprint.iter().flat_map(|it| it.written()).cloned().collect()),
        }
        if coverage.is_empty() {
            return Ok(());
        }
        let encoded =
            codec::encode(&coverage).map_err(|error| hectare_store::StoreError::Refused(error.to_string()))?;
        let record = WatchedConfiguration {
            run: self.live.id.clone(),
            coverage: runs.archive.keep(&place.state.name, &Bytes::from(encoded)).await?,
            principal: Some(self.spec.submitter.lasting_principal()),
            // The watch lacks the run's secrets, so it must soon find out whether it can do without them.
            read_at: read_at.filter(|_| !self.spec.has_secrets).map(|seconds| seconds as i64),
            had_environment: !self.spec.environment.is_empty(),
            ..WatchedConfiguration::default()
        };
        runs.watches.add(&watch, self.with_files(record, request).await?, coverage).await
    }

    /// Nobody has reviewed a plan without changes, whose configuration could ignore all drift.
    fn may_change_watch(&self, plan: &Plan) -> bool {
        let gate = self.gate();
        plan.has_changes()
            || !gate.asks_for_approvals(self.spec.submission.override_reason.as_deref())
            || gate.is_editor(&self.spec.submitter)
    }

    /// What other runs have written since the plan was made, or are writing. None if that may be anything.
    async fn work_of_others(&self, plan: &Plan) -> Stored<Option<Vec<InstanceAddr>>> {
        // In this order, a run that ends in between is in one of the two.
        let claims = self.runs.states.claims(&self.spec.place);
        let Some(mut theirs) = self.store.written_since(plan).await? else { return Ok(None) };
        for (_, claim) in claims.iter().filter(|(holder, _)| Holder::run_in(holder) != Some(&self.live.id)) {
            let Claim::Part(footprint) = claim else { return Ok(None) };
            theirs.extend(footprint.written().cloned());
        }
        Ok(Some(theirs))
    }

    async fn add_written_files(&self, watch: &Watch, own: &Arc<Configuration>) -> Stored<()> {
        if self.files.tree().1 == 0 {
            return Ok(());
        }
        let Submission { request, .. } = self.runs.archive.fetch(&self.live.state.name, &own.record.submission).await?;
        self.runs.watches.replace(watch, own, self.with_files(own.record.clone(), request).await?).await
    }

    /// Stores the request with the run's tree as it is now.
    async fn with_files(&self, record: WatchedConfiguration, request: Bytes) -> Stored<WatchedConfiguration> {
        let (tree, _) = self.files.tree();
        let (pages, files) = (pages_of(&tree).cloned().collect(), chunks_of(&tree.entries).cloned().collect());
        let Submission { pool, parallelism, .. } = self.spec.submission.clone();
        let submission = Submission { request, tree: Some(tree), pool, parallelism, ..Submission::default() };
        let submission = self.runs.archive.keep(&self.live.state.name, &submission).await?;
        Ok(WatchedConfiguration { submission, pages, files, ..record })
    }
}

fn writes(plan: &Plan, addr: &InstanceAddr) -> bool {
    let listed = || plan.change_of(addr).is_some();
    plan.footprint.as_ref().map_or_else(listed, |footprint| footprint.writes(addr))
}

/// Whether the plan has read an object that had drifted by then.
fn has_judged(plan: &Plan, drifted_since: Option<i64>) -> bool {
    matches!(plan.inputs.options.refresh, Refresh::All | Refresh::Changed)
        && drifted_since.is_some_and(|since| since <= plan.timestamp as i64)
}
