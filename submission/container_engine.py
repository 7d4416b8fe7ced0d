"""Drives Docker or podman through its command line."""

from __future__ import annotations

import json
import os
import re
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from auxnav.common.errors import ConfigError, DependencyError, SubmissionError
from auxnav.submission.image_reference import validate_image_reference

ENGINE_VARIABLE = "AUXNAV_ENGINE"
# Image labels. The Dockerfile sets the first three, and the tests' stub base image the last.
FORMAT_LABEL = "auxnav.format"
EDITION_LABEL = "auxnav.edition"
BASE_LABEL = "auxnav.base"
STUB_BASE_LABEL = "auxnav.stand-in"

_IMAGE_FORMAT = "1"
_ENGINE_PROGRAMS = ("docker", "podman")
_COMMAND_TIMEOUT_SECONDS = 30
_SOCKET_POLL_SECONDS = 0.05
_MAX_ULIMITS = {"nofile": (resource.RLIMIT_NOFILE, 1024), "nproc": (resource.RLIMIT_NPROC, 4096)}


class Image(NamedTuple):
    name: str
    id: str
    size_bytes: int
    labels: dict[str, str]
    environment: tuple[str, ...] = ()  # NAME=VALUE

    @classmethod
    def from_inspection(cls, name: str, inspection: Mapping[str, Any]) -> Image:
        """Parse the output of `image inspect`, from either engine or from the Engine API."""
        config = inspection.get("Config") or {}
        return cls(
            name=name,
            id=inspection["Id"].removeprefix("sha256:"),
            size_bytes=inspection.get("VirtualSize") or inspection["Size"],
            labels=config.get("Labels") or {},
            environment=tuple(config.get("Env") or ()),
        )

    @property
    def short_id(self) -> str:
        return self.id[:12]

    @property
    def default_output_directory(self) -> Path:
        return Path("runs/images", re.sub("[:/@]", "-", self.name))


class ContainerEngine(NamedTuple):
    program: str

    @property
    def is_podman(self) -> bool:
        return self.program == "podman"

    @property
    def gpu_flag(self) -> str:
        return "--device=nvidia.com/gpu=all" if self.is_podman else "--gpus=all"

    def inspect_image(self, name: str) -> Image:
        """Return a local image that the Dockerfile's default target built. Nothing is pulled."""
        hint = "Build the image with `auxnav image`."
        process = self.run_subcommand("image", "inspect", validate_image_reference(name))
        if process.returncode:
            raise SubmissionError(name, f"{self.program} has no such image", hint)
        image = Image.from_inspection(name, json.loads(process.stdout)[0])
        image_format = image.labels.get(FORMAT_LABEL)
        if image_format != _IMAGE_FORMAT:
            reason = (
                f"not a submission image: the label {FORMAT_LABEL} is {image_format!r}, not {_IMAGE_FORMAT!r}"
            )
            raise SubmissionError(name, reason, hint)
        return image

    def build_image(self, context_directory: Path, tag: str) -> None:
        # podman's own networks need more privileges.
        flags = ["--network=host"] if self.is_podman else []
        command = [self.program, "build", *flags, "--tag", tag, str(context_directory.absolute())]
        # Without BuildKit, Docker would build every stage.
        if subprocess.run(command, env={**os.environ, "DOCKER_BUILDKIT": "1"}).returncode:
            hint = "See the output above. A base image needs bash and a conda environment named habitat."
            raise SubmissionError(context_directory / "Dockerfile", f"`{self.program} build` failed", hint)

    def build_run_command(
        self, container_name: str, flags: Sequence[str], image: Image, arguments: Sequence[str]
    ) -> list[str]:
        isolation_flags = ["--rm", f"--name={container_name}", "--network=none", "--log-driver=none"]
        ulimit_flags = _build_ulimit_flags() if self.is_podman else []
        return [self.program, "run", *isolation_flags, *ulimit_flags, *flags, image.id, *arguments]

    @contextmanager
    def open_api(self) -> Iterator[str]:
        """Yield the address of the Engine API. evalai supports neither Docker contexts nor podman itself."""
        if not self.is_podman:
            process = self.run_subcommand("context", "inspect", "--format={{.Endpoints.docker.Host}}")
            yield process.stdout.strip()
            return
        with tempfile.TemporaryDirectory() as socket_directory:
            socket_path = Path(socket_directory, "podman.sock")
            command = [self.program, "system", "service", "--time=0", f"unix://{socket_path}"]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as service:
                try:
                    deadline = time.monotonic() + _COMMAND_TIMEOUT_SECONDS
                    while not socket_path.exists() and service.poll() is None and time.monotonic() < deadline:
                        time.sleep(_SOCKET_POLL_SECONDS)
                    yield f"unix://{socket_path}"
                finally:
                    service.terminate()

    def run_subcommand(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run a short command and capture its output. A timeout is returned as exit status 1."""
        command = [self.program, *arguments]
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_COMMAND_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, "", "")


def _build_ulimit_flags() -> list[str]:
    """Stay within this process's hard limits. podman would raise them, which fails inside a container."""
    flags = []
    for name, (resource_id, max_limit) in _MAX_ULIMITS.items():
        _, hard_limit = resource.getrlimit(resource_id)
        limit = max_limit if hard_limit == resource.RLIM_INFINITY else min(hard_limit, max_limit)
        flags.append(f"--ulimit={name}={limit}")
    return flags


def find_engine(program: str | None = None) -> ContainerEngine:
    """Return the engine that `program` or AUXNAV_ENGINE names, or else the first that is running."""
    program = program or os.environ.get(ENGINE_VARIABLE)
    if program and program not in _ENGINE_PROGRAMS:
        raise ConfigError(program, "no such container engine", "Choose docker or podman.")
    candidates = [program] if program else _ENGINE_PROGRAMS
    engines = [ContainerEngine(candidate) for candidate in candidates if shutil.which(candidate)]
    if not engines:
        raise DependencyError(program or "container engine", "not on the PATH", "Install Docker or podman.")
    for engine in engines:
        if engine.run_subcommand("info").returncode == 0:
            return engine
    reason = " and ".join(f"`{engine.program} info` fails" for engine in engines)
    raise DependencyError("container engine", reason, "Start the engine, and check your permissions.")
