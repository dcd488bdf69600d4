"""The JSON documents of an image, as far as Evalpin reads them. OCI's and Docker's have the same fields."""

import hashlib
import os
from typing import Annotated, TypeVar

import msgspec

from evalpin.errors import UnsupportedError

MAX_IMAGE_BYTES = 64 * 2**30
"""The limit on an image's layers together, both packed and unpacked."""
MAX_IMAGE_FILES = 2_000_000
MAX_LAYERS = 256

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}

T = TypeVar("T")
_Argument = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
"""Text that a process can be started with."""


class ImagePlatform(msgspec.Struct):
    os: str = ""
    architecture: str = ""

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"


class Descriptor(msgspec.Struct):
    digest: Annotated[str, msgspec.Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]
    platform: ImagePlatform | None = None


class ImageManifest(msgspec.Struct):
    """An image's configuration and layers, or else an index: the `manifests` of several platforms."""

    config: Descriptor | None = None
    layers: list[Descriptor] | None = None
    manifests: list[Descriptor] | None = None

    @property
    def blobs(self) -> list[Descriptor]:
        """The configuration, and then the layers from the lowest up."""
        if not self.config:
            raise UnsupportedError("its manifest names no configuration, so it is no OCI or Docker image")
        return [self.config, *(self.layers or ())]

    def for_this_host(self) -> str:
        """The digest of the index's manifest for this host's platform."""
        for entry in self.manifests or ():
            if entry.platform in (None, host_platform()):
                return entry.digest
        others = ", ".join(sorted({str(entry.platform) for entry in self.manifests or ()}))
        raise UnsupportedError(
            f"it is built for {others or 'no platform'}, and this host is {host_platform()}"
        )

    def check_limits(self) -> None:
        if len(self.layers or ()) > MAX_LAYERS:
            raise UnsupportedError(f"it has more layers than the limit of {MAX_LAYERS}")
        check_size(sum(blob.size for blob in self.blobs))


class ProcessSettings(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    entrypoint: list[_Argument] | None = None
    cmd: list[_Argument] | None = None
    working_dir: _Argument | None = None


class ImageConfiguration(ImagePlatform):
    config: ProcessSettings | None = None


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UnsupportedError(f"its manifest or configuration cannot be read: {error}") from None


def check_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise UnsupportedError(f"it is larger than the limit of {MAX_IMAGE_BYTES // 2**30} GB")


def host_platform() -> ImagePlatform:
    machine = os.uname().machine
    return ImagePlatform("linux", _ARCHITECTURES.get(machine, machine))


def sha256_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
