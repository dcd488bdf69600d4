"""`report`, `view` and `serve`. They exit 0 whatever was decided."""

import webbrowser
from pathlib import Path
from typing import Any, Literal

import click

import evalpin
from evalpin.cli.common import CommonOptions, Reply, command, print_json
from evalpin.errors import UsageError
from evalpin.report.text import line

PORT = 7411
_SUFFIXES = {".md": "markdown", ".markdown": "markdown", ".xml": "junit"}

_run_argument = click.argument("run", default="latest")
_history_option = click.option("--history", is_flag=True, help="Show this workflow's metrics over its runs.")
_limit_option = click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=100,
    metavar="N",
    help="How many runs a history or a site holds, from the newest. Default: 100.",
)
_branch_option = click.option(
    "--branch",
    metavar="NAME",
    help="The branch that a history follows, or '*' for all. Default: the protected one.",
)
_withhold_option = click.option(
    "--withhold", is_flag=True, help="Leave out all inputs, outputs, messages and logs."
)
_egress_option = click.option(
    "--egress", is_flag=True, help="Leave out what the suite's `egress` keeps on this machine."
)


@command(
    "report",
    "evalpin report latest -o report.html\nevalpin report --history --format markdown\nevalpin report --site public",
)
@_run_argument
@_history_option
@_limit_option
@_branch_option
@click.option(
    "--format",
    type=click.Choice(["html", "markdown", "junit"]),
    metavar="FORMAT",
    help="html, markdown or junit. Default: by FILE's ending (.md, .xml, else html), or markdown.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Default: standard output.",
)
@click.option(
    "--site",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the newest runs of the store and its remote as linked pages.",
)
@_withhold_option
@_egress_option
def report(
    common: CommonOptions,
    run: str,
    format: Any,
    output: Path | None,
    site: Path | None,
    withhold: bool,
    egress: bool,
    **options: Any,
) -> Reply:
    """Write a run as HTML, Markdown or JUnit XML, or many as linked pages."""
    options["content"] = _content(withhold, egress)
    if site:
        if options.pop("history") or output or format not in (None, "html") or run != "latest":
            raise UsageError(
                "--site writes every run and history, so it takes no RUN, --history, --format or -o"
            )
        files = evalpin.write_site(common.store(), site, **options)
        data = {"format": "html", "file": str(site / "index.html"), "files": list(map(str, files))}
        return Reply(data, [f"Wrote {len(files):,} pages. The first is {line(data['file'])}."])
    format = format or (_SUFFIXES.get(output.suffix.lower(), "html") if output else "markdown")
    text = evalpin.render(common.store(), run, format=format, **options)
    if output is None:
        return Reply({"format": format, "text": text}, [text.removesuffix("\n")])
    _write(output, text)
    return Reply({"format": format, "file": str(output)}, [f"Wrote {line(output)}."])


@command("view", "evalpin view\nevalpin view --history")
@_run_argument
@_history_option
@_limit_option
@_branch_option
def view(common: CommonOptions, run: str, **options: Any) -> Reply:
    """Open a run's HTML report in the browser."""
    store = common.store()
    text = evalpin.render(store, run, **options)
    # The same file is overwritten each time, so that no copy of purged content piles up.
    file = store.cache / "view.html"
    _write(file, text)
    opened = webbrowser.open(file.as_uri())
    notices = [] if opened else ["no browser was found; open this address, or name one in $BROWSER"]
    return Reply({"file": str(file), "opened": opened}, [file.as_uri()], notices=notices)


@command("serve", "evalpin serve\nevalpin serve --port 0 --branch trunk --egress")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=PORT,
    metavar="N",
    help=f"The port on 127.0.0.1; 0 takes a free one. Default: {PORT}.",
)
@_limit_option
@_branch_option
@_withhold_option
@_egress_option
def serve(
    common: CommonOptions, port: int, limit: int, branch: str | None, withhold: bool, egress: bool
) -> Reply:
    """Show the store and its remote as linked pages, until Ctrl-C."""
    from evalpin.engine.store import locate
    from evalpin.report.site import server
    from evalpin.report.site.served import ServedPages
    from evalpin.report.site.shown import shown
    from evalpin.sync.remote.on_demand import NO_REMOTE, default_url

    def announce(url: str) -> None:
        if common.as_json:
            print_json({"ok": True, "command": "serve", "data": {"url": url}})
        else:
            click.echo(f"Serving {url} until Ctrl-C.")

    # `open_store` would make a store that is absent, and close the runs that were killed.
    remote = default_url(None)
    with shown(locate(common.store_path), None if remote == NO_REMOTE else remote) as store:
        server.serve(ServedPages(store, _content(withhold, egress), branch, limit), port, announce)
    raise click.exceptions.Exit  # Its answer was printed as soon as it was known.


def _content(withhold: bool, egress: bool) -> Literal["all", "egress", "none"]:
    return "none" if withhold else "egress" if egress else "all"


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None
