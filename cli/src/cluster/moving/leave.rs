//! Hands a root's states back to its backend: a last copy, this time without a marker, and an unlock.
//!
//! The cluster gives the state up first, so that there is never a moment at which both sides can be applied to.
//! Running the command again after a crash finishes the work.

use hectare_lang::Diagnostic;
use hectare_proto::cluster::bind_request::Step;
use hectare_proto::cluster::binding::Phase;
use hectare_store::{Adoptable, Backend, successor};

use super::agree;
use super::sides::{Keep, Relation, Sides, bind, changed_meanwhile};
use crate::cluster::standing::{Strictness, Target};
use crate::cluster::store::RemoteBackend;
use crate::commands::Context;
use crate::engine::locked;
use crate::failure::{Failure, Outcome, failed};

pub struct Leaving<'a> {
    pub context: Context<'a>,
    pub target: Target,
    pub keep: Option<Keep>,
    /// Even where nothing would be replaced.
    pub asks: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Handing {
    /// The cluster's state goes into the backend.
    Write,
    /// The backend's state stays.
    Release,
    /// It has been handed back already.
    Done,
    /// The workspace has no state.
    Nothing,
}

impl Leaving<'_> {
    pub async fn carry_out(&self) -> Outcome {
        let cluster = RemoteBackend::of(&self.target);
        let mut seen = Vec::new();
        let mut questions = Vec::new();
        for workspace in cluster.workspaces().await? {
            let sides = Sides::read(&self.target, &workspace, Strictness::Lenient).await?;
            let handing = self.choose(&sides)?;
            questions.extend(self.question(&sides).filter(|_| handing == Handing::Write));
            seen.push((workspace, sides.revisions(), handing));
        }
        if seen.iter().all(|(.., handing)| *handing == Handing::Nothing) {
            let detail = format!("The cluster has no state {:?}.", self.target.name);
            return Err(failed("There is no state to hand back", detail));
        }
        if !questions.is_empty() && self.keep.is_none() {
            agree(self.context, &questions.join("\n")).await?;
        }
        for (workspace, revisions, handing) in seen {
            let hand_back = async |_| {
                let sides = Sides::read(&self.target, &workspace, Strictness::Lenient).await?;
                // A run that was ahead in the queue has changed both sides, and that needs no second question.
                if sides.revisions() != revisions && sides.relation != Relation::Copy {
                    return Err(changed_meanwhile(&sides));
                }
                self.hand_back(&sides, handing).await
            };
            locked(self.context, &*cluster.store(&workspace)?, "init", hand_back).await?;
        }
        Ok(())
    }

    fn choose(&self, sides: &Sides) -> Outcome<Handing> {
        Ok(match (sides.relation, self.keep) {
            (Relation::Copy, _) => Handing::Write,
            _ if self.is_done(sides) => Handing::Done,
            _ if !sides.located.exists && !sides.is_adopted => Handing::Nothing,
            (Relation::Vacant, _) | (_, Some(Keep::Cluster)) => Handing::Write,
            (_, Some(Keep::Backend)) => Handing::Release,
            (Relation::Earlier | Relation::Unrelated, _) => Handing::Write,
            (Relation::Later | Relation::Diverged, _) => return Err(sides.undecided(&self.target)),
        })
    }

    /// The cluster gives a state up before it writes it, so the backend must show that the write took place.
    fn is_done(&self, sides: &Sides) -> bool {
        if sides.phase() != Some(Phase::Left) || sides.origin.marker.is_some() {
            return false;
        }
        match (sides.revisions(), sides.relation) {
            ([Some(ours), Some(theirs)], _) if ours.lineage == theirs.lineage && ours.serial < theirs.serial => true,
            ([None, _], _) => true,
            (_, Relation::Vacant | Relation::Earlier) => false,
            _ => self.keep != Some(Keep::Cluster),
        }
    }

    fn question(&self, sides: &Sides) -> Option<String> {
        let is_unrelated = sides.relation == Relation::Unrelated;
        let loss = if is_unrelated { ", in place of the state that is there" } else { "" };
        let state = self.target.state(&sides.workspace);
        (self.asks || is_unrelated)
            .then(|| format!("The cluster's state {state} would move to {}{loss}.", sides.address))
    }

    async fn hand_back(&self, sides: &Sides, handing: Handing) -> Outcome {
        let Sides { workspace, address, .. } = sides;
        let ui = self.context.ui;
        let backend = self.target.root.place()?;
        let place = backend.adoptable(workspace)?;
        let state = self.target.state(workspace);
        match handing {
            Handing::Nothing => return Ok(backend.backend().create_workspace(workspace).await?),
            Handing::Done => {
                place.unlock(&sides.claim).await?;
                return ui.say(&format!("The cluster has handed {state} back to {address} already."));
            }
            Handing::Write | Handing::Release => {}
        }
        sides.lock_origin(self.context, &*place).await?;
        if let Err(failure) = self.give_up(sides, &*place, handing).await {
            sides.undo_lock(&*place).await;
            return Err(failure);
        }
        place.unlock(&sides.claim).await?;
        let elsewhere = sides.located.binding.as_ref().and_then(|it| it.copy_place()).filter(|_| !sides.is_adopted);
        if let Some(other) = elsewhere {
            let detail = format!("{} keeps the cluster's last copy, and any lock on it.", other.object);
            let hint = format!("in a folder with that backend, `hectare force-unlock {}` frees it", sides.claim.id);
            ui.report(Diagnostic::warning("The state had another backend", detail).hint(hint).into());
        }
        ui.say(&format!("Handed the cluster's state {state} back to {address}."))
    }

    async fn give_up(&self, sides: &Sides, place: &dyn Adoptable, handing: Handing) -> Outcome {
        // Before the binding changes, so that a refusal leaves the state on the cluster.
        let found = place.read().await?;
        let revision = found.state.as_ref().map(|state| state.revision.clone());
        if revision != sides.revisions()[1] && found.copy_of(&sides.claim).is_none() {
            return Err(changed_meanwhile(sides));
        }
        let state = match handing {
            Handing::Write => {
                sides.back_up_origin(self.context).map(|()| Some(sides.cluster.clone().unwrap_or_default()))?
            }
            _ => found.state.filter(|_| found.marker.is_some()),
        };
        bind(self.context, &self.target, &sides.workspace, Step::Leave, 0).await?;
        let Some(state) = state else { return Ok(()) };
        let unfinished = "nothing can be applied on either side until `hectare init -leave-cluster` has succeeded, or \
                          `hectare init -migrate-state -keep=cluster` has taken the state back";
        let written = place.write(successor(sides.with_highest_serial(state))).await;
        written.map_err(|error| Failure::from(error).hint(unfinished))
    }
}
