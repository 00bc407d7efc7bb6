"""Writes played episodes as a CSV file that `dataset` reads."""

import collections
import csv
import io
from pathlib import Path

import numpy as np

from tfrl.common.errors import RunError, UsageError
from tfrl.datasets import columns
from tfrl.envs.steps import Move
from tfrl.spaces.interface import Interface
from tfrl.storage import atomic

MOST_COLUMNS = 10_000
_FIRST, _LAST = ["episode", "step"], ["reward", "terminated", "truncated"]


class Recording:
    """Nothing is written until `save`."""

    def __init__(self, path: Path, interface: Interface) -> None:
        self._path, self._interface = path, interface
        names = columns.recorded_names(interface)
        self._header = [
            *_FIRST,
            *names["observation"],
            *names["action_mask"],
            *names["action"],
            *_LAST,
        ]
        if len(self._header) > MOST_COLUMNS:
            raise UsageError(
                f"A step has {len(self._header):,} numbers, and a CSV file may have "
                f"{MOST_COLUMNS:,} columns. For pictures, collect a Minari dataset."
            )
        if path.exists():
            raise UsageError(f"{path} exists. Record to a new file, or remove it first.")
        self._episodes: dict[int, io.StringIO] = {}
        self._steps: collections.Counter[int] = collections.Counter()

    def add(self, move: Move) -> None:
        episode, observation, action, _, reward, terminated, is_last, _ = move
        numbers = [np.ravel(values) for values in observation.values()]
        numbers = [values.astype(int) if values.dtype == bool else values for values in numbers]
        taken = columns.flat(self._interface.actions.space, action).tolist()
        cells = [episode, self._steps[episode], *(x for values in numbers for x in values)]
        cells += [int(x) if x.is_integer() else x for x in taken]
        cells += [reward, int(terminated), int(is_last and not terminated)]
        self._steps[episode] += 1
        text = self._episodes.setdefault(episode, io.StringIO())
        csv.writer(text, lineterminator="\n").writerow(cells)

    def save(self) -> None:
        texts = (text.getvalue().encode() for _, text in sorted(self._episodes.items()))
        try:
            content = b"".join([",".join(self._header).encode(), b"\n", *texts])
            atomic.write_file(self._path, content, lambda path: [])
        except OSError as error:
            raise RunError(f"Cannot write {self._path}: {error.strerror}.") from None
