"""`auxnav export`, `image`, `rehearse` and `push`."""

import os
import shlex
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, confirm

from auxnav.api.lighting import resolve_lighting
from auxnav.cli.lighting import Lighting, LightingOption
from auxnav.cli.options import EpisodeFileOption, PluginOption, SceneDirectoryOption, resolve_split_name
from auxnav.cli.plugin_flags import format_plugin_flags
from auxnav.common.errors import ConfigError, SubmissionError

if TYPE_CHECKING:
    from auxnav.agent.checkpoint import Checkpoint
    from auxnav.configs.edition import Edition
    from auxnav.tasks.episodes import Episodes

_DEFAULT_EXPORT_DIRECTORY = Path("build/submission")
_DEFAULT_EXPORT_EPISODE_COUNT = 20
_MAX_TIMEOUT_SECONDS = 86_400

CheckpointArgument = Annotated[
    Path,
    Argument(metavar="CHECKPOINT", help="A checkpoint, a run directory (its best one) or pretrained:NAME."),
]
OverridesArgument = Annotated[
    list[str] | None,
    Argument(metavar="KEY=VALUE", help="agent.stop_confidence or agent.sample_actions, as for eval."),
]
ImageArgument = Annotated[str, Argument(metavar="IMAGE", help="NAME:TAG.")]
EditionOption = Annotated[
    str | None,
    Option(
        "--edition",
        help="pointnav-2019, -2020 or -2021, or multion-2021 or -2022.  [default: the checkpoint's]",
    ),
]
BaseImageOption = Annotated[str | None, Option("--base", help="The base image.  [default: the challenge's]")]
EngineOption = Annotated[
    str | None,
    Option("--engine", help="docker or podman.  [default: AUXNAV_ENGINE, else the first that is running]"),
]
EpisodeCountOption = Annotated[
    int, Option("--limit", min=1, help="The number of episodes for the comparison with the checkpoint.")
]
SeedOption = Annotated[int, Option("--seed", min=0, help="The seed of the agent's sampled actions.")]
ExportDirectoryOption = Annotated[Path, Option("--out", help="The export directory.")]


@dataclass(frozen=True)
class _EpisodeSelection:
    """The episodes on which an exported agent is compared with its checkpoint."""

    split: str | None
    episode_file: Path | None
    scene_directory: Path | None
    max_episode_count: int

    def load_episodes(self, checkpoint: "Checkpoint", edition: "Edition") -> "Episodes":
        from auxnav.configs.recipe import DataSettings
        from auxnav.tasks.dataset_loading import load_split

        data = checkpoint.recipe.data.replace_paths(self.episode_file, self.scene_directory)
        # Images are often built on a machine without the scans, and any scenes serve for the comparison.
        if not self.split and not self.episode_file and not data.get_split_file("val", edition).exists():
            data = DataSettings()
        return load_split(data, self.split or "val", edition).sample_evenly(self.max_episode_count)


def run_export(
    checkpoint_path: CheckpointArgument,
    overrides: OverridesArgument = None,
    edition_name: EditionOption = None,
    base_image: BaseImageOption = None,
    episode_file: EpisodeFileOption = None,
    scene_directory: SceneDirectoryOption = None,
    lighting: LightingOption = None,
    max_episode_count: EpisodeCountOption = _DEFAULT_EXPORT_EPISODE_COUNT,
    seed: SeedOption = 0,
    plugins: PluginOption = None,
    output_directory: ExportDirectoryOption = _DEFAULT_EXPORT_DIRECTORY,
) -> None:
    """Export an agent as ONNX, in a build context for `docker build`."""
    selection = _EpisodeSelection(None, episode_file, scene_directory, max_episode_count)
    edition = _export_checkpoint(
        checkpoint_path,
        plugins,
        overrides,
        edition_name,
        base_image,
        selection,
        lighting,
        seed,
        output_directory,
    )
    print(f"Next: docker build --tag auxnav:{edition.name} {shlex.quote(str(output_directory))}")


def run_image(
    checkpoint_path: CheckpointArgument,
    overrides: OverridesArgument = None,
    edition_name: EditionOption = None,
    base_image: BaseImageOption = None,
    tag: Annotated[str | None, Option(help="NAME:TAG.  [default: auxnav:EDITION]")] = None,
    engine_name: EngineOption = None,
    episode_file: EpisodeFileOption = None,
    scene_directory: SceneDirectoryOption = None,
    lighting: LightingOption = None,
    max_episode_count: EpisodeCountOption = _DEFAULT_EXPORT_EPISODE_COUNT,
    seed: SeedOption = 0,
    plugins: PluginOption = None,
    output_directory: ExportDirectoryOption = _DEFAULT_EXPORT_DIRECTORY,
) -> None:
    """Export an agent, and build the image that its challenge expects."""
    from auxnav.submission.container_engine import find_engine
    from auxnav.submission.image_reference import validate_pushable_reference

    if tag:
        validate_pushable_reference(tag)
    engine = find_engine(engine_name)
    selection = _EpisodeSelection(None, episode_file, scene_directory, max_episode_count)
    edition = _export_checkpoint(
        checkpoint_path,
        plugins,
        overrides,
        edition_name,
        base_image,
        selection,
        lighting,
        seed,
        output_directory,
    )
    tag = tag or f"auxnav:{edition.name}"
    engine.build_image(output_directory, tag)
    print(f"Built {tag}. Next: auxnav rehearse {tag}{format_plugin_flags(plugins or ())}")


def run_verification(
    image_name: ImageArgument,
    checkpoint_path: Annotated[
        Path | None,
        Option("--checkpoint", help="The image's checkpoint.  [default: the copy that the export cached]"),
    ] = None,
    plugins: PluginOption = None,
    engine_name: EngineOption = None,
    split: Annotated[
        str | None, Option(help="The split of the checkpoint's dataset.  [default: val]")
    ] = None,
    episode_file: EpisodeFileOption = None,
    scene_directory: SceneDirectoryOption = None,
    lighting: LightingOption = None,
    max_episode_count: EpisodeCountOption = 50,
    official_data_directory: Annotated[
        Path | None,
        Option(
            "--official-data", help="The starter kit's data directory, to run the image's own evaluator too."
        ),
    ] = None,
    use_gpu: Annotated[
        bool,
        Option(
            "--gpu/--no-gpu", help="With --no-gpu, that evaluator needs --official-data and uses the CPU."
        ),
    ] = True,
    time_limit_minutes: Annotated[
        float | None,
        Option("--minutes", min=0.001, help="The time limit for 1,000 episodes.  [default: the challenge's]"),
    ] = None,
    timeout_seconds: Annotated[
        float,
        Option("--timeout", min=0.1, max=_MAX_TIMEOUT_SECONDS, help="The timeout of one step, in seconds."),
    ] = 60,
    output_directory: Annotated[
        Path | None, Option("--out", help="The results directory.  [default: runs/images/IMAGE]")
    ] = None,
) -> None:
    """Verify that an image starts, matches its checkpoint's scores, and finishes in time."""
    from auxnav.submission.challenges import CHALLENGES
    from auxnav.submission.container_engine import EDITION_LABEL, find_engine
    from auxnav.submission.image_reference import validate_pushable_reference
    from auxnav.submission.official_evaluator import find_official_data

    validate_pushable_reference(image_name)
    split = resolve_split_name(split, episode_file)
    engine = find_engine(engine_name)
    image = engine.inspect_image(image_name)
    official_data = find_official_data(
        CHALLENGES[image.labels[EDITION_LABEL]], official_data_directory, use_gpu
    )

    from auxnav.submission.verification import ImageVerification

    output_directory = output_directory or image.default_output_directory
    result = ImageVerification(
        engine=engine,
        image=image,
        select_episodes=_EpisodeSelection(
            split, episode_file, scene_directory, max_episode_count
        ).load_episodes,
        output_directory=output_directory,
        checkpoint_path=checkpoint_path,
        plugins=plugins or (),
        official_data=official_data,
        timeout_seconds=timeout_seconds,
        time_limit_minutes=time_limit_minutes,
        lighting=lighting.value if lighting else None,
    ).run_checks()
    if result.uses_stub_base:
        next_step = "The base image is a stub, so the image cannot be pushed."
    else:
        next_step = f"Next: auxnav push {image_name} --phase SLUG"
    print(f"Passed; the records are in {output_directory}. {next_step}")


def run_push(
    image_name: ImageArgument,
    phase_slug: Annotated[str, Option("--phase", help="The slug on the challenge's Submit tab.")],
    is_public: Annotated[
        bool, Option("--public/--private", help="Whether the leaderboard shows the submission.")
    ] = False,
    is_confirmed: Annotated[bool, Option("--yes", help="Skip the confirmation prompt.")] = False,
    engine_name: EngineOption = None,
    evalai_program: Annotated[str, Option("--evalai", help="The evalai program.")] = "evalai",
) -> None:
    """Submit a rehearsed image to EvalAI."""
    from auxnav.submission.evalai_client import EvalAiClient, find_evalai_python
    from auxnav.submission.image_reference import validate_pushable_reference
    from auxnav.submission.preflight import SubmissionPlan

    validate_pushable_reference(image_name)
    if not phase_slug.strip():
        raise ConfigError("--phase", "the slug is empty", "Copy the slug from the challenge's Submit tab.")
    evalai_python = find_evalai_python(evalai_program)
    with _open_engine_api(engine_name) as engine_address:
        client = EvalAiClient(evalai_python, engine_address)
        status = client.fetch_submission_status(image_name, phase_slug)
        plan = SubmissionPlan(image_name, phase_slug, status, is_public)
        plan.print_summary()
        if not is_confirmed:
            _confirm_submission(image_name)
        submission_id = client.push_image(plan.image, phase_slug, is_public)
    print(f"Submitted, with the id {submission_id}. `evalai submission {submission_id}` shows its status.")


def _open_engine_api(engine_name: str | None) -> AbstractContextManager[str]:
    """DOCKER_HOST takes precedence, unless podman is selected."""
    from auxnav.submission.container_engine import ENGINE_VARIABLE, find_engine

    engine_name = engine_name or os.environ.get(ENGINE_VARIABLE)
    docker_host = os.environ.get("DOCKER_HOST")
    if docker_host and engine_name != "podman":
        return nullcontext(docker_host)
    return find_engine(engine_name).open_api()


def _confirm_submission(image_name: str) -> None:
    if not sys.stdin.isatty():
        raise SubmissionError(
            image_name, "nothing was submitted, since stdin is not a terminal", "Add --yes."
        )
    if not confirm("Use one submission of the quota for this image?"):
        raise SubmissionError(image_name, "nothing was submitted", "Push again when the image is ready.")


def _export_checkpoint(
    checkpoint_path: Path,
    plugins: list[Path] | None,
    overrides: list[str] | None,
    edition_name: str | None,
    base_image: str | None,
    selection: _EpisodeSelection,
    lighting: Lighting | None,
    seed: int,
    output_directory: Path,
) -> "Edition":
    """Write the export, and return its challenge's edition."""
    from auxnav.agent.checkpoint import load_checkpoint
    from auxnav.configs.recipe import SimulatorSettings
    from auxnav.local_eval.diagnosis import describe_edition_changes
    from auxnav.local_eval.overrides import apply_overrides
    from auxnav.submission.challenges import select_challenge
    from auxnav.submission.export import Exporter

    checkpoint = load_checkpoint(checkpoint_path, plugins or ())
    checkpoint, changed_settings = apply_overrides(checkpoint, overrides or [])
    challenge = select_challenge(edition_name, checkpoint.edition)
    exporter = Exporter(
        checkpoint, challenge, output_directory, base_image, seed, has_overrides=bool(changed_settings)
    )
    edition = exporter.edition
    simulator_settings = SimulatorSettings.model_validate(
        {"lighting": resolve_lighting(lighting, checkpoint.recipe)}
    )
    parity = exporter.write_export(selection.load_episodes(checkpoint, edition), simulator_settings)
    print(f"Exported {checkpoint.path} for {edition.name} to {output_directory}: {parity}.", flush=True)
    for note in describe_edition_changes(checkpoint.edition, edition):
        print(f"Warning: {note}")
    return edition
