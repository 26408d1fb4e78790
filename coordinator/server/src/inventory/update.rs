//! Brings the index's rows of some states up to date.

use std::collections::HashSet;
use std::io;

use futures::{StreamExt, stream};
use hectare_inventory::{Edit, Home, Table, edits, lacks_schemas};
use hectare_model::State;
use hectare_proto::cluster::{Catalog, RunInfo, StateRef, Version, Watch};
use hectare_proto::stored::ObjectChanges;
use hectare_store::StoreError;
use tokio::sync::mpsc;
use tonic::Status;

use super::process::Request;
use super::{Inventory, OpenIndex, lost};
use crate::states::Place;
use crate::status::status;
use crate::storage::Stored;

/// A smaller state is indexed anew as fast as it is compared.
const WORTH_COMPARING: usize = 1000;
/// This bounds the states that are in memory only for the index.
const READ_AT_ONCE: usize = 4;

/// What the index has of one state.
#[derive(Default)]
pub(super) struct Indexed {
    /// Only of a large state, with which it shares its memory.
    objects: Option<(State, Catalog)>,
    runs: HashSet<String>,
    watch: Option<Watch>,
    /// Why it has no rows.
    pub trouble: Option<String>,
    pub lacks_schemas: bool,
}

struct Contents {
    state: State,
    version: Option<Version>,
    catalog: Catalog,
    /// The ids of all runs that have changed it, and the changes of those that are new.
    runs: HashSet<String>,
    new_runs: Vec<(RunInfo, ObjectChanges)>,
}

impl Indexed {
    pub fn trim(&mut self, is_in_memory: impl FnOnce() -> bool) {
        self.objects.take_if(|_| !is_in_memory());
    }
}

impl Inventory {
    pub(super) async fn update_states(&self, index: &mut OpenIndex, states: &[&StateRef]) -> Result<(), Status> {
        let known_runs = |state: &StateRef| index.indexed.get(state).map(|it| it.runs.clone()).unwrap_or_default();
        let reads = Vec::from_iter(states.iter().map(|state| self.read(state, known_runs(state))));
        let mut reads = stream::iter(reads).buffered(READ_AT_ONCE);
        for &state in states {
            let trouble = match reads.next().await.unwrap_or(Ok(None)) {
                Ok(Some(contents)) => {
                    index.update(state, contents).await.map_err(lost)?;
                    continue;
                }
                Ok(None) => None,
                Err(StoreError::Unreadable(cause)) => Some(format!("The answer lacks the state {state}: {cause}")),
                Err(error) => return Err(status(error)),
            };
            index.indexed.remove(state);
            index
                .indexed
                .extend(trouble.map(|it| (state.clone(), Indexed { trouble: Some(it), ..Indexed::default() })));
            index.link.send(&Request::Edit(home_of(state), Table::ALL.map(Edit::Clear).into())).await.map_err(lost)?;
        }
        Ok(())
    }

    /// A watch's status changes with time alone, so all are looked at.
    pub(super) async fn update_watches(&self, index: &mut OpenIndex) -> io::Result<()> {
        for (state, indexed) in &mut index.indexed {
            let watch = self.runs.watches.get(state).map(|watch| watch.describe());
            if watch != indexed.watch {
                let mut all = Vec::new();
                edits::of_watch(watch.as_ref(), &mut |edit| all.push(edit));
                index.link.send(&Request::Edit(home_of(state), all)).await?;
                indexed.watch = watch;
            }
        }
        Ok(())
    }

    async fn read(&self, state: &StateRef, known_runs: HashSet<String>) -> Stored<Option<Contents>> {
        let place = Place::new(state.clone())?;
        if self.states.has_left(state) {
            return Ok(None);
        }
        let Some((objects, version)) = self.states.peek(&place).await? else { return Ok(None) };
        // An apply adds its types before its objects, so the catalog is read after them.
        let catalog = self.states.catalog(&place).await?;
        let changers = self.runs.archive.changers_of(state);
        let runs = changers.iter().map(|run| run.id.clone()).collect();
        let mut new_runs = Vec::new();
        for run in changers.into_iter().filter(|run| !known_runs.contains(&run.id)) {
            match self.runs.archive.changes_of(&run).await {
                // It has just been collected.
                Err(_) if self.runs.info(&run.id).is_err() => {}
                changes => new_runs.push((run, changes?)),
            }
        }
        Ok(Some(Contents { state: objects, version, catalog, runs, new_runs }))
    }
}

impl OpenIndex {
    async fn update(&mut self, name: &StateRef, contents: Contents) -> io::Result<()> {
        let Contents { state, version, catalog, runs, new_runs } = contents;
        let indexed = self.indexed.entry(name.clone()).or_default();
        let earlier = indexed.objects.take().filter(|(_, known)| *known == catalog).map(|(earlier, _)| earlier);
        let dropped_runs = indexed.runs.difference(&runs).cloned().collect();
        let (sender, mut receiver) = mpsc::channel(16);
        let making = tokio::task::spawn_blocking(move || {
            let give = &mut |edit| drop(sender.blocking_send(edit));
            edits::of_state(&state, earlier.as_ref(), version.as_ref(), &catalog, give);
            give(Edit::Delete(Table::Changes, dropped_runs));
            new_runs.iter().for_each(|(run, changes)| edits::of_run(run, changes, give));
            (lacks_schemas(&state, &catalog), (state.size() >= WORTH_COMPARING).then_some((state, catalog)))
        });
        let mut batch = Vec::new();
        while receiver.recv_many(&mut batch, 16).await > 0 {
            self.link.send(&Request::Edit(home_of(name), std::mem::take(&mut batch))).await?;
        }
        let (lacks_schemas, objects) = making.await?;
        *indexed = Indexed { objects, runs, watch: indexed.watch.take(), trouble: None, lacks_schemas };
        Ok(())
    }
}

fn home_of(state: &StateRef) -> Home {
    Home { state: state.name.clone(), workspace: state.workspace.clone() }
}
