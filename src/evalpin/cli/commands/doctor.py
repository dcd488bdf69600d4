"""`doctor`, `completion` and `schema`: setting up this host, its shell and an editor."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from evalpin.cli.common import CommonOptions, Reply, command
from evalpin.engine.setup.doctor import Check, examine
from evalpin.engine.store import locate
from evalpin.report.formats.terminal import labelled
from evalpin.report.text import line


@command("doctor", "evalpin doctor --python .venv")
@click.option("--python", metavar="PATH", help="The interpreter. Default: the active or the project's.")
def doctor(common: CommonOptions, python: str | None) -> Reply:
    """Say what this host can enforce and run, and how to mend the rest."""
    checks = examine(Path.cwd(), locate(common.store_path), python)
    return Reply({"checks": [check._asdict() for check in checks]}, _lines(checks))


@command("completion", 'eval "$(evalpin completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(common: CommonOptions, shell: str) -> Reply:
    """Print the script that completes commands in a shell."""
    completer = get_completion_class(shell)
    assert completer
    root = click.get_current_context().find_root().command
    script = completer(root, {}, "evalpin", "_EVALPIN_COMPLETE").source()
    return Reply({"script": script}, [script])


def _lines(checks: Sequence[Check]) -> Iterator[str]:
    for group, members in groupby(checks, lambda check: check.group):
        yield click.style(group.capitalize(), bold=True)
        for check in members:
            text = line(f"{check.name}: {check.message}")
            yield labelled("ok", "good", text) if check.ok else labelled("absent", "unsure", text)


@command("schema", "evalpin schema -o .schemas\nevalpin schema suite > suite.schema.json")
@click.argument("kind", type=click.Choice(["workflow", "suite", "policy"]), required=False)
@click.option(
    "--output", "-o", "folder", type=click.Path(path_type=Path), metavar="DIR", help="Write files here."
)
def schema(common: CommonOptions, kind: str | None, folder: Path | None) -> Reply:
    """Print JSON Schemas of the workflow, suite and policy files, for editors."""
    from evalpin.engine.setup.schemas import schemas

    chosen = {name: content for name, content in schemas().items() if kind in (None, name)}
    if folder is None:
        return Reply(chosen, [json.dumps(chosen[kind] if kind else chosen, indent=2)])
    folder.mkdir(parents=True, exist_ok=True)
    files = {folder / f"{name}.schema.json": content for name, content in chosen.items()}
    for file, content in files.items():
        file.write_text(json.dumps(content, indent=2) + "\n")
    return Reply({"files": list(map(str, files))}, [f"wrote {line(str(file))}" for file in files])
