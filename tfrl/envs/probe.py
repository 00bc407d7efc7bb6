"""Finds out, before a run or an evaluation, how many copies of an environment there can be."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from tfrl.common.errors import RunError, UsageError
from tfrl.envs import layers, random_play
from tfrl.envs.adapters import Borrowed
from tfrl.envs.factory import EnvFactory
from tfrl.envs.layers import time_limit
from tfrl.envs.lockstep import Lockstep
from tfrl.envs.random_play import RandomPlayer
from tfrl.envs.validation import EnvFault, channels_of
from tfrl.envs.waiting import Call
from tfrl.spaces.interface import Interface

LONGEST_EPISODE = 10_000  # Where an episode with no time limit is cut, if it has to end.
_SECONDS_FOR_A_SECOND_EPISODE = 5
_MOVES_OF_A_PAST, _MOVES_TO_FORGET = 3, 16


@dataclasses.dataclass(frozen=True)
class Traits:
    """What a probe has shown."""

    why_lone: str | None = None  # Why there is only one copy.
    shares_state: bool = False
    is_repeatable: bool = True  # Nothing has shown otherwise.
    has_repeated: bool = False  # It has shown so itself, which lets a resume play actions again.
    uses_global_generators: bool = False
    offers_mask: bool = False
    running_statistics: str | None = None  # The wrapper that keeps some.
    channels: tuple[str, ...] = ()  # What each episode's record has beside its return and length.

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

    def refuse_running_statistics(self) -> None:
        if wrapper := self.traits.running_statistics:
            raise UsageError(
                f"The wrapper {wrapper} keeps running statistics from one episode to the next. "
                "Each copy would have its own and the export none, so the policy would act on "
                "other numbers than it learnt from. Remove it, or give it fixed constants. tfrl "
                "does that job itself, with normalize_observations=true and reward_scale=auto."
            )


@contextlib.contextmanager
def probe_env(
    factory: EnvFactory,
    interface_of: Callable[[Any], Interface],
    wants_one: bool = False,
    probes_lone: bool = True,
) -> Iterator[ProbedEnv]:
    """`wants_one` says that the user asked for one copy, so that in doubt there is no other."""
    if isinstance(vector := factory.source, VectorEnv):
        yield _probe_vector(factory, vector, interface_of(vector))
        return
    with contextlib.ExitStack() as open_copies:

        def opened(env: gym.Env) -> gym.Env:
            open_copies.callback(_close, env, factory.name)
            return env

        first = opened(factory.make())
        interface, limit, lone = interface_of(first), time_limit(first), None
        player = RandomPlayer(first, interface, factory.name)
        traits = Traits(
            running_statistics=layers.normalizing_wrapper(first), channels=channels_of(first)
        )

        def new_player(env: gym.Env | None = None) -> RandomPlayer:
            return RandomPlayer(opened(env or factory.make()), interface, factory.name)

        with random_play.global_generators_kept():
            if factory.is_atari:  # Its copies are tfrl's own, and take long to make and to reset.
                traits = dataclasses.replace(traits, has_repeated=True)
                if factory.wrappers:
                    player.next_move()
            elif isinstance(second := _second_copy(factory, first), str):
                lone, traits = first, dataclasses.replace(traits, why_lone=second)
                traits = _lone_traits(player, limit, traits) if probes_lone else traits
            else:
                traits = _traits_of_copies(
                    player, new_player(second), traits, new_player, open_copies.close
                )
        if player.fault and not player.has_started and player.fault.__cause__ is None:
            raise player.fault  # Every reset gave a bad value, so a resume would not help.
        if lone is None:
            open_copies.close()
            if traits.shares_state or (wants_one and traits.may_share_state):
                why = "its copies share state" if traits.shares_state else "num_envs is 1"
                lone, traits = opened(factory.make()), dataclasses.replace(traits, why_lone=why)
        traits = dataclasses.replace(traits, offers_mask=player.offers_mask)
        interface = dataclasses.replace(player.env.interface, awaits_mask=False)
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
    if factory.is_instance:
        return "it is an instance"
    try:
        second = factory.make()
    except (RunError, UsageError) as error:
        return f"a second copy failed ({error.__cause__ or error})"
    return "every call gives the same object" if second.unwrapped is first.unwrapped else second


def _traits_of_copies(
    first: RandomPlayer,
    second: RandomPlayer,
    traits: Traits,
    new_player: Callable[[], RandomPlayer],
    close_all: Callable[[], None],
) -> Traits:
    """Compares only new copies, since a used one may remember earlier episodes."""
    alone = random_play.first_moves(first)
    count = len(alone)
    if random_play.moves(second, count, beside=first) == alone:
        wrapper = traits.running_statistics or _remembering_wrapper(new_player, first.env.env)
        return dataclasses.replace(traits, has_repeated=True, running_statistics=wrapper)

    def with_a_new_copy(seeds_globals: bool = False, disturbed: bool = False) -> random_play.Trace:
        close_all()
        return random_play.moves(
            new_player(), count, new_player().start_over(1) if disturbed else None, seeds_globals
        )

    if with_a_new_copy() == alone:
        return dataclasses.replace(traits, shares_state=True, has_repeated=True)
    traits = dataclasses.replace(traits, is_repeatable=False)
    if (alone := with_a_new_copy(seeds_globals=True)) != with_a_new_copy(seeds_globals=True):
        return traits
    shares_state = with_a_new_copy(seeds_globals=True, disturbed=True) != alone
    return dataclasses.replace(traits, uses_global_generators=True, shares_state=shares_state)


def _remembering_wrapper(new_player: Callable[[], RandomPlayer], env: gym.Env) -> str | None:
    """Names the wrappers if what they show depends on the values that earlier episodes showed.

    Two copies get pasts of one length, so noise and counters do not tell them apart. A stack of
    frames or a last action that outlives a reset does so only for a few steps.
    """
    if not (suspects := layers.users_wrappers(env, gym.wrappers.TransformObservation)):
        return None
    with contextlib.suppress(Exception):  # What cannot be tried is not held against it.
        pair, seen = [new_player().start_over(seed) for seed in (1, 2)], []
        for player in pair:
            if not all(player.next_move().is_playing for _ in range(_MOVES_OF_A_PAST)):
                return None  # A curriculum may have counted that episode's result.
            seen.append(random_play.moves(player.start_over(), _MOVES_TO_FORGET))
        differs = [one.observation != other.observation for one, other in zip(*seen, strict=True)]
        unwrapped = (player.env.env.unwrapped.reset(seed=0)[0] for player in pair)
        if all(differs) and data_equivalence(next(unwrapped), next(unwrapped), exact=True):
            return " or ".join(type(layer).__name__ for layer in suspects)
    return None


def _lone_traits(player: RandomPlayer, limit: int | None, traits: Traits) -> Traits:
    """Plays two whole episodes from one seed, or only one if it is slow."""
    began, traces, own_state = time.monotonic(), [], layers.OwnState(player.env.env)
    untouched = own_state.save(has_been_reset=False)

    def play() -> None:
        traces.append(random_play.whole_episode(player, limit or LONGEST_EPISODE))
        own_state.load(untouched)

    uses_global_generators = random_play.uses_global_generators(play)
    if time.monotonic() - began < _SECONDS_FOR_A_SECOND_EPISODE:
        play()
    return dataclasses.replace(
        traits,
        is_repeatable=traces[0] == traces[-1],
        has_repeated=traces[:1] == traces[1:],
        uses_global_generators=uses_global_generators,
    )


def _probe_vector(factory: EnvFactory, vector: VectorEnv, interface: Interface) -> ProbedEnv:
    lockstep = Lockstep(vector, interface, factory.name, ())
    with random_play.global_generators_kept():
        traits = _traits_within(getattr(vector.unwrapped, "envs", []), interface, factory.name)
        try:
            lockstep.reset(seed=0)
        except EnvFault as fault:
            if fault.__cause__ is None:
                raise
    traits = dataclasses.replace(traits, running_statistics=layers.normalizing_wrapper(vector))
    interface = dataclasses.replace(lockstep.envs[0].interface, awaits_mask=False)
    return ProbedEnv(factory, interface, time_limit(vector), traits, vector=vector)


def _traits_within(envs: list[gym.Env], interface: Interface, name: str) -> Traits:
    """Only a vector's copies that step in this process can be compared, or can share state."""
    if len(envs) < 2:
        return Traits()
    first, second = (RandomPlayer(env, interface, name) for env in envs[:2])
    alone, traces = random_play.first_moves(first), []
    for beside in (None, None, second.start_over(1)):
        traces.append(random_play.moves(first.start_over(), len(alone), beside, seeds_globals=True))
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
