"""The registered Gymnasium ids, and `make_env`'s splits, labels, devices and rendering."""

import copy
import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import DictInfoToList

import auxnav
from auxnav.configs.constants import FORWARD, LEFT, STOP
from auxnav.configs.recipe import DataSettings
from auxnav.tasks.custom_label import CustomLabel
from auxnav.tasks.dataset_loading import load_split
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.labels import get_labels
from auxnav.tasks.vector_env import NavigationVectorEnv
from tests.helpers.episodes import make_pointnav_episode, write_gzipped_episodes

ENVIRONMENT_IDS = ["auxnav/PointNav-v0", "auxnav/MultiON-v0"]


@pytest.fixture
def corridor_arguments(corridor_scene, tmp_path):
    """`make_env`'s arguments for one episode, whose goal is 1 m ahead."""
    path = write_gzipped_episodes(tmp_path / "episodes.json.gz", make_pointnav_episode())
    return {"episodes": path, "scenes": corridor_scene.parent, "sensors": ()}


@pytest.mark.parametrize(
    "imports",
    [
        "import gymnasium, auxnav",
        "import auxnav; assert not {'gymnasium', 'numpy', 'torch'} & set(sys.modules); "
        "assert importlib.util.find_spec('gymnasium'); import gymnasium.spaces",
    ],
)
def test_ids_are_registered_in_either_import_order(imports):
    source = f"import importlib.util, sys; {imports}; assert set({ENVIRONMENT_IDS}) < set(gymnasium.registry)"
    subprocess.run([sys.executable, "-W", "error", "-c", source], check=True)


@pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*Box observation space m..imum value is -?infinity"
)
@pytest.mark.parametrize("environment_id", ENVIRONMENT_IDS)
def test_check_env_passes(workspace, environment_id):
    with gymnasium.make(environment_id, size=16, labels=["geodesic", "occupancy"]) as env:
        assert ("multiobjectgoal" in env.observation_space.keys()) == ("MultiON" in environment_id)  # noqa: SIM118
        check_env(env.unwrapped)


@pytest.mark.parametrize(("edition", "task"), [("pointnav", "pointnav"), ("multion-2021", "multion")])
def test_make_env_outputs_share_no_memory_with_state(workspace, edition, task):
    def run_steps(env):
        yield env.reset(seed=0)
        for actions in ([FORWARD, LEFT], [STOP, FORWARD], [FORWARD, STOP], [LEFT, FORWARD]):
            yield env.step(actions)

    with closing(auxnav.make_env(edition, num_envs=2, size=16, labels=list(get_labels(task)))) as env:
        retained_outputs = list(run_steps(env))
        for outputs, expected in zip(run_steps(env), copy.deepcopy(retained_outputs), strict=True):
            np.testing.assert_equal(outputs, expected)
            observations, *arrays, info = outputs
            for array in (*observations.values(), *arrays, *info.values()):
                array[...] = 1


def test_single_env_returns_final_observation_and_metrics(corridor_arguments):
    with gymnasium.make("auxnav/PointNav-v0", labels=["geodesic"], **corridor_arguments) as env:
        infos = [env.reset(seed=0)[1], *(env.step(FORWARD)[-1] for _ in range(4))]
        observation, reward, terminated, truncated, info = env.step(STOP)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(FORWARD)
        assert env.reset()[0]["gps"].tolist() == [0, 0]
        assert env.step(FORWARD)[0]["gps"].tolist() == [0.25, 0]
    assert [entry["geodesic"] for entry in infos] == [1, 0.75, 0.5, 0.25, 0]
    assert set(infos[1]) == {"geodesic", "pose", "episode_id", "scene_id"}
    assert (observation["gps"].tolist(), reward, terminated, truncated) == (
        [1, 0],
        pytest.approx(2.49),
        True,
        False,
    )
    assert (info["spl"], info["is_success"], info["episode_id"], info["scene_id"]) == (
        1,
        True,
        "7",
        "hall.glb",
    )
    assert info["pose"].tolist() == [1, 0, -2, 0]


def test_make_vec_info_identifies_episodes_of_split(workspace, edition):
    episodes = load_split(DataSettings(), "val", edition)
    start_by_id = dict(
        zip(zip(episodes.scene_ids, episodes.episode_ids, strict=True), episodes.start_positions, strict=True)
    )
    with closing(gymnasium.make_vec("auxnav/PointNav-v0", 3, split="val", sensors=())) as env:
        assert isinstance(env, NavigationVectorEnv)
        env = DictInfoToList(env)
        _, first_infos = env.reset(seed=0)
        *_, final_infos = env.step([STOP] * 3)
        *_, next_infos = env.step([STOP] * 3)
    for info in (*first_infos, *final_infos, *next_infos):
        np.testing.assert_allclose(
            info["pose"][:3], start_by_id[info["scene_id"], info["episode_id"]], atol=1e-5
        )
    first_ids, final_ids, next_ids = (
        [info["episode_id"] for info in infos] for infos in (first_infos, final_infos, next_infos)
    )
    assert first_ids == final_ids != next_ids


def test_label_sensors_are_not_observations(workspace):
    labels = ["depth", "goal_seen", CustomLabel("height", lambda state: state.position[:, 1])]
    with closing(auxnav.make_env("multion-2021", num_envs=2, sensors=["rgb"], size=16, labels=labels)) as env:
        observations, info = env.reset(seed=0)
    assert observations in env.observation_space
    assert (info["depth"].shape, info["goal_seen"].shape) == ((2, 16, 16), (2,))
    np.testing.assert_array_equal(info["height"], info["pose"][:, 1])


def test_cpu_device_returns_tensors_on_simulator_memory(corridor_arguments, monkeypatch):
    recorded = []
    get_observations = BatchedNavigationEnv.get_observations

    def record_observations(*arguments):
        recorded.append(get_observations(*arguments))
        return recorded[-1]

    monkeypatch.setattr(BatchedNavigationEnv, "get_observations", record_observations)
    arguments = corridor_arguments | {"sensors": ("rgb", "depth"), "device": "cpu"}
    with closing(auxnav.make_env(num_envs=2, **arguments)) as env:
        env.reset(seed=0)
        observations, *outputs, info = env.step(torch.tensor([STOP, LEFT]))
    assert all(tensor.data_ptr() == recorded[-1][key].ctypes.data for key, tensor in observations.items())
    assert all(map(torch.is_tensor, (*outputs, info["pose"], info["spl"], info["_spl"])))
    with gymnasium.make("auxnav/PointNav-v0", **arguments) as env:
        env.reset()
        assert env.step(torch.tensor(FORWARD))[0]["rgb"].data_ptr() == recorded[-1]["rgb"].ctypes.data


def test_render_shows_observation_and_agent_on_map(corridor_arguments):
    def locate_agent(frame):
        return np.argwhere((frame[:, -256:] == (0x1F, 0x6F, 0xEB)).all(-1)).mean(0)

    arguments = corridor_arguments | {"sensors": ["rgb"]}
    with gymnasium.make("auxnav/PointNav-v0", render_mode="rgb_array_list", **arguments) as env:
        env.reset()
        observations = [env.step(FORWARD)[0] for _ in range(8)]
        frames = env.render()
    assert (len(frames), frames[0].shape) == (9, (256, 512, 3))
    np.testing.assert_array_equal(frames[-1][::4, :256:4], observations[-1]["rgb"])
    pixels_per_meter = 256 / 14  # The navmesh is 12 m wide, and the map has a margin of 1 m.
    assert locate_agent(frames[-1]) - locate_agent(frames[0]) == pytest.approx(
        (-2 * pixels_per_meter, 0), abs=1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": ["cylinders"]}, "PointNav has no label 'cylinders'"),
        ({"labels": "pose"}, "`labels` is a single label"),
        ({"labels": [CustomLabel("success", lambda state: state.yaw)]}, "`success` is taken"),
        ({"device": "gpu"}, "`device` is 'gpu'"),
        ({"device": "cuda:99"}, "torch detects"),
        ({"device": "cuda", "backend": "habitat"}, "simulates on the CPU"),
        ({"render_mode": "ansi"}, "`render_mode` is 'ansi'"),
        ({"split": "validation"}, "has the splits: train, val, test"),
        ({"split": "val", "episodes": "episodes.json.gz"}, "has no `{split}`"),
    ],
)
def test_make_env_rejects_invalid_arguments(workspace, arguments, message):
    with pytest.raises(auxnav.InputError, match=message):
        auxnav.make_env(**arguments)


@pytest.mark.parametrize("environment_id", ENVIRONMENT_IDS)
def test_stable_baselines3_ppo_trains_without_adapter(workspace, environment_id):
    stable_baselines3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env

    with closing(make_vec_env(environment_id, n_envs=2, seed=0, env_kwargs={"size": 36})) as env:
        model = stable_baselines3.PPO(
            "MultiInputPolicy", env, n_steps=16, batch_size=32, n_epochs=1, seed=0, device="cpu"
        )
        weight = model.policy.features_extractor.extractors["rgb"].cnn[0].weight
        initial_weight = weight.detach().clone()
        model.learn(64)
    assert weight.isfinite().all()
    assert not torch.equal(weight, initial_weight)
    assert len(model.ep_info_buffer) == len(model.ep_success_buffer) > 0
