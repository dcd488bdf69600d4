"""Makes an S3 client. botocore finds the credentials, the region and the endpoint, as it does for the AWS CLI."""

import os
from functools import cache
from typing import Any

import botocore.loaders
import botocore.session
from botocore.config import Config
from botocore.exceptions import HTTPClientError

from evalpin import waits
from evalpin.errors import ConfigError

STALL_SECONDS = 120.0
"""How long a connection may move no byte. A transfer that moves may take any time."""
_CONNECTIONS = 32
_ASK_FIRST_FROM_BYTES = 2**20
_NO_CREDENTIALS = "no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"

_loader = cache(botocore.loaders.create_loader)
"""It keeps botocore's description of S3, which takes a tenth of a second to read."""


def s3_client() -> Any:
    session = botocore.session.get_session()
    session.register_component("data_loader", _loader())
    region = _region(session)
    _ask_instance_only_if_told(session)
    unsigned = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y")
    if not unsigned and not waits.call("AWS credentials", session.get_credentials):
        raise OSError(_NO_CREDENTIALS)
    config = Config(
        signature_version=botocore.UNSIGNED if unsigned else "s3v4",
        connect_timeout=STALL_SECONDS,  # it also bounds each single write to the socket
        read_timeout=STALL_SECONDS,
        retries={"total_max_attempts": 1},  # botocore would not repeat a cut body, nor say why it waits
        max_pool_connections=_CONNECTIONS,
        # Other servers than Amazon's refuse the newer checksums, and all that is read has a digest anyway.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    client = session.create_client("s3", region_name=region, endpoint_url=_endpoint(), config=config)
    client.meta.events.register("before-send.s3", _send_small_bodies_at_once)
    client.meta.events.register("before-parse.s3", _refuse_cut_headers)
    return client


def encryption() -> dict[str, str]:
    """The arguments that ask the server to encrypt a new key, for a bucket whose policy demands them."""
    variables = {"ServerSideEncryption": "AWS_SERVER_SIDE_ENCRYPTION", "SSEKMSKeyId": "AWS_SSE_KMS_KEY_ID"}
    return {argument: value for argument, name in variables.items() if (value := os.environ.get(name))}


def _region(session: Any) -> str:
    """An empty variable is most often a CI secret that is not set, so it never leads to a default."""
    variables = {name: os.environ.get(name) for name in ("AWS_REGION", "AWS_DEFAULT_REGION")}
    for region in (*variables.values(), session.get_scoped_config().get("region")):
        if region and region.strip():
            session.set_config_variable("region", region.strip())
            return str(region.strip())
    for name, value in variables.items():
        if value is not None:
            raise ConfigError(f"{name} is empty; set it to the bucket's region, such as eu-west-1")
    return "us-east-1"  # Amazon names the right one in its first answer, and botocore follows that.


def _endpoint() -> str | None:
    """None leaves the choice to the profile."""
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"):
        if endpoint := os.environ.get(name):
            if not endpoint.startswith(("http://", "https://")):
                raise ConfigError(f"the S3 endpoint in {name} must begin with https:// or http://")
            return endpoint
    return None


def _ask_instance_only_if_told(session: Any) -> None:
    """Left alone, botocore asks the instance metadata service, and off EC2 that address may be anybody's."""
    session.set_config_variable("defaults_mode", "legacy")  # `auto` would ask it for the region
    if endpoint := os.environ.get("AWS_METADATA_ENDPOINT"):
        session.set_config_variable("ec2_metadata_service_endpoint", endpoint)
    elif not session.get_config_variable("ec2_metadata_service_endpoint"):
        session.get_component("credential_provider").remove("iam-role")


def _send_small_bodies_at_once(request: Any, **_: object) -> None:
    """botocore asks the server's leave before each body, which doubles the round trips of a small write."""
    if int(request.headers.get("Content-Length", 0)) < _ASK_FIRST_FROM_BYTES:
        request.headers.pop("Expect", None)


def _refuse_cut_headers(operation_model: Any, response_dict: dict[str, Any], **_: object) -> None:
    """Python takes an answer that is cut within its headers for a whole one with an empty body."""
    headers = response_dict["headers"]
    has_length = headers.get("Content-Length") or headers.get("Transfer-Encoding") == "chunked"
    if (
        operation_model.http["method"] != "HEAD"
        and response_dict["status_code"] in (200, 206)
        and not has_length
    ):
        raise HTTPClientError(error="the answer has no length")
