"""What a reviewer does with the linked pages, served and as files, in a real Chromium and a real Firefox."""

import os
from contextlib import ExitStack

import pytest

import evalpin
from browser_support import CHROMIUM, FIREFOX, chromium, firefox
from browser_tabs import ChromiumTab, FirefoxTab
from frameworks_support import REAL, SUITES, path_for, python_for
from report_support import HOSTILE, hostile
from site_support import on_branch, run_page, serving, team_runs
from support import ROOT, SCORES_WORKFLOW, Project, scores
from sync_servers import wait_for

pytestmark = REAL

AXE = ROOT / ".tools/axe/lib/node_modules/axe-core/axe.min.js"
IN_CI = bool(os.environ.get("CI"))
FRAMEWORKS = {"suite": "suite", "promptfoo": "promptfoo", "inspect": "{name: inspect, args: [task.py]}"}
CASES = [("refund", "money back", "money back"), ("parcel", "where is it", "where is it")]
BREAKS = {"subject.py": ("return text\n", "return text.replace('back', 'gone')\n")}
BREAKS["subject.js"] = ("output: text }", "output: text.replace('back', 'gone') }")


def regress(store, folder, name):
    """Runs a framework on trunk, and then on a branch whose subject gets `refund` wrong."""
    suite = SUITES[name]
    [(file, source)] = suite.subject.items()
    workflow = f"{{version: 2, name: {name}, runner: {FRAMEWORKS[name]}, subject: {{files: [{file}]}}}}"
    project = Project(folder).write({**suite.files(CASES), file: source, "evalpin.yaml": workflow})
    options = {"isolation": "required", "python": str(python_for(name))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", path_for(name))
        with on_branch("trunk", "c1"):
            green = evalpin.run(store, project.path, **options)
        project.write({file: source.replace(*BREAKS[file])})
        with on_branch("new-prompt", "c2"):
            red = evalpin.run(store, project.path, baseline=green.run_id, **options)
    assert green.allowed and red.gate.cause == "failed"
    return red


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """One store with runs of every sort, served, and written to `site` under a longer path."""
    if not (CHROMIUM and FIREFOX and AXE.exists()) and not IN_CI:
        pytest.skip("run .ci/tools/chromium.sh, .ci/tools/firefox.sh and .ci/tools/axe.sh")
    project = Project(tmp_path_factory.mktemp("team"))
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CONFIG_HOME", str(project.path / "config"))
            store = evalpin.open_store(project.store, remote="off")
            runs = team_runs(store) | {name: regress(store, project.path / name, name) for name in FRAMEWORKS}
            with on_branch(" ".join(HOSTILE[:5]), HOSTILE[1]):
                runs["hostile"] = hostile(store)
        evalpin.write_site(store, site := project.path / "some" / "prefix")
        server = stack.enter_context(serving(project, env={"EVALPIN_REMOTE": "off"}))
        yield runs, {"served": server.url, "files": f"{site.as_uri()}/"}


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser_name(request):
    return request.param


@pytest.fixture(scope="module")
def new_tab(browser_name, team):
    launch, kind = (chromium, ChromiumTab) if browser_name == "chromium" else (firefox, FirefoxTab)
    with launch() as browser:
        yield lambda *options: kind(browser, *options)


@pytest.fixture
def visit(new_tab):
    """Opens a page in a new tab. The test fails on any dialog, error, message or request that leaves the pages."""
    tabs = []

    def open_page(base, address="index.html", *options):
        tabs.append((tab := new_tab(*options), base))
        tab.open(base + address)
        return tab

    yield open_page
    for tab, base in tabs:
        tab.close()
        assert not tab.incidents
        assert [address for address in tab.requests if not address.startswith((base, "data:"))] == []
        assert tab.requests or base.startswith("file:")


@pytest.fixture
def base(browser_name, team):
    """To save time, a test of both sorts of pages takes one in each browser. Other tests cross them."""
    return team[1]["served" if browser_name == "chromium" else "files"]


@pytest.mark.parametrize("sort", ["served", "files"])
def test_a_red_gate_leads_to_its_cause_within_three_clicks_for_each_framework(team, visit, sort):
    base = team[1][sort]
    tab = visit(base)
    for name in FRAMEWORKS:
        red = team[0][name]
        tab.open(base + "index.html")
        tab.follow(f"#run-{red.run_id}")
        assert tab.address == base + run_page(red)
        tab.see("h1", "BLOCK")
        tab.see(".patch .plus", "gone")
        if base.startswith("http:"):  # As a file, the page opens its first lost case by itself.
            tab.follow(".case-link", "refund")
            tab.reload()
        tab.see(".was", "money back")
        tab.see(".is mark", "gone")


def test_the_filters_of_the_list_survive_a_reload_and_back(team, visit, base):
    runs, tab = team[0], visit(base)

    def listed():
        return [text.split()[-1] for text in tab.texts(".runs th > a:first-child")]

    def short(*names):
        return [runs[name].run_id[:12] for name in names]

    tab.choose("[name=workflow]", "router")
    tab.choose("[name=branch]", "trunk")
    tab.follow("button", "Filter")
    assert tab.address == f"{base}index.html?workflow=router&branch=trunk"
    tab.reload()
    assert listed() == short("a3", "a2", "a1")
    tab.type("[name=commit]", "A2")
    tab.enter()
    assert listed() == short("a2")
    tab.follow(".runs th a")
    tab.back()
    assert listed() == short("a2")
    tab.back()
    tab.wait("document.querySelector('[name=commit]').value === ''")
    assert listed() == short("a3", "a2", "a1")
    tab.open(f"{base}index.html?decision=block&workflow=router&since=2020-01-01")
    assert listed() == short("b1")
    tab.choose("[name=until]", "2020-12-31")
    tab.follow("button", "Filter")
    assert listed() == [] and tab.texts("#count") == ["No run matches"]


def test_any_two_runs_are_compared(team, visit, base):
    runs = team[0]
    tab = visit(base, "index.html?workflow=router")
    tab.click(f"#baseline-{runs['a1'].run_id}")
    tab.click(f"#candidate-{runs['a3'].run_id}")
    tab.follow("button", "Compare")
    tab.reload()
    assert tab.texts(".case-link .name")[:2] == ["ticket-002", "ticket-001"]
    tab.see(".aside", "no decision" if base.startswith("file:") else "not a recorded decision")
    tab.follow(".case-link", "ticket-002")
    tab.see(".body", "Sent to general")


def test_a_point_of_the_history_leads_to_its_run(team, visit, base):
    runs = team[0]
    tab = visit(base, run_page(runs["b1"]))
    tab.follow(".crumbs a", "History")
    assert tab.texts(".dates .commit") == ["a3000000", "a2000000", "a1000000"]
    tab.follow(".branches a", "every branch")
    tab.see(".lede", "4 runs on every branch")
    tab.follow(".chart a:nth-of-type(2) circle")
    assert tab.address == base + run_page(runs["a2"])


def test_the_served_pages_work_by_keyboard_and_keep_a_filter_of_cases(team, visit):
    base = team[1]["served"]
    tab = visit(base, "index.html?decision=block&workflow=router")
    tab.tab_to(".runs th a")
    tab.enter()
    tab.tab_to(".kinds a[href*=lost]")
    tab.enter()
    tab.tab_to("[name=q]")
    tab.press(*"refunds")
    tab.enter()
    tab.reload()
    assert tab.texts("#count") == ["30 cases"]
    tab.js("document.querySelector('[name=q]').focus()")
    tab.tab_to(".case-link")
    tab.enter()
    tab.tab_to("[rel=next]")
    tab.enter()
    assert tab.texts("h1") == ["ticket-053"]
    tab.back()
    tab.back()
    assert (
        tab.texts("#count") == ["30 cases"]
        and tab.js("document.querySelector('[name=q]').value") == "refunds"
    )


def test_users_text_stays_text_on_every_page(team, visit, base):
    runs, tab = team[0], visit(base)
    odd = runs["hostile"]

    def check():
        tab.see("main", HOSTILE[0])
        assert tab.js("document.querySelectorAll('img, script[src], iframe').length") == 0

    check()
    tab.follow(f"tr:has(#run-{odd.run_id}) td a")
    assert len(tab.texts(".runs tbody tr")) == 2
    tab.follow(".runs .aside-link")
    check()
    tab.open(f"{base}compare.html?baseline={odd.log.run.source('baseline')}&candidate={odd.run_id}")
    check()
    tab.follow(".case-link", HOSTILE[0])
    check()
    tab.open(base + run_page(odd))
    check()
    tab.follow(".crumbs li + li a")
    assert len(tab.texts(".runs tbody tr")) == 1


def test_a_run_under_way_shows_its_progress_and_then_its_report(project, visit, tmp_path):
    gate = Project(tmp_path / "gate").path
    wait = f"until [ $EVALPIN_SHARD = 0 -o -e {gate}/open ]; do sleep 0.1; done"
    write = "sed s/c0/s$EVALPIN_SHARD/ scores.jsonl >$EVALPIN_OUT/scores.jsonl"
    workflow = SCORES_WORKFLOW.replace('cp scores.jsonl "$EVALPIN_OUT"', f"{wait}; {write}")
    project.write(
        {"evalpin.yaml": f"{workflow}shards: 2\nenvironment: {{mounts: [{gate}]}}", "scores.jsonl": scores(1)}
    )
    store = evalpin.open_store(project.store)
    process = project.start("run", "--jobs", 2)
    try:
        with serving(project) as server:
            wait_for(lambda: evalpin.runs(store))
            tab = visit(server.url)
            tab.see(".badge", "RUNNING")
            tab.follow(".runs th a")
            tab.see("h2", "1 of 2 attempts ended")
            assert violations(tab) == []
            (gate / "open").touch()
            tab.see("h1", "PASS")
    finally:
        (gate / "open").touch()
        process.communicate()


def violations(tab):
    tab.js(f"(() => {{ {AXE.read_text('utf-8')}\n}})()")
    found = tab.js("axe.run({resultTypes: ['violations']}).then((all) => all.violations)")
    return [(one["id"], one["nodes"][0]["html"]) for one in found]


@pytest.mark.parametrize("browser_name", ["chromium"], indirect=True)
@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_every_page_passes_axe_and_fits(team, visit, width, scheme):
    runs, bases = team
    pair = f"compare.html?baseline={runs['a1'].run_id}&candidate={runs['a3'].run_id}"
    red = runs["suite"]
    tab = visit(bases["served"], "index.html", width, scheme)
    history = tab.js(f"document.querySelector('#run-{runs['a1'].run_id} ~ .aside-link').getAttribute('href')")
    served = ["index.html", run_page(red), f"case.html?run={red.run_id}&id=refund", history, "compare.html"]
    tabs = [
        (tab, bases["served"], served),
        (visit(bases["files"], pair, width, scheme), bases["files"], [pair]),
    ]
    for tab, base, addresses in tabs:
        for address in addresses:
            tab.open(base + address)
            assert tab.js("document.documentElement.scrollWidth") == width, address
            assert violations(tab) == [], address
