//! The leader's answers to a runner's calls. A runner can learn only what its run's submitter may.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use hectare_model::Record;
use hectare_proto::cluster::{Catalog, Role, StateRef};
use hectare_run::JournalSink;
use hectare_runner::protocol::{Answer, Call, Outputs, StateName, ToRunner, encode};
use prost::Message;

use super::Execution;
use crate::runs::gates::GateSeat;
use crate::states::{Place, describe_writer};
use crate::storage::Stored;

impl Execution<'_> {
    pub(super) async fn answer(
        &self,
        number: u64,
        call: Call,
        seat: &GateSeat,
        journal: Option<&dyn JournalSink>,
    ) -> ToRunner {
        let origins = &self.runs.states.origins;
        let answer = match call {
            Call::Append(records) => encode(&self.append(records, journal).await),
            Call::EnterGate(entry, limit) => encode(&seat.enter(entry, limit).await),
            Call::ReadFile { chunks, is_changed } => {
                encode(&in_words(self.files.contents(&chunks, is_changed).await.map(Bytes::from)))
            }
            Call::MergeFingerprints(changes) => {
                self.fingerprints.merge(changes).await;
                encode(&())
            }
            Call::AddToCatalog(catalog, is_applied) => {
                let catalog = Catalog::decode(catalog).unwrap_or_default();
                if let Err(error) = self.runs.states.add_to_catalog(&self.spec.place, catalog, is_applied).await {
                    tracing::warn!(%error, run = self.live.id, "cannot store which attributes are sensitive");
                }
                encode(&())
            }
            Call::Authorship(addresses) => encode(&in_words(self.store.authorship(addresses).await)),
            Call::WrittenFiles => encode(&Bytes::from(self.files.for_plan(&self.live.id).encode_to_vec())),
            Call::Adopter(object) => encode(&origins.state_at(&object).map(name_of)),
            Call::RootAt(place) => encode(&self.live.member().and_then(|root| root.state_at(&place)).map(name_of)),
            Call::PlanOfRoot(state) => encode(&self.plan_of_root(state).await),
            Call::HasClaim(state, id) => encode(&place_of(state).is_ok_and(|place| origins.claim(&place) == id)),
            Call::Outputs(state) => encode(&self.outputs(state).await),
            Call::LastWriter(state) => encode(&self.last_writer(state).await),
        };
        ToRunner::Answer(number, answer)
    }

    /// An apply that has ended an operation has got on, so its earlier retries no longer count.
    async fn append(&self, records: Vec<Record>, journal: Option<&dyn JournalSink>) -> Answer<()> {
        let gets_on = records.iter().any(|record| matches!(record, Record::Ended { .. }));
        // The time matters only to a journal that is apart from its snapshot.
        in_words(journal.ok_or("the job has no journal")?.append(records, Duration::ZERO).await)?;
        if gets_on && self.retries.swap(0, Ordering::Relaxed) > 0 {
            self.store_retries(0).await;
        }
        Ok(())
    }

    async fn outputs(&self, state: StateName) -> Answer<Option<Outputs>> {
        self.spec.submitter.require_on(Role::Read, &state.name).map_err(|denial| denial.message().to_owned())?;
        let read = async {
            let place = place_of(state)?;
            self.runs.states.origins.check_current(&place.state)?;
            self.runs.states.outputs(place).await
        };
        Ok(in_words(read.await)?.map(|state| state.outputs))
    }

    async fn last_writer(&self, state: StateName) -> Option<String> {
        let place = place_of(state).ok().filter(|place| self.spec.submitter.may(Role::Read, &place.state.name))?;
        Some(describe_writer(&self.runs.states.head(&place).await.ok()?.version?))
    }
}

fn place_of(StateName { name, workspace }: StateName) -> Stored<Place> {
    Place::new(StateRef { name, workspace })
}

fn name_of(StateRef { name, workspace }: StateRef) -> StateName {
    StateName { name, workspace }
}

fn in_words<T>(result: Stored<T>) -> Answer<T> {
    result.map_err(|error| error.to_string())
}
