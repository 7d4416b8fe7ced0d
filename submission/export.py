"""Exports a checkpoint as a build context for `docker build`."""

from __future__ import annotations

import hashlib
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from auxnav.agent.checkpoint import CONVERTED_FROM_KEY, Checkpoint
from auxnav.agent.inference import InferencePolicy
from auxnav.common.atomic_write import write_atomically
from auxnav.common.errors import CheckpointError, OutputError
from auxnav.common.output_manifest import OutputManifest
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import SimulatorSettings
from auxnav.submission.cache import get_cached_checkpoint_path
from auxnav.submission.challenges import Challenge
from auxnav.submission.image_reference import validate_image_reference
from auxnav.submission.onnx_export import export_onnx, translate_export_errors
from auxnav.submission.parity import ParityResult, compare_with_checkpoint
from auxnav.submission.runtime.onnx_policy import GRAPH_FILE, MANIFEST_FILE
from auxnav.submission.runtime_runner import OnnxRunner
from auxnav.submission.schemas import AgentManifest
from auxnav.tasks.episodes import Episodes

_PACKAGE_DIRECTORY = Path(__file__).parent


class Exporter:
    """The constructor makes every check that needs no episode.

    With `has_overrides`, the settings of `checkpoint` differ from those in its file.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        challenge: Challenge,
        output_directory: Path,
        base_image: str | None = None,
        seed: int = 0,
        has_overrides: bool = False,
    ) -> None:
        assert checkpoint.path
        self.edition = load_edition(challenge.edition)
        self._challenge = challenge
        self._checkpoint_path = checkpoint.path
        self._policy = checkpoint.build_policy(self.edition)
        self._base_image = validate_image_reference(base_image) if base_image else ""
        if self._policy.map.privileged_sensors:
            reason = (
                f"the agent reads an oracle map ({checkpoint.recipe.agent.map}), which no challenge provides"
            )
            raise CheckpointError(
                checkpoint.path, reason, "Submit an agent that builds its own map, or has none."
            )
        if self._policy.privileged_sensors:
            reason = "`agent.localization` is true-pose, which this challenge does not provide"
            raise CheckpointError(checkpoint.path, reason, "Add agent.localization=odometry.")
        self._output = OutputManifest(output_directory, "export")
        _check_dedicated_directory(self._output)
        self._checkpoint_content = (
            checkpoint.serialize_safetensors() if has_overrides else checkpoint.path.read_bytes()
        )
        episode_file = checkpoint.recipe.data.episodes
        has_generated_data = (
            not episode_file or checkpoint.edition.generated_dataset_directory in episode_file
        )
        self._manifest = AgentManifest(
            edition=challenge.edition,
            checkpoint_sha256=hashlib.sha256(self._checkpoint_content).hexdigest(),
            trained_steps=checkpoint.step,
            generated_houses_only=has_generated_data and CONVERTED_FROM_KEY not in checkpoint.training,
            seed=seed,
        )

    def write_export(self, episodes: Episodes, simulator_settings: SimulatorSettings) -> ParityResult:
        """Write nothing unless the graph selects the same actions as the checkpoint in `episodes`."""
        agent_files = {
            GRAPH_FILE: export_onnx(InferencePolicy(self._policy, self._manifest.seed), self.edition),
            MANIFEST_FILE: self._manifest.serialize_json(),
        }
        files = {
            **{f"agent/{name}": content for name, content in agent_files.items()},
            **self._build_entry_files(),
            **{f"runtime/{path.name}": path.read_bytes() for path in _PACKAGE_DIRECTORY.glob("runtime/*.py")},
            "Dockerfile": self._render_dockerfile().encode(),
        }
        self._output.check_writable(*files)
        parity = self._check_parity(agent_files, episodes, simulator_settings)
        write_atomically(get_cached_checkpoint_path(self._manifest), self._checkpoint_content)
        self._output.write_files(files)
        self._remove_stale_files(set(self._output.list_files()) - set(files))
        return parity

    def _check_parity(
        self, agent_files: dict[str, bytes], episodes: Episodes, simulator_settings: SimulatorSettings
    ) -> ParityResult:
        with tempfile.TemporaryDirectory() as agent_directory:
            for name, content in agent_files.items():
                Path(agent_directory, name).write_bytes(content)
            with translate_export_errors(self._policy):  # onnxruntime may lack a kernel for a dtype.
                runner = OnnxRunner(Path(agent_directory), self.edition)
        parity = compare_with_checkpoint(
            runner, self._policy, self._manifest.seed, episodes, simulator_settings
        )
        if mismatch := parity.describe_mismatch():
            reason = f"the ONNX graph differs from the checkpoint: {mismatch}"
            hint = "Rounding can cause that in a few episodes, so try a larger --limit."
            if self._policy.settings.plugin_files:
                hint += " A plugin must not branch on tensor values, or keep state outside its arguments."
            raise CheckpointError(self._checkpoint_path, reason, hint)
        return parity

    def _build_entry_files(self) -> dict[str, bytes]:
        challenge = self._challenge
        templates = _PACKAGE_DIRECTORY / "entry"
        arguments = ' --evaluation "$AGENT_EVALUATION_TYPE" "$@"' if challenge.has_remote_mode else ""
        script = f"#!/usr/bin/env bash\nexec python -u {challenge.python_program}{arguments}\n"
        files = {
            f"entry/{challenge.shell_script}": script.encode(),
            f"entry/{challenge.python_program}": (templates / "entrypoint.py").read_bytes(),
        }
        if challenge.track_config:
            template = templates / Path(challenge.track_config).name
            files[f"entry/{challenge.track_config}"] = template.read_bytes()
        return files

    def _render_dockerfile(self) -> str:
        """Return the top-level Dockerfile, with this export's values as the defaults of its arguments."""
        text = (_PACKAGE_DIRECTORY / "Dockerfile").read_text()
        text = re.sub(r"(?<=\$\{EDITION:-)[\w-]+", self._challenge.edition, text)
        for name, value in {
            "EDITION": self._challenge.edition,
            "BASE": self._base_image,
            "EXPORT": ".",
        }.items():
            text = re.sub(rf"(?m)^ARG {name}=.*", f"ARG {name}={value}", text)
        return text

    def _remove_stale_files(self, names: set[str]) -> None:
        """Remove what an earlier export or an import of `runtime` left, since the image would include it."""
        self._output.remove_files(*names)
        with suppress(OSError):  # It is absent, or this edition needs it.
            (self._output.directory / "entry/configs").rmdir()
        shutil.rmtree(self._output.directory / "runtime/__pycache__", ignore_errors=True)


def _check_dedicated_directory(output: OutputManifest) -> None:
    """The directory is a build context, so it must be empty or hold an earlier export."""
    has_files = any(not path.name.startswith(".auxnav-") for path in output.directory.glob("*"))
    if has_files and not output.list_files():
        reason = "the directory is not empty, and is not an export"
        raise OutputError(output.directory, reason, "Choose another directory with --out.")
