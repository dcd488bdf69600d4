"""Keeps the last two gate inputs decoded: one command reads a run's rows, and its baseline's, several times."""

from collections.abc import Callable

from evalpin.records.digest import Digest, digest_of
from evalpin.records.scores import GateInput


class RecentGateInputs:
    """It holds them by digest, so that their bytes can be freed. Do not change what it returns."""

    def __init__(self) -> None:
        self._recent: dict[Digest, GateInput] = {}
        """The newest comes last. The dictionary is replaced and never changed, so threads need no lock."""

    def __contains__(self, digest: Digest) -> bool:
        return digest in self._recent

    def get(self, digest: Digest, read: Callable[[], bytes]) -> GateInput:
        found = self._recent.get(digest) or GateInput.decode(read())
        others = [entry for entry in self._recent.items() if entry[0] != digest]
        self._recent = dict([*others[-1:], (digest, found)])
        return found

    def decode(self, data: bytes) -> GateInput:
        return self.get(digest_of(data), lambda: data)

    def clear(self) -> None:
        self._recent = {}
