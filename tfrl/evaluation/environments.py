"""Environments that play a round of episodes side by side, each to its end."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np

from tfrl.common.errors import RunError
from tfrl.envs.probe import ProbedEnv
from tfrl.envs.validation import CheckedEnv, Outcome
from tfrl.envs.vector_adapter import VectorAdapter
from tfrl.spaces import masks
from tfrl.spaces.actions import Actions

MOST_AT_ONCE = 25


class EvaluationEnvs(Protocol):
    envs: list[CheckedEnv]

    def begin(self, seeds: Sequence[int], one_by_one: bool) -> int:
        """Starts episodes for the first of `seeds`, in the first of `envs`. Returns how many.

        A VectorEnv starts all its environments, from the first seed.
        """

    def step(self, actions: Mapping[int, Any]) -> dict[int, Outcome]:
        """Takes and gives a value for each environment that is still playing, by its index."""

    def close(self) -> None: ...


class _Copies:
    def __init__(self, probed: ProbedEnv, info_keys: Sequence[str]) -> None:
        self._probed, self._info_keys = probed, info_keys
        self._most = 1 if probed.lone is not None or probed.traits.may_share_state else MOST_AT_ONCE
        self.envs: list[CheckedEnv] = []
        self._add()
        # The emulator runs without the interpreter lock. A user's wrappers may not expect threads.
        has_only_emulators = probed.factory.is_atari and not probed.factory.wrappers
        self._threads = ThreadPoolExecutor(MOST_AT_ONCE) if has_only_emulators else None

    def begin(self, seeds: Sequence[int], one_by_one: bool) -> int:
        with contextlib.suppress(RunError):  # Fewer copies only take longer.
            while len(self.envs) < min(len(seeds), self._most) and not one_by_one:
                self._add()
        playing = list(zip(self.envs[:1] if one_by_one else self.envs, seeds, strict=False))
        for env, seed in playing:
            env.reset(seed)
        return len(playing)

    def step(self, actions: Mapping[int, Any]) -> dict[int, Outcome]:
        each = self._threads.map if self._threads and len(actions) > 1 else map
        outcomes = each(CheckedEnv.step, [self.envs[i] for i in actions], actions.values())
        return dict(zip(actions, outcomes, strict=True))

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()
        for env in self.envs:
            env.close()

    def _add(self) -> None:
        probed = self._probed
        label = f"evaluation environment {len(self.envs)} ({probed.factory.name})"
        self.envs.append(CheckedEnv(probed.make(), probed.interface, label, self._info_keys))


class _Vector:
    """A VectorEnv steps all its environments, so those that have finished play on at random."""

    def __init__(self, probed: ProbedEnv, info_keys: Sequence[str]) -> None:
        assert probed.vector
        interface, name = probed.interface, probed.factory.name
        self._adapter = VectorAdapter(probed.vector, interface, name, info_keys)
        self._actions, self.envs = interface.actions, self._adapter.envs

    def begin(self, seeds: Sequence[int], one_by_one: bool) -> int:
        self._rng = np.random.default_rng(seeds[0])
        self._adapter.reset(seeds[0])
        return len(self.envs)

    def step(self, actions: Mapping[int, Any]) -> dict[int, Outcome]:
        outcomes = self._adapter.step(
            [
                actions[index] if index in actions else random_action(env, self._actions, self._rng)
                for index, env in enumerate(self.envs)
            ]
        )
        return {i: outcome for i, outcome in enumerate(outcomes) if outcome and i in actions}

    def close(self) -> None:
        pass


def open_evaluation_envs(probed: ProbedEnv, info_keys: Sequence[str]) -> EvaluationEnvs:
    return (_Vector if probed.vector else _Copies)(probed, info_keys)


def random_action(env: CheckedEnv, actions: Actions, rng: np.random.Generator) -> Any:
    mask = env.observation.get(masks.MASK)
    drawn = masks.random_actions(actions, rng, 1, None if mask is None else mask[None])
    return actions.to_env(drawn)[0]
