//! Locks that outlive a killed process: taking one so that a signal does not leave it behind, and breaking one.

use hectare_store::{LockRequest, Store};

use crate::commands::Context;
use crate::failure::{Outcome, failed};
use crate::interrupt;

/// For such a lock, signals are caught from here on, so that the command gets to unlock.
pub async fn acquire(store: &dyn Store, request: &LockRequest) -> Outcome {
    if !store.lock_outlives_holder() {
        return Ok(store.lock(request).await?);
    }
    match interrupt::unless_interrupted(store.lock(request)).await {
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
