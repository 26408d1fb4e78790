//! Writes one apply into a state that it shares with others: only appends, of which the last makes the version.

use std::sync::Arc;

use hectare_model::{Footprint, Plan, Record, State};
use hectare_store::StoreError;

use super::{Saved, persist};
use crate::shared::{SharedStore, Start, closing};

pub struct DeltaWriter {
    store: Arc<dyn SharedStore>,
    plan: Arc<Plan>,
    footprint: Arc<Footprint>,
    /// The whole state as the run last read it.
    base: State,
    /// An append has failed, so the journal lacks some results.
    has_gap: bool,
}

impl DeltaWriter {
    pub fn new(store: Arc<dyn SharedStore>, plan: Arc<Plan>, footprint: Arc<Footprint>, base: State) -> DeltaWriter {
        DeltaWriter { store, plan, footprint, base, has_gap: false }
    }

    pub async fn open(&self) -> Result<Start, StoreError> {
        persist(|| self.store.open(&self.plan, &self.footprint)).await
    }

    /// The records are durable when it returns.
    pub async fn append(&mut self, records: Vec<Record>) -> Result<(), StoreError> {
        persist(|| self.store.append(records.clone())).await.inspect_err(|_| self.has_gap = true)
    }

    /// Stores what the apply has ended with. The state that it gives has the outputs of all applies.
    pub async fn finish(&mut self, state: State, unwritten: Vec<Record>) -> (Arc<State>, Saved, Option<StoreError>) {
        let ended = Arc::new(state);
        match persist(|| self.store.commit(&self.plan, &self.footprint, &ended)).await {
            Ok(State { revision, outputs, .. }) => {
                let mut state = State { revision, outputs, ..Arc::unwrap_or_clone(ended) };
                state.doubts.retain(|addr, _| self.footprint.writes(addr));
                (Arc::new(state), Saved::InSnapshot, None)
            }
            Err(error) => {
                let is_whole = !self.has_gap && (unwritten.is_empty() || self.store.append(unwritten).await.is_ok());
                (Arc::new(self.whole(&ended)), if is_whole { Saved::InJournal } else { Saved::Not }, Some(error))
            }
        }
    }

    /// The plan holds only a part of the state, and a user may push what the store has not taken.
    fn whole(&self, ended: &State) -> State {
        let mut state = self.base.clone();
        closing(&self.plan, &self.footprint, &self.base, ended).into_iter().for_each(|it| state.replay_objects(it));
        State { revision: self.base.revision.clone(), ..state }
    }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use hectare_model::{InstanceAddr, statefile};

    use super::*;

    struct Full;

    #[async_trait]
    impl SharedStore for Full {
        async fn open(&self, _: &Plan, _: &Footprint) -> Result<Start, StoreError> {
            Ok(Start::Fresh)
        }

        async fn append(&self, _: Vec<Record>) -> Result<(), StoreError> {
            Err(StoreError::NoRoom("full".into()))
        }

        async fn commit(&self, _: &Plan, _: &Footprint, _: &Arc<State>) -> Result<State, StoreError> {
            Err(StoreError::NoRoom("full".into()))
        }
    }

    fn state_of(objects: &[(&str, &str)]) -> State {
        let resource = |(name, id): &(&str, &str)| {
            format!(
                r#"{{"mode": "managed", "type": "a_b", "name": "{name}", "provider": "provider[\"registry.terraform.io/x/a\"]",
                    "instances": [{{"attributes": {{"id": "{id}"}}}}]}}"#
            )
        };
        let resources = Vec::from_iter(objects.iter().map(resource)).join(",");
        statefile::read(
            format!(r#"{{"version": 4, "serial": 3, "lineage": "l", "resources": [{resources}]}}"#).as_bytes(),
        )
        .unwrap()
    }

    #[test]
    fn a_state_that_cannot_be_stored_comes_back_with_the_objects_that_the_plan_left_out() {
        let written = ["a_b.changed", "a_b.gone", "a_b.new"].map(|addr| addr.parse::<InstanceAddr>().unwrap());
        let base = state_of(&[("changed", "1"), ("gone", "2"), ("other", "3")]);
        let mut writer =
            DeltaWriter::new(Arc::new(Full), Arc::default(), Arc::new(Footprint::of_writes(written)), base);
        let ended = state_of(&[("changed", "4"), ("new", "5")]);
        let (state, saved, _) = futures::executor::block_on(writer.finish(ended, vec![Record::Begun]));
        assert!(saved == Saved::Not);
        assert_eq!(*state, state_of(&[("changed", "4"), ("new", "5"), ("other", "3")]));
    }
}
