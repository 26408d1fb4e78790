//! Compares one workspace's state on the cluster with what its origin holds.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use hectare_model::{Revision, State};
use hectare_proto::cluster::bind_request::Step as BindStep;
use hectare_proto::cluster::binding::Phase;
use hectare_proto::cluster::{BindRequest, LocateRequest, Located, conflict};
use hectare_store::{Adoptable, Claim, Contents};

use crate::cluster::target::{Strictness, Target, adopted_by_another, predates_adoption};
use crate::context::Context;
use crate::failure::{Failure, Result, cannot, failed};
use crate::flags::{self, Args, invalid_value};

/// `-keep`: a person's choice between the cluster's state and the backend's.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    Cluster,
    Backend,
}

/// What the origin holds, seen from the cluster's state.
#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    /// No object and no output.
    Vacant,
    /// The copy that the cluster wrote.
    Copy,
    Earlier,
    Later,
    /// Each has been written since they were the same.
    Diverged,
    /// Another lineage, or the cluster has no state.
    Unrelated,
}

pub struct Comparison {
    pub workspace: String,
    /// What to call the origin.
    pub address: String,
    pub located: Located,
    pub claim: Claim,
    pub cluster: Option<State>,
    pub origin: Contents,
    pub relation: Relation,
    /// The state is adopted, and this is the place that it adopted.
    pub is_adopted: bool,
}

impl Keep {
    pub fn of(args: &Args) -> Result<Option<Keep>> {
        match args.value(flags::KEEP) {
            None => Ok(None),
            Some("cluster") => Ok(Some(Keep::Cluster)),
            Some("backend") => Ok(Some(Keep::Backend)),
            Some(other) => Err(invalid_value(&flags::KEEP, other, "cluster or backend")),
        }
    }
}

impl Comparison {
    pub async fn read(target: &Target, workspace: &str, strictness: Strictness) -> Result<Comparison> {
        let origin = target.read_origin(workspace).await?;
        let given = target.root.origin_with_place(workspace);
        let object = given.place.as_ref().map(|place| place.object.clone());
        let lineage = origin.state.as_ref().map(|state| state.revision.lineage.clone()).unwrap_or_default();
        let request = LocateRequest { origin: Some(given), lineage, ..target.request(workspace, strictness) };
        let located = target.ask(request).await?;
        if let Some(marker) = origin.marker.as_ref().filter(|marker| marker.claim.id != located.claim) {
            return Err(adopted_by_another(marker));
        }
        let is_adopted = located.binding.as_ref().is_some_and(|binding| {
            binding.phase() == Phase::Adopted && binding.copy_place().map(|place| &place.object) == object.as_ref()
        });
        let mut comparison = Comparison {
            workspace: workspace.into(),
            address: target.root.place()?.address(workspace)?,
            claim: target.claim(workspace, &located),
            cluster: target.read_cluster(workspace, None).await?,
            relation: Relation::Vacant,
            located,
            origin,
            is_adopted,
        };
        comparison.relation = comparison.relate(target).await?;
        Ok(comparison)
    }

    pub fn phase(&self) -> Option<Phase> {
        self.located.binding.as_ref().map(|binding| binding.phase())
    }

    /// The cluster's revision and the origin's. The pair differs between two readings if either has been written.
    pub fn revisions(&self) -> [Option<Revision>; 2] {
        [&self.cluster, &self.origin.state].map(|state| state.as_ref().map(|state| state.revision.clone()))
    }

    /// A successor of `state` must not go back on either side.
    pub fn with_highest_serial(&self, mut state: State) -> State {
        let serials = self.revisions().into_iter().flatten().map(|revision| revision.serial);
        state.revision.serial = serials.fold(state.revision.serial, u64::max);
        state
    }

    pub fn undecided(&self, target: &Target) -> Failure {
        let state = target.state(&self.workspace);
        if let Some(binding) = self.located.binding.as_ref().filter(|_| self.is_adopted) {
            return failed("The state and its backend differ", conflict(&state, binding));
        }
        let detail =
            format!("{} holds a state that is no earlier version of the cluster's state {state}.", self.address);
        failed("The state and its backend differ", detail)
            .hint("choose one: add -keep=cluster or -keep=backend. Nothing was changed")
    }

    /// Takes the origin's lock so that a signal does not leave it behind.
    pub async fn lock_origin(&self, context: Context<'_>, place: &dyn Adoptable) -> Result {
        let timeout = context.args.duration(flags::LOCK_TIMEOUT)?.unwrap_or_default();
        match context.ui.signals.unless_interrupted(place.lock(&self.claim, timeout)).await {
            Some(locked) => Ok(locked?),
            None => {
                self.undo_lock(place).await;
                Err(failed("Interrupted", "Nothing more was changed."))
            }
        }
    }

    /// Releases the origin's lock after a failure. An error here is dropped, since that failure matters more.
    pub async fn undo_lock(&self, place: &dyn Adoptable) {
        if !self.is_adopted {
            let _ = place.unlock(&self.claim).await;
        }
    }

    /// Saves the origin's state in the data folder before it is replaced. The cluster's own states are in its history.
    pub fn back_up_origin(&self, context: Context, target: &Target) -> Result {
        let is_lost = self.origin.holds_anything() && self.relation != Relation::Copy;
        let Some(state) = self.origin.state.as_ref().filter(|_| is_lost) else { return Ok(()) };
        let name = format!("cluster-replaced-{}-{}.tfstate", self.workspace, jiff::Timestamp::now().as_millisecond());
        let path = context.workdir.data.join(name);
        let content = target.root.cipher()?.encrypt_state(state)?;
        let saved = std::fs::create_dir_all(&context.workdir.data).and_then(|()| {
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
            file.write_all(&content).and_then(|()| file.sync_all())
        });
        saved.map_err(|error| cannot("write", &path, error))?;
        context.ui.say(&format!("Saved what {} held as {}.", self.address, path.display()))
    }

    async fn relate(&self, target: &Target) -> Result<Relation> {
        // Then even an empty state is someone's doing.
        let was_copied =
            self.is_adopted && self.located.binding.as_ref().is_some_and(|binding| binding.copied.is_some());
        let Some(held) = &self.origin.state else { return Ok(Relation::Vacant) };
        Ok(match (self.origin.copy_of(&self.claim), &self.cluster) {
            (Some(generation), _) if generation <= self.located.generation => Relation::Copy,
            // etcd has been restored from a backup.
            (Some(_), _) => Relation::Diverged,
            _ if !self.origin.holds_anything() && !was_copied => Relation::Vacant,
            _ if self.is_adopted && target.root.is_local() && predates_adoption(&self.origin, &self.located) => {
                Relation::Earlier
            }
            _ if self.is_adopted => Relation::Diverged,
            (_, Some(ours)) if ours.revision.lineage == held.revision.lineage => {
                match held.revision.serial > ours.revision.serial {
                    true => Relation::Later,
                    false => self.find_in_history(target, held).await?,
                }
            }
            _ => Relation::Unrelated,
        })
    }

    /// A state came to the cluster with its own serial or the next. One that is older than the history counts as earlier.
    async fn find_in_history(&self, target: &Target, held: &State) -> Result<Relation> {
        let mut relation = Relation::Earlier;
        for serial in [held.revision.serial, held.revision.serial.saturating_add(1)] {
            match target.read_cluster(&self.workspace, Some(serial)).await? {
                Some(kept) if kept.has_same_snapshot(held) => return Ok(Relation::Earlier),
                Some(_) if serial == held.revision.serial => relation = Relation::Diverged,
                Some(_) | None => {}
            }
        }
        Ok(relation)
    }
}

/// Records a step of the state's binding to this root. The caller has made sure that this is the state's root.
pub async fn bind(context: Context<'_>, target: &Target, workspace: &str, step: BindStep, generation: u64) -> Result {
    let request = BindRequest {
        state: Some(target.state(workspace)),
        origin: Some(target.root.origin_with_place(workspace)),
        step: step.into(),
        replaces: true,
        generation,
        pool: context.args.value(flags::POOL).map(String::from),
    };
    Ok(target.connection.coordinator().bind(request).await.map(drop)?)
}

pub fn changed_meanwhile(comparison: &Comparison) -> Failure {
    let detail = format!("{} or the cluster's state was written while this command ran.", comparison.address);
    failed("The state has changed", detail).hint("run the command again")
}
