"""What users put in `env_kwargs` reaches the environment as they gave it."""

import collections
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import config_for, tiny_fit
from numpy.testing import assert_array_equal
from toys import Market

import tfrl
from tfrl.algorithms.declaration import Task
from tfrl.common.importing import UNIMPORTABLE
from tfrl.config.files import Layer, config_text, read_config
from tfrl.config.python_data import MAX_ARRAY_BYTES, is_same, restored
from tfrl.config.values import as_typed, parse_mapping
from tfrl.envs.factory import find_env
from tfrl.training.config import SCHEMA, resolve_resumed

DAYS = pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo", name="day")
PRICES = np.linspace(1, 2, 25_000, dtype=np.float32)


def assert_as_given(found, given):
    assert type(found) is type(given)
    if isinstance(given, pd.Series):
        pd.testing.assert_series_equal(found, given, check_exact=True)
    elif isinstance(given, np.ndarray):
        assert_array_equal(found, given, strict=True)
        assert found.flags.writeable
    else:
        assert repr(found) == repr(given)


@pytest.mark.parametrize(
    "given",
    [
        PRICES,
        np.array([[1, np.nan], [np.inf, 0.1]]).T,
        np.array(3, np.uint8),
        np.zeros((0, 2), bool),
        np.array(["north", "süd"]),
        np.array([None, "a", (1, 2)], object),
        np.array(["2024-01-31"], "datetime64[D]"),
        pd.Series(PRICES, name="close"),
        pd.Series(PRICES)[5:9],
        pd.Series([1.5, np.nan, 3], DAYS),
        pd.Series([1, 2, 3], DAYS.tz_localize(None)),
        pd.Series(DAYS),
        pd.Series([1], pd.period_range("2024-01", periods=1, freq="M")),
        pd.Series(["a", None], ["x", "y"]),
        (1, (2.5, "no")),
        {"inner": [(1, 2), np.arange(2)]},
        Path("data/prices.csv"),
        list(range(25_000)),
    ],
    ids=lambda given: type(given).__name__,
)
def test_data_comes_back_from_a_config_file_as_it_was_given(given):
    recorded = SCHEMA.parse("env_kwargs", {"x": given})
    assert json.loads(json.dumps(recorded)).keys() == {"x"}
    Path("config.yaml").write_text(config_text({"env_kwargs": recorded}, {}))
    read = read_config(Path("config.yaml"), SCHEMA).values["env_kwargs"]
    assert_as_given(restored(read)["x"], given)
    assert is_same(read, recorded)
    assert len(as_typed(read)) < 200


@pytest.mark.parametrize(
    "given",
    [
        pd.DataFrame({"a": [1]}),
        pd.Series([1], pd.MultiIndex.from_tuples([("a", 1)], names=["x", "y"])),
        pd.Series(pd.Categorical(["a"], categories=["b", "a"])),
        np.ma.masked_array([1, 2], [True, False]),
        np.zeros(1, [("a", float)]),
        np.zeros(MAX_ARRAY_BYTES + 1, np.uint8),
        np.datetime64("2024-01-31", "ns"),
        collections.Counter("a"),
        collections.namedtuple("Point", "x")(1),
    ],
    ids=lambda given: type(given).__name__,
)
def test_what_could_not_come_back_whole_is_passed_on_and_only_named(given):
    assert restored(parse_mapping("env_kwargs", {"x": given}))["x"] is given
    assert SCHEMA.parse("env_kwargs", {"x": given}) == {"x": UNIMPORTABLE + type(given).__name__}


def test_each_copy_of_an_environment_has_its_own_array():
    factory = find_env(Market, parse_mapping("env_kwargs", {"prices": PRICES}))
    first, second = (factory.make().unwrapped.prices for _ in range(2))
    first[0] = 7
    assert second[0] == PRICES[0] == 1


def test_arrays_are_told_apart_by_their_items():
    one, other, as_list = (
        SCHEMA.parse("env_kwargs", {"x": x}) for x in (PRICES, PRICES + 1, PRICES.tolist())
    )
    assert is_same(one, as_list)  # As earlier releases recorded it.
    assert not is_same(one, other)
    assert as_typed(one) != as_typed(other)


def test_a_recorded_array_cannot_hold_a_pickle():
    with pytest.raises(tfrl.UsageError, match="damaged"):
        restored({"<array>": {"dtype": "|O", "shape": [1], "data": "gARLAS4AAAA="}})


@pytest.mark.slow
def test_an_array_reaches_workers_a_resume_and_the_evaluation_of_the_export():
    given = dict(prices=PRICES, demand=pd.Series({"north": 1, "south": 5}), goal=(1, 2))
    first = tiny_fit("dqn", Market, env_kwargs=given, env_workers=1, logdir="run", steps=8)
    resumed = tfrl.fit(logdir="run", resume=True, steps=12, env_workers=0)
    rows = [*first.episodes, *resumed.episodes]
    assert {row["return"] for row in rows} == {14}
    assert rows[-1]["step"] == 12
    assert tfrl.load("run").evaluate(episodes=1).mean_return == 14
    with pytest.raises(tfrl.UsageError, match=r"cannot change.*<ndarray #"):
        tfrl.fit(logdir="run", resume=True, env_kwargs=given | {"prices": PRICES + 1})


def test_a_run_that_recorded_a_list_resumes_with_the_array_that_it_was_given():
    prices = np.array([np.nan, 2.0])
    stored = config_for(env_kwargs={"prices": prices.tolist()}).as_dict()
    again = Layer(SCHEMA.parse_all({"env_kwargs": {"prices": prices}, "steps": 10**6}))
    assert resolve_resumed(SCHEMA.parse_all(stored), [again], Task()).steps == 10**6
