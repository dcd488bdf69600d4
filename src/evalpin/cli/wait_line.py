"""Says on standard error what a command is waiting for: a server, another try, a scheduler or a worker."""

import shutil
import sys
import threading
import time
from collections.abc import Callable

from evalpin.report.text import line as one_line

_REPEAT_SECONDS = 15


class WaitLine:
    """Redraws one line on a terminal. In a log it says each thing once, and again now and then while it lasts."""

    def __init__(self, log: Callable[[str], None] | None = None) -> None:
        """With `log`, that gets the text, and nothing is printed."""
        self._log = log
        self._said_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def __call__(self, awaited: str) -> None:
        text = f"waiting for {awaited}" if awaited else ""
        if sys.stderr.isatty() and not self._log:
            _write("\r\x1b[K" + one_line(text, shutil.get_terminal_size().columns - 1))
        elif awaited and self._is_due(awaited):
            if self._log:
                self._log(awaited)
            else:
                _write(one_line(text, 400) + "\n")

    def _is_due(self, awaited: str) -> bool:
        with self._lock:
            now = time.monotonic()
            if awaited in self._said_at and now < self._said_at[awaited] + _REPEAT_SECONDS:
                return False
            self._said_at[awaited] = now
            return True


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()
