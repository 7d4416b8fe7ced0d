"""Checks a submission before the upload. EvalAI rejects one only afterwards, and its quotas are small."""

from __future__ import annotations

from collections.abc import Iterator

from auxnav.common.errors import SubmissionError
from auxnav.common.text import format_quantity
from auxnav.submission.cache import require_verified_image
from auxnav.submission.challenges import CHALLENGES, FULL_SPLIT_EPISODE_COUNT
from auxnav.submission.console import format_scores, format_size, print_status
from auxnav.submission.container_engine import BASE_LABEL, Image
from auxnav.submission.evalai_driver import SubmissionStatus
from auxnav.tasks.measures import SCORE_KEYS

_DATE_LENGTH = len("YYYY-MM-DD")


class SubmissionPlan:
    """The constructor raises `SubmissionError` for every known reason why the submission would fail."""

    def __init__(self, image_name: str, phase_slug: str, status: SubmissionStatus, is_public: bool) -> None:
        self.image = Image.from_inspection(image_name, status["image"])
        self._phase_slug = phase_slug
        self._status = status
        self._is_public = is_public
        self._verification = require_verified_image(self.image)
        if self._verification.uses_stub_base:
            reason = "the image has a stub base image, with no simulator to evaluate it"
            raise SubmissionError(image_name, reason, "Build the image without --base, and rehearse it.")
        self._check_phase()
        self._check_team()
        self._check_image()

    def print_summary(self) -> None:
        image = self.image
        status = self._status
        verification = self._verification
        manifest = verification.manifest
        print_status(
            "Image", f"{image.name} ({image.short_id}), {manifest.edition}, {format_size(image.size_bytes)}"
        )
        print_status(
            "Agent", f"checkpoint {manifest.checkpoint_sha256[:12]}, {manifest.trained_steps:,} steps"
        )
        scores = format_scores(verification.scores, manifest.edition)
        episode_text = format_quantity(verification.episode_count, "episode")
        print_status("Rehearsal", f"{scores} on {episode_text}, {verification.dataset_name}")
        if verification.official_scores:
            official_scores = format_scores(verification.official_scores, manifest.edition)
            print_status("", f"{official_scores} under the official evaluator")
        duration = f"{verification.projected_minutes:.1f} minutes for {FULL_SPLIT_EPISODE_COUNT:,} episodes"
        print_status("Time", f"{duration}, at the rehearsal's speed")
        title = status["challenge"].get("title") or f"challenge {status['phase']['challenge']}"
        print_status("Phase", f"{self._phase_slug} of {title}, at {status['host']}")
        visibility = "public" if self._is_public else "private"
        print_status(
            "Entry", f"{visibility}, for the team {status['team']}" if status["team"] else visibility
        )
        if limits := status["limits"]:
            today_count = limits.get("remaining_submissions_today_count")
            print_status(
                "Quota", f"{today_count} left today, {limits.get('remaining_submissions_count')} in all"
            )
        else:
            print_status("Quota", "not reported by the server")
        for warning in self._list_warnings():
            print_status("Warning", warning)

    def _list_warnings(self) -> Iterator[str]:
        official_scores = self._verification.official_scores
        phase = self._status["phase"]
        if not official_scores:
            yield "the official evaluator never ran this image"
        elif not any(official_scores.get(key) for key in SCORE_KEYS):
            yield "the agent scored 0 under the official evaluator, so expect the same"
        if self._verification.manifest.generated_houses_only:
            yield "the agent was trained only on generated houses, so expect a far lower score on real scans"
        if base_image := self.image.labels.get(BASE_LABEL):
            yield f"the base image is {base_image}, and not the official one"
        if phase.get("is_public") is False:
            yield "the phase is private, and accepts only its hosts' submissions"
        if phase.get("leaderboard_public") is False:
            yield "the phase's leaderboard is hidden, so EvalAI sets the visibility itself"

    def _check_phase(self) -> None:
        slug = self._phase_slug
        phase = self._status["phase"]
        for scope, state in (("challenge", self._status["challenge"]), ("phase", phase)):
            if state.get("is_active") is False:
                reason = f"the {scope} is closed"
                if state.get("end_date"):
                    start_date, end_date = (
                        str(state.get(key))[:_DATE_LENGTH] for key in ("start_date", "end_date")
                    )
                    reason += f" (it runs from {start_date} to {end_date})"
                raise SubmissionError(slug, reason, "Choose an open phase, or report the local score.")
            if state.get("is_submission_paused"):
                raise SubmissionError(slug, f"the {scope} has paused submissions", "Push again later.")
        is_forced_public = phase.get("leaderboard_public") is False and phase.get("is_submission_public")
        if is_forced_public and not self._is_public:
            reason = "EvalAI makes every submission to this phase public, even with --private"
            raise SubmissionError(slug, reason, "Add --public if you accept that.")

    def _check_team(self) -> None:
        slug = self._phase_slug
        status = self._status
        if "message" in status["limits"]:  # The quota is exhausted.
            reason = status["limits"]["message"].rstrip("!")
            raise SubmissionError(slug, reason, "Wait, or choose another phase.")
        if not status["is_team_approved"]:
            reason = "the challenge's host has not approved your team"
            raise SubmissionError(slug, reason, "Ask the host for approval, then push again.")
        max_count = status["phase"].get("max_concurrent_submissions_allowed")
        in_progress_count = status["in_progress_count"]
        if max_count is not None and in_progress_count >= max_count:
            submission_text = format_quantity(in_progress_count, "submission")
            reason = f"your team has {submission_text} in progress, and the phase allows {max_count}"
            raise SubmissionError(slug, reason, "Wait until one finishes, then push again.")

    def _check_image(self) -> None:
        image = self.image
        slug = self._phase_slug
        edition_name = self._verification.manifest.edition
        max_bytes = self._status["challenge"].get("max_docker_image_size")
        if max_bytes and image.size_bytes > max_bytes:
            reason = (
                f"the image has {format_size(image.size_bytes)}, and the limit is {format_size(max_bytes)}"
            )
            raise SubmissionError(image.name, reason, "Use a smaller base image.")
        projected_minutes = self._verification.projected_minutes
        limit_minutes = CHALLENGES[edition_name].time_limit_minutes
        if limit_minutes and projected_minutes > limit_minutes:
            reason = (
                f"the agent needs {projected_minutes:.0f} minutes, and the challenge allows {limit_minutes:g}"
            )
            raise SubmissionError(image.name, reason, "Submit a faster agent.")
        for challenge in CHALLENGES.values():
            if (
                challenge.evalai_id == self._status["phase"]["challenge"]
                and challenge.edition != edition_name
            ):
                reason = f"the image is for {edition_name}, and {slug} belongs to {challenge.edition}"
                raise SubmissionError(image.name, reason, f"Choose a phase of {edition_name}.")
        if slug.startswith(("habitat20-objectnav-", "habitat21-objectnav-")):  # They share PointNav's ids.
            reason = f"the image is for {edition_name}, and {slug} is an ObjectNav phase"
            raise SubmissionError(image.name, reason, f"Choose {slug.replace('-objectnav-', '-pointnav-')}.")
        if slug.startswith("habitat19-rgb-") and "depth" in self._verification.observation_keys:
            reason = "the agent needs depth, which the RGB track does not provide"
            raise SubmissionError(image.name, reason, f"Choose {slug.replace('-rgb-', '-rgbd-')}.")
