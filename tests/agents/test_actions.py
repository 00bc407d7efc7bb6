"""Masks, actions with many parts, whole numbers, and Tuples and Dicts of actions."""

import itertools

import numpy as np
import pytest
import toys
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import PLAIN, TINY, VECTOR, codes, fitting, run_command, slow, tiny_fit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from simulators import Lockers

import tfrl
from tfrl.spaces import masks
from tfrl.spaces.action_spaces import Abilities, actions_for

MASKED = dict(action_mask=True)
# It takes less time than tracing would.
ONE_UPDATE = dict(steps=32, execution="eager", updates_per_step=0.1, updates_per_cycle=1)
MIXED = spaces.Dict(
    litres=spaces.Box(2, 9, (2,), np.float64),
    route=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    crates=spaces.Box(0, 4, (1,), np.int32),
)


@pytest.mark.parametrize(
    ("agent", "task", "settings"),
    [
        ("dqn", dict(offers="info"), dict(eval_epsilon=0.5, actions="0,2,3,4")),
        ("dqn", dict(offers="method", rows=2), {}),
        ("dqn", dict(offers="observation", rows=6), {}),
        ("ppo", dict(offers="info", rows=2), {}),
        slow("rainbow", dict(offers="info", rows=6), {}),
        slow("ensemble_dqn", dict(offers="method", rows=6), dict(eval_rule="vote")),
        slow("dropout_dqn", dict(offers="info"), dict(exploration="optimism", samples=2)),
        slow("recurrent_dqn", dict(offers="info"), {}),
    ],
)
def test_no_illegal_action_is_ever_taken(agent, task, settings):
    run = tiny_fit(agent, Lockers, env_kwargs=task, **MASKED, **ONE_UPDATE, **settings)
    assert [one["name"] for one in run.summary["baselines"]] == ["random", "constant"]
    env = Lockers(**task)
    observation, _ = env.reset()
    for _ in range(3):
        mask = None if task["offers"] == "observation" else env.shut.ravel()
        observation, *_ = env.step(run.policy.act(observation, mask))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_envs_masks_are_obeyed(mode):
    vector = SyncVectorEnv([lambda: Lockers("method")] * 2, autoreset_mode=mode)
    assert {row["length"] for row in tiny_fit("dqn", vector, **MASKED, **ONE_UPDATE).episodes} == {
        3
    }


def test_the_mask_binds_the_targets_maximum():
    """From state 0, either action leads to state 1. There only action 0 is legal, and pays 1."""
    settings = PLAIN | dict(gamma=0.5, learning_rate=0.02, final_learning_rate_fraction=1)
    agent = tfrl.Agent(
        "dqn",
        spaces.Discrete(2),
        spaces.Discrete(2),
        **MASKED,
        **TINY | settings | dict(num_envs=1),
    )
    for action in (0, 1):
        agent.observe(0, action, 0, 1, False, truncated=True, next_mask=[1, 0], learn=False)
        agent.observe(1, action, [1, 9][action], None, True, learn=False)
    agent.learn(400)
    agent.export("policy")
    outputs = tfrl.load("policy").predict([0, 1, 1], mask=[[1, 1], [1, 0], [1, 1]])
    assert_allclose(outputs["q_values"], [[0.5, 0.5], [1, 9], [1, 9]], atol=0.2)
    assert outputs["action"][1:].tolist() == [0, 1]
    assert agent.act(1, explore=False, mask=[True, False]) == 0
    for mask, message in (
        (None, "mask is missing"),
        ([0, 0], "allows no action"),
        ([1], "1 entries, not 2"),
        ([1, 0.5], "other than 0 and 1"),
    ):
        with pytest.raises(tfrl.UsageError, match=message):
            agent.act(0, mask=mask)


def test_a_mask_that_is_offered_and_not_used_is_a_finding_and_a_hint():
    assert "unused_mask" in codes(tiny_fit("dqn", "Taxi", action_mask=False))
    with pytest.raises(tfrl.RunError, match=r"(?s)is open.*action_mask=true"):
        tiny_fit("dqn", Lockers, action_mask=False)
    with pytest.raises(tfrl.RunError, match="action_mask is on, but there is no"):
        tiny_fit("dqn", "CartPole", **MASKED)
    with pytest.raises(tfrl.UsageError, match="action_mask needs discrete actions"):
        tiny_fit("sac", "Pendulum", **MASKED)


@given(
    st.lists(st.lists(st.booleans(), min_size=1, max_size=3).filter(any), min_size=1, max_size=3),
    st.booleans(),
)
def test_random_actions_are_exactly_the_legal_ones(parts, as_combinations):
    space = spaces.MultiDiscrete(list(map(len, parts)), start=[5] * len(parts))
    actions = actions_for(space, Abilities(choices=True, combinations=as_combinations))
    mask = np.tile(masks.as_bools(actions, parts), (500, 1))
    drawn = masks.random_actions(actions, np.random.default_rng(0), 500, mask)
    assert masks.allow(actions, mask, drawn).all()
    legal = set(itertools.product(*(np.flatnonzero(part) + 5 for part in parts)))
    assert set(map(tuple, actions.to_env(drawn))) == legal


@pytest.mark.parametrize(("sizes", "width"), [([64, 64], 4096), ([64, 65], 129), ([2] * 40, 80)])
def test_q_values_has_every_combination_only_up_to_4096(sizes, width):
    agent = tfrl.Agent("dqn", VECTOR, spaces.MultiDiscrete(sizes), hidden_sizes=(4,))
    outputs = agent._trainer.agent.policy.predict({"observation": np.ones((3, 3), np.float32)})
    assert (outputs["q_values"].shape, outputs["action"].shape) == ((3, width), (3, len(sizes)))


def test_an_options_value_is_that_of_the_best_action_that_has_it():
    space = spaces.MultiDiscrete([2, 3, 1000], start=[0, -1, 0])
    agent = tfrl.Agent("dqn", VECTOR, space, hidden_sizes=(), reward_scale=1, advantage_learning=0)
    bias = np.zeros((1, 1, 1005), np.float32)
    bias[0, 0, [1, 2, 4, 12]] = 3, 6, 9, 30
    agent._trainer.agent.model.assign({"q/per_action/last/bias": bias})
    agent.export("policy")
    outputs = tfrl.load("policy").predict([[0, 0, 0]])
    assert outputs["action"].tolist() == [[1, 1, 7]]
    best = (3 + 9 + 30) / 3
    assert_allclose(outputs["q_values"][0, :6], best - np.array([3, 0, 3, 9, 0, 30]) / 3)


def test_an_integer_box_is_rounded_into_equal_shares():
    actions = actions_for(spaces.Box(-1, 2, (1,), np.int64))
    values = actions.to_env(np.linspace(-1, 1, 400)[:, None])
    assert np.bincount(values[:, 0] + 1).tolist() == [100] * 4
    assert [actions.to_env(actions.from_env([x])[None])[0, 0] for x in (-1, 0, 2)] == [-1, 0, 2]


class Takes(toys.Anything):
    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 4, False, {}


@pytest.mark.parametrize(
    ("agent", "space", "outputs"),
    [
        (
            "auto",
            MIXED,
            {"action_litres", "action_route_0", "action_route_1", "action_crates", "value"},
        ),
        slow("sac", MIXED["crates"], {"action"}),
        slow("dqn", MIXED["crates"], {"action", "q_values"}),
        slow("dqn", MIXED["route"], {"action_0", "action_1", "q_values"}),
    ],
)
def test_an_action_has_one_output_for_each_leaf(agent, space, outputs):
    settings = fitting("ppo" if agent == "auto" else agent, TINY | ONE_UPDATE)
    run = tfrl.fit(agent, lambda: Takes(VECTOR, space), **settings)
    assert run.policy.predict([[0, 0, 0]]).keys() == outputs
    assert space.contains(run.policy.act([0, 0, 0]))
    run_command("export", logdir=run.logdir, output="again")
    assert str(tfrl.load("again").act([1, 0, 0])) == str(run.policy.act([1, 0, 0]))
