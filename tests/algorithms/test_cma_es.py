import collections

import gymnasium as gym
import numpy as np
import pytest
import toys
from graph_toys import Dials, Shelf, Spoils, Uncompilable
from gymnasium import spaces
from helpers import Crash, last_checkpoint, long, without_wall_time
from numpy.testing import assert_allclose, assert_equal

import tfrl
from tfrl.algorithms.cma_es.search import Layout, Search
from tfrl.training.generations import has_an_order, surveyed
from tfrl.training.resolve import open_plan

BRIEF = dict(population=8, execution="graph", baseline="none", progress=False, eval_every_steps=0)


class Dial(gym.Env):
    """Name a number that is shown in other units. Each episode has a bonus that dwarfs all else."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(9)
    resets = collections.Counter()  # noqa: RUF012

    def __init__(self, labels=tuple(range(9))):
        self.labels = labels

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets[seed] += 1
        self.left, self.bonus = 5, self.np_random.normal(0, 1e4)
        return self.show(), {}

    def show(self):
        self.number = self.np_random.integers(9)
        return np.float32([5e4 - 300 * self.number])

    def step(self, action):
        self.left, miss = self.left - 1, abs(self.labels[action] - self.number)
        return self.show(), self.bonus - miss, False, not self.left, {"miss": miss}


def outputs(standard, weights, layout):
    hidden, last = layout.layers(weights)
    features = np.c_[standard, np.tanh(standard @ hidden[:-1] + hidden[-1])]
    return features @ last[:-1] + last[-1]


def test_shared_episodes_show_a_gain_that_luck_would_hide():
    Dial.resets.clear()
    run = tfrl.fit("cma_es", Dial, steps=12_000, info_keys="mean(miss)", **BRIEF)
    assert run.config.ordered_choices
    assert run.summary["info"]["mean(miss)"] < 0.6  # The best constant misses by 2.2.
    assert np.median([count for count in Dial.resets.values() if count > 2]) == 8
    assert run.policy.act([5e4 - 300 * 8]) >= 7
    assert sum(row["length"] for row in run.episodes) == run.steps


@pytest.mark.parametrize("is_ordered", [True, False])
def test_random_play_shows_whether_options_have_an_order(is_ordered):
    class Plain(Dial):
        def step(self, action):
            self.bonus = 0
            return super().step(action)

    labels = list(range(9)) if is_ordered else [4, 0, 5, 8, 3, 1, 6, 7, 2]
    settings = dict(agent="cma_es", env=lambda: Plain(labels))
    with open_plan(settings, None) as (plan, probed, _):
        config = surveyed(plan, probed).config
    assert (config.ordered_choices, config.search_episode_steps) == (is_ordered, 500)


def test_options_that_each_touch_an_input_of_their_own_have_no_order():
    options = np.arange(600) % 12
    noise = np.random.default_rng(0).normal(0, 0.3, (600, 12))
    assert not has_an_order(options, np.eye(12)[options] + noise)
    assert has_an_order(options, options[:, None] / 5 + noise)


@pytest.mark.parametrize("factor", [1e-3, 3.0])
def test_new_units_keep_the_policy(factor):
    rng, layout = np.random.default_rng(0), Layout(((3, 4), (7, 1)))
    search = Search(layout, lambda *given: outputs(*given, layout), np.zeros(1), 8, 0.3, 0)
    weights, inputs = rng.normal(size=19), factor * rng.normal(1, 1, (8, 20, 2))
    search.begin(weights.copy(), np.array([[0.0, 0], [1, 1]]), False)
    before = outputs(inputs.reshape(-1, 2), weights, layout)
    assert_equal(search.ask(), np.tile(weights, (8, 1)))
    search.tell(np.arange(8), np.dstack([inputs, before.reshape(8, 20)]), True)
    centre, scale = search.units
    assert_allclose(scale, factor, rtol=0.2)
    after = outputs((inputs.reshape(-1, 2) - centre) / scale, search.average, layout)
    assert_allclose(after, before, atol=0.01 * before.std())
    assert (np.linalg.norm(layout.layers(search.average)[0][:-1], axis=0) > 0.05).all()


def test_an_input_that_was_all_but_still_moves_the_policy_no_more_than_it_did():
    rng, layout = np.random.default_rng(0), Layout(((3, 1),))
    search = Search(layout, lambda *given: outputs(*given, layout), np.zeros(1), 8, 0.3, 0)
    search.begin(np.array([1.0, 1, 0]), np.array([[0.0, 0], [1e-28, 1]]), False)
    search.tell(np.arange(8), rng.normal(size=(8, 20, 3)) * [1, 1e-40, 1], True)
    assert_allclose(search.average[0], 10)  # The input was cut at 10 deviations.
    assert abs(search.average[2]) <= 10 and search.units[1, 1] == 1


def outcome(run):
    state = last_checkpoint(run.logdir)
    return state["agent"]["variables"], state["generations"], without_wall_time(run.episodes)


@pytest.mark.parametrize("how", [{}, long(dict(env_workers=2)), long(dict(hidden_sizes=(40, 8)))])
def test_a_crashed_search_resumes_bit_for_bit(how):
    def crash(progress):
        if progress.step > 1_200:
            raise Crash

    settings = BRIEF | dict(steps=2_000, num_envs=6, history=2, checkpoint_every_steps=500) | how
    with pytest.raises(Crash):
        tfrl.fit("cma_es", toys.Signpost, logdir="run", callback=crash, **settings)
    resumed = tfrl.fit(logdir="run", resume=True, progress=False)
    unbroken = tfrl.fit("cma_es", toys.Signpost, **settings | dict(env_workers=0))
    assert_equal(outcome(resumed), outcome(unbroken))


@pytest.mark.slow
@pytest.mark.parametrize("env", [Dials, long(Shelf), long(Uncompilable)])
@pytest.mark.filterwarnings("ignore:XLA cannot")
def test_a_graph_env_gives_every_member_the_same_episodes_and_its_mask_is_obeyed(env):
    rows = []
    keys = ["max(illegal)", *["sum(sold)"] * (env is not Dials)]
    settings = BRIEF | dict(steps=1_500, num_envs=32, info_keys=keys, search_std=1e-7)
    run = tfrl.fit("cma_es", env, callback=lambda at: rows.append(at.episodes), **settings)
    luck = np.reshape([x.get("sum(sold)", x["return"]) for x in rows[1]], (8, 4)).round(3)
    lengths = np.reshape([row["length"] for row in rows[1]], (8, 4))
    assert len(set(luck[0])) == 4
    for theirs, length in zip(luck.T, lengths.T, strict=True):  # Dials has two gears to tie.
        assert len(set(theirs)) <= max(len(set(length)), 2)
    assert not any(row["max(illegal)"] for row in run.episodes)


@pytest.mark.long
def test_a_bad_value_inside_the_graph_is_named():
    with pytest.raises(tfrl.RunError, match="not finite"):
        tfrl.fit("cma_es", lambda: Spoils("reward"), steps=500, num_envs=32, **BRIEF)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["vector", "instance", "picture", "monitor"])
def test_it_learns_wherever_the_episodes_come_from(kind):
    env = {
        "vector": gym.vector.SyncVectorEnv([toys.Signpost] * 2),
        "instance": toys.Signpost(),
        "picture": toys.LitSide,
    }.get(kind, toys.Signpost)
    run = tfrl.fit("cma_es", env, steps=3_000, monitor=kind == "monitor", **BRIEF)
    assert run.summary["mean_return"] > (0.9 if kind == "picture" else 7)


def test_your_own_loop_and_actors_are_refused():
    with pytest.raises(tfrl.UsageError, match="cannot learn in your own loop"):
        tfrl.Agent("cma_es", Dial.observation_space, Dial.action_space)
    with pytest.raises(tfrl.UsageError, match="use env_workers"):
        tfrl.fit("cma_es", Dial, num_actors=2)
