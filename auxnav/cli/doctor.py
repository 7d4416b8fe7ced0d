"""`auxnav doctor`."""

import platform
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing
from ctypes.util import find_library
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from auxnav.cli.options import HabitatPythonOption
from auxnav.common.errors import DependencyError, InputError

_COMPONENT_COLUMN_WIDTH = 17
_STATUS_COLUMN_WIDTH = 9
_EGL_HINT = "Only habitat-sim needs EGL. Install NVIDIA's driver or, on Debian, libegl1 and libgl1-mesa-dri."
_HABITAT_HINTS = {
    "habitat-sim": "Only for --backend habitat. Install it in the Python that --habitat-python names: "
    "conda install habitat-sim headless -c conda-forge -c aihabitat",
    "habitat-lab": "Only for habitat.Benchmark. Install it from github.com/facebookresearch/habitat-lab.",
}
# The name, the recipe that uses it, and the hint if it is missing.
_DATASETS = (
    ("generated houses", "pointnav", "Training generates them on first use, as does `auxnav data generate`."),
    (
        "Gibson",
        "pointnav-gibson",
        "Optional. Request the scenes at github.com/StanfordVL/GibsonEnv, "
        "and download pointnav_gibson_v1.zip from habitat-lab's DATASETS.md.",
    ),
    (
        "Matterport3D",
        "multion-mp3d",
        "Optional. Request the scenes at niessner.github.io/Matterport, "
        "and download the MultiON challenge's episodes.",
    ),
)


class DiagnosticResult(NamedTuple):
    component: str
    description: str
    hint: str = ""  # empty if the check passed
    is_fatal: bool = False

    @property
    def status(self) -> str:
        if self.is_fatal:
            return "BROKEN"
        return "missing" if self.hint else "ok"


def run_doctor(habitat_python: HabitatPythonOption = None) -> None:
    """Check Python, torch, CUDA, EGL, Habitat, the container engine, evalai and the datasets."""
    checks = (_check_python, _check_torch, _check_habitat, _check_engine, _check_evalai, _check_datasets)
    broken_components = []
    for run_check in checks:
        for result in run_check():
            columns = result.component.ljust(_COMPONENT_COLUMN_WIDTH) + result.status.ljust(
                _STATUS_COLUMN_WIDTH
            )
            print(columns + result.description, flush=True)
            if result.hint:
                print(" " * len(columns) + result.hint)
            if result.is_fatal:
                broken_components.append(result.component)
    if broken_components:
        reason = "a required dependency is broken"
        raise DependencyError(" and ".join(broken_components), reason, "Follow the hint above.")


def _check_python() -> Iterator[DiagnosticResult]:
    yield DiagnosticResult(
        "Python", f"{platform.python_version()} on {platform.machine()}, at {sys.executable}"
    )


def _check_torch() -> Iterator[DiagnosticResult]:
    try:
        import torch
    except (ImportError, OSError) as error:
        yield DiagnosticResult(
            "torch", f"the import fails: {error}", "Reinstall torch with pip.", is_fatal=True
        )
        return
    yield DiagnosticResult("torch", f"{torch.__version__}, with {torch.get_num_threads()} threads")
    if torch.cuda.is_available():
        device_names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        hint = (
            "" if find_spec("numba_cuda") else 'To simulate on the GPU: pip install ".[cuda]" in the clone.'
        )
        yield DiagnosticResult("CUDA", f"{torch.version.cuda}: {', '.join(device_names)}", hint)
    elif torch.version.cuda:
        hint = "Optional. If the machine has a GPU, check its driver with nvidia-smi."
        yield DiagnosticResult("CUDA", "torch finds no GPU", hint)
    else:
        hint = "Optional. To use a GPU, install a CUDA build of torch."
        yield DiagnosticResult("CUDA", "this torch build is CPU-only", hint)


def _check_habitat() -> Iterator[DiagnosticResult]:
    from auxnav.simulator.habitat.interpreter import find_installed_packages, find_selected_interpreter

    try:
        interpreter = find_selected_interpreter() or sys.executable
        versions = find_installed_packages()
    except DependencyError as error:
        yield DiagnosticResult("habitat-sim", f"{error.source}: {error.reason}", error.hint, is_fatal=True)
        return
    yield _check_egl(has_habitat="habitat-sim" in versions)
    for package, hint in _HABITAT_HINTS.items():
        if package in versions:
            yield DiagnosticResult(package, f"{versions[package]}, in {interpreter}")
        else:
            yield DiagnosticResult(package, f"not installed in {interpreter}", hint)


def _check_egl(has_habitat: bool) -> DiagnosticResult:
    if not has_habitat:
        library = find_library("EGL")
        return DiagnosticResult("EGL", library or "no library found", "" if library else _EGL_HINT)

    from auxnav.configs.edition import load_edition
    from auxnav.simulator.habitat.client import RenderWorker

    try:
        with closing(RenderWorker(load_edition("pointnav").camera, ["depth"])) as worker:
            worker.render_empty_scene()
    except InputError as error:
        return DiagnosticResult("EGL", error.reason, _EGL_HINT)
    return DiagnosticResult("EGL", "habitat-sim rendered a frame")


def _check_engine() -> Iterator[DiagnosticResult]:
    from auxnav.submission.container_engine import find_engine

    try:
        yield DiagnosticResult("container engine", find_engine().program)
    except InputError as error:
        yield DiagnosticResult("container engine", error.reason, f"Only for submitting. {error.hint}")


def _check_evalai() -> Iterator[DiagnosticResult]:
    """Locate the program without running it, since each of its commands accesses the network."""
    program = shutil.which("evalai")
    if not program:
        hint = "Only for submitting. evalai needs its own Python 3.9: pipx install --python python3.9 evalai"
        yield DiagnosticResult("evalai", "not on the PATH", hint)
    elif not (Path.home() / ".evalai/token.json").is_file():
        hint = 'Only for submitting. Save {"token": "..."} from your EvalAI profile as ~/.evalai/token.json.'
        yield DiagnosticResult("evalai", f"{program}, with no token", hint)
    else:
        yield DiagnosticResult("evalai", f"{program}, with a token")


def _check_datasets() -> Iterator[DiagnosticResult]:
    from auxnav.configs.edition import load_edition
    from auxnav.configs.recipe import load_recipe
    from auxnav.tasks.dataset import DatasetSplit

    for dataset_name, recipe_name, missing_hint in _DATASETS:
        recipe = load_recipe(recipe_name)
        edition = load_edition(recipe.edition)
        val_file = recipe.data.get_split_file("val", edition)
        if not val_file.exists():
            yield DiagnosticResult(dataset_name, f"no {val_file}", missing_hint)
            continue
        try:
            split = DatasetSplit(val_file, Path(recipe.data.scenes), edition.task)
            scenes = {shard.scene for shard in split.shards}
        except InputError as error:
            yield DiagnosticResult(dataset_name, f"{error.source}: {error.reason}", error.hint)
            continue
        present_count = sum(scene.path.exists() for scene in scenes)
        description = f"{present_count} of val's {len(scenes)} scenes are in {recipe.data.scenes}"
        hint = f"`auxnav data check {recipe_name}` lists the others." if present_count < len(scenes) else ""
        yield DiagnosticResult(dataset_name, description, hint)
