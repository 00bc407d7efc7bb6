"""A whole rollout of a `GraphEnv` and its update, in one compiled call.

It does in TensorFlow what the host does for each step of any other environment. Moments and the
reward scale go in and come out as a few numbers, so that the agent's own stay the ones that count.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.agents.agent import LearningAgent, Metrics
from tfrl.agents.policy import to_env
from tfrl.agents.spec import AgentSpec
from tfrl.backend import calls, tf
from tfrl.backend.packing import Packing, pack
from tfrl.common.arrays import Arrays
from tfrl.common.errors import Diverged
from tfrl.common.seeding import derive_seed
from tfrl.config.fields import AUTO
from tfrl.envs import validation
from tfrl.envs.steps import InfoKey
from tfrl.experience.carried import MEMORY, newest_past
from tfrl.experience.moments import MOST_DEVIATIONS
from tfrl.experience.rewards import SCALED_RETURN_BOUND, share_to_follow
from tfrl.experience.rollouts import Rollouts
from tfrl.experience.units import spread_over
from tfrl.graph_envs.simulator import Place, Simulator, Tensors, where
from tfrl.graph_envs.vector import fits
from tfrl.networks.layers import mixed_precision
from tfrl.spaces.actions import Actions, CompositeActions, output_names
from tfrl.spaces.leaves import BadValue, Leaf
from tfrl.spaces.masks import MASK
from tfrl.spaces.structure import assemble

Inputs = dict[str, Any]


class Digest(NamedTuple):
    """What the host learns of a rollout."""

    steps: int
    episodes: Arrays  # Those that ended, with the `step` at which each did.
    action_counts: np.ndarray
    rewards: np.ndarray  # At least the lowest and the highest few.
    ranges: Arrays  # The least and the greatest of each leaf of numbers.


class _Copies(NamedTuple):
    """What each copy carries from step to step."""

    place: Place
    carried: Tensors  # The policy's history and memory.
    totals: Tensors  # The episode's return, and each of `info_keys` with how often it had a value.
    discounted: tf.Tensor  # The rewards since the last termination.


class GraphRollouts:
    def __init__(
        self,
        agent: LearningAgent,
        spec: AgentSpec,
        simulator: Simulator,
        info_keys: Sequence[str],
        counted_actions: int,
        tail: int,
    ) -> None:
        """A digest counts so many discrete actions, and has `tail` rewards of each extreme."""
        assert isinstance(spec.sampler, Rollouts)
        self._agent, self._spec, self._sampler = agent, spec, spec.sampler
        self._simulator, self._counted_actions, self._tail = simulator, counted_actions, tail
        self._info_keys = {name: InfoKey.of(name) for name in info_keys}
        self._starts, self._is_playing = 0, False
        with agent.model.device.scope():
            self._form = self._fresh(0)
            self._variables = [tf.Variable(x, False) for x in tf.nest.flatten(self._form)]
        self._program: Any = None

    def run(self) -> tuple[Digest, Metrics]:
        """After a fault nothing has been learnt, and the next call starts new episodes."""
        agent, sampler, rewards = self._agent, self._sampler, self._agent.buffer.rewards
        if not self._is_playing:
            self._starts += 1
            self._assign(tf.nest.flatten(self._fresh(self._stream)))
        self._is_playing = False
        updates, rate = sampler.pace.gradient_steps, self._spec.optimizer.rate_at
        rate_then = rate(agent.steps + sampler.rows)
        scaling = rewards.largest_return, rewards.state()["followed"] or 0
        outputs = self._call(
            {
                "seed": np.array([self._stream, agent.steps // sampler.num_envs + 1]),
                "minibatches": sampler.minibatches(agent.buffer.rng, 1),
                "moments": tf.nest.map_structure(np.float64, agent.moments.state()),
                "scaling": np.array([*scaling, share_to_follow(updates, rate_then)]),
                "narrowed": np.array(
                    [rewards.zoom, rewards.offset, rewards.even_leak, rewards.steepness]
                ),
            }
        )
        if outputs["fault/row"] >= 0:
            self._raise_fault(outputs)
        self._is_playing, digest = True, self._digest(outputs)
        agent.schedule.steps += sampler.rows
        agent.schedule.updates += 1
        moments = agent.moments.state()
        for name, state in moments.items():
            state |= {key: outputs[f"{key}/{name}"].copy() for key in ("mean", "squares")}
            state["count"] = int(outputs[f"count/{name}"])
        agent.moments.restore(moments)
        rewards.note(digest.rewards)
        rewards.largest_return = float(outputs["largest_return"])
        rewards.has_terminated |= bool(outputs["has_terminated"])
        rewards.follow(updates, rate_then)
        learned = agent.cycle.learned(outputs)
        assert learned
        metrics = agent.checked(learned.metrics, rewards.scale, rewards.offset)
        agent.units.count(
            sampler.rows, len(digest.episodes["step"]), digest.episodes.get("length", ())
        )
        if agent.units.is_look_due:
            leaves = {name: outputs[f"sample/{name}"] for name in agent.moments.vectors}
            agent.units.look(leaves, np.zeros(0), *outputs["sampled_outcomes"])
        agent.units.follow(updates, rate_then)
        return digest, metrics

    def state(self) -> dict[str, Any]:
        copies = [one.numpy() for one in self._variables if self._is_playing]
        return {"seeds_used": self._starts, "copies": [*map(np.asarray, copies)]}

    def restore(self, saved: dict[str, Any]) -> bool:
        """Whether the episodes go on."""
        self._starts = saved["seeds_used"]
        self._is_playing = fits(saved.get("copies", []), self._variables)
        if self._is_playing:
            self._assign(saved["copies"])
        return self._is_playing

    @property
    def _stream(self) -> int:
        return derive_seed(self._spec.seed, "train", self._starts)

    def _fresh(self, stream: int) -> _Copies:
        count, fields = self._sampler.num_envs, self._agent.model.carried.items()
        carried = {name: tf.zeros([count, *x.shape], x.dtype) for name, x in fields}
        totals = {name: tf.zeros([count, 2], tf.float64) for name in self._info_keys}
        zeros = tf.zeros(count, tf.float64)
        place = self._simulator.begin(count, tf.constant([stream, 0], tf.int64))
        return _Copies(place, carried, totals | {"return": zeros}, zeros)

    def _assign(self, values: Sequence[Any]) -> None:
        with self._agent.model.device.scope():
            for variable, value in zip(self._variables, values, strict=True):
                variable.assign(value, read_value=False)

    def _call(self, inputs: Inputs) -> Arrays:
        if self._program is None:
            self._packing = Packing(inputs)

            @mixed_precision(self._spec.device.mixed_precision)
            def cycle(words: tf.Tensor) -> tf.Tensor:
                packed, self._layout = pack(self._cycle(self._packing.unpack(words)))
                return packed

            assert self._spec.device.execution
            self._program = calls.compiled(cycle, [self._packing.spec], self._spec.device.execution)
        words = self._program(self._packing.to_device(tf.nest.flatten(inputs))).numpy()
        return self._layout.read(words)

    def _digest(self, outputs: Arrays) -> Digest:
        count, over = self._sampler.num_envs, np.flatnonzero(outputs["episode/length"])
        names = ("return", "length", *self._info_keys) if len(over) else ()
        episodes = {name: outputs[f"episode/{name}"].ravel()[over] for name in names}
        episodes["step"] = self._agent.steps + (over // count + 1) * count
        numbers = self._spec.interface.observations.numbers
        ranges = {leaf.name: outputs[f"range/{leaf.name}"] for leaf in numbers}
        rewards = outputs["rewards"].astype(np.float64)
        return Digest(self._sampler.rows, episodes, outputs["action_counts"], rewards, ranges)

    def _raise_fault(self, outputs: Arrays) -> None:
        """Has the first bad step checked again, as any other environment's is."""
        index, interface = int(outputs["fault/row"]) % self._sampler.num_envs, self._spec.interface

        def check(side: str) -> None:
            for leaf in filter(_may_be_bad, interface.observations.leaves):
                leaf.cast(outputs[f"fault/{side}/{leaf.name}"], leaf.stored_dtype)
            if interface.is_masked:
                offered = outputs[f"fault/{side}/{MASK}"][None]
                validation.checked_masks(interface.actions, offered, np.ones(1, bool), MASK)

        method = "initial"
        try:
            check("observation")
            if not np.isfinite(outputs["fault/action"]).all():
                raise Diverged(self._agent.steps, "the policy's action is not finite")
            method = "transition"
            validation.checked_reward(outputs["fault/reward"])
            check("next_observation")
        except BadValue as error:
            label = f"environment {index} ({self._simulator.name})"
            raise validation.fault_of(label, method, error, index) from None

    # All below is traced.

    def _cycle(self, inputs: Inputs) -> Tensors:
        copies = tf.nest.pack_sequence_as(self._form, [x.value() for x in self._variables])
        step = functools.partial(self._step, inputs["seed"])
        copies, steps = calls.scan(step, copies, self._sampler.rollout_steps)  # [steps, copies]
        for variable, value in zip(self._variables, tf.nest.flatten(copies), strict=True):
            variable.assign(value, read_value=False)
        outputs = {f"episode/{name}": x for name, x in steps.pop("episode").items()}
        rows = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), steps)
        outputs |= self._summaries(rows) | self._sample(rows) | self._first_fault(rows)

        moments = {}
        for leaf in self._spec.interface.observations.leaves:
            if (before := inputs["moments"].get(leaf.name)) is not None:
                after, moments[leaf.name] = _moments(leaf, before, rows["observation"][leaf.name])
                outputs |= {f"{key}/{leaf.name}": value for key, value in after.items()}
        largest, scale = self._reward_scale(rows["discounted"], *tf.unstack(inputs["scaling"]))
        zoom, offset, even_leak, steepness = tf.unstack(inputs["narrowed"])
        batches = self._batches(steps, scale * zoom, offset, even_leak, inputs["minibatches"])
        returns = tf.cast([scale * zoom, offset, steepness], tf.float32)

        def learn() -> tf.Tensor:
            return self._agent.cycle.learn(batches, dict(moments=moments, returns=returns))[
                "metrics"
            ]

        learning = tf.function(learn, autograph=False).get_concrete_function()
        nothing = functools.partial(tf.zeros, learning.structured_outputs.shape)
        metrics = tf.cond(outputs["fault/row"] < 0, lambda: learning(), lambda: nothing())
        return outputs | {"largest_return": largest, "metrics": metrics}

    def _step(self, seed: tf.Tensor, index: tf.Tensor, copies: _Copies) -> tuple[_Copies, Inputs]:
        seed += tf.cast(index, tf.int64) * np.array([0, 1])
        settings, count, place = self._sampler.rewards, self._sampler.num_envs, copies.place
        leaves = self._leaves(self._simulator.observe(place))
        began = seed[1] - place.lengths
        state = {"episode_seed": (seed[0] + began * count + np.arange(count)) % 2**31}
        extras = self._agent.cycle.act(leaves | copies.carried, state)
        action, memory = extras.pop("actions"), extras.pop(MEMORY, None)
        place, outcome = self._simulator.step(
            place, for_the_env(self._spec.interface.actions, action), seed
        )

        reached, newest = self._leaves(outcome.reached), newest_past(leaves, action, tf.ones(count))
        if MASK in reached:
            reached[MASK] = where(outcome.terminated, 1.0, reached[MASK])
        past = {
            name: tf.concat([x[:, 1:], newest[name][:, None]], axis=1)
            for name, x in copies.carried.items()
            if name != MEMORY
        }
        paid = tf.cast(outcome.reward, tf.float64)
        discounted = copies.discounted * settings.gamma + _clipped(paid, settings.reward_clip)
        totals = {"return": copies.totals["return"] + paid}
        episode = totals | {"length": outcome.lengths * tf.cast(outcome.ended, tf.int64)}
        for name, (key, fold) in self._info_keys.items():
            values = self._simulator.number(outcome.info, key)
            totals[name], episode[name] = folded(fold, copies.totals[name], values)
        kept = past | ({} if memory is None else {MEMORY: memory}), totals
        carried, totals = tf.nest.map_structure(
            lambda x: where(outcome.ended, tf.zeros_like(x), x), kept
        )
        return _Copies(place, carried, totals, where(outcome.terminated, 0 * paid, discounted)), {
            "observation": leaves | copies.carried,
            "action": action,
            "reward": outcome.reward,
            "terminated": outcome.terminated,
            "next_observation": reached | past,
            "extras": extras,
            "discounted": discounted,
            "episode": episode,
            "ended": outcome.ended,
        }

    def _leaves(self, seen: Tensors) -> Tensors:
        """As they would be stored. A mask stays numbers until it has been checked."""
        interface = self._spec.interface
        leaves = {
            x.name: tf.cast(seen[x.name], x.stored_dtype) for x in interface.observations.leaves
        }
        if interface.is_masked:
            flat = tf.reshape(seen[MASK], [-1, interface.actions.mask_width])
            leaves[MASK] = tf.cast(flat, tf.float32)
        return leaves

    def _batches(
        self,
        steps: Inputs,
        scale: tf.Tensor,
        offset: tf.Tensor,
        even_leak: tf.Tensor,
        minibatches: tf.Tensor,
    ) -> Inputs:
        """As `Rollouts.draw` makes them: one copy's steps, then the next one's."""
        sampler = self._sampler

        def by_copy(x: tf.Tensor) -> tf.Tensor:
            x = tf.transpose(x, [1, 0, *range(2, x.shape.rank)])
            return tf.reshape(x, [1, sampler.rows, *x.shape[2:]])

        names = ("observation", "action", "next_observation", "extras")
        batches = tf.nest.map_structure(by_copy, {name: steps[name] for name in names})
        paid, discount = self._outcomes(steps)
        paid -= offset * tf.where(even_leak > 0, even_leak, 1 - discount)
        follows = by_copy(tf.pad(tf.cast(~steps["ended"][:-1], tf.float32), [[1, 0], [0, 0]]))
        follows = tf.reshape(follows, [1, -1, sampler.steps_that_follow])
        batches["extras"] |= {"follows": follows, "minibatches": minibatches}
        return batches | {
            "reward": by_copy(tf.cast(paid * scale, tf.float32)),
            "discount": by_copy(tf.cast(discount, tf.float32)),
            "replay_size": tf.fill([1], float(sampler.rows)),
        }

    def _outcomes(self, steps: Inputs) -> tuple[tf.Tensor, tf.Tensor]:
        """Rewards and discounts, as they would be stored."""
        settings = self._sampler.rewards
        paid = _clipped(tf.cast(steps["reward"], tf.float64), settings.reward_clip)
        return paid, settings.gamma * tf.cast(~steps["terminated"], tf.float64)

    def _sample(self, rows: Inputs) -> Tensors:
        """For `Units.look`."""
        picked, leaves = spread_over(self._sampler.rows), self._agent.moments.vectors
        sample = {
            f"sample/{x}": tf.cast(tf.gather(rows["observation"][x], picked), tf.float32)
            for x in leaves
        }
        outcomes = self._outcomes({x: tf.gather(rows[x], picked) for x in ("reward", "terminated")})
        return sample | {"sampled_outcomes": tf.stack(outcomes)}

    def _reward_scale(
        self, discounted: tf.Tensor, largest: tf.Tensor, followed: tf.Tensor, share: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The largest return so far, and the scale that `Rewards.follow` will arrive at."""
        largest = tf.maximum(largest, tf.reduce_max(tf.abs(discounted)))
        if (given := self._sampler.rewards.reward_scale) != AUTO:
            return largest, tf.constant(given, tf.float64)
        present = tf.where(followed > 0, followed, 1)
        wanted = tf.where(largest > 0, SCALED_RETURN_BOUND / largest, present)
        return largest, tf.where(followed > 0, present * (wanted / present) ** share, wanted)

    def _summaries(self, rows: Inputs) -> Tensors:
        rewards, tail = rows["reward"], self._tail
        if rewards.shape[0] > 2 * tail:
            rewards = tf.concat([x * tf.math.top_k(x * rewards, tail)[0] for x in (-1, 1)], 0)
        counts = tf.zeros(0, tf.int64)
        if self._counted_actions:
            is_taken = rows["action"] == np.arange(self._counted_actions)[:, None]
            counts = tf.reduce_sum(tf.cast(is_taken, tf.int64), axis=1)
        outputs = {"rewards": rewards, "action_counts": counts}
        for leaf in self._spec.interface.observations.numbers:
            x = tf.cast(rows["observation"][leaf.name], tf.float32)
            outputs[f"range/{leaf.name}"] = tf.stack([tf.reduce_min(x, 0), tf.reduce_max(x, 0)])
        return outputs | {"has_terminated": tf.cast(tf.reduce_any(rows["terminated"]), tf.int64)}

    def _first_fault(self, rows: Inputs) -> Tensors:
        """The number of the first row with a bad value, or -1, and what that row holds."""
        interface, actions = self._spec.interface, self._spec.interface.actions
        suspects = {name: tf.cast(rows[name], tf.float32) for name in ("action", "reward")}
        checks = [tf.math.is_finite(x) for x in suspects.values()]
        for side in ("observation", "next_observation"):
            for leaf in filter(_may_be_bad, interface.observations.leaves):
                suspects[f"{side}/{leaf.name}"] = x = rows[side][leaf.name]
                if leaf.categories:
                    starts, counts = np.array(leaf.categories).T
                    x = tf.reshape(tf.cast(x, tf.int64), [-1, leaf.size]) - starts
                checks.append((x >= 0) & (x < counts) if leaf.categories else tf.math.is_finite(x))
            if interface.is_masked:
                suspects[f"{side}/{MASK}"] = x = rows[side][MASK]
                legal = tf.reduce_min(tf.gather(x, actions.mask_columns, axis=1), axis=2) > 0
                by_part = tf.split(legal, actions.choices, axis=1)
                checks += [(x == 0) | (x == 1), *(tf.reduce_any(one, 1) for one in by_part)]
        is_sound = tf.reduce_all(
            [tf.reduce_all(tf.reshape(x, [x.shape[0], -1]), 1) for x in checks], 0
        )
        row = tf.argmin(tf.cast(is_sound, tf.float32))
        # With `x[row]`, TensorFlow would spend a minute on trying to make `row` a constant.
        found = {
            f"fault/{name}": tf.cast(tf.gather(x, row), tf.float64) for name, x in suspects.items()
        }
        return found | {"fault/row": tf.where(tf.gather(is_sound, row), np.int64(-1), row)}


def _may_be_bad(leaf: Leaf) -> bool:
    return bool(leaf.categories) or leaf.stored_dtype.kind == "f"


def _clipped(rewards: tf.Tensor, limit: float | None) -> tf.Tensor:
    return rewards if limit is None else tf.clip_by_value(rewards, -limit, limit)


def _moments(leaf: Leaf, before: Tensors, values: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
    """The state that `Moments.add` would leave, and its `values`."""
    if leaf.picture:
        values = tf.transpose(values, [0, *(axis + 1 for axis in leaf.picture.axes)])
    values = tf.cast(tf.reshape(values, [-1, leaf.features]), tf.float64)
    count, offsets = before["count"] + values.shape[0], values - before["mean"]
    mean = before["mean"] + tf.reduce_sum(offsets, 0) / count
    squares = tf.maximum(before["squares"] + tf.reduce_sum(offsets * (values - mean), 0), 0)
    std = tf.sqrt(squares / count)
    plain = tf.stack([mean, tf.where(std > 0, std, 1), MOST_DEVIATIONS + 0 * mean])
    units = tf.cast(
        tf.where(tf.math.is_nan(before["narrowed"]), plain, before["narrowed"]), tf.float32
    )
    return {"count": count, "mean": mean, "squares": squares}, units


def for_the_env(actions: Actions, action: tf.Tensor) -> Any:
    named = to_env(actions, action, only_float32=False)
    paths = actions.leaves if isinstance(actions, CompositeActions) else [()]
    pairs = zip(paths, output_names(actions), strict=True)
    return assemble(actions.space, {path: named[name] for path, name in pairs})


def folded(fold: str, before: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """As a `Tally` folds: each total beside its count of values, and what a record would hold."""
    (total, count), is_missing = tf.unstack(before, axis=1), tf.math.is_nan(values)
    changed = {
        "last": lambda: values,
        "max": lambda: tf.where(count > 0, tf.maximum(total, values), values),
        "any": lambda: tf.maximum(total, tf.cast(values != 0, tf.float64)),
    }.get(fold, lambda: total + values)()
    total, count = tf.where(is_missing, total, changed), count + tf.cast(~is_missing, tf.float64)
    record = total / count if fold == "mean" else total
    if fold in ("last", "max"):
        record = tf.where(count > 0, total, np.nan)
    return tf.stack([total, count], axis=1), record
