"""A frozen scheduler or a silent remote does not keep a run from ending. Neither comes back within a test."""

import signal

import pytest

from cluster_support import latest, on, write
from frameworks_support import tool
from sync_faults import Wire
from sync_servers import BUCKET, s3_environment, s3_server

pytestmark = pytest.mark.slow

PATIENCE_SECONDS = 25
"""Less than the time that cancelled attempts get, which must not be waited out."""


def interrupt(command, number):
    command.send_signal(number)
    _, stderr = command.communicate(timeout=PATIENCE_SECONDS)
    assert command.returncode == 5 and "Traceback" not in stderr, stderr


def await_line(command, text):
    assert any(text in line for line in command.stderr)


def test_a_frozen_scheduler_is_named_and_a_signal_ends_the_run(project, bare_cluster, model, start):
    bare_cluster.add_worker()
    write(project, model=model)
    running = start("run", *on(bare_cluster.address))
    model.calls(1)
    bare_cluster.scheduler.send_signal(signal.SIGSTOP)
    connecting = start("run", *on(bare_cluster.address))
    for command, number in ((connecting, signal.SIGINT), (running, signal.SIGTERM)):
        await_line(command, f"waiting for the Dask scheduler {bare_cluster.address}")
        interrupt(command, number)
    assert latest(project)[1].status == "cancelled"


def test_a_run_says_that_all_workers_are_gone(project, bare_cluster, model, start):
    worker = bare_cluster.add_worker()
    write(project, model=model)
    command = start("run", *on(bare_cluster.address))
    model.calls(1)
    worker.kill()
    await_line(command, f"waiting for a worker: the Dask scheduler {bare_cluster.address} has none")
    interrupt(command, signal.SIGINT)


def test_a_silent_remote_holds_up_neither_inputs_nor_logs(
    project, bare_cluster, model, start, tmp_path_factory
):
    tool("seaweedfs")
    write(project, model=model, remote=f"s3://{BUCKET}/cluster")
    with s3_server(tmp_path_factory.mktemp("s3")) as port, Wire(port) as wire:
        environment = s3_environment(wire.port)
        bare_cluster.add_worker(env=environment)
        running = start("run", *on(bare_cluster.address), env=environment)
        model.calls(1)
        wire.silent = True
        sending = start("run", *on(bare_cluster.address), env=environment)
        await_line(sending, "waiting for the S3 server")
        for command in (sending, running):
            interrupt(command, signal.SIGTERM)
    assert latest(project)[1].status == "cancelled"
