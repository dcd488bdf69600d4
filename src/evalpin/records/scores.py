"""Score rows, and the gate input that holds them: all that a decision reads of a run's results."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import BytesIO
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar, get_args

from msgspec import NODEFAULT, Meta, defstruct, json
from msgspec.structs import astuple
from pydantic import Field

from evalpin.encoding import LINE_ENCODER, MAX_INTEGER, portable
from evalpin.encoding import encode_lines as encode_lines  # plugins import it from here
from evalpin.errors import StoreError
from evalpin.records.base import Model, Record
from evalpin.records.sampling import Sampling

OVERALL = "passed"
"""The criterion of a framework's overall verdict on a case."""

TargetType = Literal["span", "trace", "session", "workflow_run", "framework_attempt"]
Outcome = Literal["passed", "failed", "scored", "missing", "excluded"]

RowKey = tuple[str, str, str, int]

Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Amount = Annotated[float, Meta(ge=0, le=MAX_INTEGER)]
Count = Annotated[int, Meta(ge=0, le=MAX_INTEGER)]


class ScoreRow(NamedTuple):
    """One observation. It is a tuple, not a model, because a run may have a million of them.

    A row holds no prompts or outputs: it stays when those are withheld or removed.
    The check of incoming rows, the scores format and the SQL view all follow these annotations.
    """

    case_id: str
    criterion: str
    variant: str = ""
    replicate: Count = 0
    passed: bool | None = None
    score: Finite | None = None
    score_min: Finite | None = None
    score_max: Finite | None = None
    label: bool | None = None
    """The true class. With it, `score` ranks the cases and needs no range."""
    error: str | None = None
    excluded: str | None = None
    flaky: bool = False
    """Whether the framework retried the case before it passed."""
    group_id: str | None = None
    metadata: Mapping[str, Any] | None = None
    slices: Mapping[str, str] | None = None
    """The case's value in slices other than `metadata.<key>`."""
    latency_ms: Amount | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost_usd: Amount | None = None
    agent_steps: Count | None = None
    agent_tool_calls: Count | None = None
    judge: str | None = None
    """Set where a model or custom code judged the case. Policies may demand that it was validated."""
    judge_version: str | None = None
    target_type: TargetType = "framework_attempt"
    target_id: str | None = None
    """The span, trace or session that was scored. None stands for the attempt or run that made the row."""
    not_applicable: bool = False
    """True if an `excluded` case ran but this criterion does not apply to it, and False if it was skipped."""
    rests_on: Sequence[str] | None = None
    """The judged criteria of the same case and replicate that went into this row's overall verdict."""

    @property
    def key(self) -> RowKey:
        return self.case_id, self.criterion, self.variant, self.replicate

    @property
    def case_key(self) -> tuple[str, str, str]:
        """The case id, criterion and variant, which the repeats of a case share."""
        return self.case_id, self.criterion, self.variant

    @property
    def outcome(self) -> Outcome:
        if self.excluded is not None:
            return "excluded"
        if self.error is not None or (self.passed is None and self.score is None):
            return "missing"
        if self.passed is None:
            return "scored"
        return "passed" if self.passed else "failed"


row_key = itemgetter(slice(4))
"""Gives `ScoreRow.key` without a call into Python, for sorting or counting a million rows."""


def repeated_keys(rows: Iterable[ScoreRow]) -> set[RowKey]:
    """The keys that several of these rows have. It makes no key for the others, which would take much memory."""
    case_ids = defaultdict(list)
    for row in rows:
        case_ids[row.criterion, row.variant, row.replicate].append(row.case_id)
    repeated: set[RowKey] = set()
    for rest_of_key, names in case_ids.items():
        if len(set(names)) < len(names):
            repeated.update((name, *rest_of_key) for name, uses in Counter(names).items() if uses > 1)
    return repeated


_ROWS_IN_A_CHUNK = 4096

COLUMN_TYPES: Mapping[str, Any] = {
    name: get_args(annotation)[0] if NoneType in get_args(annotation) else annotation
    for name, annotation in ScoreRow.__annotations__.items()
}
"""The type of each field of a row where it has a value."""


class CaseDetail(NamedTuple):
    """What a person reads about a case. It is raw content, so it is kept apart from the gate input."""

    case_id: str
    variant: str = ""
    replicate: int = 0
    criterion: str | None = None
    """Set where `message` explains one criterion, as a judge's rationale does."""
    message: str | None = None
    input: Any = None
    expected: Any = None
    output: Any = None


Row = TypeVar("Row", ScoreRow, CaseDetail)


class Criterion(Model):
    """A criterion that is known before any case runs."""

    id: str
    kind: Literal["rate", "mean", "ranking"]
    score_min: float | None = None
    score_max: float | None = None
    on_execution_error: Literal["missing", "fail"] = "missing"


Measure = Literal[
    "latency_ms", "input_tokens", "output_tokens", "cost_usd", "agent_steps", "agent_tool_calls"
]


class QuantileMetric(Model):
    """A metric that is a quantile of a measured value, such as the latency."""

    type: Literal["quantile"]
    id: str = Field(min_length=1)
    source: Measure
    quantile: float = Field(gt=0, lt=1)


class MeanMetric(Model):
    """A metric that is the mean of a measured value, such as the cost of a case."""

    type: Literal["mean"]
    id: str = Field(min_length=1)
    source: Measure
    at_most: float | None = Field(default=None, gt=0, le=MAX_INTEGER)
    """The most that one case can take. No interval can bound a mean without it."""


class RankingMetric(Model):
    """A metric of how well a criterion's scores rank the cases."""

    type: Literal["ranking"]
    id: str = Field(min_length=1)
    criterion: str
    statistic: Literal["roc_auc", "average_precision"]


class Outline(Model):
    """What a suite declares about its results. Most frameworks declare nothing, and leave it empty."""

    criteria: tuple[Criterion, ...] = ()
    metrics: tuple[QuantileMetric | MeanMetric | RankingMetric, ...] = ()
    slices: tuple[str, ...] | None = None
    """The slices that rules may use. None allows any `metadata.<key>`."""
    min_slice_support: int | None = None
    egress: tuple[str, ...] | None = None
    """The raw content that may leave the machine. None sets no limit."""


class GateHeader(Record):
    """The first line of a gate input."""

    outline: Outline = Field(default_factory=Outline)
    native: dict[str, Any] = Field(default={})
    """The values of the native result that field rules read, by dotted path."""
    sampling: Sampling | None = None
    """How the cases were taken, under a policy with several looks."""


class GateInput(NamedTuple):
    """Stored as JSON Lines: the header, then the rows in the order of their keys, with defaults left out."""

    header: GateHeader
    rows: list[ScoreRow]

    def encode(self) -> bytes:
        return b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes]:
        """The stored form, piece by piece."""
        yield encode_lines([self.header.to_json()])
        rows = list(self.rows)
        # Stable sorts, from the last field of the key to the first, need no tuple for each row.
        for field in ("replicate", "variant", "criterion", "case_id"):
            rows.sort(key=attrgetter(field))
        for start in range(0, len(rows), _ROWS_IN_A_CHUNK):
            yield _encode_rows(rows[start : start + _ROWS_IN_A_CHUNK])

    @classmethod
    def decode(cls, data: bytes) -> Self:
        lines = BytesIO(data)
        try:
            return cls(GateHeader.from_json(json.decode(lines.readline())), _decode_rows(ScoreRow, lines))
        except (ValueError, TypeError, RecursionError) as error:
            raise StoreError(f"a stored gate input is not valid: {error}") from None


def encode_details(details: Iterable[CaseDetail]) -> bytes:
    return LINE_ENCODER.encode_lines(_STRUCTS[CaseDetail](*map(portable, detail)) for detail in details)


def decode_details(data: bytes) -> list[CaseDetail]:
    try:
        return _decode_rows(CaseDetail, BytesIO(data))
    except (ValueError, TypeError, RecursionError) as error:
        raise StoreError(f"the stored details of a case are not valid: {error}") from None


def _struct(kind: type[Row]) -> Any:
    """Makes a class with the same fields, which msgspec reads and writes as a JSON object without defaults."""
    fields = [(name, Any, kind._field_defaults.get(name, NODEFAULT)) for name in kind._fields]
    return defstruct(kind.__name__, fields, omit_defaults=True, forbid_unknown_fields=True, gc=False)


_STRUCTS = {ScoreRow: _struct(ScoreRow), CaseDetail: _struct(CaseDetail)}


def _decode_rows(kind: type[Row], lines: Iterable[bytes]) -> list[Row]:
    decode = json.Decoder(_STRUCTS[kind]).decode
    names: dict[str, str] = {}
    rows = []
    for struct in map(decode, filter(bytes.strip, lines)):
        # Rows share one copy of each criterion's and each variant's name.
        struct.criterion = names.setdefault(struct.criterion, struct.criterion)
        struct.variant = names.setdefault(struct.variant, struct.variant)
        rows.append(kind._make(astuple(struct)))
    return rows


def _encode_rows(rows: Sequence[ScoreRow]) -> bytes:
    """Encodes validated rows, in which only the metadata can hold data of any type.

    Passing every field through `portable` would add over 4 s to an import of 100,000 promptfoo cases.
    """
    try:
        return LINE_ENCODER.encode_lines(map(_row_struct, rows))
    except (ValueError, TypeError):  # such as a lone surrogate in a case's id
        return LINE_ENCODER.encode_lines(_row_struct(map(portable, row)) for row in rows)


def _row_struct(fields: Iterable[Any]) -> Any:
    struct = _STRUCTS[ScoreRow](*fields)
    if struct.metadata:
        struct.metadata = portable(struct.metadata)
    struct.target_type = sys.intern(struct.target_type)  # msgspec knows a default by its identity
    return struct
