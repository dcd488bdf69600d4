"""The commands in the README and the guides do what the pages say."""

import re
import shlex
from dataclasses import replace

import pytest

from docs_support import idle_blocks, pages, sessions
from support import ROOT

TUTORIAL = ROOT / "docs/start.md"
PAGE = """\
```sh
not-run-before-a-session-begins
```
<!-- test: empty -->
<!-- file: deep/name.txt -->
```yaml
it's: $HOME
```
<!-- skip: it needs a server -->
```sh
exit 9
```
1. In a list:

    ```sh
    cd deep
    cat >other.txt <<'END'
    it's: $HOME
    END
    cmp name.txt \\
      other.txt
    # a comment
    (exit 3)  # exits 3
    ```
```text
not a command
```
"""


@pytest.mark.slow
@pytest.mark.sandbox
@pytest.mark.parametrize(
    "page",
    [page for page in pages() if page != TUTORIAL and "<!-- test: " in page.read_text("utf-8")],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_commands_of_a_page_work(page, tmp_path_factory):
    found = sessions(page.read_text("utf-8"))
    assert found and all(session.script for session in found), "a session has no command"
    for session in found:
        code, transcript = session.play(tmp_path_factory.mktemp("page"))
        assert code == 0, transcript
        assert session.not_printed(transcript) == [], transcript


@pytest.mark.slow
@pytest.mark.sandbox
def test_the_tutorial_works_and_pays_only_for_the_calls_that_a_run_lacks(tmp_path):
    (session,) = sessions(TUTORIAL.read_text("utf-8"))
    before = [
        f"ln -s {shlex.quote(str(ROOT))} evalpin",  # the reader's clone
        "unset OPENAI_BASE_URL; export STAND_IN_PORT=0",
        "trap 'python stand_in.py stop' EXIT",
    ]
    code, transcript = replace(session, script=[*before, *session.script, "trap - EXIT"]).play(tmp_path)
    assert code == 0, transcript
    assert session.not_printed(transcript) == [], transcript
    *_, interrupted, resumed, replayed = re.findall(r"^(\d+) calls answered$", transcript, re.MULTILINE)
    assert (interrupted, resumed, replayed) == ("50", "10", "0")


@pytest.mark.slow
@pytest.mark.sandbox
@pytest.mark.parametrize(("framework", "tools"), [("pytest", []), ("promptfoo", ["promptfoo"])])
def test_the_readme_takes_an_existing_project_to_a_pinned_gate(framework, tools, tmp_path):
    (readme,) = sessions((ROOT / "README.md").read_text("utf-8"))
    if framework == "pytest":  # like pytest-cov, and many tests, it writes beside its files
        readme.script[0] += "\necho \"open('.coverage', 'w').close()\" >tests/conftest.py"
    afterwards = [
        f"grep -x 'runner: {framework}' evalpin.yaml || exit",
        "sed -i s/billing/sales/ $(find src -type f); evalpin run --locked; expect $? 1 broken-subject",
        "sed -i '$d' $(find . -name tickets.csv); evalpin run --locked; expect $? 2 weaker-suite",
    ]
    session = replace(
        readme,
        start=f"examples/{framework}",
        tools=tools,
        without=["evalpin.yaml", "release.yaml"],
        script=[*readme.script[:4], *afterwards],
    )
    code, transcript = session.play(tmp_path)
    assert code == 0, transcript


def test_every_block_of_commands_is_run_or_says_why_not():
    idle = {str(page.relative_to(ROOT)): list(idle_blocks(page.read_text("utf-8"))) for page in pages()}
    assert {page: lines for page, lines in idle.items() if lines} == {}
    assert list(idle_blocks(PAGE)) == [1]


def test_a_session_keeps_its_folder_and_checks_exit_codes(tmp_path):
    (session,) = sessions(PAGE)
    code, transcript = session.play(tmp_path)
    assert code == 0, transcript


@pytest.mark.parametrize("command", ["true  # exits 3", "false && true", "false | cat"])
def test_another_exit_code_fails_the_page(command, tmp_path):
    (session,) = sessions(PAGE.replace("(exit 3)  # exits 3", command))
    code, transcript = session.play(tmp_path)
    assert code == 1 and "line 23 exited" in transcript


@pytest.mark.parametrize(
    ("shown", "holds"),
    [("10 calls in run 0123456789ab", True), ("10 calls ...", True), ("0 calls ...", False), ("10", False)],
)
def test_output_that_a_page_shows_must_have_been_printed(shown, holds, tmp_path):
    commands = "```sh\necho 10 calls in run fedcba987654\n```"
    (session,) = sessions(f"<!-- test: empty -->\n{commands}\n<!-- shows: output -->\n```text\n{shown}\n```")
    _, transcript = session.play(tmp_path)
    assert session.not_printed(transcript) == ([] if holds else [shown])
