"""A run's headline, read back from each format as a person would see it."""

import html
import re

from click import unstyle

import evalpin
from evalpin.report import html as page
from evalpin.report.formats import markdown, terminal
from evalpin.report.run_report import RunReport


def plain(text):
    return " ".join(text.replace("`", "").replace("\\[", "[").split())


def in_terminal(store, run):
    return unstyle("\n".join(terminal.run(store, evalpin.show(store, run) if isinstance(run, str) else run)))


def headlines(store, run):
    """For each format, the verdict and a list of answers, each a question with its short and its long answer."""
    report = RunReport(store, run)
    return {
        "html": _of_page(page.run(report)),
        "markdown": _of_markdown(markdown.run(report)),
        "terminal": _of_terminal(in_terminal(store, run)),
    }


def headline(store, run):
    """The answers by question, which every format that gives them must give alike."""
    found = headlines(store, run)
    assert found["html"] == found["markdown"]
    assert found["terminal"] in (found["html"], (found["html"][0], []))
    return {question: (short, long) for question, short, long in found["html"][1]}


def _of_page(text):
    def words(markup):
        return plain(html.unescape(re.sub("<[^>]+>", "", markup)))

    answers = re.findall(r'<h2>([^<]*)</h2>\s*<p class="short">(.*?)</p>\s*<p>(.*?)</p>', text, re.DOTALL)
    verdict = re.search('<span class="word">(.*?)</span>', text)[1]
    return verdict, [(question.rstrip("?"), words(short), words(long)) for question, short, long in answers]


def _of_markdown(text):
    title, answers, *_ = text.split("\n\n")
    found = re.findall(r"^- \*\*(.*?): (.*?)\.\*\* (.*)$", answers, re.MULTILINE)
    return re.match(r"### \S+ ([A-Z]+(?: [A-Z]+)?)", title)[1], [tuple(map(plain, one)) for one in found]


def _of_terminal(text):
    section = text.partition("\nIn short\n")[2].partition("\n\n")[0]
    found = [
        re.fullmatch(r"(.*?): (.*?)\. (.*)", plain(one)) for one in re.split(r"\n  (?=\S)", section) if one
    ]
    verdict = re.match(r"[A-Z]+(?: [A-Z]+)?", text.rpartition("\n\n")[2])[0]
    return verdict, [one.groups() for one in found]
