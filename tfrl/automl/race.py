"""Runs the rounds of a race, and makes the winner's run the race's folder."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrl.automl import candidates
from tfrl.automl.candidates import Candidate, Field
from tfrl.automl.lanes import Lanes
from tfrl.automl.laps import Lap, Outcome
from tfrl.common import clock
from tfrl.common.errors import RunError, UsageError, check_format
from tfrl.common.seeding import derive_seed
from tfrl.common.terminal import say, silence
from tfrl.config.files import FORMAT_VERSION
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.verdict import number
from tfrl.storage import atomic, checkpoints
from tfrl.storage.folder import RunFolder, folder_name, run_files
from tfrl.training.callbacks.progress_bar import new_bar
from tfrl.training.config import applicable
from tfrl.training.plan import Plan
from tfrl.training.run import Result
from tfrl.training.signals import StopSignals

CANDIDATES, IMITATED = "candidates", "imitated"
_RECORD, _PAUSE = ".tfrl-race.json", ".tfrl-pause"
_SECONDS_PER_POLL, _SECONDS_TO_PAUSE, _SECONDS_TO_CONCLUDE = 0.1, 15.0, 0.5
_FOR_SCORING, _FOR_THE_LAST_SCORING = 0.008, 0.02  # Shares of a candidate's budget.
_LATENESS, _LAST_LATENESS = 0.1, 0.04  # Shares of the budget, after which nobody is waited for.
_AFTER_STARTING_AGAIN = 0.92  # Of a later round's time.
_BAR = "{percentage:3.0f}%|{bar}| {elapsed}{postfix}, {remaining} left"
_OF_THE_NETWORK = ("hidden_sizes", "activation")


@dataclasses.dataclass
class State:
    """As it was after the latest whole round, which is where a resume goes on."""

    field: Field
    seconds: float
    shared: dict[str, Any]  # Settings that all get, unless the user has set them.
    entrants: list[str]
    rounds_done: int = 0

    @classmethod
    def read(cls, folder: Path) -> "State":
        try:
            stored = json.loads((folder / _RECORD).read_bytes())
            check_format(f"The race in {folder}", stored.pop("format_version"), FORMAT_VERSION)
            field = stored.pop("field")
            field["candidates"] = [Candidate(**one) for one in field["candidates"]]
            return cls(Field(**field), **stored)
        except UsageError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"The race in {folder} cannot go on: its {_RECORD} is damaged ({error!r}). Each "
                f"folder in {folder / CANDIDATES} is a run that can be resumed by itself."
            ) from None

    def write(self, folder: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        atomic.write_file(folder / _RECORD, json.dumps(stored).encode())

    @property
    def share_done(self) -> float:
        return [0.0, *self.field.ends][self.rounds_done]


class Race:
    def __init__(
        self,
        plan: Plan,
        given: dict[str, Any],
        defaults: dict[str, Any],
        state: State,
        folder: RunFolder,
        signals: StopSignals,
        times: tuple[float, float],
        progress: bool,
    ) -> None:
        """`plan` is that of plain `auto`. `times` are when the call began, and when it must end."""
        self._plan, self._given, self._defaults = plan, given, defaults
        self._state, self._field, self._folder, self._signals = state, state.field, folder, signals
        self._began, self._end = times[0], times[1] - _SECONDS_TO_CONCLUDE
        self._share_before, self._say = state.share_done, say if progress else silence
        self._results: dict[str, Outcome] = {}  # Of those whose runs have ended.
        self._errors: list[Exception] = []
        self._bar = new_bar(total=times[1] - times[0], bar_format=_BAR) if progress else None

    def run(self, lanes: Lanes) -> Result | None:
        """None if a signal has paused it."""
        state, by_name = self._state, {one.name: one for one in self._field.candidates}
        entrants = [by_name[name] for name in state.entrants]
        with contextlib.closing(lanes), self._showing():
            _remove(self._folder.path / _PAUSE)
            while True:
                self._run_round(lanes, [x for x in entrants if x.name not in self._results])
                if self._signals.received:
                    return None
                self._announce(entrants)
                if state.rounds_done + 1 == len(self._field.ends) or self._is_called_off:
                    break
                state.rounds_done += 1
                entrants = self._next_entrants(entrants)
                state.entrants = [one.name for one in entrants]
                state.write(self._folder.path)
            state.rounds_done = len(self._field.ends) - 1
            while not self._results and not self._signals.received:  # Every finalist has failed.
                self._run_round(lanes, self._still_standing()[:1])
        return self._conclude() if self._results else None

    def tick(self) -> None:
        if self._bar is not None:
            self._bar.update(min(clock.now() - self._began, self._bar.total) - self._bar.n)

    @property
    def _is_called_off(self) -> bool:
        summaries = (one.result.summary for one in self._results.values() if one.result)
        return any(one["stop_reason"] != "steps" for one in summaries)

    def _still_standing(self) -> list[Candidate]:
        if standing := candidates.ranked(self._field.candidates):
            return standing
        raise next(iter(self._errors), RunError("Every candidate has failed. Start a new run."))

    def _next_entrants(self, latest: list[Candidate]) -> list[Candidate]:
        field, is_last = self._field, self._state.rounds_done + 1 == len(self._field.ends)
        self._still_standing()
        entrants = field.next_round(latest, is_last)
        for teacher in field.to_polish(latest) if is_last else ():
            weights = RunFolder(self._path(teacher)).checkpoints.newest_weights()
            path = self._path(teacher, IMITATED)
            checkpoints.write(path, {name: weights[name] for name in ("plan", "agent")})
            entrants.append(candidates.polishing(teacher, str(path)))
            field.candidates.append(entrants[-1])
        return entrants

    def _run_round(self, lanes: Lanes, entrants: list[Candidate]) -> None:
        """Entrants that share a lane share its time."""
        count, began, end = self._field.lanes, clock.now(), self._end_of(self._state.rounds_done)
        is_last = self._state.rounds_done + 1 == len(self._field.ends)
        turns = [(i // count + 1) / len(entrants[i % count :: count]) for i in range(len(entrants))]
        waiting = [
            (x, began + t * max(0, end - began)) for x, t in zip(entrants, turns, strict=True)
        ]
        running: dict[str, tuple[Candidate, float]] = {}
        give_up_at = end + (_LAST_LATENESS if is_last else _LATENESS) * (self._end - self._began)
        has_a_score = False
        while waiting or running:
            if self._signals.received or self._is_called_off:
                if not (self._folder.path / _PAUSE).exists():
                    (self._folder.path / _PAUSE).touch()
                    give_up_at, has_a_score = clock.now() + _SECONDS_TO_PAUSE, True
                waiting = []
            while waiting and len(running) < count:
                one, until = waiting.pop(0)
                running[one.name] = one, clock.now()
                lanes.start(one.name, self._lap(one, until, is_last))
            for name, outcome in lanes.wait(_SECONDS_PER_POLL).items():
                self._take_in(*running.pop(name), outcome)
                has_a_score |= outcome.error is None
            if has_a_score and clock.now() > give_up_at:
                for name in list(running):
                    lanes.abandon(name)
                    self._take_in(*running.pop(name), Outcome(error=RunError("It ran over time.")))
                waiting = []
            self.tick()

    def _end_of(self, round_: int) -> float:
        share = (self._field.ends[round_] - self._share_before) / (1 - self._share_before)
        return self._began + share * (self._end - self._began)

    def _lap(self, one: Candidate, until: float, is_last: bool) -> Lap:
        share, settings = self._field.lanes / self._field.width, self._state.shared | self._given
        share = 1 if len(self._field.candidates) == 1 else share
        if one.is_search:  # These were meant for a network that learns by gradients.
            settings = {name: x for name, x in settings.items() if name not in _OF_THE_NETWORK}
        seconds = share * self._state.seconds
        later = _AFTER_STARTING_AGAIN * share * (self._end - self._end_of(self._state.rounds_done))
        sources = (x.source for x in (self._plan.factory, self._plan.eval_factory) if x)
        return Lap(
            applicable(one.settings["agent"], settings) | one.settings,
            self._defaults,
            [source for source in sources if hasattr(source, "entry_point")],
            self._path(one),
            self._folder.path.absolute() / _PAUSE,
            Stream(derive_seed(self._plan.config.seed, "race"), False),
            seconds,
            until,
            0.0 if is_last else later,
            seconds * (_FOR_THE_LAST_SCORING if is_last else _FOR_SCORING),
        )

    def _take_in(self, one: Candidate, began: float, outcome: Outcome) -> None:
        one.seconds += clock.now() - began
        one.other_steps += outcome.other_steps
        if outcome.steps:
            one.steps, one.simulator_steps = outcome.steps, outcome.simulator_steps
        if outcome.returns:
            one.returns, one.shortfall = list(outcome.returns), outcome.shortfall
        if outcome.error and not self._signals.received:
            one.error = str(outcome.error)
            self._errors.append(outcome.error)
            if len(self._field.candidates) > 1:
                self._say(f"{one.name} is out of the race: {one.error}")
        elif outcome.result and outcome.returns:
            self._results[one.name] = outcome

    def _announce(self, entrants: list[Candidate]) -> None:
        if not (order := candidates.ranked(entrants)):
            return
        rows = candidates.leaderboard(order[0], order)
        scores = [f"{row['name']} {number(row['mean_return'])}" for row in rows]
        if self._bar is not None and not self._bar.disable:
            self._bar.set_postfix_str(f"{scores[0]} leads", refresh=False)
        elif (done := self._state.rounds_done + 1) < len(self._field.ends):
            self._say(f"After round {done} of {len(self._field.ends)}: {', '.join(scores)}")

    def _conclude(self) -> Result:
        """The winner is chosen on the race's episodes, whatever the verdicts' tests have shown."""
        everyone, path = self._field.candidates, self._folder.path
        winner = candidates.ranked([one for one in everyone if one.name in self._results])[0]
        outcome = self._results[winner.name]
        assert outcome.result
        steps = self._plan.traits.steps + sum(x.simulator_steps + x.other_steps for x in everyone)
        board = candidates.leaderboard(winner, everyone)
        summary = outcome.result.summary | {"simulator_steps": steps, "leaderboard": board}
        summary = self._folder.become(RunFolder(self._path(winner)), summary)
        for one in everyone:
            atomic.remove(self._path(one), run_files)
            if str(self._path(one, IMITATED)) != outcome.result.config.init_from:
                atomic.remove(self._path(one, IMITATED), checkpoints.own_files)
        for name in (_RECORD, _PAUSE):
            _remove(path / name)
        for name in (CANDIDATES, IMITATED):
            atomic.remove_empty_folders(path / name, up_to=path / name)
        for message in dict.fromkeys(outcome.warnings):
            warnings.warn(message, stacklevel=1)
        return Result(path, outcome.result.config, summary)

    def _path(self, one: Candidate, kind: str = CANDIDATES) -> Path:
        return self._folder.path.absolute() / kind / folder_name(one.name)

    @contextlib.contextmanager
    def _showing(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._bar is not None:
                self._bar.close()


def _remove(path: Path) -> None:
    atomic.remove(path, lambda path: [path])
