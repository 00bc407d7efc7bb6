"""What a constraint charges for a step, and that agents learn to keep within one."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import crashed_run, interface_for, last_checkpoint, long, tiny_fit
from numpy.testing import assert_allclose, assert_equal

import tfrl
from tfrl.common.arrays import Field
from tfrl.envs.constraints import Constraint
from tfrl.experience.penalties import Penalties
from tfrl.experience.store import Store
from tfrl.training.callbacks.steering import Multiplier

INTERFACE = interface_for()


class Budget(gym.Env):
    """Five offers, each worth 0 to 1, and taking one spends 1.

    With 1.5 to spend, the best policy takes those above 0.7, and earns 1.275.
    """

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round, self.offer = 0, self.np_random.random()
        return np.float32([self.offer]), {}

    def step(self, action):
        reward, self.offer = action * self.offer, self.np_random.random()
        self.round += 1
        info = {"spent": action, "regret": action and self.np_random.random() < 0.2}
        return np.float32([self.offer]), reward, self.round == 5, False, info


def charged(text, values, ended, seen=None, capacity=8):
    """A store of steps that paid nothing, and their penalties."""
    fields = {"action": Field((), np.int64), "reward": Field((), np.float64)}
    store, constraint = Store(capacity, 1, INTERFACE.leaves, fields), Constraint.of(text)
    penalties, stream = Penalties([constraint], INTERFACE, 1, capacity, capacity), np.array([0])
    penalties.set(np.array([5.0]), 3, store)
    for step, (value, is_last) in enumerate(zip(values, ended, strict=True)):
        observation = {"observation": np.zeros((1, 3)) if seen is None else seen[step : step + 1]}
        row = dict(observation=observation, action=stream, reward=np.zeros(1))
        slots = store.add(row | {"next_observation": observation}, np.array([is_last]), stream)
        penalties.charge(store, slots, stream, {constraint.expression: np.array([value])})
    return store, penalties


@pytest.mark.parametrize(
    ("text", "costs"),
    [
        ("sum(x) <= 9", [2, 0, 6, 4, 1]),
        ("sum(x) >= 9", [-2, 0, -6, -4, -1]),
        ("mean(x) <= 3", [-1 / 3, 0, 1, 1 / 3, -2 / 3]),
        ("max(x) <= 3", [-1, 0, 4, 0, -2]),
        ("x <= 3", [-1, 0, 4, -2, -2]),
        ("any(x) <= 0.5", [1, 0, 0, 0, 1]),
    ],
)
def test_a_step_is_charged_what_it_adds_to_its_episode_at_the_newest_multiplier(text, costs):
    store, penalties = charged(text, [2, np.nan, 6, 4, 1], [0, 0, 0, 1, 0])
    assert_allclose(store.columns["reward"][:5], -5 * np.array(costs))
    penalties.set(np.array([2.0]), 3, store)
    assert_allclose(store.columns["reward"][:5], -2 * np.array(costs), atol=1e-12)


def test_a_rare_event_is_charged_by_its_chance():
    rng = np.random.default_rng(0)
    seen = rng.uniform(-1, 1, (4_000, 3))
    chances = 0.02 * np.exp(1.5 * seen[:, 0])
    events = rng.random(4_000) < chances
    store, penalties = charged("any(x) <= 0.01", events, np.ones(4_000), seen, 4_000)
    penalties.set(np.array([1.0]), 1, store)
    assert -store.columns["reward"].mean() == pytest.approx(events.mean(), rel=0.01)
    assert np.corrcoef(-store.columns["reward"][~events], chances[~events])[0, 1] > 0.9


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_a_multiplier_settles_where_a_slow_learner_meets_the_limit_in_any_unit(unit):
    """The learner's cost comes to 40 units, divided by one more than the price of a unit."""
    multiplier, rng = Multiplier(Constraint("x", 1, 2 * unit), {}), np.random.default_rng(0)
    multiplier.update(np.full(10, unit), 1, 1e9, 0.4)
    assert multiplier.value == 0
    costs = [40.0]
    for gain in np.geomspace(0.4, 0.05, 100):
        multiplier.update(unit * rng.normal(costs[-1], 0.5, 10), 20, 1e9, gain)
        costs.append(costs[-1] + (40 / (1 + multiplier.value * unit) - costs[-1]) / 3)
    assert np.mean(costs[50:]) == pytest.approx(2, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("dqn", dict(steps=12_000, hidden_sizes=(16,), updates_per_step=0.1)),
        long("ppo", dict(steps=60_000, rollout_steps=32)),
        long("cma_es", dict(steps=60_000)),
    ],
)
def test_an_agent_learns_the_best_policy_within_a_limit(agent, settings):
    run = tfrl.fit(agent, Budget, constraints="sum(spent) <= 1.5", **settings)
    offers = np.linspace(0, 1, 1_001)
    taken = run.policy.predict(offers[:, None])["action"]
    assert 5 * taken.mean() < 1.53
    assert 5 * (taken * offers).mean() > 0.88 * 1.275
    assert run.policy.evaluate(episodes=20).constraints[0]["constraint"] == "sum(spent) <= 1.5"


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", long("ppo")])
def test_a_run_under_constraints_resumes_bit_for_bit(agent):
    settings = dict(steps=400, constraints="sum(spent) >= 4.5, any(regret) <= 0.01", seed=1)
    crashed_run(agent, Budget, at=350, **settings)
    resumed = tfrl.fit(env=Budget, logdir="run", resume=True)
    whole = tiny_fit(agent, Budget, checkpoint_every_steps=40, log_every_steps=14, **settings)
    ours, theirs = (last_checkpoint(run.logdir) for run in (resumed, whole))
    assert ours["steering"]["penalties"]["weights"][0].any()
    for part in ("agent", "steering", "delivered"):
        assert_equal(ours[part], theirs[part])
