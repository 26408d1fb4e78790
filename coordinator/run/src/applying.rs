//! An apply from the store's side: refusing a stale plan, and storing the state that comes of it.

use std::sync::{Arc, OnceLock};

use hectare_config::Config;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Plan, State, Tally, Variables};
use hectare_store::{Store, successor};

use crate::Run;
use crate::journal::{JournalTarget, persist};

pub struct Applied {
    pub state: Arc<State>,
    /// If not, the store failed, and the caller must keep `state` somewhere else.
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
        let base = Arc::new(OnceLock::new());
        let is_stored =
            !current.revision.lineage.is_empty() && current.revision.journal_position == current.doubts.len() as u64;
        if is_stored && current.resources == plan.prior.resources && current.doubts == plan.prior.doubts {
            let _ = base.set(current.revision.clone());
        }
        let journal = JournalTarget { store: store.clone(), plan: plan.clone(), base: base.clone() };
        let job = async move |port: std::rc::Rc<_>| {
            let applied = hectare_engine::apply(&port, config, &plan, variables).await;
            ((applied.state, applied.tally, applied.records), applied.diagnostics)
        };
        let (applied, mut diagnostics) = self.job(Some(journal), job).await;
        let Some((mut state, tally, records)) = applied else {
            let journalled = store.read().await.ok().flatten().unwrap_or(current);
            return Applied { state: Arc::new(journalled), saved: true, tally: Tally::default(), diagnostics };
        };
        // An apply that changed nothing leaves the serial alone, so that other saved plans stay good.
        if is_stored && records == 0 && state.has_same_snapshot(&current) && state.doubts == current.doubts {
            return Applied { state: Arc::new(current), saved: true, tally, diagnostics };
        }
        state.revision = base.get().cloned().unwrap_or(current.revision);
        let state = Arc::new(successor(state));
        let written = persist(|| store.write(state.clone())).await;
        diagnostics
            .extend(written.as_ref().err().map(|cause| Diagnostic::error("Cannot save the state", cause.to_string())));
        Applied { state, saved: written.is_ok(), tally, diagnostics }
    }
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
