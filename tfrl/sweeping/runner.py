"""Keeps a cluster busy with a sweep's runs, and records how each ends."""

import collections
import contextlib
import functools
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tfrl.common.errors import UsageError
from tfrl.distributed.cluster import Share, Tasks, share_out
from tfrl.evaluation.compliance import Standing
from tfrl.storage import atomic
from tfrl.storage.csv_logs import EVALUATIONS, read_table
from tfrl.storage.folder import RunFolder
from tfrl.sweeping.sweep import FAILED, FINISHED, PRUNED, STOPPED, Sweep
from tfrl.training.plan import Plan
from tfrl.training.run import train
from tfrl.training.signals import StopSignals

_SECONDS_PER_POLL = 0.3
_SECONDS_TO_CHECKPOINT = 120
_RETRIES = 3  # After the loss of a process or a node; never after an exception.
_BYTES_BESIDE_REPLAY = 1_200_000_000
_STOP_FILE = ".tfrl-stop"  # The sweep's request to checkpoint and end.
_ERROR_FILE = "error.txt"
_OWN_ERROR_FILE = atomic.file_if(lambda content: b", in run_trial\n" in content)
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_FOR_A_LOST_PROCESS_TO_END = 60


class Interrupted(Exception):
    """A signal came, and the runs in progress have been checkpointed."""


class Runner:
    def __init__(
        self,
        sweep: Sweep,
        folder: Path,
        tasks: Tasks,
        parallel: int | None,
        signals: StopSignals,
        say: Callable[[str], None],
    ) -> None:
        self.sweep, self.folder, self.say = sweep, folder, say
        self._tasks, self._parallel, self._signals = tasks, parallel, signals
        self._runs: dict[str, tuple[Plan, int]] = {}
        self._waiting: list[str] = []
        self._losses: collections.Counter[str] = collections.Counter()
        self._cores_in_use: dict[str, int] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._cores_in_use)

    @property
    def has_room(self) -> bool:
        return not self._waiting and self._fits(1)

    def scores(self, name: str) -> list[float]:
        return [row["mean_return"] for row in read_table(self.folder / name / EVALUATIONS)]

    def final_score(self, name: str) -> float | None:
        summary = RunFolder(self.folder / name).summary()
        return summary["mean_return"] if summary else next(reversed(self.scores(name)), None)

    def shortfall(self, name: str) -> float:
        """By how much its delivered policy misses its constraints."""
        records = (RunFolder(self.folder / name).summary() or {}).get("constraints", ())
        return sum(Standing.from_record(one).shortfall for one in records)

    def add(self, name: str, plan: Plan, among: int) -> None:
        """Queues a run, one of `among` that share the cluster, unless it has its result."""
        if self.sweep.outcomes.get(name) not in (FINISHED, PRUNED):
            self.sweep.outcomes.pop(name, None)
            self._runs[name] = plan, among
            self._waiting.append(name)
            self._start_what_fits()

    def prune(self, name: str) -> None:
        self._waiting = [run for run in self._waiting if run != name]
        if name in self._cores_in_use:
            _ask_to_stop(self.folder / name)
        if name not in self.sweep.outcomes:
            self.record(name, PRUNED)

    def record(self, name: str, outcome: str, cause: str = "") -> None:
        self.sweep.outcomes[name] = outcome
        self.sweep.write(self.folder)
        scores = [f"It scores {x:.1f}." for x in [self.final_score(name)] if x is not None]
        self.say(" ".join([f"{name} {outcome}.", *([cause] if cause else scores)]))

    def poll(self) -> None:
        self._collect()
        if self._signals.received:
            for name in self._cores_in_use:
                _ask_to_stop(self.folder / name)
            if self._cores_in_use:
                self.say(f"Waiting for {', '.join(self._cores_in_use)} to checkpoint.")
            deadline = time.monotonic() + _SECONDS_TO_CHECKPOINT
            while self._cores_in_use and time.monotonic() < deadline:
                self._collect()
            raise Interrupted
        self._start_what_fits()

    def finish(self) -> None:
        while self.is_busy:
            self.poll()

    def _collect(self) -> None:
        for name, result in self._tasks.wait(_SECONDS_PER_POLL).items():
            del self._cores_in_use[name]
            _withdraw_stop(self.folder / name)
            if isinstance(result, Exception):
                self._losses[name] += 1
                if self._losses[name] <= _RETRIES and name not in self.sweep.outcomes:
                    self._waiting.insert(0, name)
                    continue
                result = FAILED, f"Its process was lost: {str(result).strip().splitlines()[-1]}"
            if self._signals.received and result[0] != FINISHED:
                continue  # The signal may have reached Ray's processes too.
            if name not in self.sweep.outcomes:
                self.record(name, *result)

    def _fits(self, cores: int) -> bool:
        if self._parallel:
            return len(self._cores_in_use) < self._parallel
        in_use = sum(self._cores_in_use.values())
        return not in_use or in_use + cores <= self._tasks.total("CPU")

    def _start_what_fits(self) -> None:
        while self._waiting and not self._signals.received:
            name = self._waiting[0]
            plan, among = self._runs[name]
            share = self._share(plan, among)
            if not self._fits(share.cores):
                return
            del self._waiting[0]
            logdir = (self.folder / name).absolute()
            logdir.mkdir(parents=True, exist_ok=True)
            _withdraw_stop(logdir)
            settings = plan.settings_to_repeat() | {"threads": share.cores}
            self._tasks.start(name, share, functools.partial(run_trial, settings, logdir))
            self._cores_in_use[name] = share.cores

    def _share(self, plan: Plan, among: int) -> Share:
        threads = plan.config.threads
        gpus = 0 if plan.config.device == "cpu" else self._tasks.total("GPU")
        cores, at_once = self._tasks.total("CPU"), min(among, self._parallel or among)
        if self.sweep.is_given("threads"):
            share = share_out(cores // threads, gpus, at_once, 1)._replace(cores=threads)
        else:
            share = share_out(cores, gpus, at_once, threads)
        return share._replace(memory_bytes=plan.replay_bytes + _BYTES_BESIDE_REPLAY)


def run_trial(settings: dict[str, Any], logdir: Path) -> tuple[str, str]:
    """What a worker process does. Returns the outcome and, for a failure, its cause."""
    if not logdir.is_dir():
        return FAILED, f"Its node cannot see {logdir}. Put --logdir on shared storage."
    atomic.remove(logdir / _ERROR_FILE, _OWN_ERROR_FILE)
    try:
        with StopSignals() as signals, _stopping_when_asked(logdir):
            folder = RunFolder(logdir)
            with folder.claimed(_SECONDS_FOR_A_LOST_PROCESS_TO_END):
                has_begun = folder.holds_a_run()
            result = train({} if has_begun else settings, None, logdir, True, signals)
            return FINISHED if result.is_finished or not signals.received else STOPPED, ""
        return STOPPED, ""
    except Exception as error:
        try:
            atomic.write_file(
                logdir / _ERROR_FILE, traceback.format_exc().encode(), _OWN_ERROR_FILE
            )
        except UsageError:
            return FAILED, str(error)
        return FAILED, f"{error} The traceback is in {logdir / _ERROR_FILE}."


def _ask_to_stop(logdir: Path) -> None:
    (logdir / _STOP_FILE).touch()


def _withdraw_stop(logdir: Path) -> None:
    atomic.remove(logdir / _STOP_FILE, lambda path: [path])


@contextlib.contextmanager
def _stopping_when_asked(logdir: Path) -> Iterator[None]:
    """Turns the request into SIGTERM, which also ends a run whose environment hangs."""
    has_ended = threading.Event()

    def look() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            if (logdir / _STOP_FILE).exists():
                signal.raise_signal(signal.SIGTERM)
                return

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
