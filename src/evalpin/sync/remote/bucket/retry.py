"""Which failures of a request to S3 are tried again, for how long, and how they are put into words."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from botocore import exceptions
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from evalpin import waits

T = TypeVar("T")

RETRY_SECONDS = 60.0
"""How long after its first failure a request is tried again."""
_UNREACHED_SECONDS = 2.0
"""The same for a server that has never answered: its address is more likely wrong than it is away."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 10.0
_PASSING_CODES = {"RequestTimeout", "IncompleteBody", "InternalError", "SlowDown"}
_PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}
"""409 is a conditional write that met another, which may fail in its turn."""
_CUT = (exceptions.HTTPClientError, exceptions.IncompleteReadError, ResponseParserError, HTTPError)
_SIGN_ON = (exceptions.SSOError, exceptions.TokenRetrievalError)
FAILURES = (exceptions.BotoCoreError, exceptions.ClientError, ResponseParserError, HTTPError)


class Retrying:
    """Makes the requests to one server. Threads may share it."""

    def __init__(self, server: str) -> None:
        self._peer = f"the S3 server {server}"
        self._has_answered = self._gave_up = False

    def __call__(self, request: Callable[[], T]) -> T:
        """Returns `request()`, which must be safe to repeat, or raises `OSError`."""
        return waits.call(self._peer, lambda: self._repeat(request))

    def _repeat(self, request: Callable[[], T]) -> T:
        first_failure, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            try:
                result = request()
            except FAILURES as error:
                first_failure = first_failure or time.monotonic()
                left = first_failure + self._patience(error) - time.monotonic()
                if left <= 0:
                    self._gave_up = _may_pass(error)
                    raise OSError(cause_of(error, self._peer)) from None
                waits.pause(
                    min(left, random.uniform(pause / 2, pause)), f"{cause_of(error, 'it')}; trying again"
                )
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                self._has_answered, self._gave_up = True, False
                return result

    def _patience(self, error: Exception) -> float:
        """A command may go on after a failure. While the outage lasts, it does not wait it out again."""
        if self._gave_up or not _may_pass(error):
            return 0
        if isinstance(error, exceptions.ConnectionError) and not self._has_answered:
            return min(_UNREACHED_SECONDS, RETRY_SECONDS)
        return RETRY_SECONDS


def status_of(error: exceptions.ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def code_of(error: exceptions.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code") or status_of(error))


def cause_of(error: Exception, server: str) -> str:
    if isinstance(error, _SIGN_ON):
        return "single sign-on has expired, or has not happened yet; run `aws sso login`"
    if isinstance(error, exceptions.ClientError):
        if status_of(error) in (401, 403):
            return f"access was denied ({code_of(error)}); check the credentials and the bucket's policy"
        if code_of(error) == "AuthorizationHeaderMalformed":
            return f"{server} refused the signature; check that AWS_REGION is the bucket's region"
        return f"{server} answered {code_of(error)}"
    if isinstance(error, exceptions.SSLError):
        return f"there is no safe connection to {server}: {error.kwargs['error']}"
    if isinstance(error, exceptions.ConnectionError):
        return f"{server} cannot be reached"
    if isinstance(error, _CUT):
        return f"{server} fell silent, or broke the connection off"
    return str(error)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, exceptions.ClientError):
        return status_of(error) in _PASSING_STATUSES or code_of(error) in _PASSING_CODES
    return isinstance(error, (exceptions.ConnectionError, *_CUT))
