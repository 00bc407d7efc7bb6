"""Equal graphs share their compiled code, and a dropped agent leaves nothing behind."""

import gc

import numpy as np
import pytest
import tensorflow as tf
from helpers import CHOICE, TORQUE, VECTOR, long
from tensorflow.python.eager import context

import tfrl
from tfrl.backend import calls

SMALL = dict(hidden_sizes=(4,), batch_size=4, warmup_steps=0, replay_capacity=20)


def used_agent(name, seed, execution="xla", **settings):
    actions = TORQUE if name == "sac" else CHOICE
    agent = tfrl.Agent(name, VECTOR, actions, seed=seed, execution=execution, **SMALL | settings)
    return take_steps(agent)


def take_steps(agent):
    for observation in np.linspace(-1, 1, 9).reshape(3, 3):
        agent.observe(observation, agent.act(observation), 1.0, observation, True, learn=False)
        agent.learn()
    return agent


def weights(agent):
    model = agent._trainer.agent.model
    return {name: value.tobytes() for name, value in model.values(model.variables).items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", long("sac"), long("rainbow")])
def test_agents_with_other_seeds_share_code_and_keep_their_own_weights(name):
    first = used_agent(name, seed=1)
    compiled, before = len(calls._first_with_graph), weights(first)
    second = used_agent(name, seed=2)
    assert len(calls._first_with_graph) == compiled
    assert weights(first) == before != weights(second)


@pytest.mark.slow
def test_borrowed_code_gives_the_bits_of_an_agents_own(monkeypatch):
    used_agent("noisy_dqn", seed=1)
    gc.collect()  # The code outlives the agent for which it was traced.
    borrowing = weights(used_agent("noisy_dqn", seed=2))
    monkeypatch.setattr(calls, "_first_with_graph", {})
    assert weights(used_agent("noisy_dqn", seed=2)) == borrowing


def test_different_graphs_never_share():
    def looped(step):
        return lambda x, y: tf.while_loop(lambda x: x[0] < 20, lambda x: [x + step], [x])[0]

    def branched(factor):
        return lambda x, y: tf.cond(x[0] > 0, lambda: factor * x, lambda: y)

    def reading(variable):
        return lambda x, y: x[: variable.shape[0]] * 0 + tf.reduce_sum(variable)

    def writing(variable, amount):
        def function(x, y):
            variable.assign_add(amount)
            return x

        return function

    counter, long = tf.Variable(0.0), np.arange(500, dtype=np.float32)
    functions = [
        *(lambda x, y: x - y, lambda x, y: y - x, lambda x, y: x + y),
        *(lambda x, y: x * 0.5, lambda x, y: x * 0.5000001),
        *(lambda x, y: tf.split(x, 2)[0], lambda x, y: tf.split(x, 2)[1]),
        *(lambda x, y: tf.cumsum(x), lambda x, y: tf.cumsum(x, reverse=True)),
        *(lambda x, y: x[0] * long, lambda x, y: x[0] * np.where(long == 250, 0, long)),
        *(looped(7.0), looped(9.0), branched(2.0), branched(3.0)),
        *(reading(tf.Variable([1.0])), reading(tf.Variable([1.0, 2.0]))),
        *(writing(counter, 1.0), writing(counter, 10.0)),
    ]
    x, y, before = tf.constant([1.0, 2.0]), tf.constant([5.0, 3.0]), len(calls._first_with_graph)
    for function in functions:
        call = calls.compiled(function, [tf.TensorSpec([2])] * 2, "xla")
        np.testing.assert_array_equal(call(x, y), function(x, y))
    assert counter.numpy() == 22
    assert len(calls._first_with_graph) == before + len(functions)


@pytest.mark.slow
@pytest.mark.parametrize("execution", ["xla", "graph"])
def test_a_dropped_agent_leaves_no_function_graph_or_variable(execution):
    def alive():
        used_agent("dqn", seed=next(seeds), execution=execution).act([0, 0, 0], explore=False)
        while gc.collect():
            pass
        kinds = [type(one) for one in gc.get_objects()]
        counts = [sum(kind in one.__mro__ for one in kinds) for kind in (tf.Graph, tf.Variable)]
        return len(context.context().list_function_names()), *counts

    seeds = iter(range(2))
    gc.freeze()  # Spares each collection a visit to all of TensorFlow.
    try:
        assert alive() == alive()
    finally:
        gc.unfreeze()
