"""Small recipes, checkpoints and study results for tests."""

from auxnav.agent.checkpoint import Checkpoint
from auxnav.agent.checkpoint_format import POLICY_PREFIX
from auxnav.configs.constants import STOP
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe
from auxnav.training.model import TrainingModel
from auxnav.training.studies.results import EvaluationPoint

TINY_OVERRIDES = (
    "ppo.environments=4",
    "ppo.rollout_steps=8",
    "ppo.minibatches=2",
    "validation.episodes=2",
    "agent.hidden_size=32",
)


def replace_scores(result, **curves):
    """Return a study's `result` with one value per step for each score in `curves`, and 0 for the others."""
    points = []
    for step, *values in zip(result.steps, *curves.values(), strict=False):
        scores = dict.fromkeys(EvaluationPoint.model_fields, 0) | dict(zip(curves, values, strict=True))
        points.append(EvaluationPoint(**(scores | {"step": step, "trained_steps": step})))
    return result.model_copy(update={"evaluations": tuple(points), "dataset_name": "made-up scenes"})


def write_untrained_checkpoint(path, recipe_name="pointnav", *overrides):
    """Write a policy whose actions depend on its observations, and that selects STOP within tens of steps."""
    recipe = load_recipe(recipe_name, overrides)
    edition = load_edition(recipe.edition)
    recipe = recipe.model_copy(update={"agent": recipe.agent.model_copy(update={"stop_confidence": 0})})
    policy = TrainingModel(recipe, edition).policy
    policy.actor.weight.data *= 300
    policy.actor.bias.data[STOP] = -4
    Checkpoint(recipe, edition, 0, policy.state_dict(prefix=POLICY_PREFIX)).write_file(path)
    return path
