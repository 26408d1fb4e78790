//! Brings a root's states onto the cluster, and leaves a copy in their origin that nothing else can apply to.
//!
//! For each workspace, under both locks: the cluster's state is written, then the copy, then the binding. Running the
//! command again after a crash at any point finishes the work.

use hectare_lang::Diagnostic;
use hectare_model::State;
use hectare_proto::cluster::bind_request::Step;
use hectare_proto::cluster::binding::Phase;
use hectare_proto::cluster::unguarded;
use hectare_store::{Adoptable, Backend, Marker, Store, commit, holds_anything};

use super::agree;
use super::sides::{Keep, Relation, Sides, bind, changed_meanwhile};
use crate::backend::Place;
use crate::cluster::backend::{in_order, update_copy};
use crate::cluster::standing::{Strictness, Target, adopted_by_another};
use crate::cluster::store::RemoteBackend;
use crate::commands::Context;
use crate::engine::locked;
use crate::failure::{Failure, Outcome, failed};
use crate::project::DEFAULT_WORKSPACE;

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
    Cluster(RemoteBackend),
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
        Source::Cluster(RemoteBackend::of(target))
    }

    async fn workspaces(&self) -> Outcome<Vec<String>> {
        Ok(match self {
            Source::Backend(place) => place.backend().workspaces().await?,
            Source::Cluster(states) => states.workspaces().await?,
        })
    }

    async fn read(&self, workspace: &str) -> Outcome<Option<State>> {
        if !self.workspaces().await?.iter().any(|name| name == workspace) {
            return Ok(None);
        }
        let state = match self {
            Source::Backend(place) => place.backend().store(workspace)?.read().await?,
            Source::Cluster(states) => states.store(workspace)?.read().await?,
        };
        state.as_ref().and_then(Marker::of).map_or(Ok(state), |marker| Err(adopted_by_another(&marker)))
    }

    fn describe(&self, workspace: &str) -> Outcome<String> {
        Ok(match self {
            Source::Backend(place) => place.address(workspace)?,
            Source::Cluster(states) => format!("the cluster's state {}", states.state(workspace)),
        })
    }
}

impl Adoption<'_> {
    pub async fn carry_out(&self) -> Outcome {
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
            let (sides, winner) = self.decide(&workspace).await?;
            questions.extend(self.question(&sides, &winner)?);
            has_any |= !matches!(winner, Winner::Nobody);
            seen.push((workspace, sides.revisions()));
        }
        if !has_any {
            return Err(self.nothing_found());
        }
        if !questions.is_empty() && self.keep.is_none() && !self.is_agreed {
            agree(self.context, &questions.join("\n")).await?;
        }
        for (workspace, revisions) in seen {
            let store = self.cluster().store(&workspace)?;
            if workspace != DEFAULT_WORKSPACE && revisions[0].is_none() {
                self.cluster().create_workspace(&workspace).await?;
            }
            let adopt = async |_| {
                let (sides, winner) = self.decide(&workspace).await?;
                if sides.revisions() != revisions {
                    return Err(changed_meanwhile(&sides));
                }
                self.adopt(&*store, sides, winner).await
            };
            locked(self.context, &*store, "init", adopt).await?;
        }
        Ok(())
    }

    async fn decide(&self, workspace: &str) -> Outcome<(Sides, Winner)> {
        let sides = Sides::read(&self.target, workspace, self.strictness()).await?;
        let incoming = match &self.source {
            Some(source) => source.read(workspace).await?.filter(holds_anything),
            None => None,
        };
        // An earlier move has left the source behind.
        let is_outdated = |state: &State| {
            let mut others = sides.revisions().into_iter().flatten();
            others.any(|other| other.lineage == state.revision.lineage && other.serial > state.revision.serial)
        };
        let winner = match incoming.filter(|state| !is_outdated(state) && self.keep.is_none()) {
            Some(state) => Winner::Source(Box::new(state)),
            None => self.choose(&sides)?,
        };
        Ok((sides, winner))
    }

    fn choose(&self, sides: &Sides) -> Outcome<Winner> {
        let has_left = sides.phase() == Some(Phase::Left);
        let is_on_cluster = sides.located.exists && !has_left;
        let has_objects = is_on_cluster && sides.cluster.as_ref().is_some_and(holds_anything);
        // Otherwise the cluster has changes that a later serial in the origin need not include.
        let is_untouched = sides.located.version.as_ref().is_some_and(|version| version.operation == "init");
        Ok(match (sides.relation, self.keep) {
            (Relation::Copy, _) => Winner::Cluster,
            (_, Some(Keep::Cluster)) if sides.located.exists || sides.is_adopted => Winner::Cluster,
            (Relation::Vacant, _) if is_on_cluster || sides.is_adopted => Winner::Cluster,
            (Relation::Vacant, _) if has_left && sides.origin.state.is_some() => Winner::Origin,
            (Relation::Vacant, _) => Winner::Nobody,
            (_, Some(Keep::Backend)) => Winner::Origin,
            // What was handed back has gone on from the cluster's state, whatever became of its serial.
            _ if has_left && sides.relation != Relation::Earlier => Winner::Origin,
            (Relation::Earlier, _) => Winner::Cluster,
            (Relation::Later, _) if is_untouched => Winner::Origin,
            (Relation::Unrelated, _) if !has_objects => match &sides.located.relative {
                Some(relative) => return Err(came_earlier(sides, relative)),
                None => Winner::Origin,
            },
            (Relation::Later | Relation::Unrelated | Relation::Diverged, _) => {
                return Err(sides.undecided(&self.target));
            }
        })
    }

    /// None if no state is moved or replaced.
    fn question(&self, sides: &Sides, winner: &Winner) -> Outcome<Option<String>> {
        let Sides { address, workspace, .. } = sides;
        let state = self.target.state(workspace);
        let has_objects = sides.cluster.as_ref().is_some_and(holds_anything);
        let in_place_of = |is_lost| if is_lost { ", in place of the state that is there" } else { "" };
        Ok(match (winner, &self.source) {
            (Winner::Source(_), Some(source)) => {
                let loss = in_place_of(has_objects || sides.origin.holds_anything());
                Some(format!("{} would be copied to the cluster's state {state}{loss}.", source.describe(workspace)?))
            }
            (Winner::Origin, _) => {
                Some(format!("{address} would move to the cluster's state {state}{}.", in_place_of(has_objects)))
            }
            (Winner::Cluster, _) if sides.relation == Relation::Earlier => Some(format!(
                "{address} is an earlier version of the cluster's state {state}, and would become its copy."
            )),
            _ => None,
        })
    }

    async fn adopt(&self, store: &dyn Store, sides: Sides, winner: Winner) -> Outcome {
        let workspace = &sides.workspace;
        let state = self.target.state(workspace);
        // A local state that began on the cluster gets no file.
        let has_no_file = self.target.root.is_local() && sides.origin.state.is_none();
        if matches!(winner, Winner::Nobody) && sides.origin.state.is_none() {
            return match self.replaces && sides.phase() == Some(Phase::Named) {
                true => bind(self.context, &self.target, workspace, Step::Name, 0).await,
                false => Ok(()),
            };
        }
        let message = match (&winner, &self.source) {
            (Winner::Source(_), Some(source)) => {
                format!("Copied {} to the cluster's state {state}.", source.describe(workspace)?)
            }
            (Winner::Origin | Winner::Nobody, _) => format!("Moved {} to the cluster's state {state}.", sides.address),
            _ if has_no_file || sides.is_adopted && sides.relation == Relation::Copy => {
                format!("The cluster has this root's state as {state}.")
            }
            _ => format!("{} is now a copy of the cluster's state {state}.", sides.address),
        };
        if has_no_file {
            self.write_cluster(store, &sides, winner).await?;
            if !sides.is_adopted || self.replaces {
                bind(self.context, &self.target, workspace, Step::Name, 0).await?;
            }
            return self.context.ui.say(&message);
        }
        let place = self.target.root.place()?.adoptable(workspace)?;
        sides.lock_origin(self.context, &*place).await?;
        let generation = match self.write_both(store, &*place, &sides, winner).await {
            Ok(generation) => generation,
            Err(failure) => {
                sides.undo_lock(&*place).await;
                return Err(failure);
            }
        };
        bind(self.context, &self.target, workspace, Step::Adopt, generation).await?;
        self.context.ui.say(&message)?;
        self.warn(&sides).await
    }

    /// Gives the generation of the copy.
    async fn write_both(
        &self,
        store: &dyn Store,
        place: &dyn Adoptable,
        sides: &Sides,
        winner: Winner,
    ) -> Outcome<u64> {
        let revision = |state: &Option<State>| state.as_ref().map(|state| state.revision.clone());
        if revision(&place.read().await?.state) != revision(&sides.origin.state) {
            return Err(changed_meanwhile(sides));
        }
        if !matches!(winner, Winner::Origin) {
            sides.back_up_origin(self.context)?;
        }
        let state = self.write_cluster(store, sides, winner).await?;
        let generation = self.target.locate(&sides.workspace, Strictness::Lenient).await?.generation;
        if sides.origin.copy_of(&sides.claim) != Some(generation) || sides.relation != Relation::Copy {
            place.write(Marker::put(state, &sides.claim, generation)?).await?;
        }
        Ok(generation)
    }

    /// Gives the state that the cluster has then.
    async fn write_cluster(&self, store: &dyn Store, sides: &Sides, winner: Winner) -> Outcome<State> {
        let present = sides.cluster.clone().unwrap_or_default();
        let state = match winner {
            Winner::Source(state) => *state,
            Winner::Origin | Winner::Nobody => {
                let mut state = sides.origin.state.clone().unwrap_or_default();
                if sides.is_adopted {
                    // The copy never had them, and those creates may have happened whichever state is kept.
                    state.doubts.extend(present.doubts);
                }
                state
            }
            Winner::Cluster => {
                let is_ahead =
                    sides.origin.state.as_ref().is_none_or(|it| it.revision.serial < present.revision.serial);
                if is_ahead || sides.relation == Relation::Copy {
                    return Ok(present);
                }
                present
            }
        };
        Ok(State::clone(&*commit(store, sides.with_highest_serial(state)).await?))
    }

    async fn warn(&self, sides: &Sides) -> Outcome {
        let ui = self.context.ui;
        if !self.target.root.settings()?.has_lasting_lock() && !sides.is_adopted {
            let (summary, detail) = unguarded(&sides.address);
            ui.report(Diagnostic::warning(summary, detail).into());
        }
        // A worker that lacks the credentials shows now, and not after the first apply.
        let binding = update_copy(&self.target, &sides.workspace).await?;
        if let Some(trouble) = binding.trouble(&self.target.state(&sides.workspace)) {
            ui.report(Diagnostic::warning("The cluster cannot keep the copy up to date", trouble).into());
        }
        Ok(())
    }

    /// `-rebind` for a root whose backend cannot be read.
    async fn name_only(&self, workspaces: Vec<String>) -> Outcome {
        let mut has_any = false;
        for workspace in workspaces {
            let located = self.target.locate(&workspace, Strictness::Lenient).await?;
            if located.exists && located.binding.is_none_or(|binding| binding.phase() != Phase::Left) {
                bind(self.context, &self.target, &workspace, Step::Name, 0).await?;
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

    fn cluster(&self) -> RemoteBackend {
        RemoteBackend::of(&self.target)
    }
}

fn came_earlier(sides: &Sides, relative: &str) -> Failure {
    let detail = format!(
        "The cluster's state {relative:?} has the lineage of {}, which may therefore be an old copy of it.",
        sides.address
    );
    failed("The state seems to be on the cluster already", detail)
        .hint("set HECTARE_STATE to that name; or, if the two are not the same, add -keep=backend")
}
