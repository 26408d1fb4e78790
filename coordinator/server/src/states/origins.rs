//! Which root each state belongs to, and which state has adopted each place in a backend.
//!
//! A binding is kept for each workspace. The leader has them all in memory, and changes one at a time, so that two
//! roots can never both take one name, nor two states one place.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use hectare_proto::cluster::bind_request::Step;
use hectare_proto::cluster::binding::Phase;
use hectare_proto::cluster::{Binding, Origin, StateRef};
use hectare_store::StoreError;
use sha2::{Digest, Sha256};

use super::Place;
use super::survey::state_in;
use crate::lock;
use crate::storage::{Etcd, Storage, Stored, Write};

pub struct Origins {
    etcd: Arc<Etcd>,
    cluster_id: [u8; 32],
    /// By name and workspace.
    bindings: Mutex<BTreeMap<(String, String), Binding>>,
    changing: tokio::sync::Mutex<()>,
}

/// A change of one binding.
pub struct Bind {
    pub origin: Origin,
    pub step: Step,
    /// In place of any other origin that the state has.
    pub replaces: bool,
    /// The state has been written before.
    pub exists: bool,
    pub serial: u64,
    /// Of the copy that an adoption has written.
    pub generation: u64,
    /// A pool that the caller may use. Without one, it has no say in what a worker is told.
    pub pool: Option<String>,
}

impl Origins {
    pub(super) async fn open(storage: &Storage) -> Stored<Origins> {
        let stored = storage.etcd.list::<Binding>("origins/", 0).await?;
        let bindings = stored.into_iter().filter_map(|found| Some((key(&state_in(&found.key)?), found.value)));
        Ok(Origins {
            etcd: storage.etcd.clone(),
            cluster_id: storage.cluster_id,
            bindings: Mutex::new(bindings.collect()),
            changing: Default::default(),
        })
    }

    pub fn get(&self, state: &StateRef) -> Option<Binding> {
        lock(&self.bindings).get(&key(state)).cloned()
    }

    /// The ID of the state's lock on its origin. It is derived, so an adoption that was cut off can be repeated.
    pub fn claim(&self, place: &Place) -> String {
        let digest = Sha256::new().chain_update(self.cluster_id).chain_update(&place.path).finalize();
        let hex = format!("{digest:x}");
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
    }

    /// The state that has taken over from this object in a backend.
    pub fn state_at(&self, object: &str) -> Option<StateRef> {
        let has_moved_on =
            |binding: &Binding| binding.phase() != Phase::Left && binding.former_objects.iter().any(|it| it == object);
        self.find(|binding| binding.copy_place().is_some_and(|place| place.object == object))
            .or_else(|| self.find(has_moved_on))
    }

    /// The state that has adopted this workspace of the origin or, failing that, another of its workspaces.
    pub fn owner(&self, origin: &Origin, workspace: &str) -> Option<StateRef> {
        let object = &origin.place.as_ref()?.object;
        let by_root = || {
            let found = self.find(|binding| binding.copy_place().is_some() && has_address(binding, origin))?;
            Some(StateRef { workspace: workspace.into(), ..found })
        };
        self.find(|binding| binding.copy_place().is_some_and(|place| place.object == *object)).or_else(by_root)
    }

    /// A state of this origin's root that has not adopted it, so that what the origin holds is out of date.
    pub fn named_after(&self, origin: &Origin) -> Option<StateRef> {
        self.find(|binding| binding.phase() == Phase::Named && has_address(binding, origin))
    }

    /// Refuses a root that is not the state's.
    pub fn check_root(&self, state: &StateRef, given: &Origin) -> Stored<()> {
        let bindings = lock(&self.bindings);
        let siblings = bindings.range((state.name.clone(), String::new())..).take_while(|(it, _)| it.0 == state.name);
        let known: Vec<_> = match bindings.get(&key(state)) {
            Some(own) => vec![own],
            None => siblings.map(|(_, binding)| binding).collect(),
        };
        let origins: Vec<_> = known.into_iter().filter_map(|binding| binding.origin.as_ref()).collect();
        match origins.first() {
            Some(stored) if !origins.iter().any(|stored| is_same_root(stored, given)) => {
                Err(StoreError::Refused(format!(
                    "the state {:?} belongs to the root with {stored}, and this root has {given}. Each root needs a \
                     state of its own, so unset HECTARE_STATE or give it another name. If this is the same root, and \
                     it has moved, run `hectare init -rebind`",
                    state.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Refuses an origin that another state has adopted.
    pub fn check_owner(&self, state: &StateRef, origin: &Origin) -> Stored<()> {
        match self.owner(origin, &state.workspace).filter(|owner| owner != state) {
            Some(owner) => Err(StoreError::Refused(format!(
                "this root's backend has been adopted by the state {owner}, so it cannot also be that of {state}. \
                 Unset HECTARE_STATE to work on the first"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a state that the cluster does not have the last word on.
    pub fn check_current(&self, state: &StateRef) -> Stored<()> {
        self.get(state).and_then(|binding| binding.obstacle(state)).map_or(Ok(()), |why| Err(StoreError::Refused(why)))
    }

    pub async fn bind(&self, place: &Place, request: Bind) -> Stored<Binding> {
        let _alone = self.changing.lock().await;
        let state = &place.state;
        let old = self.get(state);
        if !request.replaces {
            self.check_root(state, &request.origin)?;
        }
        let phase = match request.step {
            Step::Use => {
                self.check_current(state)?;
                // A state that is older than its binding may have a later life in its origin, so only `init` adopts.
                let is_new = !request.exists && request.origin.place.is_some();
                old.as_ref().map_or(if is_new { Phase::Adopted } else { Phase::Named }, Binding::phase)
            }
            Step::Adopt => Phase::Adopted,
            Step::Leave => Phase::Left,
            Step::Name => Phase::Named,
        };
        if phase == Phase::Adopted {
            self.check_owner(state, &request.origin)?;
        }
        let new = changed(old.clone(), phase, request);
        if old.as_ref() != Some(&new) {
            self.store(place, new.clone()).await?;
        }
        Ok(new)
    }

    /// Does nothing if there is no binding.
    pub async fn amend(&self, place: &Place, change: impl FnOnce(&mut Binding)) -> Stored<()> {
        let _alone = self.changing.lock().await;
        let Some(old) = self.get(&place.state) else { return Ok(()) };
        let mut new = old.clone();
        change(&mut new);
        if new == old { Ok(()) } else { self.store(place, new).await }
    }

    /// Commits `deletion` of the workspace together with that of its binding.
    pub(super) async fn delete_with(&self, place: &Place, deletion: Write) -> Stored<()> {
        let _alone = self.changing.lock().await;
        self.etcd.commit(deletion.delete(&self.etcd, &place.origin())).await?;
        lock(&self.bindings).remove(&key(&place.state));
        Ok(())
    }

    /// How many copies cannot be written, or have been written over.
    pub fn troubled_copies(&self) -> u64 {
        let is_troubled = |it: &&Binding| it.copy_place().is_some() && (it.has_conflict || it.failure.is_some());
        lock(&self.bindings).values().filter(is_troubled).count() as u64
    }

    fn find(&self, fits: impl Fn(&Binding) -> bool) -> Option<StateRef> {
        let bindings = lock(&self.bindings);
        let ((name, workspace), _) = bindings.iter().find(|(_, binding)| fits(binding))?;
        Some(StateRef { name: name.clone(), workspace: workspace.clone() })
    }

    async fn store(&self, place: &Place, binding: Binding) -> Stored<()> {
        self.etcd.commit(Write::default().put(&self.etcd, &place.origin(), &binding)).await?;
        lock(&self.bindings).insert(key(&place.state), binding);
        Ok(())
    }
}

fn changed(old: Option<Binding>, phase: Phase, request: Bind) -> Binding {
    let mut new = old.clone().unwrap_or_default();
    let stored = new.origin.take();
    new.set_phase(phase);
    new.origin = Some(match stored {
        Some(stored) if request.step == Step::Use => refreshed(stored, request.origin, request.pool.is_some()),
        _ => request.origin,
    });
    if request.step != Step::Use {
        new.copied = (request.step == Step::Adopt).then_some(request.generation);
        new.failure = None;
        new.has_conflict = false;
        new.is_locked_out = false;
        new.adopted_serial = request.serial;
    }
    match request.pool {
        Some(pool) => new.pool = pool,
        None if request.step != Step::Use => new.pool.clear(),
        None => {}
    }
    let present = new.origin.as_ref().and_then(|origin| Some(origin.place.as_ref()?.object.clone()));
    let earlier = old.as_ref().and_then(Binding::copy_place).map(|place| place.object.clone());
    new.former_objects.extend(earlier.filter(|earlier| Some(earlier) != present.as_ref()));
    new
}

/// The stored origin, with what a later run of the same root knows better.
fn refreshed(mut stored: Origin, given: Origin, may_change_settings: bool) -> Origin {
    if may_change_settings && is_same_object(&stored, &given) {
        stored.place = given.place.clone();
    }
    if stored.kind != given.kind || !stored.address.is_empty() {
        return stored;
    }
    if !given.address.is_empty() || given.is_in_repository && !stored.is_in_repository {
        return given;
    }
    if given.blocks.is_empty() { stored } else { Origin { blocks: given.blocks, ..stored } }
}

fn is_same_root(stored: &Origin, given: &Origin) -> bool {
    if is_same_object(stored, given) {
        return true;
    }
    if stored.kind != given.kind {
        return false;
    }
    if !stored.address.is_empty() {
        return stored.address == given.address;
    }
    // Outside a repository a second checkout has another path, so only what it declares can tell.
    let is_alike = || {
        stored.blocks.is_empty() || given.blocks.is_empty() || stored.blocks.iter().any(|it| given.blocks.contains(it))
    };
    let paths_decide = stored.is_in_repository && given.is_in_repository;
    stored.file == given.file && (stored.folder == given.folder || !paths_decide && is_alike())
}

fn is_same_object(one: &Origin, other: &Origin) -> bool {
    one.place.as_ref().zip(other.place.as_ref()).is_some_and(|(one, other)| one.object == other.object)
}

fn has_address(binding: &Binding, origin: &Origin) -> bool {
    !origin.address.is_empty() && binding.origin.as_ref().is_some_and(|stored| stored.address == origin.address)
}

fn key(state: &StateRef) -> (String, String) {
    (state.name.clone(), state.workspace.clone())
}
