//! The three parts of an apply: opening its journal, which refuses a stale plan; the engine's work; and storing the
//! state that comes of it. On a cluster the second happens in another process than the others.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use hectare_config::Config;
use hectare_engine::Reached;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Plan, Record, SideEffects, Stage, State, Tally, Variables};
use hectare_store::{Store, StoreError};
use hectare_value::{Str, Value};
use tokio::sync::Mutex;

use crate::Run;
use crate::journal::{DeltaWriter, Journal, JournalSink, JournalWriter, Resumed, Saved};
use crate::run_loop::Input;
use crate::shared::{Start, unfit};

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

/// An apply that may begin, or go on.
pub(crate) struct OpenApply {
    pub journal: Arc<Mutex<Journal>>,
    pub reached: Option<Reached>,
}

/// What the engine's work has come to.
#[derive(Default)]
pub struct Executed {
    /// There is none if the engine broke down.
    pub state: Option<State>,
    pub verdict: Verdict,
    /// The last records, which the journal has not been given.
    pub unwritten: Vec<Record>,
    pub root_values: BTreeMap<Str, Value>,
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
        let journal = match OpenApply::alone(&plan, current, store, None) {
            Ok(open) => open.journal,
            Err(over) => return *over,
        };
        let executed = self.execute(config, plan, variables, journal.clone(), None).await;
        let applied = executed.save(&journal).await;
        self.save_fingerprints().await;
        applied
    }

    /// The caller then saves the state, and after that the fingerprints.
    pub async fn execute(
        &self,
        config: Arc<Config>,
        plan: Arc<Plan>,
        variables: Variables,
        journal: Arc<dyn JournalSink>,
        reached: Option<Reached>,
    ) -> Executed {
        plan.footprint.iter().for_each(|footprint| self.send(Input::Footprint(footprint.clone())));
        self.forget_what_changes(plan.clone()).await;
        let _span = self.announce(Stage::Apply, crate::progress::total_of(&plan));
        let job = async move |port: Rc<_>| {
            let applied = hectare_engine::apply(&port, config, &plan, variables, reached).await;
            ((Some(applied.state), applied.tally, applied.root_values), applied.diagnostics)
        };
        let (ended, diagnostics, unwritten) = self.journalled_job(Some(journal), job).await;
        let (state, tally, root_values) = ended.unwrap_or_default();
        Executed { state, verdict: Verdict { tally, diagnostics }, unwritten, root_values }
    }
}

/// Each gives the apply's end instead, if there is nothing to do. With `earlier`, it goes on with an apply that was cut
/// off: no task of that may still be running, and `current` must hold what the workers' receipts settled.
impl OpenApply {
    /// The caller holds the store's lock.
    pub fn alone(
        plan: &Arc<Plan>,
        current: State,
        store: Arc<dyn Store>,
        earlier: Option<EarlierAttempts>,
    ) -> Result<OpenApply, Box<Applied>> {
        let (writer, reached) = match earlier {
            None => match refusal(plan, &current) {
                Some(refusal) => return Err(Verdict::of(refusal).with_stored(current).into()),
                None => (JournalWriter::begin(store, plan.clone(), current), None),
            },
            Some(EarlierAttempts { side_effects, verdict }) => {
                match JournalWriter::resume(store, plan.clone(), current.clone()) {
                    Resumed::From(resumed) => {
                        let (writer, state) = *resumed;
                        (writer, Some(Reached { state, side_effects }))
                    }
                    Resumed::Finished => return Err(verdict.unwrap_or_else(Verdict::lost).with_stored(current).into()),
                }
            }
        };
        Ok(OpenApply { journal: Arc::new(Mutex::new(Journal::Whole(Box::new(writer)))), reached })
    }

    /// In a state that other applies write too. The caller has reserved the plan's footprint.
    pub async fn shared(writer: DeltaWriter, earlier: Option<EarlierAttempts>) -> Result<OpenApply, Box<Applied>> {
        let EarlierAttempts { side_effects, verdict } = earlier.unwrap_or_default();
        let refuse = |refusal| Err(Verdict::of(refusal).with_stored(State::default()).into());
        let reached = match writer.open().await {
            Ok(Start::Fresh) => None,
            Ok(Start::From(state)) => Some(Reached { state: *state, side_effects }),
            Ok(Start::Finished(state)) => return Err(verdict.unwrap_or_else(Verdict::lost).with_stored(*state).into()),
            Ok(Start::Refused(refusal)) => return refuse(*refusal),
            Err(error) => return refuse(Diagnostic::error("Cannot write the journal", error.to_string())),
        };
        Ok(OpenApply { journal: Arc::new(Mutex::new(Journal::Delta(Box::new(writer)))), reached })
    }
}

impl Executed {
    /// Writes the apply's last snapshot, or the record that makes its version.
    pub(crate) async fn save(self, journal: &Mutex<Journal>) -> Applied {
        let mut journal = journal.lock().await;
        let Some(state) = self.state else {
            return self.verdict.with_stored(match &*journal {
                Journal::Whole(writer) => writer.stored_state().await,
                Journal::Delta(_) => State::default(),
            });
        };
        let Verdict { tally, mut diagnostics } = self.verdict;
        let (state, saved, error) = journal.finish(state, self.unwritten).await;
        diagnostics.extend(error.map(|error| cannot_save(&error, saved)));
        Applied { state, saved, tally, diagnostics, root_values: self.root_values }
    }
}

impl Verdict {
    fn of(error: Diagnostic) -> Verdict {
        Verdict { tally: Tally::default(), diagnostics: error.into() }
    }

    /// The end of an apply that has nothing left to write.
    fn with_stored(self, state: State) -> Applied {
        let Verdict { tally, diagnostics } = self;
        Applied { state: Arc::new(state), saved: Saved::InSnapshot, tally, diagnostics, root_values: BTreeMap::new() }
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
