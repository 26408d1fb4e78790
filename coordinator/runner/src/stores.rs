//! The journal and the fingerprints, which the leader writes for the runner.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use hectare_model::Record;
use hectare_run::{FingerprintChange, FingerprintStore, FingerprintTable, JournalSink, PlanCache};
use hectare_store::StoreError;

use crate::leader::Leader;
use crate::lock;
use crate::protocol::{Answer, Call};

pub struct Fingerprints {
    pub leader: Arc<Leader>,
    /// As they were when the job began.
    pub table: FingerprintTable,
    pub plan_cache: Arc<Mutex<Arc<PlanCache>>>,
}

#[async_trait]
impl JournalSink for Leader {
    /// The leader has tried for as long as that is of use, so the kind of the error no longer matters.
    async fn append(&self, records: Vec<Record>, _: Duration) -> Result<(), StoreError> {
        self.call::<Answer<()>>(Call::Append(records)).await.map_err(StoreError::Unavailable)
    }
}

#[async_trait]
impl FingerprintStore for Fingerprints {
    async fn read(&self) -> FingerprintTable {
        self.table.clone()
    }

    async fn merge(&self, changes: Vec<FingerprintChange>) {
        self.leader.call(Call::MergeFingerprints(changes)).await
    }

    fn plan_cache(&self) -> Option<Arc<PlanCache>> {
        Some(lock(&self.plan_cache).clone())
    }

    fn keep_plan_cache(&self, cache: Arc<PlanCache>) {
        *lock(&self.plan_cache) = cache;
    }
}
