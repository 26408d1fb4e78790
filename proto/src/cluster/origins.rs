//! What a state's binding to its origin means, in the words that the coordinator and the command line both use.

use std::fmt;

use super::binding::Phase;
use super::{Binding, Origin, RemotePlace, StateRef};

impl Binding {
    /// Where a worker keeps a copy of the state.
    pub fn copy_place(&self) -> Option<&RemotePlace> {
        self.origin.as_ref()?.place.as_ref().filter(|_| self.phase() == Phase::Adopted)
    }

    /// Why nothing may run on the state.
    pub fn obstacle(&self, state: &StateRef) -> Option<String> {
        if self.phase() == Phase::Left {
            return Some(format!(
                "The state {state} has been handed back to its backend. Unset HECTARE_COORDINATOR to work on it there, \
                 or run `hectare init -migrate-state` to bring it onto the cluster again."
            ));
        }
        self.has_conflict.then(|| conflict(state, self))
    }

    /// Why a new state may not have its first change: someone is at work in its origin, or has been.
    pub fn obstacle_to_first_change(&self, state: &StateRef) -> Option<String> {
        self.obstacle(state).or(self.failure.clone().filter(|_| self.is_locked_out))
    }

    /// Why the copy is not the state.
    pub fn trouble(&self, state: &StateRef) -> Option<String> {
        let object = &self.copy_place()?.object;
        let failure = self.failure.as_ref().map(|cause| {
            format!(
                "The state {state} is safe on the cluster, but a worker could not write its copy in {object}, so \
                 whoever reads it there may get old values. The cluster keeps trying. The cause: {cause}"
            )
        });
        self.obstacle(state).or(failure)
    }
}

/// What to say when the state and its origin have each been written without the other.
pub fn conflict(state: &StateRef, binding: &Binding) -> String {
    let object = binding.copy_place().map_or("its backend", |place| &place.object);
    format!(
        "Someone else has written to {object} since the cluster adopted it, so it and the state {state} differ. \
         Nothing there was overwritten, and nothing runs until you choose: `hectare init -keep=cluster` or \
         `hectare init -keep=backend`."
    )
}

/// The summary and the detail of the warning that a place without a lock has been adopted.
pub fn unguarded(place: &str) -> (&'static str, String) {
    let detail = format!(
        "{place} has no lock that the cluster can hold. hectare refuses to apply there, but Terraform and OpenTofu do \
         not. If they write there, the cluster stops this state's runs until you choose which state to keep."
    );
    ("Terraform and OpenTofu cannot be kept out", detail)
}

/// Completes "the root with ".
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Origin { address, .. } if !address.is_empty() => write!(f, "the backend {address}"),
            Origin { kind, folder, file, .. } if file.is_empty() => {
                write!(f, "a {kind} backend in the folder {folder:?}")
            }
            Origin { folder, file, .. } => write!(f, "the state file {file:?} in the folder {folder:?}"),
        }
    }
}
