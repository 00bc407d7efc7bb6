"""Has each member of a population play the same episodes: on copies, or in one compiled call."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.agents.agent import LearningAgent
from tfrl.agents.in_graph import folded, for_the_env
from tfrl.agents.spec import AgentSpec
from tfrl.backend import calls, tf
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import Diverged
from tfrl.common.seeding import derive_seed, generator
from tfrl.envs.steps import InfoKey, Tally
from tfrl.envs.validation import fault_of
from tfrl.envs.vector import Rounds, UsersVectorEnvs
from tfrl.experience.carried import Carried, newest_past
from tfrl.experience.generations import Generations
from tfrl.graph_envs.simulator import Place, Simulator, Tensors, where
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.masks import MASK

SEEN = "seen"  # What the learner's `act` gives for the search, beside the leaves in a sample.
_SAMPLES = 8  # Of each episode. Each is at a random step, which is drawn as the episode goes on.


class Played(NamedTuple):
    episodes: Arrays  # Their records, each `[members, episodes]`.
    samples: Arrays  # Each `[members, rows, ...]`.
    rewards: np.ndarray  # At least the lowest and the highest of each episode.
    has_terminated: bool
    steps: int


class OnCopies:
    """A call into TensorFlow acts in all copies, whichever members are playing in them."""

    def __init__(
        self,
        agent: LearningAgent,
        spec: AgentSpec,
        envs: Rounds,
        count: int,
        channels: Sequence[str],
    ) -> None:
        assert isinstance(spec.sampler, Generations)
        self._agent, self._sampler, self._envs = agent, spec.sampler, envs
        self._count, self._channels = count, channels
        self._numbers = [leaf.name for leaf in spec.interface.observations.numbers]
        self._has_one_seed = isinstance(envs, UsersVectorEnvs)

    def play(self, stream: int, episodes: int, are_shared: bool) -> Played:
        """The number of episodes is rounded, so that few copies are idle."""
        population, places, rounds = self._sampler.population, [], []
        for members, numbers in self._rounds(episodes):
            own = numbers if are_shared else numbers * population + members
            rounds.append(self._round(members, [derive_seed(stream, x) for x in own.tolist()]))
            places.append(members)
        records, samples, rewards, terminations, steps = zip(*rounds, strict=True)
        by_member = np.argsort(np.concatenate(places), kind="stable").reshape(population, -1)
        sampled = arrays.rows(arrays.concatenate(samples), by_member)
        return Played(
            arrays.rows(arrays.concatenate(records), by_member),
            arrays.each(lambda x: x.reshape(population, -1, *x.shape[3:]), sampled),
            np.concatenate(rewards),
            any(terminations),
            sum(steps),
        )

    def _rounds(self, episodes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each copy's member, and the number of its episode."""
        population, count = self._sampler.population, self._count
        at_once = count if self._has_one_seed else max(1, count // population)
        if episodes > at_once or self._has_one_seed:
            episodes = at_once * max(1, round(episodes / at_once))
        numbers, members = np.divmod(np.arange(episodes * population), population)
        if self._has_one_seed:
            numbers, members = (x[np.argsort(members, kind="stable")] for x in (numbers, members))
        for start in range(0, len(members), count):
            yield members[start : start + count], numbers[start : start + count]

    def _round(self, members: np.ndarray, seeds: list[int]) -> tuple[Any, ...]:
        agent, count, used = self._agent, self._count, np.arange(len(seeds))
        observations = self._envs.start([*seeds, *[None] * (count - len(seeds))])
        state, is_playing = {"member": np.resize(members, count)}, np.arange(count) < len(seeds)
        tally, carried = Tally(count, self._channels), Carried(agent.model.carried, count)
        samples, rewards, has_terminated = dict[str, np.ndarray](), list[np.ndarray](), False
        rng, playing, steps = generator(seeds[0], "samples"), used, 0
        while len(playing) and len(rewards) != self._sampler.search_episode_steps:
            inputs = {"observation": observations | carried.arrays, "state": state}
            outputs = agent.cycle.run(inputs)[1]
            actions = outputs["actions"]
            if not np.isfinite(actions[playing]).all():
                raise Diverged(agent.steps, "the policy's action is not finite")
            for slot in np.flatnonzero(rng.random(_SAMPLES) * (len(rewards) + 1) < 1):
                for name, x in ((x, (observations | outputs)[x]) for x in (SEEN, *self._numbers)):
                    if name not in samples:
                        samples[name] = np.zeros((len(used), _SAMPLES, *x.shape[1:]), x.dtype)
                    samples[name][playing, slot] = x[playing]
            step = self._envs.play_on(actions, is_playing)
            if self._sampler.monitor:
                agent.buffer.add(
                    arrays.rows(observations, playing), actions[playing], step, playing
                )
            tally.add(playing, step.rewards, step.channels)
            carried.advance(observations, actions, None)
            rewards.append(step.rewards)
            assert step.observations
            observations, steps = step.observations, steps + len(playing)
            if np.count_nonzero(step.ended):
                has_terminated |= bool(step.terminated.any())
                is_playing[playing[step.ended]], playing = False, playing[~step.ended]
        agent.buffer.store.end_episodes(used)
        steps = count * len(rewards) if self._has_one_seed else steps
        return tally.records(used), samples, np.concatenate(rewards), has_terminated, steps


class InGraph:
    """A GraphEnv draws for a whole batch from one seed, so it is mapped over the members."""

    def __init__(
        self, agent: LearningAgent, spec: AgentSpec, simulator: Simulator, info_keys: Sequence[str]
    ) -> None:
        sampler = spec.sampler
        assert isinstance(sampler, Generations)
        assert sampler.search_episode_steps
        self._agent, self._spec, self._simulator = agent, spec, simulator
        self._population, self._cap = sampler.population, sampler.search_episode_steps
        # For each member. It is fixed, so that a generation is compiled once.
        self.count = max(1, spec.num_envs // self._population)
        self._rows = self._population * self.count
        self._info_keys = {name: InfoKey.of(name) for name in info_keys}
        self._program: Any = None

    @property
    def compiles(self) -> bool:
        def one_step(seed: tf.Tensor) -> Any:
            actions = self._spec.interface.actions
            zeros = tf.zeros([self._rows, *actions.shape], actions.dtype)
            return self._transition(self._begin(seed), zeros, seed)

        return not calls.op_that_xla_lacks(one_step, tf.zeros(2, tf.int64))

    def play(self, stream: int, episodes: int, are_shared: bool) -> Played:
        given = tf.constant(stream, tf.int64)
        if self._program is None:
            self._program = calls.compiled_nests(self._generation, [given], "xla")
        ends = tf.nest.map_structure(
            lambda x: x.numpy().reshape(self._population, -1, *x.shape[2:]), self._program(given)
        )
        if not all(np.isfinite(x).all() for x in (ends["record"]["return"], ends["sum"])):
            cause = BadValue("a reward or an observation is not finite")
            raise fault_of(self._simulator.name, "transition", cause)
        rewards = np.append(ends["lowest"], ends["highest"])
        steps = int(ends["record"]["length"].sum())
        return Played(ends["record"], ends["samples"], rewards, ends["terminated"].any(), steps)

    # All below is traced. Tensors lead with the rows: one member's episodes, then the next one's.

    def _for_each_member(self, function: Callable[[Any], Any], nest: Any) -> Any:
        split = tf.nest.map_structure(
            lambda x: tf.reshape(x, [self._population, self.count, *x.shape[1:]]), nest
        )
        mapped = tf.vectorized_map(function, split, warn=False)
        return tf.nest.map_structure(lambda x: tf.reshape(x, [self._rows, *x.shape[2:]]), mapped)

    def _begin(self, seed: tf.Tensor) -> tuple[Place, Tensors]:
        place = self._simulator.begin(self.count, seed)
        return tf.nest.map_structure(
            lambda x: tf.tile(x, [self._population] + [1] * (x.shape.rank - 1)),
            (place, self._simulator.observe(place)),
        )

    def _transition(self, at: tuple[Place, Tensors], action: tf.Tensor, seed: tf.Tensor) -> Any:
        def step(given: tuple[Place, Any]) -> Any:
            return self._simulator.step(*given, seed, resets=False)

        taken = for_the_env(self._spec.interface.actions, action)
        return self._for_each_member(step, (at[0], taken))

    def _generation(self, stream: tf.Tensor) -> Any:
        rows, fields = self._rows, self._agent.model.carried.items()
        at = self._begin(tf.stack([stream, 0]))
        past = {name: tf.zeros([rows, *x.shape], x.dtype) for name, x in fields}
        zeros, no = tf.zeros(rows, tf.float64), tf.zeros(rows, tf.bool)
        record = dict.fromkeys(("return", *self._info_keys), zeros)
        ends = {
            "record": record | {"length": tf.zeros(rows, tf.int64)},
            "totals": dict.fromkeys(self._info_keys, tf.zeros([rows, 2], tf.float64)),
            "samples": {
                name: tf.zeros([rows, _SAMPLES, *x.shape[1:]], x.dtype)
                for name, x in self._act(at[1], past)[2].items()
            },
            "lowest": zeros + np.inf,
            "highest": zeros - np.inf,
            "sum": zeros,
            "terminated": no,
            "ended": no,
        }
        return tf.while_loop(
            lambda step, at, past, ends: (step <= self._cap) & ~tf.reduce_all(ends["ended"]),
            functools.partial(self._step, stream),
            (tf.constant(1, tf.int64), at, past, ends),
            parallel_iterations=1,
        )[-1]

    def _act(self, seen: Tensors, past: Tensors) -> tuple[tf.Tensor, Tensors, Tensors]:
        """The actions, the leaves that they were chosen on, and what is sampled."""
        interface, observations = self._spec.interface, self._spec.interface.observations
        leaves = {x.name: tf.cast(seen[x.name], x.stored_dtype) for x in observations.leaves}
        if interface.is_masked:
            leaves[MASK] = tf.reshape(seen[MASK], [-1, interface.actions.mask_width])
        members = np.arange(self._rows) // self.count
        outputs = self._agent.cycle.act(leaves | past, {"member": members})
        numbers = {x.name: tf.cast(seen[x.name], tf.float32) for x in observations.numbers}
        return outputs["actions"], leaves, numbers | {SEEN: outputs[SEEN]}

    def _step(self, stream: tf.Tensor, step: tf.Tensor, at: Any, past: Any, old: Any) -> Any:
        (action, leaves, sampled), seed = self._act(at[1], past), tf.stack([stream, step])
        place, outcome = self._transition(at, action, seed)
        newest = newest_past(leaves, action, tf.ones(self._rows))
        past = {name: tf.concat([x[:, 1:], newest[name][:, None]], 1) for name, x in past.items()}

        paid = tf.cast(outcome.reward, tf.float64)
        record, totals = {"return": old["record"]["return"] + paid, "length": outcome.lengths}, {}
        for name, (key, fold) in self._info_keys.items():
            values = self._simulator.number(outcome.info, key)
            totals[name], record[name] = folded(fold, old["totals"][name], values)
        draws = tf.random.stateless_uniform([_SAMPLES], seed + np.array([1, 0]))
        is_taken, samples = draws * tf.cast(step, tf.float32) < 1, {}
        for name, x in sampled.items():
            slots = tf.reshape(is_taken, [-1] + [1] * (x.shape.rank - 1))
            samples[name] = tf.where(slots, x[:, None], old["samples"][name])
        new = {
            "record": record,
            "totals": totals,
            "samples": samples,
            "lowest": tf.minimum(old["lowest"], paid),
            "highest": tf.maximum(old["highest"], paid),
            "sum": old["sum"] + tf.reduce_sum(tf.cast(sampled[SEEN], tf.float64), axis=1),
            "terminated": outcome.terminated,
            "ended": outcome.ended,
        }
        ends = tf.nest.map_structure(functools.partial(where, old["ended"]), old, new)
        return step + 1, (place, outcome.reached), past, ends
