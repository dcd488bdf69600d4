"""Keeps one comment on a GitHub pull request up to date."""

import json
import os
from collections.abc import Collection, Iterator
from http.client import HTTPException
from itertools import count
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from evalpin.errors import RemoteError
from evalpin.records.digest import PREFIX, digest_of

TOKEN_VARIABLE = "EVALPIN_COMMENT_TOKEN"
"""It is not `GITHUB_TOKEN`, which a workflow may declare as a secret with another value."""
_PER_PAGE = 100
_TIMEOUT_SECONDS = 30


def keep_comment(pull_request: int, commits: Collection[str], key: str, markdown: str) -> str | None:
    """Writes the comment that `key` stands for, or rewrites it, and returns its address.

    `commits` are those that the job has gated. Unless the pull request's newest is among them, the verdict is
    about other code, so nothing is written and the result is None.
    """
    github = _GitHub()
    if github.newest_commit(pull_request) not in commits:
        return None
    mark = f"<!-- evalpin {digest_of(key.encode()).removeprefix(PREFIX)[:16]} -->\n"
    comments = f"{github.repository}/issues/{pull_request}/comments"
    body = {"body": mark + markdown}
    for comment in github.pages(comments):
        # Anyone can copy the mark into a comment of their own, and could then edit the verdict.
        if comment["body"].startswith(mark) and github.is_own(comment["user"]):
            written = github.ask("PATCH", f"{github.repository}/issues/comments/{comment['id']}", body)
            break
    else:
        written = github.ask("POST", comments, body)
    return str(written["html_url"])


class _GitHub:
    """The few requests to GitHub's REST API. Each fault is a `RemoteError`."""

    def __init__(self) -> None:
        names = ("GITHUB_API_URL", "GITHUB_REPOSITORY", TOKEN_VARIABLE)
        if unset := [name for name in names if not os.environ.get(name)]:
            raise RemoteError(f"{unset[0]} is not set")
        self._url, repository, self._token = (os.environ[name].strip() for name in names)
        self.repository = f"repos/{repository}"

    def newest_commit(self, number: int) -> str:
        return str(self.ask("GET", f"{self.repository}/pulls/{number}")["head"]["sha"])

    def is_own(self, author: dict[str, Any] | None) -> bool:
        """Whether the token wrote a comment. A job's own token is no user, and writes as a bot."""
        if not author:
            return False
        try:
            return bool(author["login"] == self.ask("GET", "user")["login"])
        except RemoteError:
            return bool(author["type"] == "Bot")

    def pages(self, path: str) -> Iterator[dict[str, Any]]:
        for page in count(1):
            items = self.ask("GET", f"{path}?per_page={_PER_PAGE}&page={page}")
            yield from items
            if len(items) < _PER_PAGE:
                return

    def ask(self, method: str, path: str, body: dict[str, str] | None = None) -> Any:
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        request = Request(f"{self._url}/{path}", data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urlopen(request, timeout=_TIMEOUT_SECONDS) as reply:
                return json.load(reply)
        except HTTPError as error:
            advice = "; the job needs `pull-requests: write`" if error.code in (403, 404) else ""
            raise RemoteError(f"GitHub answered {error.code}{advice}") from None
        except (OSError, HTTPException, ValueError) as error:
            raise RemoteError(f"GitHub cannot be reached: {error}") from None
