"""Input far past a limit is refused by name, under a cap on memory and processor time."""

import io
import resource
import sys
import zipfile

import pytest

from support import SCORES_WORKFLOW

MEMORY_BYTES, CPU_SECONDS = 400 * 2**20, 10

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to these caps")


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def aliases(level):
    """Ten to the power of thirty values."""
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {level([f'*a{n}'] * 10)}\n" for n in range(30))


def entities():
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(30))
    return f'<!DOCTYPE testsuite [<!ENTITY e0 "x">{levels}]><testsuite><testcase name="&e30;"/></testsuite>'


def inflating(path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", b" " * (70 * 2**20))
    path.write_bytes(buffer.getvalue())


def sparse(path):
    with path.open("wb") as file:
        file.truncate(2**32)


def refusal(project, name, content, *arguments):
    content(project.path / name) if callable(content) else project.write({name: content})
    process = project.start(*arguments, preexec_fn=cap)
    said = "".join(process.communicate())
    assert "Traceback" not in said and "MemoryError" not in said
    return process.returncode, said


SETTINGS = {
    "aliases": (aliases(lambda items: f"[{', '.join(items)}]"), "200,000"),
    "merges": (aliases(lambda items: f"{{<<: [{', '.join(items)}]}}"), "200,000"),
    "nesting": ("a: " + "[" * 100 + "]" * 100, "64"),
    "endless nesting": ("a: " + "[" * 10**6, "nesting"),
    "size": (sparse, "4 MB"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["evalpin.yaml", "release.yaml"])
@pytest.mark.parametrize(("content", "limit"), SETTINGS.values(), ids=SETTINGS)
def test_a_file_of_settings(project, name, content, limit):
    project.write({"evalpin.yaml": SCORES_WORKFLOW + "gate_policy: release.yaml", "scores.jsonl": ""})
    code, said = refusal(project, name, content, "resolve")
    assert code == 2 and name in said and limit in said, said


def test_a_matrix_is_counted_before_it_is_made(project):
    axes = ", ".join(f"V{n}: [a, b, c, d]" for n in range(30))
    project.write({"scores.jsonl": ""})
    code, said = refusal(project, "evalpin.yaml", f"{SCORES_WORKFLOW}matrix: {{env: {{{axes}}}}}", "resolve")
    assert code == 2 and "256" in said, said


RESULTS = {
    "json nesting": ("promptfoo", "r.json", "[" * 10**6, "200 levels"),
    "xml nesting": ("junit", "j.xml", "<testsuite>" * 10**6, "200 levels"),
    "xml entities": ("junit", "j.xml", entities(), "entit"),
    "expansion": ("inspect", "log.eval", inflating, "expands past"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("format", "name", "content", "cause"), RESULTS.values(), ids=RESULTS)
def test_a_result(project, format, name, content, cause):
    code, said = refusal(project, name, content, "import", name, "--format", format)
    assert code == 5 and "resource_exhausted" in said and cause in said, said


def test_a_huge_result_is_not_copied_into_the_store(project):
    code, said = refusal(project, "s.jsonl", sparse, "import", "s.jsonl", "--format", "scores")
    assert code == 2 and "384 MB" in said, said
    assert sum(file.stat().st_size for file in project.path.glob(".evalpin/**/*")) < 2**20
