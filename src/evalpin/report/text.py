"""Users' text, made safe for a terminal, a CI log or a page."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

MAX_TEXT = 4000
"""The characters of any one id, input, output or message in a page or an XML file."""

_HIDDEN = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
"""Control and direction characters, and those that UTF-8 or XML cannot carry."""
_INVISIBLE = re.compile(f"[{_HIDDEN}]")
_UNSAFE = re.compile(rf"[{_HIDDEN}\t\n]|(?<=##)\[|^(\s*:):")
"""Those characters, line breaks, and the marks `##[` and `::`, which make a line a command to a CI runner."""


def line(value: object, width: int | None = None) -> str:
    """Returns a value as one line, cut to `width`, with all that a terminal or CI would obey escaped."""
    text = str(value) if width is None else str(value)[: width + 1]
    text = _UNSAFE.sub(_escape, text)
    return text if width is None or len(text) <= width else text[: width - 1] + "…"


def _escape(match: re.Match[str]) -> str:
    if match.lastindex:
        return match[1] + "\\:"
    return "\\[" if match[0] == "[" else match[0].encode("unicode_escape").decode()


def block(text: str) -> str:
    """Escapes text as `line` does, but keeps its line breaks."""
    return "\n".join(map(line, text.split("\n")))


def visible(text: str, limit: int = MAX_TEXT) -> str:
    """Cuts text for a page or an XML file, and escapes invisible characters. Line breaks and tabs stay."""
    rest = f"… ({len(text) - limit:,} more characters)" if len(text) > limit else ""
    text = text[:limit].replace("\r\n", "\n")
    return _INVISIBLE.sub(_escape, text) + rest


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def cell_name(values: Mapping[str, Any]) -> str:
    shown = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
    return line(" ".join(f"{key.partition('.')[2] or key}={value}" for key, value in shown.items()))


def table(header: Sequence[str] | None, rows: Iterable[Sequence[object]], indent: str = "") -> Iterator[str]:
    """Yields rows with aligned columns. Columns that the terminal has no room for go on further lines.

    Nothing is cut, so a digest can always be copied.
    """
    lines = [[line(cell) for cell in row] for row in ([header] if header else []) + list(rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    room = shutil.get_terminal_size((sys.maxsize, 0)).columns
    for cells in lines:
        text = indent
        for cell, width in zip(cells, widths, strict=True):
            needed = len(cell) if width > room // 2 else width
            if text.strip() and cell and len(text) + needed > room:
                yield line(text.rstrip())
                text = indent + "  "
            text += cell.ljust(width) + "  "
        yield line(text.rstrip())


def wrapped(start: str, text: str, indent: str) -> str:
    """Wraps text, and escapes each line again, since a break may put users' text at the start of a line."""
    lines = textwrap.wrap(
        text,
        width(),
        initial_indent=start,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(map(line, lines or [start]))


def width() -> int:
    """The columns that a line in the terminal may take."""
    return max(40, shutil.get_terminal_size((160, 0)).columns - 1)
