"""The CUDA code path. Without a GPU its components run on CPU tensors; tests marked `gpu` run it for real."""

import json
import os
import pickle
import subprocess
import sys
from collections import namedtuple
from contextlib import closing, nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numba
import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.agent.policy import Policy
from auxnav.common.plugins import import_file
from auxnav.configs.constants import ACTION_LETTERS
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import AgentSettings, DataSettings, load_recipe
from auxnav.local_eval.episode_loop import _DeviceStepper, run_episodes
from auxnav.local_eval.runners.policy import PolicyRunner
from auxnav.simulator.cuda_graphs import CudaGraphRunner, flatten_tensors
from auxnav.simulator.interface import ObjectInstances
from auxnav.simulator.jit import compile_kernel
from auxnav.tasks.dataset_loading import load_split, open_split
from auxnav.tasks.device_parity import compare_devices, find_device_mismatch
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episode_iterator import EpisodeIterator
from auxnav.tasks.multion import build_cylinder_models
from auxnav.tasks.noise.kernels import add_gaussian_noise, add_redwood_noise
from auxnav.tasks.noise.redwood_table import TABLE_VARIABLE
from auxnav.tasks.vector_env import NavigationVectorEnv
from auxnav.training.model import TrainingModel
from auxnav.training.ppo import PpoUpdater
from auxnav.training.rollout import RolloutCollector
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.commands import read_json_lines
from tests.helpers.environments import make_paired_envs
from tests.helpers.fake_cuda_graph import install_fake_cuda_graphs
from tests.helpers.mesh_cases import INSTANCES, POSES, write_furnished, write_obj
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY, REPOSITORY_ROOT
from tests.helpers.plugins import write_plugin_recipe
from tests.helpers.scene_files import make_camera, make_renderer

pytest.importorskip("numba_cuda")

from numba import cuda

from auxnav.simulator import cuda as launcher

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is available")
GPU_MARKS = [needs_gpu, pytest.mark.gpu]
DEVICES = ["cpu", pytest.param("cuda", marks=GPU_MARKS)]
RECIPES = [
    "pointnav-rgbd",
    "pointnav-best",
    "pointnav-rgb-best",
    "multion",
    "multion-projneuralmap",
    "multion-oracleegomap",
    "pointnav-paper",
    "pointnav-ddppo",
]
CUSTOM_LABEL_RECIPE = str(REPOSITORY_ROOT / "examples/lookahead.yaml")
NEVER_SWAP_STEPS = 10**9
MAX_EMULATED_THREAD_COUNT = 3
H100_COMPUTE_CAPABILITY = (9, 0)

compile_serial_kernel = cache(compile_kernel)


@pytest.fixture
def launches(monkeypatch):
    """Run launches on CPU tensors serially on the CPU. Maps each kernel to (last arguments, `uses_simd`)."""
    launches_by_function = {}
    launch_on_gpu = launcher.launch_kernel

    def launch_on_any_device(function, thread_count, arguments, uses_simd):
        if any(getattr(argument, "is_cuda", False) for argument in arguments):
            launch_on_gpu(function, thread_count, arguments, uses_simd)
            return
        arguments = launcher.convert_argument(arguments)
        launches_by_function[function] = arguments, uses_simd
        thread_count = min(thread_count, MAX_EMULATED_THREAD_COUNT)
        for thread_index in range(thread_count):
            compile_serial_kernel(function)(thread_index, thread_index, thread_count, *arguments)

    monkeypatch.setattr(launcher, "launch_kernel", launch_on_any_device)
    return launches_by_function


@pytest.fixture
def small_shards(monkeypatch):
    """Load few episodes at a time, so that a short run swaps shards."""
    monkeypatch.setattr("auxnav.tasks.episode_iterator._MIN_EPISODES_PER_LOAD", 5)


def assert_kernels_compile_to_ptx(launches, monkeypatch):
    device = SimpleNamespace(compute_capability=H100_COMPUTE_CAPABILITY)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    for function, (arguments, uses_simd) in launches.items():
        entry_point = launcher.build_entry_point(function, uses_simd)
        signature = numba.int64, numba.typeof(arguments)
        with launcher.disable_fused_multiply_add():
            ptx, _ = cuda.compile_ptx(entry_point, signature, cc=H100_COMPUTE_CAPABILITY)
        assert ".entry" in ptx, function.__name__
        assert "fma.rn.f32" not in ptx, function.__name__
        assert "mul.f32" not in ptx, function.__name__  # Without a rounding mode, the assembler may fuse it.


def make_training_iterator(recipe, edition, model, rng, device, swap_steps):
    """Return an iterator over the val split for 4 environments on `device`."""
    env = BatchedNavigationEnv(
        edition, None, 4, model.sensors, 64, recipe.reward, recipe.training_overrides, rng, device=device
    )
    return EpisodeIterator(env, open_split(recipe.data, "val", edition), rng, swap_steps)


def run_short_training(recipe_name, device, compile_mode, swap_steps=56):
    """Return the last of three rollouts and its metrics. By default, the scenes are swapped before it."""
    overrides = "agent.image_size=64", "aids.max_steps=2", "ppo.epochs=2", "ppo.learning_rate=1e-5"
    recipe = load_recipe(recipe_name, [*TINY_OVERRIDES, *overrides, f"compile={compile_mode}"])
    edition = load_edition(recipe.edition)
    rng = np.random.default_rng(0)
    device = torch.device(device)
    model = TrainingModel(recipe, edition).to(device)
    with closing(make_training_iterator(recipe, edition, model, rng, device, swap_steps)) as iterator:
        use_cuda_graphs = compile_mode == "auto"
        collector = RolloutCollector(model, iterator, torch.float32, rng, use_cuda_graphs=use_cuda_graphs)
        updater = PpoUpdater(model, recipe, torch.float32, rng)
        torch.manual_seed(0)
        for step in (0, 32, 64):
            rollout, metrics = collector.collect_rollout(7)
            metrics |= updater.update_policy(rollout, step)
    return rollout, {key: value for key, value in metrics.items() if not key.startswith("time/")}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("edition_name", ["pointnav", "pointnav-2019", "pointnav-2021", "multion-2021"])
def test_env_on_tensors_matches_host(launches, edition_name, device):
    paired_envs = make_paired_envs(edition_name, 32, 30, torch.device(device))
    assert compare_devices(*paired_envs, step_count=60) is None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("case_name", "edition_name"),
    [("pointnav-two-storey", "pointnav"), ("multion-two-storey", "multion-2021")],
)
def test_env_on_tensors_matches_habitat_metrics(launches, case_name, edition_name, device):
    records = read_json_lines(HABITAT_REFERENCE_DIRECTORY / f"cases/{case_name}/expected.jsonl")
    _, env, _ = make_paired_envs(edition_name, len(records), 8, torch.device(device), ())
    env.start_episodes(env.env_indices, env.env_indices)
    for step in range(max(record["steps"] for record in records)):
        active_indices = [index for index, record in enumerate(records) if step < record["steps"]]
        actions = [ACTION_LETTERS.index(records[index]["actions"][step]) for index in active_indices]
        env.step(torch.tensor(active_indices, device=device), torch.tensor(actions, device=device))
    for key, values in env.compute_episode_metrics(env.env_indices).items():
        expected = [record[key] for record in records]
        np.testing.assert_allclose(values.cpu(), expected, rtol=0, atol=1e-3, err_msg=key)


@pytest.mark.parametrize("device", DEVICES)
def test_render_on_tensors_matches_habitat_frames(launches, device):
    case_directory = HABITAT_REFERENCE_DIRECTORY / "cases/multion-two-storey-views"
    _, env, _ = make_paired_envs("multion-2021", 6, None, torch.device(device), case=case_directory)
    env.simulator.scene_pool.set_resident_scenes([0])
    env.start_episodes(env.env_indices, env.env_indices)
    for env_index, record in enumerate(read_json_lines(case_directory / "expected.jsonl")):
        for letter in record["actions"]:
            actions = torch.tensor([ACTION_LETTERS.index(letter)], device=device)
            env.step(env.env_indices[env_index : env_index + 1], actions)
    observations = env.get_observations(env.env_indices)
    expected = np.load(case_directory / "observations.npz")
    for env_index in range(6):
        rgb = observations["rgb"][env_index].cpu().numpy().astype(int)
        depth = observations["depth"][env_index].cpu().numpy()
        depth_errors_m = np.abs(depth - expected[f"{env_index}/last_depth"]) * 10
        assert np.abs(rgb - expected[f"{env_index}/last_rgb"]).mean() < 1
        assert (depth_errors_m < 0.02).mean() > 0.998


@pytest.mark.parametrize("device", DEVICES)
def test_render_instances_on_tensors_matches_host(launches, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    translations = np.random.default_rng(0).uniform(-1, 1, (40, 3)) - (0, 0, 1.5)
    instances = [
        {**INSTANCES[index % 4], "translation": translation}
        for index, translation in enumerate(translations.tolist())
    ]
    renderer = make_renderer([write_furnished(instances), write_obj()], make_camera(70, 50), ("rgb", "depth"))
    arguments = np.array([0, 1, 0]), *POSES
    expected = renderer.render(*arguments)
    actual = renderer.render(*(torch.tensor(array, device=device) for array in arguments))
    assert (np.abs(actual["depth"].cpu().numpy() - expected["depth"]) < 1e-5).mean() > 0.999
    assert (np.abs(actual["rgb"].cpu().numpy().astype(int) - expected["rgb"]) <= 1).mean() > 0.999
    if device == "cpu":
        assert len(launches) == 1
        assert_kernels_compile_to_ptx(launches, monkeypatch)


def test_render_on_emulated_warp_equals_host(tmp_path, monkeypatch):
    """Each image has four viewports. The images show the stage, mesh instances and cylinders."""
    monkeypatch.chdir(tmp_path)
    scene = write_furnished(INSTANCES)
    camera = make_camera(38, 35)
    arguments = np.array([0, 0, 0]), *POSES
    positions = POSES[0][:, None] + np.random.default_rng(0).uniform(-1, 1, (3, 4, 3))
    model_ids = np.arange(12).reshape(3, 4) % 8
    objects = ObjectInstances(build_cylinder_models(0.1), model_ids, positions, np.ones(3))
    expected = make_renderer([scene], camera, ("rgb", "depth")).render(*arguments, objects)
    assert len(np.unique(expected["rgb"])) > 100

    case_path = tmp_path / "case.pickle"
    case_path.write_bytes(pickle.dumps((scene, camera, arguments, objects, expected)))
    command = [sys.executable, "-m", "tests.helpers.warp_emulator", case_path]
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY_ROOT)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout == "0\n", result.stderr


def test_kernels_in_numba_cuda_simulator_match_host():
    script = (
        "import torch\n"
        "from auxnav.tasks.device_parity import compare_devices\n"
        "from tests.helpers.environments import make_paired_envs\n"
        "print(compare_devices(*make_paired_envs('multion-2021', 2, 8, torch.device('cpu')), step_count=3))"
    )
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": str(REPOSITORY_ROOT)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout == "None\n", result.stderr


def test_kernels_compile_to_ptx_without_fused_multiply_add(launches, monkeypatch):
    compare_devices(*make_paired_envs("multion-2021", 2, 8, torch.device("cpu")), step_count=1)
    assert {function.__name__ for function in launches} == {
        "_try_step_kernel",
        "_find_paths_kernel",
        "render_viewports",
        "cast_visibility_rays",
        "crop_oracle_maps",
    }
    assert_kernels_compile_to_ptx(launches, monkeypatch)


@pytest.mark.parametrize("device", DEVICES)
def test_noise_on_tensors_matches_host_in_cuda_graphs(launches, monkeypatch, caplog, device):
    """The frames are the full camera's, and the graph restarts episodes, which then need new noise."""
    monkeypatch.setenv(TABLE_VARIABLE, "synthetic")
    if device == "cpu":
        install_fake_cuda_graphs(monkeypatch)
    host_env, device_env, _ = make_paired_envs("pointnav-2020", 2, None, torch.device(device))
    graph_runner = CudaGraphRunner(torch.device(device), enabled=True)

    def restart_and_step(env, actions):
        env.start_episodes(env.env_indices, env.env_indices, actions >= 0)
        env.step(env.env_indices, actions)
        return env.get_observations(env.env_indices)

    for env in (host_env, device_env):
        env.simulator.scene_pool.set_resident_scenes([0])
        env.noise_keys.randomize_environments(np.arange(2), np.random.default_rng(0))
        env.set_pixel_stride(5)
    for _ in range(3):
        expected = restart_and_step(host_env, np.array([1, 2]))
        actions = torch.tensor([1, 2], device=device)
        actual = graph_runner.run_function(0, partial(restart_and_step, device_env), actions)
        for key, values in expected.items():
            tolerance = 1 if key == "rgb" else 1e-5
            assert np.isclose(actual[key].cpu().double(), values, rtol=0, atol=tolerance).mean() > 0.99, key
    assert "without CUDA graphs" not in caplog.text
    if device == "cpu":
        noise_launches = {
            function: launches[function] for function in (add_gaussian_noise, add_redwood_noise)
        }
        assert_kernels_compile_to_ptx(noise_launches, monkeypatch)


def test_steps_with_noise_never_synchronize(workspace, monkeypatch):
    Path("noisy.yaml").write_text("extends: pointnav-2021\nbody: {radius: 0.1, height: 1.5}")
    Path("recipe.yaml").write_text("extends: pointnav-rgbd\nedition: noisy.yaml")
    test_training_and_evaluation_steps_never_synchronize(workspace, monkeypatch, "recipe.yaml")


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_training_and_evaluation_steps_never_synchronize(workspace, monkeypatch, recipe_name):
    """Meta tensors have no values, so reading one, or combining one with a CPU tensor, raises."""
    monkeypatch.setattr(launcher, "launch_kernel", lambda *_: None)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It rejects the meta device.
    recipe = load_recipe(recipe_name, [*TINY_OVERRIDES, "agent.image_size=64", "ppo.epochs=1"])
    edition = load_edition(recipe.edition)
    device = torch.device("meta")
    rng = np.random.default_rng(0)
    model = TrainingModel(recipe, edition).to(device)
    iterator = make_training_iterator(recipe, edition, model, rng, device, NEVER_SWAP_STEPS)
    collector = RolloutCollector(model, iterator, torch.float32, rng)
    rollout, metric_sums = collector.run_steps(2)
    updater = PpoUpdater(model, recipe, torch.float32, rng)
    monkeypatch.setattr(updater.optimizer, "step", lambda: None)
    with device:
        history = updater.run_epochs(rollout, 0)
    assert metric_sums.is_meta
    assert {f"loss/{task}" for task in recipe.tasks} < set(history)
    assert all(value.is_meta for values in history.values() for value in values)

    env = BatchedNavigationEnv(edition, iterator.environment.episodes, 4, model.policy.sensors, device=device)
    runner = PolicyRunner(model.policy)
    runner.attach_environment(env)
    env.simulator.scene_pool.set_resident_scenes([0])
    step_record = _DeviceStepper(runner, env)._take_step(env.env_indices >= 0)
    assert all(tensor.is_meta and len(tensor) == 4 for tensor in step_record)


@pytest.mark.parametrize("device", DEVICES)
def test_custom_labels_on_tensors_match_host_in_cuda_graphs(
    workspace, launches, small_shards, monkeypatch, caplog, device
):
    Path("recipe.yaml").write_text(f"extends: {CUSTOM_LABEL_RECIPE}\ntasks: {{occupancy: 1}}")
    recipe = load_recipe("recipe.yaml", [*TINY_OVERRIDES, "aids.max_steps=3"])
    edition = load_edition(recipe.edition)
    replayed_graphs = install_fake_cuda_graphs(monkeypatch) if device == "cpu" else None

    def collect_labels_after_swap(simulation_device):
        model = TrainingModel(recipe, edition).to(device)
        rng = np.random.default_rng(0)
        with closing(make_training_iterator(recipe, edition, model, rng, simulation_device, 32)) as iterator:
            collector = RolloutCollector(model, iterator, torch.float32, rng)
            rollout, _ = [collector.collect_rollout(8) for _ in range(2)][-1]
        return {name: rollout.labels[name].float() for name in ("move_progress", "occupancy")}

    expected = collect_labels_after_swap(None)
    actual = collect_labels_after_swap(torch.device(device))
    assert "without CUDA graphs" not in caplog.text
    assert replayed_graphs != []
    for name, values in expected.items():
        assert actual[name].isclose(values, atol=1e-3).float().mean() > 0.99


def make_vector_env(edition_name, device):
    """Return `make_env`'s environment, with the GPU's code path on any `device`."""
    edition = load_edition(edition_name).model_copy(update={"max_steps": 4})
    (lookahead,) = import_file("lookahead", Path(CUSTOM_LABEL_RECIPE).with_suffix(".py")).Lookahead.labels
    labels = {"geodesic": "geodesic", "occupancy": "occupancy", lookahead.name: lookahead}
    env = BatchedNavigationEnv(edition, None, 3, ["depth"], 8, device=device)
    return NavigationVectorEnv(env, open_split(DataSettings(), "val", edition), ["depth"], labels)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("edition_name", "seed"), [("pointnav", 0), ("multion-2021", [1, 2, 3])])
def test_vector_env_on_tensors_matches_host(workspace, launches, edition_name, seed, device):
    actions = np.random.default_rng(0).integers(4, size=(12, 3))
    with (
        closing(make_vector_env(edition_name, None)) as host_env,
        closing(make_vector_env(edition_name, torch.device(device))) as device_env,
    ):
        host_env.reset(seed=seed)
        device_env.reset(seed=seed)
        expected_steps = [host_env.step(row) for row in actions]
        actual_steps = [device_env.step(row) for row in torch.tensor(actions, device=device)]
    assert any(truncated.any() for *_, truncated, _ in expected_steps)
    for expected, actual in zip(expected_steps, actual_steps, strict=True):
        expected_info = expected[-1]
        actual_info = actual[-1]
        for key in ("episode_id", "scene_id"):
            assert list(actual_info.pop(key)) == list(expected_info.pop(key))
        for key in actual_info.keys() - expected_info.keys():  # The metrics, when no episode has ended.
            assert not actual_info.pop(key).any()
        assert all(tensor.device.type == device for tensor in flatten_tensors(actual))
        torch.testing.assert_close(
            actual, tree_map(torch.from_numpy, expected), atol=2e-3, rtol=0, check_device=False
        )


def test_vector_env_step_never_synchronizes(workspace, monkeypatch):
    monkeypatch.setattr(launcher, "launch_kernel", lambda *_: None)
    with closing(make_vector_env("multion-2021", torch.device("meta"))) as env:
        env.reset(seed=0)
        observations, rewards, _, _, info = env.step(torch.ones(3, dtype=torch.long, device="meta"))
    assert all(tensor.is_meta for tensor in (*observations.values(), rewards, info["occupancy"], info["spl"]))


def test_steps_with_plugins_never_synchronize(workspace, monkeypatch):
    test_training_and_evaluation_steps_never_synchronize(workspace, monkeypatch, str(write_plugin_recipe()))


def test_find_device_mismatch_reports_wrong_results_and_errors(launches, monkeypatch):
    device = torch.device("cpu")
    host_env, _, label_names = make_paired_envs("pointnav", 8, 8, device)

    def make_env(episodes, env_count, device):
        return BatchedNavigationEnv(host_env.edition, episodes, env_count, ("rgb", "depth"), 8, device=device)

    arguments = make_env, host_env.episodes, label_names, device
    assert find_device_mismatch(*arguments) is None
    monkeypatch.setattr(launcher, "launch_kernel", lambda *_: None)
    assert "differ from the CPU's" in find_device_mismatch(*arguments)
    monkeypatch.setattr(launcher, "launch_kernel", lambda *_: 1 / 0)
    assert "raised ZeroDivisionError" in find_device_mismatch(*arguments)


def test_collect_rollout_on_tensors_matches_host_across_scene_swaps(workspace, launches, small_shards):
    recipe = load_recipe("pointnav", [*TINY_OVERRIDES, "aids.max_steps=5"])
    edition = load_edition(recipe.edition)

    def collect_third_rollout(device):
        model = TrainingModel(recipe, edition)
        rng = np.random.default_rng(0)
        with closing(make_training_iterator(recipe, edition, model, rng, device, swap_steps=32)) as iterator:
            collector = RolloutCollector(model, iterator, torch.float32, rng)
            return [collector.collect_rollout(8) for _ in range(3)][-1]

    expected, expected_metrics = collect_third_rollout(None)
    actual, actual_metrics = collect_third_rollout(torch.device("cpu"))
    assert torch.equal(actual.actions, expected.actions)
    assert torch.equal(actual.episode_starts, expected.episode_starts)
    torch.testing.assert_close(actual.rewards, expected.rewards, atol=1e-5, rtol=0)
    assert actual_metrics["data/scenes_opened"] == 5
    assert actual_metrics["train/steps"] == expected_metrics["train/steps"]


@pytest.mark.parametrize(
    ("recipe_name", "device"),
    [
        *((name, "cpu") for name in RECIPES if name != "pointnav-ddppo"),  # Its ResNet is too slow on a CPU.
        *(pytest.param(name, "cuda", marks=GPU_MARKS) for name in RECIPES),
    ],
)
def test_training_with_cuda_graphs_matches_eager_training(
    workspace, launches, small_shards, monkeypatch, caplog, recipe_name, device
):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    replayed_graphs = install_fake_cuda_graphs(monkeypatch) if device == "cpu" else None
    expected, expected_metrics = run_short_training(recipe_name, device, "never")
    actual, actual_metrics = run_short_training(recipe_name, device, "auto")
    assert "without CUDA graphs" not in caplog.text
    assert replayed_graphs != []
    tolerance = 5e-3 if device == "cuda" else 0
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
    assert actual_metrics == pytest.approx(expected_metrics, rel=tolerance * 4, abs=tolerance)


@pytest.mark.parametrize("device", DEVICES)
def test_collector_and_updater_capture_once_without_scene_swaps(
    workspace, launches, small_shards, monkeypatch, device
):
    if device == "cpu":
        install_fake_cuda_graphs(monkeypatch)
    capture_graph = CudaGraphRunner._capture_graph
    with mock.patch.object(
        CudaGraphRunner, "_capture_graph", autospec=True, side_effect=capture_graph
    ) as capture_spy:
        run_short_training("pointnav", device, "auto", NEVER_SWAP_STEPS)
    assert capture_spy.call_count == 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("agent_name", ["pointnav", "multion"])
def test_run_episodes_on_tensors_matches_host(workspace, launches, monkeypatch, caplog, agent_name, device):
    """There are more episodes than environments, so some pause and restart between synchronizations."""
    if device == "cpu":
        install_fake_cuda_graphs(monkeypatch)
    checkpoint = load_checkpoint(Path(f"pretrained:{agent_name}"))
    edition = checkpoint.edition.model_copy(update={"max_steps": 40})
    episodes = load_split(checkpoint.recipe.data, "val", edition).sample_evenly(5)

    def run_on_device(env_device):
        runner = PolicyRunner(checkpoint.build_policy())
        env = BatchedNavigationEnv(edition, episodes, 3, runner.sensors, 64, device=env_device)
        runner.attach_environment(env)
        return sorted(run_episodes(runner, env), key=lambda result: result.episode_index)

    expected_results = run_on_device(None)
    actual_results = run_on_device(torch.device(device))
    assert "without CUDA graphs" not in caplog.text
    assert len(actual_results) == 5
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert actual.record["actions"] == expected.record["actions"]
        assert actual.record["steps"] == len(actual.record["actions"])
        assert actual.record["ppl"] == pytest.approx(expected.record["ppl"], abs=1e-4)
        np.testing.assert_allclose(actual.path, expected.path, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_estimated_paths_on_tensors_match_host(launches, monkeypatch, caplog, device):
    if device == "cpu":
        install_fake_cuda_graphs(monkeypatch)
    estimates = []
    for env in make_paired_envs("pointnav-2021", 3, 8, torch.device(device), ())[:2]:
        torch.manual_seed(0)
        env.edition = env.edition.model_copy(update={"max_steps": 5})
        runner = PolicyRunner(Policy(AgentSettings(sensors=(), hidden_size=8), env.edition))
        runner.attach_environment(env)
        results = sorted(run_episodes(runner, env), key=lambda result: result.episode_index)
        estimates.append(np.vstack([result.path_estimate.positions for result in results]))
    assert "without CUDA graphs" not in caplog.text
    np.testing.assert_allclose(*estimates, atol=1e-4)


def test_eval_with_device_cuda_reports_why_it_is_unavailable(workspace, run_cli_expecting_error, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "torch sees no GPU" in run_cli_expecting_error("eval", "pretrained:pointnav", "--device", "cuda")
    assert "only an auxnav checkpoint" in run_cli_expecting_error("eval", "oracle", "--device", "cuda")


@needs_gpu
@pytest.mark.gpu
def test_eval_defaults_to_gpu_with_results_independent_of_batch_size(run_cli, workspace):
    for batch_size in (3, 12):
        options = "--limit", 12, "--batch", batch_size, "--out", f"batch-{batch_size}"
        run_cli("eval", "pretrained:pointnav", *options)
    assert json.loads((workspace / "batch-3/summary.json").read_text())["device"] == "cuda"
    assert read_json_lines("batch-3/episodes.jsonl") == read_json_lines("batch-12/episodes.jsonl")


def test_flatten_tensors_visits_nested_containers_depth_first():
    a, b, c, d = torch.arange(4)
    nested = (a, {"pair": namedtuple("Pair", "first second")(b, [c]), "empty": {}}, d)
    assert [id(tensor) for tensor in flatten_tensors(nested)] == [id(a), id(b), id(c), id(d)]
    with pytest.raises(TypeError, match="got float"):
        flatten_tensors((a, 0.5))


def test_graph_runner_falls_back_to_eager_calls_after_a_failed_capture(monkeypatch, caplog):
    install_fake_cuda_graphs(monkeypatch)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: 1 / 0)
    runner = CudaGraphRunner(torch.device("cpu"), enabled=True)
    results = [int(runner.run_function(0, lambda tensor: 2 * tensor, value)) for value in torch.arange(4)]
    assert results == [0, 2, 4, 6]
    assert caplog.text.count("without CUDA graphs: division by zero") == 1


@needs_gpu
@pytest.mark.gpu
def test_graph_runner_leaves_the_gpu_usable_after_a_failed_capture(caplog):
    runner = CudaGraphRunner(torch.device("cuda"), enabled=True)
    values = torch.arange(4, device="cuda")
    results = [int(runner.run_function(0, lambda tensor: tensor + tensor.item(), value)) for value in values]
    assert results == [0, 2, 4, 6]
    assert "without CUDA graphs" in caplog.text
    assert torch.rand(8, device="cuda").max() < 1


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("recipe_name", ["pointnav", "multion"])
def test_train_defaults_to_gpu_and_resumes_on_cpu(run_cli, workspace, caplog, recipe_name):
    (workspace / "short.yaml").write_text(f"extends: {load_recipe(recipe_name).edition}\nmax_steps: 5")
    command = "train", recipe_name, *TINY_OVERRIDES, "edition=short.yaml", "--out", "run"
    torch.cuda.reset_peak_memory_stats()
    run_cli(*command, "--steps", 96)
    assert torch.cuda.max_memory_allocated()
    assert "simulating on the CPU" not in caplog.text
    run_cli(*command, "device=cpu", "--steps", 128)
    assert load_checkpoint(workspace / "run/last.safetensors").step == 128
