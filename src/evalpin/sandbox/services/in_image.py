"""The command of a service that has a container of its own."""

import os
from dataclasses import replace
from pathlib import Path

from evalpin.errors import UnsupportedError
from evalpin.records.workflow import Service
from evalpin.sandbox.command import default_variables
from evalpin.sandbox.containers import fitting
from evalpin.sandbox.devices.gpu import find_gpus
from evalpin.sandbox.image.unpacked import UnpackedImage
from evalpin.sandbox.isolation import Command, Isolation
from evalpin.sandbox.job import AttemptError, Job
from evalpin.sandbox.mounts import declared_mounts
from evalpin.sandbox.project.in_service_image import workspace_places

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")


def service_in_image(service: Service, job: Job, runner: Command, isolation: Isolation) -> Command:
    """The service keeps the `runner`'s network, secrets, clock and mounts, and gets none of its programs."""
    image = job.toolchain.service_images[service.name]
    shared = {
        name: value
        for name, value in runner.env.items()
        if name not in _SEARCH_PATHS and runner.own_env.get(name) != value
    }
    own = {**default_variables(job, isolation.places), **fitting.variables(image, job.environment)}
    if job.collects_spans:  # It would lead the service's spans past the collector.
        own.pop("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", None)
    if any(place.endswith(".py") for place in workspace_places(service)):
        # The subject's script must import the subject's modules, and not a copy that the image was built with.
        folders = runner.env["PYTHONPATH"].split(os.pathsep)
        pinned = [folder for folder in folders if Path(folder).is_relative_to(isolation.places.workspace)]
        own["PYTHONPATH"] = os.pathsep.join(filter(None, [*pinned, image.env.get("PYTHONPATH")]))
    probe = service.ready.command if service.ready else ()
    command = replace(
        runner,
        argv=image.argv(service.command),
        env={**own, **shared, **service.env},
        mounts=declared_mounts(job)[0],
        workdir=os.path.join("/", image.workdir),
        stand_ins={},
        image=image,
        root_name=f"service-{service.name}.root",
        shares_root=bool(probe),  # The probe may look for a socket or a file that the service has made.
    )
    if not command.argv:
        message = f"the service {service.name} needs a `command`, since {image} names none"
        raise AttemptError("invalid_input", message)
    for argv in filter(None, (command.argv, probe)):
        _require(argv[0], image, service)
    return find_gpus().given_to(command, isolation) if job.environment.gpu else command


def _require(program: str, image: UnpackedImage, service: Service) -> None:
    """A program that is named by its path may lie in a mount, and so may the folders of a service's own `PATH`."""
    if Path(program).name == program and "PATH" not in service.env:
        try:
            image.require(program)
        except UnsupportedError as error:
            raise AttemptError("unsupported", f"the service {service.name} cannot start: {error}") from None
