"""How time and memory grow: a million rows, a result at its limit, and each input at ten times its usual size.

    python benchmarks/growth.py [PART...]

Large files are written line by line, because a child inherits this process's peak of memory.
"""

import compileall
import json
import os
import sys
import tempfile
from pathlib import Path

from harness import EVALPIN, ROOT, describe, measure, row

sys.path.insert(0, str(ROOT / "tests" / "helpers"))

from container_support import Layout, busybox_layer, entry, layer
from evalpin.runners.readers.size_limits import MAX_RESULT_ROWS
from traces_support import SEND, document, span

RUN = ["run", "--isolation", "required"]


def evalpin(folder, *arguments, ok=(0,)):
    return measure([EVALPIN, *arguments], folder, ok=ok)


def write(file, lines, first=""):
    with file.open("w") as out:
        out.writelines(f"{line}\n" for line in [first] if line)
        out.writelines(f"{line}\n" for line in lines)
    return file


def tenfold(scratch, unit, usual, costs):
    """Prints a row for each cost that `costs(folder, size)` yields, at ten times the usual size and at that size."""
    small, large = (dict(costs(Path(tempfile.mkdtemp(dir=scratch)), size)) for size in (usual, 10 * usual))
    for work, cost in large.items():
        before = small[work]
        growth = f"{cost.seconds / before.seconds:.1f}x its time, {cost.megabytes / before.megabytes:.1f}x its memory"
        row(f"{10 * usual:,} {unit}: {work}", describe(cost), f"with {usual:,}: {describe(before)}", growth)


def million_rows(scratch):
    """One row in eleven fails."""
    for criteria in (1, 5):
        for name in ("scores.csv", "scores.jsonl"):
            rows = ((f"c{n // criteria}", f"ok{n % criteria}", n % 11 > 0) for n in range(10**6))
            file = Path(tempfile.mkdtemp(dir=scratch), name)
            if file.suffix == ".csv":
                write(file, (f"{a},{b},{c:d}" for a, b, c in rows), "case_id,criterion,passed")
            else:
                write(file, (json.dumps({"case_id": a, "criterion": b, "passed": c}) for a, b, c in rows))
            cost = evalpin(file.parent, "import", name, "--format", "scores", ok=(1,))
            size = f"{file.stat().st_size / 2**20:.0f} MB"
            row(f"import 1,000,000 rows of {10**6 // criteria:,} cases, {name} ({size})", describe(cost))


def at_the_limit(scratch):
    """Each row is a case of its own with a message, which is the most memory for the fewest bytes."""
    capped = ["sh", "-c", f'ulimit -v {4 * 2**20} && exec "$@"', "sh", EVALPIN]
    rows = (f"{n},ok,down" for n in range(MAX_RESULT_ROWS))
    write(scratch / "scores.csv", rows, "case_id,criterion,error")
    cost = measure([*capped, "import", "scores.csv", "--format", "scores"], scratch, ok=(3,))
    row(f"import the limit of {MAX_RESULT_ROWS:,} rows, all errors, under a cap of 4 GB", describe(cost))


def variants(scratch):
    def costs(folder, size):
        rows = (f"c{n},k{n},v{n},1" for n in range(size))
        write(folder / "scores.csv", rows, "case_id,criterion,variant,passed")
        write(folder / "policy.yaml", ["rules: [{id: r, metric: k1, kind: non_inferiority, margin: 0.1}]"])
        yield "import", evalpin(folder, "import", "scores.csv", "--format", "scores")
        evalpin(folder, "promote", "latest", "--as", "main", "--reason", "the first")
        gate = ["gate", "latest", "--policy", "policy.yaml", "--baseline", "main"]
        yield "gate against a baseline", evalpin(folder, *gate, ok=(3,))
        yield "show", evalpin(folder, "show", "latest")
        yield "HTML report", evalpin(folder, "report", "latest", "-o", "report.html")

    tenfold(scratch, "rows with a variant and a criterion each", 150, costs)


def write_workflow(folder, script, runner=(), **keys):
    command = {"name": "command", "command": ["sh", "-c", script], **dict(runner)}
    write(folder / "evalpin.yaml", [json.dumps({"version": 2, "runner": command, **keys})])


def write_scoring_workflow(folder, cases, before=":", **keys):
    write(folder / "scores.csv", (f"c{n},passed,1" for n in range(cases)), "case_id,criterion,passed")
    result = {"result": {"path": "scores.csv", "format": "scores"}}
    write_workflow(folder, f'{before} && cp scores.csv "$EVALPIN_OUT"', result, **keys)


def layers(scratch):
    def costs(folder, size):
        layout = Layout(Path(tempfile.mkdtemp(dir=scratch)))
        own = (layer(*(entry(f"{n}/{m}", b"%d %d" % (n, m)) for m in range(100))) for n in range(size - 1))
        digest = layout.image(busybox_layer(), *own, Env=["PATH=/bin"])
        write_workflow(folder, ":", {"container": f"oci:{layout.path}@{digest}"})
        yield "first run", evalpin(folder, *RUN)
        yield "second run", evalpin(folder, *RUN)

    tenfold(scratch, "image layers of 100 files", 10, costs)


def services(scratch):
    def costs(folder, size):
        """The ports lie in the sandbox's own network."""
        servers = {
            f"web{port}": {
                "command": ["busybox", "httpd", "-f", "-p", f"127.0.0.1:{port}"],
                "ready": {"port": port},
            }
            for port in range(8000, 8000 + size)
        }
        write_workflow(folder, ":", environment={"services": servers})
        yield "run", evalpin(folder, *RUN)

    tenfold(scratch, "services", 1, costs)


def spans(scratch):
    def costs(folder, size):
        """Each case has a trace of ten spans, and each export holds ten traces."""

        def one(n):
            attributes = {"gen_ai.operation.name": "chat"} if n % 10 else {"evalpin.case_id": f"c{n // 10}"}
            return span(n + 1, attributes, trace=n // 10 + 1, parent=n if n % 10 else None)

        exports = (json.dumps(document(*map(one, range(n, n + 100)))) for n in range(0, size, 100))
        write(folder / "spans.jsonl", exports)
        write(folder / "send.py", [SEND, 'for line in open("spans.jsonl", "rb"): assert send(line) == 200'])
        write_scoring_workflow(folder, size // 10, "python -S send.py", environment={"traces": True})
        yield "run", evalpin(folder, *RUN)
        yield "show one case", evalpin(folder, "show", "latest", "--case", "c0")
        yield "HTML report", evalpin(folder, "report", "latest", "-o", "report.html")

    tenfold(scratch, "spans", 5000, costs)


def write_suite(folder, cases, looks, rule):
    """Half of its cases pass."""
    rows = ({"id": f"c{n}", "input": {"n": n}, "expected": {"even": True}} for n in range(cases))
    write(folder / "cases.jsonl", map(json.dumps, rows))
    write(folder / "app.py", ['def answer(case): return {"even": case["n"] % 2 == 0}'])
    suite = {
        "project": "benchmark",
        "dataset": "cases.jsonl",
        "system": {"name": "parity", "callable": "app:answer"},
        "evaluators": [{"type": "exact_match", "criterion": "right", "field": "even"}],
    }
    write(folder / "oloproof.yaml", [json.dumps(suite)])
    write(folder / "release.yaml", ["version: 2", looks, f"rules: [{{id: r, metric: right, {rule}}}]"])
    write(folder / "evalpin.yaml", ["{version: 2, runner: suite, gate_policy: release.yaml}"])


def waves(scratch):
    """A run has at most eight waves, so it is their cases that can grow, and the rounds of repeats."""

    def in_waves(folder, size):
        """The rule cannot pass before the last wave, since no case may be missing."""
        write_suite(folder, size, "sequential: true", "min: 0.1, max_missing_fraction: 0")
        yield "run", evalpin(folder, *RUN)

    def in_rounds(folder, size):
        """The rule stays undecided, since it asks for just what the system does."""
        write_suite(folder, 200, f"max_replicates: {size}", "min: 0.5")
        yield "run", evalpin(folder, *RUN, ok=(3,))

    tenfold(scratch, "cases in eight waves", 1000, in_waves)
    tenfold(scratch, "rounds of 200 cases", 3, in_rounds)


def approved_cases(scratch):
    def costs(folder, size):
        write_scoring_workflow(folder, size)
        evalpin(folder, *RUN)
        yield "lock", evalpin(folder, "lock")
        yield "run --locked", evalpin(folder, *RUN, "--locked")

    tenfold(scratch, "approved cases", 10_000, costs)


if __name__ == "__main__":
    compileall.compile_dir(ROOT / "src", quiet=1)
    for part in (million_rows, at_the_limit, variants, layers, services, spans, waves, approved_cases):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["XDG_CONFIG_HOME"] = folder
                part(Path(folder))
