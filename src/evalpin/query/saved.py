"""The audit questions that come up again and again."""

from typing import NamedTuple


class Saved(NamedTuple):
    about: str
    sql: str
    """`$match` is the start of a commit, a digest or a run's id, or empty for all."""


_RUN = "run_id, started_at, kind, name, status, decision"

SAVED = {
    "approvals": Saved(
        "who promoted or signed off what, and why",
        """SELECT timestamp, acts.actor, if(type = 'baseline.promoted', 'promoted', 'signed off') AS act,
                  acts.name AS baseline, run_id, decision, workflow, reason
           FROM acts LEFT JOIN runs USING (run_id)
           WHERE type IN ('baseline.promoted', 'gate.overridden') ORDER BY timestamp DESC""",
    ),
    "runs-by-commit": Saved(
        "the runs of each commit, or of one (--match)",
        f"""SELECT commit, branch, {_RUN}, actor FROM runs WHERE starts_with(commit, $match)
            ORDER BY max(started_at) OVER (PARTITION BY commit) DESC, started_at DESC""",
    ),
    "runs-by-subject": Saved(
        "the runs of each subject, or of one (--match)",
        f"""SELECT subject, {_RUN} FROM runs WHERE starts_with(subject, 'blake3:' || $match)
            ORDER BY max(started_at) OVER (PARTITION BY subject) DESC, started_at DESC""",
    ),
    "runs-by-digest": Saved(
        "the runs of each workflow, or of one (--match)",
        f"""SELECT workflow, {_RUN} FROM runs
            WHERE starts_with(workflow, 'blake3:' || $match) OR starts_with(execution, 'blake3:' || $match)
            ORDER BY max(started_at) OVER (PARTITION BY workflow) DESC, started_at DESC""",
    ),
    "policy-changes": Saved(
        "each run under another policy than the one before it of the same name",
        """SELECT started_at, name, lag(gate_policy) OVER history AS previous_policy, gate_policy, run_id,
                  actor, commit
           FROM runs WHERE kind <> 'replay' AND NOT measured
           WINDOW history AS (PARTITION BY name, runner ORDER BY started_at)
           QUALIFY previous_policy IS DISTINCT FROM gate_policy ORDER BY started_at DESC""",
    ),
    "flaky-cases": Saved(
        "cases that both passed and failed on the same inputs, or passed only on a retry",
        """SELECT case_id, criterion, variant, sum(passes)::BIGINT AS passes, sum(failures)::BIGINT AS failures,
                  sum(retried)::BIGINT AS passed_on_retry
           FROM (SELECT case_id, criterion, variant, count_if(outcome = 'passed') AS passes,
                        count_if(outcome = 'failed') AS failures, count_if(flaky) AS retried
                 FROM scores JOIN runs USING (run_id)
                 WHERE kind IN ('execute', 'import') OR (kind = 'replay' AND runner <> 'import')
                 GROUP BY case_id, criterion, variant, if(kind = 'import', run_id, execution)
                 HAVING least(passes, failures) + retried > 0)
           GROUP BY ALL ORDER BY least(sum(passes), sum(failures)) + sum(retried) DESC, case_id""",
    ),
    "scored-spans": Saved(
        "each score on a span, trace or session with its spans, of all runs or one (--match)",
        """WITH targets AS (
               SELECT run_id, span_id, trace_id, session_id, name, depth, operation, model, input_tokens,
                      output_tokens, duration_ms, status, started_at,
                      unnest(['span', 'trace', 'session']) AS target_type,
                      unnest([span_id, trace_id, session_id]) AS target_id
               FROM spans WHERE starts_with(run_id, $match) AND NOT superseded)
           SELECT run_id, case_id, variant, criterion, outcome, score, target_type, t.trace_id, t.span_id, name,
                  operation, model, t.input_tokens, t.output_tokens, duration_ms, status
           FROM scores JOIN targets t USING (run_id, target_type, target_id)
           ORDER BY min(started_at) OVER (PARTITION BY run_id) DESC, run_id, case_id, variant, replicate,
                    criterion, started_at, depth""",
    ),
    "cost": Saved(
        "usage by day and model: with answers from --tape, without replays (even --live)",
        """SELECT started_at::DATE AS day, model, count(DISTINCT run_id) AS runs, sum(requests) AS requests,
                  if(count(input_tokens) = count(*), sum(input_tokens), NULL) AS input_tokens,
                  if(count(output_tokens) = count(*), sum(output_tokens), NULL) AS output_tokens,
                  if(count(cost_usd) = count(*), sum(cost_usd), NULL) AS cost_usd
           FROM usage JOIN runs USING (run_id) WHERE kind <> 'replay' GROUP BY ALL ORDER BY day DESC, model""",
    ),
}
