"""A run, or a history, as one HTML file that needs no network. The pages themselves are in `templates/`."""

import base64
import hashlib
import json
import re
from functools import cache, partial
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from evalpin import __version__
from evalpin.phrases import counted
from evalpin.records.digest import short
from evalpin.report import figures, looks, wording
from evalpin.report.headline.answers import answers
from evalpin.report.history import EVERY_BRANCH, PARTS, History
from evalpin.report.html import cases, plots, sections
from evalpin.report.html.links import Links
from evalpin.report.run_report import RunReport
from evalpin.report.text import visible

MAX_ROWS = 300
"""The rows that a table or list shows. The list of cases has its own limit."""
MAX_CHARTS = 30
"""How many metrics, and how many flaky cases, a history draws."""
MAX_BRANCHES = 8
"""The branches that a history offers beside its own: those with the newest runs."""
_STYLES = ("page.css", "cases.css", "history.css")


def run(report: RunReport) -> str:
    listing = cases.listing(report)  # It comes first, since what it cannot read is among the notices.
    return page("run.html", listing=listing, **run_values(report))


def run_values(report: RunReport) -> dict[str, Any]:
    """What `run.html` is filled with, apart from its list of cases."""
    return {
        "report": report,
        "run": report.run,
        "answers": answers(report),
        "patches": sections.patches(report),
        "usage": sections.usage(report),
        "classifier": report.classifier,
        "notices": list(report.notices()),
        "looks": looks,
        "extent": looks.extent(report.run),
    }


def history(found: History) -> str:
    return page("history.html", history=found)


def page(template: str, links: Links | None = None, **values: Any) -> str:
    """Fills a template that extends `page.html`."""
    links = links or Links()
    assets = {name: Markup(text) for name, text in _assets(links.linked).items()}
    policy = content_policy(links.linked)
    return (
        _environment().get_template(template).render(links=links, content_policy=policy, **assets, **values)
    )


def content_policy(linked: bool) -> str:
    """Should escaping ever fail, the browser still runs only our scripts, and asks no other host for anything."""
    assets = _assets(linked)
    scripts = " ".join(_hash(text) for name, text in assets.items() if name != "style")
    policy = f"default-src 'none'; img-src data:; style-src {_hash(assets['style'])}; script-src {scripts}"
    return f"{policy}; connect-src 'self'; base-uri 'none'" if linked else policy


@cache
def _assets(linked: bool) -> dict[str, str]:
    """The stylesheet and the scripts, by the names under which templates put them into a page."""

    def read(*names: str) -> str:
        return "".join((files(__name__) / "templates" / name).read_text("utf-8") for name in names)

    style, scripts = read(*_STYLES), {"script": read("cases.js")}
    if linked:
        return {"style": style + read("site/site.css"), "site_script": read("site/site.js"), **scripts}
    return {"style": style, **scripts}


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "prose": _prose,
        "short": short,
        "number": figures.number,
        "json": partial(json.dumps, ensure_ascii=False),
        "commas": "{:,}".format,
    }
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.globals |= {"figures": figures, "wording": wording, "plots": plots, "sections": sections}
    environment.globals |= {"counted": counted, "MAX_ROWS": MAX_ROWS, "version": __version__}
    environment.globals |= {"MAX_CHARTS": MAX_CHARTS, "MAX_BRANCHES": MAX_BRANCHES}
    environment.globals |= {"PARTS": PARTS, "EVERY_BRANCH": EVERY_BRANCH}
    return environment


def _shown(value: object) -> object:
    """Cuts text and escapes its invisible characters. Jinja calls this for each value that it prints."""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(sentence: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(_shown(sentence)))))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
