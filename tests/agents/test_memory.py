"""Policies that remember: what they carry in training is what their export carries."""

import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import (
    TINY,
    VECTOR,
    fitting,
    last_checkpoint,
    long,
    play,
    replay_of,
    run_command,
    slow,
    tiny_fit,
)
from numpy.testing import assert_allclose, assert_equal
from simulators import Glimpse

import tfrl
from tfrl.backend import tf
from tfrl.experience.carried import as_state
from tfrl.networks.settings import MemorySettings
from tfrl.networks.torsos import Recurrent

SHORT_MEMORY = dict(
    sequence_steps=6, burn_in_steps=0, memory_size=16, batch_size=96, execution="graph"
)
SENSORS = spaces.Dict(speed=VECTOR, gear=spaces.Discrete(3, start=4))
KINDS = {
    "history": ("ddpg", spaces.Box(-3, 5, (2,)), dict(history=3, noise_sigma=0)),
    "gru": (
        "recurrent_dqn",
        spaces.Discrete(3),
        dict(epsilon_start=0, epsilon_end=0, sequence_steps=2),
    ),
    "lstm": (
        "ppo",
        spaces.Box(-3, 5, (2,)),
        dict(recurrent="lstm", initial_std=1e-6, learning_rate=1e-9, memory_size=5),
    ),
}


def agent_for(kind, **changes):
    name, actions, settings = KINDS[kind]
    calm = dict(num_envs=1, warmup_steps=0, output_initializer="he", progress=False)
    env = toys.Anything(SENSORS, actions)
    return tfrl.Agent(
        name, SENSORS, actions, **fitting(name, TINY | calm | settings | changes)
    ), env


@pytest.mark.parametrize("recurrent", ["gru", "lstm"])
def test_a_sequence_equals_its_steps_and_restarts_where_it_is_told(recurrent):
    rng, settings = np.random.default_rng(0), MemorySettings(recurrent, 4)
    layer = Recurrent(3, settings, rng)
    x, given = (tf.constant(rng.normal(size=(6, n)), tf.float32) for n in (3, settings.width))
    follows = [0, 1, 0, 0, 1, 1]
    features, memories = layer(x, given, tf.reshape(tf.constant(follows, tf.float32), [2, 3]))
    for row, does_follow in enumerate(follows):
        before = memories[row - 1] if does_follow else given[row]
        alone = layer(x[row][None], before[None], None)
        assert_allclose(features[row], alone[0][0], atol=1e-6)
        assert_allclose(memories[row], alone[1][0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_an_export_acts_as_the_agent_does_and_forgets_each_episode(kind):
    from ai_edge_litert.interpreter import Interpreter

    agent, env = agent_for(kind)
    agent.export("policy")
    run_command("export", logdir="policy", output="policy.tflite")
    policy, lite = tfrl.load("policy"), Interpreter("policy.tflite").get_signature_runner()
    episodes = []
    for seed in (0, 1, 0):
        observation, over, state, actions = env.reset(seed=seed)[0], False, None, []
        policy.reset()
        while not over:
            actions.append(agent.act(observation))
            assert_allclose(policy.act(observation), actions[-1], atol=1e-4)
            assert_allclose(agent.act(observation, explore=False), actions[-1], atol=1e-4)
            inputs = policy._interface.observations.inputs([observation]) | policy._states(state, 1)
            state = policy.predict([observation], state=state)["next_state"]
            assert_allclose(lite(**inputs)["next_state"], state, atol=1e-4)
            following, reward, over, _, _ = env.step(actions[-1])
            agent.observe(observation, actions[-1], reward, following, over, learn=False)
            inner = agent._trainer.agent
            carried = as_state(inner.model.carried, inner.acting.state()["carried"])
            assert_allclose(carried, state * (not over), atol=1e-4)
            observation = following
        episodes.append(actions)
    assert_allclose(episodes[0], episodes[2], atol=1e-4)
    assert not np.allclose(state, policy.predict([observation])["next_state"])


def test_no_memory_leaks_between_environments_or_episodes():
    lengths = iter([3, 3, 3, 3, 5, 3, 3])
    task = dict(warmup_steps=0, updates_per_step=1e-3, steps=30, updates_per_cycle=1)
    stop = dict(
        callback=lambda progress: progress.step >= 30, history=1, normalize_observations=False
    )
    run = tiny_fit("recurrent_dqn", lambda: toys.Counter(next(lengths, 3), start=1), **task | stop)
    columns = last_checkpoint(run.logdir)["agent"]["replay"]["store"]["columns"]
    counts, memories = columns["observation/observation"][:, 0] - 1, columns["memory"]
    assert not memories[counts == 0].any()
    for count in (1, 2):  # The weights never change, so equal pasts give equal memories.
        assert memories[counts == count].any()
        assert_allclose(memories[counts == count].std(axis=0), 0, atol=1e-6)


@pytest.mark.parametrize("kind", [slow(kind) for kind in KINDS])
def test_an_agent_that_is_saved_between_acting_and_observing_goes_on_exactly(kind):
    agent, env = agent_for(kind, hidden_sizes=())
    play(agent, env, 10)
    observation, following = SENSORS.sample(), SENSORS.sample()
    action = agent.act(observation)
    agent.save("saved")
    states = []
    for one in (agent, tfrl.Agent.restore("saved")):
        one.observe(observation, action, 1, following, False)
        play(one, env, 3)  # Within the one episode that `play` seeds.
        states.append(one._trainer.agent.state())
    assert_equal(*states)


def test_history_takes_no_room_in_replay():
    sizes = [
        sum(
            x.nbytes
            for x in replay_of(
                tiny_fit("dqn", "CartPole", history=n, steps=8).logdir
            ).store.columns.values()
        )
        for n in (1, 9)
    ]
    assert sizes[0] == sizes[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        long("dqn", dict(history=6, steps=8_000)),
        long("recurrent_dqn", dict(steps=8_000)),
        ("recurrent_dqn", dict(steps=4_000, **SHORT_MEMORY)),
        long("ppo", dict(recurrent="gru", steps=20_000)),
    ],
)
@pytest.mark.long
def test_a_glimpse_is_remembered(agent, settings):
    assert tfrl.fit(agent, Glimpse, eval_every_steps=0, **settings).summary["mean_return"] == 6
