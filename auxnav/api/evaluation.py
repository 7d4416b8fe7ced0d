"""`auxnav.evaluate` and `auxnav.load_agent`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from auxnav.api.arguments import Overrides, PathLike, check_integer, convert_video_size, format_overrides
from auxnav.common.errors import ConfigError
from auxnav.common.paths import expand_user_path
from auxnav.common.threads import limit_threads

if TYPE_CHECKING:
    from auxnav.agent.agents import TrainedAgent
    from auxnav.local_eval.evaluate import EvaluationResult


class HabitatAgent(Protocol):
    """The methods of `habitat.Agent`, which an agent need not inherit from."""

    def reset(self) -> None: ...

    def act(self, observations: Mapping[str, Any], /) -> object: ...


def evaluate(
    agent: PathLike | HabitatAgent,
    *,
    edition: PathLike | None = None,
    preset: Literal["houses", "buildings"] | None = None,
    split: str | None = None,
    episodes: PathLike | None = None,
    scenes: PathLike | None = None,
    limit: int | None = None,
    overrides: Overrides = (),
    plugins: Sequence[PathLike] = (),
    seed: int = 0,
    backend: Literal["builtin", "habitat"] = "builtin",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    lighting: Literal["scene", "flat"] | None = None,
    output_directory: PathLike | None = None,
    video_count: int = 0,
    video_size: int | tuple[int, int] | None = None,
    trajectory_count: int = 0,
    figure_format: Literal["pdf", "svg"] = "pdf",
) -> EvaluationResult:
    """Evaluate an agent as `auxnav eval` does.

    Args:
        agent: A checkpoint, a run, any other `AGENT` of `auxnav eval`, or a `habitat.Agent` object.
        edition: A built-in edition's name, or a YAML file. The default is the agent's, else "pointnav".
        preset: A generated dataset to use instead of the agent's.
        split: A split of the agent's dataset, else of the generated houses. The default is "val".
        episodes: A Habitat episode file to use instead of a split.
        scenes: The directory against which scene ids are resolved.
        limit: Evaluate a fixed sample of this many episodes, spread over the scenes.
        overrides: A checkpoint's evaluation settings, such as `{"agent.stop_confidence": 0.7}`.
        plugins: The Python files of the checkpoint's own encoder, recurrent core or map.
        seed: The seed of the agent's sampled actions, and of the edition's noise.
        backend: The simulator.
        device: The device of the simulator and policy. "auto" uses a GPU for a checkpoint, if there is one.
        lighting: "flat" renders a lit scene unlit. The default is the recipe's.
        output_directory: Write summary.json, episodes.jsonl and report.html here. By default, no result
            file is written.
        video_count: Record this many episodes in `output_directory`.
        video_size: Scale the videos to this width or (width, height), in pixels.
        trajectory_count: Plot this many episodes in `output_directory`.
        figure_format: The file format of those plots.

    Returns:
        An object whose `summary` is the content of summary.json, and whose `episodes` are the lines of
        episodes.jsonl.

    Raises:
        InputError: If an argument, the agent, an episode or a scene is invalid.
    """
    check_integer("evaluate", "limit", limit, minimum=1)
    check_integer("evaluate", "seed", seed, minimum=0)
    check_integer("evaluate", "video_count", video_count, minimum=0)
    check_integer("evaluate", "trajectory_count", trajectory_count, minimum=0)
    video_size_px = None if video_size is None else convert_video_size("evaluate", video_size)
    if figure_format not in ("pdf", "svg"):
        raise ConfigError("evaluate", f"`figure_format` is {figure_format!r}", 'Pass "pdf" or "svg".')
    if device not in ("auto", "cpu", "cuda"):
        raise ConfigError("evaluate", f"`device` is {device!r}", 'Pass "auto", "cpu" or "cuda".')
    if split and episodes:
        raise ConfigError("evaluate", "`split` and `episodes` both select the episodes", "Pass only one.")
    if (video_count or trajectory_count) and not output_directory:
        raise ConfigError("evaluate", "videos and trajectories need an `output_directory`", "Pass one.")
    limit_threads()
    from auxnav.api.agent_resolution import resolve_agent
    from auxnav.api.evaluation_job import EvaluationJob, EvaluationOptions

    options = EvaluationOptions(
        preset=preset,
        split=split or "val",
        episode_file=Path(episodes) if episodes else None,
        scene_directory=Path(scenes) if scenes else None,
        max_episode_count=None if limit is None else int(limit),
        seed=int(seed),
        backend=backend,
        device=device,
        lighting=lighting,
    )
    edition_name = os.fspath(edition) if edition else None
    if isinstance(agent, (str, os.PathLike)):
        name = os.path.expanduser(agent)
        resolved_agent = resolve_agent(
            name, edition_name, options.seed, format_overrides(overrides), _list_plugin_paths(plugins)
        )
    elif overrides:
        raise ConfigError("evaluate", "`overrides` do not apply to an agent object", "Pass its checkpoint.")
    else:
        from auxnav.api.agent_objects import resolve_agent_object

        resolved_agent = resolve_agent_object(agent, edition_name, options.seed)
    with closing(resolved_agent.runner):
        job = EvaluationJob(resolved_agent, options)
        if not output_directory:
            return job.run_episodes()
        result, _ = job.run_and_write(
            expand_user_path(Path(output_directory)),
            video_count=video_count,
            video_size_px=video_size_px,
            trajectory_count=trajectory_count,
            figure_format=figure_format,
        )
        return result


def load_agent(
    name: PathLike, *, edition: PathLike | None = None, seed: int = 0, plugins: Sequence[PathLike] = ()
) -> TrainedAgent:
    """Load a trained agent with the methods of `habitat.Agent`: `reset()` and `act(observations)`.

    Args:
        name: A checkpoint, a run, or a pretrained agent such as "pretrained:pointnav".
        edition: Sets the observation keys and the action ids. The default is the checkpoint's edition.
        seed: The seed of the sampled actions.
        plugins: The Python files of the checkpoint's own encoder, recurrent core or map.

    Raises:
        InputError: If the checkpoint is missing or invalid, or is incompatible with `edition`.
    """
    check_integer("load_agent", "seed", seed, minimum=0)
    from auxnav.agent.agents import TrainedAgent

    edition_name = os.fspath(edition) if edition else None
    return TrainedAgent(expand_user_path(Path(name)), seed, edition_name, _list_plugin_paths(plugins))


def _list_plugin_paths(plugins: PathLike | Sequence[PathLike]) -> list[Path]:
    """A single path is one file, not a sequence of characters."""
    return [Path(plugins)] if isinstance(plugins, str | os.PathLike) else list(map(Path, plugins))
