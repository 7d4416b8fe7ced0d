"""Writes the files of an evaluation, one function per file type.

`directory` is normally the staging directory of `stage_evaluation`: these functions overwrite any file.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from auxnav.common.atomic_write import open_atomically, write_atomically
from auxnav.common.errors import InputError, OutputError
from auxnav.common.progress import track_progress
from auxnav.local_eval.evaluate import EvaluationResult
from auxnav.local_eval.failure_modes import rank_episodes
from auxnav.local_eval.output_directory import (
    REPORT_FILE_NAME,
    check_output_file,
    get_observations_name,
    get_trajectory_name,
    get_video_name,
)
from auxnav.local_eval.overlay import Overlay
from auxnav.local_eval.report.evaluation import render_evaluation_page
from auxnav.local_eval.schemas import EPISODES_FILE_NAME, SUMMARY_FILE_NAME, EpisodeRecord, get_score
from auxnav.local_eval.summary import format_agent_title
from auxnav.local_eval.video.mp4 import require_ffmpeg, resize_frame, write_mp4
from auxnav.local_eval.video.recorder import VideoRecorder
from auxnav.tasks.environment import Observations
from auxnav.tasks.measures import SCORE_TITLES

_logger = logging.getLogger(__name__)


def write_results(directory: Path, result: EvaluationResult) -> None:
    """Write episodes.jsonl, then summary.json, whose presence marks a complete evaluation."""
    lines = "".join(json.dumps(record) + "\n" for record in result.episodes)
    write_atomically(directory / EPISODES_FILE_NAME, lines.encode())
    write_atomically(directory / SUMMARY_FILE_NAME, json.dumps(result.summary, indent=2).encode() + b"\n")


def write_report(directory: Path, result: EvaluationResult, video_indices: Collection[int] = ()) -> None:
    """Write report.html, with links to the videos of the episodes `video_indices`."""
    write_atomically(directory / REPORT_FILE_NAME, render_evaluation_page(result, video_indices))


def write_observations(directory: Path, episode_index: int, observations: Sequence[Observations]) -> None:
    """Write one episode's NPZ file. With `directory` bound, this is an `ObservationCallback`."""
    arrays = {key: np.stack([step[key] for step in observations]) for key in observations[0]}
    with open_atomically(directory / get_observations_name(episode_index)) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def write_videos(
    directory: Path,
    result: EvaluationResult,
    video_count: int,
    output_directory: Path,
    overlay: Overlay | None = None,
    size_px: tuple[int, int | None] | None = None,
) -> list[int]:
    """Record up to `video_count` episodes, evenly spaced by rank, and return their indices.

    A video is skipped with a warning if it cannot be rendered or encoded, or if it would replace a user's
    file in `output_directory`, the final destination. `size_px` are the arguments of `resize_frame`.
    """
    episode_indices = _select_episodes(result.episodes, video_count)
    episode_indices.sort(key=result.dataset.scene_indices.__getitem__)  # Load each scene once.
    agent_title = format_agent_title(result.summary)
    recorder = VideoRecorder(
        result.edition,
        result.dataset,
        result.simulator_settings,
        overlay or Overlay(),
        result.agent_sensors,
        result.summary.get("noise_seed", 0),
    )
    recorded_indices = []
    logged_errors = set()
    with closing(recorder):
        for episode_index in track_progress(episode_indices, "Recording videos", len(episode_indices)):
            try:
                check_output_file(output_directory, get_video_name(episode_index))
                require_ffmpeg()
                frames = recorder.render_frames(result.episode_results[episode_index], agent_title)
                if size_px:
                    frames = (resize_frame(frame, *size_px) for frame in frames)
                write_mp4(directory / get_video_name(episode_index), frames)
            except InputError as error:
                if str(error) not in logged_errors:
                    logged_errors.add(str(error))
                    _logger.warning("A video was skipped: %s", error)
            else:
                recorded_indices.append(episode_index)
    return recorded_indices


def write_trajectories(
    directory: Path, result: EvaluationResult, figure_count: int, output_directory: Path, file_format: str
) -> None:
    """Plot up to `figure_count` episodes, selected and skipped as in `write_videos`."""
    if not figure_count:
        return
    from auxnav.local_eval.reporting.plots import encode_figure  # matplotlib takes a second to import.
    from auxnav.local_eval.reporting.trajectories import plot_trajectory

    metric = result.edition.primary_metric
    for episode_index in _select_episodes(result.episodes, figure_count):
        name = get_trajectory_name(episode_index, file_format)
        try:
            check_output_file(output_directory, name)
        except OutputError as error:
            _logger.warning("A trajectory was skipped: %s", error)
            continue
        episode = result.episode_results[episode_index]
        caption = (
            f"{format_agent_title(result.summary)}, {result.dataset.describe_episode(episode_index)}, "
            f"{result.summary['data']}: {SCORE_TITLES[metric]} {get_score(episode.record, metric):.2f}"
        )
        top_down_map = result.map_builder.build_map(episode_index, episode.path)
        figure = plot_trajectory(top_down_map, episode.path, caption, episode.path_estimate)
        write_atomically(directory / name, encode_figure(figure, file_format))


def _select_episodes(records: Sequence[EpisodeRecord], count: int) -> list[int]:
    """Return the indices of up to `count` episodes, evenly spaced from the lowest rank to the highest."""
    ranked_indices = rank_episodes(records)
    ranks = np.linspace(0, len(records) - 1, min(count, len(records))).round().astype(int)
    return [ranked_indices[rank] for rank in ranks]
