# For .github/workflows. A pull request gets its plan as a comment. A merge plans again, waits for the approvals that the
# cluster's rules ask for, and applies. No secret is stored: hectare signs in with the job's own token.
# The runner's image must have hectare.
name: infrastructure

on:
  pull_request:
  push:
    branches: [main]

env:
  HECTARE_COORDINATOR: https://hectare.example.com
  TF_IN_AUTOMATION: "1"

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: self-hosted
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - run: |
          id=$(hectare plan -detach)
          status=0
          hectare runs logs -f "$id" || status=$?
          hectare runs plan -markdown "$id" >comment.md
          gh pr comment "$PULL_REQUEST" --body-file comment.md
          exit "$status"
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}

  apply:
    if: github.event_name == 'push'
    runs-on: self-hosted
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
      # -auto-approve is only the pipeline's own consent. The run goes on even if this job is stopped.
      - run: |
          id=$(hectare apply -auto-approve -detach)
          hectare runs logs -f "$id"
