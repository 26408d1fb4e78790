//! Submits many roots as one parent run, and follows it.
//!
//! The parent's log says which stage each root has. A root's own log is read only while that root is at work, so that a
//! thousand roots do not need a thousand streams.

use std::cell::RefCell;
use std::convert::Infallible;

use hectare_lang::Diagnostics;
use hectare_model::Plan;
use hectare_proto::cluster::root::Stage;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{self as wire, FollowRequest, Resupplying, RootGraph, RootsSubmission, Submission};
use hectare_run::Applied;
use hectare_tree::{Layout, Restorer};
use tokio::sync::watch;

use super::client::{Client, cluster_failed};
use super::files::{Files, data_folder};
use super::target::Target;
use super::{Cluster, Follower, announce_detached, base, submit};
use crate::context::Context;
use crate::executor::{PlanUse, RunRequest};
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::ui::Ui;

/// A root whose files have been sent.
pub struct PreparedRoot {
    /// Its caller gives it its name and its order.
    pub root: wire::Root,
    submission: Submission,
    layout: Layout,
    data_folder: String,
    target: Target,
    client: Client,
    backend: String,
}

pub struct ParentRun<'a> {
    ui: &'a Ui,
    id: String,
    /// The last one that is known to have reached a leader.
    client: RefCell<Client>,
    secrets: Vec<Resupplying>,
    children: Vec<Child>,
    /// All roots have plans, and the run takes an approval.
    is_planned: watch::Sender<bool>,
    end: watch::Sender<Option<Diagnostics>>,
}

struct Child {
    root: watch::Sender<wire::Root>,
    /// How much of its log has been read.
    seen: RefCell<FollowRequest>,
    files: Files,
    target: Target,
    /// What a saved plan says of its state.
    backend: String,
}

impl Cluster<'_> {
    pub async fn prepare_root(&self, project: &Project, request: RunRequest) -> Result<PreparedRoot> {
        let (submission, layout) = submit::prepare(self, project, request).await?;
        Ok(PreparedRoot {
            root: wire::Root {
                place: self.target.root.origin_identity().unwrap_or_default(),
                reads_other_states: project.reads_other_states(),
                ..wire::Root::default()
            },
            submission,
            layout,
            data_folder: data_folder(self.context.workdir),
            target: self.target.clone(),
            client: self.client.clone(),
            backend: self.describe()?,
        })
    }
}

impl<'a> ParentRun<'a> {
    pub async fn submit(ui: &'a Ui, mut roots: Vec<PreparedRoot>, at_once: usize) -> Result<ParentRun<'a>> {
        let client = roots.last().ok_or_else(|| cluster_failed("there is no root"))?.client.clone();
        let secrets = Vec::from_iter(roots.iter().map(|it| it.submission.secrets.clone()));
        let graph = RootGraph {
            roots: roots.iter().map(|it| it.root.clone()).collect(),
            parallel_roots: at_once.try_into().unwrap_or(u32::MAX),
            ..RootGraph::default()
        };
        let submissions = roots.iter_mut().map(|it| std::mem::take(&mut it.submission)).collect();
        let submitted =
            client.connection.coordinator().submit_roots(RootsSubmission { graph: Some(graph), submissions }).await;
        let info = submitted.map_err(submit::unanswered)?.into_inner();
        let child = |(prepared, root): (PreparedRoot, &wire::Root)| Child {
            root: watch::Sender::new(root.clone()),
            seen: RefCell::new(FollowRequest { id: root.run.clone(), ..FollowRequest::default() }),
            files: Files::new(
                prepared.target.name.clone(),
                Restorer::new(prepared.layout, prepared.data_folder, &root.run),
            ),
            target: prepared.target,
            backend: prepared.backend,
        };
        if info.roots().len() != roots.len() {
            return Err(cluster_failed("the coordinator has answered for other roots"));
        }
        let secrets =
            info.roots().iter().zip(secrets).map(|(root, secrets)| Resupplying { id: root.run.clone(), secrets });
        Ok(ParentRun {
            ui,
            client: RefCell::new(client),
            secrets: secrets.collect(),
            children: roots.into_iter().zip(info.roots()).map(child).collect(),
            is_planned: watch::Sender::new(false),
            end: watch::Sender::new(None),
            id: info.id,
        })
    }

    pub fn announce_detached(&self) -> Result {
        announce_detached(self.ui, &self.id, wire::StateRef::default())
    }

    /// Follows the run for as long as `work` takes, which the methods below depend on. Signals cancel the run meanwhile.
    pub async fn follow_during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let run = self.follower(self.ui).holding(self.secrets.clone());
        let cancel = run.canceller();
        let both = async {
            tokio::select! {
                biased;
                done = work => done,
                lost = self.listen(run) => lost.map(|never| match never {}),
            }
        };
        self.ui.signals.relay(both, cancel).await
    }

    /// Gives the root as it is by then, which may be at any end.
    pub async fn reaches(&self, position: usize, stage: Stage) -> wire::Root {
        let root = &self.children[position].root;
        let _ = root.subscribe().wait_for(|root| root.stage() >= stage).await;
        root.borrow().clone()
    }

    /// Without a use, the plan is one that the run goes on to apply.
    pub async fn plan_of(&self, position: usize, ui: &Ui, plan_use: Option<PlanUse>) -> Result<(Plan, Diagnostics)> {
        let read = async |run: &mut Follower| match plan_use {
            Some(_) => run.plan_and_end().await,
            None => run.plan().await,
        };
        let (mut plan, diagnostics) = self.follow_root(position, ui, read).await?;
        plan.backend.clone_from(&self.children[position].backend);
        if plan_use == Some(PlanUse::Saved) {
            base::carry_if_small(&mut plan, &self.client()).await?;
        }
        Ok((plan, diagnostics))
    }

    pub async fn applied(&self, position: usize, context: Context<'_>) -> Result<Applied> {
        let applied = self.follow_root(position, context.ui, async |run| run.applied().await).await;
        let target = Target { connection: self.client().connection, ..self.children[position].target.clone() };
        target.update_origin_copy(context).await;
        applied
    }

    /// Waits until all roots have plans. Fails if the run ends otherwise.
    pub async fn planned(&self) -> Result {
        let mut is_planned = self.is_planned.subscribe();
        tokio::select! {
            biased;
            _ = is_planned.wait_for(|is_planned| *is_planned) => Ok(()),
            ended = self.end() => ended,
        }
    }

    pub async fn approve(&self) -> Result {
        self.follower(self.ui).approve().await
    }

    /// Also waits for the end, since the states are free only then.
    pub async fn cancel(&self) {
        if self.follower(self.ui).cancel().await {
            let _ = self.end().await;
        }
    }

    pub async fn end(&self) -> Result {
        let _ = self.end.subscribe().wait_for(Option::is_some).await;
        let diagnostics = self.end.borrow().clone().unwrap_or_default();
        if diagnostics.has_errors() { Err(Failure(diagnostics)) } else { Ok(()) }
    }

    async fn listen(&self, mut run: Follower<'_>) -> Result<Infallible> {
        loop {
            let update = run.next().await?.ok_or_else(|| cluster_failed("the run's log has no end"))?;
            self.client.replace(run.client().clone());
            match update {
                Kind::Root(wire::RootUpdate { position, root }) => {
                    let child = self.children.get(position as usize).zip(root);
                    child.map(|(child, root)| child.root.send_replace(*root));
                }
                Kind::Planned(_) => drop(self.is_planned.send_replace(true)),
                Kind::Events(_) => {}
                Kind::Finished(mut finished) => {
                    // If the parent's log could not be kept, each root's own says what became of it.
                    for child in self.children.iter().filter(|child| !child.root.borrow().stage().is_end()) {
                        child.root.send_modify(|root| root.set_stage(Stage::Failed));
                    }
                    self.end.send_replace(Some(run.conclude(&mut finished).await));
                    return std::future::pending().await;
                }
            }
        }
    }

    async fn follow_root<T>(&self, position: usize, ui: &Ui, read: impl AsyncFnOnce(&mut Follower) -> T) -> T {
        let child = &self.children[position];
        let mut run = self.follower(ui).at(child.seen.take()).returning(child.files.clone());
        let result = read(&mut run).await;
        child.seen.replace(run.seen());
        self.client.replace(run.client().clone());
        result
    }

    fn follower<'u>(&self, ui: &'u Ui) -> Follower<'u> {
        Follower::new(ui, self.client(), self.id.clone())
    }

    fn client(&self) -> Client {
        self.client.borrow().clone()
    }
}
