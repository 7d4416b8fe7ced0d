"""RoundTrip, a complete third task: STOP at a point goal, then return to the start and STOP again.

Copied into `auxnav/tasks/`, this module is all that an edition with `task: round_trip` needs.
"""

from typing import ClassVar

from auxnav.configs.task_spec import TaskSpec
from auxnav.tasks.pointnav import PointNavTask
from auxnav.tasks.task import EpisodeLayout, Label, register_task


class RoundTripTask(PointNavTask):
    spec = TaskSpec(
        name="round_trip",
        display_name="RoundTrip",
        primary_metric="ppl",
        reported_metrics=("success", "progress", "spl", "ppl"),
        default_edition="round-trip.yaml",
        dataset_directory="round_trip/houses/v1",
        max_object_count=2,
        has_point_goal=True,
    )
    labels: ClassVar = {"is_returning": Label(lambda env, _: env.found_goal_count > 0)}

    def has_episode_format(self, entry):
        return entry["goals"][-1]["position"] == entry["start_position"]

    def sample_layouts(self, sampler, edition, batch_size, is_cross_floor):
        for layouts in super().sample_layouts(sampler, edition, batch_size, is_cross_floor):
            yield [
                EpisodeLayout([start, goal, start], 2 * distance_m) for (start, goal), distance_m in layouts
            ]


register_task(RoundTripTask())
