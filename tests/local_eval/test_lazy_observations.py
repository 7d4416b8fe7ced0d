"""A `habitat.Agent` receives a complete dictionary, of which only the images that it reads are rendered."""

import copy
import pickle

import numpy as np
import pytest

import auxnav
from auxnav.local_eval.runners.lazy_observations import LazyObservations
from auxnav.simulator.render.renderer import Renderer

EXPECTED = {"rgb": "RGB", "depth": "DEPTH"}
OPERATIONS = [
    dict,
    copy.copy,
    copy.deepcopy,
    len,
    list,
    repr,
    lambda values: {**values},
    lambda values: (lambda **arguments: arguments)(**values),
    lambda values: pickle.loads(pickle.dumps(values)),
    lambda values: type(values)(values),
    lambda values: values.copy(),
    lambda values: list(values.items()),
    lambda values: list(values.values()),
    lambda values: (values.get("rgb"), values.get("absent", 1), "depth" in values),
    lambda values: (values.pop("rgb"), values.pop("absent", 1), values),
    lambda values: (values.popitem(), values),
    lambda values: values.setdefault("rgb", 1),
    lambda values: (values | {"gps": 1}, {"gps": 1} | values),
    lambda values: {"gps": 1} | values,
    lambda values: EXPECTED == values,  # noqa: SIM300
    lambda values: values != EXPECTED,
    lambda values: (values.update(rgb=1), values),
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_lazy_observations_behave_as_dict(operation):
    observations = LazyObservations()
    observations.defer_values(list(EXPECTED), str.upper)
    assert operation(observations) == operation(dict(EXPECTED))


class ScriptedAgent:
    """Turns left, and stores the result of `read_step(step_index, observations)` for four steps."""

    def __init__(self, read_step):
        self.read_step = read_step
        self.readings = []

    def reset(self):
        pass

    def act(self, observations):
        self.readings.append(self.read_step(len(self.readings), observations))
        return "turn_left" if len(self.readings) < 4 else "stop"


def run_agent(read_step):
    agent = ScriptedAgent(read_step)
    auxnav.evaluate(agent, limit=1)
    return agent.readings


def test_evaluate_renders_only_images_that_agent_reads(workspace, monkeypatch):
    expected = run_agent(lambda _, observations: dict(observations))
    assert not np.array_equal(expected[0]["rgb"], expected[1]["rgb"])
    rendered_sensors = []
    original_render = Renderer.render

    def record_render(*arguments):
        images = original_render(*arguments)
        rendered_sensors.extend(images)
        return images

    monkeypatch.setattr(Renderer, "render", record_render)
    depths = run_agent(lambda _, observations: observations["depth"])
    np.testing.assert_equal(depths, [step["depth"] for step in expected])
    assert rendered_sensors == ["depth"] * 4

    late_readings = run_agent(lambda index, observations: observations["rgb" if index == 2 else "depth"])
    np.testing.assert_equal(late_readings[2:], [expected[2]["rgb"], expected[3]["depth"]])
    retained_observations = run_agent(lambda _, observations: observations)
    np.testing.assert_equal(retained_observations, expected)
