"""Reads the line-based formats: OBJ and MTL."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

MAX_TEXT_BYTES = 512 << 20  # parsing takes about 15 times a file's size in memory


def read_statements(path: Path) -> str:
    """Return the text with a newline before each statement, and without comments or continuation lines."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path.name} is larger than {MAX_TEXT_BYTES >> 20} MiB")
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16") if is_utf16 else content.decode("utf-8-sig", "surrogateescape")
    text = "\n" + text.replace("\r\n", "\n").replace("\r", "\n").replace("\t", " ")
    # A name may contain `#`, so a comment follows whitespace.
    text = re.sub(r"#(?<=\s#).*", "", text).replace("\\\n", " ")
    return re.sub(r"\n\s+", "\n", text)
