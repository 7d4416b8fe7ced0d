"""Plots an episode's path on the floor plan."""

from __future__ import annotations

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from auxnav.local_eval import palette
from auxnav.local_eval.path_estimate import PathEstimate
from auxnav.local_eval.reporting.plots import add_legend, create_figure
from auxnav.local_eval.top_down_map import TopDownMap

_MARKER_SIZE_POINTS = 11


def plot_trajectory(
    top_down_map: TopDownMap, agent_path: np.ndarray, caption: str, estimate: PathEstimate | None = None
) -> Figure:
    """Return a panel for each floor that the episode uses. `agent_path` is (N, 3) in the world frame."""
    figure, panels = create_figure(len(top_down_map.floor_indices), caption)
    scene = top_down_map.scene
    (min_x, min_z), (max_x, max_z) = top_down_map.bounds
    paths = (
        ("Shortest path", palette.SHORTEST_PATH, top_down_map.shortest_path),
        ("Agent's path", palette.AGENT_PATH, scene.split_path(agent_path)),
        ("Estimated path", palette.ESTIMATED_PATH, scene.split_path(estimate.positions) if estimate else []),
    )
    for axes, floor_index in zip(panels, top_down_map.floor_indices, strict=True):
        floor = scene.floors[floor_index]
        _plot_floor_plan(axes, floor.rings)
        for label, color, segments in paths:
            for segment in segments:
                if segment.floor_index == floor_index:
                    axes.plot(*segment.points.T, color=color, label=label)
        _plot_objects(axes, top_down_map, floor_index)
        for label, style, position in (("Start", "s", agent_path[0]), ("End", "X", agent_path[-1])):
            if scene.get_floor_indices(position) == floor_index:
                axes.plot(*position[::2], style, color=palette.TEXT, label=label)
        axes.set(title=floor.title, xlabel="x (m)", ylabel="z (m)", aspect="equal")
        axes.set(xlim=(min_x, max_x), ylim=(max_z, min_z))  # Seen from above, z points down.
    add_legend(figure, *panels)
    return figure


def _plot_floor_plan(axes: Axes, rings: list[np.ndarray]) -> None:
    # The rings follow the even-odd rule. matplotlib fills by winding number, so it needs them oriented.
    region = shapely.Polygon()
    for ring in rings:
        region ^= shapely.Polygon(ring).buffer(0)
    outlines = [
        Path(shapely.get_coordinates(ring), closed=True)
        for ring in shapely.get_rings(shapely.get_parts(shapely.normalize(region)))
    ]
    axes.set_facecolor(palette.UNREVEALED_FLOOR)
    outline = Path.make_compound_path(*outlines)
    axes.add_artist(PathPatch(outline, facecolor=palette.FLOOR, edgecolor=palette.WALL, linewidth=0.5))


def _plot_objects(axes: Axes, top_down_map: TopDownMap, floor_index: int) -> None:
    """Plot each goal with its number, and each distractor without one."""
    for marker in top_down_map.markers:
        if marker.floor_index != floor_index:
            continue
        x, z = marker.position
        axes.plot(x, z, "o", color=marker.color, markeredgecolor=palette.TEXT, markersize=_MARKER_SIZE_POINTS)
        if marker.goal_number:
            text_color = palette.select_text_color(marker.color)
            axes.text(
                x, z, str(marker.goal_number), color=text_color, size=7, ha="center", va="center_baseline"
            )
