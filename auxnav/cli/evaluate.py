"""`auxnav eval`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from auxnav.cli.figures import FigureFormat, parse_video_size
from auxnav.cli.lighting import LightingOption
from auxnav.cli.options import (
    Backend,
    Device,
    EpisodeFileOption,
    HabitatPythonOption,
    PluginOption,
    Preset,
    SceneDirectoryOption,
    resolve_split_name,
)
from auxnav.common.allocator import reduce_garbage_collection, skip_final_garbage_collection

if TYPE_CHECKING:
    from auxnav.local_eval.schemas import EvaluationSummary


def run_eval(
    context: Context,
    agent_name: Annotated[
        str,
        Argument(
            metavar="AGENT",
            help="A checkpoint or run, pretrained:NAME, random, goal-follower, oracle, replay:FILE, "
            "python:MODULE:CLASS, python:SCRIPT or image:NAME:TAG.",
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        Argument(
            metavar="KEY=VALUE",
            help="agent.stop_confidence or agent.sample_actions, or the arguments of a python: agent.",
        ),
    ] = None,
    edition_name: Annotated[
        str | None,
        Option(
            "--edition", help="A built-in edition or a YAML file.  [default: the checkpoint's, else pointnav]"
        ),
    ] = None,
    preset: Annotated[
        Preset | None, Option(help="A generated dataset to use instead of the checkpoint's.")
    ] = None,
    split: Annotated[
        str | None,
        Option(help="A split of the checkpoint's dataset, else of the generated houses.  [default: val]"),
    ] = None,
    episode_file: EpisodeFileOption = None,
    scene_directory: SceneDirectoryOption = None,
    backend: Annotated[Backend, Option(help="The simulator.")] = Backend.builtin,
    device: Annotated[
        Device,
        Option(help="The device of the simulator and policy. auto uses a GPU for a checkpoint, if any."),
    ] = Device.auto,
    lighting: LightingOption = None,
    worker_count: Annotated[
        int | None,
        Option(
            "--workers",
            min=2,
            max=256,
            help="The number of habitat-sim processes.  [default: the core count, from 4 to 16]",
        ),
    ] = None,
    memory_gib: Annotated[
        float, Option("--memory", min=0.001, help="The builtin renderer's scene memory limit, in GiB.")
    ] = 4,
    max_episode_count: Annotated[
        int | None,
        Option(
            "--limit", min=1, help="Evaluate a fixed sample of this many episodes, spread over the scenes."
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        Option("--batch", min=1, help="The number of concurrent episodes. Results do not depend on it."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of sampled actions, and of the edition's noise.")] = 0,
    video_count: Annotated[
        int, Option("--videos", min=0, help="Record this many episodes, ranging from the worst to the best.")
    ] = 0,
    video_size: Annotated[
        str | None, Option(metavar="WIDTH[xHEIGHT]", help="Scale the videos to this size, in pixels.")
    ] = None,
    trajectory_count: Annotated[
        int, Option("--trajectories", min=0, help="Plot this many episodes, selected as for --videos.")
    ] = 0,
    figure_format: Annotated[
        FigureFormat, Option("--figures", help="The file format of --trajectories.")
    ] = FigureFormat.pdf,
    saves_observations: Annotated[bool, Option("--observations", help="Save every observation.")] = False,
    requested_directory: Annotated[
        Path | None,
        Option("--out", help="The output directory.  [default: RUN/eval/SPLIT, plus any other settings]"),
    ] = None,
    plugins: PluginOption = None,
    habitat_python: HabitatPythonOption = None,
) -> None:
    """Evaluate an agent with exactly Habitat's metrics."""
    split = resolve_split_name(split, episode_file) or "val"
    video_size_px = None if video_size is None else parse_video_size(video_size)

    reduce_garbage_collection()
    from auxnav.api.agent_resolution import resolve_agent
    from auxnav.api.evaluation_job import EvaluationJob, EvaluationOptions
    from auxnav.simulator.habitat import require_habitat

    if backend is Backend.habitat:
        require_habitat()
    agent = resolve_agent(agent_name, edition_name, seed, overrides or (), plugins or ())
    context.call_on_close(agent.runner.close)
    if agent.checkpoint and not agent.checkpoint.plugins:
        skip_final_garbage_collection()
    options = EvaluationOptions(
        preset=preset.value if preset else None,
        split=split,
        episode_file=episode_file,
        scene_directory=scene_directory,
        max_episode_count=max_episode_count,
        seed=seed,
        backend=backend.value,
        device=device.value,
        lighting=lighting,
        worker_count=worker_count,
        memory_gib=memory_gib,
        batch_size=batch_size,
    )
    job = EvaluationJob(agent, options)
    output_directory = requested_directory or job.default_directory
    result, video_indices = job.run_and_write(
        output_directory,
        video_count=video_count,
        video_size_px=video_size_px,
        trajectory_count=trajectory_count,
        figure_format=figure_format.value,
        saves_observations=saves_observations,
        archive_previous=requested_directory is None,
    )
    _print_scores(result.summary, None if episode_file else split)
    directory_names = "videos/, " if video_indices else ""
    directory_names += "trajectories/, " if trajectory_count else ""
    print(f"Wrote {directory_names}report.html, summary.json and episodes.jsonl in {output_directory}")


def _print_scores(summary: EvaluationSummary, split: str | None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from auxnav.configs.constants import SOFT_SPL_KEYS
    from auxnav.configs.task_spec import get_task_spec
    from auxnav.local_eval.reporting.number_formats import format_interval, format_score
    from auxnav.local_eval.schemas import get_score
    from auxnav.local_eval.summary import describe_sampling_unit, format_agent_title
    from auxnav.tasks.episode_validation import format_off_navmesh_warning
    from auxnav.tasks.measures import SCORE_TITLES

    lighting_note = ", flat lighting" if summary["lighting"] == "flat" else ""
    backend_note = f"{summary['backend']} backend{lighting_note}"
    if table_name := summary.get("depth_noise_table"):
        backend_note += f", {table_name} depth noise table"
    print(f"{format_agent_title(summary)}, edition {summary['edition']}, {backend_note}")
    split_note = f" of {split}" if split else ""
    print(f"{summary['episodes']:,} episodes{split_note}, {summary['data']}")
    interval_header = f"95% interval over {describe_sampling_unit(summary)}"
    table = Table("Score", "Mean", interval_header, box=box.SIMPLE_HEAD)
    soft_metrics = [key for key in SOFT_SPL_KEYS if key in summary]
    for metric in (*soft_metrics, *get_task_spec(summary["task"]).reported_metrics):
        mean = format_score(get_score(summary, metric))
        table.add_row(SCORE_TITLES[metric], mean, format_interval(summary["intervals"][metric]))
    Console().print(table)
    for note in summary["notes"]:
        print(note)
    if off_navmesh_count := summary.get("off_navmesh_episodes"):
        print(format_off_navmesh_warning(off_navmesh_count, summary["episodes"]))
