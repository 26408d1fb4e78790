//! Locks that outlive a killed process: taking one so that a signal does not leave it behind, and breaking one.

use std::sync::Arc;

use hectare_model::State;
use hectare_store::{LockRequest, Marker, Store, StoreError, successor};

use crate::commands::Context;
use crate::engine::lock_request;
use crate::failure::{Outcome, failed};

/// For such a lock, signals are caught from here on, so that the command gets to unlock.
pub async fn acquire(context: Context<'_>, store: &dyn Store, request: &LockRequest) -> Outcome {
    if !store.lock_outlives_holder() {
        return Ok(store.lock(request).await?);
    }
    match context.ui.signals.unless_interrupted(store.lock(request)).await {
        Some(outcome) => Ok(outcome?),
        None => {
            store.unlock().await?;
            Err(failed("Interrupted", "Nothing was changed."))
        }
    }
}

pub async fn break_lock(context: Context<'_>, store: &dyn Store) -> Outcome {
    let question = "Do you really want to force-unlock?";
    let explanation = "If the run that holds the lock is still going, two runs could then write the state.";
    if !context.args.is_on("force") && !context.ui.confirm(question, explanation, "-force").await? {
        return Err(failed("The lock was left in place", ""));
    }
    store.force_unlock(&context.args.operands[0]).await?;
    context.ui.celebrate("The state has been successfully unlocked!")
}

/// A place that a cluster has adopted may have no lock, and `-lock=false` gets past one, so the copy itself is checked.
pub fn refuse_copy(state: Option<State>) -> Outcome<Option<State>> {
    match state.as_ref().and_then(Marker::of) {
        Some(marker) => Err(failed("The state is on a cluster", marker.claim.note())),
        None => Ok(state),
    }
}

/// Makes a cluster's copy the state again, without the cluster's help.
pub async fn take_back(context: Context<'_>, store: &dyn Store, marker: &Marker) -> Outcome {
    let question = "Do you really want to take the state from its cluster?";
    let explanation = "This copy may be behind, and has no objects in doubt. If the cluster still runs, use \
                       `hectare init -leave-cluster` instead.";
    if !context.args.is_on("force") && !context.ui.confirm(question, explanation, "-force").await? {
        return Err(failed("The lock was left in place", ""));
    }
    // There may be no lock. If another holds it, the next step says so.
    match store.force_unlock(&marker.claim.id).await {
        Ok(()) | Err(StoreError::Refused(_)) => {}
        Err(error) => return Err(error.into()),
    }
    acquire(context, store, &lock_request(context, "force-unlock")?).await?;
    let unmark = async {
        let mut state = store.read().await?.unwrap_or_default();
        Marker::take(&mut state);
        store.write(Arc::new(successor(state))).await
    };
    unmark.await.and(store.unlock().await)?;
    context.ui.celebrate("The state has been successfully unlocked!")
}
