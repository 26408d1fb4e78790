//! Admits all roots of a parent run, or none.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::{StreamExt, TryStreamExt, stream};
use hectare_model::PlanMode;
use hectare_proto::cluster::{self as wire, Root, RootGraph, RootsSubmission, RunInfo, Submission};
use hectare_run::life::Operation;
use prost::Message;
use tonic::Status;

use super::Parent;
use crate::caller::Caller;
use crate::lock;
use crate::runs::submission::{check_release, role_for};
use crate::runs::{LiveRun, OpenTree, RunSpec, Runs};
use crate::status::{invalid, status};

/// The graph is one value in etcd, and grows by each root's counts and edges.
const LARGEST_GRAPH: usize = 768 << 10;
const ADMISSIONS_AT_ONCE: usize = 4;

struct Child {
    spec: RunSpec,
    tree: OpenTree,
    live: Arc<LiveRun>,
}

impl Runs {
    pub async fn submit_roots(self: Arc<Self>, by: Arc<Caller>, given: RootsSubmission) -> Result<RunInfo, Status> {
        let RootsSubmission { graph, submissions } = given;
        let graph = graph.unwrap_or_default();
        let first = check_whole(&by, &graph, &submissions)?;
        let id = LiveRun::new_id();
        let info = RunInfo {
            operation: first.operation,
            status: wire::Status::Planning.into(),
            submitted_by: by.signature(&first.user),
            submitted_at: crate::now(),
            commit: first.commits.first().cloned(),
            root_count: submissions.len() as u32,
            id: id.clone(),
            ..RunInfo::default()
        };
        let is_confirmed = first.approved || !first.saved_plan.is_empty();
        let admit = |submission| self.clone().admit_root(by.clone(), submission, id.clone());
        let children: Vec<_> = stream::iter(submissions).map(admit).buffered(ADMISSIONS_AT_ONCE).try_collect().await?;
        let graph = Some(RootGraph { is_confirmed, ..complete(graph, &children)? });
        let parent = Parent::new(Arc::new(LiveRun::of(self.describe_parent(RunInfo { graph, ..info }, &children))));
        let parent = parent.map_err(invalid)?;
        self.admit_parent(&parent.live, &children)?;
        // Apart from the call, which ends wherever it is if its caller goes away.
        tokio::spawn(self.start_parent(parent, children)).await.map_err(|error| Status::internal(error.to_string()))?
    }

    /// Only the parent is approved.
    async fn admit_root(self: Arc<Self>, by: Arc<Caller>, given: Submission, parent: String) -> Result<Child, Status> {
        let spec = self.check_new(by, Submission { approved: false, ..given }).await?;
        let tree = self.repository.admit(&spec.submitter, &spec.place.state.name, &spec.tree).await?;
        let live = Arc::new(LiveRun::new(&spec, Some(parent)));
        Ok(Child { spec, tree, live })
    }

    /// It is approved at once only if no root's rule asks for more, whichever of them turn out to have changes.
    fn describe_parent(&self, mut info: RunInfo, children: &[Child]) -> RunInfo {
        for child in children.iter().map(|child| child.live.info()) {
            info.authors.extend(Vec::from_iter(child.authors.into_iter().filter(|it| !info.authors.contains(it))));
            info.override_reason = info.override_reason.or(child.override_reason);
            info.provenance = info.provenance.or(child.provenance);
        }
        let gate = self.policy.current().gate(info.states().map(|state| state.name.as_str()));
        let is_confirmed = info.graph.iter().any(|graph| graph.is_confirmed);
        let is_approved = is_confirmed && !gate.asks_for_approvals(info.override_reason.as_deref());
        RunInfo { approved_by: is_approved.then(|| info.submitted_by.clone()), ..info }
    }

    fn admit_parent(&self, parent: &Arc<LiveRun>, children: &[Child]) -> Result<(), Status> {
        let mut runs = lock(&self.live);
        let limit = usize::from(self.limits.max_queued_runs);
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Status::unavailable("the coordinator is shutting down"));
        }
        let roots = runs.values().filter(|run| run.parent.is_some()).count();
        if runs.len() - roots >= limit || roots + children.len() > 10 * limit {
            let message = format!("too many runs are waiting: the limit is {limit}, with ten times as many roots");
            return Err(Status::resource_exhausted(message));
        }
        let all = children.iter().map(|child| &child.live).chain([parent]);
        runs.extend(all.map(|live| (live.id.clone(), live.clone())));
        Ok(())
    }

    /// The parent's record comes last, and the next leader abandons a root whose parent has none.
    async fn start_parent(self: Arc<Self>, parent: Arc<Parent>, children: Vec<Child>) -> Result<RunInfo, Status> {
        let stored = async {
            for Child { spec, live, .. } in &children {
                self.archive.begin(live, spec).await?;
            }
            self.archive.begin_parent(&parent.live).await
        };
        if let Err(error) = stored.await {
            for live in [&parent.live].into_iter().chain(children.iter().map(|child| &child.live)) {
                self.withdraw(live).await;
            }
            return Err(status(error));
        }
        let info = parent.live.info();
        self.lead(parent);
        children.into_iter().for_each(|Child { spec, tree, live }| self.spawn(spec, tree, &live, None));
        Ok(info)
    }
}

/// The token must cover every state before anything is read. Gives the first submission, which stands for all.
fn check_whole<'a>(by: &Caller, graph: &RootGraph, submissions: &'a [Submission]) -> Result<&'a Submission, Status> {
    let first = submissions.first().filter(|_| submissions.len() == graph.roots.len());
    let first = first.ok_or_else(|| invalid("a parent run needs roots, and one submission for each"))?;
    if !matches!(first.operation(), wire::Operation::Plan | wire::Operation::Apply) {
        return Err(invalid("many roots can only be planned or applied"));
    }
    let shared = |it: &Submission| {
        (it.operation, it.approved, it.detached, it.saved_plan.is_empty(), it.override_reason.clone())
    };
    let mut states = HashSet::new();
    for submission in submissions {
        check_release(submission)?;
        let place = by.place(role_for(submission.operation()), submission.state.clone())?;
        if shared(submission) != shared(first) {
            return Err(invalid("all roots must be submitted for the same operation"));
        }
        if !states.insert(place.state.clone()) {
            return Err(invalid(format!("two roots have the state {}", place.state)));
        }
    }
    Ok(first)
}

/// Adds what the coordinator knows, in place of whatever the submitter has said of it.
fn complete(graph: RootGraph, children: &[Child]) -> Result<RootGraph, Status> {
    let is_destroy = |child: &Child| match &child.spec.operation {
        Operation::Apply(plan) => plan.inputs.options.mode == PlanMode::Destroy,
        _ => child.spec.inputs.options.mode == PlanMode::Destroy,
    };
    if children.iter().any(is_destroy) && !children.iter().all(is_destroy) {
        return Err(invalid("either all roots are destroyed, or none"));
    }
    let root = |(given, child): (Root, &Child)| Root {
        name: given.name.chars().filter(|c| !c.is_control()).collect(),
        place: given.place,
        after: given.after,
        reads_other_states: given.reads_other_states,
        state: Some(child.live.state.clone()),
        run: child.live.id.clone(),
        ..Root::default()
    };
    let graph = RootGraph {
        roots: graph.roots.into_iter().zip(children).map(root).collect(),
        is_destroy: children.iter().any(is_destroy),
        is_detached: children.iter().any(|child| child.spec.submission.detached),
        ..graph
    };
    if graph.encoded_len() > LARGEST_GRAPH {
        return Err(invalid(format!("the roots' names and order are past the limit of {} KiB", LARGEST_GRAPH >> 10)));
    }
    Ok(graph)
}
