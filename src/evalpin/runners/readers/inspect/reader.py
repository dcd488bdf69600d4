"""Reads Inspect's logs. A sample is a case, an epoch a replicate, a model a variant, a scorer a criterion."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evalpin.records.scores import OVERALL, CaseDetail
from evalpin.runners.protocol import Results
from evalpin.runners.readers.collisions import CaseInput, Experiment, distinct_ids, distinct_variants
from evalpin.runners.readers.common import Trial, by_replicate, expecting, finite, number_repeats
from evalpin.runners.readers.evaluations import (
    Grade,
    Spent,
    UsageTotals,
    amount,
    count,
    criterion_name,
    milliseconds,
    short_hash,
    text,
    total,
    trial,
    unchecked_notices,
    with_verdict,
)
from evalpin.runners.readers.inspect.log import WHAT, InspectLog, load, sample_reader
from evalpin.runners.readers.inspect.settings import judges, settings

CASE_ID_KEY = "evalpin_case_id"
"""Where in its metadata `frameworks/shims/inspect_main.py` names a sample that has no id."""

_VERDICTS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_SAMPLE_ERROR = "the sample ended with an error"
_UNSCORED = "the scorer gave no score"
_NO_VERDICT = "the scorer reports accuracy, but gave neither a verdict such as C or I nor a number up to 1"
_UNCHECKED = "no scorer gave the sample a score"

_Observation = tuple[bool | None, float | None]
"""A verdict and a score."""


def read(files: Sequence[Path]) -> Results:
    logs = [load(file) for file in files]
    with expecting(", ".join(log.file for log in logs), WHAT):
        usage = UsageTotals()
        tasks = _tasks(logs, usage)
        rows, details = number_repeats(trial for task in tasks for trial, _ in task.trials())
        gaps = [f"{log.file}: {gap}" for log in logs for gap in _gaps(log)]
        notices = [notice for task in tasks for notice in task.notices()]
        notices += unchecked_notices(rows, _UNCHECKED, "give the task a scorer that scores every sample")
        if all(row.passed is None for row in rows) and any(row.score is not None for row in rows):
            notices.append("no scorer gave a verdict such as C or I, so only a policy can fail these scores")
        return Results(
            rows,
            details,
            native=logs[0].header if len(logs) == 1 else [log.header for log in logs],
            extracts=usage.extracts([trace for task in tasks for trace in task.traces]),
            notices=list(dict.fromkeys(notices)),
            incomplete=gaps[0] if gaps else None,
        )


def originals(files: Sequence[Path]) -> dict[tuple[str, str], list[Callable[[], Any]]]:
    """By case and variant, for each replicate: a function that gives the whole sample."""
    tasks = _tasks([load(file) for file in files], UsageTotals())
    return by_replicate(
        (trial, partial(whole_sample, sample))
        for task, whole_sample in zip(tasks, map(sample_reader, files), strict=True)
        for trial, sample in task.trials()
    )


def _tasks(logs: list[InspectLog], usage: UsageTotals) -> list["_Task"]:
    several_models = len({log.header["eval"]["model"] for log in logs}) > 1
    models = [str(log.header["eval"]["model"]) if several_models else "" for log in logs]
    case_ids = _case_ids(logs, models)
    variants = distinct_variants(list(map(Experiment, models, map(settings, logs), case_ids)))
    return [_Task(*task, usage) for task in zip(logs, case_ids, variants, strict=True)]


def _case_ids(logs: list[InspectLog], models: list[str]) -> list[list[str]]:
    """For each log, the id of each sample. Tasks of one name may have different datasets."""
    prefixes = task_prefixes(
        [(log.header["eval"]["task"], log.header["eval"].get("task_args")) for log in logs]
    )
    cases = [
        CaseInput(
            prefix + str((sample.get("metadata") or {}).get(CASE_ID_KEY, sample["id"])), model, _given(sample)
        )
        for log, prefix, model in zip(logs, prefixes, models, strict=True)
        for sample in log.samples
    ]
    ids = iter(distinct_ids(cases) if len(logs) > 1 else (case.case_id for case in cases))
    return [[next(ids) for _ in log.samples] for log in logs]


def _given(sample: dict[str, Any]) -> Any:
    """The input and the target. Choices stand in for the target, whose letter moves when they are shuffled."""
    choices = sample.get("choices")
    return [_asked(sample), sorted(choices) if choices else sample.get("target")]


def _asked(sample: dict[str, Any]) -> Any:
    asked = sample.get("input")
    if isinstance(asked, list):
        return [{"role": message["role"], "content": message["content"]} for message in asked]
    return asked


def task_prefixes(names_and_arguments: Sequence[tuple[str, Any]]) -> list[str]:
    """What goes before each task's sample ids, which are unique only within one task and its arguments."""
    tasks = [(name, short_hash(arguments)) for name, arguments in names_and_arguments]
    if len(set(tasks)) == 1:
        return [""] * len(tasks)
    names = [name for name, _ in set(tasks)]
    return [f"{name}/" if names.count(name) == 1 else f"{name} [{args}]/" for name, args in tasks]


class _Task:
    """Turns the samples of one log into trials."""

    def __init__(self, log: InspectLog, case_ids: list[str], variant: str, usage: UsageTotals) -> None:
        self.log, self.case_ids, self.variant, self.usage = log, case_ids, variant, usage
        self.spec = log.header["eval"]
        self.judges = judges(log)
        self.has_cached = any(map(_is_cached, log.samples))
        self.right_or_wrong = {s["name"] for s in self.spec.get("scorers") or () if _reports_accuracy(s)}
        self.converts_values = {s["name"] for s in self.spec.get("scorers") or () if _converts_values(s)}
        self.criteria: dict[str, dict[str, None]] = defaultdict(dict)
        """The criteria that each scorer was seen to give."""
        self.unread: dict[str, None] = {}
        self.traces: list[Any] = []

    def trials(self) -> Iterator[tuple[Trial, dict[str, Any]]]:
        """Yields each trial with its sample."""
        # Errors come last: by then it is known which criteria they lack.
        named = zip(self.case_ids, self.log.samples, strict=True)
        for case_id, sample in sorted(named, key=lambda pair: bool(pair[1].get("error"))):
            yield self._trial(case_id, sample), sample

    def notices(self) -> Iterator[str]:
        for name in self.unread:
            yield f"the score {name!r} is a list or a label, so it is kept only in the native result"
        ids = self.spec["dataset"].get("sample_ids") or []
        named = any(CASE_ID_KEY in (sample.get("metadata") or ()) for sample in self.log.samples[:1])
        if len(ids) > 1 and ids == list(range(1, len(ids) + 1)) and not named:
            yield (
                f"the samples of {self.spec['task']} are numbered 1, 2, ...; if those are positions, "
                "give each an id, or a reordered dataset will pair the wrong cases"
            )

    def _trial(self, case_id: str, sample: dict[str, Any]) -> Trial:
        metadata = dict(sample.get("metadata") or ())
        metadata.pop(CASE_ID_KEY, None)
        answer = _answer(case_id, self.variant, sample)
        if sample.get("error"):
            grades = [Grade(OVERALL, error=_SAMPLE_ERROR), *self._lost()]
        else:
            grades = with_verdict(list(self._scored(sample.get("scores") or {}, answer)))
        if spans := _spans(sample.get("events") or ()):
            self.traces.append(
                {"case_id": answer.case_id, "variant": self.variant, "epoch": sample["epoch"], "spans": spans}
            )
        retried = bool(sample.get("retries") or sample.get("error_retries"))
        grades = grades or [Grade(OVERALL, error=_UNCHECKED)]
        return trial(answer, grades, metadata, self._spent(sample), flaky=retried)

    def _scored(self, scores: dict[str, Any], answer: CaseDetail) -> Iterator[Grade]:
        for scorer, score in scores.items():
            value, explanation = score["value"], score.get("explanation")
            parts = {f"{scorer}.{k}": v for k, v in value.items()} if type(value) is dict else {scorer: value}
            for name, part in parts.items():
                observation = _observation(part, scorer in self.right_or_wrong)
                error: str | None
                if self._lacks_its_verdict(scorer, part, observation):
                    observation, error = (None, None), _NO_VERDICT
                elif observation is None:
                    self.unread[name] = None
                    continue
                else:
                    error = _UNSCORED if observation[1] is None else None
                self.criteria[scorer][name] = None
                reason = None if explanation == answer.output else explanation
                yield Grade(criterion_name(name), *observation, error, reason, self._judge(scorer))

    def _lacks_its_verdict(self, scorer: str, value: Any, observation: _Observation | None) -> bool:
        """Whether a scorer of accuracy gave a word that Inspect counts as 0, or a grade such as 2 of 5."""
        if scorer not in self.right_or_wrong or scorer in self.converts_values:
            return False
        return isinstance(value, str) if observation is None else (observation[1] or 0) > 1

    def _lost(self) -> Iterator[Grade]:
        declared = [str(scorer["name"]) for scorer in self.spec.get("scorers") or ()]
        for scorer in dict.fromkeys([*declared, *self.criteria]):
            for name in self.criteria.get(scorer) or [scorer]:
                if name not in self.unread:
                    yield Grade(criterion_name(name), error=_SAMPLE_ERROR, judge=self._judge(scorer))

    def _judge(self, scorer: str) -> tuple[str, str] | None:
        return (scorer, self.judges[scorer]) if scorer in self.judges else None

    def _spent(self, sample: dict[str, Any]) -> Spent:
        by_model = []
        for model, used in (sample.get("model_usage") or {}).items():
            spent = spent_in(used)
            self.usage.add(model, None, spent)
            by_model.append(spent)
        # A sample whose transcript was not read may have used the cache if any other did.
        if _is_cached(sample) or (self.has_cached and not sample.get("events")):
            return Spent()  # Inspect records no usage for a cached call either
        totals = Spent(*map(total, zip(*by_model, strict=True)))
        return totals._replace(latency_ms=milliseconds(sample.get("working_time")))


def spent_in(usage: dict[str, Any]) -> Spent:
    """The tokens and the cost in one of Inspect's `ModelUsage` records. A provider's cache counts as input."""
    given, gave = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
    cached = sum(count(usage.get(f"input_tokens_cache_{use}")) or 0 for use in ("read", "write"))
    if given is not None:
        # Older versions of Inspect left cached tokens in some providers' input. The total gives that away.
        is_counted = cached <= given and 0 < (count(usage.get("total_tokens")) or 0) < given + cached + (
            gave or 0
        )
        given = given if is_counted else count(given + cached)
    # A provider that counts nothing leaves zeros, and those would be priced at zero.
    return Spent(None, given, gave, amount(usage.get("total_cost"))) if given or gave else Spent()


def _is_cached(sample: dict[str, Any]) -> bool:
    return any(event.get("cache") == "read" for event in sample.get("events") or ())


def _reports_accuracy(scorer: dict[str, Any]) -> bool:
    """Whether a scorer reports accuracy, so that its 1 and 0 mean correct and incorrect."""
    metrics = scorer.get("metrics")
    return isinstance(metrics, list) and any(each.get("name") == "inspect_ai/accuracy" for each in metrics)


def _converts_values(scorer: dict[str, Any]) -> bool:
    """Whether a scorer's metrics have their own way to make numbers of its values, which the log does not hold."""
    metrics = scorer.get("metrics")
    return isinstance(metrics, list) and any("to_float" in (each.get("options") or ()) for each in metrics)


def _observation(value: Any, right_or_wrong: bool) -> _Observation | None:
    """Reads a value as a verdict and a score, both None if it is unscored. A list or a label gives None."""
    if isinstance(value, bool):
        return value, float(value)
    if isinstance(value, str):
        if (score := _VERDICTS.get(value, _WORDS.get(value.lower()))) is not None:
            return score == 1, score
        try:
            value = float(value)
        except ValueError:
            return None
    if isinstance(value, list):
        return None
    score = finite(value)
    return (score >= 1 if right_or_wrong and score is not None else None), score


def _answer(case_id: str, variant: str, sample: dict[str, Any]) -> CaseDetail:
    error, output = sample.get("error"), (sample.get("output") or {}).get("completion")
    for score in (sample.get("scores") or {}).values():  # all that a summary has of the output
        output = output or score.get("answer")
    message = text(error["message"] if isinstance(error, dict) else error)
    return CaseDetail(case_id, variant, 0, None, message, _asked(sample), sample.get("target"), output)


def _spans(events: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    spans: dict[str, dict[str, Any]] = {}
    for event in events:
        if event["event"] == "span_begin":
            spans[event["id"]] = {key: event.get(key) for key in ("id", "parent_id", "type", "name")}
            spans[event["id"]]["start"] = event["timestamp"]
        elif event["event"] == "span_end" and event["id"] in spans:
            spans[event["id"]]["end"] = event["timestamp"]
    return list(spans.values())


def _gaps(log: InspectLog) -> Iterator[str]:
    """The reasons to think that samples are absent. Inspect exits 0 in each of these cases."""
    header, spec = log.header, log.header["eval"]
    ids, epochs = spec["dataset"].get("sample_ids"), spec["config"].get("epochs") or 1
    planned = (header.get("results") or {}).get("total_samples") or len(ids or ()) * epochs
    progress = f"{len(log.samples)} of {planned} samples"
    if "status" not in header:
        yield f"Inspect was stopped before it finished the log, after {progress}"
    elif header["status"] != "success":
        cause = (header.get("error") or {}).get("message")
        detail = f": {cause!s:.300}" if cause else ""
        yield f"the task ended as {header['status']!r} after {progress}{detail}"
    if header.get("invalidated"):
        yield "some of its samples were marked as invalid"
    present = {(str(sample["id"]), sample["epoch"]) for sample in log.samples}
    if len(present) < planned or not present.issuperset((str(each), 1) for each in ids or ()):
        yield f"it holds only {progress} that were planned"
