//! Taking a state's lock for the length of some work, so that neither a failure nor a signal leaves it behind.

use hectare_lang::Diagnostic;
use hectare_model::State;
use hectare_store::{LockRequest, Marker, Store};

use crate::context::Context;
use crate::failure::{Result, failed};
use crate::flags;

/// Does `work` under the lock, with the state as it is then.
pub async fn locked<T>(
    context: Context<'_>,
    store: &dyn Store,
    operation: &str,
    work: impl AsyncFnOnce(Option<State>) -> Result<T>,
) -> Result<T> {
    lock(context, store, operation).await?;
    let result = async { work(read_to_change(store).await?).await }.await;
    unlock(context, store).await;
    result
}

/// Takes the lock, unless `-lock=false` says otherwise.
pub async fn lock(context: Context<'_>, store: &dyn Store, operation: &str) -> Result {
    let request = lock_request(context, operation)?;
    if context.args.is_off(flags::LOCK) { Ok(()) } else { acquire(context, store, &request).await }
}

/// A failure to unlock is only a warning, since the result of the work matters more.
pub async fn unlock(context: Context<'_>, store: &dyn Store) {
    if !context.args.is_off(flags::LOCK)
        && let Err(error) = store.unlock().await
    {
        context.ui.report(Diagnostic::warning("Cannot release the state lock", error.to_string()).into());
    }
}

pub fn lock_request(context: Context, operation: &str) -> Result<LockRequest> {
    let user = context.environment.text("USER").map(String::from);
    let user = user.unwrap_or_else(|| rustix::process::getuid().as_raw().to_string());
    let host = rustix::system::uname();
    let who = format!("{user}@{}", host.nodename().to_string_lossy());
    Ok(LockRequest {
        operation: operation.into(),
        who,
        timeout: context.args.duration(flags::LOCK_TIMEOUT)?.unwrap_or_default(),
    })
}

/// For a lock that outlives a killed process, signals are caught from here on, so that the command gets to unlock.
pub async fn acquire(context: Context<'_>, store: &dyn Store, request: &LockRequest) -> Result {
    if !store.lock_outlives_holder() {
        return Ok(store.lock(request).await?);
    }
    match context.ui.signals.unless_interrupted(store.lock(request)).await {
        Some(result) => Ok(result?),
        None => {
            store.unlock().await?;
            Err(failed("Interrupted", "Nothing was changed."))
        }
    }
}

/// A place that a cluster has adopted may have no lock, and `-lock=false` gets past one, so the copy itself is checked.
pub async fn read_to_change(store: &dyn Store) -> Result<Option<State>> {
    let state = store.read().await?;
    match state.as_ref().and_then(Marker::of) {
        Some(marker) => Err(failed("The state is on a cluster", marker.claim.note())),
        None => Ok(state),
    }
}
