//! The pipelines in `examples`, with their own scripts and their own rules, and what a run records of them.

use std::process::Command;

use hectare_tests::cluster::Process;
use hectare_tests::{binary, repository};

use super::issuer::Issuer;
use super::*;

/// The example's blocks of shell, which start with this line.
fn scripts(file: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository("examples/pipelines").join(file)).unwrap();
    let script = |rest: &str| {
        let indent = rest.len() - rest.trim_start().len();
        Vec::from_iter(rest.lines().take_while(|line| line.starts_with(&rest[..indent]))).join("\n")
    };
    text.split(" |\n").skip(1).map(script).collect()
}

fn job(cluster: &Cluster, checkout: &Folder, script: &str, variables: &[(&str, &str)]) -> Process {
    let path = format!("{}:{}", binary("hectare").parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell.args(["-e", "-c", &format!("gh() {{ echo \"$@\" >posted; }}\n{script}")]).current_dir(checkout.path());
    shell.envs(checkout.environment.clone()).envs(variables.iter().copied()).env("PATH", path);
    Process::start(&mut shell, cluster.path("job.log"))
}

#[test]
fn both_pipelines_plan_wait_for_an_approval_and_apply_with_no_stored_secret() {
    let [github, gitlab, sso] = [(); 3].map(|()| Issuer::start());
    let config = std::fs::read_to_string(repository("examples/pipelines/coordinator.hcl")).unwrap();
    let config = config.replace("https://token.actions.githubusercontent.com", &github.url);
    let config = config.replace("https://gitlab.com", &gitlab.url).replace("https://login.example.com", &sso.url);
    let cluster = gated(&config, &["default"]);
    let reviewer = with_token(&cluster, &sso.token(json!({"email": "r@example.com", "groups": ["platform"]})));
    let newest = || reviewer.json(&["runs", "list", "-json"])[0].clone();
    let checkout = with_token(&cluster, "");
    checkout.git(&["init", "--quiet", "--initial-branch=main"]);
    let request_url = format!("{}/token?api-version=2.0", github.url);

    for (file, comment) in [("github.yml", "comment.md"), ("gitlab.yml", "plan.md")] {
        checkout.write("terraform.tfvars", &format!("v = {file:?}"));
        checkout.commit();
        let run = |script: &str, branch: &str| {
            let claims = json!({"repository": "acme/infra", "repository_id": "123456", "event_name": "push", "ref": format!("refs/heads/{branch}")});
            *github.job.lock().unwrap() = github.claims(claims);
            let token = gitlab.token(
                json!({"project_path": "acme/infra", "project_id": "654321", "ref": branch, "ref_protected": "true"}),
            );
            let variables: &[(&str, &str)] = match file {
                "github.yml" => &[
                    ("ACTIONS_ID_TOKEN_REQUEST_URL", &request_url),
                    ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "any"),
                    ("GITHUB_SERVER_URL", "https://example.com"),
                    ("GITHUB_REPOSITORY", "acme/infra"),
                    ("GITHUB_REF", "refs/pull/7/merge"),
                    ("GITHUB_HEAD_REF", branch),
                ],
                _ => &[
                    ("HECTARE_TOKEN", &token),
                    ("CI_MERGE_REQUEST_PROJECT_URL", "https://example.com/acme/infra"),
                    ("CI_MERGE_REQUEST_IID", "7"),
                    ("CI_COMMIT_REF_NAME", branch),
                ],
            };
            job(&cluster, &checkout, script, variables)
        };
        let [plan, apply] = &scripts(file)[..] else { panic!("{file} has two scripts") };
        assert_eq!(run(plan, "topic").exit_code(), Some(0), "{}", cluster.log("job"));
        assert_says(&checkout.read(comment), "### Plan for `prod`");
        assert_says(&checkout.read(comment), &format!("{file:?}"));
        let planned = newest();
        assert_eq!([&planned["branch"], &planned["message"]], ["topic", "work"]);
        assert_eq!(planned["commit"], checkout.git(&["rev-parse", "HEAD"]).trim());
        assert!(
            planned["link"]
                .as_str()
                .is_some_and(|it| it.starts_with("https://example.com/acme/infra/") && it.ends_with("/7"))
        );

        assert_eq!(run(apply, "topic").exit_code(), Some(1));
        let mut merged = run(apply, "main");
        eventually("it waits", || newest()["status"] == "awaiting-approval");
        reviewer.ok(&["runs", "approve", newest()["id"].as_str().unwrap()]);
        assert_eq!((merged.exit_code(), stored_value(&cluster)), (Some(0), json!(file)), "{}", cluster.log("job"));
    }
}

#[test]
fn a_comment_fits_and_keeps_a_plans_text_as_text() {
    let cluster = Cluster::with_workers(1);
    let main =
        "resource \"terraform_data\" \"it\" {\n count = 1500\n input = \"a\\n```\\n</details>\\n@everyone\\n\"\n}";
    let mut folder = cluster.folder("prod", main);
    folder.environment.push(("CHANGE_URL", "javascript:alert(1)".into()));
    let id = folder.detach(&["plan"]);
    folder.await_status(&id, "succeeded");
    assert_eq!(folder.run_info(&id)["link"], Value::Null);
    let comment = folder.ok(&["runs", "plan", "-markdown", &id]);
    assert!(comment.len() < 65_536 && comment.contains("1500 to add") && comment.contains("does not fit"));
    let outside = Vec::from_iter(comment.lines().filter(|line| !line.starts_with("    "))).join("\n");
    assert!(!outside.contains("@everyone") && outside.matches("</details>").count() == 1, "{outside}");
    assert_eq!(folder.json(&["runs", "plan", &id])["resource_changes"].as_array().unwrap().len(), 1500);
}
