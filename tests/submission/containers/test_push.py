"""The real evalai 1.3.18, against a loopback mock of the EvalAI server and the Engine API."""

import io
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

from auxnav.submission.cache import save_verification_record
from auxnav.submission.schemas import AgentManifest, VerificationRecord, VerificationResult
from tests.helpers.evalai_mock import AWS_SECRET, IMAGE_ID, TOKEN, MockServer

PHASE_FLAGS = ("--phase", "habitat19-rgbd-minival")
PUSH_COMMAND = ("push", "mine:1", *PHASE_FLAGS)


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def save_passing_record(edition="pointnav-2019", **changes):
    manifest = AgentManifest(
        edition=edition,
        checkpoint_sha256="c" * 64,
        trained_steps=9,
        generated_houses_only=True,
        seed=0,
    )
    result = VerificationResult(
        manifest=manifest,
        observation_keys=["depth"],
        uses_stub_base=False,
        dataset_name="houses",
        episode_count=2,
        step_count=9,
        agreement=1,
        divergences=[],
        scores={"spl": 0.5},
        ms_per_step=1,
        projected_minutes=1,
    )
    save_verification_record(VerificationRecord(image_id=IMAGE_ID, result=result.model_copy(update=changes)))


@pytest.fixture(scope="session")
def evalai_program():
    from tests.helpers.stub_base_image import ensure_evalai

    return ensure_evalai()


@pytest.fixture
def server(evalai_program, workspace, monkeypatch):
    mock_server = MockServer()
    threading.Thread(target=mock_server.serve_forever, args=(0.01,), daemon=True).start()
    for name in list(os.environ):
        if name.startswith(("DOCKER_", "AWS_", "EVALAI_", "AUXNAV_ENGINE")) or name.lower().endswith(
            "_proxy"
        ):
            monkeypatch.delenv(name)
    (workspace / "bin").mkdir()
    (workspace / "bin/evalai").symlink_to(evalai_program)
    (workspace / ".evalai").mkdir()
    (workspace / ".evalai/token.json").write_text(json.dumps({"token": TOKEN}))
    variables = {
        "HOME": workspace,
        "PATH": f"{workspace / 'bin'}:{os.environ['PATH']}",
        "DOCKER_HOST": f"tcp://{mock_server.address}",
        "EVALAI_API_URL": f"http://{mock_server.address}",
        "EVALAI_CLI_ENVIRONMENT": "TEST",  # With any other value, evalai connects to AWS.
        "EVALAI_LOCAL_DOCKER_REGISTRY_URI": mock_server.address,
        **dict.fromkeys(("http_proxy", "https_proxy"), f"http://{mock_server.address}"),
        "no_proxy": "127.0.0.1,localhost,localunixsocket",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    save_passing_record()
    yield mock_server
    mock_server.shutdown()
    mock_server.server_close()
    assert [route for route in mock_server.requested_routes if route.startswith("unknown")] == []
    assert not mock_server.tags, "evalai's temporary tag was not removed"


@pytest.mark.parametrize(("flags", "is_public"), [((), "false"), (("--public",), "true")])
def test_push_submits_once_and_defaults_to_private(run_cli, server, flags, is_public):
    stdout = run_cli(*PUSH_COMMAND, "--yes", *flags)
    input_file = json.dumps({"submitted_image_uri": f"{server.address}/team-9:{server.uploaded_tag}"})
    assert server.submissions == [{"is_public": is_public, "status": "submitting", "input_file": input_file}]
    for phrase in (
        "id 4711",
        "2 left today, 4 in all",
        "Navigators",
        "never ran",
        "only on generated houses",
    ):
        assert phrase in stdout
    assert TOKEN not in stdout
    assert AWS_SECRET not in stdout


def test_push_shows_official_scores_instead_of_warning(run_cli, server):
    save_passing_record(official_scores={"spl": 0.25})
    stdout = run_cli(*PUSH_COMMAND, "--yes")
    assert "SPL 0.250 under the official evaluator" in stdout
    assert "never ran" not in stdout


@pytest.mark.parametrize(("year", "challenge_id", "other_challenge_id"), [(20, 580, 802), (21, 802, 580)])
def test_push_accepts_only_the_pointnav_phases_of_the_image_year(
    run_cli, run_cli_expecting_error, server, year, challenge_id, other_challenge_id
):
    save_passing_record(f"pointnav-20{year}", official_scores={"distance_to_goal": 7, "spl": 0})
    command = "push", "mine:1", "--yes", "--phase"
    server.phase["challenge"] = other_challenge_id
    assert f"Choose a phase of pointnav-20{year}" in run_cli_expecting_error(*command, "other")
    server.phase["challenge"] = challenge_id
    slug = f"habitat{year}-pointnav-minival"
    assert f"Choose {slug}" in run_cli_expecting_error(*command, f"habitat{year}-objectnav-minival")
    stdout = run_cli(*command, slug)
    assert "scored 0 under the official evaluator" in stdout
    assert len(server.submissions) == 1


def test_push_requires_confirmation(run_cli, run_cli_expecting_error, server, monkeypatch):
    for stdin, expected in ((io.StringIO("y\n"), "Add --yes"), (FakeTerminal("\n"), "nothing was submitted")):
        monkeypatch.setattr("sys.stdin", stdin)
        assert expected in run_cli_expecting_error(*PUSH_COMMAND)
        assert "upload" not in server.requested_routes
    monkeypatch.setattr("sys.stdin", FakeTerminal("y\n"))
    assert "id 4711" in run_cli(*PUSH_COMMAND)


def emulate_docker_29(server):
    server.version["MinAPIVersion"] = "1.44"
    del server.image["VirtualSize"]


def emulate_older_podman(server):
    server.version["Components"] = [{"Name": "Podman Engine"}]
    server.upload_events.pop()


def add_aux_events(server):
    server.upload_events += [{"aux": {"manifestPushedInsteadOfIndex": True}}, server.upload_events[-1]]


def remove_quota_endpoint(server):
    server.error_responses["quota"] = (404, {"detail": "Not found."})


@pytest.mark.parametrize(
    "configure_server", [emulate_docker_29, emulate_older_podman, add_aux_events, remove_quota_endpoint]
)
def test_push_submits_once_with_other_engines_and_servers(run_cli, server, configure_server):
    configure_server(server)
    assert "id 4711" in run_cli(*PUSH_COMMAND, "--yes")
    assert len(server.submissions) == 1


@pytest.mark.parametrize(
    ("route", "status", "key", "message"),
    [
        ("inspect", 404, "message", "no such image"),
        ("phase", 400, "error", "Challenge phase with that slug does not exist"),
        ("phase", 502, "error", "502"),
        ("challenge", 406, "error", "the challenge was removed"),
        ("credentials", 401, "detail", "Token has expired"),
        ("credentials", 400, "error", "You have not participated"),
        ("upload", 500, "message", "the engine is out of space"),
        ("submit", 406, "error", "Challenge is not active"),
        ("submit", 406, "error", "3 submissions are in progress"),
        ("submit", 403, "error", "The maximum number of submissions is reached"),
        ("submit", 401, "detail", "Given token not valid for any token type"),
        ("submit", 500, "error", "500"),
    ],
)
def test_push_reports_error_responses(run_cli_expecting_error, server, route, status, key, message):
    server.error_responses[route] = (status, {key: message})
    assert message in run_cli_expecting_error(*PUSH_COMMAND, "--yes")
    assert not server.submissions
    assert ("upload" in server.requested_routes) == (route in ("upload", "submit"))


@pytest.mark.parametrize(
    ("resource", "changes", "expected_reason"),
    [
        ("phase", {"is_active": False, "end_date": "2019-05-18T00:00Z"}, "to 2019-05-18"),
        ("phase", {"is_submission_paused": True}, "paused"),
        ("phase", {"challenge": 805}, "belongs to multion-2021"),
        ("phase", {"leaderboard_public": False, "is_submission_public": True}, "Add --public"),
        ("phase", {"max_concurrent_submissions_allowed": 2}, "2 submissions in progress"),
        ("challenge", {"is_active": False}, "the challenge is closed"),
        ("challenge", {"max_docker_image_size": 1 << 30}, "3.00 GiB, and the limit is 1.00"),
        ("limits", {"message": "Today's limit is exhausted!"}, "limit is exhausted"),
        ("image", {"Id": "sha256:" + "b" * 64}, "never rehearsed"),
    ],
)
def test_push_preflight_prevents_upload(run_cli_expecting_error, server, resource, changes, expected_reason):
    getattr(server, resource).update(changes)
    assert expected_reason in run_cli_expecting_error(*PUSH_COMMAND, "--yes")
    assert "upload" not in server.requested_routes


def test_push_requires_team_approval(run_cli, run_cli_expecting_error, server):
    server.challenge["manual_participant_approval"] = True
    server.phase["max_concurrent_submissions_allowed"] = 3
    server.team["approved"] = False
    assert "has not approved your team" in run_cli_expecting_error(*PUSH_COMMAND, "--yes")
    assert "upload" not in server.requested_routes
    server.team["approved"] = True
    assert "id 4711" in run_cli(*PUSH_COMMAND, "--yes")


def test_push_rejects_unsuitable_image(run_cli_expecting_error, server):
    error_line = run_cli_expecting_error("push", "mine:1", "--phase", "habitat19-rgb-minival", "--yes")
    assert "Choose habitat19-rgbd-minival" in error_line
    save_passing_record(projected_minutes=400)
    assert "400 minutes, and the challenge allows 30" in run_cli_expecting_error(*PUSH_COMMAND, "--yes")
    save_verification_record(VerificationRecord(image_id=IMAGE_ID, error="timed out"))
    assert "failed its latest rehearsal: timed out" in run_cli_expecting_error(*PUSH_COMMAND, "--yes")
    assert "upload" not in server.requested_routes


def test_push_rejects_image_rebuilt_during_prompt(run_cli_expecting_error, server, monkeypatch):
    def rebuild_and_confirm(prompt):
        server.image["Id"] = "sha256:b"
        return True

    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("auxnav.cli.submission.confirm", rebuild_and_confirm)
    assert "rebuilt" in run_cli_expecting_error(*PUSH_COMMAND)
    assert "upload" not in server.requested_routes


@pytest.mark.parametrize(
    ("final_events", "expected_reason"),
    [
        ([{"errorDetail": {"message": "denied"}, "error": "denied"}], "the upload failed: denied"),
        ([{"errorDetail": {"message": "denied"}}, {"aux": {"Tag": "TAG"}}], "the upload failed: denied"),
        ([], "no `aux`"),
    ],
)
def test_push_reports_upload_failure_that_evalai_ignores(
    run_cli_expecting_error, server, final_events, expected_reason
):
    server.upload_events[-1:] = final_events
    assert expected_reason in run_cli_expecting_error(*PUSH_COMMAND, "--yes")
    assert "submit" not in server.requested_routes


@pytest.mark.parametrize(
    ("file_name", "text", "expected_reason"),
    [
        ("token.json", None, "no such token file"),
        ("token.json", TOKEN, "no usable token"),
        ("token.json", json.dumps({"token": TOKEN + "\n"}), "no usable token"),
        ("token.json", json.dumps({"token": TOKEN + "x"}), "token not valid"),
        ("host_url", "http://{}\n", "does not strip whitespace"),
    ],
)
def test_push_reports_invalid_settings_without_token(
    run_cli_expecting_error, server, capsys, file_name, text, expected_reason
):
    path = Path(".evalai", file_name)
    if text is None:
        path.unlink()
    else:
        path.write_text(text.replace("{}", server.address))
    error_line = run_cli_expecting_error(*PUSH_COMMAND, "--yes")
    assert expected_reason in error_line
    assert TOKEN not in error_line + "".join(capsys.readouterr())
    assert "upload" not in server.requested_routes


def test_push_reports_unreachable_engine(run_cli_expecting_error, server, workspace, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{workspace}/none.sock")
    assert "the Engine API does not respond" in run_cli_expecting_error(*PUSH_COMMAND, "--yes")


@pytest.fixture
def verified_tags(run_cli, workspace, get_image, derive_image):
    """An image on the stub base, the same without the stub's label, and that with a `habitat_sim` module."""
    clear_label = 'LABEL auxnav.stand-in=""'
    tags = (
        get_image("pointnav-2019").tag,
        derive_image({}, clear_label),
        derive_image({"/habitat_sim.py": ""}, clear_label),
    )
    for tag in tags:
        run_cli("rehearse", tag, "--limit", 1)
    return tags


def test_push_accepts_verified_image_unless_base_is_stub(
    run_cli, run_cli_expecting_error, verified_tags, server
):
    *stub_tags, complete_tag = verified_tags
    for tag in stub_tags:  # This uses podman's own API, on a socket that the command creates.
        assert "stub base image" in run_cli_expecting_error(
            "push", tag, *PHASE_FLAGS, "--yes", "--engine", "podman"
        )
    (server.image,) = json.loads(subprocess.check_output(["podman", "image", "inspect", complete_tag]))
    stdout = run_cli("push", complete_tag, *PHASE_FLAGS, "--yes")
    assert "id 4711" in stdout
    assert "and not the official one" in stdout
