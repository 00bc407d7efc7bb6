import json

import numpy as np
import pytest
from gymnasium import spaces
from helpers import interface_for

from tfrl import UsageError
from tfrl.spaces.action_spaces import actions_for
from tfrl.spaces.interface import Interface


def test_box_actions_map_to_low_centre_and_high_and_back():
    actions = actions_for(spaces.Box(np.float32([10, -1, 7]), np.float32([20, 0, 7])))
    unit = np.float32([[-1] * 3, [0] * 3, [1] * 3])
    assert actions.to_env(unit).tolist() == [[10, -1, 7], [15, -0.5, 7], [20, 0, 7]]
    assert actions.from_env([20, -1, 7]).tolist() == [1, -1, 0]


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_unbounded_actions_are_refused_by_dimension(bound):
    with pytest.raises(UsageError, match="Action dimension 1 "):
        actions_for(spaces.Box(np.float32([0, -bound]), np.float32([1, bound])))


def test_spaces_survive_strict_json():
    parts = [("z", spaces.Box(-np.inf, np.float32([1, np.inf]))), ("a", spaces.MultiBinary([2, 2]))]
    space = spaces.Tuple([spaces.Dict(parts), spaces.MultiDiscrete([2, 3], start=[-1, 4])])
    record = json.dumps(
        interface_for(space, spaces.Discrete(3, start=-1)).record(), allow_nan=False
    )
    rebuilt = Interface.from_record(json.loads(record))
    assert (rebuilt.observations.space, rebuilt.actions.table.tolist()) == (space, [-1, 0, 1])
