"""A headline never contradicts the gate or the paired difference, in any format.

Runs are drawn from seeds, and decided by the real gate. What a headline may claim is worked out here, from the
drawn results and the gate's decision, with none of the code that words it.
"""

import dataclasses
import random
import re
from collections import Counter
from statistics import fmean
from typing import NamedTuple

import pytest

import evalpin
from evalpin.errors import EvalpinError
from evalpin.records.scores import ScoreRow
from headline_support import headlines, in_terminal, plain
from policies_support import parse
from report_support import imported
from sequential_support import run_in_waves

CRITERIA = ("right", "polite", "loss")
"""Two verdicts, and a score between 0 and 1 of which less is better."""
CLAIM = re.compile(
    r"(?P<metric>right|polite|loss)(?: \[(?P<variant>\w+)\])?(?: in (?P<repeats>all|any) of a case's repeats)? "
    r"(?P<verb>rose|fell|held)(?: by (?P<amount>[\d.]*\d))?(?: against the baseline (?P<baseline>\w+))?"
)
GOOD_NEWS = ("What changed", "What was measured")


class Draw(NamedTuple):
    now: dict
    baselines: dict
    """Results by (case, criterion, variant): the value of each repeat, `error` or `skip`."""
    rules: list
    settings: list
    ending: str


def draw(seed):
    chance = random.Random(seed)
    ending = chance.choice(["plain"] * 5 + ["signed", "signed", "early", "early", "broken"])
    criteria = chance.sample(CRITERIA, chance.randint(1, 3))
    variants = chance.choice([[""], [""], ["small", "large"]]) if ending != "early" else [""]
    repeats = chance.choice([1, 1, 2]) if ending != "early" else 1
    size = chance.choice([5, 20, 40]) if ending != "early" else 200

    def results(cases, like=None):
        found = {}
        for column in [(criterion, variant) for criterion in criteria for variant in variants]:
            quality, churn = chance.choice([0.3, 0.8, 1]), chance.choice([0, 0.1, 0.6])
            for key in [(case, *column) for case in cases]:
                values = [float(chance.random() < quality) for _ in range(repeats)]
                if column[0] == "loss":
                    values = [0.75 - value / 2 for value in values]
                found[key] = like[key] if like and key in like and chance.random() >= churn else values
        return found

    cases = [f"c{n}" for n in range(size)]
    main = results(cases)
    removed, added = (
        chance.choice([0, 0, 0, count]) * (ending != "early") for count in (size // 5, size * 4)
    )
    now = results(cases[removed:], main)
    now |= {
        (f"new{n}", criterion, variant): [0.0 if criterion == "loss" else 1.0] * repeats
        for n in range(added)
        for criterion in criteria
        for variant in variants
    }
    for trouble in ("error", "skip"):
        hit = set(chance.sample(cases[1:], chance.choice([0, 0, 0, 1, size * 2 // 5])))
        now = {key: trouble if key[0] in hit else found for key, found in now.items()}
    baselines = {"main": main} if ending == "early" or chance.random() < 0.85 else {}
    rules = [
        _rule(chance, chance.choice(criteria), repeats) for _ in range(chance.randint(ending == "early", 3))
    ]
    comparisons = [rule for rule in rules if "kind" in rule]
    if ending != "early" and comparisons and chance.random() < 0.5:
        comparisons[0]["baseline"] = "release"
        baselines["release"] = results(cases, main)
    settings = chance.choice([[], [], [], ["block_on: [FAIL]", "warn_on: [INSUFFICIENT_EVIDENCE]"]])
    return Draw({} if ending == "broken" else now, baselines, rules, settings, ending)


def _rule(chance, metric, repeats):
    margin = {"kind": "non_inferiority", "margin": chance.choice([0.05, 0.3, 0.7])}
    if metric == "loss":
        rule = chance.choice([{"max": chance.choice([0.3, 0.9])}, margin | {"direction": "max"}])
    else:
        floor, count = {"min": chance.choice([0.1, 0.5, 0.9])}, {"max_failures": chance.choice([0, 30])}
        rule = chance.choice([floor, floor, count, margin, margin, {"kind": "superiority"}])
        if repeats > 1 and "kind" in rule and chance.random() < 0.5:
            rule["replicates"] = chance.choice(["all", "any"])
    return {"metric": metric, **rule} | ({"requires_manual_review": "true"} if chance.random() < 0.08 else {})


def rows_of(results):
    for (case, criterion, variant), found in results.items():
        key = {"case_id": case, "criterion": criterion, "variant": variant}
        key |= {"score_min": 0, "score_max": 1} if criterion == "loss" else {}
        if isinstance(found, str):
            yield key | ({"error": "timed out"} if found == "error" else {"excluded": "skipped"})
            continue
        for number, value in enumerate(found):
            yield (
                key
                | {"replicate": number}
                | ({"score": value} if criterion == "loss" else {"passed": bool(value)})
            )


def decided(store, drawn):
    """The run, and the results of the cases that ran."""
    for name, results in drawn.baselines.items():
        evalpin.promote(store, imported(store, list(rows_of(results))).run_id, name, reason="drawn")
    rules = [
        "- {" + ", ".join(f"{key}: {value}" for key, value in {"id": f"r{n}", **rule}.items()) + "}"
        for n, rule in enumerate(drawn.rules)
    ]
    policy = "\n".join(["version: 2", *drawn.settings, "rules:", *rules]) if rules else None
    baseline = "main" if "main" in drawn.baselines else None
    if drawn.ending == "early":
        # The gate takes its looks on these results without a runner, and the cases that it took are stored.
        policy += "\nsequential: true"
        sides = ([ScoreRow(**row) for row in rows_of(side)] for side in (drawn.now, drawn.baselines["main"]))
        decision, taken = run_in_waves(parse(policy)[0], *sides)
        cases = {row.case_id for row in taken.rows}
        ran = {key: found for key, found in drawn.now.items() if key[0] in cases}
        run = imported(store, list(rows_of(ran)), policy, baseline=baseline)
        return dataclasses.replace(run, gate=decision, metrics=decision.metrics), ran
    run = imported(store, list(rows_of(drawn.now)), policy, baseline=baseline)
    if drawn.ending == "signed" and is_signed_off(store, run):
        run = evalpin.show(store, run.run_id)
    return run, drawn.now


def is_signed_off(store, run):
    try:
        evalpin.signoff(store, run.run_id, reason="looked at it")
    except EvalpinError:
        return False
    return True


def paired_change(now, before, metric, variant, repeats=None):
    combine = {None: fmean, "all": min, "any": max}[repeats]
    changes = [
        combine(now[key]) - combine(old)
        for key, old in before.items()
        if key[1:] == (metric, variant) and isinstance(now.get(key), list)
    ]
    return round(fmean(changes), 12) if changes else None


def check_verdict(run, verdict, answers):
    (question, _, finding), (_, action, _) = answers[0], answers[-1]
    blocked = run.gate.decision == "block" and not run.signed_off
    assert verdict == ("SIGNED OFF" if run.signed_off else run.gate.decision.upper())
    assert blocked != bool(re.match("Nothing|Look at", action))
    assert blocked + bool(run.signed_off) != ("gate allows" in answers[-1][2])
    if run.gate.cause == "broken":
        assert question == "What happened" and not CLAIM.search(finding)
    elif run.gate.decision == "block":
        assert question not in GOOD_NEWS
        named = re.search(r"The rule (\S+) (?:It )?(fails|is undecided|needs a review)", " ".join(answers[0]))
        rule = next(rule for rule in run.gate.rules if rule.id == named[1])
        state = {"fails": "FAIL", "is undecided": "INSUFFICIENT_EVIDENCE", "needs a review": "MANUAL_REVIEW"}
        assert rule.state == state[named[2]] and (rule.action == "block" or run.gate.reasons)
        assert (rule.state == "FAIL") == (run.gate.cause == "failed")


def check_claims(drawn, ran, answers):
    question, short, finding = answers[0]
    changes = []
    for claim in CLAIM.finditer(" ".join(long for *_, long in answers)):
        before = drawn.baselines[claim["baseline"] or "main"]
        change = paired_change(ran, before, claim["metric"], claim["variant"] or "", claim["repeats"])
        assert claim["verb"] == ("rose" if change > 0 else "fell" if change < 0 else "held")
        assert float(claim["amount"] or 0) == pytest.approx(abs(change), rel=0.006)
        changes.append((change, claim["metric"]))
    if arrow := re.fullmatch(r"(\S+) → (\S+)", short):
        assert float(arrow[2]) - float(arrow[1]) == pytest.approx(changes[0][0], abs=0.0011)
        assert (float(arrow[1]) == float(arrow[2])) == (changes[0][0] == 0)
    if signed := re.fullmatch(r"(\S+) on \d+ pairs?", short):
        assert float(signed[1]) == pytest.approx(changes[0][0], rel=0.006)
    if question in ("What got worse", "What changed"):
        change, metric = changes[0]
        is_loss_gated = any(rule["metric"] == "loss" for rule in drawn.rules)
        is_worse = (change > 0 and is_loss_gated) if metric == "loss" else change < 0
        assert is_worse == (question == "What got worse")
    for metric, variant in {key[1:] for key in ran if key[1] != "loss"} if "main" in drawn.baselines else ():
        change = paired_change(ran, drawn.baselines["main"], metric, variant) or 0
        name = f"{metric} [{variant}]" if variant else metric
        if change < 0:
            assert f"{name} fell" in finding or re.search(r"Also, [^;]* more[.;]", finding)
        if change <= -0.1 and drawn.rules and all(rule["metric"] != metric for rule in drawn.rules):
            assert answers[-1][1] != "Nothing"


def check_noise(run, answers):
    for question, short, long in answers:
        if question != "Is it noise" or short == "Cannot tell":
            continue
        lower, upper = map(float, re.search(r"interval \[(\S+), (\S+)\]", long).groups())
        assert (short == "No") == (lower > 0 or upper < 0) == ("excludes zero" in long)
        decided_on = [*run.gate.differences, *(found for rule in run.gate.rules for found in rule.evidence)]
        bounds = [(found.lower, found.upper) for found in decided_on if found.lower is not None]
        assert any(-1e-9 <= low - lower < 0.011 and -1e-9 <= upper - high < 0.011 for low, high in bounds)
        assert short != "No change" or not re.search("rose|fell", answers[0][2])


def check_advice(store, drawn, run, answers):
    _, action, _ = answers[-1]
    if action.startswith("Add evidence"):
        assert not re.search("would not pass it|too close to the limit", plain(in_terminal(store, run)))
    if "sign off" in action and drawn.ending != "early":
        assert is_signed_off(store, run)


def check(folder, seed):
    """Checks one run, and returns the kinds that it is of."""
    (folder := folder / str(seed)).mkdir()
    store, drawn = evalpin.open_store(folder / "store"), draw(seed)
    run, ran = decided(store, drawn)
    found = headlines(store, run)
    verdict, answers = found["html"]
    is_compared = drawn.baselines and drawn.ending != "broken"
    try:
        assert found["markdown"] == found["html"]
        assert found["terminal"] == (verdict, answers if is_compared else [])
        check_verdict(run, verdict, answers)
        check_claims(drawn, ran, answers)
        check_noise(run, answers)
        check_advice(store, drawn, run, answers)
    except Exception as error:
        error.add_note(f"seed {seed}: {drawn.rules} {drawn.settings} {drawn.ending} {answers}")
        raise
    return [answers[0][0], verdict, *(["stopped early"] if run.gate.not_run else [])]


@pytest.mark.slow
def test_a_headline_never_contradicts_the_gate_or_the_paired_difference(tmp_path):
    for seed in range(8):
        check(tmp_path, seed)


@pytest.mark.slow
def test_nor_does_it_in_many_more_runs_of_every_kind(tmp_path):
    seen = Counter(kind for seed in range(8, 100) for kind in check(tmp_path, seed))
    questions = ("happened", "got worse", "changed", "is missing", "falls short", "is not settled")
    assert {*(f"What {kind}" for kind in questions), "PASS", "WARN", "SIGNED OFF", "stopped early"} <= set(
        seen
    )
