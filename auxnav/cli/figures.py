"""The options that select figures and videos."""

from __future__ import annotations

import re
from enum import StrEnum

from auxnav.api.arguments import convert_video_size


class FigureFormat(StrEnum):
    pdf = "pdf"
    svg = "svg"


def parse_video_size(text: str) -> tuple[int, int | None]:
    """Return the width and the height of `WIDTHxHEIGHT`. The height of a bare `WIDTH` is None."""
    is_numeric = re.fullmatch(r"\d{1,9}(x\d{1,9})?", text)
    return convert_video_size("--video-size", list(map(int, text.split("x"))) if is_numeric else text)
