"""Names an evaluation's output directory, and replaces its contents without losing a complete evaluation.

The directory may also contain a user's files, so it is never renamed, and its `OutputManifest` lists the
files that may be replaced. An evaluation is written to a staging directory inside it, whose name is the
state of the replacement:

    partial     being written; the previous evaluation is unchanged
    complete    written; the previous evaluation's files are being removed
    installing  its files are being moved into the output directory

After a crash, `partial` is discarded and the other two states are rolled forward.
"""

from __future__ import annotations

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from auxnav.common.errors import OutputError
from auxnav.common.output_manifest import OutputManifest
from auxnav.local_eval.schemas import EPISODES_FILE_NAME, SUMMARY_FILE_NAME

REPORT_FILE_NAME = "report.html"
STAGING_ROOT = ".auxnav-eval"

_COMMAND = "eval"
_OBSERVATIONS_DIRECTORY = "observations"
_PARTIAL = "partial"
_COMPLETE = "complete"
_INSTALLING = "installing"
_MAX_LABEL_LENGTH = 100
_DIGEST_LENGTH = 8
# The keys of summary.json that, with the agent, determine the scores.
_SETTING_KEYS = ("trained_steps", "image_id", "digests", "seed", "backend", "overrides", "lighting")

_logger = logging.getLogger(__name__)


def get_video_name(episode_index: int) -> str:
    return f"videos/{episode_index}.mp4"


def get_trajectory_name(episode_index: int, file_format: str) -> str:
    return f"trajectories/{episode_index}.{file_format}"


def get_observations_name(episode_index: int) -> str:
    return f"{_OBSERVATIONS_DIRECTORY}/{episode_index}.npz"


def build_directory_name(split: str, settings: Mapping[str, object]) -> str:
    """Return `split` followed by a label for each truthy value of `settings`, as in `val-limit100-seed1`.

    A path, or a value that is unsafe in a file name, is represented by a digest.
    """
    settings = {name: value for name, value in settings.items() if value}
    paths = {name: str(value.resolve()) for name, value in settings.items() if isinstance(value, Path)}
    labels = [_format_label(name, value) for name, value in settings.items() if name not in paths]
    suffix = "".join(f"-{label}" for label in labels)
    safe_suffix = re.sub(r"[^\w.=-]", "_", suffix, flags=re.ASCII)[:_MAX_LABEL_LENGTH]
    if paths or safe_suffix != suffix:
        return f"{split}{safe_suffix}-{_compute_digest([suffix, paths])}"
    return f"{split}{suffix}"


def _format_label(name: str, value: object) -> str:
    if isinstance(value, Mapping):
        return "-".join(f"{key}={item}" for key, item in sorted(value.items()))
    return value if isinstance(value, str) else f"{name}{value}"


def _compute_digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def check_output_file(output_directory: Path, name: str) -> None:
    """Raise `OutputError` if writing `name` would replace a user's file."""
    OutputManifest(output_directory, _COMMAND).check_writable(name)


@contextmanager
def stage_evaluation(
    output_directory: Path,
    *,
    has_report: bool = False,
    has_observations: bool = False,
    archive_previous: bool = False,
) -> Iterator[Path]:
    """Yield an empty directory whose contents replace the evaluation in `output_directory` on success.

    Raises `OutputError` on entry if a user's file has the name of a result file, or of the report or an
    observation file if `has_report` or `has_observations` is set. With `archive_previous`, a previous
    evaluation that had other settings is moved to a sibling directory instead of being deleted.
    """
    _check_output_paths(output_directory, has_report, has_observations)
    new_directories = [path for path in (output_directory, *output_directory.parents) if not path.exists()]
    staging_root = output_directory / STAGING_ROOT
    staging_directory = staging_root / _PARTIAL
    try:
        with _lock_staging_root(staging_root):
            _install_staged_files(output_directory, archive_previous=True)
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            try:
                yield staging_directory
                staging_directory.rename(staging_root / _COMPLETE)
                _install_staged_files(output_directory, archive_previous)
            except BaseException:
                shutil.rmtree(staging_directory, ignore_errors=True)
                _install_staged_files(output_directory, archive_previous)
                raise
    finally:
        with suppress(OSError):  # `rmdir` fails at the first directory that is not empty.
            for directory in new_directories:
                directory.rmdir()


def recover_evaluation(output_directory: Path) -> None:
    """Complete a replacement during which `auxnav eval` was killed."""
    staging_root = output_directory / STAGING_ROOT
    if any((staging_root / state).exists() for state in (_COMPLETE, _INSTALLING)):
        with _lock_staging_root(staging_root):
            _install_staged_files(output_directory, archive_previous=True)


def _check_output_paths(output_directory: Path, has_report: bool, has_observations: bool) -> None:
    names = [SUMMARY_FILE_NAME, EPISODES_FILE_NAME]
    if has_report:
        names.append(REPORT_FILE_NAME)
    if has_observations:
        paths = (output_directory / _OBSERVATIONS_DIRECTORY).glob("*.npz")
        episode_indices = {0, *(int(path.stem) for path in paths if path.stem.isdecimal())}
        names += map(get_observations_name, sorted(episode_indices))
    OutputManifest(output_directory, _COMMAND).check_writable(*names)


@contextmanager
def _lock_staging_root(staging_root: Path) -> Iterator[None]:
    staging_root.mkdir(parents=True, exist_ok=True)
    lock_path = staging_root / "lock"
    try:
        lock = filelock.FileLock(lock_path).acquire(timeout=0)
    except filelock.Timeout:
        hint = "Wait until it finishes, or choose another directory with --out."
        raise OutputError(staging_root.parent, "another evaluation is writing here", hint) from None
    try:
        with lock:
            try:
                yield
            finally:
                lock_path.unlink(missing_ok=True)
    finally:
        with suppress(OSError):  # It contains files that the next command will install.
            staging_root.rmdir()


def _install_staged_files(output_directory: Path, archive_previous: bool) -> None:
    """Roll the replacement forward. This is idempotent, so it can be repeated after any interruption."""
    manifest = OutputManifest(output_directory, _COMMAND)
    complete_directory = output_directory / STAGING_ROOT / _COMPLETE
    installing_directory = complete_directory.with_name(_INSTALLING)
    if complete_directory.exists():
        previous_names = _sort_summary_last(manifest.list_files())
        archive = _find_archive_directory(output_directory, complete_directory) if archive_previous else None
        if archive:
            _move_files(previous_names, output_directory, archive)
            _logger.warning(
                "%s held an evaluation with other settings, which was moved to %s.", output_directory, archive
            )
        manifest.remove_files(*reversed(previous_names))
        complete_directory.rename(installing_directory)
    if installing_directory.exists():
        paths = [path for path in installing_directory.rglob("*") if path.is_file()]
        names = _sort_summary_last(path.relative_to(installing_directory).as_posix() for path in paths)
        _move_files(names, installing_directory, output_directory)
        shutil.rmtree(installing_directory)


def _sort_summary_last(names: Iterable[str]) -> list[str]:
    """summary.json marks a directory as complete, so it is installed last and deleted first."""
    return sorted(names, key=lambda name: name == SUMMARY_FILE_NAME)


def _move_files(names: Iterable[str], source_directory: Path, target_directory: Path) -> None:
    sources = {name: source_directory / name for name in names}
    OutputManifest(target_directory, _COMMAND).install_files(sources)


def _find_archive_directory(output_directory: Path, staged_directory: Path) -> Path | None:
    """Return the destination of the previous evaluation, or None if it has the staged one's settings."""
    try:
        previous_summary = json.loads((output_directory / SUMMARY_FILE_NAME).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    staged_summary = json.loads((staged_directory / SUMMARY_FILE_NAME).read_bytes())
    if _get_settings(previous_summary) == _get_settings(staged_summary):
        return None
    # Equal summaries are the same result, so an archive never overwrites a different one.
    return output_directory.with_name(f"{output_directory.name}-previous-{_compute_digest(previous_summary)}")


def _get_settings(summary: Mapping[str, object]) -> list[object]:
    # A checkpoint has many equivalent paths, and its default directory already identifies it.
    agent = None if "trained_steps" in summary else summary.get("agent")
    summary = {"lighting": "scene", **summary}  # Older summaries lack this key.
    return [agent, *(summary.get(key) or None for key in _SETTING_KEYS)]
