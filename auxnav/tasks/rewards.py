"""The reward: a weighted sum of terms, each a function of one `Transition`.

To add a term, write its function, add its weight to `RewardSettings`, and list both in `build_reward_terms`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.configs.recipe import RewardSettings
from auxnav.simulator.array_backend import cast_array

_FLOAT64_BYTES = 8


class Transition(NamedTuple):
    """One step of N environments. Every field has the shape (N,).

    The environment computes a field that has a default only if a term lists it in `required_fields`.
    """

    # Geodesic distances in meters to the goal that was current before the step. Infinite without a path.
    previous_distance_m: Array
    distance_m: Array
    is_successful_stop: Array
    is_failed_stop: Array
    revealed_cell_count: Array = None  # Navigable map cells that this step revealed. Needs a fog of war.
    was_goal_known: Array = None  # Before the step.
    traveled_distance_m: Array = None
    # The decrease of the absolute angle between the heading and the shortest path, which is 0 at the goal.
    heading_improvement_rad: Array = None


class RewardTerm(NamedTuple):
    compute: Callable[[Transition], Array]  # Returns (N,) values, or one value for all environments.
    weight: float
    required_fields: tuple[str, ...] = ()  # The optional fields of `Transition` that `compute` reads.


def compute_geodesic_progress(transition: Transition) -> Array:
    """Return the decrease of the geodesic distance, or 0 where Habitat's path search failed."""
    xp = get_array_namespace(transition.distance_m)
    has_path = xp.isfinite(transition.previous_distance_m + transition.distance_m)
    previous_distance_m = xp.where(has_path, transition.previous_distance_m, 0)
    return previous_distance_m - xp.where(has_path, transition.distance_m, 0)


def compute_scaled_progress(transition: Transition, unseen_goal_scale: float, use_float64: bool) -> Array:
    """Return the geodesic progress, multiplied by `unseen_goal_scale` while the goal is unknown."""
    progress_m = compute_geodesic_progress(transition)
    if use_float64:
        progress_m = cast_array(progress_m, float)
    xp = get_array_namespace(progress_m)
    return xp.where(transition.was_goal_known, progress_m, progress_m * unseen_goal_scale)


def compute_heading_alignment(transition: Transition) -> Array:
    """Return the radians turned toward the shortest path to a known goal."""
    return transition.heading_improvement_rad * transition.was_goal_known


def compute_coverage(transition: Transition) -> Array:
    """Return the number of map cells revealed while the goal is unknown."""
    xp = get_array_namespace(transition.revealed_cell_count)
    return xp.where(transition.was_goal_known, 0, transition.revealed_cell_count)


def has_visibility_terms(settings: RewardSettings) -> bool:
    """Return whether a term depends on what the agent has seen, in a task with hidden goals."""
    return bool(settings.coverage or settings.heading_alignment or settings.unseen_goal_progress_scale < 1)


def build_reward_terms(settings: RewardSettings, has_fog_of_war: bool) -> list[RewardTerm]:
    """Return the terms with a nonzero weight, in summation order.

    The order and the precision of each operation determine the reward's last bit, and thus a seeded run.
    """
    progress = RewardTerm(compute_geodesic_progress, 1.0)
    if has_fog_of_war and settings.unseen_goal_progress_scale < 1:
        compute = partial(
            compute_scaled_progress,
            unseen_goal_scale=settings.unseen_goal_progress_scale,
            use_float64=bool(settings.heading_alignment),
        )
        progress = RewardTerm(compute, 1.0, ("was_goal_known",))
    terms = [
        progress,
        RewardTerm(
            compute_heading_alignment,
            settings.heading_alignment,
            ("heading_improvement_rad", "was_goal_known"),
        ),
        RewardTerm(
            compute_coverage,
            settings.coverage if has_fog_of_war else 0,
            ("revealed_cell_count", "was_goal_known"),
        ),
        RewardTerm(lambda _: 1.0, settings.step),
        RewardTerm(lambda transition: transition.is_successful_stop, settings.success),
        RewardTerm(lambda transition: transition.is_failed_stop, settings.wrong_stop),
        RewardTerm(
            lambda transition: transition.traveled_distance_m, settings.path_length, ("traveled_distance_m",)
        ),
    ]
    return [term for term in terms if term.weight]


class RewardFunction:
    """Sums `terms`. The first term must return a floating-point array."""

    def __init__(self, terms: Sequence[RewardTerm], use_float64: bool) -> None:
        """Without `use_float64`, the sum has the first term's precision until another term promotes it."""
        self.required_fields = frozenset(field for term in terms for field in term.required_fields)
        self._first_term, *self._other_terms = terms
        self._use_float64 = use_float64

    def __call__(self, transition: Transition) -> Array:
        """Return the (N,) float32 rewards."""
        total = self._first_term.compute(transition)
        if self._first_term.weight != 1:
            total = self._first_term.weight * total
        if self._use_float64 and total.itemsize < _FLOAT64_BYTES:
            total = cast_array(total, float)
        for term in self._other_terms:
            total = total + term.weight * term.compute(transition)
        return cast_array(total, "float32")
