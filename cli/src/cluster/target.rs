//! Finds a root's state on a cluster, and says whether the cluster or the root's own backend has the state that counts.
//!
//! The coordinator keeps a binding between each state and its origin. Where that binding settles the question, the
//! origin is not read, so a submitter needs no credentials for it. A state that the cluster lacks counts as new only
//! after its origin has been read and found empty, since a first run would otherwise create everything again.

use std::time::Duration;

use hectare_client::Connection;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::State;
use hectare_proto::cluster::binding::Phase;
use hectare_proto::cluster::{LocateRequest, Located, StateRef, conflict};
use hectare_store::{Claim, Contents, Marker};

use super::root::{Root, coordinator};
use super::store::{self, ClusterBackend};
use crate::failure::{Failure, Result, failed};

/// A state that is older than origins must go on working where its old backend is out of reach.
const ORIGIN_READ_TIMEOUT: Duration = Duration::from_secs(5);

/// A root, and the name of its state on a cluster.
#[derive(Clone)]
pub struct Target {
    pub connection: Connection,
    pub name: String,
    pub root: Root,
    /// False for a state command in a folder with no configuration, and for a plan of an earlier release.
    pub has_root: bool,
    /// The command brings a state of its own, or makes none, so a backend that cannot be read is no obstacle.
    pub needs_no_state: bool,
}

#[derive(Clone)]
pub enum StateStatus {
    /// The cluster has the state, or there is none yet.
    OnCluster,
    /// The state can be read on the cluster, but nothing may run on it or change it, for this reason.
    ReadOnly(Diagnostics),
    /// The root's own backend has the state, so it is read from there, and nothing else is possible.
    InOrigin(Diagnostics),
}

/// Whether to refuse a state that belongs to another root, and an origin that belongs to another state.
#[derive(Clone, Copy, PartialEq)]
pub enum Strictness {
    Strict,
    Lenient,
}

impl StateStatus {
    pub fn require_usable(&self) -> Result {
        match self {
            StateStatus::OnCluster => Ok(()),
            StateStatus::ReadOnly(why) | StateStatus::InOrigin(why) => Err(Failure(why.clone())),
        }
    }
}

impl Target {
    /// Without a name, the state is the one that has adopted the root's backend, or else is named after that.
    pub async fn find(connection: Connection, name: Option<String>, root: Root, workspace: &str) -> Result<Target> {
        let is_name_derived = name.is_none();
        let name = name.map_or_else(|| root.derived_name(), Ok)?;
        let mut target = Target { connection, name, root, has_root: true, needs_no_state: false };
        if is_name_derived {
            let request = LocateRequest { is_name_derived, ..target.request(workspace, Strictness::Strict) };
            target.name = target.ask(request).await?.name;
        }
        Ok(target)
    }

    pub fn named(&self, name: &str) -> Target {
        Target { name: name.into(), ..self.clone() }
    }

    /// The cluster's states under this name, without regard to their origin.
    pub fn states(&self) -> ClusterBackend {
        ClusterBackend::new(self.connection.clone(), self.name.clone())
    }

    pub fn state(&self, workspace: &str) -> StateRef {
        StateRef { name: self.name.clone(), workspace: workspace.into() }
    }

    pub fn request(&self, workspace: &str, strictness: Strictness) -> LocateRequest {
        LocateRequest {
            state: Some(self.state(workspace)),
            origin: self.has_root.then(|| self.root.origin(workspace)),
            is_lenient: strictness == Strictness::Lenient,
            ..LocateRequest::default()
        }
    }

    pub async fn ask(&self, request: LocateRequest) -> Result<Located> {
        Ok(self.connection.coordinator().locate(request).await?.into_inner())
    }

    pub async fn locate(&self, workspace: &str, strictness: Strictness) -> Result<Located> {
        self.ask(self.request(workspace, strictness)).await
    }

    pub fn claim(&self, workspace: &str, located: &Located) -> Claim {
        let id = located.claim.clone();
        Claim {
            id,
            state: self.name.clone(),
            workspace: workspace.into(),
            coordinator: coordinator(&self.root.environment),
        }
    }

    /// A backend that has been adopted is not read, so a submitter needs no credentials for it.
    pub async fn status(&self, workspace: &str) -> Result<StateStatus> {
        // What is wrong with the settings is the better explanation of a root that does not fit.
        if self.has_root && !self.root.is_known() && !self.locate(workspace, Strictness::Lenient).await?.is_same_root {
            self.root.place()?;
        }
        let located = self.locate(workspace, Strictness::Strict).await?;
        let state = self.state(workspace);
        let refusal = |summary: &str, why: String| Diagnostics::from(Diagnostic::error(summary, why));
        let binding = located.binding.clone().unwrap_or_default();
        if let Some(why) = binding.obstacle(&state) {
            let is_outside = binding.phase() == Phase::Left && self.has_root && self.root.is_known();
            let why = refusal("Cannot use this state", why);
            return Ok(if is_outside { StateStatus::InOrigin(why) } else { StateStatus::ReadOnly(why) });
        }
        if !self.has_root {
            return Ok(StateStatus::OnCluster);
        }
        if binding.phase() == Phase::Adopted {
            // No worker can look at a local file.
            let is_changed = binding.copy_place().is_none() && self.root.is_local() && {
                let contents = self.read_origin(workspace).await?;
                let is_known = contents.copy_of(&self.claim(workspace, &located)).is_some();
                contents.holds_anything() && !is_known && !predates_adoption(&contents, &located)
            };
            let stopped = || StateStatus::ReadOnly(refusal("Cannot use this state", conflict(&state, &binding)));
            return Ok(if is_changed { stopped() } else { StateStatus::OnCluster });
        }
        if located.exists || self.needs_no_state && !self.root.is_known() {
            return Ok(StateStatus::OnCluster);
        }
        self.status_of_new(workspace, &located).await
    }

    /// A state from before origins were kept takes the first root that writes to it, unless that is clearly another's.
    pub async fn refuse_unrelated(&self, workspace: &str) -> Result {
        if !self.has_root || self.root.has_own_block() {
            return Ok(());
        }
        let located = self.locate(workspace, Strictness::Strict).await?;
        let Some(version) = located.version.filter(|_| located.binding.is_none()) else { return Ok(()) };
        let Ok(Ok(contents)) = tokio::time::timeout(ORIGIN_READ_TIMEOUT, self.read_origin(workspace)).await else {
            return Ok(());
        };
        if !contents.holds_anything() || contents.state.is_some_and(|it| it.revision.lineage == version.lineage) {
            return Ok(());
        }
        let detail = format!(
            "This root's backend holds a state of another lineage than the cluster's state {}, which therefore seems \
             to be another root's.",
            self.state(workspace)
        );
        Err(failed("Cannot use this state", detail)
            .hint("unset HECTARE_STATE; or, if the cluster's state is the right one, run `hectare init -keep=cluster`"))
    }

    /// A hosted workspace that runs remotely must be migrated on purpose, even if it has no state yet.
    pub async fn refuse_remote_runs(&self, workspace: &str) -> Result {
        let is_hosted = !self.root.has_own_block() && self.root.settings().is_ok_and(|it| it.kind().is_hosted());
        if is_hosted && self.locate(workspace, Strictness::Strict).await?.version.is_none() {
            self.root.place()?.refuse_remote_runs(workspace).await?;
        }
        Ok(())
    }

    pub async fn read_cluster(&self, workspace: &str, serial: Option<u64>) -> Result<Option<State>> {
        Ok(store::read(&self.connection, self.state(workspace), serial).await?)
    }

    pub async fn read_origin(&self, workspace: &str) -> Result<Contents> {
        Ok(self.root.place()?.adoptable(workspace)?.read().await?)
    }

    /// A first run on a cluster would make anew all that the root's own backend holds.
    async fn status_of_new(&self, workspace: &str, located: &Located) -> Result<StateStatus> {
        let unread =
            "the cluster has no state for this root yet, and takes its backend for empty only after reading it";
        let contents = self.read_origin(workspace).await;
        let contents = contents.map_err(|it| if self.root.is_known() { it.hint(unread) } else { it })?;
        if let Some(marker) = contents.marker.as_ref().filter(|marker| marker.claim.id != located.claim) {
            return Ok(StateStatus::InOrigin(adopted_by_another(marker).0));
        }
        if !contents.holds_anything() {
            return Ok(StateStatus::OnCluster);
        }
        let address = self.root.place()?.address(workspace)?;
        let detail = format!("{address} holds a state, and the cluster has no state {} yet.", self.state(workspace));
        let hint = "`hectare init -migrate-state` moves it there; or unset HECTARE_COORDINATOR";
        Ok(StateStatus::InOrigin(failed("The state is not on the cluster", detail).hint(hint).0))
    }
}

/// Another checkout may still have the local file as it was before it was adopted.
pub fn predates_adoption(contents: &Contents, located: &Located) -> bool {
    let known = contents.state.as_ref().zip(located.binding.as_ref()).zip(located.version.as_ref());
    contents.marker.is_none()
        && known.is_some_and(|((state, binding), version)| {
            state.revision.lineage == version.lineage && state.revision.serial < binding.adopted_serial
        })
}

pub fn adopted_by_another(marker: &Marker) -> Failure {
    failed("The backend belongs to another state", marker.claim.note())
}
