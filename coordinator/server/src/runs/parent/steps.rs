//! Leads a parent run from its roots' plans to its end. A leader that takes it over starts here again, and the roots that
//! are further on pass each step at once.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::join_all;
use hectare_lang::{Diagnostic, Sources};
use hectare_model::Tally;
use hectare_proto::cluster::root::Stage;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{self as wire, Finished, Operation, Planned, Root, RunInfo, Status, diagnostics_to_wire};
use hectare_proto::stored::Holdings;
use hectare_run::roots::{NOTHING_APPLIED, errors_in, not_all_applied};

use super::{Member, Parent, Step};
use crate::lock;
use crate::runs::live::LAST_CANCELLATION;
use crate::runs::rules::digest_of;
use crate::runs::{LiveRun, Runs};

struct Lead {
    runs: Arc<Runs>,
    parent: Arc<Parent>,
    /// The roots that had not ended when this leader began, each after its position.
    children: Vec<(usize, Arc<LiveRun>)>,
}

impl Runs {
    /// Takes over a parent run. Its unfinished roots are live, and none has been started again yet.
    pub(in crate::runs) fn take_over_parent(self: &Arc<Self>, mut info: RunInfo) -> anyhow::Result<()> {
        for root in info.graph.iter_mut().flat_map(|graph| &mut graph.roots) {
            root.set_stage(Stage::Waiting);
            root.after = self.archive.planned_root(&root.run).map_or(root.after.clone(), |planned| planned.after);
        }
        let live = Arc::new(LiveRun::of(info));
        live.notice("Another coordinator has taken the run over.".into());
        lock(&self.live).insert(live.id.clone(), live.clone());
        self.lead(Parent::new(live).map_err(anyhow::Error::msg)?);
        Ok(())
    }

    pub(super) fn lead(self: &Arc<Self>, parent: Arc<Parent>) {
        let mut children = Vec::new();
        for (position, root) in parent.roots.iter().enumerate() {
            let Some(child) = self.find_live(&root.run) else {
                parent.note_end(position, &self.archive.info(&root.run).unwrap_or_default());
                continue;
            };
            child.join(Member { parent: parent.clone(), position });
            children.push((position, child));
        }
        self.runtime.spawn(Lead { runs: self.clone(), parent, children }.carry_out());
    }
}

impl Lead {
    async fn carry_out(self) {
        let ends = join_all(self.children.iter().map(|(position, child)| async {
            child.completed().await;
            self.parent.note_end(*position, &child.info());
        }));
        let steps = async {
            let halted = self.come_to_applies().await.err();
            if halted.is_some() {
                self.cancel_children("the coordinator, as not all roots can be applied", 1);
            }
            halted
        };
        let (_, halted) = tokio::select! {
            ended = futures::future::join(ends, steps) => ended,
            never = self.pass_on_cancellations() => match never {},
        };
        self.end(halted).await;
    }

    /// Nothing has been applied if it fails.
    async fn come_to_applies(&self) -> Result<(), Diagnostic> {
        let info = self.parent.live.info();
        if info.status() != Status::Applying {
            self.all_reach(Stage::Planned).await?;
            self.parent.live.describe(|info| {
                info.planned = sum(info.roots(), |root| root.planned);
                info.plan_digest =
                    digest_of(String::from_iter(info.roots().iter().map(|it| &*it.plan_digest)).as_bytes());
            });
            if info.operation() == Operation::Plan {
                return self.all_reach(Stage::Succeeded).await;
            }
            self.wait_for_approval().await?;
            self.parent.step.send_replace(Step::Checking);
            self.all_reach(Stage::Ready).await.map_err(|error| error.hint(NOTHING_APPLIED))?;
            self.commit_to(Status::Applying).await?;
        } else {
            self.parent.live.publish(Kind::Planned(Planned::default()));
        }
        self.parent.step.send_replace(Step::Applying);
        Ok(())
    }

    /// Every root gets its turn, so that all errors are shown at once.
    async fn all_reach(&self, stage: Stage) -> Result<(), Diagnostic> {
        for position in 0..self.parent.roots.len() {
            self.parent.reaches(position, stage).await;
        }
        self.check_none_has_failed()
    }

    fn check_none_has_failed(&self) -> Result<(), Diagnostic> {
        let with = |stage| {
            let roots = self.parent.roots.iter().enumerate().filter(|(at, _)| self.parent.stage(*at) == stage);
            Vec::from_iter(roots.map(|(_, root)| root.name.as_str()))
        };
        match (with(Stage::Failed), with(Stage::Skipped)) {
            (failed, _) if !failed.is_empty() => Err(errors_in(&failed)),
            (_, skipped) if skipped.is_empty() => Ok(()),
            _ => Err(Diagnostic::error("The run was cancelled", "No root has been applied.")),
        }
    }

    async fn wait_for_approval(&self) -> Result<(), Diagnostic> {
        let live = &self.parent.live;
        let info = live.info();
        if self.parent.is_confirmed && !self.runs.gate_of(&info).asks_for_approvals(info.override_reason.as_deref()) {
            live.approve(&info.submitted_by);
        }
        let needs_approval = !live.is_approved() && info.roots().iter().any(|root| root.has_changes);
        // The status changes before the submitter hears of it, so that an approval can never come too early.
        if needs_approval {
            self.commit_to(Status::AwaitingApproval).await?;
        }
        live.publish(Kind::Planned(Planned::default()));
        tokio::select! {
            biased;
            () = self.parent.failure.cancelled() => self.check_none_has_failed(),
            () = std::future::ready(()), if !needs_approval => Ok(()),
            approved = self.runs.wait_for_approval(live, true) => approved,
        }
    }

    async fn commit_to(&self, status: Status) -> Result<(), Diagnostic> {
        let live = &self.parent.live;
        let stored = self.runs.archive.advance(live, RunInfo { status: status.into(), ..live.info() }, None).await;
        stored.map_err(|error| Diagnostic::error("Cannot start the apply", error.to_string()))?;
        live.describe(|info| info.set_status(status));
        Ok(())
    }

    async fn pass_on_cancellations(&self) -> Infallible {
        let live = &self.parent.live;
        tokio::select! {
            () = live.deserted(self.runs.submitter_absence), if !self.parent.is_detached => {
                live.cancel_gently("the coordinator, as the submitter was gone");
            }
            () = live.cancelled(1) => {}
        }
        let pass_on = async {
            for times in 1..=LAST_CANCELLATION {
                live.cancelled(times).await;
                self.cancel_children(&live.info().cancelled_by.unwrap_or_default(), times);
            }
        };
        let _ = tokio::join!(pass_on, self.runs.archive.give_up_failover(live));
        std::future::pending().await
    }

    fn cancel_children(&self, by: &str, times: u32) {
        let unfinished = self.children.iter().filter(|(position, _)| !self.parent.stage(*position).is_end());
        unfinished.for_each(|(_, child)| child.cancel_up_to(by, times));
    }

    async fn end(&self, halted: Option<Diagnostic>) {
        let live = &self.parent.live;
        let info = live.info();
        let failure = halted.or_else(|| self.describe_failures(info.roots()));
        let status = match failure {
            None => Status::Succeeded,
            Some(_) if live.is_cancelled() => Status::Cancelled,
            Some(_) => Status::Failed,
        };
        let tally = sum(info.roots(), |root| root.tally);
        let info = RunInfo { status: status.into(), finished_at: Some(crate::now()), tally, ..info };
        let diagnostics = diagnostics_to_wire(failure.into_iter().collect(), &Sources::default());
        let finished = Kind::Finished(Finished { status: status.into(), diagnostics, tally, ..Finished::default() });
        self.runs
            .record_end(&info, live.log_ending_with(finished.clone()), &Holdings::default(), Default::default())
            .await;
        tracing::info!(target: "audit", run = live.id, status = status.word(), "run ended");
        live.end(info, finished);
        lock(&self.runs.live).remove(&live.id);
    }

    fn describe_failures(&self, roots: &[Root]) -> Option<Diagnostic> {
        let order = self.parent.order();
        let mut causes = vec![None; roots.len()];
        for position in order.in_order() {
            let own = (roots[position].stage() == Stage::Failed).then_some(position);
            causes[position] = own.or_else(|| order.before(position).find_map(|earlier| causes[earlier]));
        }
        let describe = |(root, cause): (&'_ Root, Option<usize>)| match (root.stage(), cause) {
            (Stage::Succeeded, _) => None,
            (Stage::Skipped, Some(cause)) => Some(format!("not started, because {} failed", roots[cause].name)),
            (Stage::Skipped, None) => Some(format!("not started, and cancelled by {}", root.cancelled_by())),
            _ => Some("failed".into()),
        };
        let others = roots.iter().zip(causes).filter_map(|it| Some((it.0.name.as_str(), describe(it)?)));
        let others = Vec::from_iter(others);
        (!others.is_empty()).then(|| not_all_applied(roots.len(), &others))
    }
}

fn sum(roots: &[Root], counts: impl Fn(&Root) -> Option<wire::Tally>) -> Option<wire::Tally> {
    roots.iter().filter_map(counts).map(Tally::from).reduce(|one, other| one + other).map(Into::into)
}
