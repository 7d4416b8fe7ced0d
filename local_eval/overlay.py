"""The interface through which a video displays an agent's predictions and map."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from auxnav.agent.predictions import Prediction
from auxnav.tasks.environment import BatchedNavigationEnv, Observations


class Overlay:
    """Follows the replay of an episode in a batch of one environment. The base class displays nothing."""

    sensors: tuple[str, ...] = ()  # The sensors that the environment must provide.

    def update_predictions(
        self, env: BatchedNavigationEnv, observations: Observations, previous_action: int
    ) -> Sequence[Prediction]:
        """Advance by one step and return its predictions. `previous_action` is arbitrary at step 0."""
        return ()

    def sample_map_layers(self, forward_m: np.ndarray, right_m: np.ndarray) -> dict[str, np.ndarray]:
        """Return each layer of the agent's map, in [0, 1], at the given points of the agent frame."""
        return {}
