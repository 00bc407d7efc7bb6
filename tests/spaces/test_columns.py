"""A policy's inputs and outputs by the names of a table."""

import json

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from tfrl.calibration.monitor import Transitions
from tfrl.spaces.columns import Columns
from tfrl.spaces.interface import Interface, Spaces
from tfrl.spaces.leaves import BadValue

COLUMNS = Columns(
    dict(observation=["stock", "sky", "day"], action=["ship", "price"]),
    dict(sky=["rain", "sun"], ship=["air", "sea"]),
)
ACTIONS = spaces.Dict(ship=spaces.MultiDiscrete([2]), price=spaces.Box(0, 9, (1,)))
RECORD = Interface.of(Spaces(COLUMNS.observation_space(), ACTIONS)).record() | COLUMNS.record()
INTERFACE = Interface.from_record(json.loads(json.dumps(RECORD)))


def inputs(table):
    found = INTERFACE.columns.inputs(table, INTERFACE.observations.leaves)
    return {name: values.tolist() for name, values in found.items()}


@pytest.mark.parametrize("form", [dict, pd.Series, lambda row: pd.DataFrame([row])])
def test_columns_are_taken_by_name_in_any_order(form):
    found = inputs(form(dict(day=3, note="x", sky="sun", stock=95)))
    assert found == dict(observation_categories=[[1]], observation_numbers=[[95, 3]])


def test_actions_are_given_by_name():
    outputs = dict(action_ship=np.array([[1], [0]]), action_price=np.array([[2.5], [7]]))
    named = INTERFACE.columns.actions(INTERFACE.actions, outputs)
    assert {k: v.tolist() for k, v in named.items()} == dict(ship=["sea", "air"], price=[2.5, 7])
    again = INTERFACE.columns.action_inputs(named, Transitions(INTERFACE).actions)
    np.testing.assert_equal(again, outputs)


def test_names_and_truth_may_be_spelt_as_in_the_log():
    assert inputs({" Day ": "yes", "SKY": " rain", "stock": "2"})["observation_numbers"] == [[2, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(sky="sunn"), "never had 'sunn'. Did you mean sun"),
        (dict(day="x"), "'day' is not numeric"),
        (dict(day=[1, 2]), "different lengths"),
    ],
)
def test_a_wrong_cell_is_named(change, message):
    with pytest.raises(BadValue, match=message):
        inputs(dict(day=3, sky="sun", stock=95) | change)
