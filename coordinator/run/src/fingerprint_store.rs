//! Carries the fingerprints that `-refresh=changed` goes by from one run to the next.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use hectare_engine::{FingerprintChange, FingerprintTable, PlanCache, Port};

/// Where one state's fingerprints are kept. Losing them only costs a refresh, so neither call can fail.
#[async_trait]
pub trait FingerprintStore: Send + Sync {
    async fn read(&self) -> FingerprintTable;

    /// Merges the changes into what is stored, with no other writer in between.
    async fn merge(&self, changes: Vec<FingerprintChange>);

    /// What the last plan of the state has left in memory. A store that does not outlive its run has none.
    fn plan_cache(&self) -> Option<Arc<PlanCache>> {
        None
    }

    fn keep_plan_cache(&self, _: Arc<PlanCache>) {}
}

impl crate::Run {
    /// Without one, `-refresh=changed` takes nothing on trust.
    pub fn with_fingerprint_store(self, fingerprint_store: Arc<dyn FingerprintStore>) -> crate::Run {
        crate::Run { fingerprint_store: Some(fingerprint_store), ..self }
    }

    pub(crate) async fn load_fingerprints(&self) {
        let Some(fingerprint_store) = &self.fingerprint_store else { return };
        let stored = fingerprint_store.read().await;
        self.job(async move |port: Rc<Port>| (port.fingerprints.load(stored), Default::default())).await;
    }

    /// A write that is cut off leaves the stored object as it was, and the real one perhaps not.
    pub(crate) async fn forget_what_changes(&self, plan: Arc<hectare_model::Plan>) {
        let forget = async move |port: Rc<Port>| {
            let changing = plan.changes.iter().filter(|change| change.action != hectare_model::Action::NoOp);
            (changing.for_each(|change| port.fingerprints.forget(&change.addr)), Default::default())
        };
        self.load_fingerprints().await;
        self.job(forget).await;
        self.save_fingerprints().await;
    }

    pub async fn save_fingerprints(&self) {
        let Some(fingerprint_store) = &self.fingerprint_store else { return };
        let (changes, _) =
            self.job(async |port: Rc<Port>| (port.fingerprints.take_changes(), Default::default())).await;
        if let Some(changes) = changes.filter(|changes| !changes.is_empty()) {
            fingerprint_store.merge(changes).await;
        }
    }
}
