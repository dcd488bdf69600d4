"""Finding the runs that belong with a run, and reading its evidence again."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evalpin.encoding import canonical
from evalpin.engine import plugins
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import StoreReader
from evalpin.records.run import EvidenceArtifact
from evalpin.runners.protocol import Results

Values = Mapping[str, Any]
"""What makes a cell of a matrix. It is empty for a workflow that has none."""


def producer_of(store: StoreReader, log: RunLog) -> RunLog:
    """The run that produced a run's evidence: the execution or import that it goes back to."""
    while source := log.run.source("evidence"):
        log = store.log(source)
    return log


def check_artifacts(store: StoreReader, log: RunLog) -> None:
    """Reads all of a run's evidence that is here, since reading checks it. Some may be expired or not pulled."""
    for digest in {artifact.object for artifact in log.artifacts if store.cas.has(artifact.object)}:
        store.cas.check(digest)


def read_again(store: StoreReader, native: Sequence[EvidenceArtifact], *, is_new: bool = False) -> Results:
    with lent_files(store, native) as files:
        return plugins.reader(native[0].format or "", is_new=is_new)(files)


@contextmanager
def lent_files(store: StoreReader, native: Sequence[EvidenceArtifact]) -> Iterator[list[Path]]:
    """A native result as files with their own names, which a reader needs."""
    store.require(artifact.object for artifact in native)
    with TemporaryDirectory(prefix="evalpin-") as folder:
        files = [Path(folder, str(n), Path(a.path or a.name).name) for n, a in enumerate(native)]
        for artifact, file in zip(native, files, strict=True):
            file.parent.mkdir()
            store.cas.lend(artifact.object, file)
        yield files


def counterparts(store: StoreReader, log: RunLog, cells: Sequence[Values]) -> list[RunLog | None]:
    """For each cell, the run of `log`'s matrix that has its values. Without two matrices it is `log` itself."""
    if not log.run.cell or not any(cells):
        return [log for _ in cells]
    by_values = {canonical(other.run.cell_values): other for other in matrix_runs(store, log)}
    return [by_values.get(canonical(values)) for values in cells]


def matrix_runs(store: StoreReader, log: RunLog) -> list[RunLog]:
    """The runs of `log`'s matrix. A replay or a new decision of one cell stands in for that cell."""
    if not (cell := log.run.cell):
        return [log]
    own = canonical(cell.values)
    return [log if canonical(other.run.cell_values) == own else other for other in store.logs(cell.runs)]
