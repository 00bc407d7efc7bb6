"""Scores a frozen policy on environments of its own."""

import dataclasses
import math
import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.errors import suggestion
from tfrl.common.seeding import derive_seed, generator
from tfrl.envs.checked import CheckedEnv
from tfrl.envs.recipes import Recipe
from tfrl.spaces.actions import DiscreteActions
from tfrl.spaces.interface import Interface

DEFAULT_MAX_EPISODE_STEPS = 10_000
_MOST_AT_ONCE = 25
_UNCERTAINTY = ("q_std", "noise_std", "novelty")


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    capped_episodes: int  # Cut short by evaluation's own limit, not by the environment.
    # One value per episode: the last of an info key, or the mean of an uncertainty output.
    info: dict[str, list[float]]
    uncertainty: dict[str, list[float]]

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std_return(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def confidence_interval(self) -> tuple[float, float] | None:
        """95% for the mean, by Student's t. One episode gives none."""
        if self.episodes < 2:
            return None
        from scipy.special import stdtrit

        error = self.std_return / math.sqrt(self.episodes - 1)
        margin = float(stdtrit(self.episodes - 1, 0.975)) * error
        return self.mean_return - margin, self.mean_return + margin

    def scores(self) -> dict[str, float]:
        """The means over episodes, as one row."""
        extras = {name: _mean(values) for name, values in (self.uncertainty | self.info).items()}
        return {"mean_return": self.mean_return, "std_return": self.std_return, **extras}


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
        spec = first.spec
        has_limit = recipe.is_atari or (spec is not None and spec.max_episode_steps is not None)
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


def _mean(values: list[float]) -> float:
    present = [value for value in values if not math.isnan(value)]
    return sum(present) / len(present) if present else math.nan
