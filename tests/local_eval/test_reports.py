"""The HTML pages of `auxnav eval` and `auxnav report`."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from auxnav.common.output_manifest import MANIFEST_FILE
from tests.helpers.episodes import make_multion_episode, make_pointnav_episode, write_gzipped_episodes

MARKUP_NAME = "</script><img src=x onerror=alert(1)><!--<script>{{7*7}}\"'&amp;"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-sync",
    "--disable-component-update",
    "--window-size=500,800",
    "--dump-dom",
)
needs_browser = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@pytest.fixture
def replay_actions(run_cli, corridor_scene, tmp_path, monkeypatch):
    """A function that evaluates one action string per episode, and returns the report's embedded JSON."""
    monkeypatch.chdir(tmp_path)

    def run_replay(
        output_directory,
        actions,
        entries=None,
        edition_yaml="extends: pointnav",
        episode_file="e.json.gz",
        scene_directory=corridor_scene.parent,
    ):
        entries = entries or [make_pointnav_episode(episode_id=str(index)) for index in range(len(actions))]
        recordings = [{**entry, "actions": letters} for entry, letters in zip(entries, actions, strict=True)]
        Path("replay.jsonl").write_text("\n".join(map(json.dumps, recordings)))
        Path("edition.yaml").write_text(edition_yaml)
        Path(episode_file).parent.mkdir(exist_ok=True)
        write_gzipped_episodes(Path(episode_file), *entries)
        data_flags = ("--episodes", episode_file, "--scenes", scene_directory)
        run_cli(
            "eval", "replay:replay.jsonl", "--edition", "edition.yaml", *data_flags, "--out", output_directory
        )
        page = Path(output_directory, "report.html").read_text()
        return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])

    return run_replay


def run_script_in_page(page_path, script):
    """Return the result of `script`. Assert that the page has no errors, requests or horizontal overflow."""
    error_listener = """<script>const errors = []; alert = onerror = (error) => errors.push(String(error));
        addEventListener("securitypolicyviolation", (event) => errors.push(event.blockedURI));</script>"""
    probe = f"""<script>onload = () => {{
        const selectAll = (selector) => [...document.querySelectorAll(selector)];
        const getTexts = (selector) => selectAll(selector).map((node) => node.textContent.trim());
        const result = (() => {{ {script} }})();
        const hasOverflow = document.documentElement.scrollWidth > innerWidth;
        const requestCount = performance.getEntriesByType("resource").length + selectAll("img").length;
        document.body.textContent = JSON.stringify({{ result, errors, hasOverflow, requestCount }});
    }}</script>"""
    instrumented_path = Path("instrumented.html").absolute()
    page = Path(page_path).read_text()
    instrumented_path.write_text(page.replace("<head>", f"<head>{error_listener}{probe}", 1))
    command = [CHROMIUM, *CHROMIUM_FLAGS, f"--user-data-dir={instrumented_path.parent / 'profile'}"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    command.append(instrumented_path.as_uri())
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    output = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (output["errors"], output["hasOverflow"], output["requestCount"]) == ([], False, 0)
    return output["result"]


def write_metrics(run_directory, *lines):
    Path(run_directory).mkdir(parents=True, exist_ok=True)
    Path(run_directory, "metrics.jsonl").write_text("\n".join(lines))


def test_evaluation_page_classifies_failures_and_lists_them_first(replay_actions):
    actions = ["FFFFS", "FFFFFFFFS", "S", "F" * 70, "L" * 60 + "F" * 10]
    data = replay_actions("a", actions, edition_yaml="extends: pointnav\nmax_steps: 70")
    assert [(episode["id"], episode["outcome"]) for episode in data["episodes"]] == [
        ("1", "stopped early"),
        ("2", "stopped early"),
        ("3", "stuck"),
        ("4", "out of steps"),
        ("0", "success"),
    ]
    assert len(data["floorPlans"]) == 1
    _, shortest_path, agent_path, markers, start, end = data["episodes"][-1]["floors"][0]
    assert shortest_path == agent_path == "M25 -25l0-25"
    assert start == [25, -25]
    assert end == markers[0][:2] == [25, -50]


def test_evaluation_page_classifies_multion_failures_and_numbers_goals(replay_actions):
    entry = make_multion_episode(red=(1, 0, -2), blue=(3.5, 0, -3.5), distractors={"cyan": (1, 0, -3)})
    data = replay_actions("a", ["SS", "S"], [entry, entry], "extends: multion-2021")
    assert [episode["outcome"] for episode in data["episodes"]] == ["wrong FOUND", "stopped early"]
    _, _, _, markers, _, _ = data["episodes"][0]["floors"][0]
    assert [goal_number for _, _, goal_number, _, _ in markers] == [1, 2, 0]


def test_evaluation_page_is_small_for_1000_episodes(replay_actions):
    replay_actions("a", ["FRRFLLFFS"] * 1000)
    assert Path("a/report.html").stat().st_size < 400_000


@needs_browser
def test_evaluation_page_sorts_filters_paginates_and_escapes_names(replay_actions, corridor_scene):
    scene_id = f"{MARKUP_NAME}.glb"
    Path("scenes", scene_id).parent.mkdir(parents=True)
    shutil.copy(corridor_scene.with_suffix(".navmesh"), Path("scenes", scene_id).with_suffix(".navmesh"))
    successful_ids = [str(index) for index in range(29)]
    entries = [
        make_pointnav_episode(episode_id=name, scene_id=scene_id) for name in (*successful_ids, MARKUP_NAME)
    ]
    actions = ["L" * 36 * (index % 3) + "FFFFS" for index in range(29)]
    replay_actions("a", [*actions, "S"], entries, episode_file=MARKUP_NAME, scene_directory="scenes")
    state = run_script_in_page(
        "a/report.html",
        """
        const getIds = () => selectAll("tbody td:nth-child(2)").map((cell) => cell.firstChild.textContent);
        const state = { firstPage: getIds(), scene: getTexts("tbody td:last-child")[0] };
        state.dataset = getTexts("p b")[0];
        state.mapCount = selectAll("tbody .floor").filter((floor) => floor.getBBox().width > 0).length;
        selectAll("#next")[0].click();
        state.secondPage = getIds();
        selectAll("[data-key=steps] button")[0].click();
        selectAll("[data-key=steps] button")[0].click();
        state.longestIds = getIds().slice(0, 2);
        selectAll("#filter")[0].value = "stopped early";
        selectAll("#filter")[0].dispatchEvent(new Event("change"));
        state.failedIds = getIds();
        selectAll("button.map")[0].click();
        return { ...state, dialogText: getTexts("dialog[open] p")[0] };
        """,
    )
    assert state["firstPage"] + state["secondPage"] == [MARKUP_NAME, *successful_ids]
    assert state["mapCount"] == 25
    assert (state["longestIds"], state["failedIds"]) == (["2", "5"], [MARKUP_NAME])
    assert (state["scene"], state["dataset"]) == (scene_id, MARKUP_NAME)
    assert MARKUP_NAME in state["dialogText"]


@needs_browser
def test_comparison_page_renders_curves_and_escapes_names(replay_actions, run_cli):
    replay_actions("baseline/eval/val", ["S", "S", "FFFFS", "FFFFS"] * 5)
    replay_actions(f"{MARKUP_NAME}/eval/val", ["FFFFS"] * 20)
    updates = [
        {"step": step, "seconds": step, "val/spl": step / 4, f"loss/{MARKUP_NAME}": -step, "loss/x": np.nan}
        for step in (1, 2)
    ]
    for run_directory in ("baseline", MARKUP_NAME):
        write_metrics(run_directory, *map(json.dumps, updates), '{"step": 3, "sec')
    run_cli("report", "baseline", f"{MARKUP_NAME}/eval/val")
    run_names, chart_titles, improvements, point_counts = run_script_in_page(
        "runs/comparison.html",
        """return [getTexts("li"), getTexts("figcaption"), getTexts(".improvement"),
            selectAll("figure:first-child polyline").map((line) => line.points.length)];""",
    )
    assert run_names == ["baseline", f"{MARKUP_NAME}/eval/val"]
    assert chart_titles == ["SPL on validation", f"loss/{MARKUP_NAME}"]
    assert [text[:6] for text in improvements] == ["+0.500"] * 2
    assert point_counts == [2] * 4


def test_report_pairs_differences_by_episode(replay_actions, run_cli):
    actions = ["S", "FFFFS"] * 10
    replay_actions("a", actions)
    replay_actions("b", actions, episode_file="copy/e.json.gz")
    stdout = run_cli("report", "a", "b")
    difference = re.search(r"b: SPL 0.500, \+0.000 on the first \((\S+) to (\S+)\)", stdout)
    lower, upper = map(float, difference.groups())
    # Unpaired, the standard error of the difference would be 0.16, for an interval of -0.32 to +0.32.
    assert 0 < upper == -lower < 0.25
    assert "e.json.gz" in stdout


def test_report_pairs_summary_without_format_key(replay_actions, run_cli):
    replay_actions("old", ["S"])
    replay_actions("new", ["FFFFS"])
    summary = json.loads(Path("old/summary.json").read_text())
    for key in ("format", "lighting", "notes", "scene_aliases", "edition_settings"):
        del summary[key]
    Path("old/summary.json").write_text(json.dumps(summary))
    Path("old", MANIFEST_FILE).unlink()
    assert "SPL 1.000, +1.000 on the first" in run_cli("report", "old", "new")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"edition_yaml": "extends: pointnav\nsuccess_distance: 1"}, "the rules differ"),
        ({"entries": [make_pointnav_episode(episode_id="0", start=(1, 0, -3))]}, "the episodes differ"),
        ({"entries": [make_pointnav_episode(episode_id="1")]}, "the episodes differ"),
        (
            {"entries": [make_pointnav_episode(goal=(1, 0, -3))], "episode_file": "f.json.gz"},
            "the dataset is f.json.gz",
        ),
        ({"actions": ["S", "S"]}, "the episode count is 2, not 1"),
    ],
)
def test_report_does_not_pair_mismatched_evaluations(replay_actions, run_cli, changes, reason):
    replay_actions("a", ["S"])
    replay_actions("b", **{"actions": ["S"], **changes})
    stdout = run_cli("report", "a", "b", "--out", "c.html")
    assert f"Not paired with a: {reason}" in stdout
    assert "on the first" not in stdout
    page = Path("c.html").read_text()
    assert reason in page
    assert "Difference" not in page


def test_report_overwrites_only_comparison_pages(replay_actions, run_cli, run_cli_expecting_error):
    replay_actions("a", ["S"])
    for _ in range(2):
        run_cli("report", "a", "--out", "c.html")
    for path in (Path("replay.jsonl"), Path("a/report.html")):
        expected_content = path.read_bytes()
        assert str(path) in run_cli_expecting_error("report", "a", "--out", path)
        assert path.read_bytes() == expected_content


def test_report_rejects_missing_summary_and_directory(replay_actions, run_cli_expecting_error):
    replay_actions("a", ["S"])
    Path("a/summary.json").unlink()
    assert "did not finish" in run_cli_expecting_error("report", "a")
    assert "no such directory" in run_cli_expecting_error("report", "b")


@pytest.mark.parametrize(
    ("file_name", "content", "reason"),
    [
        ("summary.json", "{", "not a valid summary"),
        ("summary.json", "{}", "`edition` is missing"),
        ("summary.json", '{"format": 2}', "Upgrade auxnav"),
        ("episodes.jsonl", "", "found 0 episodes"),
        ("episodes.jsonl", '{"scene_id": "a"}', "is missing"),
        ("../../metrics.jsonl", '{"st\n{"step": 1, "seconds": 1}', "line 1"),
    ],
)
def test_report_names_invalid_file(replay_actions, run_cli_expecting_error, file_name, content, reason):
    replay_actions("a/eval/val", ["S"])
    Path("a/eval/val", file_name).write_text(content)
    message = run_cli_expecting_error("report", "a")
    assert Path(file_name).name in message
    assert reason in message
