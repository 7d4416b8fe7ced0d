"""Aggregates episode records into mean scores with confidence intervals, and labels the result."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from auxnav.local_eval.reporting.statistics import compute_interval
from auxnav.local_eval.schemas import EvaluationSummary, ScoreSummary, get_score
from auxnav.simulator.scene_resolution import locate_scene, read_stage
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.measures import SCORE_KEYS


def summarize_scores(
    records: Sequence[Mapping[str, object]],
    scene_aliases: Mapping[str, str] | None = None,
    value_range: tuple[float, float] = (0, 1),
    always_cluster_by_scene: bool = False,
) -> ScoreSummary:
    """Return each score's mean and 95% interval. Each of the `records` needs `scene_id` and the scores.

    Episodes in one scene are correlated, so the scene is the sampling unit. If there is only one scene, and
    `always_cluster_by_scene` is false, the unit is the episode. `scene_aliases` is from `find_scene_aliases`.
    """
    scene_ids = [str(record["scene_id"]) for record in records]
    aliases = scene_aliases or {}
    paths = {scene_id: _normalize_scene_id(aliases.get(scene_id, scene_id)) for scene_id in set(scene_ids)}
    scenes, scene_indices = np.unique([paths[scene_id] for scene_id in scene_ids], return_inverse=True)
    is_clustered_by_scene = always_cluster_by_scene or len(scenes) > 1
    cluster_indices = scene_indices if is_clustered_by_scene else np.arange(len(records))
    scores = {key: np.array([record[key] for record in records], float) for key in SCORE_KEYS}
    summary: ScoreSummary = {
        "episodes": len(records),
        "success": float(scores["success"].mean()),
        "progress": float(scores["progress"].mean()),
        "spl": float(scores["spl"].mean()),
        "ppl": float(scores["ppl"].mean()),
        "intervals": {
            key: list(compute_interval(values, cluster_indices, value_range))
            for key, values in scores.items()
        },
        "resampled": "scenes" if is_clustered_by_scene else "episodes",
        "scene_count": len(scenes),
    }
    if "softspl" in records[0]:
        soft_spls = np.array([record["softspl"] for record in records], float)
        distances_m = np.array([record["distance_to_goal"] for record in records], float)
        # A distance has no upper bound, so the longest one that an episode starts or ends with serves as one.
        max_distance_m = max(distances_m.max(), *(get_score(record, "shortest_path") for record in records))
        summary["distance_to_goal"] = float(distances_m.mean())
        summary["softspl"] = float(soft_spls.mean())
        summary["intervals"] |= {
            "distance_to_goal": list(compute_interval(distances_m, cluster_indices, (0, max_distance_m))),
            "softspl": list(compute_interval(soft_spls, cluster_indices)),
        }
    return summary


def _normalize_scene_id(scene_id: str) -> str:
    return os.path.normpath(locate_scene(scene_id, None, Path()).path)


def find_scene_aliases(episodes: Episodes) -> dict[str, str]:
    """Map each additional `scene_id` of a scene, such as a symlink, to that scene's first `scene_id`."""
    files = [os.path.realpath(read_stage(scene).source) for scene in episodes.scene_list]
    first_ids: dict[str, str] = {}
    aliases = {}
    for scene_id, scene_index in dict(zip(episodes.scene_ids, episodes.scene_indices, strict=True)).items():
        first_id = first_ids.setdefault(files[scene_index], scene_id)
        if first_id != scene_id:
            aliases[scene_id] = first_id
    return aliases


def describe_sampling_unit(summary: ScoreSummary) -> str:
    """Name the sample from which the intervals of `summary` are estimated."""
    if summary["resampled"] == "scenes":
        return f"{summary['scene_count']:,} scenes"
    return "episodes in one scene"


def format_agent_name(name: object, is_privileged: bool) -> str:
    return f"{name} (privileged)" if is_privileged else str(name)


def format_agent_title(summary: EvaluationSummary) -> str:
    """Return the agent's name followed by its `key=value` overrides."""
    overrides = [f"{key}={value}" for key, value in summary.get("overrides", {}).items()]
    name = " ".join([summary.get("agent", "an agent"), *overrides])
    return format_agent_name(name, summary["privileged"])
