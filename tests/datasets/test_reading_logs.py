"""Reading logged episodes, as people save them, and recording them."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import tiny_fit
from numpy.testing import assert_allclose
from simulators import Lockers

from tfrl import UsageError
from tfrl.experience import footprint
from tfrl.storage import tables
from tfrl.training.resolve import plan_run

COLUMNS = dict(
    episode="store",
    observation=["stock", "day"],
    action=["order"],
    reward="profit",
    terminated="closed",
)
HEADER = "store,day,stock,order,profit,closed"
ROWS = [
    "north,1,1200.5,2,-3.5,0",
    "north,2,8,0,10,1",
    "south,1,7.25,5,0.5,0",
    "south,2,6,2,1,0",
    "south,3,5,0,2,0",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def read(content, agent="iql", columns=COLUMNS, **settings):
    Path("log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return plan_run(
        dict(agent=agent, dataset="log.csv", dataset_columns=columns, **settings), None
    ).dataset


def steps_of(dataset, needs_outcomes=True):
    (steps,) = dataset.episodes.steps(dataset.episodes.usable(needs_outcomes))
    return steps | {
        side: steps[side]["observation"].tolist() for side in ("observation", "next_observation")
    }


def test_a_clean_log_and_its_last_row_that_has_no_next_observation():
    dataset = read(CLEAN)
    steps = steps_of(dataset)
    assert steps["observation"] == [[1200.5, 1], [8, 2], [7.25, 1], [6, 2]]
    assert [steps["next_observation"][row] for row in (0, 2, 3)] == [[8, 2], [6, 2], [5, 3]]
    assert dataset.interface.actions.to_env(steps["action"]).tolist() == [2, 0, 5, 2]
    assert steps["reward"].tolist() == [-3.5, 10, 0.5, 1]
    assert steps["terminated"].tolist() == [False, True, False, False]
    assert steps["ended"].tolist() == [False, True, False, True]
    assert len(steps_of(dataset, needs_outcomes=False)["action"]) == 5


def test_a_last_row_with_no_action_is_the_final_observation():
    steps = steps_of(read(CLEAN + "south,4,9,,,\n"))
    assert (steps["next_observation"][-1], len(steps["action"])) == ([9, 4], 5)


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1200,5", "1.200,5"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "mark and CRLF": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "header": CLEAN.replace(HEADER, " Store , DAY,Stock ,Order,Profit,Closed"),
    "title": 'sep=,\n"Orders, 2026",,\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\nsouth,1", "\n\n,,,,,\nsouth,1") + "\n\n",
    "extra columns": "\n".join(f'{row},"a, note",' for row in CLEAN.splitlines()),
    "interleaved": "\n".join([HEADER, ROWS[0], ROWS[2], ROWS[3], ROWS[1], ROWS[4]]),
    "words": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",yes\n"),
    "spaces": CLEAN.replace(",", " , ").replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_log_as_people_save_it_gives_the_clean_result(form):
    clean = read(CLEAN).episodes.digest()
    assert read(SAVED[form]).episodes.digest() == clean


def test_a_row_of_totals_is_left_out():
    with pytest.warns(UserWarning, match="row 7: this is the total"):
        totalled = read(CLEAN + "Total,9,1226.75,9,10,\n")
    assert totalled.episodes.digest() == read(CLEAN).episodes.digest()


def test_episodes_that_are_spelt_almost_alike():
    composed = CLEAN.replace("south", "s\u00fcd")
    assert read(composed.replace("\u00fc", "u\u0308", 1)).episodes.count == 2
    with pytest.warns(UserWarning, match="'South.' and 'south' are read as two episodes"):
        assert read(CLEAN.replace("south", "South.", 1)).episodes.count == 3
    with pytest.warns(UserWarning, match="are read as two episodes"):
        read(CLEAN.replace("south", "\N{FULLWIDTH LATIN SMALL LETTER S}outh", 1))


def test_a_step_column_puts_a_sorted_log_back_in_order():
    shuffled = "\n".join([HEADER, *(ROWS[i] for i in (1, 4, 3, 0, 2))])
    assert (
        read(shuffled, columns=COLUMNS | dict(step="day")).episodes.digest()
        == read(CLEAN).episodes.digest()
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",6,", ",n/a,"), "row 5, column 'stock': 'n/a' is not a finite number"),
        (CLEAN.replace(",6,", ",NaN,"), "row 5, column 'stock': 'NaN' is not a finite"),
        (CLEAN.replace(",6,", ",1e39,"), "row 5, column 'stock': the number is beyond float32"),
        ("A title\n\n" + CLEAN.replace(",6,", ",,"), "row 7, column 'stock': the cell is empty"),
        (CLEAN.replace(",6,2,", ",6,,"), "row 5, column 'order': the cell is empty"),
        (CLEAN.replace("south,2", ",2"), "row 5, column 'store': the cell is empty"),
        (CLEAN.replace("10,1", "10,2"), "row 3, column 'closed': it must be true or false"),
        (CLEAN.replace("7.25", "7,25"), "row 4: there are more cells than the 6 names"),
        (CLEAN.replace("7.25", "7,2,5"), "row 4: there are more cells"),
        (
            HEADER.replace(",", ";") + "\na;1;1.200;2;3;1\n",
            "row 2, column 'stock': the mark in '1.200' could be",
        ),
        (
            GERMAN.replace("7,25", "7.25"),
            "row 4, column 'stock': '7.25' is not a finite number like",
        ),
        (CLEAN.replace("stock", "stocks"), r"no column 'stock'\. Did you mean stocks"),
        (CLEAN.replace("closed", "stock"), "2 columns named 'stock'"),
        (HEADER, "no rows under its header"),
        ("", "is empty"),
        (b"PK\3\4", "Save it as a CSV file"),
        (HEADER + "\na,1,1,1,1,0\nb,1,1,1,1,0", "No step in log.csv has a next observation"),
    ],
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_limits(monkeypatch):
    monkeypatch.setattr(footprint, "MOST_LOGGED_ROWS", 3)
    with pytest.raises(UsageError, match="The limits are 3 rows"):
        read(CLEAN)
    monkeypatch.setattr(tables, "MOST_BYTES", 9)
    with pytest.raises(UsageError, match="over the limit"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("rows", "space", "first"),
    [
        (["0.5,1", "2,3"], spaces.Box(np.float32([0.5]), np.float32([2])), [0.5]),
        ([f"{x},0" for x in range(100)], spaces.Box(0, 99, (1,), np.int64), [0]),
    ],
)
def test_amounts_come_from_the_data(rows, space, first):
    dataset = read("\n".join(["action,observation", *rows]), "bc", {})
    assert dataset.interface.actions.space == space
    assert dataset.interface.actions.to_env(dataset.episodes.actions)[0].tolist() == first


def test_columns_of_different_kinds_become_a_dict():
    dataset = read(
        "x,speed,gear\n0,0.5,1\n0,2.5,3\n", "bc", dict(observation="x", action=["speed", "gear"])
    )
    action = dataset.interface.actions.to_env(dataset.episodes.actions)[1]
    assert (action["gear"].tolist(), action["speed"].tolist()) == ([3], [2.5])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("7,0,1", "row 2, column 'action'.*from 0 to 5"),
        ("0,500,1", "column 'observation'.*from 0 to 499"),
    ],
)
def test_values_must_fit_the_environment(row, message):
    with pytest.raises(UsageError, match=message):
        read(
            f"action,observation,reward\n{row}\n0,0,0\n", columns={}, env="Taxi", action_mask=False
        )
    with pytest.raises(UsageError, match=r"observation has 4 numbers, but log\.csv has 1 columns"):
        read(f"action,observation,reward\n{row}\n", columns={}, env="CartPole")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("sac", "Pendulum", dict(env_kwargs={"max_episode_steps": 5})),
        ("dqn", Lockers, dict(action_mask=True, env_kwargs=dict(offers="observation", rows=3))),
    ],
)
def test_a_recording_reads_back_as_the_episodes_that_were_played(agent, env, settings):
    policy = tiny_fit(agent, env, steps=20, **settings).policy
    result = policy.evaluate(episodes=3, record="log.csv")
    assert len(Path("log.csv").read_text().splitlines()) == 1 + sum(result.lengths)
    dataset = plan_run(dict(agent="iql", env=env, dataset="log.csv", **settings), None).dataset
    episodes = dataset.episodes
    assert (episodes.count, dataset.mean_return()) == (3, pytest.approx(result.mean_return))
    assert episodes.terminated.sum() == 3 * (agent == "dqn")
    again = policy._call(policy._interface.as_inputs(episodes.observations))["action"]
    assert_allclose(dataset.interface.actions.to_env(episodes.actions), again, atol=1e-5)
    with pytest.raises(UsageError, match=r"exists\. Record to a new file"):
        policy.evaluate(record="log.csv")
