"""Finds out, before a run or an evaluation, how many copies of an environment there can be."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from tfrl.common.errors import RunError, UsageError
from tfrl.envs import random_play
from tfrl.envs.adapters import Borrowed
from tfrl.envs.factory import EnvFactory
from tfrl.envs.random_play import RandomPlayer
from tfrl.envs.validation import time_limit
from tfrl.envs.waiting import Call
from tfrl.spaces.interface import Interface

LONGEST_EPISODE = 10_000  # Where an episode with no time limit is cut, if it has to end.
_SECONDS_FOR_A_SECOND_EPISODE = 5


@dataclasses.dataclass(frozen=True)
class Traits:
    """What a probe has shown."""

    why_lone: str | None = None  # Why there is only one copy.
    shares_state: bool = False
    is_repeatable: bool = True
    uses_global_generators: bool = False
    offers_mask: bool = False

    @property
    def may_share_state(self) -> bool:
        """Copies that never repeat themselves cannot be compared."""
        return not self.is_repeatable and not self.uses_global_generators


@dataclasses.dataclass(frozen=True)
class ProbedEnv:
    factory: EnvFactory
    interface: Interface
    time_limit: int | None
    traits: Traits
    # What stays open, if copies cannot be made: the one environment, or the user's VectorEnv.
    lone: gym.Env | None = None
    vector: VectorEnv | None = None

    def make(self) -> gym.Env:
        return self.factory.make() if self.lone is None else Borrowed(self.lone)


@contextlib.contextmanager
def probe_env(
    factory: EnvFactory,
    interface_of: Callable[[Any], Interface],
    wants_one: bool = False,
    probes_lone: bool = True,
) -> Iterator[ProbedEnv]:
    """`wants_one` says that the user asked for one copy, so that in doubt there is no other."""
    if isinstance(vector := factory.source, VectorEnv):
        interface = interface_of(vector)
        traits = _vector_traits(vector, interface, factory.name)
        yield ProbedEnv(factory, interface, time_limit(vector), traits, vector=vector)
        return
    with contextlib.ExitStack() as open_copies:

        def make() -> gym.Env:
            env = factory.make()
            open_copies.callback(_close, env, factory.name)
            return env

        first = make()
        interface, limit, lone = interface_of(first), time_limit(first), None
        if factory.is_atari:  # Its copies are tfrl's own, and take long to make.
            open_copies.close()
            yield ProbedEnv(factory, interface, limit, Traits())
            return
        second = "it is an instance" if factory.is_instance else _second_copy(factory, first)
        with random_play.global_generators_kept():
            if isinstance(second, str):
                lone, traits = first, Traits(why_lone=second)
                if probes_lone:
                    traits = _lone_traits(
                        RandomPlayer(lone, interface, factory.name), limit, traits
                    )
            else:
                open_copies.callback(_close, second, factory.name)

                def fresh() -> RandomPlayer:
                    return RandomPlayer(make(), interface, factory.name)

                players = (RandomPlayer(env, interface, factory.name) for env in (first, second))
                traits = _traits_of_copies(*players, fresh=fresh, close_all=open_copies.close)
                open_copies.close()
        if lone is None and (traits.shares_state or (wants_one and traits.may_share_state)):
            why = "its copies share state" if traits.shares_state else "num_envs is 1"
            lone, traits = make(), dataclasses.replace(traits, why_lone=why)
        yield ProbedEnv(factory, interface, limit, traits, lone)


@contextlib.contextmanager
def probe_for_a_policy(
    factory: EnvFactory, interface: Interface, draws: bool
) -> Iterator[ProbedEnv]:
    """For an evaluation alone, which refuses an environment with other spaces."""

    def checked(env: Any) -> Interface:
        interface.check_env(env, factory.name)
        return interface

    if not draws:
        with probe_env(factory, checked, probes_lone=False) as probed:
            yield probed
    elif isinstance(factory.source, VectorEnv):
        raise UsageError("A VectorEnv cannot be recorded. Pass one environment.")
    else:
        with contextlib.closing(factory.make(render=True)) as env:
            yield ProbedEnv(factory, checked(env), time_limit(env), Traits(), lone=env)


def _second_copy(factory: EnvFactory, first: gym.Env) -> gym.Env | str:
    """Or why there is none."""
    try:
        second = factory.make()
    except (RunError, UsageError) as error:
        return f"a second copy failed ({error.__cause__ or error})"
    return "every call gives the same object" if second.unwrapped is first.unwrapped else second


def _traits_of_copies(
    first: RandomPlayer,
    second: RandomPlayer,
    *,
    fresh: Callable[[], RandomPlayer],
    close_all: Callable[[], None],
) -> Traits:
    """Compares only new copies, since a used one may remember earlier episodes."""
    alone = random_play.first_moves(first)
    count, traits = len(alone), Traits(offers_mask=first.offers_mask)
    if random_play.moves(second, count, beside=first) == alone:
        return traits

    def with_a_new_copy(fixed_dice: bool = False, disturbed: bool = False) -> random_play.Trace:
        close_all()
        return random_play.moves(
            fresh(), count, fresh().start_over(1) if disturbed else None, fixed_dice
        )

    if with_a_new_copy() == alone:
        return dataclasses.replace(traits, shares_state=True)
    traits = dataclasses.replace(traits, is_repeatable=False)
    if (alone := with_a_new_copy(fixed_dice=True)) != with_a_new_copy(fixed_dice=True):
        return traits
    shares_state = with_a_new_copy(fixed_dice=True, disturbed=True) != alone
    return dataclasses.replace(traits, uses_global_generators=True, shares_state=shares_state)


def _lone_traits(player: RandomPlayer, limit: int | None, traits: Traits) -> Traits:
    """Plays whole episodes, and only one if it is slow or never ends."""
    began, traces = time.monotonic(), []

    def play() -> None:
        traces.append(random_play.whole_episode(player, limit or LONGEST_EPISODE))

    uses_global_generators = random_play.uses_global_generators(play)
    if not player.is_playing and time.monotonic() - began < _SECONDS_FOR_A_SECOND_EPISODE:
        play()
    return dataclasses.replace(
        traits,
        is_repeatable=traces[0] == traces[-1],
        uses_global_generators=uses_global_generators,
        offers_mask=player.offers_mask,
    )


def _vector_traits(vector: VectorEnv, interface: Interface, name: str) -> Traits:
    """Only environments that step in this process can be compared, or can share state."""
    envs = getattr(vector.unwrapped, "envs", [])
    if len(envs) < 2:
        return Traits()
    first, second = (RandomPlayer(env, interface, name) for env in envs[:2])
    with random_play.global_generators_kept():
        alone = random_play.first_moves(first)
        traces = []
        for beside in (None, None, second.start_over(1)):
            first.is_playing = False
            traces.append(
                random_play.moves(first.start_over(), len(alone), beside, fixed_dice=True)
            )
    are_one_object = len({id(env.unwrapped) for env in envs}) < len(envs)
    if are_one_object or traces[0] == traces[1] != traces[2]:
        fault = "are one object" if are_one_object else "share state"
        raise UsageError(
            f"The environments in this VectorEnv {fault}, so each would disturb the others. Pass "
            "one environment, or use an AsyncVectorEnv."
        )
    return Traits(
        is_repeatable=alone == traces[0],
        uses_global_generators=traces[0] == traces[1],
        offers_mask=first.offers_mask,
    )


def _close(env: gym.Env, name: str) -> None:
    with Call(f"{name}, in close()"):
        env.close()
