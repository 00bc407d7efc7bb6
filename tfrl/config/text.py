"""Turns the bytes of a file that a person has saved into text."""

import re
import warnings
from pathlib import Path

# cp1256 has a letter for every byte, so that a comment in any code page does no harm.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1256"]
# Zeros are the upper bytes of UTF-16 or UTF-32 that has no mark, or what a power cut left.
_INVISIBLE = re.compile("[\0\x1a\ufeff\u200b]")


def decode(data: bytes, source: Path) -> tuple[str, str]:
    """The text, and its encoding."""
    import charset_normalizer

    # With no sample to score, the mark or else the first encoding that fits wins. Scores take
    # short UTF-8 files for something else.
    match = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )[0]
    if not match.encoding.startswith("utf"):
        warnings.warn(
            f"{source} is not UTF-8, and is read as {match.encoding}. If it has letters other "
            "than Western European ones, save it as UTF-8.",
            stacklevel=1,
        )
    return visible(str(match)), match.encoding


def visible(text: str) -> str:
    return _INVISIBLE.sub("", text)
