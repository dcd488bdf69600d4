"""Projects whose reports set things side by side: a matrix of models, and a classifier in shards."""

from support import jsonl

MODELS = {
    "evalpin.yaml": """\
        name: models
        runner: {name: command, command: [python3, score.py], result: {path: scores.jsonl, format: scores}}
        framework_definition: [score.py]
        gate_policy: release.yaml
        matrix: {env: {MODEL: [small, medium, large, shaky, broken]}}
        """,
    "release.yaml": "rules: [{id: safe, metric: safe, min: 0.7}, {id: loss, metric: loss, max: 0.99}]",
    "score.py": """\
        import json, os

        model = os.environ["MODEL"]
        wrong, latency, cost = {
            "small": (30, 100, 0.001), "medium": (3, 200, 0.002), "large": (2, 400, None), "shaky": (0, 50, 0.0001)
        }[model]
        with open(os.environ["EVALPIN_OUT"] + "/scores.jsonl", "w") as file:
            for n in range(60):
                case = {"case_id": f"c{n}", "latency_ms": latency + n, "cost_usd": cost}
                rows = [{"criterion": name, "passed": n >= 5} for name in ("apt", "brief", "clear", "dated")]
                rows.append({"criterion": "safe", "passed": n >= wrong})
                rows.append({"criterion": "loss", "score": wrong / 40, "score_min": 0, "score_max": 1})
                for row in rows:
                    if model == "shaky" and n > 57:
                        row = {"criterion": row["criterion"], "error": "timed out"}
                    print(json.dumps(case | row), file=file)
        """,
}
"""A matrix with six metrics, of which the last by name blocks. One cell is partial, and one is broken."""

TEAMS = {
    "evalpin.yaml": "{name: teams, runner: suite, shards: 4, environment: {network: off}}",
    "oloproof.yaml": """\
        project: teams
        dataset: cases.jsonl
        system: {name: router, callable: "app:route"}
        evaluators: [{type: predictive_correct, criterion: correct}]
        predictive: {positive: billing, thresholds: [0.3, 0.7], average: macro}
        """,
    "release.yaml": "rules: [{id: accuracy, metric: correct, min: 0.95}]",
    "app.py": """\
        def route(case):
            n = case["n"]
            label = "billing" if n < 18 else "legal" if n < 47 else "sales" if n < 59 else "PRIVATE-OUTPUT"
            return {"label": label, "score": 1 - n / 60}
        """,
    "cases.jsonl": jsonl(
        {"id": f"t{n}", "input": {"n": n}, "expected": {"label": ["billing", "legal", "sales"][n // 20]}}
        for n in range(60)
    ),
}
"""A classifier of three classes in four shards. Seven cases of `sales` go to `legal`, and one to no class."""
