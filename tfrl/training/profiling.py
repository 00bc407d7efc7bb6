"""Records a short stretch of training for TensorBoard's profile tab."""

import contextlib
from pathlib import Path
from typing import Any

_SKIPPED_CYCLES = 3  # The first calls after warm-up only compile.
_PROFILED_CYCLES = 20


class Profiler:
    def __init__(self, folder: Path | None) -> None:
        """Does nothing without a folder."""
        self._folder = folder
        self._cycles = 0
        self._updates: int | None = None

    def cycle(self, updates: int) -> Any:
        """A context for one pass of the run loop, given the updates so far."""
        if self._folder is None:
            return contextlib.nullcontext()
        from tfrl.backend import tf

        if self._updates not in (None, updates):
            self._cycles += 1
            if self._cycles == _SKIPPED_CYCLES:
                tf.profiler.experimental.start(str(self._folder))
            elif self._cycles == _SKIPPED_CYCLES + _PROFILED_CYCLES:
                self.close()
        self._updates = updates
        return tf.profiler.experimental.Trace("cycle", step_num=self._cycles, _r=1)

    def close(self) -> None:
        if self._folder and self._cycles >= _SKIPPED_CYCLES:
            from tfrl.backend import tf

            tf.profiler.experimental.stop()
        self._folder = None
