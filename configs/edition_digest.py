"""The schema of the bytes that `digests.edition` in summary.json hashes.

Evaluations are paired by that digest, so an edition's bytes must never change. The keys are therefore listed
here by their stored names, independently of the names, order and defaults of the fields of `Edition`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_json

from auxnav.configs.edition import Edition, get_default_navmesh_builder

# Format 1: always serialized, in this order. Do not edit this list.
FORMAT_1_KEYS = (
    "task",
    "body.radius",
    "body.height",
    "body.step",
    "body.turn",
    "body.sliding",
    "camera.width",
    "camera.height",
    "camera.hfov",
    "camera.elevation",
    "camera.min_depth",
    "camera.max_depth",
    "max_steps",
    "success_distance",
    "cylinder_radius",
    "goals",
    "distractors",
    "longest_leg",
    "actions",
    "goal_sensor",
    "search_from_goal",
    "stored_shortest_path",
)

# Keys added since format 1; append new ones. Each function receives the dumped edition, and returns the value
# that an edition stored without the key implies. A key with that value is omitted.
ADDED_KEYS: dict[str, Callable[[Mapping[str, Any]], object]] = {
    "navmesh_builder": get_default_navmesh_builder,
    "camera.pitch": lambda _: 0,
    "noise.actuation": lambda _: "none",
    "noise.actuation_multiplier": lambda _: 0.5,
    "noise.rgb": lambda _: "none",
    "noise.rgb_intensity": lambda _: 0.1,
    "noise.depth": lambda _: "none",
    "constant_goal": lambda _: False,
    "soft_spl": lambda _: False,
}


def serialize_edition_for_digest(edition: Edition) -> bytes:
    """Return compact JSON of all settings of `edition` except its name."""
    dumped_edition = edition.model_dump(mode="json")
    content: dict[str, Any] = {}
    for dotted_key in (*FORMAT_1_KEYS, *ADDED_KEYS):
        section, _, key = dotted_key.rpartition(".")
        value = dumped_edition[section][key] if section else dumped_edition[key]
        if dotted_key in ADDED_KEYS and value == ADDED_KEYS[dotted_key](dumped_edition):
            continue
        target = content.setdefault(section, {}) if section else content
        target[key] = value
    return to_json(content)  # `json.dumps` writes exponents differently: 1e-07 for 1e-7.
