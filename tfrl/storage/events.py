"""TensorBoard's event files, written directly so that a resume can cut them at a known byte."""

import hashlib
import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from tfrl.storage import atomic

_PREFIX = "events.out.tfevents."
_OWN_NAME = re.compile(re.escape(_PREFIX) + r"\d+\.tfrl\d{4,}")


def event_files(folder: Path) -> list[Path]:
    """Those that tfrl wrote."""
    return [path for path in folder.glob(f"{_PREFIX}*") if _OWN_NAME.fullmatch(path.name)]


class Events:
    def __init__(self, folder: Path, settings: Mapping[str, Any], keep: Mapping[str, int]) -> None:
        """`keep` has the files' sizes at the checkpoint. Later points would fold a curve back."""
        self._earlier = dict(keep)
        for path in event_files(folder):
            if path.name not in keep:
                atomic.remove(path, lambda path: [path])
            elif path.stat().st_size > keep[path.name]:
                atomic.write_file(path, path.read_bytes()[: keep[path.name]])
        self._path = folder / f"{_PREFIX}{int(time.time())}.tfrl{len(keep):04}"
        self._file = self._path.open("wb")
        self._records = RecordWriter(self._file)
        self._write(file_version="brain.Event:2")
        if not keep:
            plain = {
                name: value if isinstance(value, bool | int | float | str) else json.dumps(value)
                for name, value in settings.items()
            }
            # TensorBoard takes runs with one id for one trial, and a name alone may recur.
            place = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:8]
            summary = hparams.hparams_pb(plain, trial_id=f"{folder.resolve().name}-{place}")
            self._write(summary=Summary.FromString(summary.SerializeToString()))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._write(step=step, summary=Summary(value=points))

    def sync(self) -> dict[str, int]:
        """Returns every file's size."""
        atomic.sync(self._path)
        return self._earlier | {self._path.name: self._file.tell()}

    def close(self) -> None:
        self._file.close()

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._file.flush()
