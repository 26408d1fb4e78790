//! The calls about a state's origin: finding a root's state, binding the two, and updating the copy.

use hectare_proto::cluster::binding::Phase;
use hectare_proto::cluster::{BindRequest, Binding, LocateRequest, Located, Origin, Role, StateRef, UpdateCopyRequest};
use tonic::Status;

use super::{Api, invalid, status};
use crate::caller::Caller;
use crate::origin_copies::Request;
use crate::runs::submission::check_origin_size;

impl Api {
    pub(super) async fn locate_state(&self, caller: &Caller, request: LocateRequest) -> Result<Located, Status> {
        caller.require(Role::Read)?;
        let states = &self.parts.states;
        let origins = &states.origins;
        let mut state = request.state.unwrap_or_default();
        let derived_from = request.origin.as_ref().filter(|_| request.is_name_derived);
        if let Some(owner) = derived_from.and_then(|origin| origins.owner(origin, &state.workspace)) {
            state.name = owner.name;
        }
        let place = caller.place(Role::Read, Some(state))?;
        let state = &place.state;
        let binding = origins.get(state);
        let head = states.head(&place).await.map_err(status)?;
        let root = request.origin.as_ref().map_or(Ok(()), |origin| origins.check_root(state, origin));
        let is_same_root = root.is_ok();
        if let Some(origin) = request.origin.as_ref().filter(|_| !request.is_lenient) {
            root.map_err(status)?;
            if binding.is_none() && !head.exists {
                origins.check_owner(state, origin).map_err(status)?;
                derived_from.map_or(Ok(()), |origin| self.refuse_second_name(state, origin))?;
            }
        }
        Ok(Located {
            name: state.name.clone(),
            binding,
            version: head.version,
            generation: head.generation,
            exists: head.exists,
            claim: origins.claim(&place),
            relative: self.relative(state, &request.lineage).await?,
            is_same_root,
        })
    }

    pub(super) async fn bind_origin(&self, caller: &Caller, request: BindRequest) -> Result<Binding, Status> {
        let step = request.step();
        let place = self.place_to_edit(caller, request.state)?;
        if let Some(pool) = &request.pool {
            caller.require_pool(Role::Apply, &place.state.name, pool)?;
            if self.parts.runs.policy.current().is_reserved(pool) {
                return Err(Status::permission_denied(format!("a rule keeps the pool {pool:?} for applies or checks")));
            }
        }
        let origin = request.origin.ok_or_else(|| invalid("no origin is given"))?;
        check_origin_size(&origin)?;
        let BindRequest { replaces, generation, pool, .. } = request;
        tracing::info!(target: "audit", by = caller.name(), state = %place.state, ?step, replaces, %origin, "bind");
        let request = Request { origin, step, replaces, generation, pool };
        self.parts.runs.copies.bind(&place, caller, request).await.map_err(status)
    }

    pub(super) async fn update_origin(&self, caller: &Caller, request: UpdateCopyRequest) -> Result<Binding, Status> {
        let place = caller.place(Role::Apply, request.state)?;
        self.parts.runs.copies.update(&place, caller, request.secrets.unwrap_or_default()).await.map_err(status)?;
        Ok(self.parts.states.origins.get(&place.state).unwrap_or_default())
    }

    fn refuse_second_name(&self, state: &StateRef, origin: &Origin) -> Result<(), Status> {
        match self.parts.states.origins.named_after(origin).filter(|other| other.name != state.name) {
            Some(StateRef { name, .. }) => Err(Status::failed_precondition(format!(
                "this root's state is on the cluster as {name:?}, which has not adopted the backend. Set \
                 HECTARE_STATE to that name; after `hectare init -migrate-state` with it, the name is needed no more"
            ))),
            None => Ok(()),
        }
    }

    /// A state that an earlier release copied from a backend has nothing but its lineage to show for that.
    async fn relative(&self, state: &StateRef, lineage: &str) -> Result<Option<String>, Status> {
        if lineage.is_empty() {
            return Ok(None);
        }
        let states = &self.parts.states;
        let is_unadopted = |other: &StateRef| states.origins.get(other).is_none_or(|it| it.phase() == Phase::Named);
        let mut all = states.all().await.map_err(status)?.into_iter();
        let found = all.find(|(other, version)| {
            other.name != state.name && version.as_ref().is_some_and(|it| it.lineage == lineage) && is_unadopted(other)
        });
        Ok(found.map(|(other, _)| other.name))
    }
}
