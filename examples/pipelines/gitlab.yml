# As .gitlab-ci.yml. A merge request gets its plan as an artifact. A merge plans again, waits for the approvals that the
# cluster's rules ask for, and applies. No secret is stored: hectare signs in with the job's ID token.
# The job's image must have hectare.
variables:
  HECTARE_COORDINATOR: https://hectare.example.com
  TF_IN_AUTOMATION: "1"

default:
  id_tokens:
    HECTARE_TOKEN:
      aud: hectare

plan:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - |
      id=$(hectare plan -detach)
      status=0
      hectare runs logs -f "$id" || status=$?
      hectare runs plan -markdown "$id" >plan.md
      exit "$status"
  artifacts:
    when: always
    expose_as: plan
    paths: [plan.md]

# -auto-approve is only the pipeline's own consent. The run goes on even if this job times out.
apply:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  timeout: 8h
  script:
    - |
      id=$(hectare apply -auto-approve -detach)
      hectare runs logs -f "$id"
