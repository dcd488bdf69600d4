"""Runs a user's one SELECT on a connection that can read the views and nothing else."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb

from evalpin.encoding import storable
from evalpin.engine.read.content import Content
from evalpin.engine.store import StoreReader
from evalpin.errors import UsageError, writing
from evalpin.query.content import COLUMNS, content_files
from evalpin.query.tables import WITHOUT_MESSAGES, Tables
from evalpin.query.views import ARTIFACTS_OF_VIEW, VIEWS

_CLOSED: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "temp_directory": "",  # a spill folder would be open to the query
}


class QueryResult(NamedTuple):
    """The answer to a SQL query."""

    columns: list[str]
    rows: list[tuple[Any, ...]]


def run_query(
    store: StoreReader, sql: str, parameters: Mapping[str, Any] | None = None, *, content: Content = "all"
) -> QueryResult:
    """Answers one SELECT over the views. `parameters` fill the places written as `$name`.

    `content` says how much raw content the views hold: `all`, what a suite's `egress` allows, or `none`.
    """
    with relation_of(store, sql, parameters, content) as (relation, _):
        # Python can take a zoned time from DuckDB only with pytz.
        casts = [
            f"#{n}::VARCHAR" if "TIME ZONE" in str(kind) else f"#{n}"
            for n, kind in enumerate(relation.types, 1)
        ]
        plain = relation.project(", ".join(casts)) if any("::" in cast for cast in casts) else relation
        return QueryResult(relation.columns, plain.fetchall())


def write_parquet(
    store: StoreReader,
    sql: str,
    parameters: Mapping[str, Any],
    file: str | os.PathLike[str],
    content: Content,
) -> int:
    """Writes the answer with its SQL types, and returns the number of rows."""
    with relation_of(store, sql, parameters, content) as (relation, draft):
        relation.write_parquet(str(draft))
        (count,) = duckdb.read_parquet(str(draft)).count("*").fetchall()[0]
        with writing(file):
            shutil.copyfile(draft, file)
    return int(count)


@contextmanager
def relation_of(
    store: StoreReader, sql: str, parameters: Mapping[str, Any] | None, content: Content
) -> Iterator[tuple[duckdb.DuckDBPyRelation, Path]]:
    """Gives the query as a relation, and the one path that its connection may write."""
    with TemporaryDirectory(prefix="evalpin-") as scratch, duckdb.connect(config=_CLOSED) as connection:
        output = Path(scratch, "answer.parquet")
        try:
            statements = connection.extract_statements(sql := storable(sql))
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise UsageError("`query` takes exactly one SELECT statement")
            files = _create_views(connection, Tables(store, Path(scratch)), sql, content)
            connection.execute(
                f"""SET allowed_paths = {_literal([*files, output])}; SET python_enable_replacements = false;
                    SET enable_external_access = false; SET lock_configuration = true"""
            )
            named = statements[0].named_parameters
            used = {name: value for name, value in (parameters or {}).items() if name in named}
            yield connection.sql(sql, params=used or None), output
        except duckdb.Error as error:
            raise UsageError(f"{error}{_advice(error, store)}") from None


def _create_views(
    connection: duckdb.DuckDBPyConnection, tables: Tables, sql: str, content: Content
) -> list[Path]:
    """Creates the views that the query mentions, or all if it mentions none. Returns their files."""
    names = [name for name in VIEWS if re.search(rf"\b{name}\b", sql, re.IGNORECASE)] or list(VIEWS)
    sources = {"events" if content == "all" else "whole_events": tables.events()}
    for kind in {kind for name in names for kind in ARTIFACTS_OF_VIEW.get(name, ())}:
        sources[kind] = content_files(tables, kind, content) if kind in COLUMNS else tables.rows(kind)
    connection.execute("SET parquet_metadata_cache = true; CREATE SCHEMA files")
    for name, files in sources.items():
        connection.execute(
            f"CREATE VIEW files.{name} AS FROM read_parquet({_literal(files)}, hive_partitioning = false)"
        )
    if content != "all":
        connection.execute(f"CREATE VIEW files.events AS {WITHOUT_MESSAGES}")
    for name in names:
        connection.execute(f"CREATE VIEW {name} AS {VIEWS[name]}")
    return [file for files in sources.values() for file in files]


def _literal(paths: list[Path]) -> str:
    """Paths as an SQL list of strings."""
    escaped = (str(path).replace("'", "''") for path in paths)
    return "[" + ", ".join(f"'{path}'" for path in escaped) + "]"


def _advice(error: duckdb.Error, store: StoreReader) -> str:
    if isinstance(error, duckdb.CatalogException):
        return f"\nThe views are: {', '.join(VIEWS)}."
    if str(store.cache) in str(error) and not isinstance(error, duckdb.PermissionException):
        return f"\nIf a cached file is damaged, delete {store.cache}; it is rebuilt."
    return ""
