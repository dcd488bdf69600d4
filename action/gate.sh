#!/usr/bin/env bash
# `evalpin ci`, with its options taken from variables. Run it in the folder of evalpin.yaml.
#
#   GATE_ROLE      merged: a commit of the protected branch; proposal: any other; guest: one without secrets
#   GATE_BRANCH    the protected branch, in the git remote GATE_ORIGIN (default: origin)
#   GATE_BASELINE  the baseline's name, or empty for none (default: main)
#   GATE_APPROVED  true, to accept this commit's own lock
#   GATE_COMMENT   true, to keep a comment on the GitHub pull request
#   GATE_ARGS      more arguments for `evalpin run`
#   GATE_REPORTS   the folder for the reports
set -euo pipefail

options=()
[ -z "${GATE_ROLE:-}" ] || options+=("--role=$GATE_ROLE")
[ -z "${GATE_BRANCH:-}" ] || options+=("--branch=$GATE_BRANCH")
[ -z "${GATE_ORIGIN:-}" ] || options+=("--origin=$GATE_ORIGIN")
[ -z "${GATE_REPORTS:-}" ] || options+=("--reports=$GATE_REPORTS")
[ "${GATE_APPROVED:-}" != true ] || options+=(--approved)
[ "${GATE_COMMENT:-}" != true ] || options+=(--comment)
if [ -n "${GATE_BASELINE=main}" ]; then
  # A --baseline among the further arguments changes what is compared with, and not what is promoted.
  options+=("--baseline=$GATE_BASELINE" "--promote-as=$GATE_BASELINE")
else
  options+=(--no-baseline)
fi
read -rd '' -a extra <<<"${GATE_ARGS:-}" || true
exec evalpin ci "${options[@]}" "${extra[@]}"
