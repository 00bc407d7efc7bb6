"""A run's folder: claiming it for one writer, and finding things in it."""

import contextlib
import itertools
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tfrl.config.files import Layer, config_text, read_config
from tfrl.config.settings import Config
from tfrl.errors import UsageError
from tfrl.runs import atomic, checkpoints

CONFIG, CHECKPOINTS, EXPORT, BEST = "config.yaml", "checkpoints", "export", "best"
_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = checkpoints.Checkpoints(path / CHECKPOINTS)
        self._lock = filelock.FileLock(path / _LOCK, timeout=0, thread_local=False)

    @classmethod
    def new(cls, *words: str) -> "RunFolder":
        name = folder_name(*words, time.strftime("%Y%m%d-%H%M%S"))
        for attempt in itertools.count(1):
            path = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
            try:
                path.mkdir(parents=True)
                break
            except FileExistsError:
                continue
            except OSError as error:
                raise _unwritable(path, error) from None
        return cls(path)

    def stored_config(self) -> Layer | None:
        return read_config(self.path / CONFIG) if (self.path / CONFIG).is_file() else None

    def refuse_unless_free(self) -> None:
        if (self.path / CONFIG).exists():
            raise UsageError(
                f"{self.path} already holds a run. Add --resume to continue it, or choose "
                "another --logdir."
            )
        taken = (CHECKPOINTS, EXPORT, BEST, "episodes.csv", "evaluations.csv")
        if in_the_way := [name for name in taken if (self.path / name).exists()]:
            raise UsageError(
                f"{self.path} holds {in_the_way[0]}, which a run would overwrite. Choose another "
                "--logdir."
            )

    @contextlib.contextmanager
    def claimed(self, seconds_to_wait: float = 0) -> Iterator["RunFolder"]:
        """The system releases the lock when its process ends, however that happens."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(seconds_to_wait)
        except filelock.Timeout:
            raise UsageError(
                f"Another process is writing {self.path}. Wait for it, or choose another --logdir."
            ) from None
        except OSError as error:
            raise _unwritable(self.path, error) from None
        try:
            for name in ("", CHECKPOINTS, EXPORT, BEST):
                atomic.remove_unfinished(self.path / name)
            yield self
        finally:
            self._lock.release()

    def write_config(self, config: Config) -> None:
        atomic.write_file(self.path / CONFIG, config_text(config).encode())


def folder_name(*words: str) -> str:
    return "-".join(re.sub(r"[^\w.-]+", "_", word).strip("_") for word in words)


def read_weights(path: Path) -> dict[str, Any]:
    """The state, without replay, of a run's newest checkpoint, one checkpoint or a saved agent."""
    if (path / checkpoints.STATE_FILE).is_file():
        return checkpoints.read(path, skipping=("replay",))
    folder = path / CHECKPOINTS if (path / CHECKPOINTS).is_dir() else path
    newest = checkpoints.Checkpoints(folder).load_newest(skipping=("replay",))
    if newest is None:
        raise UsageError(f"{path} holds no checkpoint. Give a run's folder or a saved agent.")
    return newest[1]


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write to {path}: {error.strerror}. Choose another --logdir.")
