//! `force-unlock`.

use std::sync::Arc;

use hectare_store::{Marker, Store, StoreError, successor};

use crate::backend::{acquire, lock_request};
use crate::context::Context;
use crate::dispatch;
use crate::failure::{Failure, Result, failed};
use crate::flags;

/// A local file's or a cluster's lock ends with the run that holds it, so there is never a stale one to break.
pub async fn force_unlock(context: Context<'_>) -> Result {
    let store = dispatch::store(context).await?;
    let marker = store.read().await.ok().flatten().as_ref().and_then(Marker::of);
    if let Some(marker) = marker {
        return match marker.claim.id == context.args.operands[0] {
            true => take_back(context, &*store, &marker).await,
            false if store.lock_outlives_holder() => break_lock(context, &*store).await,
            false => Err(failed("The state is on a cluster", marker.claim.note())),
        };
    }
    if store.lock_outlives_holder() {
        return break_lock(context, &*store).await;
    }
    match store.lock(&lock_request(context, "force-unlock")?).await {
        Ok(()) => store.unlock().await.map_err(Failure::from).and_then(|()| context.ui.say("The state is not locked.")),
        Err(StoreError::Locked(holder)) => Err(failed("The lock is held by a run that is still going", holder)
            .hint("stop that run, and its lock ends with it")),
        Err(error) => Err(error.into()),
    }
}

async fn break_lock(context: Context<'_>, store: &dyn Store) -> Result {
    let question = "Do you really want to force-unlock?";
    let explanation = "If the run that holds the lock is still going, two runs could then write the state.";
    if !context.args.is_on(flags::FORCE) && !context.ui.confirm(question, explanation, flags::FORCE).await? {
        return Err(failed("The lock was left in place", ""));
    }
    store.force_unlock(&context.args.operands[0]).await?;
    context.ui.say_success("The state has been successfully unlocked!")
}

/// Makes a cluster's copy the state again, without the cluster's help.
async fn take_back(context: Context<'_>, store: &dyn Store, marker: &Marker) -> Result {
    let question = "Do you really want to take the state from its cluster?";
    let explanation = "This copy may be behind. If the cluster still runs, use \
                       `hectare init -leave-cluster` instead.";
    if !context.args.is_on(flags::FORCE) && !context.ui.confirm(question, explanation, flags::FORCE).await? {
        return Err(failed("The lock was left in place", ""));
    }
    // There may be no lock. If another holds it, the next step says so.
    match store.force_unlock(&marker.claim.id).await {
        Err(error) if !error.is_refusal() => return Err(error.into()),
        _ => {}
    }
    acquire(context, store, &lock_request(context, "force-unlock")?).await?;
    let unmark = async {
        let mut state = store.read().await?.unwrap_or_default();
        Marker::take(&mut state);
        store.write(Arc::new(successor(state))).await
    };
    unmark.await.and(store.unlock().await)?;
    context.ui.say_success("The state has been successfully unlocked!")
}
