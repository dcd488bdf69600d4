"""Evalpin never pins its own signing key, and says so before it pins another key or a file of credentials."""

import subprocess
from pathlib import Path

import pytest

import evalpin
from evalpin.errors import ConfigError
from evalpin.ledger.keys import find_signing_key, key_file

PEM = "-----BEGIN PRIVATE KEY-----\n" + "q7Lm0Zr4" * 8 + "\n-----END PRIVATE KEY-----\n"
WORKFLOW = "runner: {name: command, command: [sh, t.sh]}\nframework_definition: [t.sh]\nsubject: [.]\n"


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))

    def resolve(files, version=1):
        for name, text in {
            "t.sh": "true",
            "evalpin.yaml": f"version: {version}\n{WORKFLOW}",
            **files,
        }.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        return evalpin.resolve(evalpin.open_store())

    return resolve


@pytest.mark.parametrize("version", [1, 2])
def test_the_signing_key_is_left_out_and_a_copy_is_refused(resolve, version):
    find_signing_key()
    resolution = resolve({"app.py": ""}, version)
    assert (resolution.sources, resolution.notices) == (["app.py", "evalpin.yaml", "t.sh"], [])
    with pytest.raises(ConfigError, match=r"ci\.sh holds Evalpin's own signing key"):
        resolve({"ci.sh": f"export EVALPIN_SIGNING_KEY={key_file().read_text()}"}, version)
    stored = b"".join(file.read_bytes() for file in Path(".evalpin").rglob("*") if file.is_file())
    assert key_file().read_bytes().strip() not in stored


@pytest.mark.parametrize(
    ("name", "text", "warns"),
    [
        ("deploy", PEM, True),
        ("gcp.json", '{"private_key": "' + PEM.replace("\n", "\\n") + '"}', True),
        (".aws/credentials", "[default]\naws_secret_access_key = dummy0123456789", True),
        (".netrc", "machine a.example login me password dummy", True),
        (".npmrc", "//a.example/:_authToken=dummy0123456789", True),
        (".npmrc", "//a.example/:_authToken=${TOKEN}", False),
        ("ca.pem", PEM.replace("PRIVATE KEY", "CERTIFICATE"), False),
        ("credentials.py", 'HEAD = "-----BEGIN PRIVATE KEY-----"\napi_key = read_the_key()', False),
        ("tokenizer_config.json", '{"bos_token": "startoftext"}', False),
        ("deploy", "PuTTY-User-Key-File-3: ssh-ed25519", True),
        ("certs/site.p12", "", True),
        ("my.netrc", "machine a.example login me password dummy", False),
    ],
    ids=range(12),
)
def test_what_gets_a_warning(resolve, name, text, warns):
    assert [f"bundle: {name}." in notice for notice in resolve({name: text}).notices] == [True] * warns


def test_a_key_among_committed_test_data_is_a_sample(resolve):
    assert resolve({"tests/tls/server.key": PEM}).notices
    subprocess.run("git init -q && git add tests", shell=True, check=True)
    assert resolve({}).notices == []
