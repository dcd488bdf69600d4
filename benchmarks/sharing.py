"""Pushing to a real S3 server beside DVC."""

import itertools
import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from core import DVC, QUIET, dvc_project, pinning_project, with_small_files
from harness import EVALPIN, ROOT, alternate, describe, measure
from tables import header, line

sys.path.append(str(ROOT / "tests" / "helpers"))

from sync_servers import BUCKET, Proxy, s3_environment, s3_server

URLS = (f"s3://{BUCKET}/{number}" for number in itertools.count())


def requests(port, argv, folder):
    """Counted through a proxy, so never in a run that is timed."""
    with Proxy(port) as proxy:
        measure(argv, folder, s3_environment(proxy.server_port))
    kinds = Counter("LIST" if "list-type" in path else method for method, path in proxy.requests)
    return f"{kinds.total()} ({', '.join(f'{count} {kind}' for kind, count in sorted(kinds.items()))})"


def small_files(scratch, port):
    ours, peer = with_small_files(pinning_project(scratch / "ours"), 10_000), dvc_project(scratch / "dvc")
    shutil.copytree(ours / "data", peer / "data")
    env = s3_environment(port) | QUIET | {"DVC_SITE_CACHE_DIR": str(scratch / "dvc-state")}
    (no_settings := scratch / "aws").touch()  # DVC wants a real file.
    env |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], str(no_settings))
    measure([EVALPIN, "run"], ours)
    measure([DVC, "add", "data"], peer, env)

    def dvc_push():
        measure([DVC, "remote", "add", "--default", "--force", "s3", next(URLS)], peer, env)
        return measure([DVC, "push"], peer, env)

    pushed, theirs = alternate(lambda: measure([EVALPIN, "push", next(URLS)], ours, env), dvc_push, rounds=3)
    header("Work", "`evalpin push`", "`dvc push`", "DVC's time over Evalpin's", "Evalpin's requests")
    line(
        "push 10,000 files of 4 KB",
        describe(pushed),
        describe(theirs),
        f"{theirs.seconds / pushed.seconds:.1f}x",
        requests(port, [EVALPIN, "push", next(URLS)], ours),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, s3_server(Path(name)) as port:
        os.environ["XDG_CONFIG_HOME"] = name
        small_files(Path(name), port)
