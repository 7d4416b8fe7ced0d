"""Runs the agent in an image, started as its challenge starts it, over the stdio protocol."""

from __future__ import annotations

import json
import math
from pathlib import Path

from auxnav.common.atomic_write import write_atomically
from auxnav.common.errors import InputError
from auxnav.configs.edition import load_edition
from auxnav.submission.challenges import CHALLENGES
from auxnav.submission.container import Container
from auxnav.submission.container_engine import EDITION_LABEL, ContainerEngine, Image
from auxnav.submission.runtime import stdio_protocol
from auxnav.submission.runtime_runner import ImageError, RuntimeRunner
from auxnav.submission.schemas import Handshake, StepReply
from auxnav.tasks.environment import Observations

DEFAULT_STEP_TIMEOUT_SECONDS = 60
_START_TIMEOUT_SECONDS = 120
_DEBUG_LOG_LINE_COUNT = 60


class ContainerRunner(RuntimeRunner):
    """Starts the container and reads its handshake. `close` ends it, and writes its output to `log_path`.

    Attributes:
        step_durations_seconds: The time of each `act` call, measured inside the container.
        budget_seconds: The total of those times above which `act` raises `ImageError`.
    """

    def __init__(
        self,
        engine: ContainerEngine,
        image: Image,
        timeout_seconds: float = DEFAULT_STEP_TIMEOUT_SECONDS,
        log_path: Path | None = None,
    ) -> None:
        self.image = image
        self.challenge = CHALLENGES[image.labels[EDITION_LABEL]]
        edition = load_edition(self.challenge.edition)
        self.step_durations_seconds: list[float] = []
        self.total_seconds = 0.0
        self.budget_seconds = math.inf
        self.max_step_seconds = 0.0
        self.slowest_step_description = ""
        self._timeout_seconds = timeout_seconds
        self._log_path = log_path
        flags = [f"--env={stdio_protocol.ENABLE_VARIABLE}=1"]
        self._container = Container(engine, image, flags, self.challenge.build_run_arguments())
        reply = self._receive_reply("during startup", max(timeout_seconds, _START_TIMEOUT_SECONDS))
        try:
            self.handshake = Handshake.parse_stored_content(json.loads(reply), image.name, ImageError)
        except InputError:
            self.close()
            raise
        super().__init__(image.name, edition, self.handshake.observation_keys)

    @property
    def ms_per_step(self) -> float:
        return 1000 * self.total_seconds / len(self.step_durations_seconds)

    def close(self) -> None:
        self._stop_container()

    def request_action(
        self, observations: Observations, is_first_step: bool, step_description: str
    ) -> object:
        self._container.send_request(stdio_protocol.encode_request(observations, is_first_step))
        reply = StepReply.model_validate_json(self._receive_reply(step_description, self._timeout_seconds))
        if reply.error is not None:
            self._stop_container()
            raise self._build_error(f"{step_description}, the agent raised {reply.error}")
        self._record_duration(reply.duration_seconds, step_description)
        return reply.action

    def _record_duration(self, duration_seconds: float, step_description: str) -> None:
        self.step_durations_seconds.append(duration_seconds)
        self.total_seconds += duration_seconds
        if duration_seconds >= self.max_step_seconds:
            self.max_step_seconds = duration_seconds
            self.slowest_step_description = step_description
        if self.total_seconds > self.budget_seconds:
            reason = (
                f"{step_description}, the agent was too slow: at {self.ms_per_step:.1f} ms a step, "
                f"it exceeded the {self.budget_seconds:.3g} s allowed for these episodes"
            )
            raise ImageError(
                self.image.name, reason, "Rehearse on an idle machine, or train a smaller agent."
            )

    def _receive_reply(self, step_description: str, timeout_seconds: float) -> bytes:
        try:
            reply = self._container.receive_reply(timeout_seconds)
        except TimeoutError:
            self._stop_container(graceful=False)
            reason = f"{step_description}, the agent timed out: no reply in {timeout_seconds:g} s"
            raise self._build_error(reason)  # noqa: B904 (the container's log is the cause)
        if reply is None:
            exit_status = self._stop_container()
            raise self._build_error(
                f"{step_description}, the container exited with status {exit_status}, "
                f"after: {self._container.last_log_line}"
            )
        return reply

    def _stop_container(self, graceful: bool = True) -> int:
        exit_status = self._container.close(graceful)
        if self._log_path:
            write_atomically(self._log_path, self._container.format_log().encode())
        return exit_status

    def _build_error(self, reason: str) -> ImageError:
        hint = f"The log is in {self._log_path}." if self._log_path else "--debug shows the container's log."
        error = ImageError(self.image.name, reason, hint)
        log_tail = self._container.log_lines[-_DEBUG_LOG_LINE_COUNT:]
        error.__cause__ = RuntimeError("\n".join(["the container printed:", *log_tail]))
        return error
