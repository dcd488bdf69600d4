"""Work and memory grow with the rows. The tests count calls and bytes, on small inputs."""

import sys
import tracemalloc

import pytest

import evalpin
from evalpin.errors import ConfigError
from evalpin.policies import samples
from evalpin.policies.changes import CaseRef, changed_cases
from evalpin.policies.rules.fit import check_evidence
from evalpin.records.scores import GateInput, ScoreRow
from evalpin.report.foremost import KEPT
from evalpin.report.formats import terminal
from evalpin.report.matrix import columns
from evalpin.report.run_report import RunReport
from policies_support import evidence, gate, outcome, policy
from report_support import imported, row
from support import jsonl


def diagonal(size):
    """Each row has a variant and a criterion of its own."""
    return [ScoreRow(f"c{n}", f"k{n}", f"v{n}", passed=True) for n in range(size)]


@pytest.mark.parametrize("name", ["scores.csv", "scores.jsonl"])
def test_an_import_and_its_summary_hold_each_row_once(store, tmp_path, name, monkeypatch):
    def peak(cases):
        if name.endswith(".csv"):
            text = "case_id,criterion,passed\n" + "".join(f"c{n},passed,{n % 2}\n" for n in range(cases))
        else:
            text = jsonl([row(f"c{n}", n % 2 == 1) for n in range(cases)])
        (tmp_path / name).write_text(text)
        tracemalloc.start()
        try:
            list(terminal.run(store, evalpin.import_results(store, [tmp_path / name], format="scores")))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    evalpin.render(store, imported(store, [row("loads the modules", False)]), format="markdown")
    small, large = peak(1000), peak(3000)
    assert (large - small) / 2000 < 2 * sys.getsizeof(ScoreRow("", ""))


def test_only_the_variants_that_have_a_criterion_are_sampled(monkeypatch):
    made, gather = [], samples.RunSamples._gather
    monkeypatch.setattr(samples.RunSamples, "_gather", lambda *given: made.append(given) or gather(*given))
    decision = gate(None, diagonal(50), diagonal(50))
    assert len(decision.metrics) == len(decision.differences) == 50
    changed_cases(evidence(diagonal(50)), evidence(diagonal(50)))
    assert len(made) == 4 * 50


def test_a_rule_still_blocks_on_each_variant_that_lacks_its_criterion():
    decision = gate("metric: k0, max_failures: 0", diagonal(3))
    assert (decision.decision, *outcome(decision)) == ("block", "INSUFFICIENT_EVIDENCE", "no_observations")
    assert [one.state for one in decision.rules[0].findings] == ["PASS", *["INSUFFICIENT_EVIDENCE"] * 2]


def test_a_criterion_that_one_variant_lost_since_the_baseline_is_missing():
    before, renamed = [*diagonal(2), ScoreRow("c0", "k0", "v1", passed=True)], {"new": "v1"}
    now = [diagonal(1)[0], ScoreRow("c1", "k1", "new", passed=True)]
    differences = gate(None, now, before, variants=renamed).differences
    found = [(one.id, one.variant, one.missing) for one in differences]
    assert found == [("k0", "new", 1), ("k0", "v0", 0), ("k1", "new", 0)]
    assert changed_cases(evidence(before), evidence(now), renamed).removed == [CaseRef("c0", "k0", "new")]


def test_too_many_rules_for_each_variant_are_refused():
    rules, rows = ["metric: k0, min: 0.5"] * 101, evidence(diagonal(1000))
    with pytest.raises(ConfigError, match="101 rules and metrics for each of 1,000 variants"):
        check_evidence(policy(*rules), rows, None)


def test_variants_with_metrics_of_their_own_get_no_table(store):
    rows = [row(f"c{n}", True, criterion=f"k{n}", variant=f"v{n}") for n in range(101)]
    run = imported(store, rows)
    found = RunReport(store, run).variants_compared
    assert (found.rows, found.columns) == ([], [])
    for text in ("\n".join(terminal.run(store, run)), evalpin.render(store, run, format="markdown")):
        assert "Many variants have no results for metrics that others have" in text


def test_the_cases_that_variants_lack_count_towards_the_limit_of_a_comparison(store, monkeypatch):
    monkeypatch.setattr(columns, "MAX_COMPARED_RESULTS", 24)
    run = imported(store, [row(f"c{n}", True, variant=f"v{n}") for n in range(5)])
    found = RunReport(store, run).variants_compared
    assert len(found.rows) == 5 and not found.findings and "are not compared" in found.notes[0]


def test_a_short_list_has_the_first_of_many_failures_and_counts_them_all(store):
    rows = [row(f"c{n}", n % 7 > 0, criterion=name) for n in range(2100) for name in ("a", "b")[: n % 2 + 1]]
    report = RunReport(store, imported(store, rows))
    assert report.foremost.counts == report.tally == {"failed": 300, "passed": 1800}
    assert [case.id for case in report.foremost.first("failed")] == [case.id for case in report.cases[:KEPT]]


def test_rows_are_stored_in_the_order_of_their_keys():
    rows = [ScoreRow(a, b, c, d) for d in (10, 2) for c in ("y", "") for b in "qp" for a in ("b", "a", "ab")]
    assert GateInput.decode(evidence(rows).encode()).rows == sorted(rows, key=lambda one: one.key)
