"""A progress bar in a terminal or a notebook, and plain lines anywhere else."""

import collections
import statistics
import sys
import time
import warnings
from typing import Any

from tfrl.common.terminal import say
from tfrl.evaluation.verdict import number
from tfrl.training.trainer import Callback, Trainer

_SECONDS_PER_LINE = 30
_RECENT_EPISODES = 20
_BAR = "{percentage:3.0f}%|{bar}| {n_fmt}{postfix}, {rate_noinv_fmt}, {remaining} left"


class ProgressBar(Callback):
    _bar: Any = None

    def on_start(self, trainer: Trainer) -> None:
        start, total = trainer.step, trainer.plan.config.steps
        self._returns: collections.deque[float] = collections.deque(maxlen=_RECENT_EPISODES)
        self._score = ""
        self._total = total
        self._last_step, self._last_line = start, time.monotonic()
        self._bar = new_bar(
            initial=start, total=total, unit=" steps", unit_scale=True, bar_format=_BAR
        )

    def on_step(self, trainer: Trainer) -> None:
        # A time budget may change the steps, and a game's last turns may pass them.
        self._bar.total = self._total = max(trainer.plan.config.steps, trainer.step)
        if trainer.episodes:
            self._returns.extend(trainer.episodes["return"][-_RECENT_EPISODES:].tolist())
        if trainer.evaluation:
            self._score = f"evaluation {number(trainer.evaluation['mean_return'])}"
        if not self._bar.disable:
            if trainer.episodes or trainer.evaluation:
                self._bar.set_postfix_str(", ".join(self._results()), refresh=False)
            self._bar.update(trainer.step - self._bar.n)
        elif trainer.evaluation or time.monotonic() - self._last_line > _SECONDS_PER_LINE:
            self._print_line(trainer.step)

    def on_end(self, trainer: Trainer) -> None:
        if trainer.evaluation:
            self.on_step(trainer)
        self._bar.close()

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        if self._bar is not None:
            self._bar.close()

    def _results(self) -> list[str]:
        recent = f"return {number(statistics.fmean(self._returns))}" if self._returns else ""
        return [text for text in (recent, self._score) if text]

    def _print_line(self, step: int) -> None:
        now = time.monotonic()
        speed = (step - self._last_step) / (now - self._last_line)
        self._last_step, self._last_line = step, now
        left = self._bar.format_interval((self._total - step) / speed if speed else 0)
        parts = f"step {step:,} of {self._total:,}", *self._results(), f"{speed:,.0f} steps/s"
        say(", ".join([*parts, f"{left} left"]))


def _is_in_a_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def new_bar(**options: Any) -> Any:
    """It is disabled outside a terminal or a notebook."""
    with warnings.catch_warnings(action="ignore"):  # Without ipywidgets it draws the bar as text.
        from tqdm.auto import tqdm
    is_shown = sys.stderr.isatty() or _is_in_a_notebook()
    return tqdm(smoothing=0.05, dynamic_ncols=True, disable=not is_shown, **options)
