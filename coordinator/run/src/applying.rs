//! An apply from the store's side: refusing a stale plan, and storing the state that comes of it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use hectare_config::Config;
use hectare_engine::Reached;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Footprint, Plan, Record, SideEffects, Stage, State, Tally, Variables};
use hectare_store::{Store, StoreError};
use hectare_value::{Str, Value};
use tokio::sync::Mutex;

use crate::Run;
use crate::journal::{DeltaWriter, Journal, JournalWriter, Resumed, Saved};
use crate::run_loop::Input;
use crate::shared::{SharedStore, Start, unfit};

pub struct Applied {
    pub state: Arc<State>,
    pub saved: Saved,
    pub tally: Tally,
    pub diagnostics: Diagnostics,
    /// Empty, unless the configuration is under test.
    pub root_values: BTreeMap<Str, Value>,
}

/// What an apply has to say at its end. The state that it stores does not tell whether it failed.
#[derive(Clone, Default)]
pub struct Verdict {
    pub tally: Tally,
    pub diagnostics: Diagnostics,
}

/// What earlier leaders have stored of an apply beside its journal.
#[derive(Clone, Default)]
pub struct EarlierAttempts {
    pub side_effects: SideEffects,
    pub verdict: Option<Verdict>,
}

/// An apply whose work is over, and whose last snapshot [`Run::save`] is yet to write.
pub struct Unsaved {
    pub verdict: Verdict,
    state: State,
    root_values: BTreeMap<Str, Value>,
    /// There is no journal if there is nothing to write.
    journal: Option<(Arc<Mutex<Journal>>, Vec<Record>)>,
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
        self.save(self.carry_out(config, plan, variables, current, store, None).await).await
    }

    /// The work of an apply. With `earlier`, it goes on with one that another coordinator began, and whose lock this one
    /// has taken over: no task of that may still be running, and `current` must hold what the workers' receipts settled.
    pub async fn carry_out(
        &self,
        config: Arc<Config>,
        plan: Arc<Plan>,
        variables: Variables,
        current: State,
        store: Arc<dyn Store>,
        earlier: Option<EarlierAttempts>,
    ) -> Unsaved {
        let (writer, reached) = match earlier {
            None => match refusal(&plan, &current) {
                Some(refusal) => return Unsaved::nothing(current, Verdict::of(refusal)),
                None => (JournalWriter::begin(store, plan.clone(), current), None),
            },
            Some(EarlierAttempts { side_effects, verdict }) => {
                match JournalWriter::resume(store, plan.clone(), current.clone()) {
                    Resumed::From(resumed) => {
                        let (writer, state) = *resumed;
                        (writer, Some(Reached { state, side_effects }))
                    }
                    Resumed::Finished => return Unsaved::nothing(current, verdict.unwrap_or_else(Verdict::lost)),
                }
            }
        };
        self.execute(config, plan, variables, Journal::Whole(Box::new(writer)), reached).await
    }

    /// Like `carry_out`, in a state that other applies write too. The caller has reserved the plan's footprint.
    pub async fn carry_out_shared(
        &self,
        config: Arc<Config>,
        (plan, footprint): (Arc<Plan>, Arc<Footprint>),
        variables: Variables,
        current: State,
        store: Arc<dyn SharedStore>,
        earlier: Option<EarlierAttempts>,
    ) -> Unsaved {
        let EarlierAttempts { side_effects, verdict } = earlier.unwrap_or_default();
        let writer = DeltaWriter::new(store, plan.clone(), footprint.clone(), current);
        let reached = match writer.open().await {
            Ok(Start::Fresh) => None,
            Ok(Start::From(state)) => Some(Reached { state: *state, side_effects }),
            Ok(Start::Finished(state)) => return Unsaved::nothing(*state, verdict.unwrap_or_else(Verdict::lost)),
            Ok(Start::Refused(refusal)) => return Unsaved::nothing(State::default(), Verdict::of(*refusal)),
            Err(error) => {
                let refusal = Diagnostic::error("Cannot write the journal", error.to_string());
                return Unsaved::nothing(State::default(), Verdict::of(refusal));
            }
        };
        self.send(Input::Footprint(footprint));
        self.execute(config, plan, variables, Journal::Delta(Box::new(writer)), reached).await
    }

    async fn execute(
        &self,
        config: Arc<Config>,
        plan: Arc<Plan>,
        variables: Variables,
        writer: Journal,
        reached: Option<Reached>,
    ) -> Unsaved {
        let writer = Arc::new(Mutex::new(writer));
        self.forget_what_changes(plan.clone()).await;
        let _span = self.announce(Stage::Apply, crate::progress::total_of(&plan));
        let job = async move |port: Rc<_>| {
            let applied = hectare_engine::apply(&port, config, &plan, variables, reached).await;
            ((applied.state, applied.tally, applied.root_values), applied.diagnostics)
        };
        match self.journalled_job(Some(writer.clone()), job).await {
            (Some((state, tally, root_values)), diagnostics, unwritten) => Unsaved {
                verdict: Verdict { tally, diagnostics },
                state,
                root_values,
                journal: Some((writer, unwritten)),
            },
            (None, diagnostics, _) => {
                let verdict = Verdict { tally: Tally::default(), diagnostics };
                match &*writer.lock().await {
                    Journal::Whole(writer) => Unsaved::nothing(writer.stored_state().await, verdict),
                    Journal::Delta(_) => Unsaved::nothing(State::default(), verdict),
                }
            }
        }
    }

    pub async fn save(&self, unsaved: Unsaved) -> Applied {
        let Verdict { tally, mut diagnostics } = unsaved.verdict;
        let root_values = unsaved.root_values;
        let Some((writer, unwritten)) = unsaved.journal else {
            return Applied {
                state: Arc::new(unsaved.state),
                saved: Saved::InSnapshot,
                tally,
                diagnostics,
                root_values,
            };
        };
        let (state, saved, error) = writer.lock().await.finish(unsaved.state, unwritten).await;
        diagnostics.extend(error.map(|error| cannot_save(&error, saved)));
        self.save_fingerprints().await;
        Applied { state, saved, tally, diagnostics, root_values }
    }
}

impl Unsaved {
    fn nothing(state: State, verdict: Verdict) -> Unsaved {
        Unsaved { verdict, state, root_values: BTreeMap::new(), journal: None }
    }
}

impl Verdict {
    fn of(error: Diagnostic) -> Verdict {
        Verdict { tally: Tally::default(), diagnostics: error.into() }
    }

    fn lost() -> Verdict {
        let detail =
            "It has stored its state, but its coordinator ended before it could tell whether every change succeeded.";
        Verdict::of(Diagnostic::error("The end of the apply was lost", detail).hint("plan again, to see what is left"))
    }
}

fn cannot_save(error: &StoreError, saved: Saved) -> Diagnostic {
    let (place, reader) = match saved {
        Saved::InJournal => ("The state's journal", "the next command"),
        Saved::InLocalJournal => ("The journal in this working directory", "the next command that runs here"),
        Saved::InSnapshot | Saved::Not => return Diagnostic::error("Cannot save the state", error.to_string()),
    };
    let detail = format!(
        "{error}\n\n{place} holds every change that this apply made to an object, and {reader} reads it. Only the new \
         outputs are not stored."
    );
    Diagnostic::error("Cannot save the state", detail).hint("mend the store, then apply again")
}

fn refusal(plan: &Plan, current: &State) -> Option<Diagnostic> {
    let stale = || Diagnostic::error("Saved plan is stale", "The state has been changed since the plan was made.");
    unfit(plan, current).or_else(|| (plan.prior.revision != current.revision).then(|| stale().hint("plan again")))
}
