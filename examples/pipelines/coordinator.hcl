# For `hectare-coordinator --config`: who may sign in, and what a change to production must pass.

issuer "github" {
  url        = "https://token.actions.githubusercontent.com"
  audience   = "hectare"
  name_claim = "repository"
}

issuer "gitlab" {
  url        = "https://gitlab.com"
  audience   = "hectare"
  name_claim = "project_path"
}

issuer "sso" {
  url        = "https://login.example.com"
  client_id  = "hectare"
  name_claim = "email"
}

# An id stays with its repository, while a name can pass to someone else.
grant "github-plans" {
  issuer = "github"
  claims = { repository_id = "123456" }
  role   = "plan"
  states = ["prod*"]
}

grant "github-applies" {
  issuer = "github"
  claims = { repository_id = "123456", ref = "refs/heads/main", event_name = "push" }
  role   = "apply"
  states = ["prod*"]
}

grant "gitlab-plans" {
  issuer = "gitlab"
  claims = { project_id = "654321" }
  role   = "plan"
  states = ["prod*"]
}

grant "gitlab-applies" {
  issuer = "gitlab"
  claims = { project_id = "654321", ref = "main", ref_protected = "true" }
  role   = "apply"
  states = ["prod*"]
}

grant "reviewers" {
  issuer = "sso"
  claims = { groups = "platform" }
  role   = "approve"
}

rule "prod" {
  states    = ["prod*"]
  approvals = 1
  approvers = ["grant:reviewers"]
}
