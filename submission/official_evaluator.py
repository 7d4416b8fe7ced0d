"""Runs the evaluator that is inside an image, as the organizers' script does."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from auxnav.common.errors import DatasetError, DependencyError
from auxnav.submission.challenges import Challenge
from auxnav.submission.container import Container
from auxnav.submission.container_engine import ContainerEngine, Image
from auxnav.submission.runtime.agents import FAILURE_MESSAGE, LOG_PREFIX
from auxnav.submission.runtime_runner import ImageError
from auxnav.tasks.measures import SCORE_TITLES

_OUTPUT_TIMEOUT_SECONDS = 900  # The runtime prints a line for each episode.
_SCORE_PATTERN = re.compile(rf"\b({'|'.join(SCORE_TITLES)}): ([\d.]+(?:e-\d+)?)$", re.IGNORECASE)
_ENGINE_ERROR_STATUS = 125  # The exit status of `docker run` and `podman run` when the engine itself fails.
_MAX_SYMLINK_DEPTH = 3  # As in data/scene_datasets/mp3d/SCAN.


class OfficialData(NamedTuple):
    directory: Path
    use_gpu: bool


def find_official_data(challenge: Challenge, directory: Path | None, use_gpu: bool) -> OfficialData | None:
    """Validate `directory`. Without it, use the starter kit's directory if that and a GPU are present."""
    if directory:
        if not (directory / challenge.minival_file).is_file():
            hint = f"Pass the starter kit's {challenge.data_directory} directory, with the scenes in it."
            raise DatasetError(directory, f"the directory has no {challenge.minival_file}", hint)
        return OfficialData(directory, use_gpu)
    default_directory = Path(challenge.data_directory)
    if use_gpu and shutil.which("nvidia-smi") and (default_directory / challenge.minival_file).is_file():
        return OfficialData(default_directory, use_gpu)
    return None


def run_official_evaluator(
    engine: ContainerEngine,
    image: Image,
    challenge: Challenge,
    observation_keys: Collection[str],
    data: OfficialData,
    log_path: Path,
) -> dict[str, float]:
    """Return the scores that the evaluator printed, by lowercase name."""
    flags = [
        *build_mount_flags(data.directory, challenge.data_mount_point),
        "--env=AGENT_EVALUATION_TYPE=local",
    ]
    if data.use_gpu:
        flags.append(engine.gpu_flag)
    container = Container(engine, image, flags, challenge.build_run_arguments(observation_keys))
    has_exited = False
    try:
        has_exited = _wait_for_exit(container)
    finally:
        exit_status = container.close(graceful=has_exited)
        log_path.write_text(container.format_log())
    if exit_status == _ENGINE_ERROR_STATUS:
        hint = "Install NVIDIA's container toolkit, or skip this check with --no-gpu."
        raise DependencyError(engine.program, f"cannot start the evaluator: {container.last_log_line}", hint)
    matches = filter(None, map(_SCORE_PATTERN.search, container.log_lines))
    scores = {match[1].lower(): float(match[2]) for match in matches}
    if not has_exited:
        failure = f"printed nothing for {_OUTPUT_TIMEOUT_SECONDS} s"
    elif exit_status:
        failure = f"exited with status {exit_status}"
    elif "spl" not in scores:
        failure = "printed no score"
    else:
        return scores
    agent_errors = (line for line in container.log_lines if line.startswith(LOG_PREFIX + FAILURE_MESSAGE))
    detail = next((line.removeprefix(LOG_PREFIX) for line in agent_errors), container.last_log_line)
    raise ImageError(image.name, f"the image's own evaluator {failure}, after: {detail}", f"Read {log_path}.")


def _wait_for_exit(container: Container) -> bool:
    """Return False if the container prints nothing for `_OUTPUT_TIMEOUT_SECONDS`."""
    line_count = -1
    while len(container.log_lines) > line_count:
        line_count = len(container.log_lines)
        try:
            container.receive_reply(_OUTPUT_TIMEOUT_SECONDS)
        except TimeoutError:
            continue
        return True
    return False


def build_mount_flags(directory: Path, mount_point: str) -> list[str]:
    """Mount `directory` read-only, and the targets of its symlinks too, since scenes are usually linked."""
    sources_by_target = {mount_point: directory.resolve()}
    for depth in range(1, _MAX_SYMLINK_DEPTH + 1):
        for link in directory.glob("/".join(["*"] * depth)):
            if link.is_symlink() and link.exists():
                target = os.path.normpath(
                    Path(mount_point, link.parent.relative_to(directory), link.readlink())
                )
                if not Path(target).is_relative_to(mount_point):
                    sources_by_target[target] = link.resolve()
    for path in (*sources_by_target, *sources_by_target.values()):
        if ":" in str(path):
            raise DatasetError(path, "an engine cannot mount a path with a colon", "Rename the directory.")
    return [f"--volume={source}:{target}:ro" for target, source in sources_by_target.items()]
