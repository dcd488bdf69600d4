"""Reads what lm-evaluation-harness writes with `--log_samples`: a summary, and a file of samples for each task."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalpin.records.scores import OVERALL, CaseDetail
from evalpin.runners.protocol import Results
from evalpin.runners.readers.common import (
    Trial,
    by_replicate,
    expecting,
    finite,
    load_json,
    number_repeats,
    parse_json,
    read_text,
    unreadable,
)
from evalpin.runners.readers.evaluations import Grade, Spent, criterion_name, short_hash, trial

_SAMPLES_FILE = re.compile(r"samples_(.+)_\d{4}-\d\d-\d\dT[\d.-]+\.jsonl")
_RIGHT_OR_WRONG = re.compile(r"acc(_norm|_bytes|_mutual_info)?|exact_match|em|\w+_acc|pass(@|_at_)1")
"""The metrics that say of one sample whether it was answered correctly."""
_NO_NUMBER = "the metric gave no finite number"
_NO_LIKELIHOOD = "the model gave no usable log-likelihoods"
_ONLY_TOTALS = "its metrics exist only for the whole task"

Sample = list[dict[str, Any]]
"""The lines of one sample: one for each filter."""


def read(files: Sequence[Path]) -> Results:
    summaries = [file for file in files if file.suffix != ".jsonl"]
    if len(summaries) != 1:
        raise unreadable(files[0].name, "give one results_*.json of lm-eval, with its samples_*.jsonl files")
    summary = load_json(summaries[0])
    with expecting(summaries[0].name, "a result of lm-eval"):
        planned = {task: int(counts["effective"]) for task, counts in summary["n-samples"].items()}
        configs = {task: dict(summary["configs"][task]) for task in planned}
    trials: list[Trial] = []
    found: Counter[str] = Counter()
    gaps, totals_only = [], set()
    for file in (file for file in files if file.suffix == ".jsonl"):
        named = _SAMPLES_FILE.fullmatch(file.name)
        if not named or (task := named[1]) not in planned or task in found:
            raise unreadable(file.name, f"its name is not that of one task's samples in {summaries[0].name}")
        with expecting(file.name, "a file of lm-eval's samples"):
            samples = _samples(file)
            found[task] = len(samples)
            filters = {key.partition(",")[2] for key in summary["results"][task] if "," in key}
            if any(
                sorted(line.get("filter", "none") for line in each) != sorted(filters) for each in samples
            ):
                gaps.append(f"{file.name}: a sample does not have one line for each filter")
            metrics = _sample_metrics(samples, configs[task])
            totals_only |= {name for each in samples for name in each[0]["metrics"]} - set(metrics)
            trials += _trials(task, samples, metrics, _filter_order(configs[task]))
    counts = [
        f"lm-eval counted {count} samples of {task}, but {found[task]} were logged"
        + ("" if task in found else "; run it with --log_samples, and give the samples_*.jsonl files too")
        for task, count in planned.items()
        if found[task] != count
    ]
    rows, details = number_repeats(trials)
    notices = []
    if totals_only and any(row.excluded for row in rows):
        names = ", ".join(sorted(totals_only))
        notices.append(f"no sample has a value of its own for {names}; add a metric that has, such as acc")
    return Results(rows, details, summary, notices=notices, incomplete=next(iter(counts + gaps), None))


def originals(files: Sequence[Path]) -> dict[tuple[str, str], list[tuple[dict[str, Any], str]]]:
    """By case and variant, for each replicate: a line of its sample, and the name of the model."""
    summary = load_json(next(file for file in files if file.suffix != ".jsonl"))
    model = str(summary.get("model_name") or summary.get("model_source") or "")
    found: list[tuple[Trial, tuple[dict[str, Any], str]]] = []
    for file in files:
        if named := _SAMPLES_FILE.fullmatch(file.name):
            samples, config = _samples(file), summary["configs"][named[1]]
            trials = _trials(named[1], samples, _sample_metrics(samples, config), _filter_order(config))
            found += [(trial, (sample[0], model)) for trial, sample in zip(trials, samples, strict=True)]
    return by_replicate(found)


def _samples(file: Path) -> list[Sample]:
    samples: dict[int, Sample] = defaultdict(list)
    for number, text in enumerate(read_text(file).split("\n"), 1):
        if text.strip():
            line = parse_json(text, f"{file.name}:{number}")
            samples[line["doc_id"]].append(line)
    return list(samples.values())


def _filter_order(config: dict[str, Any]) -> list[str]:
    return [each["name"] for each in config.get("filter_list") or ()]


def _sample_metrics(samples: list[Sample], config: dict[str, Any]) -> list[str]:
    """The metrics whose value for a sample is a score. Others log what their aggregation needs.

    BLEU logs two texts, F1 a pair of labels, and perplexity a log-likelihood, which is a number but no perplexity.
    """
    aggregations = {str(each["metric"]): each.get("aggregation") for each in config.get("metric_list") or ()}
    is_score: dict[str, bool] = {}
    for line in (line for sample in samples for line in sample):
        for name in line["metrics"]:
            is_raw = (aggregations.get(name) or name) in ("perplexity", "bypass")
            is_score[name] = is_score.get(name) or (not is_raw and isinstance(line[name], int | float))
    return [name for name in is_score if is_score[name]]


def _trials(task: str, samples: list[Sample], metrics: list[str], filters: list[str]) -> Iterator[Trial]:
    for name, sample in zip(_names(samples), samples, strict=True):
        sample.sort(key=lambda line: filters.index(line["filter"]) if line.get("filter") in filters else 0)
        first = sample[0]
        grades = [
            _grade(line, metric, f",{line['filter']}" if len(sample) > 1 else "")
            for line in sample
            for metric in metrics
            if metric in line["metrics"]
        ]
        deciding = (grade for grade in grades if _RIGHT_OR_WRONG.fullmatch(grade.criterion.partition(",")[0]))
        if (verdict := next(deciding, None)) and verdict.score is None:
            grades.insert(0, verdict._replace(criterion=OVERALL))
        content = {"input": first["doc"], "expected": first["target"], "output": first["filtered_resps"]}
        answer = CaseDetail(f"{task}/{name}", **content)
        yield trial(answer, grades or [Grade(OVERALL, excluded=_ONLY_TOTALS)], {"task": task}, Spent())


def _grade(line: dict[str, Any], metric: str, suffix: str) -> Grade:
    value, criterion = line[metric], criterion_name(metric) + suffix
    number = float(value) if type(value) is bool else finite(value)
    if number is None:
        return Grade(criterion, error=_NO_NUMBER)
    if _lacks_likelihoods(line["filtered_resps"]):
        return Grade(criterion, error=_NO_LIKELIHOOD)
    if _RIGHT_OR_WRONG.fullmatch(metric):
        return Grade(criterion, passed=number >= 1)
    return Grade(criterion, score=number)


def _lacks_likelihoods(responses: list[Any]) -> bool:
    """Whether a choice was picked by its position alone, as after an overflow or from a server that gives only 0.

    The harness logs each choice as the texts of its log-likelihood and of a boolean.
    """
    if not all(isinstance(each, list) and each[1:] in (["True"], ["False"]) for each in responses):
        return False
    values = {str(likelihood) for likelihood, _ in responses}
    return "nan" in values or (len(responses) > 1 and (values <= {"0", "0.0", "-0.0"} or values == {"-inf"}))


def _names(samples: list[Sample]) -> list[str]:
    """Names each sample by its document's `id`, or else by its content. The harness's own ids are positions."""
    documents = [sample[0]["doc"] for sample in samples]
    ids = [document.get("id") for document in documents]
    uses = Counter(map(str, ids))
    return [
        str(given) if given is not None and uses[str(given)] == 1 else f"doc-{short_hash(document)}"
        for given, document in zip(ids, documents, strict=True)
    ]
