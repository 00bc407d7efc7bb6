"""What the tools share: training in a process of its own, and printing tables."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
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


def mean_return(
    make: Callable[[], Any], act: Callable[[list[Any]], Any], episodes: int, first_seed: int = 10**6
) -> float:
    """On episodes that are the same for every policy. `act` takes a list of observations."""
    envs, total = [make() for _ in range(min(episodes, 100))], 0.0
    for done in range(0, episodes, len(envs)):
        seeds = range(first_seed + done, first_seed + episodes)
        playing = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=False)}
        while playing:
            for env, action in zip(list(playing), act(list(playing.values())), strict=True):
                playing[env], reward, terminated, truncated, _ = env.step(action)
                total += float(reward)
                if terminated or truncated:
                    del playing[env]
    return total / episodes


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print("|" + "---|" * len(names))


def joined(values: Iterable[float], style: str = ".0f") -> str:
    return ", ".join(format(value, style) for value in values)
