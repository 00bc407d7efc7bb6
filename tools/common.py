"""What the tools share: training in a process of its own, and printing tables."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def command(name: str, *arguments: object, **flags: Any) -> list[str]:
    """The command line that a user would type."""
    written = [
        f"--{flag}={json.dumps(value) if isinstance(value, dict) else value}"
        for flag, value in flags.items()
    ]
    return [sys.executable, "-m", f"tfrl.{name}", *map(str, arguments), *written]


def train(logdir: Path, **flags: Any) -> None:
    """A run that has begun goes on, and a finished one is kept."""
    run(command("train", "--resume", logdir=logdir, **flags))


def run(arguments: Sequence[str], **environment: str) -> str:
    done = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print("|" + "---|" * len(names))


def joined(values: Iterable[float], style: str = ".0f") -> str:
    return ", ".join(format(value, style) for value in values)
