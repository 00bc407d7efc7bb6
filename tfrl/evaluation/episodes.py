"""Scores a frozen policy on environments of its own."""

import contextlib
import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.common import arrays, importing
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import derive_seed, generator
from tfrl.envs.probe import LONGEST_EPISODE, ProbedEnv
from tfrl.envs.validation import CheckedEnv, EnvFault, Outcome
from tfrl.evaluation.environments import MOST_AT_ONCE, open_evaluation_envs, random_action
from tfrl.evaluation.scores import Evaluation
from tfrl.spaces.actions import from_outputs, of_chosen
from tfrl.spaces.interface import NEXT_STATE, STATE, Interface

# "random", or a function from an observation to an action.
Baseline = str | Callable[[Any], Any]
VALIDATION, TEST = "periodic evaluation", "test"  # These names seed the streams.
_UNCERTAINTY = ("q_std", "noise_std", "novelty")


@dataclasses.dataclass(frozen=True)
class EvaluationProtocol:
    """How a policy is scored. An export records it, so that `evaluate` does as training did."""

    epsilon: float = 0.0
    max_episode_steps: int | None = None
    info_keys: Sequence[str] = ()


class Move(NamedTuple):
    episode: int
    observation: Arrays
    action: Any  # The environment's.
    outcome: Outcome
    is_last: bool
    chosen: Arrays  # The value and the spreads of the policy's action, where it has them.


OnStep = Callable[[Move], None]


class Predictor(NamedTuple):
    """A policy as its export's inputs and outputs."""

    interface: Interface
    predict: Callable[[Arrays], Arrays]


@dataclasses.dataclass
class _Episode:
    index: int
    env: CheckedEnv
    rng: np.random.Generator
    totals: dict[str, float] = dataclasses.field(default_factory=dict)
    record: dict[str, float] = dataclasses.field(default_factory=dict)  # Once it is over.
    is_capped: bool = False
    chosen: Arrays = dataclasses.field(default_factory=dict)
    state: np.ndarray | None = None  # The policy's.


Decide = Callable[[list[_Episode]], list[Any]]  # Gives each episode's next action.


class Evaluator:
    """Episode i always has the same seed, and every episode that starts is played to its end.

    So a score depends neither on how many run at once nor on which ones finish first.
    """

    def __init__(
        self,
        probed: ProbedEnv,
        protocol: EvaluationProtocol,
        on_frame: Callable[[np.ndarray, float], None] | None = None,
    ) -> None:
        """`on_frame` receives each rendered frame and the frame rate, an episode at a time."""
        self._interface, self.protocol, self._on_frame = probed.interface, protocol, on_frame
        self._on_step: OnStep | None = None
        self._pool = open_evaluation_envs(probed, protocol.info_keys)
        self._may_cut_short = probed.lone is None
        has_limit = probed.factory.is_atari or probed.time_limit is not None
        self._cap = protocol.max_episode_steps or (None if has_limit else LONGEST_EPISODE)
        self.failed: list[int] = []  # Episodes in which the environment raised. They are left out.

    def run(
        self, policy: Predictor, episodes: int, seed: int, on_step: OnStep | None = None
    ) -> Evaluation:
        decide, self._on_step = functools.partial(self._ask_the_policy, policy), on_step
        played = list(self._play(decide, episodes, seed, "evaluation epsilon", one_by_one=False))
        capped = sum(one.is_capped for one in played)
        if capped:
            warnings.warn(
                f"Evaluation cut episodes short at its cap of {self._cap:,} steps. "
                "eval_max_episode_steps changes the cap.",
                stacklevel=2,
            )
        return Evaluation(
            returns=[one.record["return"] for one in played],
            lengths=[int(one.record["length"]) for one in played],
            capped_episodes=capped,
            info={key: [one.record[key] for one in played] for key in self.protocol.info_keys},
            uncertainty={
                name: [one.totals[name] / one.record["length"] for one in played]
                for name in played[0].totals
            },
            channels={
                name: [one.record[name] for one in played] for name in played[0].env.channel_sums
            },
        )

    def baseline_returns(
        self, baseline: Baseline, episodes: int, seed: int, seconds: float = math.inf
    ) -> list[float]:
        """Plays the same episodes as `run`, one after another, for as long as `seconds` allow."""
        deadline, returns = time.monotonic() + seconds, []

        def decide(playing: list[_Episode]) -> list[Any]:
            if self._may_cut_short and time.monotonic() > deadline:
                raise _OutOfTime
            if callable(baseline):
                return [_ask(baseline, one.env.raw) for one in playing]
            return [random_action(one.env, self._interface.actions, one.rng) for one in playing]

        self._on_frame = self._on_step = None
        with contextlib.suppress(_OutOfTime):
            for episode in self._play(decide, episodes, seed, "baseline", one_by_one=True):
                returns.append(episode.record["return"])
                if time.monotonic() > deadline:
                    break
        return returns

    def info_keys_seen(self) -> list[str]:
        return sorted({str(key) for env in self._pool.envs for key in env.info_keys_seen})

    def close(self) -> None:
        self._pool.close()

    def _play(
        self, decide: Decide, count: int, seed: int, stream: str, one_by_one: bool
    ) -> Iterator[_Episode]:
        pool = self._pool
        waiting = [i for i in range(count + len(self.failed)) if i not in self.failed][:count]
        while waiting:
            try:
                seeds = [derive_seed(seed, "evaluation", i) for i in waiting[:MOST_AT_ONCE]]
                begun = zip(waiting[: pool.begin(seeds, one_by_one)], pool.envs, strict=False)
                episodes = [_Episode(i, env, generator(seed, stream, i)) for i, env in begun]
                self._finish(episodes, decide)
            except EnvFault as fault:
                lane = pool.envs.index(fault.env) if fault.env else 0
                self.failed.append(waiting[min(lane, len(waiting) - 1)])
                raise
            yield from episodes
            del waiting[: len(episodes)]

    def _finish(self, episodes: list[_Episode], decide: Decide) -> None:
        playing = dict(enumerate(episodes))
        self._show(episodes[0].env)
        while playing:
            actions = dict(zip(playing, decide(list(playing.values())), strict=True))
            seen = {lane: episode.env.observation for lane, episode in playing.items()}
            for lane, outcome in self._pool.step(actions).items():
                episode = playing[lane]
                self._show(episode.env)
                episode.is_capped = not outcome.episode and episode.env.episode_length == self._cap
                is_over = bool(outcome.episode) or episode.is_capped
                if self._on_step:
                    self._on_step(
                        Move(
                            episode.index,
                            seen[lane],
                            actions[lane],
                            outcome,
                            is_over,
                            episode.chosen,
                        )
                    )
                if is_over:
                    playing.pop(lane).record = outcome.episode or episode.env.episode()

    def _ask_the_policy(self, policy: Predictor, playing: list[_Episode]) -> list[Any]:
        actions, epsilon, chosen = self._interface.actions, self.protocol.epsilon, []
        seen = arrays.stack([one.env.observation for one in playing])
        if size := policy.interface.state_size:
            seen[STATE] = np.array(
                [np.zeros(size) if x.state is None else x.state for x in playing]
            )
        outputs = policy.predict(policy.interface.as_inputs(seen))
        for row, episode in enumerate(playing):
            if NEXT_STATE in outputs:
                episode.state = outputs[NEXT_STATE][row]
            if outputs.keys() & _UNCERTAINTY:
                episode.chosen = of_chosen(actions, outputs, row, ("q_values", *_UNCERTAINTY))
            for name in (name for name in _UNCERTAINTY if name in outputs):
                episode.totals[name] = episode.totals.get(name, 0.0) + float(episode.chosen[name])
            if epsilon and episode.rng.random() < epsilon:
                chosen.append(random_action(episode.env, actions, episode.rng))
            else:
                chosen.append(from_outputs(actions, outputs, row))
        return chosen

    def _show(self, checked: CheckedEnv) -> None:
        if self._on_frame:
            self._on_frame(checked.frame(), checked.env.metadata.get("render_fps", 30))


class _OutOfTime(Exception):
    pass


class EpisodeStream:
    """Episodes that are the same each time, and that no other stream of the run plays.

    Every choice rests on `VALIDATION`. The verdict alone plays `TEST`, so no choice flatters it.
    """

    def __init__(self, evaluator: Evaluator, run_seed: int, name: str) -> None:
        self.evaluator, self._seed = evaluator, derive_seed(run_seed, name)

    def score(self, policy: Predictor, episodes: int) -> Evaluation:
        return self.evaluator.run(policy, episodes, self._seed)

    def baseline_returns(self, baseline: Baseline, episodes: int, seconds: float) -> list[float]:
        return self.evaluator.baseline_returns(baseline, episodes, self._seed, seconds)


def find_baseline(given: Baseline) -> Baseline | None:
    """From the setting's value."""
    if callable(given) or given == "random":
        return given
    return None if given == "none" else importing.import_callable(given, "The baseline")


def _ask(baseline: Callable[[Any], Any], observation: Any) -> Any:
    try:
        return baseline(observation)
    except Exception as error:
        raise EnvFault(f"the baseline raised {type(error).__name__}: {error}") from error
