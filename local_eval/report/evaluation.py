"""Renders an evaluation's `report.html`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from auxnav.local_eval.episode_loop import EpisodeResult
from auxnav.local_eval.evaluate import EvaluationResult
from auxnav.local_eval.failure_modes import (
    FAILURE_DESCRIPTIONS,
    SUCCESS,
    classify_outcome,
    list_failure_modes,
    rank_episodes,
)
from auxnav.local_eval.output_directory import get_video_name
from auxnav.local_eval.palette import select_text_color
from auxnav.local_eval.report.charts import Chart, Series, build_chart
from auxnav.local_eval.report.html import render_page
from auxnav.local_eval.schemas import EpisodeRecord, EvaluationSummary, get_score
from auxnav.local_eval.summary import format_agent_title, summarize_scores
from auxnav.local_eval.top_down_map import PathSegment, SceneFloors, TopDownMapBuilder
from auxnav.tasks.measures import SCORE_TITLES

_SVG_UNITS_PER_METER = 25  # Coordinates are rounded to integers to keep the page small.
_COLUMN_DECIMAL_COUNT = 3
_MAX_DISTANCE_BIN_COUNT = 8
_MIN_EPISODES_PER_BIN = 5
_STATISTIC_TITLES = {
    "shortest_path": "Shortest, m",
    "path_length": "Walked, m",
    "steps": "Steps",
    "collisions": "Collisions",
}


def render_evaluation_page(result: EvaluationResult, video_indices: Collection[int]) -> bytes:
    edition = result.edition
    records = result.episodes
    score_keys = edition.reported_metrics
    outcomes = [
        classify_outcome(episode.record, episode.path, edition, goal_count, episode.path_estimate)
        for episode, goal_count in zip(result.episode_results, result.dataset.goal_counts, strict=True)
    ]
    # The outcome column replaces Success.
    column_titles = {key: SCORE_TITLES[key] for key in score_keys if key != "success"} | _STATISTIC_TITLES
    map_encoder = _MapEncoder(result.map_builder)
    rows = []
    for episode_index in rank_episodes(records):
        record = records[episode_index]
        row = {
            "index": episode_index,
            "id": record["episode_id"],
            "scene": record["scene_id"],
            "outcome": outcomes[episode_index],
            **{key: round(get_score(record, key), _COLUMN_DECIMAL_COUNT) for key in column_titles},
            **map_encoder.encode_episode(result.episode_results[episode_index]),
        }
        if episode_index in video_indices:
            row["video"] = get_video_name(episode_index)
        rows.append(row)

    outcome_counts = Counter(outcomes)
    chart_keys = [key for key in score_keys if key != "distance_to_goal"]  # A chart's range is 0 to 1.
    failure_modes = list_failure_modes(edition)
    return render_page(
        "evaluation.html",
        title=format_agent_title(result.summary),
        summary=result.summary,
        score_keys=score_keys,
        charts=_build_distance_charts(records, chart_keys, result.summary),
        outcome_counts={outcome: outcome_counts[outcome] for outcome in (SUCCESS, *failure_modes)},
        failure_count=len(records) - outcome_counts[SUCCESS],
        failure_descriptions={mode: FAILURE_DESCRIPTIONS[mode] for mode in failure_modes},
        column_titles=column_titles,
        has_estimates=any(episode.path_estimate for episode in result.episode_results),
        has_videos=bool(video_indices),
        data={"unitsPerMeter": _SVG_UNITS_PER_METER, "floorPlans": map_encoder.floor_plans, "episodes": rows},
    )


def _build_distance_charts(
    records: Sequence[EpisodeRecord], score_keys: Sequence[str], summary: EvaluationSummary
) -> list[Chart]:
    """Chart each score against the geodesic distance, in bins with equal episode counts."""
    distances_m = np.array([record["shortest_path"] for record in records])
    bin_count = np.clip(len(records) // _MIN_EPISODES_PER_BIN, 1, _MAX_DISTANCE_BIN_COUNT)
    bins = np.array_split(np.argsort(distances_m), bin_count)
    mean_distances_m = [distances_m[episode_indices].mean() for episode_indices in bins]
    bin_summaries = [
        summarize_scores(
            [records[index] for index in episode_indices],
            summary["scene_aliases"],
            always_cluster_by_scene=summary["resampled"] == "scenes",
        )
        for episode_indices in bins
    ]
    charts = []
    for key in score_keys:
        means = [get_score(bin_summary, key) for bin_summary in bin_summaries]
        intervals = [bin_summary["intervals"][key] for bin_summary in bin_summaries]
        series = Series(0, mean_distances_m, means, intervals)
        charts.append(build_chart(SCORE_TITLES[key], "Shortest path, meters", [series]))
    return charts


class _MapEncoder:
    """Encodes top-down maps for `renderMap` in episodes.js. Episodes on one floor share its floor plan."""

    def __init__(self, map_builder: TopDownMapBuilder) -> None:
        self._map_builder = map_builder
        self._floor_plan_indices: dict[tuple[SceneFloors, int], int] = {}
        self.floor_plans: list[tuple[str, str]] = []  # title, SVG path data

    def encode_episode(self, result: EpisodeResult) -> dict[str, object]:
        """Return the SVG `viewBox`, and one array for each floor. Arrays are smaller than JSON objects."""
        top_down_map = self._map_builder.build_map(result.episode_index, result.path)
        scene = top_down_map.scene
        agent_path = scene.split_path(result.path)
        floors = []
        for floor_index in top_down_map.floor_indices:
            markers = [
                [
                    *_convert_to_svg_units(marker.position),
                    marker.goal_number,
                    marker.color,
                    select_text_color(marker.color),
                ]
                for marker in top_down_map.markers
                if marker.floor_index == floor_index
            ]
            start, end = (
                _convert_to_svg_units(position[::2])
                if scene.get_floor_indices(position) == floor_index
                else None
                for position in result.path[[0, -1]]
            )
            floor_plan_index = self._register_floor_plan(scene, floor_index)
            shortest_path_data = _encode_segments(top_down_map.shortest_path, floor_index)
            agent_path_data = _encode_segments(agent_path, floor_index)
            floor = [floor_plan_index, shortest_path_data, agent_path_data, markers, start, end]
            if result.path_estimate:
                floor.append(_encode_segments(scene.split_path(result.path_estimate.positions), floor_index))
            floors.append(floor)
        minimum, maximum = top_down_map.bounds
        view_box = _convert_to_svg_units(minimum) + _convert_to_svg_units(maximum - minimum)
        return {"viewBox": view_box, "floors": floors}

    def _register_floor_plan(self, scene: SceneFloors, floor_index: int) -> int:
        """Return the floor's index in `floor_plans`, and append it on first use."""
        if (scene, floor_index) not in self._floor_plan_indices:
            self._floor_plan_indices[scene, floor_index] = len(self.floor_plans)
            title, rings = scene.floors[floor_index]
            self.floor_plans.append((title, "".join(_encode_polyline(ring[:-1]) + "z" for ring in rings)))
        return self._floor_plan_indices[scene, floor_index]


def _convert_to_svg_units(coordinates_m: np.ndarray) -> list[int]:
    return np.rint(coordinates_m * _SVG_UNITS_PER_METER).astype(int).tolist()


def _encode_segments(segments: Sequence[PathSegment], floor_index: int) -> str:
    return "".join(
        _encode_polyline(segment.points) for segment in segments if segment.floor_index == floor_index
    )


def _encode_polyline(points_m: np.ndarray) -> str:
    """Return SVG path data for `points_m` (N, 2), with relative coordinates."""
    vertices = np.array(_convert_to_svg_units(points_m))
    offsets = " ".join(map(str, np.diff(vertices, axis=0).ravel().tolist())).replace(" -", "-")
    return f"M{vertices[0, 0]} {vertices[0, 1]}l{offsets}"
