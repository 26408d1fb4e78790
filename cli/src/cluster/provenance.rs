//! Where a run comes from, by git and by the variables of the usual CI systems.

use hectare_proto::cluster::Provenance;

use crate::context::Context;
use crate::process::Environment;
use crate::project::since::checked_out;

/// A CI system often checks out no branch, so its word comes first.
const BRANCHES: [&str; 7] = [
    "GITHUB_HEAD_REF",
    "GITHUB_REF_NAME",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CI_COMMIT_REF_NAME",
    "BUILDKITE_BRANCH",
    "CIRCLE_BRANCH",
    "BRANCH_NAME",
];
const COMMITS: [&str; 5] = ["GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "CIRCLE_SHA1", "GIT_COMMIT"];
const LINKS: [&str; 6] =
    ["CHANGE_URL", "CIRCLE_PULL_REQUEST", "CI_PIPELINE_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL"];

pub fn provenance(context: Context) -> Provenance {
    let environment = context.environment;
    let first = |names: &[&str]| names.iter().find_map(|name| environment.setting(name));
    let head = checked_out(context);
    Provenance {
        commit: head.as_ref().map(|it| it.id.clone()).or_else(|| first(&COMMITS)).unwrap_or_default(),
        branch: first(&BRANCHES).or_else(|| head.as_ref()?.branch.clone()).unwrap_or_default(),
        link: github_link(environment)
            .or_else(|| gitlab_link(environment))
            .or_else(|| first(&LINKS))
            .unwrap_or_default(),
        message: head.map(|it| it.subject).or_else(|| first(&["CI_COMMIT_TITLE"])).unwrap_or_default(),
    }
}

fn github_link(environment: &Environment) -> Option<String> {
    let repository =
        format!("{}/{}", environment.setting("GITHUB_SERVER_URL")?, environment.setting("GITHUB_REPOSITORY")?);
    let reference = environment.setting("GITHUB_REF").unwrap_or_default();
    match reference.strip_prefix("refs/pull/").and_then(|rest| rest.split_once('/')) {
        Some((number, _)) => Some(format!("{repository}/pull/{number}")),
        None => Some(format!("{repository}/actions/runs/{}", environment.setting("GITHUB_RUN_ID")?)),
    }
}

fn gitlab_link(environment: &Environment) -> Option<String> {
    let project = environment.setting("CI_MERGE_REQUEST_PROJECT_URL")?;
    Some(format!("{project}/-/merge_requests/{}", environment.setting("CI_MERGE_REQUEST_IID")?))
}
