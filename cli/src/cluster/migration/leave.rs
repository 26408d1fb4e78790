//! Hands a root's states back to its backend: a last copy, this time without a marker, and an unlock.
//!
//! The cluster gives the state up first, so that there is never a moment at which both sides can be applied to.
//! Running the command again after a crash finishes the work.

use hectare_lang::Diagnostic;
use hectare_proto::cluster::bind_request::Step as BindStep;
use hectare_proto::cluster::binding::Phase;
use hectare_store::{Adoptable, Backend, successor};

use super::agree;
use super::comparison::{Comparison, Keep, Relation, bind, changed_meanwhile};
use crate::backend::locked;
use crate::cluster::target::{Strictness, Target};
use crate::context::Context;
use crate::failure::{Failure, Result, failed};

/// One `init -leave-cluster`.
pub struct Departure<'a> {
    pub context: Context<'a>,
    pub target: Target,
    pub keep: Option<Keep>,
    /// The user is asked even where nothing would be replaced.
    pub asks: bool,
}

/// What is to be done for one workspace.
#[derive(Clone, Copy, PartialEq)]
enum HandBack {
    /// The cluster's state goes into the backend.
    Write,
    /// The backend's state stays.
    Release,
    /// It has been handed back already.
    Done,
    /// The workspace has no state.
    Nothing,
}

impl Departure<'_> {
    pub async fn carry_out(&self) -> Result {
        let cluster = self.target.states();
        let mut seen = Vec::new();
        let mut questions = Vec::new();
        for workspace in cluster.workspaces().await? {
            let comparison = Comparison::read(&self.target, &workspace, Strictness::Lenient).await?;
            let action = self.choose(&comparison)?;
            questions.extend(self.question(&comparison).filter(|_| action == HandBack::Write));
            seen.push((workspace, comparison.revisions(), action));
        }
        if seen.iter().all(|(.., action)| *action == HandBack::Nothing) {
            let detail = format!("The cluster has no state {:?}.", self.target.name);
            return Err(failed("There is no state to hand back", detail));
        }
        if !questions.is_empty() && self.keep.is_none() {
            agree(self.context, &questions.join("\n")).await?;
        }
        for (workspace, revisions, action) in seen {
            let hand_back = async |_| {
                let comparison = Comparison::read(&self.target, &workspace, Strictness::Lenient).await?;
                // A run that was ahead in the queue has changed both sides, and that needs no second question.
                if comparison.revisions() != revisions && comparison.relation != Relation::Copy {
                    return Err(changed_meanwhile(&comparison));
                }
                self.hand_back(&comparison, action).await
            };
            locked(self.context, &*cluster.store(&workspace)?, "init", hand_back).await?;
        }
        Ok(())
    }

    fn choose(&self, comparison: &Comparison) -> Result<HandBack> {
        Ok(match (comparison.relation, self.keep) {
            (Relation::Copy, _) => HandBack::Write,
            _ if self.is_done(comparison) => HandBack::Done,
            _ if !comparison.located.exists && !comparison.is_adopted => HandBack::Nothing,
            (Relation::Vacant, _) | (_, Some(Keep::Cluster)) => HandBack::Write,
            (_, Some(Keep::Backend)) => HandBack::Release,
            (Relation::Earlier | Relation::Unrelated, _) => HandBack::Write,
            (Relation::Later | Relation::Diverged, _) => return Err(comparison.undecided(&self.target)),
        })
    }

    /// The cluster gives a state up before it writes it, so the backend must show that the write took place.
    fn is_done(&self, comparison: &Comparison) -> bool {
        if comparison.phase() != Some(Phase::Left) || comparison.origin.marker.is_some() {
            return false;
        }
        match (comparison.revisions(), comparison.relation) {
            ([Some(ours), Some(theirs)], _) if ours.lineage == theirs.lineage && ours.serial < theirs.serial => true,
            ([None, _], _) => true,
            (_, Relation::Vacant | Relation::Earlier) => false,
            _ => self.keep != Some(Keep::Cluster),
        }
    }

    fn question(&self, comparison: &Comparison) -> Option<String> {
        let is_unrelated = comparison.relation == Relation::Unrelated;
        let loss = if is_unrelated { ", in place of the state that is there" } else { "" };
        let state = self.target.state(&comparison.workspace);
        (self.asks || is_unrelated)
            .then(|| format!("The cluster's state {state} would move to {}{loss}.", comparison.address))
    }

    async fn hand_back(&self, comparison: &Comparison, action: HandBack) -> Result {
        let Comparison { workspace, address, .. } = comparison;
        let ui = self.context.ui;
        let backend = self.target.root.place()?;
        let place = backend.adoptable(workspace)?;
        let state = self.target.state(workspace);
        match action {
            HandBack::Nothing => return Ok(backend.backend().create_workspace(workspace).await?),
            HandBack::Done => {
                place.unlock(&comparison.claim).await?;
                return ui.say(&format!("The cluster has handed {state} back to {address} already."));
            }
            HandBack::Write | HandBack::Release => {}
        }
        comparison.lock_origin(self.context, &*place).await?;
        if let Err(failure) = self.give_up(comparison, &*place, action).await {
            comparison.undo_lock(&*place).await;
            return Err(failure);
        }
        place.unlock(&comparison.claim).await?;
        let elsewhere =
            comparison.located.binding.as_ref().and_then(|it| it.copy_place()).filter(|_| !comparison.is_adopted);
        if let Some(other) = elsewhere {
            let detail = format!("{} keeps the cluster's last copy, and any lock on it.", other.object);
            let hint =
                format!("in a folder with that backend, `hectare force-unlock {}` frees it", comparison.claim.id);
            ui.report(Diagnostic::warning("The state had another backend", detail).hint(hint).into());
        }
        ui.say(&format!("Handed the cluster's state {state} back to {address}."))
    }

    async fn give_up(&self, comparison: &Comparison, place: &dyn Adoptable, action: HandBack) -> Result {
        // Before the binding changes, so that a refusal leaves the state on the cluster.
        let found = place.read().await?;
        let revision = found.state.as_ref().map(|state| state.revision.clone());
        if revision != comparison.revisions()[1] && found.copy_of(&comparison.claim).is_none() {
            return Err(changed_meanwhile(comparison));
        }
        let state = match action {
            HandBack::Write => comparison
                .back_up_origin(self.context, &self.target)
                .map(|()| Some(comparison.cluster.clone().unwrap_or_default()))?,
            _ => found.state.filter(|_| found.marker.is_some()),
        };
        bind(self.context, &self.target, &comparison.workspace, BindStep::Leave, 0).await?;
        let Some(state) = state else { return Ok(()) };
        let unfinished = "nothing can be applied on either side until `hectare init -leave-cluster` has succeeded, or \
                          `hectare init -migrate-state -keep=cluster` has taken the state back";
        let written = place.write(successor(comparison.with_highest_serial(state))).await;
        written.map_err(|error| Failure::from(error).hint(unfinished))
    }
}
