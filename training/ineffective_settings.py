"""Rejects settings that a recipe's edition or agent would silently ignore."""

from __future__ import annotations

from collections.abc import Iterator

from auxnav.common.errors import ConfigError
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import Recipe
from auxnav.local_eval.overrides import check_stop_confidence


def check_settings_apply(recipe: Recipe, edition: Edition) -> None:
    """Raise if an ignored key differs from its default.

    A study arm with such a setting would equal its baseline, and suggest that the setting does not help.
    """
    check_stop_confidence(recipe.agent, "recipe")  # At 1, every validation would score 0.
    settings = recipe.model_dump()
    defaults = Recipe().model_dump()
    defaults["aids"] |= {"exposure": 0.0, "color": 0.0}  # A dump omits these defaults.
    for section, key, subject in _list_ignored_keys(recipe, edition):
        default = defaults[section][key]
        if settings[section].get(key, default) != default:
            hint = f"Remove the key, or set {section}.{key}={str(default).lower()}."
            raise ConfigError("recipe", f"`{section}.{key}` has no effect on {subject}", hint)


def _list_ignored_keys(recipe: Recipe, edition: Edition) -> Iterator[tuple[str, str, str]]:
    """Yield the section and the public key of each ignored setting, and what ignores it."""
    task_spec = edition.task_spec
    if task_spec.has_point_goal:
        yield "reward", "coverage", task_spec.display_name
        yield "reward", "unseen_gain", task_spec.display_name
    if not task_spec.has_object_goals:
        yield "aids", "brightness", task_spec.display_name
    if "rgb" not in recipe.agent.sensors:
        yield "aids", "exposure", "an agent without RGB"
        yield "aids", "color", "an agent without RGB"
    if not recipe.agent.sensors:
        yield "agent", "goal_gates", "a blind agent"
