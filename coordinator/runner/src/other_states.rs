//! Serves `terraform_remote_state`. The leader gives only the outputs of states that the run's submitter may read.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use hectare_lang::Diagnostic;
use hectare_lang::functions::clean_path;
use hectare_model::statefile::StateFileError;
use hectare_model::{Action, InstanceAddr, Plan, State, codec, statefile};
use hectare_run::roots::{PlannedOutputs, Source, fits};
use hectare_run::{Files, RemoteStates};
use hectare_store::{Marker, Settings};
use hectare_value::{Str, Value};

use crate::files::JobFiles;
use crate::leader::Leader;
use crate::protocol::{Answer, Call, Outputs, PlanOfRoot, StateName};

const DEFAULT_WORKSPACE: &str = "default";

pub struct OtherStates {
    pub leader: Arc<Leader>,
    pub files: Arc<JobFiles>,
    /// The run's folder, if it is one root of many.
    pub root: Option<String>,
}

enum Located {
    OnCluster(StateName),
    InFile(Option<Box<State>>),
    /// A backend's settings can name files, programs and hosts, and those of the coordinator are not the run's to use.
    ForWorkers,
}

#[async_trait]
impl RemoteStates for OtherStates {
    async fn read(
        &self,
        _: &InstanceAddr,
        backend: &str,
        config: &Value,
        workspace: &str,
    ) -> Result<Option<State>, String> {
        match self.locate(backend, config, workspace).await? {
            Located::OnCluster(state) => self.on_cluster(state).await,
            Located::InFile(state) => Ok(state.map(|state| *state)),
            Located::ForWorkers => Err("it has just left the cluster".into()),
        }
    }

    async fn planned(&self, backend: &str, config: &Value, workspace: &str) -> Result<Option<PlannedOutputs>, String> {
        if self.root.is_none() {
            return Ok(None);
        }
        let Some(state) = self.name(backend, config, workspace).await else { return Ok(None) };
        match self.leader.call::<Answer<PlanOfRoot>>(Call::PlanOfRoot(state)).await? {
            PlanOfRoot::None => Ok(None),
            PlanOfRoot::Pending => Ok(Some(PlannedOutputs::Deferred)),
            PlanOfRoot::Outputs(encoded) => codec::decode(&encoded).map(Some).map_err(|error| error.to_string()),
        }
    }

    async fn is_for_workers(&self, backend: &str, config: &Value, workspace: &str) -> bool {
        matches!(self.locate(backend, config, workspace).await, Ok(Located::ForWorkers))
    }
}

impl OtherStates {
    /// The cluster's states among those that these arguments of `terraform_remote_state` name.
    pub async fn names(&self, reads: &[Value]) -> Vec<StateName> {
        let mut names = Vec::new();
        for Source { backend, config, workspace } in reads.iter().filter_map(Source::of) {
            names.extend(self.name(backend, config, workspace).await);
        }
        names
    }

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
        let outputs = self.read(addr, backend, config, workspace).await.ok()??.outputs;
        let then = read.get("outputs")?;
        let now =
            |name: &Str| outputs.get(name).map(|output| &output.value).or_else(|| read.get("defaults")?.get(name));
        let names = then.as_entries().into_iter().flatten().map(|(name, _)| name).chain(outputs.keys());
        let mut names = names.filter(|name| used.is_none_or(|used| used.contains(*name)));
        let is_same =
            |name: &Str| then.get(name).zip(now(name)).map_or(then.get(name) == now(name), |(a, b)| fits(a, b));
        let name = names.find(|name| !is_same(name))?.clone();
        Some((name, self.name(backend, config, workspace).await))
    }

    async fn last_writer(&self, state: Option<StateName>) -> Option<String> {
        self.leader.call(Call::LastWriter(state?)).await
    }

    async fn on_cluster(&self, state: StateName) -> Result<Option<State>, String> {
        let outputs: Answer<Option<Outputs>> = self.leader.call(Call::Outputs(state)).await;
        Ok(outputs?.map(|outputs| State { outputs, ..State::default() }))
    }

    async fn name(&self, backend: &str, config: &Value, workspace: &str) -> Option<StateName> {
        match self.locate(backend, config, workspace).await {
            Ok(Located::OnCluster(state)) => Some(state),
            _ => None,
        }
    }

    async fn locate(&self, backend: &str, config: &Value, workspace: &str) -> Result<Located, String> {
        let setting = |name| config.get(name).and_then(Value::as_str);
        match backend {
            "etcd" => {
                let name = setting("name").ok_or("config must give the state's name")?;
                Ok(Located::OnCluster(StateName { name: name.into(), workspace: workspace.into() }))
            }
            "local" if workspace == DEFAULT_WORKSPACE => {
                self.locate_file(setting("path").unwrap_or("terraform.tfstate")).await
            }
            "local" => {
                let folder = setting("workspace_dir").unwrap_or("terraform.tfstate.d");
                self.locate_file(&format!("{folder}/{workspace}/terraform.tfstate")).await
            }
            _ => Ok(self.adopter(backend, config, workspace).await.map_or(Located::ForWorkers, Located::OnCluster)),
        }
    }

    /// The state that has adopted that place in a remote backend, or that another root is about to give it.
    async fn adopter(&self, backend: &str, config: &Value, workspace: &str) -> Option<StateName> {
        let object = Settings::of_remote_state(backend, config).ok()?.remote_address(workspace)?.object;
        match self.leader.call(Call::RootAt(object.clone())).await {
            None => self.leader.call(Call::Adopter(object)).await,
            state => state,
        }
    }

    /// A file that a cluster has adopted is only a copy, and says which state to read.
    async fn locate_file(&self, path: &str) -> Result<Located, String> {
        if let Some(root) = &self.root
            && let place = clean_path(&Path::new(root).join(path).to_string_lossy())
            && let Some(state) = self.leader.call(Call::RootAt(place)).await
        {
            return Ok(Located::OnCluster(state));
        }
        let unreadable = |cause: &dyn std::fmt::Display| format!("cannot read {path}: {cause}");
        let state = match self.files.read_file(path).map(|file| statefile::read(&file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Ok(Err(StateFileError::Empty)) => None,
            // Only workers get the keys.
            Ok(Err(StateFileError::Encrypted)) => return Ok(Located::ForWorkers),
            other => Some(other.map_err(|error| unreadable(&error))?.map_err(|error| unreadable(&error))?),
        };
        let Some(Marker { claim, .. }) = state.as_ref().and_then(Marker::of) else {
            return Ok(Located::InFile(state.map(Box::new)));
        };
        let state = StateName { name: claim.state, workspace: claim.workspace };
        if !self.leader.call::<bool>(Call::HasClaim(state.clone(), claim.id)).await {
            return Err(format!("{path} is only a copy of a state on another cluster, at {}", claim.coordinator));
        }
        Ok(Located::OnCluster(state))
    }
}
