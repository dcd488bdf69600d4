"""A judge's measured error, and the interval of a judged rate that includes it. Policies of version 2 use it."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from evalpin.policies.intervals.binomial import clopper_pearson
from evalpin.policies.intervals.judge_error import Range, people_difference, people_rate
from evalpin.policies.rules.metric import interval_tests
from evalpin.records.decision import Estimate, JudgeError, JudgeValidation, VerdictCounts
from evalpin.records.policy import MetricRule

Output = tuple[str, str, int]
"""A case, a variant and a replicate."""

CASES_SHARE = 0.5
"""The share of a rule's risk that the cases get. The two error rates of its judges share the rest equally."""


def count_verdicts(
    verdicts: Mapping[Output, bool], labels: Mapping[Output, Sequence[bool]]
) -> tuple[VerdictCounts, VerdictCounts]:
    """What the judge said of the outputs that people passed, and of those that they failed.

    The labels of one case are not independent, so one of them is drawn, by a hash of the case's id.
    """
    by_case: dict[str, list[tuple[Output, bool]]] = defaultdict(list)
    for output, given in labels.items():
        by_case[output[0]] += [(output, label) for label in given]
    said: dict[bool, list[bool | None]] = {True: [], False: []}
    for case_id, pairs in by_case.items():
        draw = int.from_bytes(hashlib.sha256(case_id.encode(errors="replace")).digest())
        output, label = sorted(pairs)[draw % len(pairs)]
        said[label].append(verdicts.get(output))
    good, bad = (
        VerdictCounts(passed=found.count(True), failed=found.count(False), missing=found.count(None))
        for found in said.values()
    )
    return good, bad


def measured_error(
    validations: Sequence[JudgeValidation], rule: MetricRule, alpha: float, repeats: int, alone: bool
) -> JudgeError | None:
    """How often the rule's verdicts pass good and bad outputs. None if a validation did not measure that.

    `alone` says that the verdicts are one judge's and nothing else. Otherwise a bad output gets past at most as
    often as past the most lenient judge, and a good one is failed at most as often as by all judges together.
    """
    good_counts = [entry.on_good for entry in validations if entry.on_good is not None]
    bad_counts = [entry.on_bad for entry in validations if entry.on_bad is not None]
    if len(good_counts) < len(validations) or len(bad_counts) < len(validations):
        return None
    each = alpha * (1 - CASES_SHARE) / (2 * len(validations))
    on_good, on_bad = ([_share(one, each) for one in counts] for counts in (good_counts, bad_counts))
    labels = {
        "good_labels": min(one.total for one in good_counts),
        "bad_labels": min(one.total for one in bad_counts),
    }
    if alone and rule.replicates == "mean":
        return JudgeError(passes_good=on_good[0], passes_bad=on_bad[0], **labels)
    # Under `all` each repeat is one more chance to fail a good case, and under `any` to pass a bad one.
    to_fail, to_pass = (repeats if rule.replicates == name else 1 for name in ("all", "any"))
    least, likely = (max(0.0, 1 - to_fail * sum(1 - one[at] for one in on_good)) for at in (0, 1))
    usual, most = (min(1.0, to_pass * max(one[at] for one in on_bad)) for at in (1, 2))
    return JudgeError(passes_good=(least, likely, 1.0), passes_bad=(0.0, usual, most), **labels)


def as_people_would_say(judged: Estimate, error: JudgeError, paired: bool) -> Estimate:
    """The estimate with people's figures in the place of the judge's, which it keeps as `as_judged`."""
    convert = people_difference if paired else people_rate
    good, bad = _ends(error.passes_good), _ends(error.passes_bad)
    figures: dict[str, object] = {"estimate": None}
    if judged.estimate is not None and error.good_labels and error.bad_labels:
        (_, on_good, _), (_, on_bad, _) = error.passes_good, error.passes_bad
        if on_good > on_bad:
            value = (judged.estimate - (0 if paired else on_bad)) / (on_good - on_bad)
            figures["estimate"] = min(max(value, -1.0 if paired else 0.0), 1.0)
    if judged.lower is not None and judged.upper is not None:
        figures["lower"], figures["upper"] = convert((judged.lower, judged.upper), good, bad)
    noise = [tuple(convert((x, x), good, bad)[end] for x in pair) for end, pair in enumerate(judged.noise)]
    as_judged = judged.lower, judged.estimate, judged.upper
    return judged.replace(judge_error=error, as_judged=as_judged, noise=tuple(noise), **figures)


def advise_on_labels(rule: MetricRule, found: Estimate) -> str:
    """Whether more labels or more cases would settle a rule whose interval overlaps its limit."""
    error, (low, judged, high) = found.judge_error, found.as_judged or (None, None, None)
    if error is None or low is None or judged is None or high is None:
        return "more cases and more labels would both narrow the interval"
    if not error.bad_labels or not error.good_labels:
        absent = "good" if error.bad_labels else "bad"
        return (
            f"no labelled output is {absent}, so nothing shows what the judge makes of one; more cases would not "
            f"help, but more labels would, on a run with {absent} outputs"
        )
    if found.estimate is None:
        return "the labels do not show that the judge tells good from bad; improve it, since more cases would not help"
    if not interval_tests(rule, found.estimate, found.estimate)[0]:
        return "if results stay like these, neither more labels nor more cases would pass it"
    convert = people_difference if rule.compares else people_rate
    good, bad = error.passes_good, error.passes_bad
    all_labelled = convert((low, high), (good[1], good[1]), (bad[1], bad[1]))
    all_run = convert((judged, judged), _ends(good), _ends(bad))
    labels_do, cases_do = (interval_tests(rule, *bounds)[0] for bounds in (all_labelled, all_run))
    have = f"{error.good_labels:,} labelled outputs are good and {error.bad_labels:,} bad"
    if labels_do and cases_do:
        wider = "labels" if all_run[1] - all_run[0] > all_labelled[1] - all_labelled[0] else "cases"
        return f"more labels or more cases would settle it, and {wider} would narrow it most ({have})"
    if labels_do:
        return f"more labels would settle it, and more cases alone would not ({have})"
    if cases_do:
        return "more cases would settle it, and more labels alone would not"
    return f"it needs both more labels and more cases ({have})"


def _share(counts: VerdictCounts, alpha: float) -> tuple[float, float, float]:
    """The lower bound, the estimate and the upper bound of the share that the judge passed."""
    judged = counts.passed + counts.failed
    lower, upper = clopper_pearson(counts.passed, judged, counts.missing, alpha)
    return lower, counts.passed / judged if judged else 0.5, upper


def _ends(share: tuple[float, float, float]) -> Range:
    return share[0], share[2]
