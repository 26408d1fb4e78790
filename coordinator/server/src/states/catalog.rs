//! What is known of each state's providers: their versions, and which attributes they call sensitive.

use hectare_inventory::merge_catalogs;
use hectare_proto::cluster::Catalog;
use hectare_store::StoreError;
use prost::Message;

use super::{Place, States};
use crate::storage::{Stored, Write};

/// A catalog is one value in etcd.
const LARGEST_CATALOG: usize = 512 << 10;

impl States {
    pub async fn catalog(&self, place: &Place) -> Stored<Catalog> {
        Ok(self.storage.etcd.get(&place.catalog()).await?.0.map(|found| found.value).unwrap_or_default())
    }

    /// It writes only what is new, which after a state's first run is seldom anything.
    pub async fn add_to_catalog(&self, place: &Place, new: Catalog, is_applied: bool) -> Stored<()> {
        let etcd = &self.storage.etcd;
        let owner = self.owners.of(place);
        let mut slot = owner.catalog.lock().await;
        let known = match slot.take() {
            Some(known) => known,
            None => self.catalog(place).await?,
        };
        let merged = merge_catalogs(known.clone(), new, is_applied);
        if merged.encoded_len() > LARGEST_CATALOG {
            return Err(StoreError::Refused(format!("its catalog is past the limit of {} KiB", LARGEST_CATALOG >> 10)));
        }
        if merged != known {
            let written = etcd.commit(Write::default().put(etcd, &place.catalog(), &merged)).await;
            self.to_index.add(&place.state);
            written?;
        }
        *slot = Some(merged);
        Ok(())
    }
}
