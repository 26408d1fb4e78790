//! An apply from the store's side: refusing a stale plan, and storing the state that comes of it.

use hectare_engine::Reached;
use hectare_model::Revision;
use std::sync::{Arc, Mutex};

use hectare_config::Config;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Plan, Stage, State, Tally, Variables};
use hectare_store::{Store, successor};

use crate::Run;
use crate::journal::{JournalTarget, persist};

pub struct Applied {
    pub state: Arc<State>,
    /// If the state is not saved, the store failed, and the caller must keep `state` somewhere else.
    pub saved: bool,
    pub tally: Tally,
    pub diagnostics: Diagnostics,
}

impl Run {
    /// The caller holds the store's lock, and has read `current` under it. `variables` gives the ephemeral ones again.
    pub async fn apply(
        &self,
        config: Arc<Config>,
        plan: Arc<Plan>,
        variables: Variables,
        current: State,
        store: Arc<dyn Store>,
    ) -> Applied {
        if let Some(refusal) = refusal(&plan, &current) {
            return Applied {
                state: Arc::new(current),
                saved: true,
                tally: Tally::default(),
                diagnostics: refusal.into(),
            };
        }
        let base = base_of(&plan, &current);
        self.carry_out(
            JournalTarget { store, plan, base: Arc::new(Mutex::new(base)) },
            config,
            variables,
            current,
            None,
        )
        .await
    }

    /// Finishes an apply that another coordinator began, and whose lock this one has taken over. No task of the first
    /// may still be running, and the state must be what the store holds after the workers' receipts were settled.
    pub async fn resume(
        &self,
        config: Arc<Config>,
        plan: Arc<Plan>,
        variables: Variables,
        Reached { state: current, side_effects }: Reached,
        store: Arc<dyn Store>,
    ) -> Applied {
        let (base, state) = match current.revision == plan.prior.revision {
            true => (base_of(&plan, &current), plan.prior.clone()),
            false => (Some(current.revision.clone()), current.clone()),
        };
        let journal = JournalTarget { store, plan, base: Arc::new(Mutex::new(base)) };
        self.carry_out(journal, config, variables, current, Some(Reached { state, side_effects })).await
    }

    async fn carry_out(
        &self,
        journal: JournalTarget,
        config: Arc<Config>,
        variables: Variables,
        current: State,
        reached: Option<Reached>,
    ) -> Applied {
        let (plan, store) = (journal.plan.clone(), journal.store.clone());
        self.forget_what_changes(plan.clone()).await;
        let _span = self.announce(Stage::Apply, crate::progress::total_of(&plan));
        let job = async move |port: std::rc::Rc<_>| {
            let applied = hectare_engine::apply(&port, config, &plan, variables, reached).await;
            ((applied.state, applied.tally, applied.records), applied.diagnostics)
        };
        let (applied, mut diagnostics) = self.job(Some(journal.clone()), job).await;
        let Some((mut state, tally, records)) = applied else {
            let journalled = store.read().await.ok().flatten().unwrap_or(current);
            return Applied { state: Arc::new(journalled), saved: true, tally: Tally::default(), diagnostics };
        };
        // An apply that changed nothing leaves the serial alone, so that other saved plans stay good.
        if is_snapshot(&current) && records == 0 && state.has_same_snapshot(&current) && state.doubts == current.doubts
        {
            return Applied { state: Arc::new(current), saved: true, tally, diagnostics };
        }
        state.revision = journal.base().unwrap_or(current.revision);
        let state = Arc::new(successor(state));
        let written = persist(|| store.write(state.clone())).await;
        diagnostics
            .extend(written.as_ref().err().map(|cause| Diagnostic::error("Cannot save the state", cause.to_string())));
        self.save_fingerprints().await;
        Applied { state, saved: written.is_ok(), tally, diagnostics }
    }
}

/// The stored snapshot's revision, if the plan's records can follow that.
fn base_of(plan: &Plan, current: &State) -> Option<Revision> {
    let is_base =
        is_snapshot(current) && current.resources == plan.prior.resources && current.doubts == plan.prior.doubts;
    is_base.then(|| current.revision.clone())
}

/// Whether the state is stored, and nothing but open intents follows it in the journal.
fn is_snapshot(state: &State) -> bool {
    !state.revision.lineage.is_empty() && state.revision.journal_position == state.doubts.len() as u64
}

fn refusal(plan: &Plan, current: &State) -> Option<Diagnostic> {
    let (then, now) = (&plan.prior.revision, &current.revision);
    let refusal = if plan.errored {
        Diagnostic::error("Cannot apply an incomplete plan", "Planning ended with an error.")
    } else if then.lineage != now.lineage && !then.lineage.is_empty() {
        Diagnostic::error("Saved plan does not match the state", "It was made from a state of another lineage.")
    } else if then != now {
        Diagnostic::error("Saved plan is stale", "The state has been changed since the plan was made.")
    } else {
        return None;
    };
    Some(refusal.hint("plan again"))
}
