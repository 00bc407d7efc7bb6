"""Records a short stretch of training for TensorBoard's profile tab."""

import contextlib
from pathlib import Path

from tfrl.training.trainer import Callback, Trainer

_SKIPPED_CYCLES = 3  # The first calls after warm-up only compile.
_PROFILED_CYCLES = 20


class Profiler(Callback):
    def __init__(self, folder: Path) -> None:
        self._folder, self._cycles, self._updates = folder, 0, 0
        self._profile, self._trace = contextlib.ExitStack(), contextlib.ExitStack()

    def on_start(self, trainer: Trainer) -> None:
        self._updates = trainer.agent.gradient_steps

    def on_step(self, trainer: Trainer) -> None:
        from tfrl.backend import tf

        self._trace.close()
        if self._updates != trainer.agent.gradient_steps:
            self._updates, self._cycles = trainer.agent.gradient_steps, self._cycles + 1
            if self._cycles == _SKIPPED_CYCLES:
                self._profile.enter_context(tf.profiler.experimental.Profile(str(self._folder)))
            elif self._cycles == _SKIPPED_CYCLES + _PROFILED_CYCLES:
                self._profile.close()
        trace = tf.profiler.experimental.Trace("cycle", step_num=self._cycles, _r=1)
        self._trace.enter_context(trace)

    def on_stop(self, trainer: Trainer) -> None:
        self._trace.close()
        self._profile.close()

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        self.on_stop(trainer)
