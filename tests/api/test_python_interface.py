"""`auxnav.train`, `evaluate`, `load_agent` and `load_scene`, against the CLI and hand-computed values."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import auxnav
from auxnav.agent.agents import TrainedAgent
from auxnav.api.arguments import format_overrides
from auxnav.configs.recipe import load_recipe
from auxnav.training.ppo import PpoUpdater
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.commands import read_json_lines
from tests.helpers.paths import REPOSITORY_ROOT

TINY_RUN = [*TINY_OVERRIDES, "edition=short.yaml", "steps=64"]


@pytest.fixture
def short_edition(workspace):
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 12\n")
    return Path("short.yaml")


def select_losses(updates):
    return [{key: value for key, value in update.items() if key.startswith("loss/")} for update in updates]


def test_import_loads_no_heavy_library():
    script = "import auxnav, sys; print(*sorted({'numba', 'numpy', 'torch'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_version_flag_prints_package_version(run_cli):
    assert run_cli("--version") == f"auxnav {auxnav.__version__}\n"


@given(st.floats(1e-12, 1), st.text(st.characters(categories=["L", "N", "P", "Zs"]), min_size=1))
def test_format_overrides_preserves_values(learning_rate, directory):
    overrides = {"ppo.learning_rate": np.float64(learning_rate), "data.scenes": directory}
    overrides |= {"agent.sensors": ("rgb",), "seed": np.int64(3), "tasks.teacher": None, "init": Path("null")}
    recipe = load_recipe("pointnav", format_overrides(overrides))

    assert (recipe.ppo.learning_rate, recipe.data.scenes) == (learning_rate, directory)
    assert (recipe.agent.sensors, recipe.seed, recipe.initial_checkpoint) == (("rgb",), 3, "null")
    assert "teacher" not in recipe.tasks


def test_train_runs_outside_main_thread(short_edition):
    with ThreadPoolExecutor() as executor:
        assert executor.submit(auxnav.train, "pointnav", TINY_RUN).result().step_count == 64


def test_train_matches_command_line(run_cli, short_edition):
    run_cli("train", "pointnav", *TINY_RUN, "--out", "expected")
    run = auxnav.train("pointnav", TINY_RUN)

    expected_updates = read_json_lines("expected/metrics.jsonl")
    assert select_losses(run.read_metrics()) == select_losses(expected_updates)
    assert run == auxnav.TrainingRun(Path("runs/pointnav"), expected_updates[-1]["val/spl"], 64)
    assert auxnav.train("pointnav", TINY_RUN) == run
    assert auxnav.evaluate(run, limit=1).summary["trained_steps"] == 64


def test_train_saves_checkpoint_before_raising_interrupt(short_edition, monkeypatch, capsys, request):
    update_policy = PpoUpdater.update_policy

    def interrupt_and_update(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        return update_policy(*arguments)

    # A shell's background job starts with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PpoUpdater, "update_policy", interrupt_and_update)
        auxnav.train("pointnav", TINY_RUN)
    assert auxnav.train("pointnav", TINY_RUN).step_count == 64
    assert "from step 32" in capsys.readouterr().out


def test_evaluate_returns_content_of_command_line_files(run_cli, workspace):
    result = auxnav.evaluate("oracle", split="test", limit=3)
    assert not Path("runs").exists()

    run_cli("eval", "oracle", "--split", "test", "--limit", 3, "--out", "expected")
    assert result.summary == json.loads(Path("expected/summary.json").read_text())
    assert result.episodes == read_json_lines("expected/episodes.jsonl")
    auxnav.evaluate("oracle", split="test", limit=3, output_directory="actual")
    assert Path("actual/report.html").read_bytes() == Path("expected/report.html").read_bytes()


def test_evaluate_writes_trajectory_and_sized_video(short_edition):
    options = {"video_count": 1, "video_size": (128, 64), "trajectory_count": 1, "figure_format": "svg"}
    auxnav.evaluate("oracle", edition=short_edition, limit=1, output_directory="out", **options)
    with closing(imageio_ffmpeg.read_frames("out/videos/0.mp4")) as reader:
        assert next(reader)["size"] == (128, 64)
    assert "<svg" in Path("out/trajectories/0.svg").read_text()


def test_evaluate_runs_agent_object(workspace):
    class SpinningAgent:
        def reset(self):
            self.actions = iter(["turn_left", "turn_left", "stop"])

        def act(self, observations):
            assert observations["rgb"].shape == (256, 256, 3)
            return next(self.actions)

    result = auxnav.evaluate(SpinningAgent(), limit=2)
    assert [episode["actions"] for episode in result.episodes] == ["LLS", "LLS"]
    assert result.summary["agent"] == "SpinningAgent"


def test_load_agent_acts_as_its_checkpoint(short_edition):
    class CountingAgent(TrainedAgent):
        call_count = 0

        def act(self, observations):
            self.call_count += 1
            return super().act(observations)

    options = {"edition": short_edition, "limit": 2}
    expected = auxnav.evaluate("pretrained:pointnav", **options).episodes
    agent = auxnav.load_agent("pretrained:pointnav")
    counting_agent = CountingAgent("pretrained:pointnav")
    assert auxnav.evaluate(agent, **options).episodes == expected
    assert auxnav.evaluate(counting_agent, **options).episodes == expected
    assert counting_agent.call_count == sum(episode["steps"] for episode in expected)

    agent = auxnav.load_agent("pretrained:pointnav", seed=3)
    agent.policy.actor.bias.data[2] = 1e6
    result = auxnav.evaluate(agent, **options)
    assert {episode["actions"] for episode in result.episodes} == {"L" * 12}
    assert result.summary["seed"] == 3


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("oracle", {"limit": 0}, "`limit` is 0"),
        ("oracle", {"limit": 2.5}, "`limit` is 2.5"),
        ("oracle", {"device": "gpu"}, "`device` is 'gpu'"),
        ("oracle", {"backend": "gibson"}, "backend"),
        ("oracle", {"split": "val", "episodes": "a.json"}, "both select"),
        ("oracle", {"video_count": 1}, "output_directory"),
        ("oracle", {"trajectory_count": 1}, "output_directory"),
        ("oracle", {"video_size": (640, 3)}, "640x3 is not a valid video size"),
        ("oracle", {"figure_format": "png"}, "`figure_format` is 'png'"),
        ("absent", {}, "no such checkpoint"),
        (TrainedAgent, {}, "not an agent"),
        (3, {}, "not an agent"),
    ],
)
def test_evaluate_rejects_invalid_argument(workspace, agent, options, message):
    with pytest.raises(auxnav.InputError, match=message):
        auxnav.evaluate(agent, **options)


def test_load_scene_matches_corridor_geometry(corridor_scene):
    """The corridor is an L of 2 m squares with its inner corner at (2, -2), and a wall at z = -4."""
    scene = auxnav.load_scene(corridor_scene, size=8)
    start = (1, 0, -1)
    goal = (3.5, 0, -2.5)

    assert scene.compute_geodesic_distance(start, goal) == pytest.approx(2**0.5 + 2.5**0.5)
    np.testing.assert_allclose(scene.find_shortest_path(start, goal), [start, (2, 0, -2), goal], atol=1e-5)
    assert scene.compute_geodesic_distance(start, (11, 0, -1)) == np.inf
    np.testing.assert_allclose(scene.snap_point((-0.5, 1, -1)), (0, 0, -1), atol=1e-5)
    assert scene.render(start)["depth"][3, 3, 0] * scene.camera.max_depth == pytest.approx(3, abs=1e-4)
    assert scene.render(start, yaw=np.pi)["depth"][3, 3, 0] == 0
    with pytest.raises(auxnav.InputError, match=r"position: expected a finite \(x, y, z\)"):
        scene.render((1, -1))
    with pytest.raises(auxnav.InputError, match="no floor near `height_m`, 9"):
        scene.build_top_down_map(9)
    with pytest.raises(auxnav.InputError, match="`seed` is -1"):
        scene.sample_points(1, seed=-1)


def test_top_down_map_extent_locates_navigable_points(corridor_scene):
    scene = auxnav.load_scene(corridor_scene, sensors=())
    is_navigable, (min_x, max_x, max_z, min_z) = scene.build_top_down_map(cell_size_m=0.1)
    rows, columns = np.nonzero(is_navigable)
    xs = min_x + (columns + 0.5) * (max_x - min_x) / is_navigable.shape[1]
    zs = min_z + (rows + 0.5) * (max_z - min_z) / is_navigable.shape[0]

    assert is_navigable.sum() * 0.1**2 == pytest.approx(16, rel=0.02)
    for x, z in zip(xs[::40], zs[::40], strict=True):
        np.testing.assert_allclose(scene.snap_point((x, 0, z)), (x, 0, z), atol=1e-4)


def test_load_scene_rejects_directory_of_scenes(tiny_data_directory):
    with pytest.raises(auxnav.InputError, match="has 5 scenes"):
        auxnav.load_scene(tiny_data_directory / "scene_datasets")


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.usefixtures("small_inference_batch")
def test_notebook_trains_and_plots(workspace, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    Path("tour").mkdir()
    Path("tour/houses").symlink_to(Path("data").resolve())
    cells = json.loads((REPOSITORY_ROOT / "examples/tour.ipynb").read_text())["cells"]
    source = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    source = re.sub(r"(STEP|EPISODE)_COUNT = [\d_]+", r"\1_COUNT = 4", source)
    namespace = {}
    exec(source, namespace)

    assert namespace["run"].step_count == 64 * 32
    assert len(namespace["result"].episodes) == 4
    (curve,) = namespace["curve_axes"].lines
    assert curve.get_xdata().tolist() == [64 * 32]
    namespace["plt"].close("all")
