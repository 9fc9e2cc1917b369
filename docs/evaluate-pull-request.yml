# Copy to .github/workflows/ in the subject's repository.
# It only asks Airflow for a run: evaltide posts the status and the comment itself.
name: evaltide

# Unlike pull_request, this event has the secrets for a fork too. Never add a step that checks out the pull request.
on:
  pull_request_target:
    types: [labeled, synchronize]

permissions: {}

jobs:
  evaluate:
    # The label starts a run, and so does each later push. A fork needs the label anew for each push.
    if: >-
      github.event.label.name == 'evaluate' ||
      (github.event.action == 'synchronize' &&
       contains(github.event.pull_request.labels.*.name, 'evaluate') &&
       github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - name: Start the run
        shell: bash
        env:
          AIRFLOW_URL: ${{ vars.AIRFLOW_URL }}
          AIRFLOW_USER: ${{ secrets.AIRFLOW_USER }}
          AIRFLOW_PASSWORD: ${{ secrets.AIRFLOW_PASSWORD }}
          DAG: evaltide_manual # the `name` in evaltide.yaml, then _manual
          PR: ${{ github.event.pull_request.number }}
        run: |
          post() { curl --silent --show-error --fail-with-body --header 'Content-Type: application/json' --data @- "$@"; }
          token=$(jq -n '{username: env.AIRFLOW_USER, password: env.AIRFLOW_PASSWORD}' |
            post "${AIRFLOW_URL%/}/auth/token" | jq -er .access_token)
          jq -n '{logical_date: null, conf: {pr: (env.PR | tonumber)}}' |
            post --header "Authorization: Bearer $token" "${AIRFLOW_URL%/}/api/v2/dags/$DAG/dagRuns" | jq -er .dag_run_id
