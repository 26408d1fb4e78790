//! Filters and pages the list of runs.

use globset::{Glob, GlobSet};
use hectare_proto::cluster::{RunInfo, RunList, RunQuery};
use tonic::Status;

/// `runs` and the answer have the newest first.
pub fn select(mut runs: Vec<RunInfo>, query: &RunQuery) -> Result<RunList, Status> {
    let patterns: Result<Vec<_>, _> = query.states.iter().map(|text| Glob::new(text)).collect();
    let patterns = patterns.and_then(GlobSet::new).map_err(|error| Status::invalid_argument(error.to_string()))?;
    runs.retain(|run| {
        run.states().any(|state| {
            (patterns.is_empty() || patterns.is_match(&state.name) || query.states.contains(&state.name))
                && query.workspace.as_ref().is_none_or(|workspace| *workspace == state.workspace)
        })
            && (query.statuses.is_empty() || query.statuses.contains(&run.status))
            && (query.operations.is_empty() || query.operations.contains(&run.operation))
            // Ids sort by age.
            && query.before.as_ref().is_none_or(|id| run.id < *id)
    });
    let limit = query.limit.map_or(usize::MAX, |limit| limit as usize);
    let has_more = runs.len() > limit;
    runs.truncate(limit);
    runs.iter_mut().for_each(|run| run.graph = None);
    Ok(RunList { runs, has_more })
}
