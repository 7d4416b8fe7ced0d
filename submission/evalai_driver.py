"""Runs in evalai's own Python 3.9, so it imports nothing of auxnav. The token never leaves this process.

`status IMAGE PHASE` reports what the container engine and the server know. `push IMAGE PHASE ID FLAG` calls
evalai's push command directly, which skips its check for newer releases, since that crashes offline.
"""

from __future__ import annotations

import functools
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, TypedDict
from urllib.parse import quote

if TYPE_CHECKING:
    import docker
    import requests

REPORT_MARKER = "auxnav-report "
EVALAI_VERSION = "1.3.18"
INSTALL_HINT = (
    f"Install evalai in its own Python 3.9: pipx install --python python3.9 evalai=={EVALAI_VERSION}"
)

_SERVER_TIMEOUT_SECONDS = 60
_UPLOAD_TIMEOUT_SECONDS = 600
_PINNED_API_VERSION = "1.35"  # The default of the Docker client that evalai pins.
# The statuses that count against a phase's `max_concurrent_submissions_allowed`.
_IN_PROGRESS_STATUSES = ("submitted", "submitting", "resuming", "queued", "running")
_MAX_SUBMISSION_PAGES = 20
_MAX_QUOTED_ERROR_LENGTH = 200
_TOKEN_HINT = 'Save the token from your EvalAI profile in ~/.evalai/token.json, as {"token": "..."}.'

JsonObject = dict[str, Any]


class SubmissionStatus(TypedDict):
    host: str
    image: JsonObject  # From the Engine API.
    phase: JsonObject
    challenge: JsonObject
    limits: JsonObject  # The team's remaining quota in this phase. Empty if the server does not report it.
    team: str | None
    is_team_approved: bool
    in_progress_count: int


class DriverError(Exception):
    """Becomes a `SubmissionError` with the same fields in auxnav's process."""

    def __init__(self, source: str, reason: str, hint: str) -> None:
        super().__init__(reason)
        self.fields = {"source": source, "reason": reason, "hint": hint}


def _check_evalai_version() -> None:
    try:
        import evalai.submissions  # noqa: F401
        from evalai.version import __version__
    except Exception as error:
        reason = f"the package does not import ({type(error).__name__}: {error})"
        raise DriverError("evalai", reason, INSTALL_HINT) from None
    if __version__ != EVALAI_VERSION:
        raise DriverError("evalai", f"expected version {EVALAI_VERSION}, got {__version__}", INSTALL_HINT)


def _check_token() -> None:
    from evalai.utils.config import AUTH_TOKEN_PATH

    try:
        with open(AUTH_TOKEN_PATH) as file:
            token = json.load(file)["token"]
    except FileNotFoundError:
        raise DriverError(AUTH_TOKEN_PATH, "no such token file", _TOKEN_HINT) from None
    except (OSError, ValueError, LookupError, TypeError):
        token = None
    # requests would quote a malformed token in its error message.
    if not isinstance(token, str) or not re.fullmatch("[!-~]+", token):
        raise DriverError(AUTH_TOKEN_PATH, "the file has no usable token", _TOKEN_HINT)


def _read_host_url() -> str:
    from evalai.utils import auth, config

    host = auth.get_host_url()
    if not re.fullmatch(r"https?://\S+", host):
        reason = f"{host!r} is not a URL, and evalai does not strip whitespace"
        hint = "Set the URL with `evalai host -sh URL`, or delete the file."
        raise DriverError(config.HOST_URL_FILE_PATH, reason, hint)
    return host


def _connect_to_engine() -> tuple[docker.DockerClient, bool]:
    """Return a client for an API version that the engine accepts, and whether the engine is podman."""
    import docker

    try:
        version_info = docker.from_env(timeout=_SERVER_TIMEOUT_SECONDS).api.version(api_version=False)
    except docker.errors.APIError:  # The engine is running, but lacks this endpoint.
        version_info = {}
    except Exception as error:
        reason = f"the Engine API does not respond ({str(error)[:_MAX_QUOTED_ERROR_LENGTH]})"
        raise DriverError("container engine", reason, "Start the engine, and check DOCKER_HOST.") from None
    api_version = max(
        _PINNED_API_VERSION,
        version_info.get("MinAPIVersion", _PINNED_API_VERSION),
        key=lambda version: [int(number) for number in version.split(".")],
    )
    is_podman = any("Podman" in component["Name"] for component in version_info.get("Components") or ())
    return docker.from_env(version=api_version, timeout=_UPLOAD_TIMEOUT_SECONDS), is_podman


def _find_image(client: docker.DockerClient, image_name: str) -> docker.models.images.Image:
    import docker

    try:
        image = client.images.get(image_name)
    except docker.errors.NotFound:
        hint = "Build the image, or select the engine with --engine."
        raise DriverError(image_name, "the engine has no such image", hint) from None
    except docker.errors.APIError as error:
        raise DriverError(
            "container engine", str(error.explanation), "Check the engine and DOCKER_HOST."
        ) from None
    # evalai reads this key, which API 1.44 removed.
    image.attrs["VirtualSize"] = image.attrs.get("VirtualSize") or image.attrs["Size"]
    return image


def _fetch_json(host: str, path: str, hint: str = "") -> JsonObject:
    import requests
    from evalai.utils.auth import get_request_header

    try:
        response = requests.get(host + path, headers=get_request_header(), timeout=_SERVER_TIMEOUT_SECONDS)
    except requests.RequestException as error:
        reason = f"the server does not respond ({type(error).__name__})"
        raise DriverError(host, reason, "Check the network.") from None
    try:
        body = dict(response.json())
    except (ValueError, TypeError):
        reason = f"the response (status {response.status_code}) is not EvalAI's JSON"
        raise DriverError(host, reason, "Try again later.") from None
    if not response.ok:
        reason = (
            f"the request failed (status {response.status_code}): {body.get('error') or body.get('detail')}"
        )
        raise DriverError(
            host, reason, _TOKEN_HINT if response.status_code == HTTPStatus.UNAUTHORIZED else hint
        )
    return body


def _is_team_approved(host: str, challenge: JsonObject, challenge_id: int) -> bool:
    """Return True unless the server reports otherwise."""
    if challenge.get("manual_participant_approval"):
        with suppress(DriverError):
            team = _fetch_json(host, f"/api/challenges/{challenge_id}/participant_team/team_detail")
            return team.get("approved") is not False
    return True


def _count_submissions_in_progress(host: str, phase: JsonObject) -> int:
    """Count the team's submissions to `phase`. Return 0 if the server does not report them."""
    if phase.get("max_concurrent_submissions_allowed") is None:
        return 0
    path = f"/api/jobs/challenge/{phase['challenge']}/challenge_phase/{phase['id']}/submission/"
    count = 0
    with suppress(DriverError):
        # The response's `next` URL is not followed, since the token must be sent only to `host`.
        for page_number in range(1, _MAX_SUBMISSION_PAGES + 1):
            page = _fetch_json(host, f"{path}?page={page_number}")
            count += sum(entry.get("status") in _IN_PROGRESS_STATUSES for entry in page.get("results", ()))
            if not page.get("next"):
                break
    return count


def fetch_submission_status(image_name: str, phase_slug: str) -> SubmissionStatus:
    from evalai.utils.urls import URLS

    _check_token()
    host = _read_host_url()
    client, _ = _connect_to_engine()
    image = _find_image(client, image_name)
    hint = "Check the Submit tab of the challenge's page."
    phase = _fetch_json(host, URLS.phase_details_using_slug.value.format(quote(phase_slug, safe="")), hint)
    challenge = _fetch_json(host, URLS.challenge_details.value.format(phase["challenge"]), hint)
    # Only this endpoint validates the token and the team. The credentials that it returns are discarded.
    _fetch_json(host, URLS.get_aws_credentials.value.format(phase["id"]), "Join the challenge with a team.")
    quota: JsonObject = {}
    with suppress(DriverError):  # This endpoint is optional.
        quota = _fetch_json(host, f"/api/jobs/{phase['challenge']}/remaining_submissions/")
    phase_limits = (entry["limits"] for entry in quota.get("phases", ()) if entry["id"] == phase["id"])
    return SubmissionStatus(
        host=host,
        image=image.attrs,
        phase=phase,
        challenge=challenge,
        limits=next(phase_limits, {}),
        team=quota.get("participant_team"),
        is_team_approved=_is_team_approved(host, challenge, phase["challenge"]),
        in_progress_count=_count_submissions_in_progress(host, phase),
    )


def _filter_upload_events(
    events: Iterator[JsonObject], image_name: str, tag: str, is_podman: bool
) -> Iterator[JsonObject]:
    """Yield exactly one `aux` event, after a complete upload.

    evalai submits once for every `aux` event, and exits with status 0 after an error or without any.
    """
    is_uploaded = False
    for event in events:
        if event.get("errorDetail") or event.get("error"):
            message = event.get("error") or event["errorDetail"].get("message")
            raise DriverError(
                image_name, f"the upload failed: {message}", "Nothing was submitted. Push again."
            )
        # Older podman versions report the digest only in a status message.
        has_digest_status = is_podman and event.get("status", "").startswith(f"{tag}: digest: sha256:")
        is_uploaded = is_uploaded or has_digest_status or "Tag" in (event.get("aux") or {})
        if "aux" not in event:
            yield event
    if not is_uploaded:
        reason = "the engine ended the upload with no `aux` event, so nothing was submitted"
        raise DriverError(image_name, reason, "Disable Docker's containerd image store, or use podman.")
    yield {"aux": {"Tag": tag}}


def _post_submission(
    post: Callable[..., requests.Response], *arguments: object, **options: object
) -> requests.Response:
    """Handle a failed authentication, whose `detail` key crashes evalai, which expects `error`."""
    response = post(*arguments, timeout=_UPLOAD_TIMEOUT_SECONDS, **options)
    if response.status_code == HTTPStatus.UNAUTHORIZED:
        with suppress(ValueError, LookupError, TypeError):
            reason = f"the submission was rejected (status 401): {response.json()['detail']}"
            raise DriverError("EvalAI", reason, _TOKEN_HINT)
    return response


def push_image(image_name: str, phase_slug: str, image_id: str, visibility_flag: str) -> JsonObject:
    import docker
    import requests
    from docker.models.images import ImageCollection
    from evalai import submissions

    client, is_podman = _connect_to_engine()
    image = _find_image(client, image_name)
    if not image.id.endswith(image_id):
        hint = "Rehearse the image, and push again."
        raise DriverError(image_name, "the image was rebuilt after it was checked", hint)
    temporary_tags = []

    def upload_image(_: object, repository: str, tag: str, **options: object) -> Iterator[JsonObject]:
        temporary_tags.append(f"{repository}:{tag}")
        events = client.api.push(repository, tag=tag, **options)
        return _filter_upload_events(events, image_name, tag, is_podman)

    # evalai has no parameters for its client, its timeouts or its handling of events.
    docker.from_env = lambda: client
    ImageCollection.get = lambda *_: image
    ImageCollection.push = upload_image
    requests.get = functools.partial(requests.get, timeout=_SERVER_TIMEOUT_SECONDS)
    requests.post = functools.partial(_post_submission, requests.post)
    try:
        arguments = [image_name, f"--phase={phase_slug}", visibility_flag]
        submissions.push.main(arguments, "evalai push", standalone_mode=False)
    finally:
        for tag in temporary_tags:  # evalai never removes its temporary tag.
            with suppress(Exception):
                client.api.remove_image(tag, noprune=True)
    return {}


def _run_command(command: str, *arguments: str) -> Mapping[str, object]:
    _check_evalai_version()
    from click import Abort

    try:
        return fetch_submission_status(*arguments) if command == "status" else push_image(*arguments)
    except Abort:
        reason = f"the program prompted for input, which version {EVALAI_VERSION} never does"
        raise DriverError("evalai", reason, INSTALL_HINT) from None


if __name__ == "__main__":
    del sys.path[0]  # This directory, whose modules could shadow those that evalai imports.
    try:
        print(REPORT_MARKER + json.dumps(_run_command(*sys.argv[1:])))
    except DriverError as error:
        print(REPORT_MARKER + json.dumps({"error": error.fields}))
        sys.exit(1)
