"""Tells the user something."""

import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Callable

from tqdm import tqdm

Say = Callable[[str], None]


def say(text: str) -> None:
    """Writes to stderr, above the bar if there is one."""
    with contextlib.suppress(OSError):  # A closed pipe or terminal must not end the run.
        tqdm.write(text, file=sys.stderr)


def silence(text: str) -> None:
    """Stands in for `say`."""


def command_line(*words: object) -> str:
    """A line that a shell reads back as exactly these words."""
    texts = [str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
