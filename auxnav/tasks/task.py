"""The `NavigationTask` protocol, which holds all that differs between tasks, and the task registry.

The task `NAME` is defined in the module `auxnav.tasks.NAME`, which ends with a call to `register_task`. The
module is imported when an edition first names the task. Episode-loading workers import it too, so it should
import numba and torch only inside functions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol

from auxnav.configs.task_spec import TaskSpec, get_task_spec, list_task_specs, register_task_spec

if TYPE_CHECKING:
    import numpy as np

    from auxnav.common.array_namespace import Array
    from auxnav.configs.edition import Edition
    from auxnav.simulator.interface import ObjectInstances
    from auxnav.tasks.environment import BatchedNavigationEnv, Observations
    from auxnav.tasks.episode_io import JsonObject
    from auxnav.tasks.episode_tensors import EpisodeTensors
    from auxnav.tasks.episodes import EpisodeObject
    from auxnav.tasks.navmesh_sampler import NavmeshSampler

# A key in an environment's `sensors` that enables the fog of war. It adds no observation.
FOG_OF_WAR_SENSOR = "fog"


class Label(NamedTuple):
    """Ground truth that auxiliary tasks may learn from, at the time of an observation."""

    compute: Callable[[BatchedNavigationEnv, Observations], Array]  # Returns a row for every environment.
    required_sensors: tuple[str, ...] = ()


class EpisodeLayout(NamedTuple):
    """The world-frame positions of one sampled episode."""

    positions: list[list[float]]  # The start, then the goals in order, then the distractors.
    geodesic_distance_m: float  # From the start through all goals.


class NavigationTask(Protocol):
    """The rules and the episode format of one task. An implementation has no per-episode state.

    The methods that take arrays run at every step, on NumPy arrays or inside a CUDA graph. They must keep
    shapes static and must not read tensor values on the host (see `auxnav.simulator.array_backend`).
    """

    spec: TaskSpec
    labels: Mapping[str, Label]  # In addition to the common labels of `auxnav.tasks.labels`.
    has_hidden_goals: bool  # Whether the agent must search for its goals. Only then is there a fog of war.
    supports_cross_floor_episodes: bool

    def observe_goal(
        self, env: BatchedNavigationEnv, env_indices: Array, positions: Array, yaws: Array
    ) -> Observations:
        """Return the goal sensor's reading for agents at the (N, 3) `positions` with the (N,) `yaws`."""

    def is_within_success_distance(self, edition: Edition, geodesic_distances_m: Array) -> Array:
        """Return the (N,) mask of the distances to the current goal at which STOP succeeds."""

    def is_goal_known(self, env: BatchedNavigationEnv, env_indices: Array) -> Array:
        """Return the (N,) mask of the agents whose observations so far determine the goal's position."""

    def get_object_instances(
        self, edition: Edition, episodes: EpisodeTensors, brightness: Array
    ) -> ObjectInstances | None:
        """Return the objects to render in each row of `episodes`, with the (N,) `brightness`, or None."""

    def has_episode_format(self, entry: JsonObject) -> bool:
        """Return whether an entry of an episode file, with at least one goal, is written for this task."""

    def parse_objects(self, entry: JsonObject, goal_ids: Mapping[str, int]) -> list[EpisodeObject]:
        """Return the entry's goals, then its distractors. `goal_ids` maps each category to its observed id.

        Raises:
            ValueError: With a phrase that follows the episode's name, such as "has no valid goal".
        """

    def sample_layouts(
        self, sampler: NavmeshSampler, edition: Edition, batch_size: int, is_cross_floor: bool
    ) -> Iterator[list[EpisodeLayout]]:
        """Yield batches of about `batch_size` layouts, using only `sampler.rng`. A batch may be empty."""

    def build_object_entries(
        self, positions: list[list[float]], rng: np.random.Generator
    ) -> list[JsonObject]:
        """Return the episode file's entries for one episode's goal and distractor `positions`."""

    def get_generation_edition(self, edition: Edition) -> Edition:
        """Return the edition to sample `edition.generated_dataset_directory` with.

        Editions that share a directory must give the same result, so that the directory's content does not
        depend on which of them is used first.
        """


_TASKS: dict[str, NavigationTask] = {}


def register_task(task: NavigationTask) -> None:
    """Make `task.spec.name` a valid value of an edition's `task` key."""
    register_task_spec(task.spec)
    _TASKS[task.spec.name] = task


def get_task(name: str) -> NavigationTask:
    """Return the task `name`, importing its module on first use."""
    if name not in _TASKS:
        import_module(f"{__package__}.{get_task_spec(name).name}")
    return _TASKS[name]


def list_tasks() -> list[NavigationTask]:
    """Return the built-in tasks, and any other that has been registered."""
    return [get_task(spec.name) for spec in list_task_specs()]
