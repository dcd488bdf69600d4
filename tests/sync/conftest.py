import itertools
import os

import pytest

from sync_servers import BUCKET, WEED, Proxy, s3_environment, s3_server
from sync_support import Machine


@pytest.fixture(autouse=True)
def no_account_of_the_developer(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def machine(tmp_path):
    numbers = itertools.count()
    return lambda remote=None: Machine(tmp_path / f"machine-{next(numbers)}", remote)


@pytest.fixture
def alice(machine):
    return machine()


@pytest.fixture
def bob(machine):
    return machine()


@pytest.fixture
def folder(tmp_path):
    """That of the remote `url`."""
    return tmp_path / "shared remote"


@pytest.fixture
def url(folder):
    return folder.as_uri()


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    if not WEED.exists() and not os.environ.get("CI"):
        pytest.skip("SeaweedFS is not installed; .ci/tools/seaweedfs.sh installs it")
    with s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def s3(s3_port, monkeypatch):
    """A proxy before the S3 server, which all clients then use. Its `url` is a remote that does not exist yet."""
    with Proxy(s3_port) as proxy:
        for name, value in s3_environment(proxy.server_port).items():
            monkeypatch.setenv(name, value)
        proxy.url = f"s3://{BUCKET}/{os.urandom(6).hex()}"
        yield proxy


@pytest.fixture(params=["file", pytest.param("s3", marks=pytest.mark.slow)])
def any_url(request, url):
    return url if request.param == "file" else request.getfixturevalue("s3").url
