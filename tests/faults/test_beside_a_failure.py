"""Faults that a test tool shows only in its exit code, which one tolerated failure already explains."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from evalpin.runners.languages import shims
from evalpin.runners.readers.languages import events
from frameworks_support import REAL, tool, verdicts
from support import Project

pytestmark = REAL

BOOM = "() => { throw new Error('boom'); }"
KNOWN = "it('known', () => { throw new Error('known'); });"
SOON = "await new Promise((resolve) => setTimeout(resolve, 50));"


def run_tool(folder, command, bodies, imports=""):
    """Starts a tool with our reporters, on one file for each body. Each file ends with a test that fails."""
    files = {f"test/{name}.test.js": f"{imports}\n{body}\n{KNOWN}" for name, body in bodies.items()}
    project = Project(folder / "project").write({"package.json": "{}", **files}).path
    (project / "node_modules").symlink_to(tool("node-tests") / "node_modules")
    reporters = shutil.copytree(Path(shims.__file__).parent, folder / "reporters")
    variables = {
        "EVALPIN_OUT": str(folder),
        "EVALPIN_WORKSPACE": str(project),
        "NODE_OPTIONS": f"--require {reporters / 'node_preload.cjs'}",
        "PATH": f"{project / 'node_modules/.bin'}:{os.environ['PATH']}",
    }
    subprocess.run(command.split(), cwd=project, env=os.environ | variables, capture_output=True)
    [log] = folder.glob("tests-*.jsonl")
    logged = [json.loads(line) for line in log.read_text().splitlines()]
    assert logged[-1] == {"end": True}
    return {event["problem"] for event in logged if "problem" in event}, events.read([log])


def test_nodes_runner(tmp_path):
    bodies = {
        "sound": "",
        "hook": f"after({BOOM});",
        "block": f"describe('block', () => {{ after({BOOM}); {KNOWN} }});",
        "late": f"it('late', () => {{ setTimeout({BOOM}, 10); }});",
        "killed": f"{KNOWN} it('dies', async () => {{ {SOON} process.kill(process.pid, 'SIGKILL'); }});",
        "skip": "it('goes on', (t) => { t.skip(); throw new Error('boom'); });",
    }
    problems, results = run_tool(
        tmp_path, "node --test", bodies, "const { after, describe, it } = require('node:test');"
    )
    # On a busy machine the file can die before its first failure is reported, and Node then reports the file.
    assert problems - {"test/killed.test.js could not be loaded, or crashed"} == {
        "test/hook.test.js failed outside its tests",
        "test/block.test.js::block failed outside its tests",
        "an error was thrown after its test had ended",
        "test/killed.test.js was killed by SIGKILL",
    }
    assert verdicts(results.rows)["test/skip.test.js::goes on"] == "failed"


def test_jest(tmp_path):
    problems, results = run_tool(tmp_path, "jest --runInBand", {"sound": "", "hook": f"afterAll({BOOM});"})
    assert problems == {"test/hook.test.js failed outside its tests"}
    assert "outside its tests: ● Test suite failed to run boom" in results.incomplete


def test_vitest(tmp_path):
    bodies = {
        "hooks": f"afterAll({BOOM}); describe('block', () => {{ beforeAll({BOOM}); it('a', () => {{}}); }});",
        "late": f"it('late', async () => {{ Promise.reject(new Error('boom')); {SOON} }});",
    }
    problems, _ = run_tool(tmp_path, "vitest --globals", bodies)
    assert problems == {
        "test/hooks.test.js failed outside its tests",
        "test/hooks.test.js::block failed outside its tests",
        "vitest caught an error outside its tests",
    }


def test_vitest_that_stops_at_a_failure_is_incomplete(tmp_path):
    _, results = run_tool(tmp_path, "vitest --globals --bail 1", {"a": KNOWN})
    assert "stopped before its last test" in results.incomplete


def test_mocha_goes_on_after_a_failure(tmp_path):
    problems, results = run_tool(tmp_path, "mocha --bail", {"a": "", "b": ""})
    assert (problems, results.native["failures"]) == (set(), 2)


def test_a_mocha_test_that_fails_after_it_passed_is_one_case_and_ends_the_run(tmp_path):
    problems, results = run_tool(
        tmp_path, "mocha", {"a": f"it('late', () => {{ process.nextTick({BOOM}); }});"}
    )
    assert problems == {"mocha stopped at a failure after 1 of 2 tests"}
    assert verdicts(results.rows) == {"test/a.test.js::late": "failed"}


def test_go_goes_on_after_a_failure_and_its_repeats_are_no_new_cases(project):
    cache = str(tool("go").resolve() / "cache")
    workflow = {
        "version": 2,
        "runner": {"name": "go", "args": ["-failfast", "-count=2", "./..."]},
        "environment": {"mounts": [cache], "setup": [["cp", "-r", cache, "/tmp/go-build"]]},
    }
    tests = "".join(f"func Test{name}(t *testing.T) {{ t.Fail() }}\n" for name in "ABC")
    files = {
        "go.mod": "module example.com/a\ngo 1.21\n",
        "a_test.go": f'package a\nimport "testing"\n{tests}',
    }
    project.write({"evalpin.yaml": json.dumps(workflow), **files})
    ran = project.text("run", env={"PATH": f"{tool('go') / 'bin'}:{os.environ['PATH']}"}, code=1)
    assert "3 of 3 cases failed" in ran.stdout
