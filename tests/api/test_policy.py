"""What `act` and `predict` take, give and refuse."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import CHOICE, VECTOR
from numpy.testing import assert_equal
from tables import ROWS, table_policy

import tfrl

CODES = [4006381333931, 17, 5]
SHOP = spaces.Dict(item=spaces.Discrete(2_000, start=3), speed=VECTOR)
SEEN = {"item": 2_002, "speed": [0.5, 0, -1]}


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    """Its state is: whether there was a last step, that step's action, item and speed, a memory."""
    path = tmp_path_factory.mktemp("remembering")
    small = dict(hidden_sizes=(4,), memory_size=2, output_initializer="he", replay_capacity=99)
    settings = dict(recurrent="lstm", action_mask=True, normalize_observations=False)
    tfrl.Agent("dqn", SHOP, CHOICE, **small, **settings).export(path)
    return tfrl.load(path)


def test_columns_are_taken_by_name_in_any_order():
    policy, frame = table_policy("model", ["stock", "day"]), pd.DataFrame(ROWS)
    positional = policy.predict(frame[["stock", "day"]].to_numpy())
    assert_equal(policy.predict(pd.DataFrame(frame[["stock", "day"]].to_numpy())), positional)
    shuffled = frame[["day", "sky", "stock"]]
    for batch in shuffled, shuffled.to_dict("list"), shuffled.to_dict("records"):
        assert_equal(policy.predict(batch), positional | {"ship": positional["action"]})
    for row in shuffled.iloc[3], shuffled.iloc[[3]], dict(shuffled.iloc[3]):
        assert policy.act(row) == positional["action"][3]
    assert policy.predict(frame[:0])["ship"].shape == (0,)
    for lacking in frame[["stock", "sky"]], frame[["day", "stock"]].add_prefix("my"):
        with pytest.raises(tfrl.UsageError, match=r"no column .* The policy reads stock, day"):
            policy.predict(lacking)
    with pytest.raises(tfrl.UsageError, match="this table has 8 rows"):
        policy.act(frame)


@pytest.mark.parametrize("ships", [["air", "sea", "rail"], CODES])
def test_categories_are_taken_and_given_by_name(ships):
    policy, frame = table_policy("model", ship=ships), pd.DataFrame(ROWS)
    encoded = {"categories": frame.sky == "sun", "numbers": frame[["stock", "day"]]}
    expected = [ships[index] for index in policy.predict(encoded)["q_values"].argmax(axis=1)]
    assert len(set(expected)) > 1
    assert policy.predict(frame)["ship"].tolist() == expected
    for batch in frame, ROWS, frame.to_numpy(), frame.to_numpy().tolist():
        assert policy.predict(batch)["action"].tolist() == expected
    assert [policy.act(row) for row in ROWS] == expected
    with pytest.raises(tfrl.UsageError, match="must have the columns stock, sky, day"):
        policy.act([1, "sun"])


def test_a_state_that_the_policy_gave_is_taken(remembering):
    state = np.zeros((1, 10))
    for _ in range(3):
        state = remembering.predict([SEEN], [[0, 1]], state)["next_state"]
    assert state[0, :6].tolist() == [1, 1, 2_002, 0.5, 0, -1]


@pytest.mark.parametrize(
    ("where", "value"),
    [(0, 2), (1, 2), (1, 0.5), (2, 2_003), (2, 0), (9, 3e38), (slice(None), 3e38)],
)
def test_any_other_state_is_refused(remembering, where, value):
    state = remembering.predict([SEEN], [[1, 1]])["next_state"]
    state[0, where] = value
    with pytest.raises(tfrl.UsageError, match="state holds a value that this policy never gives"):
        remembering.predict([SEEN], [[1, 1]], state)


def test_each_past_step_and_each_part_of_a_state_has_its_own_range():
    seen, parts = spaces.MultiDiscrete([2, 3], start=[1, 7]), spaces.MultiDiscrete([70, 80])
    tfrl.Agent("dqn", seen, parts, history=3, hidden_sizes=(), replay_capacity=9).export("model")
    policy = tfrl.load("model")
    state = policy.predict([[2, 9]])["next_state"]
    assert state[0, [0, 1, 6, 7, 8, 9]].tolist() == [0, 1, 0, 0, 2, 9]
    state[0, 4:6] = 69, 79
    assert policy.predict([[1, 7]], state=state)["next_state"][0, 2:4].tolist() == [69, 79]
    for place in 0, 4, 5, 7, 8, 9:
        with pytest.raises(tfrl.UsageError, match="state holds a value"):
            policy.predict([[1, 7]], state=state + np.eye(10)[place])


def test_an_input_that_overflows_gives_no_action():
    settings = dict(hidden_sizes=(64,), output_initializer="he", normalize_observations=False)
    tfrl.Agent("dqn", VECTOR, CHOICE, replay_capacity=9, **settings).export("model")
    with pytest.raises(tfrl.UsageError, match="so large that the output q_values is not finite"):
        tfrl.load("model").act([3e38, -3e38, 3e38])


@pytest.mark.parametrize("batch", [[], {"item": np.zeros(0), "speed": np.zeros((0, 3))}])
def test_an_empty_batch_has_an_empty_answer(remembering, batch):
    outputs = remembering.predict(batch, np.zeros((0, 2), bool))
    shapes = {name: values.shape for name, values in outputs.items()}
    assert shapes == {"action": (0,), "q_values": (0, 2), "next_state": (0, 10)}
