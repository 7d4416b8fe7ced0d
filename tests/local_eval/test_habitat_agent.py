"""`auxnav eval python:...`: loading and running a user's `habitat.Agent`."""

import enum
import importlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from auxnav.configs.constants import FORWARD, LEFT
from auxnav.configs.edition import load_edition
from auxnav.local_eval.runners.agent_loader import load_agent
from auxnav.local_eval.runners.habitat_agent import read_action
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.commands import read_json_lines
from tests.helpers.episodes import make_multion_episode, make_pointnav_episode, write_gzipped_episodes


@pytest.fixture
def write_agent(workspace, corridor_scene, monkeypatch):
    """A function that writes an agent's module and episodes, and returns the arguments that evaluate them."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_files(source, *entries):
        Path("user_agent.py").write_text(source)
        Path("user_agent").mkdir(exist_ok=True)  # A package with the module's name, like `agent` in a clone.
        Path("user_agent/__init__.py").touch()
        path = write_gzipped_episodes(Path("e.json.gz"), *(entries or [make_pointnav_episode()] * 2))
        data_flags = ("--episodes", path, "--scenes", corridor_scene.parent)
        return "eval", "python:user_agent:Agent", *data_flags, "--out", "out"

    return write_files


@pytest.mark.parametrize(
    "response",
    [
        1,
        np.int64(1),
        np.array([1]),
        torch.tensor([[1]]),
        [1],
        enum.Enum("Actions", "GO").GO,
        "MOVE_FORWARD",
        "move_forward",
        {"action": 1},
        {"action": "move_forward", "action_args": None},
        {"action": {"action": np.uint8(1)}},
    ],
    ids=repr,
)
def test_read_action_accepts_every_habitat_format(edition, response):
    assert read_action(response, edition) == FORWARD
    expected_2019_action = FORWARD if "forward" in str(response).lower() else LEFT
    assert read_action(response, load_edition("pointnav-2019")) == expected_2019_action


def test_eval_resets_agent_and_passes_only_edition_observations(run_cli, write_agent):
    source = """
class Agent:
    def reset(self):
        self.actions = [0, 1, 1, 1, 1]
    def act(self, observations):
        shapes = {key: value.shape for key, value in observations.items()}
        assert shapes == {"rgb": (256, 256, 3), "depth": (256, 256, 1), "pointgoal_with_gps_compass": (2,)}
        return {"action": self.actions.pop()}
"""
    run_cli(*write_agent(source), "--batch", 8)
    records = read_json_lines("out/episodes.jsonl")
    assert [(record["actions"], record["spl"]) for record in records] == [("FFFFS", 1)] * 2


def test_eval_supports_batched_act_of_multion_2021(run_cli, write_agent):
    source = """
class Agent:
    def act(self, observations, not_done_masks):
        self.step_count = self.step_count + 1 if not_done_masks[0, 0] else 0
        return [1 if self.step_count < 3 else 0 for _ in observations]
"""
    run_cli(*write_agent(source, *[make_multion_episode(red=(1, 0, -3))] * 2), "--edition", "multion-2021")
    records = read_json_lines("out/episodes.jsonl")
    assert [(record["actions"], record["success"]) for record in records] == [("FFFS", 1)] * 2


@pytest.mark.parametrize(
    ("body", "reason"),
    [("return 1 / 0", "raised ZeroDivisionError"), ("raise SystemExit(0)", "raised SystemExit")]
    + [
        (f"return {response}", f"returned {response}")
        for response in ("None", "4", "-1", "1.5", "True", "'jump'", "[1, 2]", "{}")
    ],
)
def test_eval_names_episode_and_step_of_agent_error(run_cli_expecting_error, write_agent, body, reason):
    message = run_cli_expecting_error(
        *write_agent(f"class Agent:\n    def reset(self): pass\n    def act(self, observations): {body}")
    )
    assert "python:user_agent:Agent: at step 0 of episode 7 in hall.glb" in message
    assert reason in message
    assert not Path("out/summary.json").exists()


def test_pointnav_agent_matches_policy_runner(run_cli, write_agent):
    write_untrained_checkpoint(Path("agent.safetensors"))
    source = "from auxnav.agent.agents import PointNavAgent\n"
    source += "def Agent(): return PointNavAgent('agent.safetensors')"
    arguments = write_agent(source)
    run_cli(*arguments)
    run_cli("eval", "agent.safetensors", *arguments[2:-1], "direct")
    assert read_json_lines("out/episodes.jsonl") == read_json_lines("direct/episodes.jsonl")


HABITAT_SUBCLASS = """
import habitat
class Agent(habitat.Agent):
    def reset(self): pass
    def act(self, observations): return 0
"""
PARSES_ARGUMENTS = """
import argparse
class Agent:
    def __init__(self): argparse.ArgumentParser().parse_args()
    def reset(self): argparse.ArgumentParser().parse_args()
    def act(self, observations): return 0
"""
TAKES_TASK_CONFIG = """
class Agent:
    def __init__(self, task_config): self.names = task_config.TASK.POSSIBLE_ACTIONS
    def reset(self): pass
    def act(self, observations): return {"action": self.names[0]}
"""
TAKES_STRUCTURED_CONFIG = """
from habitat.sims.habitat_simulator.actions import HabitatSimActions
class Agent:
    def __init__(self, config): assert config.habitat.simulator.forward_step_size == 0.25
    def reset(self): pass
    def act(self, observations): return HabitatSimActions.stop
"""
USES_2019_NAMES = """
from habitat.sims.habitat_simulator import SIM_NAME_TO_ACTION, SimulatorActions
class Agent:
    def __init__(self, success_distance, goal_sensor_uuid):
        self.threshold = success_distance
        self.key = goal_sensor_uuid
    def reset(self): pass
    def act(self, observations):
        has_arrived = observations[self.key][0] < self.threshold
        return SIM_NAME_TO_ACTION[(SimulatorActions.STOP if has_arrived else SimulatorActions.FORWARD).value]
"""
SUBMITTING_SCRIPT = """
import argparse, os
import habitat
class ScriptedAgent(habitat.Agent):
    def __init__(self, config: habitat.Config, count):
        self.actions = ["STOP"] + [config.TASK.POSSIBLE_ACTIONS[1]] * count
    def reset(self): self.remaining = list(self.actions)
    def act(self, observations): return self.remaining.pop()
if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--evaluation", required=True, choices=["local"])
    parser.add_argument("--step-count", type=int, default=4)
    config = habitat.get_config(os.environ["CHALLENGE_CONFIG_FILE"])
    habitat.Challenge(eval_remote=False).submit(ScriptedAgent(config, parser.parse_args().step_count))
"""
RANDOM_AGENT = """
import random, numpy, torch
class Agent:
    def __init__(self): self.length = random.randrange(20, 40)
    def reset(self): self.step_count = 0
    def act(self, observations):
        self.step_count += 1
        total = random.randrange(3) + numpy.random.randint(3) + int(torch.randint(3, ()))
        return 1 + total % 3 if self.step_count < self.length else 0
"""


def read_actions():
    return [record["actions"] for record in read_json_lines("out/episodes.jsonl")]


@pytest.mark.parametrize(
    "source",
    [HABITAT_SUBCLASS, PARSES_ARGUMENTS, TAKES_TASK_CONFIG, TAKES_STRUCTURED_CONFIG],
    ids=["imports_habitat", "parses_arguments", "takes_task_config", "takes_structured_config"],
)
def test_eval_runs_agent_written_for_habitat(run_cli, write_agent, source):
    run_cli(*write_agent(source))
    assert read_actions() == ["S", "S"]


@pytest.mark.parametrize("edition_name", ["pointnav", "pointnav-2019"])
def test_habitat_shim_numbers_actions_as_edition_does(run_cli, write_agent, edition_name):
    run_cli(
        *write_agent(USES_2019_NAMES, make_pointnav_episode(info={"geodesic_distance": 1})),
        "--edition",
        edition_name,
    )
    assert read_actions() == ["FFFFS"]


HYDRA_HABITAT_FILES = {
    "habitat_sim.py": "",
    "habitat/__init__.py": """
def get_config(config_path, overrides=None):
    if config_path == "missing.yaml":
        raise RuntimeError("No file found")
    return "hydra config"
""",
    "habitat/sims/habitat_simulator/actions.py": """
class HabitatSimActions:
    stop, move_forward, turn_left, turn_right, look_up = range(5)
""",
}
USES_INSTALLED_HABITAT = """
import os
import habitat
from habitat.sims.habitat_simulator.actions import HabitatSimActions
class Agent(habitat.Agent):
    def reset(self):
        assert HabitatSimActions.look_up == 4
        assert habitat.get_config("benchmark/nav/pointnav.yaml") == "hydra config"
        for arguments in [(), ("missing.yaml",), (os.environ["CHALLENGE_CONFIG_FILE"],)]:
            assert habitat.get_config(*arguments).TASK.POSSIBLE_ACTIONS[3] == "STOP"
        self.actions = [HabitatSimActions.stop, HabitatSimActions.TURN_LEFT, HabitatSimActions.move_forward]
    def act(self, observations): return self.actions.pop()
"""


@pytest.fixture
def install_habitat(write_agent, monkeypatch):
    """A function that makes a fake `habitat` package importable. It is unloaded after the test."""

    def install_files(files):
        for relative_path, source in files.items():
            path = Path("site", relative_path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
        monkeypatch.syspath_prepend(Path("site").resolve())

    def list_habitat_modules():
        return [name for name in sys.modules if name.partition(".")[0] == "habitat"]

    for name in list_habitat_modules():
        monkeypatch.delitem(sys.modules, name)
    yield install_files
    for name in list_habitat_modules():
        del sys.modules[name]


def test_habitat_shim_applies_edition_to_installed_habitat(run_cli, write_agent, install_habitat):
    install_habitat(HYDRA_HABITAT_FILES)
    run_cli(
        *write_agent(USES_INSTALLED_HABITAT, make_pointnav_episode(info={"geodesic_distance": 1})),
        "--edition",
        "pointnav-2019",
    )
    assert read_actions() == ["FLS"]


def test_load_agent_restores_installed_habitat_and_environment(
    edition, write_agent, install_habitat, monkeypatch
):
    install_habitat(HYDRA_HABITAT_FILES)
    write_agent(HABITAT_SUBCLASS + "import os\nos.environ['AGENT_VARIABLE'] = '1'")
    monkeypatch.delenv("CHALLENGE_CONFIG_FILE", raising=False)
    habitat = importlib.import_module("habitat")
    original_get_config = habitat.get_config
    original_environment = dict(os.environ)
    with load_agent("user_agent:Agent", edition, seed=0, arguments={}):
        assert habitat.get_config is not original_get_config
        assert {"CHALLENGE_CONFIG_FILE", "AGENT_VARIABLE"} <= os.environ.keys()
    assert habitat.get_config is original_get_config
    assert not hasattr(habitat, "Agent")
    assert dict(os.environ) == original_environment


def test_habitat_shim_replaces_habitat_that_fails_to_import(run_cli, write_agent, install_habitat):
    install_habitat({"habitat_sim.py": "", "habitat/__init__.py": "from habitat_sim import RemovedName"})
    run_cli(*write_agent(HABITAT_SUBCLASS))
    assert read_actions() == ["S", "S"]


def test_eval_runs_script_until_it_submits_agent(run_cli, write_agent):
    flags = write_agent(SUBMITTING_SCRIPT)[2:]
    run_cli("eval", "python:user_agent.py", *flags)
    assert read_actions() == ["FFFFS"] * 2
    run_cli("eval", "python:user_agent", "step-count=2", *flags)
    assert read_actions() == ["FFS"] * 2


def test_eval_calls_main_function_of_script(run_cli, write_agent):
    flags = write_agent(SUBMITTING_SCRIPT.replace('if __name__ == "__main__":', "def main():"))[2:]
    run_cli("eval", "python:user_agent:main", *flags)
    assert read_actions() == ["FFFFS"] * 2


def test_eval_rejects_class_whose_module_submits_on_import(run_cli_expecting_error, write_agent):
    message = run_cli_expecting_error(*write_agent(HABITAT_SUBCLASS + "habitat.Challenge().submit(object())"))
    assert "submits an agent while it is imported" in message


def test_eval_passes_overrides_to_constructor(run_cli, run_cli_expecting_error, write_agent):
    flags = write_agent(SUBMITTING_SCRIPT)[2:]
    assert "Add count=VALUE" in run_cli_expecting_error("eval", "python:user_agent:ScriptedAgent", *flags)
    run_cli("eval", "python:user_agent:ScriptedAgent", "count=3", *flags)
    assert read_actions() == ["FFFS"] * 2


def test_eval_seeds_python_agent_for_each_episode(run_cli, write_agent):
    entries = [
        make_pointnav_episode(start=(1, 0, -index / 4), episode_id=str(index)) for index in range(1, 4)
    ]

    def evaluate_entries(entries, seed):
        run_cli(*write_agent(RANDOM_AGENT, *entries), "--seed", seed)
        return read_actions()

    expected = evaluate_entries(entries, seed=1)
    assert len(set(expected)) == 3
    assert evaluate_entries(entries[:0:-1], seed=1) == expected[:0:-1]
    assert not set(evaluate_entries(entries, seed=2)) & set(expected)


def test_eval_lists_observations_when_key_is_missing(run_cli_expecting_error, write_agent):
    message = run_cli_expecting_error(
        *write_agent(HABITAT_SUBCLASS.replace("return 0", "return observations['gps']"))
    )
    assert "edition pointnav are rgb, depth, pointgoal_with_gps_compass" in message
    assert "--edition that has `gps`" in message
    assert "multion-2021" in message
