//! Serves `terraform_remote_state`. The leader gives only the outputs of states that the run's submitter may read.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use hectare_lang::Diagnostic;
use hectare_model::{Action, InstanceAddr, Plan, State, statefile};
use hectare_run::{Files, RemoteStates};
use hectare_store::{Marker, Settings};
use hectare_value::{Str, Value};

use crate::files::JobFiles;
use crate::leader::Leader;
use crate::protocol::{Answer, Call, Outputs, StateName};

const DEFAULT_WORKSPACE: &str = "default";

pub struct OtherStates {
    pub leader: Arc<Leader>,
    pub files: Arc<JobFiles>,
}

#[async_trait]
impl RemoteStates for OtherStates {
    async fn read(&self, backend: &str, config: &Value, workspace: &str) -> Result<Option<State>, String> {
        let setting = |name| config.get(name).and_then(Value::as_str);
        match backend {
            "etcd" => {
                let name = setting("name").ok_or("config must give the state's name")?;
                self.on_cluster(StateName { name: name.into(), workspace: workspace.into() }).await
            }
            "local" if workspace == DEFAULT_WORKSPACE => {
                self.in_file(setting("path").unwrap_or("terraform.tfstate")).await
            }
            "local" => {
                let folder = setting("workspace_dir").unwrap_or("terraform.tfstate.d");
                self.in_file(&format!("{folder}/{workspace}/terraform.tfstate")).await
            }
            _ => {
                self.on_cluster(self.adopter(backend, config, workspace).await.ok_or("it has just left the cluster")?)
                    .await
            }
        }
    }

    /// A backend's settings can name files, programs and hosts, and those of the coordinator are not the run's to use.
    async fn is_for_workers(&self, backend: &str, config: &Value, workspace: &str) -> bool {
        !matches!(backend, "etcd" | "local") && self.adopter(backend, config, workspace).await.is_none()
    }
}

impl OtherStates {
    /// The refusal of a plan whose changes rest on an output of another state that has changed since.
    pub async fn refusal(&self, plan: &Plan) -> Option<Diagnostic> {
        let is_read_by_apply = |addr| {
            let change = plan.changes.binary_search_by(|change| change.addr.cmp(addr));
            change.is_ok_and(|position| plan.changes[position].action == Action::Read)
        };
        for (addr, used) in plan.footprint.as_ref()?.other_states.iter().filter(|(addr, _)| !is_read_by_apply(addr)) {
            if let Some((name, state)) = self.changed_output(plan, addr, used.as_ref()).await {
                let mut detail =
                    format!("The plan reads {addr}.outputs.{name}, which has been changed since it was made.");
                detail.extend(self.last_writer(state).await.map(|it| format!(" That state was last written by {it}.")));
                return Some(Diagnostic::error("Saved plan is stale", detail).hint("plan again"));
            }
        }
        None
    }

    /// Also gives the state, if the cluster has it. Gives none for one that the coordinator cannot read for this submitter.
    async fn changed_output(
        &self,
        plan: &Plan,
        addr: &InstanceAddr,
        used: Option<&BTreeSet<Str>>,
    ) -> Option<(Str, Option<StateName>)> {
        let provider = &plan.prior.resources.get(&addr.resource_addr())?.provider.provider;
        let object = plan.prior.instance(addr)?.current.as_ref()?;
        let read = object.data.decode(plan.schemas.resource(provider, &addr.resource)?).ok()?.unmark_deep();
        let (backend, config) = (read.get("backend")?.as_str()?, read.get("config")?);
        let workspace = read.get("workspace").and_then(Value::as_str).unwrap_or(DEFAULT_WORKSPACE);
        if self.is_for_workers(backend, config, workspace).await {
            return None;
        }
        let outputs = self.read(backend, config, workspace).await.ok()??.outputs;
        let then = read.get("outputs")?;
        let now =
            |name: &Str| outputs.get(name).map(|output| &output.value).or_else(|| read.get("defaults")?.get(name));
        let names = then.as_entries().into_iter().flatten().map(|(name, _)| name).chain(outputs.keys());
        let mut names = names.filter(|name| used.is_none_or(|used| used.contains(*name)));
        let name = names.find(|name| now(name) != then.get(name))?.clone();
        let own_name = config.get("name").and_then(Value::as_str).filter(|_| backend == "etcd");
        let state = own_name.map(|name| StateName { name: name.into(), workspace: workspace.into() });
        Some((name, if state.is_some() { state } else { self.adopter(backend, config, workspace).await }))
    }

    async fn last_writer(&self, state: Option<StateName>) -> Option<String> {
        self.leader.call(Call::LastWriter(state?)).await
    }

    async fn on_cluster(&self, state: StateName) -> Result<Option<State>, String> {
        let outputs: Answer<Option<Outputs>> = self.leader.call(Call::Outputs(state)).await;
        Ok(outputs?.map(|outputs| State { outputs, ..State::default() }))
    }

    /// The state that has adopted that place in a remote backend.
    async fn adopter(&self, backend: &str, config: &Value, workspace: &str) -> Option<StateName> {
        let address = Settings::of_remote_state(backend, config).ok()?.remote_address(workspace)?;
        self.leader.call(Call::Adopter(address.object)).await
    }

    /// A file that a cluster has adopted is only a copy, and says which state to read.
    async fn in_file(&self, path: &str) -> Result<Option<State>, String> {
        let state = self.in_tree(path)?;
        let Some(Marker { claim, .. }) = state.as_ref().and_then(Marker::of) else { return Ok(state) };
        let state = StateName { name: claim.state, workspace: claim.workspace };
        if !self.leader.call::<bool>(Call::HasClaim(state.clone(), claim.id)).await {
            return Err(format!("{path} is only a copy of a state on another cluster, at {}", claim.coordinator));
        }
        self.on_cluster(state).await
    }

    fn in_tree(&self, path: &str) -> Result<Option<State>, String> {
        let unreadable = |cause: &dyn std::fmt::Display| format!("cannot read {path}: {cause}");
        match self.files.read_file(path).map(|file| statefile::read(&file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(Err(statefile::StateFileError::Empty)) => Ok(None),
            other => other.map_err(|error| unreadable(&error))?.map(Some).map_err(|error| unreadable(&error)),
        }
    }
}
