"""The reward terms, against the reward written as one expression."""

from itertools import compress, product

import numpy as np
import pytest
import torch

from auxnav.configs.recipe import RewardSettings
from auxnav.tasks.rewards import RewardFunction, RewardTerm, Transition, build_reward_terms

ENV_COUNT = 500
OPTIONAL_WEIGHTS = {
    "heading_alignment": 0.3,
    "coverage": 0.07,
    "unseen_goal_progress_scale": 0.3,
    "wrong_stop": -0.7,
    "path_length": -0.11,
}


def sample_transition(xp):
    """Return random values with the environment's dtypes, as arrays of the library `xp`."""
    rng = np.random.default_rng(0)
    previous_distance_m = rng.uniform(1, 9, ENV_COUNT).astype(np.float32)
    distance_m = previous_distance_m + rng.uniform(-0.25, 0.25, ENV_COUNT).astype(np.float32)
    distance_m[0] = np.inf
    outcomes = rng.integers(4, size=ENV_COUNT)
    transition = Transition(
        previous_distance_m=previous_distance_m,
        distance_m=distance_m,
        is_successful_stop=outcomes == 0,
        is_failed_stop=outcomes == 1,
        revealed_cell_count=rng.integers(5, size=ENV_COUNT).astype(float),
        was_goal_known=rng.random(ENV_COUNT) < 0.5,
        traveled_distance_m=rng.uniform(0, 0.25, ENV_COUNT),
        heading_improvement_rad=rng.uniform(-0.5, 0.5, ENV_COUNT),
    )
    return Transition(*map(xp.asarray, transition))


def compute_reference_rewards(xp, transition, settings, has_fog_of_war):
    """Return the rewards with the operations, and thus the rounding, of the first release."""
    has_path = xp.isfinite(transition.previous_distance_m + transition.distance_m)
    total = xp.where(has_path, transition.previous_distance_m, 0) - xp.where(
        has_path, transition.distance_m, 0
    )
    if settings.heading_alignment:
        total = (
            total
            + settings.heading_alignment * transition.heading_improvement_rad * transition.was_goal_known
        )
    if has_fog_of_war:
        coverage = transition.revealed_cell_count * settings.coverage
        total = xp.where(
            transition.was_goal_known, total, total * settings.unseen_goal_progress_scale + coverage
        )
    total = total + settings.step + settings.success * transition.is_successful_stop
    total = total + settings.wrong_stop * transition.is_failed_stop
    if settings.path_length:
        total = total + settings.path_length * transition.traveled_distance_m
    return xp.asarray(total, dtype=xp.float32)


@pytest.mark.parametrize("has_fog_of_war", [False, True])
@pytest.mark.parametrize("xp", [np, torch])
def test_reward_function_equals_reference_bit_for_bit(xp, has_fog_of_war):
    transition = sample_transition(xp)
    for is_enabled in product([False, True], repeat=len(OPTIONAL_WEIGHTS)):
        settings = RewardSettings(**dict(compress(OPTIONAL_WEIGHTS.items(), is_enabled)))
        reward_function = RewardFunction(build_reward_terms(settings, has_fog_of_war), has_fog_of_war)
        # The environment omits the optional fields that no term requires.
        omitted_fields = Transition._field_defaults.keys() - reward_function.required_fields
        actual = reward_function(transition._replace(**dict.fromkeys(omitted_fields)))
        expected = compute_reference_rewards(xp, transition, settings, has_fog_of_war)
        assert np.asarray(actual).tobytes() == np.asarray(expected).tobytes(), settings


def test_build_reward_terms_omits_disabled_terms():
    terms = build_reward_terms(RewardSettings(), has_fog_of_war=True)
    assert [term.weight for term in terms] == [1, -0.01, 2.5]
    assert not RewardFunction(terms, use_float64=True).required_fields


def test_reward_function_weights_custom_terms():
    terms = [
        RewardTerm(lambda transition: transition.distance_m, -2),
        RewardTerm(lambda transition: transition.is_failed_stop, 10),
    ]
    transition = Transition(None, np.array([1.0, 3.0]), None, np.array([False, True]))
    assert RewardFunction(terms, use_float64=False)(transition).tolist() == [-2, 4]
