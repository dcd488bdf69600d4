"""The result of resolving: a workflow, or a matrix of them, with the settings that no digest covers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from evalpin.engine.workflow import Workflow
from evalpin.records.digest import Digest
from evalpin.records.workflow import Matrix, MatrixCell


@dataclass(frozen=True)
class Resolution:
    """What a workflow file stands for: one workflow, or one for each cell of its matrix."""

    _public = ("digest", "name", "file", "notices", "to_json")

    cells: Sequence[tuple[Mapping[str, Any], Workflow]]
    """Each workflow with its matrix values. Without a matrix there is one, with no values."""
    project: Path
    """The folder that the pinned paths start at: that of the workflow file, or its `root`."""
    file: Path | None = None
    name: str | None = None
    shards: int = 1
    projection: bool = True
    remote: str | None = None
    sources: Sequence[str] = ()
    """The project's files that went into it, pinned or parsed."""
    ignored: Sequence[str] = ()
    """The files beyond those that git ignores, and that were pinned because the code needs them."""
    notices: Sequence[str] = ()
    commit: str | None = None
    """The commit that the subject was taken from, if it is not the working tree's."""

    @cached_property
    def matrix(self) -> Matrix | None:
        cells = [
            MatrixCell(values=dict(values), workflow=flow.digest) for values, flow in self.cells if values
        ]
        return Matrix(cells=tuple(sorted(cells, key=lambda cell: cell.workflow))) if cells else None

    @property
    def digest(self) -> Digest:
        """What `--expect` takes: the workflow's digest, or the matrix's."""
        return matrix.digest() if (matrix := self.matrix) else self.cells[0][1].digest

    def to_json(self) -> dict[str, Any]:
        cells = []
        for values, workflow in self.cells:
            parts = workflow.parts
            cell = {
                "workflow": workflow.digest,
                "execution": parts.execution.digest(),
                "parts": parts.to_json(),
            }
            cells.append({**cell, "values": values} if values else cell)
        return {"workflow": self.digest, "cells": cells} if self.matrix else cells[0]
