//! Carries the fingerprints that `-refresh=changed` goes by from one run to the next.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use hectare_engine::{Fingerprints, Port};
use tokio::sync::Mutex;

/// Where one state's fingerprints are kept. Losing them only costs a refresh, so neither call can fail.
#[async_trait]
pub trait FingerprintStore: Send + Sync {
    /// Gives no bytes if there are no fingerprints.
    async fn read(&self) -> Vec<u8>;

    /// Replaces the stored bytes by what `change` makes of them, with no other writer in between.
    async fn update(&self, change: &(dyn for<'a> Fn(&'a [u8]) -> Vec<u8> + Sync));
}

/// A store that other runs write too.
pub(crate) struct SharedFingerprints {
    store: Arc<dyn FingerprintStore>,
    /// What this run last read, or wanted to write.
    seen: Mutex<Vec<u8>>,
}

impl SharedFingerprints {
    async fn read(&self) -> Vec<u8> {
        let stored = self.store.read().await;
        self.seen.lock().await.clone_from(&stored);
        stored
    }

    /// If another run has written since, it may have removed one whose object has drifted, so only those stay that both have.
    async fn write(&self, ours: Vec<u8>) {
        let mut seen = self.seen.lock().await;
        self.store
            .update(&|stored| if stored == *seen { ours.clone() } else { Fingerprints::common(&ours, stored) })
            .await;
        *seen = ours;
    }
}

impl crate::Run {
    /// Without one, `-refresh=changed` takes nothing on trust.
    pub fn with_fingerprint_store(self, fingerprint_store: Arc<dyn FingerprintStore>) -> crate::Run {
        let shared = SharedFingerprints { store: fingerprint_store, seen: Mutex::default() };
        crate::Run { fingerprint_store: Some(Arc::new(shared)), ..self }
    }

    pub(crate) async fn load_fingerprints(&self) {
        let Some(fingerprint_store) = &self.fingerprint_store else { return };
        let stored = fingerprint_store.read().await;
        self.job(async move |port: Rc<Port>| (port.fingerprints.load(&stored), Default::default())).await;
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

    pub(crate) async fn save_fingerprints(&self) {
        let Some(fingerprint_store) = &self.fingerprint_store else { return };
        let (changes, _) = self.job(async |port: Rc<Port>| (port.fingerprints.changes(), Default::default())).await;
        if let Some(fingerprints) = changes.flatten() {
            fingerprint_store.write(fingerprints).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    #[async_trait]
    impl FingerprintStore for Mutex<Vec<u8>> {
        async fn read(&self) -> Vec<u8> {
            self.lock().await.clone()
        }

        async fn update(&self, change: &(dyn for<'a> Fn(&'a [u8]) -> Vec<u8> + Sync)) {
            let mut stored = self.lock().await;
            *stored = change(&stored);
        }
    }

    fn of(objects: &[u8]) -> Vec<u8> {
        Fingerprints::common(&[], &[]).into_iter().chain(objects.iter().flat_map(|object| [*object; 24])).collect()
    }

    #[test]
    fn a_slow_run_never_brings_back_a_fingerprint_that_another_has_removed() {
        let store = Arc::new(Mutex::new(of(&[1, 2])));
        let [slow, quick] = [(); 2].map(|()| SharedFingerprints { store: store.clone(), seen: Mutex::default() });
        block_on(async {
            slow.read().await;
            quick.read().await;
            quick.write(of(&[2, 3])).await;
            assert_eq!(*store.lock().await, of(&[2, 3]));
            for _ in 0..2 {
                slow.write(of(&[1, 2, 4])).await;
                assert_eq!(*store.lock().await, of(&[2]));
            }
        });
    }
}
