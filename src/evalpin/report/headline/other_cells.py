"""What got worse in the other cells of a run's matrix, so that no cell's report hides another's fall."""

from pathlib import Path
from typing import NamedTuple

from evalpin.engine.read.view import Run
from evalpin.engine.store import StoreReader
from evalpin.errors import EvalpinError
from evalpin.report.headline.lead import moved, overlooked, setbacks
from evalpin.report.headline.unscored import unscored
from evalpin.report.run_report import RunReport, gravest_first
from evalpin.report.text import cell_name


class CellSetbacks(NamedTuple):
    name: str
    phrases: list[str]
    deserves_a_look: bool


_latest: dict[tuple[Path, str, int], CellSetbacks] = {}
"""The cells of the last matrix. The page of each of them tells of all the others."""


def in_other_cells(report: RunReport) -> list[CellSetbacks]:
    """The other cells in which something got worse, those that deserve a look first."""
    store = report.store
    cells = {
        (store.root, cell.run_id, len(cell.log.events)): cell
        for cell in gravest_first(report.cells)
        if cell.log.succeeded and cell.log.run.source("baseline")
    }
    known = {key: found for key, found in _latest.copy().items() if key in cells}
    others = []
    for key, cell in cells.items():
        if cell.run_id != report.run.run_id:
            found, is_whole = (known[key], True) if key in known else _of_cell(store, cell)
            others.append(found)
            if is_whole:
                known[key] = found
    if known:
        _latest.clear()
        _latest.update(known)
    return sorted((one for one in others if one.phrases), key=lambda one: not one.deserves_a_look)


def _of_cell(store: StoreReader, cell: Run) -> tuple[CellSetbacks, bool]:
    """Returns a cell's setbacks, and whether the store had all their evidence."""
    name = cell_name(cell.log.run.cell_values)
    try:
        report = RunReport(store, cell, "none")
        phrases = [
            *map(moved, setbacks(report)),
            *(one.phrase for one in unscored(report)),
            *(rise.phrase for rise in report.rises),
        ]
        found = CellSetbacks(name, phrases, not cell.allowed or bool(overlooked(report)))
    except EvalpinError:
        return CellSetbacks(name, ["its baseline cannot be read here"], deserves_a_look=False), False
    return found, not any(side.gaps for side in (report.candidate, report.baseline) if side)
