"""TensorBoard's event files, written directly so that a resume can cut them at a known byte."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from tfrl.runs import atomic

_PREFIX = "events.out.tfevents."


class Events:
    def __init__(self, folder: Path, settings: Mapping[str, Any], keep: Mapping[str, int]) -> None:
        """`keep` gives the earlier files' sizes at the checkpoint; what came later would fold."""
        self._earlier = {}
        for path in [path for path in folder.iterdir() if path.name.startswith(_PREFIX)]:
            if path.name in keep:
                os.truncate(path, min(keep[path.name], path.stat().st_size))
                self._earlier[path.name] = keep[path.name]
            elif ".tfrl" in path.name:
                path.unlink()
        self._path = folder / f"{_PREFIX}{int(time.time())}.tfrl{len(keep):04}"
        self._file = self._path.open("wb")
        self._records = RecordWriter(self._file)
        self._write(file_version="brain.Event:2")
        if not keep:
            plain = {
                name: value if isinstance(value, bool | int | float | str) else json.dumps(value)
                for name, value in settings.items()
            }
            summary = hparams.hparams_pb(plain, trial_id=folder.resolve().name)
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
