//! Many roots on a cluster. The coordinator keeps their order, so this only submits them and shows what they do.

use std::sync::Arc;

use futures::future::join_all;
use hectare_model::{Plan, PlanOptions, Tally};
use hectare_proto::cluster::root::Stage;
use hectare_run::roots::{Edges, is_left_out};
use tokio::sync::Semaphore;

use super::planning::{Loaded, Planned};
use crate::cluster::{Cluster, ParentRun, cluster_failed};
use crate::commands::{apply, plan};
use crate::context::Context;
use crate::executor::{PlanUse, RunRequest};
use crate::failure::{Failure, Result};
use crate::roots::order::Reading;

/// Proxies limit the streams of one connection, often to 100.
const LOGS_AT_ONCE: usize = 64;

pub struct ClusterRun<'a> {
    estate: &'a Loaded<'a>,
    parent: ParentRun<'a>,
}

impl<'a> ClusterRun<'a> {
    /// Without a use for the plans, the run goes on to apply them.
    pub async fn planning(estate: &'a Loaded<'a>, options: &PlanOptions, plan_use: Option<PlanUse>) -> Result<Self> {
        let request = |root| match plan_use {
            Some(plan_use) => RunRequest::Plan(estate.options_for(root, options), plan_use),
            None => RunRequest::PlanAndApply(estate.options_for(root, options)),
        };
        ClusterRun::submit(estate, request).await
    }

    pub async fn applying(estate: &'a Loaded<'a>, planned: &Planned) -> Result<Self> {
        // An apply needs nothing of the base.
        let without_base = |plan: &Plan| Plan { base: Default::default(), ..plan.clone() };
        ClusterRun::submit(estate, |root| RunRequest::Apply(Arc::new(without_base(&planned.plans[root])))).await
    }

    pub fn detach(&self) -> Result {
        self.parent.announce_detached()
    }

    pub async fn plans(&self, plan_use: PlanUse) -> Result<Planned> {
        self.parent.follow_during(self.read_plans(Some(plan_use))).await
    }

    /// An error of `review` ends the run with nothing applied.
    pub async fn review_and_apply(&self, review: impl AsyncFn(&Planned) -> Result) -> Result<(Planned, Tally)> {
        let work = async {
            let planned = self.read_plans(None).await?;
            if let Err(refusal) = review(&planned).await {
                self.parent.cancel().await;
                return Err(refusal);
            }
            self.parent.approve().await?;
            self.read_applies(&planned).await.map(|tally| (planned, tally))
        };
        self.parent.follow_during(work).await
    }

    pub async fn applies(&self, planned: &Planned) -> Result<Tally> {
        self.parent.follow_during(self.read_applies(planned)).await
    }

    async fn submit(estate: &'a Loaded<'a>, request: impl Fn(usize) -> RunRequest) -> Result<Self> {
        let roots = &estate.roots;
        // The leader may have changed during the last round.
        roots.shared.connection.take();
        let prepare = async |root: usize, context: Context<'_>| {
            let project = &estate.projects[root];
            let request = request(root);
            let cluster = match &request {
                RunRequest::Apply(plan) => Cluster::of_plan(context, plan, project).await?,
                _ => Cluster::of_project(context, project).await?,
            };
            let mut prepared = cluster.ok_or_else(Failure::default)?.prepare_root(project, request).await?;
            prepared.root.name.clone_from(&roots.all[root].name);
            prepared.root.after = roots.edges.before(root).map(|earlier| earlier as u32).collect();
            Ok(prepared)
        };
        let parent = ParentRun::submit(roots.context.ui, roots.each(prepare).await?, roots.limit).await?;
        Ok(ClusterRun { estate, parent })
    }

    async fn read_plans(&self, plan_use: Option<PlanUse>) -> Result<Planned> {
        let read = async |root: usize, context: Context<'_>| {
            let (plan, diagnostics) = self.parent.plan_of(root, context.ui, plan_use).await?;
            if plan.errored {
                plan::show(&plan, context)?;
            }
            context.ui.check(diagnostics).map(|()| Arc::new(plan))
        };
        let plans = self.each_from(Stage::Planning, read).await;
        self.parent.planned().await?;
        let Some(plans) = plans.into_iter().collect::<Option<Vec<_>>>() else {
            self.parent.cancel().await;
            return Err(Failure::default());
        };
        let mut edges = Edges::none(plans.len());
        for root in 0..plans.len() {
            for earlier in self.parent.reaches(root, Stage::Planned).await.after.into_iter().map(|it| it as usize) {
                if earlier >= plans.len() || edges.add(root, earlier).is_err() {
                    return Err(cluster_failed("the coordinator has given the roots an impossible order"));
                }
            }
        }
        Ok(Planned { plans, edges })
    }

    async fn read_applies(&self, planned: &Planned) -> Result<Tally> {
        let read = async |root: usize, context: Context<'_>| match &planned.plans[root] {
            plan if is_left_out(plan) => Ok(Tally::default()),
            plan => apply::report_applied(
                context,
                &self.estate.projects[root],
                plan,
                self.parent.applied(root, context).await?,
            ),
        };
        let tallies = self.each_from(Stage::Applying, read).await;
        self.parent.end().await?;
        // What is left is a failure here, such as a file that could not be brought back.
        let roots = &self.estate.roots;
        roots.refuse_for(roots.all.iter().zip(&tallies).filter(|(_, tally)| tally.is_none()).map(|(root, _)| root))?;
        let total = tallies.into_iter().flatten().fold(Tally::default(), |total, tally| total + tally);
        apply::show_tally(planned.mode(), total, roots.context.ui).map(|()| total)
    }

    /// Reads each root's log once it has come to this stage. Gives none for one that fails, or is not started.
    async fn each_from<T>(&self, stage: Stage, read: impl AsyncFn(usize, Context<'_>) -> Result<T>) -> Vec<Option<T>> {
        let roots = &self.estate.roots;
        let pass = roots.pass(Edges::none(roots.all.len()), Reading::IsIgnored);
        let streams = Semaphore::new(LOGS_AT_ONCE);
        let follow = async |root: usize| {
            if self.parent.reaches(root, stage).await.stage() == Stage::Skipped {
                return None;
            }
            let _stream = streams.acquire().await;
            Box::pin(roots.within(root, &pass, async |context| read(root, context).await)).await
        };
        join_all((0..roots.all.len()).map(&follow)).await
    }
}
