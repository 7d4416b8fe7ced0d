"""Decides whether an agent that was built for one edition can run under another."""

from __future__ import annotations

from typing import Any

from auxnav.common.errors import CheckpointError, InputError
from auxnav.configs.edition import Edition
from auxnav.configs.validation import diff_configs

_MAX_LISTED_DIFFERENCES = 2
# Fields that change neither what an agent observes nor what it has to do.
_CONVENTION_FIELDS = {
    "name",
    "action_order",
    "goal_sensor",
    "search_from_goal",
    "stored_shortest_path",
    "navmesh_builder",
    "has_soft_spl",
}


def check_edition_compatibility(
    agent_edition: Edition,
    edition: Edition,
    source: object,
    *,
    fixed_resolution: bool = False,
    error_type: type[InputError] = CheckpointError,
) -> None:
    """Raise `error_type` for `source` unless an agent senses and moves in `edition` as in `agent_edition`.

    A checkpoint resizes its frames, so it needs only the same aspect ratio. With `fixed_resolution`, as for
    an ONNX graph, the width, the height and `constant_goal` must be equal, and the cylinder radius is not
    compared.
    """
    expected = _dump_agent_interface(agent_edition, fixed_resolution)
    actual = _dump_agent_interface(edition, fixed_resolution)
    if differences := diff_configs(expected, actual)[:_MAX_LISTED_DIFFERENCES]:
        raise error_type(
            source,
            f"the agent's sensors or actions do not fit the edition {edition.name}: {'; '.join(differences)}",
            f"Evaluate the agent under {agent_edition.name}, or train one for {edition.name}.",
        )


def adopt_conventions(agent_edition: Edition, edition: Edition) -> Edition:
    """Return `agent_edition` with the action ids and the goal sensor of `edition`."""
    conventions = {
        "action_order": edition.action_order,
        "goal_sensor": edition.goal_sensor,
        "has_constant_goal": edition.has_constant_goal,
    }
    return agent_edition.model_copy(update=conventions)


def list_rule_changes(agent_edition: Edition, edition: Edition) -> list[str]:
    """Describe each difference between the editions that can change an agent's behavior or score."""
    return diff_configs(
        agent_edition.model_dump(exclude=_CONVENTION_FIELDS), edition.model_dump(exclude=_CONVENTION_FIELDS)
    )


def _dump_agent_interface(edition: Edition, fixed_resolution: bool) -> dict[str, Any]:
    interface: dict[str, Any] = {"task": edition.task}
    camera = edition.camera.model_dump()
    if fixed_resolution:
        interface["constant_goal"] = edition.has_constant_goal
    else:
        interface["cylinder_radius"] = edition.cylinder_radius
        camera["aspect"] = camera.pop("width") / camera.pop("height")
    interface["body"] = edition.embodiment.model_dump(include={"forward_step_m", "turn_angle_deg"})
    interface["camera"] = camera
    return interface
