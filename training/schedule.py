"""A recipe's linear learning rate schedule."""

from __future__ import annotations

from auxnav.common.errors import ConfigError
from auxnav.configs.recipe import Recipe


def get_steps_per_update(recipe: Recipe) -> int:
    """Return the environment steps in one rollout, summed over all ranks."""
    return recipe.ppo.environment_count * recipe.ppo.rollout_steps


def get_decay_steps(recipe: Recipe) -> int:
    """Return the step at which the learning rate reaches zero."""
    return recipe.ppo.decay_steps or recipe.steps


def compute_decay_factor(recipe: Recipe, step: int) -> float:
    """Return a factor that decreases linearly from 1 at step 0 to 0 at `get_decay_steps(recipe)`."""
    return max(1 - step / get_decay_steps(recipe), 0)


def compute_learning_rate(recipe: Recipe, step: int) -> float:
    return recipe.ppo.learning_rate * compute_decay_factor(recipe, step)


def check_schedule(recipe: Recipe, source: object) -> None:
    """Raise if any update would have a learning rate of zero."""
    decay_steps = get_decay_steps(recipe)
    steps_per_update = get_steps_per_update(recipe)
    last_update_step = (recipe.steps - 1) // steps_per_update * steps_per_update
    if last_update_step >= decay_steps:
        reason = (
            f"`steps` is {recipe.steps:,}, but the learning rate is zero "
            f"from `ppo.decay_steps`, {decay_steps:,}, onward"
        )
        raise ConfigError(source, reason, f"Set ppo.decay_steps={recipe.steps} or more.")


def is_schedule_extension(stored: Recipe, current: Recipe) -> bool:
    """Return whether the schedule of `stored` reaches zero before `current.steps`."""
    return get_decay_steps(stored) < current.steps


def describe_schedule_change(stored: Recipe, current: Recipe, step: int) -> str | None:
    """Return a message if a run that resumes at `step` gets a different schedule."""
    if get_decay_steps(stored) == get_decay_steps(current):
        return None
    return (
        f"New schedule: the learning rate changes from {compute_learning_rate(stored, step):.3g} "
        f"to {compute_learning_rate(current, step):.3g} at step {step:,}, and falls linearly to zero "
        f"at step {get_decay_steps(current):,} instead of {get_decay_steps(stored):,}."
    )
