import os
import subprocess
import sys
import uuid
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.cli.main import main
from auxnav.configs.constants import STOP
from tests.helpers.checkpoints import write_untrained_checkpoint

# The MultiON recipes have the maps that are hardest to run on the image's onnxruntime 1.10.
RECIPES = {
    "pointnav-2019": "pointnav",
    "pointnav-2020": "pointnav-best edition=pointnav-2020 agent.localization=dead-reckoning",
    "pointnav-2021": "pointnav-rgbd edition=pointnav-2021",
    "multion-2021": "multion",
    "multion-2022": "multion-projneuralmap",
}


class BuiltImage(NamedTuple):
    tag: str
    run_directory: Path  # Holds best.safetensors and build/submission.


def write_early_stopping_checkpoint(path, recipe):
    """Raise the probability of FOUND. Otherwise an untrained MultiON agent may run all 2,500 steps."""
    checkpoint = load_checkpoint(write_untrained_checkpoint(path, *recipe.split()))
    if checkpoint.edition.task_spec.has_multiple_goals:
        weight = checkpoint.tensors["policy.actor.weight"]
        weight[STOP] = weight[STOP + 1 :].mean(0)
        checkpoint.tensors["policy.actor.bias"][STOP] = -3
        checkpoint.write_file(path)


@pytest.fixture(scope="session", autouse=True)
def skip_unless_enabled():
    if not os.environ.get("AUXNAV_TEST_IMAGES"):
        pytest.skip("`make test-image` runs these")


@pytest.fixture(autouse=True)
def select_podman(monkeypatch):
    monkeypatch.setenv("AUXNAV_ENGINE", "podman")


@pytest.fixture(scope="session")
def base_image():
    from tests.helpers.stub_base_image import ensure_base_image

    return ensure_base_image()


@pytest.fixture(scope="session")
def allocate_tag():
    """Return unique tags, whose images are removed after the session."""
    tags = []

    def create_tag():
        tags.append(f"auxnav-test:{uuid.uuid4().hex[:8]}")
        return tags[-1]

    yield create_tag
    subprocess.run(["podman", "rmi", "--ignore", *reversed(tags)], capture_output=True)


@pytest.fixture(scope="session")
def get_image(base_image, allocate_tag, tiny_data_directory, tmp_path_factory):
    """Return an edition's `BuiltImage`, which is built once."""

    @cache
    def build_image(edition):
        run_directory = tmp_path_factory.mktemp(edition)
        tag = allocate_tag()
        (run_directory / "data").symlink_to(tiny_data_directory)
        write_early_stopping_checkpoint(run_directory / "best.safetensors", RECIPES[edition])
        flags = (
            "--edition",
            edition,
            "--base",
            base_image,
            "--tag",
            tag,
            "--limit",
            "2",
            "--engine",
            "podman",
        )
        with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(SystemExit) as exit_info:
            monkeypatch.chdir(run_directory)
            monkeypatch.setattr(sys, "argv", ["auxnav", "image", ".", *flags])
            main()
        assert exit_info.value.code == 0
        return BuiltImage(tag, run_directory)

    return build_image


@pytest.fixture
def derive_image(get_image, allocate_tag, tmp_path):
    """Extend an edition's image with `files` (text by path) and Dockerfile instructions. Return the tag."""

    def build_derived_image(files, *instructions, edition="pointnav-2019"):
        context_directory = tmp_path / uuid.uuid4().hex
        context_directory.mkdir()
        dockerfile_lines = [f"FROM {get_image(edition).tag}"]
        for index, (path, text) in enumerate(files.items()):
            (context_directory / str(index)).write_text(text)
            dockerfile_lines.append(f"COPY {index} {path}")
        (context_directory / "Dockerfile").write_text("\n".join([*dockerfile_lines, *instructions]))
        tag = allocate_tag()
        command = ["podman", "build", "--layers=false", "--tag", tag, context_directory]
        subprocess.run(command, check=True, capture_output=True)
        return tag

    return build_derived_image
