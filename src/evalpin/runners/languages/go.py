"""The adapter for `go test`. The native result is the output of `go test -json`."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalpin.records.workflow import RunnerVersion
from evalpin.runners.frameworks.diagnosis import output
from evalpin.runners.frameworks.references import text_of
from evalpin.runners.frameworks.settings import check_settings, check_version
from evalpin.runners.languages.common import WRITABLE, answer_of, matching, not_started, program
from evalpin.runners.protocol import Exit, Job, Launch, Native, Places, Results, Runner
from evalpin.runners.readers.languages.outcomes import with_output

_RESULT = "go-test.jsonl"
_ALL_PACKAGES = "./..."
_DEFINITION = re.compile(r"_test\.go$|\.golden$|(^|/)(testdata|_?fixtures|__snapshots__|\.snapshots)/")
_FAIL_FAST = re.compile(r"--?(test\.)?failfast(=.*)?")
_USED_MODULE = re.compile(r"(?m)^\s*(?:use\s+)?(\.[\w./-]*)\s*(?://.*)?$")


class GoRunner(Runner):
    contract = "go/1"

    def configure(self, declared: RunnerVersion) -> RunnerVersion:
        return check_settings(declared, ["-json", "--json"])

    def definition_files(self, project: Path, runner: RunnerVersion, files: Collection[str]) -> Iterable[str]:
        return matching(_DEFINITION, runner, files)

    def propose(self, project: Path) -> dict[str, Any] | None:
        modules = _USED_MODULE.findall(text_of(project / "go.work"))
        if not modules and not (project / "go.mod").is_file():
            return None
        packages = [f"{module.rstrip('/')}/..." for module in modules] or [_ALL_PACKAGES]
        return {"runner": {"name": "go", "args": packages}, **WRITABLE}

    def programs(self, job: Job) -> Mapping[str, str]:
        return {"go": _settings(job)["GOVERSION"].removeprefix("go")}

    def launch(self, job: Job, places: Places) -> Launch:
        settings = _settings(job)
        root = Path(settings["GOROOT"])
        check_version(job, "go", self.programs(job)["go"], root)
        env = {
            **{name: settings[name] for name in ("GOROOT", "GOMODCACHE", "CGO_ENABLED")},
            "GOCACHE": f"{places.scratch}/go-build",
            "GOPROXY": "off",
            "GOTOOLCHAIN": "local",
        }
        # Go does not report the tests that `-failfast` leaves out, so it is switched off, also in GOFLAGS.
        script = f'exec go test -json -failfast=false "$@" >"$EVALPIN_OUT/{_RESULT}"'
        args = [arg for arg in job.runner.args if not _FAIL_FAST.fullmatch(arg)]
        return Launch(
            ["sh", "-c", script, "sh", *(args or [_ALL_PACKAGES])],
            env,
            ok_exit_codes=None,
            mounts=[root, root / "bin" / "go", root / "pkg" / "tool", Path(settings["GOMODCACHE"])],
            path=[root / "bin"],
        )

    def collect(self, job: Job, exit: Exit) -> Native:
        result = exit.out / _RESULT
        if not result.is_file() or not result.stat().st_size:
            raise not_started("go test", exit)
        return Native("go-test", [result])

    def check(self, job: Job, exit: Exit, results: Results) -> Results:
        # Before Go 1.24, the compiler's messages are not among the events.
        return replace(
            results, incomplete=results.incomplete and with_output(results.incomplete, output(exit))
        )


def _settings(job: Job) -> dict[str, str]:
    """The settings of the Go that the project selects, which may be another than the one on PATH."""
    names = ("GOROOT", "GOMODCACHE", "GOVERSION", "CGO_ENABLED")
    return dict(json.loads(answer_of((str(program("go", job)), "env", "-json", *names), job)))
