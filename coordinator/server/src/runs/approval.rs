//! Approving a run, and waiting for that. Without a rule that asks for approvals, anyone's is enough.

use hectare_lang::Diagnostic;
use hectare_proto::cluster::{Approval, RunInfo};
use tonic::Status;

use super::{LiveRun, Runs};
use crate::caller::Caller;
use crate::policy::Gate;
use crate::status::status;

const LONGEST_WAIT: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

impl Runs {
    /// A parent run has the rules of those roots that it changes.
    pub(super) fn gate_of(&self, run: &RunInfo) -> Gate {
        let changed = run.roots().iter().filter(|root| root.has_changes).flat_map(|root| &root.state);
        self.policy.current().gate(run.state.iter().chain(changed).map(|state| state.name.as_str()))
    }

    /// `seen` is the start of the digest of the plan that the caller means, or else empty.
    pub async fn approve(&self, live: &LiveRun, by: &Caller, seen: &str) -> Result<(), Status> {
        let info = live.info();
        if info.status() != hectare_proto::cluster::Status::AwaitingApproval {
            return Err(Status::failed_precondition(format!(
                "the run awaits no approval: it is {}",
                info.status().word()
            )));
        }
        if !info.plan_digest.starts_with(seen) {
            return Err(Status::aborted(format!(
                "the run's plan has the digest {}, which is another",
                info.plan_digest
            )));
        }
        let gate = self.gate_of(&info);
        if gate.asks_for_approvals(info.override_reason.as_deref()) {
            if info.authors.iter().any(|author| author == by.name()) {
                tracing::info!(target: "audit", by = by.name(), run = live.id, "refused: approval of their own run");
                return Err(Status::failed_precondition(
                    "under a rule, nobody approves a run that they have submitted or planned",
                ));
            }
            gate.require_approver(by)?;
        }
        live.add_approval(Approval {
            by: by.name().into(),
            at: crate::now(),
            plan_digest: info.plan_digest,
            names: by.names(),
        });
        tracing::info!(target: "audit", by = by.name(), run = live.id, "run approved");
        self.count_approvals(live);
        self.archive.note_approvals(live).await.map_err(status)
    }

    /// A plan without changes is approved by its submitter's program, so no webhook hears of it.
    pub(super) async fn wait_for_approval(&self, live: &LiveRun, has_changes: bool) -> Result<(), Diagnostic> {
        if !live.is_approved() {
            self.count_approvals(live);
        }
        if has_changes && !live.is_approved() {
            self.announce_wait_for_approval(&live.info()).await;
        }
        let approved = tokio::time::timeout(LONGEST_WAIT, live.approved()).await;
        approved.map_err(|_| Diagnostic::error("Not approved", "The plan did not get its approval within a day."))
    }

    /// Lets the run go on if it has enough.
    fn count_approvals(&self, live: &LiveRun) {
        let info = live.info();
        let missing = self.gate_of(&info).missing_approvals(&info);
        let approvers =
            Vec::from_iter(info.approvals.iter().filter(|it| it.plan_digest == info.plan_digest).map(|it| &*it.by));
        live.describe(|info| info.waiting_for.clone_from(&missing));
        match missing {
            Some(missing) => live.notice(format!("Waiting for {missing}: hectare runs approve {}", live.id)),
            None if approvers.is_empty() => {}
            None => live.approve(&approvers.join(", ")),
        }
    }
}
