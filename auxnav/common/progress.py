"""A transient progress bar on stderr."""

from __future__ import annotations

from collections.abc import Iterable

from rich.console import Console
from rich.progress import track


def track_progress[Item](items: Iterable[Item], description: str, item_count: int) -> Iterable[Item]:
    """Yield `items`, and display a progress bar if stderr is a terminal.

    In a notebook, rich would warn at each refresh unless ipywidgets is installed.
    """
    console = Console(stderr=True)
    is_visible = item_count > 0 and console.is_terminal
    return track(items, description, item_count, console=console, transient=True, disable=not is_visible)
