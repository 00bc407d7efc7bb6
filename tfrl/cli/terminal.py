"""Text for a shell."""

import os
import shlex
import subprocess


def command_line(*words: object) -> str:
    """A line that a shell reads back as exactly these words."""
    texts = [str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
