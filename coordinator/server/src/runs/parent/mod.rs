//! A parent run: many roots as one change.
//!
//! Each root is an ordinary run, which is stored and taken over as any other. The parent has no state and no runner. It
//! only tells each root when it may go on: to plan once those that it reads have plans, and to apply once all plans are
//! approved and those before it have succeeded. `submission` makes it, `steps` leads it, and `execute::root` is a root's side.

mod steps;
mod submission;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hectare_proto::cluster::root::Stage;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Approval, Root, RootUpdate, RunInfo, StateRef, Status};
use hectare_run::roots::{Edges, describe_cycle};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::LiveRun;
use crate::lock;

pub struct Parent {
    live: Arc<LiveRun>,
    /// As they were submitted. What changes is in `live`.
    roots: Vec<Root>,
    is_destroy: bool,
    is_detached: bool,
    is_confirmed: bool,
    by_state: HashMap<StateRef, usize>,
    by_place: HashMap<String, usize>,
    edges: Mutex<Edges>,
    stages: Vec<watch::Sender<Stage>>,
    step: watch::Sender<Step>,
    has_changes: Vec<AtomicBool>,
    /// A root has ended without success.
    failure: CancellationToken,
    slots: Arc<Semaphore>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Planning,
    /// The plans are approved, and each root sees whether its own still fits its state.
    Checking,
    Applying,
}

/// The parent as one root sees it.
#[derive(Clone)]
pub struct Member {
    parent: Arc<Parent>,
    position: usize,
}

impl Parent {
    /// The error names a cycle, or an edge that leads nowhere.
    fn new(live: Arc<LiveRun>) -> Result<Arc<Parent>, String> {
        let graph = live.info().graph.unwrap_or_default();
        let roots = graph.roots;
        let mut edges = Edges::none(roots.len());
        for (position, root) in roots.iter().enumerate() {
            for earlier in root.after.iter().map(|earlier| *earlier as usize) {
                roots.get(earlier).ok_or_else(|| format!("{} comes after a root that is not there", root.name))?;
                edges.add(position, earlier).map_err(|cycle| describe_cycle(&cycle, |it| &roots[it].name))?;
            }
        }
        let places = roots.iter().enumerate().filter(|(_, root)| !root.place.is_empty());
        Ok(Arc::new(Parent {
            live,
            is_destroy: graph.is_destroy,
            is_detached: graph.is_detached,
            is_confirmed: graph.is_confirmed,
            by_state: roots.iter().enumerate().filter_map(|(at, root)| Some((root.state.clone()?, at))).collect(),
            by_place: places.map(|(at, root)| (root.place.clone(), at)).collect(),
            edges: Mutex::new(edges),
            stages: roots.iter().map(|_| watch::Sender::new(Stage::Waiting)).collect(),
            step: watch::Sender::new(Step::Planning),
            has_changes: roots.iter().map(|_| AtomicBool::new(false)).collect(),
            failure: CancellationToken::new(),
            slots: Arc::new(Semaphore::new(graph.parallel_roots.clamp(1, u16::MAX.into()) as usize)),
            roots,
        }))
    }

    fn stage(&self, position: usize) -> Stage {
        *self.stages[position].borrow()
    }

    /// Gives the stage that the root has by then, which may be any end.
    async fn reaches(&self, position: usize, wanted: Stage) -> Stage {
        let _ = self.stages[position].subscribe().wait_for(|stage| *stage >= wanted).await;
        self.stage(position)
    }

    /// The log has the news first, so that it has all of them by the time the parent goes on.
    fn advance(&self, position: usize, stage: Stage, run: &RunInfo) {
        let root = Root {
            stage: stage.into(),
            after: lock(&self.edges).before(position).map(|earlier| earlier as u32).collect(),
            planned: run.planned,
            tally: run.tally,
            cancelled_by: run.cancelled_by.clone(),
            plan_digest: run.plan_digest.clone(),
            has_changes: self.has_changes[position].load(Ordering::Relaxed),
            ..self.roots[position].clone()
        };
        self.live.describe(|info| info.graph.iter_mut().for_each(|graph| graph.roots[position] = root.clone()));
        self.live.publish(Kind::Root(RootUpdate { position: position as u32, root: Some(Box::new(root)) }));
        self.stages[position].send_replace(stage);
    }

    fn note_end(&self, position: usize, run: &RunInfo) {
        let stage = match run.status() {
            Status::Succeeded => Stage::Succeeded,
            Status::Cancelled if self.stage(position) < Stage::Applying && run.tally.is_none() => Stage::Skipped,
            _ => Stage::Failed,
        };
        self.advance(position, stage, run);
        if stage != Stage::Succeeded {
            self.failure.cancel();
        }
    }

    /// The order of the applies.
    fn order(&self) -> Edges {
        let edges = lock(&self.edges);
        if self.is_destroy { edges.reversed() } else { edges.clone() }
    }
}

impl Member {
    pub fn root(&self) -> &Root {
        &self.parent.roots[self.position]
    }

    pub fn is_destroy(&self) -> bool {
        self.parent.is_destroy
    }

    pub fn stage(&self) -> Stage {
        self.parent.stage(self.position)
    }

    pub fn advance(&self, stage: Stage, run: &LiveRun) {
        self.parent.advance(self.position, stage, &run.info());
    }

    /// An approval is needed only if some root has changes.
    pub fn note_changes(&self) {
        self.parent.has_changes[self.position].store(true, Ordering::Relaxed);
    }

    pub fn state_at(&self, place: &str) -> Option<StateRef> {
        self.parent.roots[*self.parent.by_place.get(place)?].state.clone()
    }

    /// Puts the root with this state, if there is another, before this one. The error names a cycle.
    pub fn note_read(&self, state: &StateRef) -> Result<Option<Member>, String> {
        let parent = &self.parent;
        let Some(other) = parent.by_state.get(state).copied().filter(|it| *it != self.position) else {
            return Ok(None);
        };
        let added = lock(&parent.edges).add(self.position, other);
        added.map_err(|cycle| describe_cycle(&cycle, |it| &parent.roots[it].name))?;
        Ok(Some(self.other(other)))
    }

    /// The roots that it reads or depends on.
    pub fn upstream(&self) -> Vec<Member> {
        lock(&self.parent.edges).before(self.position).map(|earlier| self.other(earlier)).collect()
    }

    pub fn upstream_positions(&self) -> Vec<u32> {
        self.upstream().iter().map(|other| other.position as u32).collect()
    }

    pub fn applied_earlier(&self) -> Vec<Member> {
        if !self.is_destroy() {
            return self.upstream();
        }
        lock(&self.parent.edges).after(self.position).map(|later| self.other(later)).collect()
    }

    /// Says whether it has got there, as opposed to having ended without success.
    pub async fn reaches(&self, stage: Stage) -> bool {
        self.parent.reaches(self.position, stage).await <= Stage::Succeeded
    }

    /// Gives the step that the parent has by then.
    pub async fn parent_reaches(&self, wanted: Step) -> Step {
        let _ = self.parent.step.subscribe().wait_for(|step| *step >= wanted).await;
        *self.parent.step.borrow()
    }

    pub fn approvals(&self) -> (Option<String>, Vec<Approval>) {
        self.parent.live.approvals()
    }

    /// A root holds one only while it works, so roots that wait cannot keep out those that they wait for.
    pub async fn take_slot(&self) -> Option<OwnedSemaphorePermit> {
        self.parent.slots.clone().acquire_owned().await.ok()
    }

    fn other(&self, position: usize) -> Member {
        Member { parent: self.parent.clone(), position }
    }
}
