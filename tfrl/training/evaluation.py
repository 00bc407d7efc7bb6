"""Scores a frozen policy on environments of its own."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.common import importing
from tfrl.common.arrays import Arrays
from tfrl.common.errors import suggestion
from tfrl.common.seeding import derive_seed, generator
from tfrl.envs.checked import CheckedEnv, EnvFault, time_limit
from tfrl.envs.recipes import Recipe
from tfrl.spaces.actions import DiscreteActions
from tfrl.spaces.interface import Interface
from tfrl.training.scores import Evaluation

# "random", or a function from an observation to an action.
Baseline = str | Callable[[Any], Any]
DEFAULT_MAX_EPISODE_STEPS = 10_000
_MOST_AT_ONCE = 25
_UNCERTAINTY = ("q_std", "noise_std", "novelty")


@dataclasses.dataclass(frozen=True)
class EvaluationProtocol:
    """How a policy is scored. An export records it, so that `evaluate` does as training did."""

    epsilon: float = 0.0
    max_episode_steps: int | None = None
    info_keys: Sequence[str] = ()


@dataclasses.dataclass
class _Episode:
    index: int
    env: CheckedEnv
    rng: np.random.Generator
    totals: dict[str, float] = dataclasses.field(default_factory=dict)


class Evaluator:
    """Episode i always has the same seed, and every episode that starts is played to its end.

    So a score depends neither on how many run at once nor on which ones finish first.
    """

    def __init__(
        self,
        recipe: Recipe,
        interface: Interface,
        protocol: EvaluationProtocol,
        on_frame: Callable[[np.ndarray, float], None] | None = None,
    ) -> None:
        """`on_frame` receives each rendered frame and the frame rate, an episode at a time."""
        self._recipe, self._interface, self.protocol = recipe, interface, protocol
        self._on_frame = on_frame
        self._envs: list[CheckedEnv] = []
        self._add_env()
        first = self._envs[0].env
        interface.check_env(first, recipe.name)
        has_limit = recipe.is_atari or time_limit(first) is not None
        self._cap = protocol.max_episode_steps or (None if has_limit else DEFAULT_MAX_EPISODE_STEPS)

    def run(self, predict: Callable[[Arrays], Arrays], episodes: int, seed: int) -> Evaluation:
        while len(self._envs) < (1 if self._on_frame else min(episodes, _MOST_AT_ONCE)):
            self._add_env()
        waiting = iter(range(episodes))
        playing = [self._begin(i, env, seed) for env, i in zip(self._envs, waiting, strict=False)]
        results: dict[int, dict[str, Any]] = {}
        while playing:
            outputs = predict(self._interface.observations.inputs([one.env.raw for one in playing]))
            still_playing = []
            for row, episode in enumerate(playing):
                result = self._step(
                    episode, {name: values[row] for name, values in outputs.items()}
                )
                if result is None:
                    still_playing.append(episode)
                    continue
                results[episode.index] = result
                if (index := next(waiting, None)) is not None:
                    still_playing.append(self._begin(index, episode.env, seed))
            playing = still_playing
        return self._summarise([results[index] for index in range(episodes)])

    def baseline_returns(
        self, baseline: Baseline, episodes: int, seed: int, seconds: float = math.inf
    ) -> list[float]:
        """Plays the same episodes as `run`, one after another, for as long as `seconds` allow."""
        env, actions, returns = self._envs[0], self._interface.actions, list[float]()
        deadline = time.monotonic() + seconds
        for index in range(episodes):
            env.reset(derive_seed(seed, "evaluation", index))
            rng, is_over = generator(seed, "baseline", index), False
            while not is_over:
                if time.monotonic() > deadline:
                    return returns
                if callable(baseline):
                    action = _ask(baseline, env.raw)
                else:
                    action = actions.to_env(actions.random(rng, 1))[0]
                is_over = any(env.step(action)[1:]) or env.episode_length == self._cap
            returns.append(env.episode_return)
        return returns

    def info_keys_seen(self) -> list[str]:
        return sorted({str(key) for env in self._envs for key in env.info_keys_seen})

    def close(self) -> None:
        for checked in self._envs:
            checked.close()

    def _add_env(self) -> None:
        label = f"evaluation environment {len(self._envs)} ({self._recipe.name})"
        env = self._recipe.make(render=self._on_frame is not None)
        observations, info_keys = self._interface.observations, self.protocol.info_keys
        self._envs.append(CheckedEnv(env, observations, label, info_keys))

    def _begin(self, index: int, env: CheckedEnv, seed: int) -> _Episode:
        env.reset(derive_seed(seed, "evaluation", index))
        self._show(env)
        return _Episode(index, env, generator(seed, "evaluation epsilon", index))

    def _step(self, episode: _Episode, outputs: Arrays) -> dict[str, Any] | None:
        """Returns the episode's results if this step ended it."""
        env, actions, action = episode.env, self._interface.actions, outputs["action"]
        if isinstance(actions, DiscreteActions):
            for name in _UNCERTAINTY:
                if name in outputs:
                    value = outputs[name]
                    chosen = value[actions.from_env(action)] if np.ndim(value) else value
                    episode.totals[name] = episode.totals.get(name, 0.0) + float(chosen)
            if self.protocol.epsilon and episode.rng.random() < self.protocol.epsilon:
                action = actions.to_env(actions.random(episode.rng, 1))[0]
        _, terminated, truncated = env.step(action)
        self._show(env)
        is_capped = not (terminated or truncated) and env.episode_length == self._cap
        if not (terminated or truncated or is_capped):
            return None
        means = {name: total / env.episode_length for name, total in episode.totals.items()}
        return {
            "episode": env.episode(),
            "means": means,
            "capped": is_capped,
        }

    def _show(self, checked: CheckedEnv) -> None:
        if self._on_frame:
            self._on_frame(checked.frame(), checked.env.metadata.get("render_fps", 30))

    def _summarise(self, results: list[dict[str, Any]]) -> Evaluation:
        def column(part: str, name: str) -> list[Any]:
            return [result[part][name] for result in results]

        capped = sum(result["capped"] for result in results)
        if capped:
            warnings.warn(
                f"Evaluation cut episodes short at its cap of {self._cap:,} steps. "
                "eval_max_episode_steps changes the cap.",
                stacklevel=2,
            )
        return Evaluation(
            returns=column("episode", "return"),
            lengths=column("episode", "length"),
            capped_episodes=capped,
            info={key: column("episode", key) for key in self.protocol.info_keys},
            uncertainty={name: column("means", name) for name in results[0]["means"]},
        )


class PeriodicEvaluation:
    """A run's evaluations, which all play the same episodes."""

    def __init__(self, evaluator: Evaluator, episodes: int, run_seed: int) -> None:
        self._evaluator, self._episodes = evaluator, episodes
        self._seed = derive_seed(run_seed, "periodic evaluation")
        self._unseen_info_keys = set(evaluator.protocol.info_keys)

    def baseline_returns(self, baseline: Baseline, seconds: float) -> list[float]:
        return self._evaluator.baseline_returns(baseline, self._episodes, self._seed, seconds)

    def note_info_keys(self, episodes: Sequence[dict[str, float]]) -> None:
        for row in episodes if self._unseen_info_keys else ():
            self._unseen_info_keys -= {key for key, value in row.items() if not math.isnan(value)}

    def run(self, predict: Callable[[Arrays], Arrays]) -> Evaluation:
        result = self._evaluator.run(predict, self._episodes, self._seed)
        seen = self._evaluator.info_keys_seen()
        for key in sorted(self._unseen_info_keys):
            if all(map(math.isnan, result.info[key])):
                warnings.warn(
                    f"info_keys: no episode so far had a value for '{key}'.{suggestion(key, seen)} "
                    f"The keys of info are: {', '.join(seen) or 'none'}.",
                    stacklevel=1,
                )
        self._unseen_info_keys.clear()
        return result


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
