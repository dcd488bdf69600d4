"""Turns a page of the manual into shell sessions, and plays them.

    <!-- test: examples/pytest -->     begins a session in a copy of this folder (`empty`: in an empty one)
    <!-- test: F, tools: inspect -->   with .tools/inspect active, in place of the page's `pip` or `npm install`
    <!-- test: F, without: a.yaml -->  without these files of the folder
    <!-- file: release.yaml -->        writes the next fenced block, of any language, to this file
    <!-- skip: the reason -->          leaves the next fenced block out
    <!-- shows: output -->             the commands since the last such block printed the next block's lines

Every other `sh` block of a session is run, in order, by one bash. A command has to exit 0, or with the code
that a trailing `# exits N` gives. The folder is a git repository with its files committed on `main`.
In shown output, `...` stands for anything, and a run's id or a port for any other.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from frameworks_support import tool
from support import EVALPIN, ROOT, Project

_PIECE = re.compile(
    r"^ *<!-- (?P<mark>test|file|skip|shows): (?P<value>[^\n]*?) -->"
    r"|^(?P<fence> *`{3,})(?P<language>\w*)[^\n]*\n(?P<body>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
_INSTALL = re.compile(r"^(?:pip|npm) install .*", re.MULTILINE)
_EXPECT = """expect() { [ "$1" = "$2" ] || { echo "line $3 exited $1, not $2"; exit 1; }; }"""
_SHOWN = "# the output is shown at line {}"
_VARYING = re.compile(r"\.\.\.|\b[0-9a-f]{12}\b|(?<=127\.0\.0\.1:)\d+")
_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "test"), ("EMAIL", "test@example.com"))
}


@dataclass
class Session:
    line: int
    start: str
    tools: list[str] = field(default_factory=list)
    without: list[str] = field(default_factory=list)
    script: list[str] = field(default_factory=list)
    shown: dict[int, str] = field(default_factory=dict)

    def play(self, folder):
        """Returns the exit code, and a transcript that ends with the line that went wrong."""
        if self.start != "empty":
            litter = shutil.ignore_patterns(".evalpin", ".git", ".tools", ".venv", ".*_cache", "__pycache__")
            shutil.copytree(ROOT / self.start, folder / "project", ignore=litter)
        project = Project(folder / "project")
        for name in self.without:
            (project.path / name).unlink()
        project.git("init", "--initial-branch", "main")
        project.git("add", ".")
        project.git("commit", "--allow-empty", "--message", "Start")
        tools = list(map(tool, self.tools))
        path = os.pathsep.join(map(str, [*(t / "bin" for t in tools), EVALPIN.parent, os.environ["PATH"]]))
        active = next((str(t) for t in tools if (t / "pyvenv.cfg").exists()), sys.prefix)
        environment = {"PATH": path, "VIRTUAL_ENV": active, "BROWSER": "true", "TMPDIR": str(folder)}
        script = folder / "session.sh"
        script.write_text("\n".join(["set -o pipefail", _EXPECT, *self.script, "exit 0"]), "utf-8")
        done = subprocess.run(
            ["bash", "-v", script],
            cwd=project.path,
            env=os.environ | _IDENTITY | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        return done.returncode, done.stdout

    def not_printed(self, transcript):
        """The lines that the page shows as output, and that the transcript lacks at their place."""
        lacking = []
        for line, block in self.shown.items():
            output, _, transcript = transcript.partition(_SHOWN.format(line) + "\n")
            for shown in filter(str.strip, block.splitlines()):
                if match := re.search(_pattern(shown), output, re.MULTILINE):
                    output = output[match.end() :]
                else:
                    lacking.append(shown)
        return lacking


def pages():
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def sessions(text):
    found, mark, value = [], None, None
    for piece in _PIECE.finditer(text):
        line = text.count("\n", 0, piece.start()) + 1
        if piece["mark"]:
            mark, value = piece["mark"], piece["value"]
            if mark == "test":
                start, *options = value.split(", ")
                named = (option.split(": ") for option in options)
                found.append(Session(line, start, **{key: names.split() for key, names in named}))
            continue
        body = textwrap.dedent(piece["body"])
        if found and mark == "file":
            folder, file = shlex.quote(str(Path(value).parent)), shlex.quote(value)
            found[-1].script.append(f"mkdir -p {folder} && printf %s {shlex.quote(body)} >{file}")
        elif found and mark == "shows":
            found[-1].script.append(_SHOWN.format(line))
            found[-1].shown[line] = body
        elif found and mark != "skip" and piece["language"] == "sh":
            found[-1].script += _checked(_INSTALL.sub("", body), line + 1)
        mark = None
    return found


def idle_blocks(text):
    """The lines of the `sh` blocks that no session runs, and that give no reason for it."""
    mark = None
    for piece in _PIECE.finditer(text):
        if piece["mark"] == "test":
            return
        if piece["language"] == "sh" and mark != "skip":
            yield text.count("\n", 0, piece.start()) + 1
        mark = piece["mark"]


def _pattern(shown):
    """Matches a whole line of output, however it is indented or folded."""
    words = (".*?".join(map(re.escape, _VARYING.split(word))) for word in shown.split())
    return r"^ *" + r"\s+".join(words) + r" *$"


def _checked(block, first_line):
    """Each whole command of a block, followed by the check of its exit code."""
    command = ""
    for number, line in enumerate(block.splitlines(keepends=True), first_line):
        command += line
        if not line.strip() or line.lstrip().startswith("#") or not _is_whole(command):
            continue
        expected = re.search(r"#.*\bexits (\d+)", line)
        yield f"{command}expect $? {expected[1] if expected else 0} {number}"
        command = ""
    assert _is_whole(command), f"the block at line {first_line} does not parse"


def _is_whole(command):
    parsed = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
    return not (parsed.returncode or parsed.stderr or command.endswith("\\\n"))
