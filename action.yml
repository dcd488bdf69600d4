name: Evalpin gate
description: Runs a pinned evaluation in a sandbox, compares it with the baseline, and promotes it on merge.
branding: {icon: check-square, color: blue}

inputs:
  directory:
    description: The folder that holds evalpin.yaml and evalpin.lock.
    default: .
  remote:
    description: The shared store, as s3://BUCKET/PREFIX or file:///PATH. Without one, nothing outlives the job.
    default: ""
  branch:
    description: The protected branch. Its lock holds all others, and its runs are promoted.
    default: ${{ github.event.repository.default_branch }}
  baseline:
    description: The name of the baseline. If it is empty, nothing is compared or promoted.
    default: main
  approved:
    description: Whether to accept this commit's own evalpin.lock in place of the protected branch's.
    default: "false"
  comment:
    description: Whether to keep one comment on the pull request up to date. It needs the permission `pull-requests` to be `write`.
    default: "false"
  token:
    description: The token that writes the comment.
    default: ${{ github.token }}
  args:
    description: More arguments for `evalpin run`, split at spaces and never evaluated.
    default: ""
  artifact:
    description: The name under which the reports are uploaded. If it is empty, they are not.
    default: evalpin-report

outputs:
  exit-code:
    description: The exit code of the gate.
    value: ${{ steps.gate.outputs.exit-code }}
  reports:
    description: The folder that holds report.html, report.md and junit.xml.
    value: ${{ steps.gate.outputs.reports }}
  store:
    description: The job's store, for the --store option of later commands.
    value: ${{ steps.gate.outputs.store }}

# Every expression goes through `env`, so that no input or branch name is ever read as shell text.
runs:
  using: composite
  steps:
    - name: Install Evalpin and its sandbox
      shell: bash
      run: |
        bash "$GITHUB_ACTION_PATH/action/install.sh" "$RUNNER_TEMP/evalpin"
        echo "$RUNNER_TEMP/evalpin/bin" >>"$GITHUB_PATH"

    - name: Run the gate
      id: gate
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        EVALPIN_REMOTE: ${{ inputs.remote }}
        GATE_BRANCH: ${{ inputs.branch }}
        GATE_BASELINE: ${{ inputs.baseline }}
        GATE_APPROVED: ${{ inputs.approved }}
        GATE_ARGS: ${{ inputs.args }}
        GATE_COMMENT: ${{ inputs.comment }}
        EVALPIN_COMMENT_TOKEN: ${{ inputs.token }}
      run: |
        work=$(mktemp -d "$RUNNER_TEMP/gate.XXXXXX")
        export EVALPIN_STORE="$work/store" GATE_REPORTS="$work/reports"
        unset GATE_ROLE # The event and git decide the role.
        [ "$GATE_COMMENT" = true ] || unset EVALPIN_COMMENT_TOKEN
        code=0
        bash "$GITHUB_ACTION_PATH/action/gate.sh" || code=$?
        printf '%s\n' "exit-code=$code" "reports=$GATE_REPORTS" "store=$EVALPIN_STORE" >>"$GITHUB_OUTPUT"
        exit "$code"

    - name: Upload the reports
      if: ${{ !cancelled() && inputs.artifact != '' && steps.gate.outputs.reports != '' }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.gate.outputs.reports }}
        if-no-files-found: ignore
