//! The lists of all states that a caller may see.

use std::collections::HashMap;

use hectare_proto::cluster::state_list::Listed;
use hectare_proto::cluster::{Role, StateRef, Watch};
use tonic::Status;

use super::{Api, status};
use crate::caller::Caller;

impl Api {
    pub(super) async fn states_seen_by(&self, caller: &Caller) -> Result<Vec<Listed>, Status> {
        caller.require(Role::View)?;
        let states = &self.parts.states;
        let (heads, doubts) = tokio::try_join!(states.all(), states.doubts()).map_err(status)?;
        let mut versions: HashMap<_, _> = heads.into_iter().collect();
        // A first apply that was cut off may have left only a journal.
        doubts.iter().for_each(|doubts| _ = versions.entry(doubts.state.clone()).or_default());
        let doubts: HashMap<_, _> = doubts.iter().map(|doubts| (&doubts.state, &doubts.addresses)).collect();
        let mut seen = Vec::from_iter(versions.into_iter().filter(|(state, _)| caller.may(Role::View, &state.name)));
        seen.sort_by(|(one, _), (other, _)| (&one.name, &one.workspace).cmp(&(&other.name, &other.workspace)));
        let listed = |(state, version): (StateRef, _)| {
            let mut watch = self.parts.runs.watches.get(&state).map(|watch| watch.describe());
            watch.iter_mut().flat_map(|watch| &mut watch.drift).for_each(|drift| drift.difference.clear());
            let in_doubt = doubts.get(&state).into_iter().copied().flatten().map(ToString::to_string).collect();
            Listed { has_left: states.has_left(&state), state: Some(state), version, in_doubt, watch }
        };
        Ok(seen.into_iter().map(listed).collect())
    }

    pub(super) fn watches_seen_by(&self, caller: &Caller) -> Result<Vec<Watch>, Status> {
        caller.require(Role::View)?;
        let watches = self.parts.runs.watches.all().into_iter();
        Ok(watches
            .filter(|watch| caller.may(Role::View, &watch.place.state.name))
            .map(|watch| watch.describe())
            .collect())
    }
}
