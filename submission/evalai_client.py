"""Runs `evalai_driver.py` in the interpreter of the `evalai` program, which pins old dependencies."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, cast

from auxnav.common.errors import DependencyError, SubmissionError
from auxnav.submission import evalai_driver
from auxnav.submission.container_engine import Image

# pip writes the second form if the path is long or has a space.
_SHEBANG_PATTERN = re.compile(r"""#!(/\S*python[\d.]*)\s|#!/bin/sh\n'''exec' ["']?(/.*?python[\d.]*)["' ]""")
_MAX_SHEBANG_LENGTH = 1024
_MAX_QUOTED_LINE_LENGTH = 300
_ERASE_LINE_END = "\x1b[K"


def find_evalai_python(program: str) -> str:
    """Return the interpreter that runs the script `program`."""
    script_path = shutil.which(program)
    if not script_path:
        raise DependencyError(program, "no such program", evalai_driver.INSTALL_HINT)
    with open(script_path, errors="replace") as script:
        shebang = _SHEBANG_PATTERN.match(script.read(_MAX_SHEBANG_LENGTH))
    python = Path(shebang[1] or shebang[2]) if shebang else Path(script_path).resolve().with_name("python")
    if not python.exists():
        hint = "Pass the script that pip installed to --evalai."
        raise DependencyError(script_path, f"the script's interpreter {python} does not exist", hint)
    return str(python)


class EvalAiClient:
    def __init__(self, python: str, engine_address: str) -> None:
        # -E ignores this process's PYTHONPATH.
        self._command = [python, "-E", "-u", evalai_driver.__file__]
        # boto3 would query the instance metadata service for credentials that it never uses.
        self._environment = {**os.environ, "DOCKER_HOST": engine_address, "AWS_EC2_METADATA_DISABLED": "true"}

    def fetch_submission_status(self, image_name: str, phase_slug: str) -> evalai_driver.SubmissionStatus:
        report, output_lines = self._run_driver("status", image_name, phase_slug)
        if report is None:
            reason = f"the status query failed: {_find_error_line(output_lines)}"
            raise DependencyError("evalai", reason, "Nothing was uploaded.")
        return cast(evalai_driver.SubmissionStatus, report)

    def push_image(self, image: Image, phase_slug: str, is_public: bool) -> int:
        """Return the submission's id, from evalai's output. evalai exits with 0 even without one."""
        visibility_flag = "--public" if is_public else "--private"
        _, output_lines = self._run_driver("push", image.name, phase_slug, image.id, visibility_flag)
        if match := re.search(r"`evalai submission (\d+)`", "\n".join(output_lines)):
            return int(match[1])
        reason = f"evalai returned no submission id: {_find_error_line(output_lines)}"
        raise SubmissionError(
            image.name, reason, "Check the challenge's My Submissions tab before you push again."
        )

    def _run_driver(self, *arguments: str) -> tuple[dict[str, Any] | None, list[str]]:
        """Return the driver's report, if any, and its other output lines. Raise the error that it reports."""
        report = None
        output_lines = []
        with subprocess.Popen(
            [*self._command, *arguments],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            for line in filter(None, map(str.strip, process.stdout or ())):
                if line.startswith(evalai_driver.REPORT_MARKER):
                    report = json.loads(line.removeprefix(evalai_driver.REPORT_MARKER))
                else:
                    output_lines.append(line)
                    _print_progress(line)
        if report and "error" in report:
            raise SubmissionError(**report["error"])
        return report, output_lines


def _print_progress(line: str) -> None:
    """Print a line for each finished layer. On a terminal, the progress updates overwrite one another."""
    is_terminal = sys.stdout.isatty()
    if re.match(r"\w+: Pushing ", line):
        if is_terminal:
            print(line[: shutil.get_terminal_size().columns - 1], end=_ERASE_LINE_END + "\r", flush=True)
    elif line.startswith("status: "):
        print(line.removeprefix("status: ") + (_ERASE_LINE_END if is_terminal else ""), flush=True)


def _find_error_line(output_lines: list[str]) -> str:
    error_lines = [line.removeprefix("Error: ") for line in output_lines if line.startswith("Error: ")]
    return (error_lines or output_lines or ["no output"])[-1][:_MAX_QUOTED_LINE_LENGTH]
