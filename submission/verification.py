"""Verifies that an image starts, selects its checkpoint's actions, and finishes within the time limit."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from auxnav.agent.checkpoint import Checkpoint, load_checkpoint
from auxnav.common.errors import CheckpointError
from auxnav.common.output_manifest import OutputManifest
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import SimulatorSettings
from auxnav.submission.cache import (
    find_verification_record,
    get_cached_checkpoint_path,
    save_verification_record,
)
from auxnav.submission.challenges import CHALLENGES, FULL_SPLIT_EPISODE_COUNT, POINTNAV_2019, Challenge
from auxnav.submission.console import BYTES_PER_GIB, format_scores, format_size, print_status
from auxnav.submission.container_engine import EDITION_LABEL, STUB_BASE_LABEL, ContainerEngine, Image
from auxnav.submission.container_runner import DEFAULT_STEP_TIMEOUT_SECONDS, ContainerRunner
from auxnav.submission.official_evaluator import OfficialData, run_official_evaluator
from auxnav.submission.parity import compare_with_checkpoint
from auxnav.submission.runtime_runner import ImageError
from auxnav.submission.schemas import AgentManifest, Handshake, VerificationRecord, VerificationResult
from auxnav.tasks.episodes import Episodes

MAX_IMAGE_BYTES = 40 * BYTES_PER_GIB  # EvalAI's default. `auxnav push` checks the challenge's own limit.
# The rest of a time limit is reserved for the organizers' simulator and their slower CPUs.
_AGENT_TIME_FRACTION = 0.5
_REMOTE_MODE_SETTING = "AGENT_EVALUATION_TYPE=remote"
_RECORD_FILE = "rehearsal.json"
_CONTAINER_LOG_FILE = "container.log"
_OFFICIAL_LOG_FILE = "official.log"


@dataclass
class ImageVerification:
    engine: ContainerEngine
    image: Image
    select_episodes: Callable[[Checkpoint, Edition], Episodes]
    output_directory: Path
    checkpoint_path: Path | None = None  # By default, the copy that the export cached.
    plugins: Sequence[Path] = ()
    official_data: OfficialData | None = None
    timeout_seconds: float = DEFAULT_STEP_TIMEOUT_SECONDS
    time_limit_minutes: float | None = None  # By default, the challenge's.
    lighting: str | None = None  # By default, the checkpoint's.

    @property
    def _challenge(self) -> Challenge:
        return CHALLENGES[self.image.labels[EDITION_LABEL]]

    @property
    def _output(self) -> OutputManifest:
        return OutputManifest(self.output_directory, "rehearse")

    def run_checks(self) -> VerificationResult:
        """Print each check as it passes, and record the outcome. An `ImageError` is recorded and raised."""
        self._output.check_writable(_RECORD_FILE, _CONTAINER_LOG_FILE, _OFFICIAL_LOG_FILE)
        # The outcome of the image's own evaluator remains valid until that runs again.
        previous = find_verification_record(self.image) or VerificationRecord(image_id=self.image.id)
        official_scores = previous.result.official_scores if previous.result else None
        official_error = previous.official_error
        try:
            result = self._run_local_checks()
        except ImageError as error:
            self._save_record(error=error.reason, official_error=official_error)
            raise
        if self.official_data:
            try:
                official_scores = self._run_official_evaluator(self.official_data, result.observation_keys)
            except ImageError as error:
                self._save_record(error=error.reason, official_error=error.reason)
                raise
            official_error = None
        else:
            print_status("Evaluator", "the image's own was not run: it needs a GPU and --official-data")
        result = result.model_copy(update={"official_scores": official_scores})
        self._save_record(result=result, official_error=official_error)
        return result

    def _save_record(
        self,
        *,
        official_error: str | None,
        result: VerificationResult | None = None,
        error: str | None = None,
    ) -> None:
        record = VerificationRecord(
            image_id=self.image.id, result=result, error=error, official_error=official_error
        )
        save_verification_record(record)
        self._output.write_file(_RECORD_FILE, record.serialize_json())

    def _run_local_checks(self) -> VerificationResult:
        image = self.image
        size = format_size(image.size_bytes)
        max_size = format_size(MAX_IMAGE_BYTES)
        if image.size_bytes > MAX_IMAGE_BYTES:
            reason = f"the image's {size} exceed EvalAI's limit of {max_size}"
            raise ImageError(image.name, reason, "Use a smaller base image.")
        print_status(
            "Image", f"{image.name} ({image.short_id}), {self._challenge.edition}, {size} of {max_size}"
        )
        with (
            self._output.open_for_writing(_CONTAINER_LOG_FILE) as log_path,
            closing(ContainerRunner(self.engine, image, self.timeout_seconds, log_path)) as runner,
        ):
            self._check_handshake(runner.handshake)
            return self._evaluate_image(runner)

    def _run_official_evaluator(self, data: OfficialData, observation_keys: list[str]) -> dict[str, float]:
        challenge = self._challenge
        with self._output.open_for_writing(_OFFICIAL_LOG_FILE) as log_path:
            scores = run_official_evaluator(
                self.engine, self.image, challenge, observation_keys, data, log_path
            )
        print_status(
            "Evaluator", f"the image's own gave {format_scores(scores, challenge.edition)} on minival"
        )
        return scores

    def _check_handshake(self, handshake: Handshake) -> None:
        name = self.image.name
        hint = "Build the image on the official base image, with `auxnav image`."
        import_error = handshake.evaluator_import_error
        # Without a GPU, the driver's libraries are not mounted, and habitat-sim may fail to load them.
        if import_error and "cannot open shared object" not in import_error:
            raise ImageError(name, f"the base image's evaluator does not import ({import_error})", hint)
        if self._challenge.track_config and not handshake.has_config:
            raise ImageError(name, "CHALLENGE_CONFIG_FILE does not name a file in the image", hint)
        if self._challenge.has_remote_mode and _REMOTE_MODE_SETTING not in self.image.environment:
            reason = f"the image does not set {_REMOTE_MODE_SETTING}, so it would not connect to EvalAI"
            raise ImageError(name, reason, "Restore that variable, and override it only in `docker run`.")
        if self._challenge is POINTNAV_2019 and handshake.has_constant_goal_sensor:
            reason = "the base image's habitat-lab is too new: its `pointgoal` does not follow the agent"
            raise ImageError(name, reason, "Pass a base image with habitat-lab 0985c6f to --base.")
        platform = f"{handshake.versions}, on {handshake.device_description}"
        print_status("Entry", f"{self._challenge.shell_script} started the agent: {platform}")
        if import_error:
            print_status("", f"the base image's evaluator does not import without a GPU ({import_error})")

    def _evaluate_image(self, runner: ContainerRunner) -> VerificationResult:
        handshake = runner.handshake
        edition = runner.edition
        checkpoint = self._load_source_checkpoint(handshake.manifest)
        episodes = self.select_episodes(checkpoint, edition)
        split_fraction = len(episodes) / FULL_SPLIT_EPISODE_COUNT
        time_limit_minutes = self.time_limit_minutes or self._challenge.time_limit_minutes
        if time_limit_minutes:
            runner.budget_seconds = 60 * time_limit_minutes * _AGENT_TIME_FRACTION * split_fraction
        lighting = self.lighting or checkpoint.recipe.simulator.lighting
        parity = compare_with_checkpoint(
            runner,
            checkpoint.build_policy(edition),
            handshake.manifest.seed,
            episodes,
            SimulatorSettings.model_validate({"lighting": lighting}),
            self.output_directory,
        )
        if mismatch := parity.describe_mismatch():
            hint = f"Compare the episodes in {self.output_directory}, and rebuild the image."
            raise ImageError(self.image.name, f"the agent differs from its checkpoint: {mismatch}", hint)
        print_status("Actions", f"{parity} in {episodes.dataset_name}")
        checkpoint_scores = format_scores(parity.checkpoint_scores, edition.name)
        print_status(
            "Scores", f"{format_scores(parity.scores, edition.name)}; the checkpoint has {checkpoint_scores}"
        )
        projected_minutes = runner.total_seconds / split_fraction / 60
        _print_timing(runner, projected_minutes, time_limit_minutes)
        return VerificationResult(
            manifest=handshake.manifest,
            observation_keys=handshake.observation_keys,
            uses_stub_base=bool(self.image.labels.get(STUB_BASE_LABEL)) or not handshake.has_simulator,
            dataset_name=episodes.dataset_name,
            episode_count=len(episodes),
            step_count=parity.step_count,
            agreement=parity.agreement,
            divergences=parity.divergences,
            scores=parity.scores,
            ms_per_step=runner.ms_per_step,
            projected_minutes=projected_minutes,
        )

    def _load_source_checkpoint(self, manifest: AgentManifest) -> Checkpoint:
        hint = "Pass the checkpoint that the image was built from to --checkpoint."
        cached_path = get_cached_checkpoint_path(manifest)
        if not self.checkpoint_path and not cached_path.exists():
            raise CheckpointError(
                self.image.name, "the image's checkpoint is not cached on this machine", hint
            )
        checkpoint = load_checkpoint(self.checkpoint_path or cached_path, self.plugins)
        assert checkpoint.path
        if hashlib.sha256(checkpoint.path.read_bytes()).hexdigest() != manifest.checkpoint_sha256:
            raise CheckpointError(checkpoint.path, f"not the checkpoint in {self.image.name}", hint)
        return checkpoint


def _print_timing(
    runner: ContainerRunner, projected_minutes: float, time_limit_minutes: float | None
) -> None:
    max_steps = runner.edition.max_steps
    worst_case_minutes = runner.ms_per_step * max_steps * FULL_SPLIT_EPISODE_COUNT / 60_000
    slowest_step = f"{1000 * runner.max_step_seconds:.1f}, {runner.slowest_step_description}"
    limit = f"of the {time_limit_minutes:g} allowed" if time_limit_minutes else "with no limit published"
    print_status("Time", f"{runner.ms_per_step:.2f} ms a step; at most {slowest_step}")
    print_status("", f"{projected_minutes:.1f} minutes for {FULL_SPLIT_EPISODE_COUNT:,} episodes, {limit}")
    print_status("", f"{worst_case_minutes:.1f} if every episode ran to {max_steps:,} steps")
