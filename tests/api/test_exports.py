import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import CHOICE, TORQUE, VECTOR, cli, run_command, tiny_fit
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow.core.protobuf import saved_model_pb2

import tfrl
from tfrl.backend import tf
from tfrl.networks.encoder import Observed
from tfrl.storage import exports
from tfrl.storage.exports import FORMAT_VERSION, RECORD, find_model, read_record

OFFSET = spaces.Discrete(3, start=-1)
NESTED = spaces.Dict(
    [
        ("zone", OFFSET),
        ("goal", spaces.Box(-np.inf, np.inf, (5, 1), np.float64)),
        (
            "parts",
            spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[4, 0]), spaces.MultiBinary(2)]),
        ),
    ]
)
CASES = {
    "offset": ("dqn", OFFSET, OFFSET),
    "scalar": ("ddpg", spaces.Box(0, 1, ()), spaces.Box(np.float32([10, 7]), np.float32([20, 7]))),
    "nested": ("sac", NESTED, spaces.Box(-0.1, 0.3, (2, 1), np.float64)),
    "tuple": ("c51", spaces.Tuple([CHOICE, VECTOR]), spaces.MultiDiscrete([2, 3], start=[1, 0])),
    "channels_last": ("dqn", spaces.Box(0, 255, (5, 41, 3), np.uint8), spaces.MultiBinary(2)),
    "channels_first": ("td3", spaces.Box(0, 255, (1, 20, 24), np.uint8), TORQUE),
}


def samples(space, count=5):
    space.seed(0)
    return [space.sample() for _ in range(count)]


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    @functools.cache
    def train(case):
        agent, *both_spaces = CASES.get(case, ("bayes_dqn", VECTOR, OFFSET))
        settings = {"samples": 3} if case == "bayes" else {"learning_rate": 0.3}
        logdir = tmp_path_factory.mktemp(case)
        return tiny_fit(agent, lambda: toys.Anything(*both_spaces), logdir=logdir, **settings)

    return train


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_space_trains_and_exports(run_of, case):
    _, observation_space, action_space = CASES[case]
    policy = tfrl.load(run_of(case).logdir)
    assert (policy.observation_space, policy.action_space) == (observation_space, action_space)
    for observation in samples(observation_space):
        action = policy.act(observation)
        assert action_space.contains(action)
        assert action.dtype == action_space.dtype


def test_a_dicts_leaves_are_named_inputs_and_reach_the_network_as_in_training():
    agent = tfrl.Agent("dqn", NESTED, CHOICE, normalize_observations=False)
    agent.export("model")
    inputs = (
        tf.saved_model.load("model").signatures["serving_default"].structured_input_signature[1]
    )
    assert {name: (spec.dtype.name, spec.shape[1:]) for name, spec in inputs.items()} == {
        "observation_goal": ("float32", (5, 1)),
        "observation_parts_0": ("int64", (2,)),
        "observation_parts_1": ("int64", (2,)),
        "observation_zone": ("int64", ()),
    }
    observation = {"zone": 1, "parts": ([5, 0], [1, 0]), "goal": np.full((5, 1), 9)}
    features = tf.constant([[9.0] * 5 + [0, 1] + [1, 0, 0] + [1, 0] + [0, 0, 1]])
    model = agent._trainer.agent.model
    assert_array_equal(model.encoder(agent._read(observation, "")).features, features)
    expected = model.learner.predict(Observed(features))["q_values"]
    assert_allclose(tfrl.load("model").predict([observation])["q_values"], expected, rtol=1e-5)


def test_a_saturated_float64_action_stays_in_its_space():
    space = spaces.Box(np.array([0.1, -0.7]), np.array([0.3, 0.1]), dtype=np.float64)
    agent = tfrl.Agent("ddpg", VECTOR, space, hidden_sizes=())
    agent._trainer.agent.model.weights["actor/mlp/last/kernel"].assign(np.full((1, 3, 2), 1e6))
    agent.export("model")
    actions = tfrl.load("model").predict([[-1, -1, -1], [1, 1, 1]])["action"]
    assert all(space.contains(action) for action in actions)
    assert_allclose([actions.min(axis=0), actions.max(axis=0)], [space.low, space.high])


@pytest.fixture(scope="module")
def dropout_run(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("exports") / "caf\xe9 [1] *run?"
    return tiny_fit("dropout_dqn", "CartPole", logdir=logdir, samples=4, execution="xla")


def test_an_export_holds_no_compiled_function(dropout_run):
    saved = saved_model_pb2.SavedModel.FromString(
        (find_model(dropout_run.logdir) / "saved_model.pb").read_bytes()
    )
    functions = saved.meta_graphs[0].graph_def.library.function
    attributes = [f.attr for f in functions] + [node.attr for f in functions for node in f.node_def]
    assert functions
    assert not any("_XlaMustCompile" in attr and attr["_XlaMustCompile"].b for attr in attributes)


@pytest.mark.slow
def test_an_export_runs_in_a_fresh_session_with_tensorflow_alone(dropout_run):
    script = """
import json, sys
sys.modules.update(tfrl=None, tf_keras=None, tensorflow_probability=None)
import tensorflow.compat.v1 as tf
with tf.Session(graph=tf.Graph()) as session:
    graph = tf.saved_model.load(session, ["serve"], sys.argv[1])
    signature = graph.signature_def["serving_default"]
    feed = {signature.inputs["observation"].name: [[0.1, 0.2, 0.0, -1.0]]}
    print(json.dumps({k: session.run(v.name, feed).tolist() for k, v in signature.outputs.items()}))
"""
    arguments = [sys.executable, "-c", script, shutil.copytree(find_model(dropout_run.logdir), "m")]
    outputs = json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)
    for name, values in dropout_run.policy.predict([[0.1, 0.2, 0, -1]]).items():
        assert_allclose(outputs[name], values, rtol=1e-4)


@pytest.mark.slow
def test_the_export_command_gives_the_runs_own_model(dropout_run):
    run_command("export", logdir=dropout_run.logdir, output="rebuilt")
    cli("export", "--logdir=rebuilt", "--output=again")
    batch = np.random.default_rng(0).normal(0, 0.1, (9, 4))
    outputs = tfrl.load("again").predict(batch)
    for name, values in dropout_run.policy.predict(batch).items():
        assert_array_equal(outputs[name], values)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["nested", "channels_last", "bayes"])
def test_a_lite_model_answers_as_the_saved_model_does(run_of, case):
    from ai_edge_litert.interpreter import Interpreter

    run = run_of(case)
    observation_space = run.policy.observation_space
    run_command("export", logdir=run.logdir, output="policy.tflite")
    lite = Interpreter("policy.tflite").get_signature_runner()
    for batch in (samples(observation_space, 1), samples(observation_space, 4)):
        outputs = lite(**run.policy._interface.observations.inputs(batch))
        for name, values in run.policy.predict(batch).items():
            assert_allclose(
                outputs[name], values, rtol=1e-3, atol=2e-3 if name == "novelty" else 1e-4
            )


@pytest.mark.slow
def test_an_atari_export_maps_its_actions_back_and_records_its_protocol():
    settings = dict(actions="left,right", torso="nips", eval_max_episode_steps=5, eval_episodes=1)
    with pytest.warns(UserWarning, match="cap"):
        run = tiny_fit("dqn", "ALE/Pong-v5", **settings)
    outputs = run.policy.predict(np.array(samples(run.policy.observation_space)))
    assert_array_equal(outputs["action"], np.array([3, 2])[outputs["q_values"].argmax(axis=1)])
    env = json.loads((find_model(run.logdir) / RECORD).read_text())["env"]
    assert (env["id"], env["preprocessing"]["sticky_actions"]) == ("Pong", 0.25)
    assert [
        run.policy._factory(name, {}, None).preprocessing.sticky_actions
        for name in ("Pong", "Pong-v4")
    ] == [
        0.25,
        0,
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda policy: policy.act(np.zeros((2, 4))), r"has shape \(2, 4\), not \(4,\)"),
        (lambda policy: policy.predict(np.zeros(4)), "not a batch of"),
        (lambda policy: policy.act([0, 0, 0, np.nan]), "NaN"),
        (lambda policy: policy.evaluate("Acrobot"), "but the policy observes"),
        (lambda policy: tfrl.load("nowhere"), "nowhere does not exist"),
    ],
)
def test_mistakes_with_a_policy_are_named(dropout_run, call, message):
    with pytest.raises(tfrl.UsageError, match=message):
        call(dropout_run.policy)


def test_inputs_reach_their_own_tensors_whatever_their_names():
    space = spaces.Dict({key: spaces.Box(-1, 1, (1,)) for key in ("b", "C", "a_", "aa", "Z")})
    agent = tfrl.Agent("dqn", space, CHOICE, execution="graph", output_initializer="he")
    agent.export("model")
    values = {key: np.float32([[index]]) for index, key in enumerate(space)}
    named = {f"observation_{key}": tf.constant(value) for key, value in values.items()}
    model = tf.saved_model.load("model")
    expected = model.signatures["serving_default"](**named)["q_values"]
    policy, swapped = tfrl.load("model"), values | {"a_": values["aa"], "aa": values["a_"]}
    assert policy.predict(values)["q_values"].tolist() == expected.numpy().tolist()
    assert policy.predict(swapped)["q_values"].tolist() != expected.numpy().tolist()
    with pytest.raises(tfrl.UsageError, match="distinct names"):
        tfrl.Agent("dqn", spaces.Dict(b=VECTOR, B=VECTOR), CHOICE)


def test_a_run_never_writes_a_version_twice_and_its_newest_is_the_highest(monkeypatch):
    def write(policy, path, record):
        assert not path.exists()
        (path / RECORD).parent.mkdir(parents=True)
        (path / RECORD).write_text(json.dumps(record | {"format_version": FORMAT_VERSION}))

    def steps_in(folder):
        return {int(x.name): read_record(x)["step"] for x in Path(folder).glob("*/") if x != mine}

    monkeypatch.setattr(exports, "write_saved_model", write)
    (mine := Path("export/83")).mkdir(parents=True)
    for step, score in (40, 1), (80, 5), (80, 5), (40, 2), (60, 3), (120, 4):
        versions = exports.RunExports(Path(), keep=4)  # As after a resume.
        newest = versions.add(None, {"step": step, "mean_return": score})
        assert (int(newest.name), versions.ends_with({"step": step})) == (
            max(steps_in("export")),
            True,
        )
    assert steps_in("export") == {81: 80, 82: 40, 84: 60, 120: 120}
    assert (steps_in("best"), versions.ends_with({"step": 80}), mine.exists()) == (
        {81: 80},
        False,
        True,
    )


@pytest.mark.slow
def test_reaching_the_wanted_return_exports_its_step_once():
    run = tiny_fit("dqn", toys.Counter, stop_at_return=3, eval_every_steps=30, keep_exports=9)
    written = exports.exported_by_a_run(run.logdir / "export")
    assert {path.name: record["step"] for path, record in written.items()} == {"30": 30}
