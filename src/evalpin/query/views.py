"""The views that users query. The schema `files` holds the Parquet files."""

_OUTCOME = """CASE WHEN excluded IS NOT NULL THEN 'excluded'
                    WHEN error IS NOT NULL OR (passed IS NULL AND score IS NULL) THEN 'missing'
                    WHEN passed THEN 'passed' WHEN NOT passed THEN 'failed' ELSE 'scored' END"""


def _lineage(roles: str) -> str:
    """Each run with itself and with the runs that it goes back to through these roles, by how many steps."""
    return f"""
        opened AS (
            SELECT workflow_run_id AS run_id, [s.run_id FOR s IN p.sources IF s.role IN ({roles})][1] AS source
            FROM files.events WHERE type = 'workflow.validated'),
        lineage AS (
            SELECT run_id, run_id AS source_run_id, source, 0 AS age, [run_id] AS path FROM opened
            UNION ALL
            SELECT l.run_id, o.run_id, o.source, age + 1, list_append(path, o.run_id)
            FROM lineage l JOIN opened o ON o.run_id = l.source WHERE NOT list_contains(path, o.run_id))"""


_CASES = f"""
    WITH RECURSIVE {_lineage("'evidence'")},
    accepted AS (
        SELECT DISTINCT workflow_run_id AS run_id, p.gate_input AS object
        FROM files.events WHERE type = 'framework.result.accepted'),
    verdicts AS (
        SELECT run_id, case_id, coalesce(variant, '') AS variant, coalesce(replicate, 0) AS replicate,
               arg_min(outcome, list_position(['failed', 'missing', 'passed', 'scored', 'excluded'], outcome))
                   AS outcome,
               arg_min(metadata, criterion) AS metadata
        FROM accepted JOIN (SELECT *, {_OUTCOME} AS outcome FROM files.gate_input) USING (object)
        GROUP BY 1, 2, 3, 4),
    stored AS (
        SELECT run_id, p.object, p.object IN (SELECT object FROM files.details) AS is_here
        FROM lineage JOIN files.events ON workflow_run_id = source_run_id
        WHERE source IS NULL AND type = 'artifact.committed' AND p.name = 'details'),
    gone AS (
        SELECT object, min(how) AS how
        FROM (SELECT unnest(p.objects) AS object, p.how FROM files.events WHERE type = 'artifact.removed')
        GROUP BY object)
    SELECT run_id, case_id, variant, replicate, outcome, input, expected, output, message, metadata,
           CASE WHEN is_masked THEN 'withheld'
                WHEN coalesce(input, expected, output) IS NOT NULL THEN 'recorded'
                WHEN is_here OR object IS NULL THEN 'not recorded'
                ELSE coalesce(gone.how, 'not pulled') END AS content,
           o.kind AS run_kind
    FROM verdicts
    JOIN (SELECT workflow_run_id AS run_id, p.kind FROM files.events
          WHERE type = 'workflow.validated' AND coalesce(p.projection, true)) o USING (run_id)
    LEFT JOIN stored USING (run_id)
    LEFT JOIN gone USING (object)
    LEFT JOIN files.details USING (object, case_id, variant, replicate)"""

_SPANS = f"""
    WITH RECURSIVE {_lineage("'evidence', 'resumed'")},
    places AS (
        SELECT DISTINCT workflow_run_id AS source_run_id, p.attempt, p.shard,
               (payload ->> 'wave')::INTEGER AS wave, (payload ->> 'round')::INTEGER AS round
        FROM files.events WHERE type = 'framework.attempted'),
    stored AS (
        SELECT run_id, source_run_id, age, attempt, object, coalesce(round, 0) AS round,
               [coalesce(wave, 0), coalesce(shard, 0)] AS place
        FROM (SELECT workflow_run_id AS source_run_id, p.attempt, p.object
              FROM files.events WHERE type = 'artifact.committed' AND p.name = 'traces')
        JOIN lineage USING (source_run_id) LEFT JOIN places USING (source_run_id, attempt)),
    parts AS (
        SELECT * EXCLUDE (age, place),
               dense_rank() OVER (PARTITION BY run_id, round, case_id, variant, replicate,
                                               if(case_id IS NULL, place, NULL)
                                  ORDER BY age, attempt DESC) > 1 AS superseded
        FROM stored JOIN (SELECT DISTINCT object, case_id, variant, replicate FROM files.traces) USING (object))
    SELECT run_id, t.* EXCLUDE (object, start_ns, end_ns) REPLACE (if(round = 0, t.replicate, NULL) AS replicate),
           make_timestamp(start_ns // 1000) AS started_at, make_timestamp(end_ns // 1000) AS ended_at,
           source_run_id, attempt, round, superseded
    FROM parts JOIN files.traces t
         ON t.object = parts.object AND t.case_id IS NOT DISTINCT FROM parts.case_id
         AND t.variant IS NOT DISTINCT FROM parts.variant AND t.replicate IS NOT DISTINCT FROM parts.replicate"""

VIEWS = {
    "events": """
        SELECT event_id, workflow_run_id AS run_id, workflow_run_id, sequence, type, timestamp, schema_version,
               previous, signed_by, payload
        FROM files.events""",
    "runs": """
        SELECT run_id, o.kind, o.name, o.runner, coalesce(c.status, 'running') AS status, d.decision,
               c.reproducibility, o.started_at, c.completed_at, o.workflow, o.execution, o.subject, o.gate_policy,
               o.actor, o.commit, o.branch, o.job, o.cell, o.sources, o.projection, c.message, o.measured
        FROM (SELECT workflow_run_id AS run_id, timestamp AS started_at, p.kind, p.name, p.runner, p.workflow,
                     p.execution, p.parts.subject, p.parts.gate_policy, p.context.actor, p.context.commit,
                     p.context.branch, p.context.job, p.cell.values AS cell, coalesce(p.sources, []) AS sources,
                     coalesce(p.projection, true) AS projection,
                     coalesce((payload->'measured')::BOOLEAN, false) AS measured
              FROM files.events WHERE type = 'workflow.validated') o
        LEFT JOIN (SELECT workflow_run_id AS run_id, p.decision
                   FROM files.events WHERE type = 'gate.decided') d USING (run_id)
        LEFT JOIN (SELECT workflow_run_id AS run_id, timestamp AS completed_at, p.status, p.message,
                          coalesce(p.reproducibility, 'live') AS reproducibility
                   FROM files.events WHERE type = 'workflow.completed') c USING (run_id)""",
    "attempts": """
        SELECT workflow_run_id AS run_id, workflow_run_id || '/' || p.attempt AS attempt_id, p.attempt AS attempt,
               coalesce(max(p.shard), 0) AS shard, coalesce(max(p.try), 1) AS "try", max(p.status) AS status,
               max(p.exit_code) AS exit_code, max(p.reproducibility) AS reproducibility,
               coalesce(max(p.not_enforced), []) AS not_enforced, min(timestamp) AS started_at,
               max(timestamp) FILTER (p.status IS NOT NULL) AS ended_at, max(p.message) AS message
        FROM files.events WHERE type = 'framework.attempted' GROUP BY workflow_run_id, p.attempt""",
    "artifacts": """
        SELECT workflow_run_id AS run_id, p.attempt, p.name, p.object AS digest, p.size, p.media_type,
               coalesce(p.redactions, 0) AS redactions, gone.how AS removed
        FROM files.events
        LEFT JOIN (SELECT object, min(how) AS how
                   FROM (SELECT unnest(p.objects) AS object, p.how FROM files.events WHERE type = 'artifact.removed')
                   GROUP BY object) gone ON gone.object = p.object
        WHERE type = 'artifact.committed'""",
    "decisions": """
        SELECT workflow_run_id AS run_id, p.decision, p.gate_decision AS digest, timestamp AS decided_at,
               coalesce(p.rules, []) AS rules, s.actor AS signed_off_by, s.reason AS signoff_reason
        FROM files.events
        LEFT JOIN (SELECT p.gate_decision AS digest, arg_min(p.actor, timestamp) AS actor,
                          arg_min(p.reason, timestamp) AS reason
                   FROM files.events WHERE type = 'gate.overridden' GROUP BY ALL) s ON s.digest = p.gate_decision
        WHERE type = 'gate.decided'""",
    "rules": """
        SELECT run_id, rule.id AS rule, rule.state, rule.reasons
        FROM (SELECT workflow_run_id AS run_id, unnest(p.rules) AS rule
              FROM files.events WHERE type = 'gate.decided')""",
    "workflows": """
        SELECT p.workflow, p.execution, p.parts.runner, p.parts.framework_definition, p.parts.subject,
               p.parts.environment, p.parts.gate_policy, arg_max(p.name, timestamp) AS name, count(*) AS runs,
               min(timestamp) AS first_run_at, max(timestamp) AS last_run_at
        FROM files.events WHERE type = 'workflow.validated' GROUP BY ALL""",
    "acts": """
        SELECT timestamp, type, p.actor, coalesce(p.name, p.criterion, p.how) AS name, p.run_id,
               coalesce(p.target, p.gate_decision) AS digest, p.reason, signed_by, event_id
        FROM files.events WHERE workflow_run_id IS NULL""",
    "usage": """
        SELECT workflow_run_id AS run_id, p.attempt, u.* EXCLUDE (object)
        FROM files.events JOIN files.usage u ON u.object = p.object
        WHERE type = 'artifact.committed' AND p.name = 'usage'""",
    "scores": f"""
        WITH accepted AS (
            SELECT workflow_run_id AS run_id, p.gate_input AS object,
                   workflow_run_id || coalesce('/' || if(count(*) = 1, max(p.attempt), NULL), '') AS attempt_id
            FROM files.events WHERE type = 'framework.result.accepted' GROUP BY workflow_run_id, p.gate_input),
        rows AS (
            SELECT run_id, g.* EXCLUDE (object, target_type, target_id),
                   coalesce(target_type, 'framework_attempt') AS target_type,
                   coalesce(target_id, if(target_type = 'workflow_run', run_id, attempt_id)) AS target_id
            FROM accepted JOIN files.gate_input g USING (object)
            UNION ALL BY NAME
            SELECT workflow_run_id AS run_id, 'gate' AS case_id, p.emit_score AS criterion,
                   p.decision <> 'block' AS passed, 'workflow_run' AS target_type, workflow_run_id AS target_id
            FROM files.events WHERE type = 'gate.decided' AND p.emit_score IS NOT NULL)
        SELECT rows.* EXCLUDE (not_applicable, rests_on)
                      REPLACE (coalesce(replicate, 0) AS replicate, coalesce(flaky, false) AS flaky),
               if(target_type = 'span', target_id, NULL) AS span_id,
               if(target_type = 'trace', target_id, NULL) AS trace_id,
               if(target_type = 'session', target_id, NULL) AS session_id,
               {_OUTCOME} AS outcome,
               o.kind AS run_kind, coalesce(not_applicable, false) AS not_applicable, rests_on
        FROM rows JOIN (SELECT workflow_run_id AS run_id, p.kind FROM files.events
                        WHERE type = 'workflow.validated' AND coalesce(p.projection, true)) o USING (run_id)""",
    "cases": _CASES,
    "spans": _SPANS,
}

ARTIFACTS_OF_VIEW = {
    "scores": ("gate_input",),
    "usage": ("usage",),
    "cases": ("gate_input", "details"),
    "spans": ("traces",),
}
"""The views that read the CAS as well. Their files are made only for a query that names them."""
