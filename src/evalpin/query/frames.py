"""A query's answer as a table of pandas, Polars or Arrow. None of them is a dependency."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Literal

from evalpin.engine.read.content import Content
from evalpin.engine.store import StoreReader
from evalpin.errors import UsageError
from evalpin.query.sql import relation_of

_PACKAGES = {"pandas": "pandas", "polars": "polars", "arrow": "pyarrow"}


def query_frame(
    store: StoreReader,
    sql: str,
    parameters: Mapping[str, Any] | None = None,
    *,
    library: Literal["pandas", "polars", "arrow"] = "pandas",
    content: Content = "all",
) -> Any:
    """Answers one SELECT as a `DataFrame` of pandas or Polars, or a `Table` of PyArrow, with its columns' types."""
    package = _PACKAGES[library]
    try:
        module = import_module(package)
    except ImportError:
        raise UsageError(f"this answer needs the package {package}: pip install {package}") from None
    with relation_of(store, sql, parameters, content) as (relation, _):
        # A sum of integers has 128 bits, which pandas would round to a float and Arrow would make a decimal.
        columns = [
            f"#{n}{'::BIGINT' if str(kind) == 'HUGEINT' else ''} AS {_quoted(name)}"
            for n, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True), 1)
        ]
        typed = relation.project(", ".join(columns))
        if library == "pandas":
            return typed.df()
        return module.DataFrame(typed) if library == "polars" else module.table(typed)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
