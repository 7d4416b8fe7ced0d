"""The runtime's agents, compared with the checkpoint's. The tests in containers/ run them on Python 3.6."""

import gzip
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
import yaml

from auxnav.agent.agents import MultiONAgent, PointNavAgent
from auxnav.agent.checkpoint import load_checkpoint
from auxnav.agent.inference import InferencePolicy
from auxnav.configs.constants import FORWARD
from auxnav.configs.edition import load_edition
from auxnav.local_eval.runners.habitat_config import build_task_config
from auxnav.submission import runtime
from auxnav.submission.challenges import POINTNAV_2020, POINTNAV_2021
from auxnav.submission.onnx_export import export_onnx
from auxnav.submission.runtime import install, stdio_protocol
from auxnav.submission.runtime.agents import DictActionAgent, MultiON2021Agent, PointNav2019Agent
from auxnav.submission.runtime.benchmark import BenchmarkAgent
from auxnav.submission.runtime.main import main
from auxnav.submission.runtime.onnx_policy import OnnxPolicy
from auxnav.submission.schemas import AgentManifest, Handshake, StepReply
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.interpreters import write_isolated_interpreter
from tests.helpers.paths import REPOSITORY_ROOT

RECORDED_IMAGE_DIRECTORY = REPOSITORY_ROOT / "tests/data/format_compatibility/image-1"
BENCHMARK_SCRIPT = """
import importlib.util, sys
import numpy as np

assert not importlib.util.find_spec("auxnav") and not importlib.util.find_spec("torch")
sys.path.append("export")
from runtime.benchmark import BenchmarkAgent

agent = BenchmarkAgent("export/agent")
episode = dict(np.load("episode.npz"))
for _ in range(2):
    agent.reset()
    print([agent.act(dict(zip(episode, values))) for values in zip(*episode.values())])
"""
# For each MultiON episode of one evaluation: the index of its first `act` call, and its length. In the list
# order (0, 2, 1, 3, 4), episode 2 succeeds episode 0, 1 is removed from the middle, and 4 is appended.
START_CALL_INDICES = (0, 0, 5, 0, 13)
EPISODE_LENGTHS = (5, 8, 12, 16, 4)


def write_agent(directory, recipe, edition_name):
    """Write a checkpoint and its export to `directory`."""
    edition = load_edition(edition_name)
    checkpoint_path = write_untrained_checkpoint(directory / "best.safetensors", *recipe.split())
    policy = load_checkpoint(checkpoint_path).build_policy(edition)
    manifest = AgentManifest(
        edition=edition_name, checkpoint_sha256="c" * 64, trained_steps=0, generated_houses_only=True, seed=0
    )
    (directory / "agent.onnx").write_bytes(export_onnx(InferencePolicy(policy), edition))
    (directory / "agent.json").write_bytes(manifest.serialize_json())
    return directory


def generate_episode(seed, step_count=12, agent=None):
    """Return observations with random images, and a pose that follows `agent`'s actions or random ones."""
    rng = np.random.default_rng(seed)
    gps = np.zeros(2)
    compass = np.zeros(1)
    episode = []
    for _ in range(step_count):
        rgba = rng.integers(0, 256, (256, 256, 4), np.uint8)
        observations = {
            "rgb": rgba[..., :3],  # Habitat returns such a non-contiguous view.
            "depth": rng.random((256, 256, 1), np.float32),
            "gps": gps,
            "compass": compass,
            "multiobjectgoal": np.array([seed % 8]),
            "pointgoal": gps + 2,
        }
        episode.append(observations)
        action = agent.act(observations)["action"] if agent else rng.integers(1, 4)
        if action == FORWARD:
            gps = gps + 0.25 * np.concatenate([np.cos(compass), -np.sin(compass)])
        compass = compass + np.radians([0, 0, 30, -30][action])
    return episode


def run_episode(agent, episode):
    agent.reset()
    return [agent.act(observations) for observations in episode]


@pytest.fixture(scope="module")
def pointnav_directory(tmp_path_factory):
    return write_agent(tmp_path_factory.mktemp("pointnav"), "pointnav", "pointnav-2019")


@pytest.fixture(scope="module")
def locobot_directory(tmp_path_factory):
    recipe = "pointnav edition=pointnav-2021 agent.localization=dead-reckoning"
    return write_agent(tmp_path_factory.mktemp("locobot"), recipe, "pointnav-2021")


@pytest.fixture(scope="module")
def multion_directory(tmp_path_factory):
    return write_agent(tmp_path_factory.mktemp("multion"), "multion-nomap", "multion-2021")


@pytest.fixture(scope="module")
def multion_reference(multion_directory):
    """The episodes of `EPISODE_LENGTHS`, and the checkpoint's actions in each."""
    agent = MultiONAgent(multion_directory)
    episodes = []
    for seed, step_count in enumerate(EPISODE_LENGTHS):
        agent.reset()
        episodes.append(generate_episode(seed, step_count, agent))
    return episodes, [run_episode(agent, episode) for episode in episodes]


@pytest.fixture(autouse=True)
def disable_faulthandler(monkeypatch):
    """`main` enables it, which fails with a captured stderr."""
    monkeypatch.setattr("faulthandler.enable", lambda: None)


def test_2019_agent_returns_int_ids_and_logs_episodes(pointnav_directory, capsys):
    agent = PointNav2019Agent(OnnxPolicy(pointnav_directory))
    reference_agent = PointNavAgent(pointnav_directory, 0, "pointnav-2019")
    for episode in (generate_episode(0), generate_episode(1, 9)):
        action_ids = run_episode(agent, episode)
        assert action_ids == run_episode(reference_agent, episode)
        assert {type(action_id) for action_id in action_ids} == {int}
    agent.reset()
    assert [line.split(",")[0] for line in capsys.readouterr().err.splitlines()] == [
        "auxnav: episode 1: 12 steps",
        "auxnav: episode 2: 9 steps",
    ]


@pytest.mark.parametrize(("stop_id", "edition_name"), [(3, "pointnav-2019"), (0, "pointnav")])
def test_main_uses_action_ids_of_base_habitat(pointnav_directory, monkeypatch, stop_id, edition_name):
    action_ids = []
    episode = generate_episode(0)
    challenge = SimpleNamespace(
        submit=lambda agent: action_ids.extend(run_episode(agent, episode)),
        _env=SimpleNamespace(sim=SimpleNamespace(index_stop_action=stop_id)),  # As in 0985c6f and 0.1.2.
    )
    habitat = SimpleNamespace(Agent=type("Agent", (), {}), Challenge=lambda: challenge)
    nav_module = SimpleNamespace()
    monkeypatch.setitem(sys.modules, "habitat", habitat)
    monkeypatch.setitem(sys.modules, "habitat.core.challenge", habitat)
    monkeypatch.setitem(sys.modules, "habitat.tasks.nav.nav", nav_module)
    main(pointnav_directory)
    expected_ids = run_episode(PointNavAgent(pointnav_directory, 0, "pointnav-2019"), episode)
    action_order = load_edition(edition_name).action_order
    assert [action_order[index] for index in action_ids] == ["FLRS"[index] for index in expected_ids]
    nav_module.IntegratedPointGoalGPSAndCompassSensor = object  # As in 0.1.3 and newer.
    with pytest.raises(SystemExit, match="does not follow the agent"):
        main(pointnav_directory)


@pytest.mark.parametrize("mode", ["local", "remote"])
def test_main_selects_evaluation_mode_and_integrates_constant_goal(locobot_directory, monkeypatch, mode):
    rng = np.random.default_rng(0)
    episode = [
        {"depth": rng.random((360, 640, 1), np.float32), "pointgoal": np.float32([2, 3])} for _ in range(12)
    ]
    results = {}

    def create_challenge(eval_remote):
        return SimpleNamespace(
            submit=lambda agent: results.update({eval_remote: run_episode(agent, episode)})
        )

    habitat = SimpleNamespace(Agent=type("Agent", (), {}), Challenge=create_challenge)
    monkeypatch.setitem(sys.modules, "habitat", habitat)
    monkeypatch.setitem(sys.modules, "habitat.core.challenge", habitat)
    monkeypatch.setattr(sys, "argv", ["agent.py", "--evaluation", mode])
    main(locobot_directory)
    expected_ids = run_episode(PointNavAgent(locobot_directory), episode)
    assert results == {mode == "remote": [{"action": action_id} for action_id in expected_ids]}


@pytest.mark.parametrize("challenge", [POINTNAV_2020, POINTNAV_2021], ids=lambda challenge: challenge.edition)
def test_track_config_matches_edition(challenge):
    config = yaml.safe_load((REPOSITORY_ROOT / "submission/entry" / challenge.track_config).read_text())
    expected = build_task_config(load_edition(challenge.edition))
    for sensor in ("RGB_SENSOR", "DEPTH_SENSOR"):
        settings = {"ORIENTATION": [0, 0, 0], "NORMALIZE_DEPTH": True, **config["SIMULATOR"][sensor]}
        for key, value in expected["SIMULATOR"][sensor].items():
            assert settings[key] == pytest.approx(value), key
    assert config["SIMULATOR"]["AGENT_0"] == expected["SIMULATOR"]["AGENT_0"]
    assert config["TASK"]["SUCCESS"] == expected["TASK"]["SUCCESS"]


def test_main_replies_with_the_keys_of_format_1(pointnav_directory, monkeypatch, capsysbinary):
    requests = gzip.decompress((RECORDED_IMAGE_DIRECTORY / "stdin.bin.gz").read_bytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(requests)))
    monkeypatch.setenv("AUXNAV_PIPE", "1")
    monkeypatch.setitem(sys.modules, "habitat.core.challenge", SimpleNamespace(Challenge=object))
    with pytest.raises(SystemExit):  # The last request lacks `depth`.
        main(pointnav_directory)
    handshake, *replies = map(
        json.loads, capsysbinary.readouterr().out.split(stdio_protocol.REPLY_MARKER)[1:]
    )
    recorded_stdout = (RECORDED_IMAGE_DIRECTORY / "stdout.txt").read_bytes()
    old_handshake, *old_replies = map(json.loads, recorded_stdout.split(stdio_protocol.REPLY_MARKER)[1:])
    assert handshake.keys() == {"format", *old_handshake}
    assert Handshake.parse_stored_content(handshake, "image").model_dump() == handshake
    assert [reply.keys() for reply in replies] == [reply.keys() for reply in old_replies]
    assert "needs `depth`" in StepReply.model_validate(replies[-1]).error


def test_2022_and_benchmark_agents_return_mappings(multion_directory, multion_reference):
    episodes, expected_actions = multion_reference
    for agent in (DictActionAgent(OnnxPolicy(multion_directory)), BenchmarkAgent(multion_directory)):
        assert [run_episode(agent, episode) for episode in episodes] == expected_actions


def test_benchmark_agent_matches_checkpoint_without_auxnav(pointnav_directory, tmp_path):
    python = write_isolated_interpreter(tmp_path / "interpreter", ["numpy", "onnxruntime"])
    shutil.copytree(pointnav_directory, tmp_path / "export/agent")
    shutil.copytree(Path(runtime.__file__).parent, tmp_path / "export/runtime")
    episode = [
        # Current habitat-lab's `pointgoal` is constant, and the agent must ignore it.
        {"depth": step["depth"], "pointgoal_with_gps_compass": step["pointgoal"], "pointgoal": np.zeros(2)}
        for step in generate_episode(0, 24)
    ]
    np.savez(tmp_path / "episode.npz", **{key: [step[key] for step in episode] for key in episode[0]})
    stdout = subprocess.check_output([python, "-c", BENCHMARK_SCRIPT], cwd=tmp_path, text=True)
    assert stdout.splitlines() == [str(run_episode(PointNavAgent(pointnav_directory), episode))] * 2
    with pytest.raises(ValueError, match="needs `pointgoal_with_gps_compass`"):
        run_episode(BenchmarkAgent(pointnav_directory), generate_episode(0, 1))


@pytest.mark.parametrize(
    "convert_masks",
    [
        list,
        lambda flags: [[float(flag)] for flag in flags],
        np.array,
        lambda flags: np.array(flags, np.float32)[:, None],
        torch.tensor,
        lambda flags: torch.tensor(flags).float()[:, None],
        lambda flags: [torch.tensor([float(flag)]) for flag in flags],
    ],
)
def test_2021_agent_tracks_changing_environments(multion_directory, multion_reference, convert_masks):
    episodes, expected_actions = multion_reference
    agent = MultiON2021Agent(OnnxPolicy(multion_directory))
    actions = [[] for _ in episodes]
    for call_index in range(17):
        step_by_episode = {
            index: call_index - START_CALL_INDICES[index]
            for index in (0, 2, 1, 3, 4)
            if 0 <= call_index - START_CALL_INDICES[index] < EPISODE_LENGTHS[index]
        }
        observations = [episodes[index][step] for index, step in step_by_episode.items()]
        masks = convert_masks([step > 0 for step in step_by_episode.values()])
        agent.reset()  # The evaluator is not public, and might call this at any time.
        for index, action_id in zip(step_by_episode, agent.act(observations, masks), strict=True):
            actions[index].append({"action": action_id})
    assert actions == expected_actions


@pytest.mark.parametrize(
    ("changes", "expected_reason"),
    [
        ({"depth": None}, "needs `depth`, and the evaluator gave ['compass'"),
        ({"depth": np.zeros((360, 640, 1))}, "(360, 640, 1), and the agent needs (256, 256, 1)"),
        ({"depth": np.full((256, 256, 1), 4.0)}, "normalized to [0, 1], got the value 4"),
        ({"pointgoal": [np.nan, 0]}, "not finite"),
    ],
)
def test_agent_logs_invalid_first_observation(pointnav_directory, capsys, changes, expected_reason):
    agent = PointNav2019Agent(OnnxPolicy(pointnav_directory))
    (observations,) = generate_episode(0, 1)
    run_episode(agent, [observations])
    invalid_observations = {
        key: value for key, value in (observations | changes).items() if value is not None
    }
    with pytest.raises(ValueError):
        run_episode(agent, [invalid_observations])
    stderr = capsys.readouterr().err
    for phrase in ("failed in episode 2, at step 0", expected_reason, "Traceback"):
        assert phrase in stderr


@pytest.mark.filterwarnings("ignore")
def test_onnx_policy_falls_back_to_cpu_if_cuda_fails(pointnav_directory, monkeypatch):
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    policy = OnnxPolicy(pointnav_directory)
    assert policy.device_description.startswith("the CPU, since CUDA did not start")
    assert PointNav2019Agent(policy).act(generate_episode(0, 1)[0]) in range(4)


@pytest.mark.parametrize(
    ("libraries", "expected_first"),
    [
        ("libcudart.so.9.0 libcudnn.so.7", "onnxruntime>=1.10"),
        ("libcudart.so.11.0", "onnxruntime>=1.10"),
        ("libcudart.so.11.0 libcudnn.so.8", "onnxruntime-gpu>=1.10,<1.19"),
        ("libcudart.so.12 libcudnn.so.9", "onnxruntime-gpu>=1.19,<1.27"),
    ],
)
def test_list_requirements_prefers_matching_gpu_build(libraries, expected_first):
    requirements = install.list_requirements(lambda library: library in libraries.split())
    assert requirements[0] == expected_first
    assert requirements[-2:] == ["onnxruntime>=1.10", "onnxruntime==1.10.0"]
