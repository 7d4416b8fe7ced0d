"""The default lighting of the commands that render."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from auxnav.configs.recipe import Recipe


def resolve_lighting(requested: str | None, recipe: Recipe | None, backend: str = "builtin") -> str:
    """Without `requested`, the builtin backend uses the recipe's lighting, and habitat-sim the scene's."""
    if requested:
        return str(requested)
    return recipe.simulator.lighting if recipe and backend == "builtin" else "scene"
