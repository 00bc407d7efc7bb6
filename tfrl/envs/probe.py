"""Finds out, before a run or an evaluation, how many copies of an environment there can be."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from tfrl.common.errors import RunError, UsageError
from tfrl.envs import layers, random_play
from tfrl.envs.copies import channels_of
from tfrl.envs.factory import EnvFactory
from tfrl.envs.graph import GraphEnv, simulator_of
from tfrl.envs.layers import time_limit
from tfrl.envs.random_play import RandomPlayer
from tfrl.envs.validation import EnvFault
from tfrl.envs.vector_adapter import VectorAdapter
from tfrl.envs.watchdog import WatchedCall
from tfrl.envs.wrappers import Borrowed
from tfrl.spaces.interface import Interface

LONGEST_EPISODE = 10_000  # Where an episode with no time limit is cut, if it has to end.
_SECONDS_FOR_A_SECOND_EPISODE = 5
_MOVES_OF_A_PAST, _MOVES_TO_FORGET = 3, 16
_MOVES_TO_SEE_AN_END = 1_000


class Carried(NamedTuple):
    """Says that an episode depends on those before it, and not on its seed alone."""

    start: layers.Bookmark | None  # None if only a new copy goes back to the first episode.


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
    carried: Carried | None = None
    share_arrays: bool = False  # Copies keep apart, but write their answers into one array.
    is_graph: bool = False
    random_episode: int | None = None  # Its length, or 0 if a search found no end.
    steps: int = dataclasses.field(default=0, compare=False)  # That the probe took.
    set_bytes: int = dataclasses.field(
        default=0, compare=False
    )  # The most that a step's sets took.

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
    graph: Any = None  # The `Simulator` of a GraphEnv that has no wrappers.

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


class Probe:
    """Makes `env`, whose spaces decide on the interface, and then plays it through that."""

    def __init__(self, factory: EnvFactory) -> None:
        self._factory, self._open_copies = factory, contextlib.ExitStack()
        self._players: list[RandomPlayer] = []
        source = factory.source
        self.env = source if isinstance(source, VectorEnv) else self._opened(factory.make())

    def run(
        self, interface: Interface, wants_one: bool = False, plays_lone: bool = True
    ) -> ProbedEnv:
        """`wants_one` says that the user asked for one copy, so that in doubt there is no other."""
        factory, first, self._interface = self._factory, self.env, interface
        if isinstance(first, VectorEnv):
            return _probe_vector(factory, first, interface)
        if isinstance(first, GraphEnv):
            if interface.observations.sets:
                raise UsageError("A GraphEnv cannot have sets. Write it as a gymnasium.Env.")
            graph = simulator_of(first, factory.name)
            traits = Traits(has_repeated=True, offers_mask=graph.offers_mask, is_graph=True)
            interface = graph.settled(interface)
            return ProbedEnv(factory, interface, time_limit(first), traits, graph=graph)
        limit, lone, player = time_limit(first), None, RandomPlayer(first, interface, factory.name)
        self._players.append(player)
        traits = Traits(
            running_statistics=layers.normalizing_wrapper(first), channels=channels_of(first)
        )
        with random_play.global_generators_kept():
            if factory.is_atari:  # Its copies are tfrl's own, and take long to make and to reset.
                traits = dataclasses.replace(traits, has_repeated=True)
                if factory.wrappers:
                    player.next_move()
            elif isinstance(second := _second_copy(factory, first), str):
                lone, traits = first, dataclasses.replace(traits, why_lone=second)
                traits = _lone_traits(player, limit, traits) if plays_lone else traits
            else:
                traits = self._compare_copies(player, self._new_player(second), traits)
        if player.fault and not player.has_started and player.fault.__cause__ is None:
            raise player.fault  # Every reset gave a bad value, so a resume would not help.
        if lone is None:
            self.close()
            if traits.shares_state or (wants_one and traits.may_share_state):
                why = "its copies share state" if traits.shares_state else "num_envs is 1"
                lone = self._opened(factory.make())
                traits = dataclasses.replace(traits, why_lone=why)
        traits = dataclasses.replace(
            traits,
            offers_mask=player.offers_mask,
            share_arrays=any(one.shares_arrays for one in self._players),
            steps=sum(one.steps for one in self._players),
            set_bytes=max(one.set_bytes for one in self._players),
        )
        interface = dataclasses.replace(player.batch.interface, awaits_mask=False)
        return ProbedEnv(factory, interface, limit, traits, lone)

    def close(self) -> None:
        self._open_copies.close()

    def _compare_copies(self, first: RandomPlayer, second: RandomPlayer, traits: Traits) -> Traits:
        """Compares only new copies, since a used one may remember earlier episodes."""
        alone = random_play.first_moves(first)
        count = len(alone)
        if random_play.moves(second, count, beside=first) == alone:
            wrapper = traits.running_statistics or self._remembering_wrapper(first.env)
            traits = dataclasses.replace(traits, has_repeated=True, running_statistics=wrapper)
            if wrapper or not layers.has_users_layers(first.env):
                return traits
            trace = random_play.first_moves(first.start_over(), _MOVES_TO_SEE_AN_END)
            carried = _carried(
                first, trace, lambda: random_play.moves(first.start_over(), len(trace))
            )
            return dataclasses.replace(traits, carried=carried)

        def anew(seeds_globals: bool = False, disturbed: bool = False) -> random_play.Trace:
            self.close()
            player = self._new_player()
            beside = self._new_player().start_over(1) if disturbed else None
            return random_play.moves(player, count, beside, seeds_globals)

        if anew() == alone:
            return dataclasses.replace(traits, shares_state=True, has_repeated=True)
        traits = dataclasses.replace(traits, is_repeatable=False)
        if (alone := anew(seeds_globals=True)) != anew(seeds_globals=True):
            return traits
        shares_state = anew(seeds_globals=True, disturbed=True) != alone
        return dataclasses.replace(traits, uses_global_generators=True, shares_state=shares_state)

    def _remembering_wrapper(self, env: gym.Env) -> str | None:
        """Names the wrappers if what they show depends on what earlier episodes showed.

        Two copies get pasts of one length, so noise and counters do not tell them apart. A stack
        of frames or a last action that outlives a reset does so only for a few steps.
        """
        if not (suspects := layers.users_wrappers(env, gym.wrappers.TransformObservation)):
            return None
        with contextlib.suppress(Exception):  # What cannot be tried is not held against it.
            pair, seen = [self._new_player().start_over(seed) for seed in (1, 2)], []
            for player in pair:
                if not all(player.next_move().is_playing for _ in range(_MOVES_OF_A_PAST)):
                    return None  # A curriculum may have counted that episode's result.
                seen.append(random_play.moves(player.start_over(), _MOVES_TO_FORGET))
            differs = [a.observation != b.observation for a, b in zip(*seen, strict=True)]
            unwrapped = (player.env.unwrapped.reset(seed=0)[0] for player in pair)
            if all(differs) and data_equivalence(next(unwrapped), next(unwrapped), exact=True):
                return " or ".join(type(layer).__name__ for layer in suspects)
        return None

    def _new_player(self, env: gym.Env | None = None) -> RandomPlayer:
        env = self._opened(env or self._factory.make())
        self._players.append(RandomPlayer(env, self._interface, self._factory.name))
        return self._players[-1]

    def _opened(self, env: gym.Env) -> gym.Env:
        self._open_copies.callback(_close, env, self._factory.name)
        return env


@contextlib.contextmanager
def probe_for_a_policy(
    factory: EnvFactory, interface: Interface, draws: bool
) -> Iterator[ProbedEnv]:
    """For an evaluation alone, which refuses an environment with other spaces."""
    if not draws:
        with contextlib.closing(Probe(factory)) as probe:
            yield probe.run(interface.check_env(probe.env, factory.name), plays_lone=False)
    elif isinstance(factory.source, VectorEnv):
        raise UsageError("A VectorEnv cannot be recorded. Pass one environment.")
    else:
        with contextlib.closing(factory.make(render=True)) as env:
            interface = interface.check_env(env, factory.name)
            yield ProbedEnv(factory, interface, time_limit(env), Traits(), lone=env)


def _second_copy(factory: EnvFactory, first: gym.Env) -> gym.Env | str:
    """Or why there is none."""
    if not factory.has_copies:
        return "it is an instance"
    try:
        second = factory.make()
    except (RunError, UsageError) as error:
        return f"a second copy failed ({error.__cause__ or error})"
    return "every call gives the same object" if second.unwrapped is first.unwrapped else second


def _carried(
    player: RandomPlayer, trace: random_play.Trace, play_again: Callable[[], random_play.Trace]
) -> Carried | None:
    """If the same seeds and actions go otherwise on the same copy, it tries to wind that back."""
    bookmark = layers.Bookmark.of(player.env)
    if (second := play_again()) == trace or player.fault:
        return None
    if not (bookmark := bookmark.where_changed(player.env)).values:
        return Carried(None)
    bookmark.restore(player.env)
    return Carried(bookmark if play_again() == second else None)


def _lone_traits(player: RandomPlayer, limit: int | None, traits: Traits) -> Traits:
    """Plays two or three whole episodes from one seed, or only one if it is slow."""
    began, traces, state_dicts = time.monotonic(), [], layers.StateDicts(player.env)
    untouched, carried = state_dicts.save(has_been_reset=False), None

    def play() -> random_play.Trace:
        traces.append(random_play.whole_episode(player, limit or LONGEST_EPISODE))
        state_dicts.load(untouched)
        return traces[-1]

    uses_global_generators = random_play.uses_global_generators(play)
    if time.monotonic() - began < _SECONDS_FOR_A_SECOND_EPISODE:
        carried = _carried(player, traces[0], play)
    carried = carried if carried and carried.start else None  # There can be no new copy.
    return dataclasses.replace(
        traits,
        is_repeatable=bool(carried) or traces[0] == traces[-1],
        has_repeated=traces[:1] == traces[1:],
        uses_global_generators=uses_global_generators,
        carried=carried,
    )


def _probe_vector(factory: EnvFactory, vector: VectorEnv, interface: Interface) -> ProbedEnv:
    adapter = VectorAdapter(vector, interface, factory.name, ())
    with random_play.global_generators_kept():
        traits = _traits_within(getattr(vector.unwrapped, "envs", []), interface, factory.name)
        try:
            adapter.reset(seed=0)
        except EnvFault as fault:
            if fault.__cause__ is None:
                raise
    traits = dataclasses.replace(traits, running_statistics=layers.normalizing_wrapper(vector))
    interface = dataclasses.replace(adapter.interface, awaits_mask=False)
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
        steps=first.steps + second.steps,
    )


def _close(env: gym.Env, name: str) -> None:
    with WatchedCall(f"{name}, in close()"):
        env.close()
