"""An untrained policy that has a table's names."""

import json
from pathlib import Path

from gymnasium import spaces

import tfrl
from tfrl.spaces.columns import Columns
from tfrl.storage.exports import RECORD

ROWS = [dict(stock=9 - n * n, sky=["rain", "sun"][n % 2], day=(-3) ** (n % 4)) for n in range(8)]


def table_policy(path, observation=("stock", "sky", "day"), ship=None):
    categories = {"sky": ["rain", "sun"]} if "sky" in observation else {}
    categories |= {"ship": ship} if ship else {}
    columns = Columns({"observation": list(observation), "action": ["ship"]}, categories)
    small = dict(hidden_sizes=(8,), output_initializer="he", replay_capacity=9, seed=0)
    tfrl.Agent("dqn", columns.observation_space(), spaces.Discrete(3), **small).export(path)
    record = Path(path, RECORD)
    record.write_text(json.dumps(json.loads(record.read_text()) | columns.record()))
    return tfrl.load(path)
