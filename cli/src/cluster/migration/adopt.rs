//! Brings a root's states onto the cluster, and leaves a copy in their origin that nothing else can apply to.
//!
//! For each workspace, under both locks: the cluster's state is written, then the copy, then the binding. Running the
//! command again after a crash at any point finishes the work.

use hectare_lang::Diagnostic;
use hectare_model::State;
use hectare_proto::cluster::bind_request::Step as BindStep;
use hectare_proto::cluster::binding::Phase;
use hectare_proto::cluster::unguarded;
use hectare_store::{Adoptable, Backend, Marker, Store, commit, holds_anything};

use super::agree;
use super::comparison::{Comparison, Keep, Relation, bind, changed_meanwhile};
use crate::backend::Place;
use crate::backend::locked;
use crate::cluster::backend::{in_order, update_copy};
use crate::cluster::store::ClusterBackend;
use crate::cluster::target::{Strictness, Target, adopted_by_another};
use crate::context::Context;
use crate::failure::{Failure, Result, failed};
use crate::workdir::DEFAULT_WORKSPACE;

pub struct Adoption<'a> {
    pub context: Context<'a>,
    pub target: Target,
    /// Where the states have been so far, if not in the origin.
    pub source: Option<Source>,
    pub keep: Option<Keep>,
    /// The state may have another origin.
    pub replaces: bool,
    pub is_agreed: bool,
}

pub enum Source {
    Backend(Place),
    Cluster(ClusterBackend),
}

/// Which state a workspace is to have.
enum Winner {
    Source(Box<State>),
    Origin,
    Cluster,
    /// There is none anywhere.
    Nobody,
}

impl Source {
    pub fn on_cluster(target: &Target) -> Source {
        Source::Cluster(target.states())
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        Ok(match self {
            Source::Backend(place) => place.backend().workspaces().await?,
            Source::Cluster(states) => states.workspaces().await?,
        })
    }

    async fn read(&self, workspace: &str) -> Result<Option<State>> {
        if !self.workspaces().await?.iter().any(|name| name == workspace) {
            return Ok(None);
        }
        let state = match self {
            Source::Backend(place) => place.backend().store(workspace)?.read().await?,
            Source::Cluster(states) => states.store(workspace)?.read().await?,
        };
        state.as_ref().and_then(Marker::of).map_or(Ok(state), |marker| Err(adopted_by_another(&marker)))
    }

    fn describe(&self, workspace: &str) -> Result<String> {
        Ok(match self {
            Source::Backend(place) => place.address(workspace)?,
            Source::Cluster(states) => format!("the cluster's state {}", states.state(workspace)),
        })
    }
}

impl Adoption<'_> {
    pub async fn carry_out(&self) -> Result {
        let mut workspaces = self.cluster().workspaces().await?;
        if !self.target.root.is_known() {
            return self.name_only(workspaces).await;
        }
        workspaces.extend(self.target.root.place()?.backend().workspaces().await?);
        if let Some(source) = &self.source {
            workspaces.extend(source.workspaces().await?);
        }
        let mut seen = Vec::new();
        let mut questions = Vec::new();
        let mut has_any = false;
        for workspace in in_order(workspaces) {
            let (comparison, winner) = self.decide(&workspace).await?;
            questions.extend(self.question(&comparison, &winner)?);
            has_any |= !matches!(winner, Winner::Nobody);
            seen.push((workspace, comparison.revisions()));
        }
        if !has_any {
            return Err(self.nothing_found());
        }
        if !questions.is_empty() && self.keep.is_none() && !self.is_agreed {
            agree(self.context, &questions.join("\n")).await?;
        }
        for (workspace, revisions) in seen {
            let store = self.cluster().store(&workspace)?;
            let adopt = async |_| {
                let (comparison, winner) = self.decide(&workspace).await?;
                if comparison.revisions() != revisions {
                    return Err(changed_meanwhile(&comparison));
                }
                self.adopt(&*store, comparison, winner).await
            };
            let fill = async |_| {
                if workspace != DEFAULT_WORKSPACE && revisions[0].is_none() {
                    self.cluster().create_workspace(&workspace).await?;
                }
                locked(self.context, &*store, "init", adopt).await
            };
            match &self.source {
                // The lock keeps applies off the old name during the copy, and under a rule only an editor gets it.
                Some(Source::Cluster(old)) if old.workspaces().await?.contains(&workspace) => {
                    locked(self.context, &*old.store(&workspace)?, "init", fill).await?;
                }
                _ => fill(Default::default()).await?,
            }
        }
        Ok(())
    }

    async fn decide(&self, workspace: &str) -> Result<(Comparison, Winner)> {
        let comparison = Comparison::read(&self.target, workspace, self.strictness()).await?;
        let incoming = match &self.source {
            Some(source) => source.read(workspace).await?.filter(holds_anything),
            None => None,
        };
        // An earlier move has left the source behind.
        let is_outdated = |state: &State| {
            let mut others = comparison.revisions().into_iter().flatten();
            others.any(|other| other.lineage == state.revision.lineage && other.serial > state.revision.serial)
        };
        let winner = match incoming.filter(|state| !is_outdated(state) && self.keep.is_none()) {
            Some(state) => Winner::Source(Box::new(state)),
            None => self.choose(&comparison)?,
        };
        Ok((comparison, winner))
    }

    fn choose(&self, comparison: &Comparison) -> Result<Winner> {
        let has_left = comparison.phase() == Some(Phase::Left);
        let is_on_cluster = comparison.located.exists && !has_left;
        let has_objects = is_on_cluster && comparison.cluster.as_ref().is_some_and(holds_anything);
        // Otherwise the cluster has changes that a later serial in the origin need not include.
        let is_untouched = comparison.located.version.as_ref().is_some_and(|version| version.operation == "init");
        Ok(match (comparison.relation, self.keep) {
            (Relation::Copy, _) => Winner::Cluster,
            (_, Some(Keep::Cluster)) if comparison.located.exists || comparison.is_adopted => Winner::Cluster,
            (Relation::Vacant, _) if is_on_cluster || comparison.is_adopted => Winner::Cluster,
            (Relation::Vacant, _) if has_left && comparison.origin.state.is_some() => Winner::Origin,
            (Relation::Vacant, _) => Winner::Nobody,
            (_, Some(Keep::Backend)) => Winner::Origin,
            // What was handed back has gone on from the cluster's state, whatever became of its serial.
            _ if has_left && comparison.relation != Relation::Earlier => Winner::Origin,
            (Relation::Earlier, _) => Winner::Cluster,
            (Relation::Later, _) if is_untouched => Winner::Origin,
            (Relation::Unrelated, _) if !has_objects => match &comparison.located.relative {
                Some(relative) => return Err(came_earlier(comparison, relative)),
                None => Winner::Origin,
            },
            (Relation::Later | Relation::Unrelated | Relation::Diverged, _) => {
                return Err(comparison.undecided(&self.target));
            }
        })
    }

    /// What the user must agree to for this workspace. There is nothing if no state is moved or replaced.
    fn question(&self, comparison: &Comparison, winner: &Winner) -> Result<Option<String>> {
        let Comparison { address, workspace, .. } = comparison;
        let state = self.target.state(workspace);
        let has_objects = comparison.cluster.as_ref().is_some_and(holds_anything);
        let in_place_of = |is_lost| if is_lost { ", in place of the state that is there" } else { "" };
        Ok(match (winner, &self.source) {
            (Winner::Source(_), Some(source)) => {
                let loss = in_place_of(has_objects || comparison.origin.holds_anything());
                Some(format!("{} would be copied to the cluster's state {state}{loss}.", source.describe(workspace)?))
            }
            (Winner::Origin, _) => {
                Some(format!("{address} would move to the cluster's state {state}{}.", in_place_of(has_objects)))
            }
            (Winner::Cluster, _) if comparison.relation == Relation::Earlier => Some(format!(
                "{address} is an earlier version of the cluster's state {state}, and would become its copy."
            )),
            _ => None,
        })
    }

    async fn adopt(&self, store: &dyn Store, comparison: Comparison, winner: Winner) -> Result {
        let workspace = &comparison.workspace;
        let state = self.target.state(workspace);
        // A local state that began on the cluster gets no file.
        let has_no_file = self.target.root.is_local() && comparison.origin.state.is_none();
        if matches!(winner, Winner::Nobody) && comparison.origin.state.is_none() {
            return match self.replaces && comparison.phase() == Some(Phase::Named) {
                true => bind(self.context, &self.target, workspace, BindStep::Name, 0).await,
                false => Ok(()),
            };
        }
        let message = match (&winner, &self.source) {
            (Winner::Source(_), Some(source)) => {
                format!("Copied {} to the cluster's state {state}.", source.describe(workspace)?)
            }
            (Winner::Origin | Winner::Nobody, _) => {
                format!("Moved {} to the cluster's state {state}.", comparison.address)
            }
            _ if has_no_file || comparison.is_adopted && comparison.relation == Relation::Copy => {
                format!("The cluster has this root's state as {state}.")
            }
            _ => format!("{} is now a copy of the cluster's state {state}.", comparison.address),
        };
        if has_no_file {
            self.write_cluster(store, &comparison, winner).await?;
            if !comparison.is_adopted || self.replaces {
                bind(self.context, &self.target, workspace, BindStep::Name, 0).await?;
            }
            return self.context.ui.say(&message);
        }
        let place = self.target.root.place()?.adoptable(workspace)?;
        comparison.lock_origin(self.context, &*place).await?;
        let generation = match self.write_both(store, &*place, &comparison, winner).await {
            Ok(generation) => generation,
            Err(failure) => {
                comparison.undo_lock(&*place).await;
                return Err(failure);
            }
        };
        bind(self.context, &self.target, workspace, BindStep::Adopt, generation).await?;
        // A lock that would end with this process would only keep the workers out until then.
        if !self.target.root.settings()?.has_lasting_lock() {
            place.unlock(&comparison.claim).await?;
        }
        self.context.ui.say(&message)?;
        self.warn(&comparison).await
    }

    /// Writes the cluster's state and then the origin's copy, and gives the generation of the copy.
    async fn write_both(
        &self,
        store: &dyn Store,
        place: &dyn Adoptable,
        comparison: &Comparison,
        winner: Winner,
    ) -> Result<u64> {
        let revision = |state: &Option<State>| state.as_ref().map(|state| state.revision.clone());
        if revision(&place.read().await?.state) != revision(&comparison.origin.state) {
            return Err(changed_meanwhile(comparison));
        }
        if !matches!(winner, Winner::Origin) {
            comparison.back_up_origin(self.context, &self.target)?;
        }
        let state = self.write_cluster(store, comparison, winner).await?;
        let generation = self.target.locate(&comparison.workspace, Strictness::Lenient).await?.generation;
        let is_current =
            comparison.origin.copy_of(&comparison.claim) == Some(generation) && !comparison.origin.is_outdated;
        if !is_current || comparison.relation != Relation::Copy {
            place.write(Marker::put(state, &comparison.claim, generation)?).await?;
        }
        Ok(generation)
    }

    /// Makes the winner the cluster's state, and gives the state that the cluster has then.
    async fn write_cluster(&self, store: &dyn Store, comparison: &Comparison, winner: Winner) -> Result<State> {
        let present = comparison.cluster.clone().unwrap_or_default();
        let state = match winner {
            Winner::Source(mut state) => {
                carry_doubts(&present, &mut state)?;
                *state
            }
            Winner::Origin | Winner::Nobody => {
                let mut state = comparison.origin.state.clone().unwrap_or_default();
                carry_doubts(&present, &mut state)?;
                state
            }
            Winner::Cluster => {
                let is_ahead =
                    comparison.origin.state.as_ref().is_none_or(|it| it.revision.serial < present.revision.serial);
                if is_ahead || comparison.relation == Relation::Copy {
                    return Ok(present);
                }
                present
            }
        };
        Ok(State::clone(&*commit(store, comparison.with_highest_serial(state)).await?))
    }

    async fn warn(&self, comparison: &Comparison) -> Result {
        let ui = self.context.ui;
        if !self.target.root.settings()?.has_lasting_lock() && !comparison.is_adopted {
            let (summary, detail) = unguarded(&comparison.address);
            ui.report(Diagnostic::warning(summary, detail).into());
        }
        if !comparison.is_adopted {
            ui.report(self.target.root.place()?.warn_of_variables_left(&comparison.workspace).await?);
        }
        // A worker that lacks the credentials shows now, and not after the first apply.
        let binding = update_copy(&self.target, &comparison.workspace).await?;
        if let Some(trouble) = binding.trouble(&self.target.state(&comparison.workspace)) {
            ui.report(Diagnostic::warning("The cluster cannot keep the copy up to date", trouble).into());
        }
        Ok(())
    }

    /// `-rebind` for a root whose backend cannot be read.
    async fn name_only(&self, workspaces: Vec<String>) -> Result {
        let mut has_any = false;
        for workspace in workspaces {
            let located = self.target.locate(&workspace, Strictness::Lenient).await?;
            if located.exists && located.binding.is_none_or(|binding| binding.phase() != Phase::Left) {
                bind(self.context, &self.target, &workspace, BindStep::Name, 0).await?;
                self.context
                    .ui
                    .say(&format!("The cluster has this root's state as {}.", self.target.state(&workspace)))?;
                has_any = true;
            }
        }
        if has_any { Ok(()) } else { Err(self.nothing_found()) }
    }

    fn nothing_found(&self) -> Failure {
        let detail =
            format!("This root's backend holds no state, and the cluster has no state {:?}.", self.target.name);
        failed("There is no state to migrate", detail)
            .hint("check the backend's settings; a root that has never been applied needs only `hectare init`")
    }

    fn strictness(&self) -> Strictness {
        if self.replaces { Strictness::Lenient } else { Strictness::Strict }
    }

    fn cluster(&self) -> ClusterBackend {
        self.target.states()
    }
}

fn came_earlier(comparison: &Comparison, relative: &str) -> Failure {
    let detail = format!(
        "The cluster's state {relative:?} has the lineage of {}, which may therefore be an old copy of it.",
        comparison.address
    );
    failed("The state seems to be on the cluster already", detail)
        .hint("set HECTARE_STATE to that name; or, if the two are not the same, add -keep=backend")
}

fn carry_doubts(present: &State, incoming: &mut State) -> Result {
    hectare_edit::carry_doubts(present, incoming).map_err(|clash| failed("Cannot copy the state", clash.to_string()))
}
