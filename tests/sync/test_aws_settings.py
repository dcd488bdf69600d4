"""Where the keys, the region and the endpoint come from. Every address is that of a stand-in on loopback."""

import hashlib
import json
import re
import socket
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import evalpin
from evalpin.sync.remote.bucket import Bucket

START_URL = "https://sign-on.invalid/start"


class Amazon(BaseHTTPRequestHandler):
    """Stands in for S3, for single sign-on and for an instance's metadata, and notes who signed each request."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server, status, body = self.server, 200, ""
        if self.path.startswith("/federation/credentials"):
            server.issued += 1
            keys = {"accessKeyId": f"sso-{server.issued}", "secretAccessKey": "s", "sessionToken": "t"}
            body = json.dumps({"roleCredentials": keys | {"expiration": int(time.time() + 120) * 1000}})
            if self.headers["x-amz-sso_bearer_token"] != "signed-on":
                status, body = 401, json.dumps({"__type": "UnauthorizedException"})
        elif self.path.startswith("/latest/"):
            keys = {
                "AccessKeyId": "instance",
                "SecretAccessKey": "s",
                "Token": "t",
                "Expiration": later(3600),
            }
            body = json.dumps(keys) if self.path.endswith("/role") else "role"
        else:
            signed = re.search(r"Credential=([^/]+)/\d+/([^/]*)/", self.headers.get("Authorization", ""))
            server.signers.append(signed and signed.groups())
            server.headers = self.headers
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = answer


def later(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


@pytest.fixture
def amazon(tmp_path, monkeypatch):
    """No connection but to the stand-in is made: an attempt at another is refused, and fails the test."""
    connect, strays = socket.socket.connect, []

    def only_to_the_stand_in(self, address):
        if address != server.server_address:
            strays.append(address)
            raise ConnectionRefusedError
        connect(self, address)

    with ThreadingHTTPServer(("127.0.0.1", 0), Amazon) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.signers, server.issued, server.url = [], 0, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(socket.socket, "connect", only_to_the_stand_in)
        # Should the instance be asked unbidden, the stand-in's keys show it.
        monkeypatch.setattr("botocore.utils.IMDSFetcher._select_base_url", _base_url(server.url))
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server
        server.shutdown()
    assert not strays


def _base_url(default):
    return lambda fetcher, base_url, config: (config or {}).get("ec2_metadata_service_endpoint") or default


def signer(amazon):
    Bucket("s3://bucket/prefix").read("key")
    return amazon.signers[-1]


@pytest.fixture
def keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "variable")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")


def test_a_profile_gives_keys_region_and_endpoint(amazon, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[profile team]\nregion = eu-north-1\nendpoint_url = {amazon.url}\n")
    (tmp_path / "credentials").write_text("[team]\naws_access_key_id = file\naws_secret_access_key = s\n")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "team")
    assert signer(amazon) == ("file", "eu-north-1")
    for value, region in (("", "eu-north-1"), ("ap-south-1", "ap-south-1")):
        monkeypatch.setenv("AWS_REGION", value)
        assert signer(amazon) == ("file", region)
    monkeypatch.setenv("AWS_PROFILE", "misspelt")
    with pytest.raises(evalpin.RemoteError, match="misspelt"):
        signer(amazon)


def test_an_empty_region_is_refused_and_an_unset_one_has_a_default(amazon, keys, monkeypatch):
    assert signer(amazon) == ("variable", "us-east-1")
    monkeypatch.setenv("AWS_REGION", "")
    with pytest.raises(evalpin.ConfigError, match="AWS_REGION is empty"):
        signer(amazon)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    assert signer(amazon) == ("variable", "eu-west-1")


def test_a_credential_process_is_asked_and_its_failure_is_named(amazon, tmp_path):
    keys = {"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s"}
    (tmp_path / "keys.py").write_text(f"print({json.dumps(keys)!r})")
    (tmp_path / "config").write_text(
        f"[default]\ncredential_process = {sys.executable} -IS {tmp_path}/keys.py"
    )
    assert signer(amazon)[0] == "process"
    (tmp_path / "keys.py").write_text("raise SystemExit('the vault is locked')")
    with pytest.raises(evalpin.RemoteError, match="the vault is locked"):
        signer(amazon)


def test_single_sign_on_renews_its_keys_and_says_when_to_sign_on_again(amazon, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        "[default]\nsso_session = team\nsso_account_id = 123456789012\nsso_role_name = evals\n"
        f"[sso-session team]\nsso_start_url = {START_URL}\nsso_region = eu-west-1\n"
    )
    tokens = tmp_path / ".aws/sso/cache"
    tokens.mkdir(parents=True)
    # botocore has looked the home folder up when it was imported.
    monkeypatch.setattr("botocore.tokens.SSOTokenProvider._SSO_TOKEN_CACHE_DIR", str(tokens))
    monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(tokens))

    def sign_on(token, seconds):
        content = {"accessToken": token, "expiresAt": later(seconds), "startUrl": START_URL}
        (tokens / f"{hashlib.sha1(b'team').hexdigest()}.json").write_text(json.dumps(content))

    sign_on("signed-on", 7200)
    bucket = Bucket("s3://bucket/prefix")
    bucket.read("key")
    bucket.read("key")
    first, second = (key for key, _ in amazon.signers)
    assert first.startswith("sso-") and second.startswith("sso-") and first != second
    for token, seconds in (("signed-on", -1), ("revoked", 7200)):
        sign_on(token, seconds)
        with pytest.raises(evalpin.RemoteError, match="aws sso login"):
            signer(amazon)


def test_the_instance_is_asked_only_if_its_address_is_given(amazon, monkeypatch):
    with pytest.raises(evalpin.RemoteError, match="no credentials"):
        signer(amazon)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", amazon.url)
    assert signer(amazon)[0] == "instance"


def test_the_variables_of_the_first_release_hold(amazon, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_ENDPOINT", amazon.url)
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", "aws:kms")
    assert Bucket("s3://bucket/prefix").create("key", b"data") and amazon.signers == [None]
    assert amazon.headers["x-amz-server-side-encryption"] == "aws:kms" and "Expect" not in amazon.headers
