"""Names the files that a runner failed to find, if the project has them and the workflow does not pin them."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from evalpin.records.workflow import Tree
from evalpin.runners.attempt import AttemptOutput
from evalpin.sandbox.logs import tail

_MESSAGE_END = 2**16
_MAX_MESSAGES = 200
_COMPLAINT = re.compile(
    r"(?i)no such file|not ?found|enoent|does not exist|no module named|cannot import|can't open"
    r"|cannot (open|find|read|access)|could not (open|find|read)|no [\w ]*files? (found|match)|failed to (load|read)"
)
_QUOTED_OR_BARE = re.compile(r"""['"`]([^'"`]{1,300})['"`]|([\w./@+-]{1,300})""")


def unpinned_files(project: Path, workdir: str, workspace: Tree, output: AttemptOutput) -> list[str]:
    """Notices that name the files. They are hints: a framework's complaint is matched by its wording."""
    pinned = {*workspace.files, *workspace.links, *workspace.folders}
    pinned |= {str(parent) for path in pinned for parent in Path(path).parents}
    lines = {line[:2000] for text in _texts(output) for line in text.splitlines() if _COMPLAINT.search(line)}
    named = {path for line in lines for path in _paths(line, workdir)} - pinned
    return [
        f"{path} is in the project but is not pinned, so the runner could not see it; {_advice(project / path)}"
        for path in sorted(named)
        if os.path.exists(project / path)
    ][:10]


def _advice(path: Path) -> str:
    if path.is_dir() and not any(names for _, _, names in os.walk(path)):
        return "it is an empty folder, so put a file such as .gitkeep in it, or write `version: 2`"
    return "list it under `framework_definition`, or beside the rest of `subject`, where `.` is the whole project"


def _texts(output: AttemptOutput) -> Iterator[str]:
    yield output.message or ""
    for log in output.files:
        if log.name in ("stdout", "stderr"):
            yield tail(log.file)
    if output.results:
        messages = [detail.message for detail in output.results.details if detail.message]
        yield from (message[-_MESSAGE_END:] for message in messages[:_MAX_MESSAGES])


def _paths(line: str, workdir: str) -> Iterator[str]:
    for quoted, bare in _QUOTED_OR_BARE.findall(line):
        word = (quoted or bare.rstrip(".")).removeprefix("file://").rpartition("/workspace/")[2]
        if not quoted and not re.search(r"[./]", word):
            continue  # an ordinary word, which might also be the name of a folder
        candidates = [word, word + ".js"]
        if "import" in line or "module" in line:
            module = word.replace(".", "/")
            candidates += [root + module + end for root in ("", "src/", "tests/") for end in ("", ".py")]
        base = "" if "/workspace/" in (quoted or bare) else workdir
        for path in (posixpath.normpath(posixpath.join(base, candidate)) for candidate in candidates):
            if (
                not path.removeprefix(f"{workdir}/").startswith(("..", ".venv", ".evalpin"))
                and path[0] != "/"
                and "\0" not in path
            ):
                yield path
