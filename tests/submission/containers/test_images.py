import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from auxnav import InputError
from auxnav.agent.checkpoint import load_checkpoint
from auxnav.agent.inference import InferencePolicy
from auxnav.submission import official_evaluator, verification
from auxnav.submission.cache import require_verified_image
from auxnav.submission.challenges import CHALLENGES
from auxnav.submission.container_engine import ContainerEngine
from auxnav.submission.onnx_export import export_onnx
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.commands import read_json_lines
from tests.helpers.paths import REPOSITORY_ROOT

EDITIONS = ["pointnav-2019", "pointnav-2020", "pointnav-2021", "multion-2021", "multion-2022"]
PODMAN_RUN = (
    "podman",
    "run",
    "--rm",
    "--network=none",
    "--ulimit=nofile=1024:1024",
    "--ulimit=nproc=4096:4096",
)
CONFIG_2019 = "challenge_pointnav.local.rgbd.yaml"
SCRIPT_2019 = (
    f". activate habitat; export CHALLENGE_CONFIG_FILE=/habitat-challenge-data/{CONFIG_2019}; "
    "bash submission.sh"
)
# From the organizers' scripts: the data's mount point, and the command.
OFFICIAL_INVOCATIONS = {
    "pointnav-2019": ("/habitat-challenge-data", ("/bin/bash", "-c", SCRIPT_2019)),
    "pointnav-2020": ("/habitat-challenge-data", ()),
    "pointnav-2021": ("/habitat-challenge-data", ()),
    "multion-2021": ("/multion-chal-starter/data", ()),
    "multion-2022": ("/multion-chal-starter/data", ()),
}
# An entry program that runs a statement at step 3 of the second episode.
FAULT_INJECTION_PROGRAM = """
import os, signal, sys, time
sys.path.insert(0, "/opt/auxnav")
from auxnav_runtime.main import main
from auxnav_runtime.onnx_policy import OnnxPolicy
original_step = OnnxPolicy.step
step_indices = []
def step_with_fault(self, observations, state):
    step_indices.append(int(state["state/step_count"][0]))
    action, next_state = original_step(self, observations, state)
    if step_indices.count(0) == 2 and step_indices[-1] == 3:
        {}
    return action, next_state
OnnxPolicy.step = step_with_fault
main("/opt/auxnav/agent")
"""


def capture_output(*command):
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.returncode == 0, process.stdout
    return process.stdout


def write_official_data(run_cli, run_directory, edition):
    """Write a starter kit's data directory, kit/, with a symlink to the checkpoint's recorded episodes."""
    run_cli("eval", run_directory, "--edition", edition, "--limit", 2, "--observations", "--out", "expected")
    Path("recorded").mkdir()
    for index, record in enumerate(read_json_lines("expected/episodes.jsonl")):
        observations = np.load(f"expected/observations/{index}.npz")
        np.savez(f"recorded/{index}.npz", actions=record["actions"], **observations)
    for name in (CHALLENGES[edition].minival_file, CONFIG_2019):
        Path("kit", name).parent.mkdir(parents=True, exist_ok=True)
        Path("kit", name).touch()
    Path("kit/recorded").symlink_to(Path("recorded").absolute())
    return Path("kit").absolute()


def list_containers(tag):
    return capture_output("podman", "ps", "--all", "--quiet", f"--filter=ancestor={tag}").split()


@pytest.mark.parametrize("edition", EDITIONS)
def test_image_matches_checkpoint_under_official_invocation(run_cli, workspace, get_image, edition):
    tag, run_directory = get_image(edition)
    mount_point, command = OFFICIAL_INVOCATIONS[edition]
    data_directory = write_official_data(run_cli, run_directory, edition)
    volumes = (
        f"--volume={data_directory}:{mount_point}",
        f"--volume={workspace}/recorded:{workspace}/recorded",
    )
    log = capture_output(*PODMAN_RUN, *volumes, tag, *command)
    assert re.search(r"(?im)^spl: 1\.0$", log)
    assert re.search(rf"{edition} agent, Python 3\.6\.\d+, onnxruntime 1\.10\.0, on the CPU", log)
    step_counts = [str(record["steps"]) for record in read_json_lines("expected/episodes.jsonl")]
    assert re.findall(r"episode \d: (\d+) steps", log) == step_counts
    has_remote_mode = edition in ("pointnav-2020", "pointnav-2021")
    assert ("\nremote evaluation\n" in log) == has_remote_mode

    stdout = run_cli("rehearse", tag, "--limit", 3, "--official-data", "kit", "--no-gpu", "--out", "out")
    assert "(100.000%)" in stdout
    assert re.search(r"the image's own gave (SoftSPL 0\.500, )?SPL 1\.000", stdout)
    assert "remote evaluation" not in Path("out/official.log").read_text()
    result = json.loads(Path("out/rehearsal.json").read_text())["passed"]
    assert result["stand_in"]
    assert result["official_scores"] == ({"spl": 1, "softspl": 0.5} if has_remote_mode else {"spl": 1})
    assert result["episodes"] == 3


@pytest.mark.parametrize("edition", EDITIONS)
def test_eval_image_matches_checkpoint_records(run_cli, workspace, get_image, edition):
    tag, run_directory = get_image(edition)
    assert f"image:{tag}, edition {edition}" in run_cli(
        "eval", f"image:{tag}", "--limit", 4, "--out", "image"
    )
    run_cli("eval", run_directory, "--edition", edition, "--limit", 4, "--out", "checkpoint")
    assert read_json_lines("image/episodes.jsonl") == read_json_lines("checkpoint/episodes.jsonl")
    assert not list_containers(tag)


def test_eval_image_rejects_mismatched_edition_and_seed(
    run_cli, run_cli_expecting_error, workspace, get_image
):
    tag, run_directory = get_image("pointnav-2019")
    run_cli("eval", f"image:{tag}", "--edition", "pointnav", "--limit", 2, "--out", "image")
    run_cli("eval", run_directory, "--limit", 2, "--out", "checkpoint")
    assert read_json_lines("image/episodes.jsonl") == read_json_lines("checkpoint/episodes.jsonl")
    assert "do not fit" in run_cli_expecting_error("eval", f"image:{tag}", "--edition", "multion-2021")
    assert "built with the seed 0" in run_cli_expecting_error("eval", f"image:{tag}", "--seed", 3)


@pytest.mark.parametrize(
    "recipe",
    [
        "pointnav-paper",
        "pointnav-rgbd agent.image_size=84",
        "pointnav-rgb-best",
        "pointnav-best agent.sensors=[rgb,depth]",
        "pointnav-ddppo",
        "multion-paper-projneuralmap",
    ],
)
def test_other_networks_run_on_onnxruntime_1_10(get_image, tmp_path, recipe):
    policy = load_checkpoint(
        write_untrained_checkpoint(tmp_path / "a.safetensors", *recipe.split())
    ).build_policy()
    (tmp_path / "agent.onnx").write_bytes(export_onnx(InferencePolicy(policy), policy.edition))
    (tmp_path / "agent.json").write_text("{}")
    code = "from auxnav_runtime.onnx_policy import OnnxPolicy; print(OnnxPolicy('/mnt').observation_keys)"
    flags = (f"--volume={tmp_path}:/mnt", "--env=PYTHONPATH=/opt/auxnav")
    tag = get_image("pointnav-2019").tag
    assert "'rgb'" in capture_output(
        *PODMAN_RUN, *flags, tag, "/opt/conda/envs/habitat/bin/python", "-c", code
    )


def test_image_adds_only_its_own_files_to_base(get_image, base_image):
    find_command = ("find", "/", "-xdev", "-type", "f", "-not", "-path", "/run/*", "-printf", r"%p %s\n")
    image_files = set(capture_output(*PODMAN_RUN, get_image("multion-2022").tag, *find_command).splitlines())
    base_files = set(capture_output(*PODMAN_RUN, base_image, *find_command).splitlines())
    changed_paths = {
        line.split()[0]
        for line in image_files ^ base_files
        if not line.startswith(("/opt/auxnav/", "/etc/host"))
    }
    entry_files = ("evaluate.py", "submit.sh", "configs/multinav_cyl.yaml")
    assert changed_paths == {f"/multion-chal-starter/{name}" for name in entry_files}


def test_top_level_dockerfile_builds_export_without_private_files(
    get_image, base_image, allocate_tag, tmp_path
):
    for name in ("Dockerfile", ".dockerignore"):
        shutil.copy(REPOSITORY_ROOT / name, tmp_path)
    shutil.copytree(get_image("pointnav-2019").run_directory / "build", tmp_path / "build")
    private_files = (
        "data/a.glb",
        "runs/a/best.safetensors",
        ".evalai/token.json",
        "agent/token.json",
        "configs/.env",
    )
    for name in (*private_files, "agent/policy.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    build_command = ("podman", "build", "--network=host", f"--build-arg=BASE={base_image}")
    tag = allocate_tag()
    capture_output(*build_command, "--tag", tag, tmp_path)
    assert "submission.sh" in capture_output(*PODMAN_RUN, tag, "ls")

    wrong_edition_command = [*build_command, "--layers=false", "--build-arg=EDITION=multion-2021", tmp_path]
    process = subprocess.run(wrong_edition_command, capture_output=True, text=True)
    assert process.returncode != 0
    assert "Add --build-arg EDITION=pointnav-2019" in process.stderr + process.stdout

    (tmp_path / "Dockerfile").write_text(f"FROM {base_image}\nCOPY . /context/\n")
    tag = allocate_tag()
    capture_output(*build_command, "--tag", tag, tmp_path)
    copied_files = capture_output(
        *PODMAN_RUN, tag, "find", "/context", "-type", "f", "-printf", r"%P\n"
    ).split()
    assert {name for name in copied_files if not name.startswith("build/")} == {
        "Dockerfile",
        "agent/policy.py",
    }


@pytest.mark.parametrize(
    ("statement", "flags", "expected_reason"),
    [
        ("raise KeyError('lost')", (), "the agent raised KeyError: 'lost'"),
        ("print('giving up', flush=True); os._exit(7)", (), "exited with status 7, after: "),
        ("sys.exit(0)", (), "exited with status 0"),
        ("time.sleep(1e6)", ("--timeout", 3), "timed out: no reply in 3 s"),
        ("time.sleep(3)", (), "the agent was too slow"),
        ("action = 9", (), "returned 9, which is not an action"),
        ("action = (action + 1) % 3", (), "differs from its checkpoint"),
    ],
)
def test_rehearse_reports_agent_failure_with_episode_and_step(
    run_cli, run_cli_expecting_error, workspace, get_image, derive_image, statement, flags, expected_reason
):
    tag = derive_image({"/agent.py": FAULT_INJECTION_PROGRAM.format(statement)})
    run_cli("eval", get_image("pointnav-2019").run_directory, "--limit", 3, "--out", "expected")
    error_line = run_cli_expecting_error("rehearse", tag, "--limit", 3, *flags, "--out", "out")
    assert expected_reason in error_line
    assert any(
        f"at step 3 of episode {record['episode_id']} in {record['scene_id']}" in error_line
        for record in read_json_lines("expected/episodes.jsonl")
    )
    assert expected_reason in json.loads(Path("out/rehearsal.json").read_text())["fault"]
    assert "agent, Python 3.6" in Path("out/container.log").read_text()
    assert not list_containers(tag)


@pytest.mark.parametrize(
    ("statement", "timeout_seconds", "expected_reason"),
    [
        ("raise KeyError('lost')", 900, "episode 2, at step 3: KeyError"),
        ("time.sleep(1e6)", 4, "printed nothing"),
    ],
)
def test_official_evaluator_failure_outlasts_later_rehearsal(
    run_cli,
    run_cli_expecting_error,
    workspace,
    get_image,
    derive_image,
    monkeypatch,
    statement,
    timeout_seconds,
    expected_reason,
):
    program = FAULT_INJECTION_PROGRAM.format(f"if 'AUXNAV_PIPE' not in os.environ: {statement}")
    tag = derive_image({"/agent.py": program})
    write_official_data(run_cli, get_image("pointnav-2019").run_directory, "pointnav-2019")
    monkeypatch.setattr(official_evaluator, "_OUTPUT_TIMEOUT_SECONDS", timeout_seconds)
    error_line = run_cli_expecting_error("rehearse", tag, "--limit", 1, "--official-data", "kit", "--no-gpu")
    assert expected_reason in error_line
    run_cli("rehearse", tag, "--limit", 1)
    with pytest.raises(InputError, match="failed an earlier rehearsal: the image's own evaluator"):
        require_verified_image(ContainerEngine("podman").inspect_image(tag))


def test_rehearse_reports_broken_entry_point(run_cli_expecting_error, workspace, derive_image):
    tag = derive_image({}, 'CMD ["/bin/bash", "-c", "bash submit.sh"]', edition="multion-2021")
    error_line = run_cli_expecting_error("rehearse", tag)
    assert re.search("during startup, the container exited with status 127.*python: not found", error_line)
    tag = derive_image({"/habitat.py": "import torch"})
    assert "evaluator does not import (ModuleNotFoundError" in run_cli_expecting_error("rehearse", tag)


@pytest.mark.parametrize(
    ("instruction", "expected_reason"),
    [
        ("ENV AGENT_EVALUATION_TYPE=local", "does not set AGENT_EVALUATION_TYPE=remote"),
        ("RUN rm /evalai-remote-evaluation/evaluation_pb2.py", "needs the module `evaluation_pb2`"),
    ],
)
def test_rehearse_rejects_image_that_cannot_evaluate_remotely(
    run_cli_expecting_error, workspace, derive_image, instruction, expected_reason
):
    tag = derive_image({}, instruction, edition="pointnav-2021")
    assert expected_reason in run_cli_expecting_error("rehearse", tag)


def test_rehearse_rejects_invalid_input(
    run_cli_expecting_error, workspace, get_image, base_image, monkeypatch
):
    tag = get_image("pointnav-2019").tag
    other_run_directory = get_image("multion-2021").run_directory
    assert "has no such image" in run_cli_expecting_error("rehearse", "auxnav-test:absent")
    assert "not a submission image" in run_cli_expecting_error("rehearse", base_image)
    assert "not the checkpoint in" in run_cli_expecting_error(
        "rehearse", tag, "--checkpoint", other_run_directory
    )
    assert "has no gibson.val_mini.json.gz" in run_cli_expecting_error(
        "rehearse", tag, "--official-data", "data"
    )
    monkeypatch.setattr(verification, "MAX_IMAGE_BYTES", 1 << 20)
    assert "exceed EvalAI's" in run_cli_expecting_error("rehearse", tag)
