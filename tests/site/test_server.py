"""`evalpin serve`, as a process, asked over HTTP."""

import re
import shutil
import socket
from datetime import UTC, datetime, timedelta

import pytest

import evalpin
from evalpin.engine.execute.preview import preview_comparison
from evalpin.ledger.log import open_log
from evalpin.records.event import Event
from evalpin.report.site.served import ServedPages
from evalpin.report.site.shown import shown
from evalpin.report.wording import next_steps
from report_support import NO_REGRESSION, SUITE, imported, row, tickets
from site_support import run_page, serving, team_runs
from support import Project
from sync_servers import wait_for


def files_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """The server on a store that is only read. At the end, no file in the project or the home has changed."""
    project = Project(tmp_path_factory.mktemp("team"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(project.path / "config"))
        patch.chdir(project.path)
        runs = team_runs(evalpin.open_store(project.store, remote="off"))
        shutil.rmtree(project.path / "config")
        before = files_under(project.path)
        with serving(project, env={"EVALPIN_REMOTE": "off"}) as server:
            yield server, runs
    assert files_under(project.path) == before


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "a4 b1 a3 a2 a1"),
        ("workflow=search", "a4"),
        ("branch=trunk&workflow=router", "a3 a2 a1"),
        ("commit=A2", "a2"),
        ("decision=block", "b1"),
        ("since={yesterday}&until={tomorrow}&decision=pass", "a4 a3 a2 a1"),
        ("since={tomorrow}", ""),
        ("until={yesterday}", ""),
    ],
)
def test_the_list_is_filtered_by_its_address(team, query, expected):
    server, runs = team
    today = datetime.fromisoformat(runs["a1"].log.events[0].timestamp).astimezone(UTC).date()
    query = query.format(yesterday=today - timedelta(1), tomorrow=today + timedelta(2))
    assert server.get(f"index.html?{query}").links("run-") == [
        run_page(runs[name]) for name in expected.split()
    ]


def test_cases_are_paged_and_filtered_on_the_server(team):
    server, runs = team

    def listed(query):
        return re.findall(r'class="name">ticket-(\d+)', server.get(f"{run_page(runs['b1'])}?{query}").text)

    assert listed("kind=lost") + listed("kind=lost&page=2") == [f"{n:03}" for n in range(50, 110)]
    assert listed("kind=lost&page=99") == listed("kind=lost&page=2")
    assert listed("kind=lost&label=metadata.channel%3Dchat&q=QUESTION+10") == [
        "101",
        "103",
        "105",
        "107",
        "109",
    ]
    assert listed("q=nowhere") == []


def test_every_link_leads_to_a_page(team):
    server, runs = team
    due, seen = [""], {""}
    while due:
        page = server.get(address := due.pop())
        assert page.status == 200, address
        # One of each sort of address will do, since there are many cases and filters.
        for link in page.links():
            if (sort := re.sub("=[^&]*|#.*", "", link)) not in seen:
                seen.add(sort)
                due.append(link)
    assert {*map(run_page, runs.values())} < seen and any(sort.startswith("case.html") for sort in seen)


def test_a_name_or_a_prefix_leads_to_the_address_with_the_id(team):
    server, runs = team
    for reference in ("release", runs["a3"].run_id[:10]):
        assert (
            server.get(f"run-{reference}.html?kind=failed").headers["Location"]
            == f"{run_page(runs['a3'])}?kind=failed"
        )
    moved = server.get(f"compare.html?baseline=release&candidate={runs['a1'].run_id}").headers["Location"]
    assert moved == f"compare.html?baseline={runs['a3'].run_id}&candidate={runs['a1'].run_id}"


def test_two_runs_are_compared_and_the_page_says_that_nothing_is_recorded(team):
    server, runs = team
    page = server.get(f"compare.html?baseline={runs['b1'].run_id}&candidate={runs['a1'].run_id}")
    assert (
        "not a recorded decision" in page.text
        and "gained <b>61</b>" in page.text
        and "lost <b>1</b>" in page.text
    )
    assert "Sent to billing" in re.sub("<[^>]*>", "", server.get(page.links("case.html")[0]).text)
    assert "cannot be compared" in server.get("compare.html?baseline=release&candidate=nothing").text


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("run-0123456789.html", 404),
        ("history-0123456789ab.html", 404),
        ("case.html?run=release&id=nothing", 404),
        ("format", 404),
        (".evalpin/format", 404),
        ("../format", 404),
        ("run-..%2Fformat.html", 404),
        ("case.html", 400),
        ("?page=two", 400),
        ("run-%00%ff.html", 404),
        pytest.param("?q=" + "a" * 2**16, 400, id="too long"),
        ("?since=monday", 400),
        ("?decision=maybe", 400),
        ("case.html?run=release&id=ticket-001&q=" + "a+" * 21, 400),
    ],
)
def test_an_address_without_a_page_is_refused(team, address, status):
    page = team[0].get(address)
    assert page.status == status and "evalpin store" not in page.text


def test_only_this_machine_s_own_pages_may_ask_and_only_to_read(team):
    server, _ = team
    own = server.url.removesuffix("/")
    allowed = [
        {"Host": "localhost:8000"},
        {"Origin": own},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"},
    ]
    refused = [
        {"Host": name} for name in ("example.test", "localhost.example.test", "127.0.0.1.example.test:80")
    ]
    refused += [{"Origin": name} for name in ("http://example.test", "null", "http://127.0.0.1:1")]
    refused += [{"Sec_Fetch_Site": site, "Sec_Fetch_Dest": "iframe"} for site in ("cross-site", "same-site")]
    assert [server.get(**headers).status for headers in allowed] == [200] * 3
    for headers in refused:
        assert (page := server.get(**headers)).status == 403 and "router" not in page.text
    for method in ("POST", "PUT", "DELETE", "OPTIONS"):
        assert server.get(method=method).status == 405
    head = server.get(method="HEAD")
    assert (head.status, head.text, head.headers["Cache-Control"]) == (200, "", "no-store")
    policy = head.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_a_comparison_comes_to_what_compare_records(store):
    before, after = (imported(store, tickets(60, wrong), NO_REGRESSION) for wrong in (set(), set(range(20))))
    previewed = preview_comparison(store, before.log, after.log)
    assert len(evalpin.runs(store)) == 2
    assert previewed.gate == evalpin.compare(store, baseline=before, candidate=after).gate
    assert previewed.gate.cause == "failed"


def test_a_comparison_warns_as_compare_does_and_offers_no_sign_off_of_another_decision(store):
    good, bad, near = (imported(store, tickets(60, set(range(n))), NO_REGRESSION) for n in (0, 30, 19))
    blocked = imported(store, tickets(60, set(range(20))), NO_REGRESSION, baseline=good)
    notices = preview_comparison(store, bad.log, blocked.log).log.completion.notices
    assert notices == evalpin.compare(store, baseline=bad, candidate=blocked).log.completion.notices
    assert "was blocked before" in notices[0]
    undecided = preview_comparison(store, near.log, blocked.log)
    assert undecided.gate.cause == "undecided"
    assert next(next_steps(store, undecided)).command.startswith("evalpin compare --baseline")


def test_a_purge_a_sign_off_and_a_new_run_show_at_once(project, store):
    run = imported(store, [row("c", True, output="PRIVATE")], "rules: [{id: r, metric: passed, min: 0.9}]")
    addresses = [f"{run_page(run)}?q=private", f"case.html?run={run.run_id}&id=c"]
    with serving(project) as server:
        assert "1 case" in server.get(addresses[0]).text and "PRIVATE" in server.get(addresses[1]).text
        evalpin.purge(store, run.log.artifact("details").object, reason="a customer asked")
        listing, case = (server.get(address).text for address in addresses)
        assert "No case matches" in listing and "a customer asked" in listing and "PRIVATE" not in case
        evalpin.signoff(store, run.run_id, reason="few cases")
        assert "SIGNED OFF" in server.get(run_page(run)).text
        assert server.get("?decision=signed+off").links("run-") == [run_page(run)]
        assert run_page(imported(store, [row("d", True)])) in server.get().links()


@pytest.mark.slow
def test_withhold_and_egress_hold_for_pages_and_for_search(project, store):
    run = evalpin.run(store, project.write(SUITE).path)
    for option, allowed in (("--egress", {"SHARED-INPUT"}), ("--withhold", set())):
        with serving(project, option) as server:
            case = server.get(f"case.html?run={run.run_id}&id=mail-1").text
            for text in ("SHARED-INPUT", "PRIVATE-OUTPUT"):
                found = server.get(f"{run_page(run)}?q={text}").links("case.html")
                assert (text in case, bool(found)) == (text in allowed, text in allowed)


@pytest.mark.slow
def test_the_remote_is_shown_through_a_temporary_store_and_its_purges_hold(project, store, tmp_path):
    held, far = (imported(store, [row("c", False, output=text)]) for text in ("HELD", "FAR-AWAY"))
    evalpin.promote(store, far, "main", reason="the first")
    evalpin.push(store, url := (tmp_path / "remote").as_uri())
    reader = Project(tmp_path / "reader")
    evalpin.case(evalpin.open_store(reader.store, remote=url), held.run_id, "c")
    before, scratch = files_under(reader.path), Project(tmp_path / "scratch").path
    env = {"EVALPIN_REMOTE": url, "TMPDIR": str(scratch), "XDG_CONFIG_HOME": str(reader.path / "config")}
    with serving(reader, env=env) as server:
        wait_for(lambda: "baseline main" in server.get().text)
        assert server.get().links("run-") == [run_page(far), run_page(held)]
        for run, text in ((held, "HELD"), (far, "FAR-AWAY")):
            address, details = f"case.html?run={run.run_id}&id=c", run.log.artifact("details").object
            assert text in server.get(address).text
            evalpin.purge(store, details, reason="asked to")
            evalpin.push(store, url)
            assert text not in server.get(address).text
            assert not evalpin.open_store(next(scratch.iterdir())).cas.has(details)
    assert files_under(reader.path) == before and not files_under(scratch)


@pytest.mark.slow
def test_a_remote_that_cannot_be_read_is_named_and_the_store_is_still_shown(project, store, tmp_path):
    run = imported(store, [row("c", True)])
    remote = Project(tmp_path / "remote").write({"format": "evalpin remote 99\n"})
    with serving(project, env={"EVALPIN_REMOTE": remote.path.as_uri()}) as server:
        page = server.get(run_page(run))
    assert page.status == 200 and "The remote could not be read" in page.text


def test_a_killed_run_is_shown_as_stopped_and_is_not_closed(store):
    model = imported(store, [row("c", True)]).log.run
    killed = Event.create(model, "0" * 32)
    with open_log(store.ledger.root, store.ledger.key) as log:
        log.append([killed])
    with shown(store.root, None) as whole:
        pages = ServedPages(whole, "all", None, 100)
        assert "STOPPED" in pages.at("", {"decision": "unfinished"})
        assert "its process is gone" in pages.at(f"run-{'0' * 32}.html", {})
    assert store.ledger.events("0" * 32) == [killed]


def test_a_run_whose_signature_does_not_hold_is_not_listed_as_passed(store):
    first, second = (imported(store, [row("c", True)]).log.events[-1] for _ in range(2))
    [segment] = store.ledger.segments()
    segment.write_bytes(
        segment.read_bytes().replace(
            first.line, first.line.replace(first.signature.value.encode(), second.signature.value.encode())
        )
    )
    with shown(store.root, None) as whole:
        page = ServedPages(whole, "all", None, 100).at("", {})
    assert re.findall(r'class="badge \w+">(\w+)', page) == ["PASS", "DAMAGED"]


@pytest.mark.slow
def test_a_port_in_use_and_an_absent_store_are_refused(project, tmp_path):
    assert "no store" in project.json("serve", code=2).error and not project.store.exists()
    evalpin.open_store(project.store)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port names another" in project.json("serve", "--port", taken.getsockname()[1], code=2).error
