"""Recognizes output files by their content, for directories that have no manifest.

auxnav 0.1.0 wrote no manifest, and `cp DIRECTORY/*` omits it. Users already have files with the names and
markers below, so entries may be added but never changed. The current writers must keep the markers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

_PREFIX_BYTES = 1 << 20  # A video's marker follows its index, which takes about 12 bytes per frame.
_ANALYSIS_NAMES = ("collisions", "position", "openness", "pretraining", "goal-memory")
_COMPANION_SUFFIXES = (".csv", ".pdf", ".svg")
_EXPORT_FILES = (
    "Dockerfile",
    "agent/agent.json",
    "agent/agent.onnx",
    "entry/agent.py",
    "entry/configs/multinav_cyl.yaml",
    "entry/evaluate.py",
    "entry/submission.sh",
    "entry/submit.sh",
    "runtime/__init__.py",
    "runtime/agents.py",
    "runtime/benchmark.py",
    "runtime/graph.py",
    "runtime/install.py",
    "runtime/main.py",
    "runtime/onnx_policy.py",
    "runtime/pipe.py",
    "runtime/stdio_protocol.py",
    "runtime/verify.py",
)


def find_legacy_outputs(directory: Path) -> dict[str, str]:
    """Return the command that wrote each recognized file, by its POSIX path relative to `directory`."""
    return {
        path.relative_to(directory).as_posix(): command
        for command, find_files in _FINDERS.items()
        for path in find_files(directory)
        if path.is_file()
    }


def find_companion_outputs(directory: Path) -> dict[str, str]:
    """Like `find_legacy_outputs`, for the CSV and vector files that accompany a recognized report.

    They have no marker, and auxnav 0.1.0 did not write them, so a file with such a name may be the user's.
    """
    companions = {}
    for name, command in find_legacy_outputs(directory).items():
        path = directory / name
        companion_paths: list[Path] = []
        if command == "report":
            companion_paths += path.with_name(f"{path.stem}-files").glob("*")
        elif path.suffix == ".png":
            companion_paths += map(path.with_suffix, _COMPANION_SUFFIXES)
        for companion_path in filter(Path.is_file, companion_paths):
            companions[companion_path.relative_to(directory).as_posix()] = command
    return companions


def _read_prefix(path: Path, byte_count: int = _PREFIX_BYTES) -> bytes:
    """Return no bytes if `path` is not a readable regular file."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(byte_count)
    except OSError:
        return b""


def _has_prefix(path: Path, prefix: bytes) -> bool:
    return _read_prefix(path, len(prefix)) == prefix


def _has_markers(path: Path, *markers: bytes) -> bool:
    prefix = _read_prefix(path)
    return all(marker in prefix for marker in markers)


def _is_observation_archive(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return {"position.npy", "compass.npy"} <= set(archive.namelist())
    except (BadZipFile, OSError):
        return False


def _find_training_files(directory: Path) -> Iterator[Path]:
    if _has_markers(directory / "last.safetensors", b'"__metadata__"', b'"auxnav"'):
        for name in ("last.safetensors", "best.safetensors", "recipe.yaml", "metrics.jsonl"):
            yield directory / name


def _find_evaluation_files(directory: Path) -> Iterator[Path]:
    if _has_markers(directory / "summary.json", b'"episode_file"'):
        yield directory / "summary.json"
    if _has_markers(directory / "episodes.jsonl", b'"final_position"'):
        yield directory / "episodes.jsonl"
    if _has_prefix(directory / "report.html", b"<!-- written by auxnav eval -->"):
        yield directory / "report.html"
    for path in directory.glob("videos/*.mp4"):
        if path.stem.isdigit() and _has_markers(path, b"written by auxnav eval --videos"):
            yield path
    for path in directory.glob("observations/*.npz"):
        if path.stem.isdigit() and _is_observation_archive(path):
            yield path


def _find_comparison_files(directory: Path) -> Iterator[Path]:
    """`auxnav report --out` accepts any file name."""
    for path in directory.glob("*"):
        if _has_prefix(path, b"<!-- written by auxnav report -->"):
            yield path


def _find_study_files(directory: Path) -> Iterator[Path]:
    if _has_prefix(directory / "tables.md", b"Scores in percent on"):
        yield directory / "tables.md"
        yield directory / "curves.png"
    for path in directory.glob("results/*-seed*.json"):
        if _has_markers(path, b'"arm"', b'"recipe"', b'"points"'):
            yield path


def _find_analysis_files(directory: Path) -> Iterator[Path]:
    for name in _ANALYSIS_NAMES:
        if _has_prefix(directory / f"{name}.md", f"# auxnav analyse {name}".encode()):
            yield directory / f"{name}.md"
            yield directory / f"{name}.png"


def _find_export_files(directory: Path) -> Iterator[Path]:
    if _has_markers(directory / "agent/agent.json", b'"checkpoint_sha256"'):
        for name in _EXPORT_FILES:
            yield directory / name


def _find_verification_files(directory: Path) -> Iterator[Path]:
    """An interrupted verification left only its logs, which are recognized under `runs/images`."""
    has_record = _has_markers(directory / "rehearsal.json", b'"image_id"', b'"official_fault"')
    if has_record:
        yield directory / "rehearsal.json"
    if has_record or directory.absolute().parent.match("runs/images"):
        yield directory / "container.log"
        yield directory / "official.log"


_FINDERS: dict[str, Callable[[Path], Iterator[Path]]] = {
    "train": _find_training_files,
    "eval": _find_evaluation_files,
    "report": _find_comparison_files,
    "study": _find_study_files,
    "analyse": _find_analysis_files,
    "export": _find_export_files,
    "rehearse": _find_verification_files,
}
