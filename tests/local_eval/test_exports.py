"""Vector figures, CSV files and video sizes."""

import csv
import io
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import imageio_ffmpeg
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from PIL import Image

from auxnav.local_eval import palette
from auxnav.local_eval.report.run_loader import load_run
from auxnav.local_eval.reporting.csv_tables import encode_csv
from auxnav.local_eval.reporting.plots import create_figure, encode_figure
from auxnav.local_eval.reporting.trajectories import plot_trajectory
from auxnav.local_eval.top_down_map import SceneFloors, TopDownMap
from auxnav.local_eval.video.mp4 import resize_frame
from tests.helpers.checkpoints import replace_scores
from tests.helpers.episodes import make_pointnav_episode, write_gzipped_episodes
from tests.helpers.studies import STUDY_DIRECTORY, open_study_results, write_study


@pytest.fixture
def data_flags(corridor_scene, tmp_path, monkeypatch):
    """The flags that select one episode, whose goal is 0.75 m ahead."""
    monkeypatch.chdir(tmp_path)
    write_gzipped_episodes(Path("e.json.gz"), make_pointnav_episode((1, 0, -1), (1, 0, -1.75)))
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 5")
    return "--edition", "short.yaml", "--episodes", "e.json.gz", "--scenes", str(corridor_scene.parent)


def read_csv(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text())))


def write_spl_curve(run_directory):
    run_directory.mkdir(parents=True, exist_ok=True)
    records = [{"step": step, "seconds": 1, "val/spl": step / 4} for step in (1, 2)]
    (run_directory / "metrics.jsonl").write_text("\n".join(map(json.dumps, records)))


def test_encode_csv_keeps_text_as_text_and_numbers_as_numbers():
    rows = [{"name": "=1+1", "value": np.float64(-0.5)}, {"name": 'a,"b"', "value": np.nan, "extra": 2}]
    assert encode_csv(rows).splitlines() == [b"name,value,extra", b"'=1+1,-0.5,", b'"a,""b""",,2']


def test_encode_csv_keeps_column_names_as_text():
    assert encode_csv([{"=1+1": 2}]).splitlines() == [b"'=1+1", b"2"]


@pytest.mark.parametrize("file_format", ["pdf", "svg"])
def test_encode_figure_is_reproducible(file_format):
    first, second = (encode_figure(create_figure(1, "caption")[0], file_format) for _ in range(2))
    assert first == second
    assert b"/Type3" not in first


def test_study_writes_vector_figures_and_csv(run_cli, workspace):
    write_study(arms={"none": None}, seeds=2)
    for result in open_study_results():
        replace_scores(result, spl=(0.25, 0.5 + result.recipe.seed / 4)).write_file(STUDY_DIRECTORY)
    run_cli("study", "mine.yaml", "--report-only")
    assert (STUDY_DIRECTORY / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert ElementTree.parse(STUDY_DIRECTORY / "curves.svg").getroot().tag.endswith("svg")
    row = read_csv(STUDY_DIRECTORY / "curves.csv")[1]
    assert (row.pop("metric"), row.pop("arm")) == ("spl", "none")
    margin = 12.7062 * 0.125  # Student's t for one degree of freedom, times the standard error.
    expected = {"step": 64, "mean": 0.625, "lower": 0.625 - margin, "upper": 0.625 + margin}
    expected |= {"seed0": 0.5, "seed1": 0.75}
    assert {key: float(value) for key, value in row.items()} == pytest.approx(expected, abs=1e-4)


def test_report_writes_csv_and_removes_stale_figures(run_cli, data_flags):
    run_cli("eval", "oracle", *data_flags, "--out", "a/eval/val")
    run_cli("eval", "goal-follower", *data_flags, "--out", "=b")
    write_spl_curve(Path("a"))
    run_cli("report", "a", "=b", "--figures", "svg")
    directory = Path("runs/comparison-files")
    assert ElementTree.parse(directory / "val-spl.svg").getroot().tag.endswith("svg")
    assert [(row["step"], row["value"]) for row in read_csv(directory / "curves.csv")] == [
        ("1.0", "0.25"),
        ("2.0", "0.5"),
    ]
    assert [row["success"] for row in read_csv(directory / "episodes.csv")] == ["1.0", "1.0"]
    last_row = read_csv(directory / "scores.csv")[-1]
    assert [last_row[key] for key in ("evaluation", "metric")] == ["'=b", "spl"]
    assert float(last_row["mean"]) == pytest.approx(1)
    assert float(last_row["difference_mean"]) == pytest.approx(0, abs=1e-6)

    run_cli("report", "a")
    assert not (directory / "val-spl.svg").exists()
    (directory / "scores.csv").write_text("user content")
    run_cli("report", "a")
    assert [path.read_text() for path in directory.glob("scores.backup-*.csv")] == ["user content"]


@pytest.mark.parametrize("argument", ["eval/run", "eval/run/eval/val"])
def test_load_run_finds_curves_when_parent_directory_is_named_eval(run_cli, data_flags, argument):
    run_cli("eval", "oracle", *data_flags, "--out", "eval/run/eval/val")
    write_spl_curve(Path("eval/run"))
    assert [point.value for point in load_run(Path(argument)).curves["val/spl"]] == [0.25, 0.5]


def test_plot_trajectory_leaves_obstacle_unfilled():
    """The navmesh is a 3 × 3 grid of 2 m cells without its center."""
    corners = np.array([[[0, 0, 0], [2, 0, 0], [2, 0, 2]], [[0, 0, 0], [2, 0, 2], [0, 0, 2]]], float)
    triangles = np.vstack(
        [corners + np.array([x, 0, z]) for x in (0, 2, 4) for z in (0, 2, 4) if (x, z) != (2, 2)]
    )
    scene = SceneFloors(triangles, agent_radius_m=0.1)
    path = np.array([[1.0, 0, 1], [5, 0, 1], [5, 0, 5]])
    figure = plot_trajectory(TopDownMap(scene, [0], scene.bounds, [], []), path, "caption")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1] / 255
    points = figure.axes[0].transData.transform([(3, 3), (1, 4), (5, 3)]).astype(int)
    colors = [to_hex(pixels[row, column]) for column, row in points]
    assert colors == [palette.UNREVEALED_FLOOR, palette.FLOOR, palette.AGENT_PATH]


def test_eval_writes_trajectory_and_sized_video(run_cli, data_flags, caplog):
    command = ("eval", "oracle", *data_flags, "--trajectories", 1, "--out", "out")
    run_cli(*command, "--videos", 1, "--video-size", "320x180")
    with closing(imageio_ffmpeg.read_frames("out/videos/0.mp4")) as reader:
        assert next(reader)["size"] == (320, 180)
    figure_path = Path("out/trajectories/0.pdf")
    assert figure_path.read_bytes().startswith(b"%PDF")
    figure_path.write_text("user content")
    run_cli(*command)
    assert "A trajectory was skipped" in caplog.text
    assert figure_path.read_text() == "user content"


def test_resize_frame_keeps_aspect_ratio_with_even_height():
    assert resize_frame(Image.new("RGB", (1000, 506)), 200, None).size == (200, 102)


@pytest.mark.parametrize("size", ["", "641", "640x", "640x0", "8192"])
def test_eval_rejects_invalid_video_size(run_cli_expecting_error, size):
    assert "--video-size" in run_cli_expecting_error("eval", "oracle", "--video-size", size)


def test_eval_does_not_import_matplotlib(data_flags):
    script = "import sys; sys.modules['matplotlib'] = None; from auxnav.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", script, "eval", "oracle", *data_flags], check=True)
