"""Encodes H.264 MP4 files that browsers can play."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import imageio_ffmpeg
from PIL import Image, ImageOps

from auxnav.common.atomic_write import open_atomically
from auxnav.common.errors import DependencyError
from auxnav.local_eval.palette import BACKGROUND

FRAMES_PER_SECOND = 10

_ENCODER_OPTIONS = ["-preset", "veryfast", "-crf", "22", "-movflags", "+faststart"]
_MARKER_OPTIONS = ["-metadata", "comment=written by auxnav eval --videos"]  # `legacy_outputs` reads this.
_BOX_FIELD_BYTES = 4  # An MP4 box starts with its size and its type.


def require_ffmpeg() -> None:
    try:
        imageio_ffmpeg.get_ffmpeg_version()
    except (RuntimeError, OSError) as error:
        hint = "Install ffmpeg, or set IMAGEIO_FFMPEG_EXE to its path."
        raise DependencyError("--videos", "no working ffmpeg executable was found", hint) from error


def resize_frame(frame: Image.Image, width_px: int, height_px: int | None) -> Image.Image:
    """Scale `frame` to `width_px`, keeping its aspect ratio. With `height_px`, pad it to that exact size."""
    if height_px:
        return ImageOps.pad(frame, (width_px, height_px), Image.Resampling.LANCZOS, BACKGROUND)
    even_height_px = 2 * round(frame.height * width_px / frame.width / 2)
    return frame.resize((width_px, even_height_px), Image.Resampling.LANCZOS)


def write_mp4(path: Path, frames: Iterator[Image.Image]) -> None:
    """Stream `frames` to the encoder, one at a time. Their width and height must be even."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        encoded_path = Path(temporary_directory, "video.mp4")
        _encode_frames(encoded_path, frames)
        if not _is_complete_mp4(encoded_path):  # imageio-ffmpeg does not report the exit status.
            hint = f"Check the free space in {tempfile.gettempdir()}, and that this ffmpeg has libx264."
            raise DependencyError(path, "ffmpeg could not encode the video", hint)
        with encoded_path.open("rb") as source, open_atomically(path) as target:
            shutil.copyfileobj(source, target)


def _encode_frames(path: Path, frames: Iterator[Image.Image]) -> None:
    first_frame = next(frames)
    encoder = imageio_ffmpeg.write_frames(
        str(path),
        first_frame.size,
        fps=FRAMES_PER_SECOND,
        codec="libx264",
        pix_fmt_out="yuv420p",
        quality=None,
        macro_block_size=2,
        ffmpeg_log_level="quiet",
        output_params=[*_ENCODER_OPTIONS, *_MARKER_OPTIONS],
    )
    with closing(encoder):
        encoder.send(None)
        for frame in chain([first_frame], frames):
            try:
                encoder.send(frame.tobytes())
            except OSError:  # ffmpeg has exited.
                path.unlink(missing_ok=True)
                return


def _is_complete_mp4(path: Path) -> bool:
    """Return whether the second box is `moov`. With `+faststart`, ffmpeg moves it there in its last pass."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first_box_bytes = int.from_bytes(file.read(_BOX_FIELD_BYTES), "big")
        file.seek(first_box_bytes + _BOX_FIELD_BYTES)
        return file.read(_BOX_FIELD_BYTES) == b"moov"
