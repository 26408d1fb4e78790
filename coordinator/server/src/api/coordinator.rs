//! The calls of submitters: runs, states, workers and tokens.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future, stream};
use hectare_model::State;
use hectare_proto::cluster::coordinator_server::Coordinator;
use hectare_proto::cluster::{
    self as wire, Empty, FollowRequest, Grant, LockRef, NewToken, ReadStateRequest, ReadStateResponse, Role, RunInfo,
    RunList, RunRef, StateRef, Submission, TokenList, TokenRef, Update, VersionList, WorkerList, WorkspaceList,
    WriteStateRequest,
};
use hectare_proto::stored::Hold;
use hectare_runner::showing::Format;
use hectare_store::{LockRequest, Store, StoreError};
use tokio::task::spawn_blocking;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Response, Status};

use super::{Api, Replies, Reply, invalid, open, status};
use crate::caller::Caller;
use crate::lock;
use crate::runs::submission::{self, role_for};
use crate::runs::{LiveRun, masked};
use crate::states::{DEFAULT_WORKSPACE, EtcdStore, Holder, Place};
use crate::storage::{Stored, compute};

const LONGEST_REASON: usize = 500;

/// A lock that a state command holds.
pub(super) struct CommandLock {
    store: Arc<EtcdStore>,
    state: StateRef,
    token: Arc<Caller>,
    /// Ends the stream.
    _returned: DropGuard,
}

/// Goes with a lock's stream, and so is dropped when the submitter is gone.
struct ReleaseOnDrop(Api, String);

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        lock(&self.0.locks).remove(&self.1);
    }
}

#[tonic::async_trait]
impl Coordinator for Api {
    type FollowStream = Replies<Update>;
    type LockStateStream = Replies<LockRef>;

    async fn ping(&self, _: Request<Empty>) -> Reply<Empty> {
        done()
    }

    async fn submit(&self, request: Request<Submission>) -> Reply<RunInfo> {
        let (caller, submission) = open(request)?;
        submission::check_release(&submission)?;
        let spec = self.parts.runs.check_new(caller, submission).await?;
        let info = self.parts.runs.clone().submit(spec).await?;
        let state = info.state.clone().unwrap_or_default();
        let operation = info.operation().word();
        tracing::info!(target: "audit", by = info.submitted_by, run = info.id, %state, operation, "run submitted");
        Ok(Response::new(info))
    }

    async fn submit_roots(&self, request: Request<wire::RootsSubmission>) -> Reply<RunInfo> {
        let (caller, submission) = open(request)?;
        let info = self.parts.runs.clone().submit_roots(caller, submission).await?;
        let operation = info.operation().word();
        for wire::Root { run, state, .. } in info.roots() {
            let state = state.clone().unwrap_or_default();
            tracing::info!(target: "audit", by = info.submitted_by, run, parent = info.id, %state, operation, "run submitted");
        }
        Ok(Response::new(info))
    }

    async fn follow(&self, request: Request<FollowRequest>) -> Reply<Replies<Update>> {
        let (caller, request) = open(request)?;
        let may_read = may_read(&caller, &self.run_info(&caller, &request.id, |_| Role::View)?);
        let updates = self.parts.runs.follow(request).await?.map(move |it| if may_read { it } else { masked(it) });
        let revoked = || Status::unauthenticated("the token has been revoked");
        Ok(Response::new(
            updates.map(move |update| if caller.is_revoked() { Err(revoked()) } else { Ok(update) }).boxed(),
        ))
    }

    async fn show_plan(&self, request: Request<wire::ShowPlanRequest>) -> Reply<wire::ShownPlan> {
        let (caller, wire::ShowPlanRequest { id, as_json }) = open(request)?;
        let info = self.run_info(&caller, &id, |_| Role::View)?;
        let file = self.parts.runs.plan_file(&id).await?.ok_or_else(|| Status::not_found("the run has no plan"))?;
        let format = match (as_json, may_read(&caller, &info)) {
            (true, true) => Format::Json,
            (true, false) => Format::MaskedJson,
            (false, _) => Format::Text,
        };
        Ok(Response::new(wire::ShownPlan { text: self.parts.runs.show(&info, &file, format).await? }))
    }

    async fn approve(&self, request: Request<RunRef>) -> Reply<Empty> {
        let (caller, RunRef { id, plan_digest }) = open(request)?;
        let info = self.run_info(&caller, &id, |_| Role::Approve)?;
        if let Some(parent) = &info.parent {
            return Err(Status::failed_precondition(format!("the run is one root of many: approve the run {parent}")));
        }
        // A run that was approved when it was submitted may be over before its submitter says so again.
        if info.approved_by.is_none() {
            self.parts.runs.approve(&*self.unfinished(&info)?, &caller, &plan_digest).await?;
        }
        done()
    }

    async fn cancel(&self, request: Request<wire::Cancellation>) -> Reply<Empty> {
        let (caller, wire::Cancellation { id, requests }) = open(request)?;
        self.unfinished(&self.run_info(&caller, &id, |info| role_for(info.operation()))?)?
            .cancel(caller.name(), &requests);
        tracing::info!(target: "audit", by = caller.name(), run = id, "run cancelled");
        done()
    }

    async fn resupply(&self, request: Request<wire::Resupplying>) -> Reply<Empty> {
        let (caller, wire::Resupplying { id, secrets }) = open(request)?;
        let info = self.run_info(&caller, &id, |info| role_for(info.operation()))?;
        let live = self.unfinished(&info)?;
        if self.parts.runs.archive.submitter_of(&id).is_none_or(|token| token != caller.name()) {
            return Err(Status::permission_denied("only the token that submitted a run can resupply it"));
        }
        live.resupply(secrets.unwrap_or_default());
        done()
    }

    async fn get_run(&self, request: Request<RunRef>) -> Reply<RunInfo> {
        let (caller, RunRef { id, .. }) = open(request)?;
        self.run_info(&caller, &id, |_| Role::View).map(Response::new)
    }

    async fn list_runs(&self, request: Request<wire::RunQuery>) -> Reply<RunList> {
        let (caller, query) = open(request)?;
        caller.require(Role::View)?;
        let mut runs = self.parts.runs.list();
        runs.retain(|run| run.states().all(|state| caller.may(Role::View, &state.name)));
        crate::runs::select(runs, &query).map(Response::new)
    }

    async fn list_workspaces(&self, request: Request<StateRef>) -> Reply<WorkspaceList> {
        let (caller, state) = open(request)?;
        let place = caller.place(Role::Read, Some(StateRef { workspace: DEFAULT_WORKSPACE.into(), ..state }))?;
        Ok(Response::new(WorkspaceList {
            workspaces: self.parts.states.workspaces(&place.state.name).await.map_err(status)?,
        }))
    }

    async fn create_workspace(&self, request: Request<StateRef>) -> Reply<Empty> {
        let (caller, state) = open(request)?;
        let place = caller.place(Role::Apply, Some(state))?;
        self.briefly_locked(place, "workspace-new", caller.signature(""), async |store| store.create().await).await
    }

    async fn delete_workspace(&self, request: Request<StateRef>) -> Reply<Empty> {
        let (caller, state) = open(request)?;
        let place = self.place_to_edit(&caller, Some(state))?;
        if place.state.workspace == DEFAULT_WORKSPACE {
            return Err(invalid("the default workspace cannot be deleted"));
        }
        let delete = async |store: &EtcdStore| {
            self.parts.runs.watches.end(&place).await?;
            store.delete().await
        };
        self.briefly_locked(place.clone(), "workspace-delete", caller.signature(""), delete).await
    }

    async fn read_state(&self, request: Request<ReadStateRequest>) -> Reply<ReadStateResponse> {
        let (caller, request) = open(request)?;
        let place = caller.place(Role::Read, request.state)?;
        let states = &self.parts.states;
        tracing::info!(target: "audit", by = caller.name(), state = %place.state, "state read");
        let state = match request.serial {
            Some(serial) => states.read_version(&place, serial).await,
            None => states.store(place, Holder::Nobody).read().await,
        };
        packed(state.map_err(status)?).await
    }

    async fn read_base(&self, request: Request<RunRef>) -> Reply<ReadStateResponse> {
        let (caller, RunRef { id, .. }) = open(request)?;
        self.run_info(&caller, &id, |_| Role::Read)?;
        let Some(base) = self.parts.runs.archive.base(&id) else { return packed(None).await };
        tracing::info!(target: "audit", by = caller.name(), state = %base.place.state, "state read");
        packed(self.parts.states.read_base(&base).await.map_err(status)?).await
    }

    async fn summarize_state(&self, request: Request<StateRef>) -> Reply<wire::StateSummary> {
        let (caller, state) = open(request)?;
        let store = self.parts.states.store(caller.place(Role::Read, Some(state))?, Holder::Nobody);
        store.summarize().await.map(Response::new).map_err(status)
    }

    async fn write_state(&self, request: Request<WriteStateRequest>) -> Reply<Empty> {
        let (caller, request) = open(request)?;
        let held = request.lock.unwrap_or_default();
        let place = self.place_to_edit(&caller, held.state.clone())?;
        let unpack =
            || request.state.unwrap_or_default().unpack().map_err(|error| format!("cannot read the state: {error}"));
        let state = Arc::new(spawn_blocking(unpack).await.map_err(invalid)?.map_err(invalid)?);
        if held.id.is_empty() {
            return self
                .briefly_locked(place, "write", caller.signature(""), async |store| store.write(state).await)
                .await;
        }
        tracing::info!(target: "audit", by = caller.name(), state = %place.state, "write");
        self.command_lock(&caller, &held)?.write(state).await.map_err(status).and_then(|()| done())
    }

    async fn lock_state(&self, request: Request<wire::LockRequest>) -> Reply<Replies<LockRef>> {
        let (caller, request) = open(request)?;
        let place = self.place_to_edit(&caller, request.state)?;
        let state = place.state.clone();
        let id = format!("{:032x}", rand::random::<u128>());
        let store = self.parts.states.store(place, Holder::StateCommand);
        let operation = request.operation.chars().filter(|c| !c.is_control()).take(40).collect();
        let timeout = Duration::from_millis(request.timeout_milliseconds);
        store.lock(&LockRequest { operation, who: caller.signature(&request.user), timeout }).await.map_err(status)?;

        let returned = CancellationToken::new();
        let recall = ReleaseOnDrop(self.clone(), id.clone());
        let held = CommandLock { store, state: state.clone(), token: caller, _returned: returned.clone().drop_guard() };
        lock(&self.locks).insert(id.clone(), held);
        let held = async move {
            let _recall = recall;
            returned.cancelled().await
        };
        let granted = stream::once(future::ok(LockRef { state: Some(state), id }));
        Ok(Response::new(granted.chain(stream::pending().take_until(held)).boxed()))
    }

    async fn unlock_state(&self, request: Request<LockRef>) -> Reply<Empty> {
        let (caller, held) = open(request)?;
        caller.place(Role::Apply, held.state.clone())?;
        self.command_lock(&caller, &held)?.unlock().await.map_err(status)?;
        lock(&self.locks).remove(&held.id);
        done()
    }

    async fn hold_state(&self, request: Request<wire::HoldRequest>) -> Reply<Empty> {
        let (caller, wire::HoldRequest { state, reason, user }) = open(request)?;
        let place = caller.place(Role::Apply, state)?;
        if reason.trim().is_empty() || reason.len() > LONGEST_REASON || reason.chars().any(char::is_control) {
            return Err(invalid(format!("a hold needs a reason: one line of at most {LONGEST_REASON} bytes")));
        }
        tracing::info!(target: "audit", by = caller.name(), state = %place.state, reason, "state held");
        let hold = Hold { reason, who: caller.signature(&user), since: crate::now() };
        self.parts.states.holds.hold(&place, hold).await.map_err(status).and_then(|()| done())
    }

    async fn release_state(&self, request: Request<StateRef>) -> Reply<wire::Released> {
        let (caller, state) = open(request)?;
        let place = caller.place(Role::Apply, Some(state))?;
        tracing::info!(target: "audit", by = caller.name(), state = %place.state, "state released");
        Ok(Response::new(wire::Released { was_held: self.parts.states.holds.release(&place).await.map_err(status)? }))
    }

    async fn list_versions(&self, request: Request<StateRef>) -> Reply<VersionList> {
        let (caller, state) = open(request)?;
        let versions = self.parts.states.versions(&caller.place(Role::View, Some(state))?).await.map_err(status)?;
        Ok(Response::new(VersionList { versions }))
    }

    async fn list_states(&self, request: Request<Empty>) -> Reply<wire::StateList> {
        Ok(Response::new(wire::StateList { states: self.states_seen_by(&open(request)?.0).await? }))
    }

    async fn list_watches(&self, request: Request<Empty>) -> Reply<wire::WatchList> {
        Ok(Response::new(wire::WatchList { watches: self.watches_seen_by(&open(request)?.0)? }))
    }

    async fn sql(&self, request: Request<wire::SqlQuery>) -> Reply<wire::SqlTable> {
        let (caller, wire::SqlQuery { sql }) = open(request)?;
        tracing::info!(target: "audit", by = caller.name(), "inventory queried");
        self.parts.inventory.query(caller, sql, Vec::new()).await.map(Response::new)
    }

    async fn add_to_catalog(&self, request: Request<wire::CatalogAddition>) -> Reply<Empty> {
        let (caller, wire::CatalogAddition { state, catalog }) = open(request)?;
        let place = caller.place(Role::Apply, state)?;
        let added = self.parts.states.add_to_catalog(&place, catalog.unwrap_or_default(), false).await;
        added.map_err(status).and_then(|()| done())
    }

    async fn locate(&self, request: Request<wire::LocateRequest>) -> Reply<wire::Located> {
        let (caller, request) = open(request)?;
        self.locate_state(&caller, request).await.map(Response::new)
    }

    async fn bind(&self, request: Request<wire::BindRequest>) -> Reply<wire::Binding> {
        let (caller, request) = open(request)?;
        self.bind_origin(&caller, request).await.map(Response::new)
    }

    async fn update_copy(&self, request: Request<wire::UpdateCopyRequest>) -> Reply<wire::Binding> {
        let (caller, request) = open(request)?;
        let api = self.clone();
        // Apart from the call, so that the attempt is recorded even if its caller goes away.
        let updated = tokio::spawn(async move { api.update_origin(&caller, request).await }).await;
        updated.map_err(|error| Status::internal(error.to_string()))?.map(Response::new)
    }

    async fn list_workers(&self, request: Request<Empty>) -> Reply<WorkerList> {
        let (caller, _) = open(request)?;
        caller.require(Role::View)?;
        let mut workers = self.parts.registry.list();
        workers.retain(|worker| caller.covers_pool(Role::View, &worker.pool));
        Ok(Response::new(WorkerList { workers }))
    }

    async fn create_token(&self, request: Request<Grant>) -> Reply<NewToken> {
        let (caller, grant) = open(request)?;
        caller.require_unscoped_admin()?;
        let secret = self.parts.tokens.create(grant.clone(), &caller).await?;
        tracing::info!(target: "audit", by = caller.name(), token = grant.name, role = grant.role().word(), "token created");
        Ok(Response::new(NewToken { secret }))
    }

    async fn list_tokens(&self, request: Request<Empty>) -> Reply<TokenList> {
        open(request)?.0.require_unscoped_admin()?;
        Ok(Response::new(TokenList { tokens: self.parts.tokens.list() }))
    }

    async fn revoke_token(&self, request: Request<TokenRef>) -> Reply<Empty> {
        let (caller, TokenRef { name }) = open(request)?;
        caller.require_unscoped_admin()?;
        self.parts.tokens.revoke(&name).await?;
        lock(&self.locks).retain(|_, held| !held.token.is_revoked());
        tracing::info!(target: "audit", by = caller.name(), token = name, "token revoked");
        done()
    }
}

impl Api {
    fn run_info(&self, caller: &Caller, id: &str, role: impl Fn(&RunInfo) -> Role) -> Result<RunInfo, Status> {
        caller.require(Role::View)?;
        let info = self.parts.runs.info(id)?;
        info.states().try_for_each(|state| caller.require_on(role(&info), &state.name))?;
        Ok(info)
    }

    /// For a change that has no plan.
    pub(super) fn place_to_edit(&self, caller: &Caller, state: Option<StateRef>) -> Result<Place, Status> {
        let place = caller.place(Role::Apply, state)?;
        self.parts.runs.policy.current().gate([place.state.name.as_str()]).require_editor(caller).map(|()| place)
    }

    fn unfinished(&self, info: &RunInfo) -> Result<Arc<LiveRun>, Status> {
        let live = self.parts.runs.find_live(&info.id).filter(|_| info.finished_at.is_none());
        live.ok_or_else(|| Status::failed_precondition(format!("the run is over: it is {}", info.status().word())))
    }

    fn command_lock(&self, caller: &Arc<Caller>, held: &LockRef) -> Result<Arc<EtcdStore>, Status> {
        let is_its = |found: &&CommandLock| Some(&found.state) == held.state.as_ref() && found.token.is(caller);
        let store = lock(&self.locks).get(&held.id).filter(is_its).map(|found| found.store.clone());
        store.ok_or_else(|| Status::failed_precondition("the lock on the state was lost with the connection"))
    }

    async fn briefly_locked(
        &self,
        place: Place,
        operation: &str,
        who: String,
        change: impl AsyncFnOnce(&EtcdStore) -> Stored<()>,
    ) -> Reply<Empty> {
        tracing::info!(target: "audit", by = who, state = %place.state, "{operation}");
        let store = self.parts.states.store(place, Holder::StateCommand);
        store.lock(&LockRequest { operation: operation.into(), who, timeout: Duration::ZERO }).await.map_err(status)?;
        let changed = change(&store).await;
        changed.and(store.unlock().await).map_err(status).and_then(|()| done())
    }
}

fn may_read(caller: &Caller, run: &RunInfo) -> bool {
    run.states().all(|state| caller.may(Role::Read, &state.name))
}

async fn packed(state: Option<State>) -> Reply<ReadStateResponse> {
    let pack =
        move || state.as_ref().map(wire::State::pack).transpose().map_err(|it| StoreError::Refused(it.to_string()));
    Ok(Response::new(ReadStateResponse { state: compute(pack).await.map_err(status)? }))
}

fn done() -> Reply<Empty> {
    Ok(Response::new(Empty {}))
}
