"""Inspects the files and processes that a command leaves."""

import json
from pathlib import Path

import psutil


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def list_child_pids(pid=None):
    """Return the ids of the running and zombie children of `pid`, by default of this process."""
    return {process.pid for process in psutil.Process(pid).children()}
