//! The states that saved plans were made from. A plan holds only what it changes or reads, and is joined with its base
//! to be shown whole. A base is a position in the journal, so keeping one writes nothing: it only delays pruning.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use hectare_model::State;
use hectare_proto::stored::{Manifest, Position};

use super::owner::Contents;
use super::reading::journal_of;
use super::{Place, States};
use crate::lock;
use crate::storage::Stored;

/// It is kept until this is dropped.
pub struct Base {
    pub place: Place,
    pub position: Position,
}

/// By the state's path.
#[derive(Default)]
pub(super) struct Bases(Mutex<HashMap<String, Vec<Weak<Base>>>>);

impl Bases {
    pub fn positions(&self, place: &Place) -> Vec<Position> {
        let bases = lock(&self.0);
        bases.get(&place.path).into_iter().flatten().filter_map(|base| Some(base.upgrade()?.position)).collect()
    }
}

impl Contents {
    pub fn position(&self) -> Position {
        Position { generation: journal_of(&self.manifest), entries: self.entries as u64 }
    }
}

impl States {
    pub fn keep_base(&self, place: Place, position: Position) -> Arc<Base> {
        let base = Arc::new(Base { place, position });
        let mut bases = lock(&self.bases.0);
        let of_state = bases.entry(base.place.path.clone()).or_default();
        of_state.retain(|kept| kept.strong_count() > 0);
        of_state.push(Arc::downgrade(&base));
        base
    }

    /// Gives none if it has had to give way in a full etcd, or its workspace has been deleted.
    pub async fn read_base(&self, Base { place, position }: &Base) -> Stored<Option<State>> {
        let owner = self.owners.of(place);
        if let Some(contents) = owner.contents.lock().await.as_ref().filter(|it| it.position() == *position) {
            return Ok(Some(contents.shared.state.clone()));
        }
        let etcd = &self.storage.etcd;
        let (snapshot, now) = etcd.get::<Manifest>(&place.version(position.generation)).await?;
        let mut journal = etcd.list(&place.journal(position.generation), now).await?;
        if snapshot.is_none() && position.generation > 0 || journal.len() < position.entries as usize {
            return Ok(None);
        }
        journal.truncate(position.entries as usize);
        let snapshot = snapshot.map(|found| found.value).unwrap_or_default();
        Ok(Some(self.replayed(place, &snapshot, journal).await?.0.state))
    }
}
