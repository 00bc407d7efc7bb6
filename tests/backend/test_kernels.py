"""Every op that tfrl traces could run on a GPU, by TensorFlow's own registries of kernels."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from graph_toys import Dials
from gymnasium import spaces
from helpers import CHOICE, ONLINE_AGENTS, TORQUE, VECTOR, Crash, fitting, is_continuous
from tensorflow.python.framework import kernels

import tfrl
from tfrl.algorithms.declaration import Acted
from tfrl.backend import calls
from tfrl.envs.steps import Step

IMAGE = spaces.Box(0, 255, (2, 12, 12), np.uint8)
_NUMBERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905
EVERY_LEAF = spaces.Dict(
    {name: spaces.Box(0, 1, (3,), np.dtype(name).type) for name in [*_NUMBERS, "bool"]},
    choice=spaces.Discrete(3, dtype=np.int32),
    choices=spaces.MultiDiscrete([2, 3], np.int32),
    switches=spaces.MultiBinary(3),
)
_SHAPE_OPS = (
    "Shape",
    "ShapeN",
    "Size",
    "Rank",
    "VariableShape",
    "TensorListLength",
    "TensorListElementShape",
)
_CONTROL_FLOW = ("While", "StatelessWhile", "If", "StatelessIf")


@functools.cache
def kernels_of(op, device):
    tf.function(lambda: tf.constant(0), jit_compile=True)()  # Registers XLA's kernels.
    found = kernels.get_registered_kernels_for_op(op).kernel
    return [one for one in found if one.device_type in (device, device == "GPU" and "DEFAULT")]


def has_kernel(op, device):
    def allows(constraint):
        value = op.node_def.attr[constraint.name]
        types = [value.type] if value.type else value.list.type
        return set(types) <= set(constraint.allowed_values.list.type)

    return any(all(map(allows, one.constraint)) for one in kernels_of(op.type, device))


def ops_in(graph):
    """Those of its loops and branches too."""
    for op in graph.get_operations():
        yield op
        for value in op.node_def.attr.values():
            if value.HasField("func"):
                yield from ops_in(graph._get_function(value.func.name).graph)


def brings_data_to_the_host(op):
    """TensorFlow keeps int32 on the host, which is free only for shapes and loop counters."""
    takes_data = any(x.dtype != tf.int32 for x in op.inputs)
    gives_int32 = any(x.dtype == tf.int32 for x in op.outputs)
    # A loop's gradient keeps the loop's counter in a list.
    is_counter = op.type == "TensorListPopBack"
    return (
        takes_data
        and gives_int32
        and not is_counter
        and op.type not in (*_SHAPE_OPS, *_CONTROL_FLOW)
    )


def obstacles(function, devices=("GPU", "XLA_GPU_JIT")):
    found = set()
    for op in ops_in(function.graph):
        if op.type != "Placeholder":
            described = f"{op.type}({', '.join(x.dtype.name for x in op.inputs)})"
            found |= {f"no {one} {described}" for one in devices if not has_kernel(op, one)}
            found |= {f"int32 from {described}"} if brings_data_to_the_host(op) else set()
    return found


def one_step(agent, observation, mask):
    leaves = agent._read(observation, "") | agent._read_mask(observation, mask, "")
    action = agent._interface.actions.random(np.random.default_rng(0), 1)
    ended = np.array([True])
    return leaves, Acted(action), Step(leaves, np.ones(1), ended, ended, leaves, {})


def traces(monkeypatch, agent, observations, **settings):
    """Of a cycle that learns and acts, and of the export. Nothing is compiled."""
    cycles = []

    def trace_only(function, specs, execution):
        cycles.append(tf.function(function, autograph=False).get_concrete_function(*specs))
        return lambda *_: tf.zeros(cycles[0].output_shapes, tf.uint32)

    monkeypatch.setattr(calls, "compiled", trace_only)
    actions = settings.pop("space", TORQUE if is_continuous(agent) else CHOICE)
    sizes = dict(hidden_sizes=(4,), batch_size=2, replay_capacity=8, warmup_steps=0)
    settings = fitting(agent, sizes | dict(updates_per_step=1) | settings)
    outer = tfrl.Agent(agent, observations, actions, **settings)
    observation, inner = observations.sample(), outer._trainer.agent
    mask = np.ones(outer._interface.actions.mask_width) if settings.get("action_mask") else None
    for _ in range(8):
        inner.observe(*one_step(outer, observation, mask), None)
    inner.cycle.run(inner._draw(2)[1] | inner.acting.inputs(one_step(outer, observation, mask)[0]))
    assert tf.int32 not in {one.dtype for one in inner.model.variables.values()}
    return cycles[0], inner.policy.function


WITHIN_RAINBOW = (
    "double_dqn",
    "dueling_dqn",
    "noisy_dqn",
    "per_dqn",
    "nstep_dqn",
    "d3qn",
    "c51",
    "qr_dqn",
)
MIXED = spaces.Dict(camera=IMAGE, item=spaces.Discrete(9), speed=VECTOR)
MANY_PARTS = spaces.MultiDiscrete([70, 80])
# The modes differ only in Adam's kernel, and each trace is held against both registries.
CASES = {
    **{
        f"{x}-vector": (x, VECTOR, dict(execution="xla"))
        for x in ONLINE_AGENTS
        if x not in WITHIN_RAINBOW
    },
    **{
        f"{x}-image": (x, IMAGE, dict(execution="graph", torso="nips"))
        for x in ("sac", "bayes_dqn", "ppo")
    },
    "parts": ("dqn", MIXED, dict(space=MANY_PARTS, action_mask=True, history=3, one_hot_limit=4)),
    "mixed-actions": (
        "ppo",
        VECTOR,
        dict(space=spaces.Tuple([MANY_PARTS, TORQUE]), recurrent="lstm", action_mask=True),
    ),
    "every-leaf": ("dqn", EVERY_LEAF, dict(execution="graph")),
    "rmsprop": ("dqn", IMAGE, dict(execution="xla", optimizer="rmsprop", rmsprop_momentum=0.5)),
    "batch-norm": ("ddpg", VECTOR, dict(execution="graph", batch_norm=True, activation="gelu")),
    "bfloat16": ("rainbow", IMAGE, dict(execution="xla", mixed_precision=True)),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_op_has_a_gpu_kernel_and_no_data_is_int32(monkeypatch, case):
    agent, observations, settings = CASES[case]
    cycle, export = traces(monkeypatch, agent, observations, **settings)
    assert {"Bitcast", "StridedSlice", "ConcatV2"} <= {op.type for op in ops_in(cycle.graph)}
    assert sorted(obstacles(cycle)) == []
    assert sorted(obstacles(export, ["GPU"])) == []


@pytest.mark.slow
def test_a_rollout_inside_the_graph_has_gpu_kernels_too(monkeypatch):
    def trace_and_stop(function, specs, execution):
        raise Crash(tf.function(function, autograph=False).get_concrete_function(*specs))

    monkeypatch.setattr(calls, "compiled", trace_and_stop)
    with pytest.raises(Crash) as stopped:
        tfrl.fit("ppo", Dials, num_envs=512, rollout_steps=8, history=2, info_keys=["max(illegal)"])
    cycle = stopped.value.args[0]
    assert "TopKV2" in {op.type for op in ops_in(cycle.graph)}
    assert sorted(obstacles(cycle, ["XLA_GPU_JIT"])) == ["int32 from TopKV2(float32, int32)"]


def test_the_check_finds_what_it_looks_for_inside_a_loop():
    def body(x):
        return [x + tf.cast(tf.argmax(x, output_type=tf.int32), x.dtype) + tf.unique(x)[0][0]]

    loop = tf.function(lambda x: tf.while_loop(lambda x: x[0] < 1, body, [x]), autograph=False)
    found = obstacles(loop.get_concrete_function(tf.TensorSpec([2], tf.uint16)))
    assert {"int32 from ArgMax(uint16, int32)", "no GPU ArgMax(uint16, int32)"} <= found
