"""A real S3 server on the loopback interface, and a proxy that watches its requests."""

import http.client
import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WEED = Path(__file__).resolve().parents[2] / ".tools" / "seaweedfs" / "bin" / "weed"
BUCKET, KEY, SECRET = "evals", "test-key", "test-secret"


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def s3_environment(port):
    """With an endpoint and keys given, no client looks anywhere else."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@contextmanager
def running(argv, log, **options):
    with open(log, "ab") as output:
        process = subprocess.Popen(
            list(map(str, argv)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def s3_server(folder):
    """SeaweedFS with one bucket. Gives its port."""
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    argv = [
        *(WEED, "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=100MiB"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    client = botocore.session.get_session().create_client(
        "s3",
        region_name="us-east-1",
        endpoint_url=f"http://127.0.0.1:{ports['s3.port']}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=Config(retries={"total_max_attempts": 1}, defaults_mode="legacy", proxies={}),
    )

    def ready():
        """The first write of an administrator makes the bucket. One of this size waits for a volume too."""
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(BotoCoreError, ClientError):
            return client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(2**16))

    with running(
        argv, folder / "log", cwd=folder, env={"HOME": str(folder), "TMPDIR": str(folder)}
    ) as process:
        wait_for(ready)
        yield ports["s3.port"]


class Proxy(ThreadingHTTPServer):
    """Passes requests on to a local port, and lists them. `intercept(method, path)` may answer with a status."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.requests = upstream, []
        self.sizes = []
        """Of each answer's body."""
        self.intercept = lambda method, path: None
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Tests kill their clients."""


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        status, headers, content = (
            self.server.intercept(self.command, self.path),
            [("Content-Length", "0"), ("ETag", "none")],
            b"",
        )
        if not status:
            connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
            connection.request(self.command, self.path, body, dict(self.headers))
            reply = connection.getresponse()
            status, content = reply.status, reply.read()
            length = reply.getheader("Content-Length") or str(len(content))
            kept = [
                pair for pair in reply.getheaders() if pair[0] not in ("Transfer-Encoding", "Content-Length")
            ]
            headers = [*kept, ("Content-Length", length)]
            connection.close()
        self.server.sizes.append(len(content))
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass
