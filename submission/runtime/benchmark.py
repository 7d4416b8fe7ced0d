"""An exported agent for `habitat.Benchmark`, in an environment that has onnxruntime and not auxnav.

With the export in build/submission:

    import sys
    import habitat

    sys.path.append("build/submission")
    from runtime.benchmark import BenchmarkAgent

    benchmark = habitat.Benchmark("benchmark/nav/pointnav/pointnav_gibson.yaml")
    print(benchmark.evaluate(BenchmarkAgent("build/submission/agent")))
"""

from typing import Dict

from .agents import SingleEnvironmentAgent, convert_2019_action_id
from .onnx_policy import Observations, OnnxPolicy

_GOAL_SENSOR = "pointgoal_with_gps_compass"
_GOAL_SENSOR_2019 = "pointgoal"


class BenchmarkAgent(SingleEnvironmentAgent):
    """Implements `habitat.Agent` with current habitat-lab's observation keys and action ids (STOP is 0)."""

    def __init__(self, directory: str) -> None:
        """`directory` holds agent.onnx and agent.json."""
        super().__init__(OnnxPolicy(directory), is_quiet=True)

    def act(self, observations: Observations) -> Dict[str, int]:
        if self._policy.manifest["edition"] != "pointnav-2019":
            return {"action": self._step_episode(0, observations).last_action_id}
        if _GOAL_SENSOR not in observations:
            raise ValueError(f"the agent needs `{_GOAL_SENSOR}`, and the task gave {sorted(observations)}")
        # In 2019, `pointgoal` was relative to the agent's current pose. Now it is relative to the start.
        episode = self._step_episode(0, {**observations, _GOAL_SENSOR_2019: observations[_GOAL_SENSOR]})
        return {"action": convert_2019_action_id(episode.last_action_id)}
