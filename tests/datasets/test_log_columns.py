"""What a log's columns mean: roles, order, dates, totals, categories and next observations."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import toys

from tfrl import UsageError
from tfrl.storage import tables
from tfrl.training.resolve import plan_run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def read(source, agent="iql", settings=None, **columns):
    """`source` is a DataFrame or a file's text."""
    if isinstance(source, str):
        Path("log.csv").write_text(source)
        source = "log.csv"
    request = dict(agent=agent, dataset=source, dataset_columns=columns, **settings or {})
    return plan_run(request, None).dataset


def log(rows=4, **columns):
    """Unless `columns` say otherwise, the observation counts the rows."""
    plain = dict(observation=np.arange(rows), action=np.arange(rows) % 2, reward=1.0)
    return pd.DataFrame(plain | columns)


def csv(table, **options):
    return table.to_csv(index=False, **options)


def moves(dataset):
    """Each step that is learnt from, as its observation's and its next one's first number."""
    (steps,) = dataset.episodes.steps(dataset.episodes.usable(True))
    sides = (steps[side]["observation"][:, 0] for side in ("observation", "next_observation"))
    return [(int(one), int(other)) for one, other in zip(*sides, strict=True)]


def actions(dataset):
    interface = dataset.interface
    outputs = {"action": interface.actions.to_env(dataset.episodes.actions)}
    return interface.columns.actions(interface.actions, outputs)["action"].tolist()


class OffersAMask(gym.Wrapper):
    def action_masks(self):
        return np.ones(2, bool)


IN_ORDER = [(0, 1), (1, 2), (2, 3)]


def test_a_role_that_is_left_out_goes_to_its_namesake():
    newest_first = csv(log(step=range(4)).rename(columns={"observation": "stock"})[::-1])
    assert moves(read(newest_first, observation="stock")) == IN_ORDER
    assert moves(read(newest_first, observation=["stock", "step"])) == IN_ORDER
    assert moves(read(newest_first, observation="stock", step=None)) == [(3, 2), (2, 1), (1, 0)]


def test_episode_id_and_done_are_known_names():
    dataset = read(csv(log(episode_id=[7, 8, 7, 8], done=[0, 0, 1, 0])))
    assert moves(dataset) == [(0, 2), (2, 2), (1, 3)]
    assert dataset.episodes.terminated.tolist() == [False, True, False, False]
    cut = read(csv(log(done=[0, 1, 0, 1], truncated=[0, 1, 0, 0])))
    assert (cut.count, cut.episodes.terminated.tolist()) == (2, [False, False, False, True])


def test_a_namesake_that_means_something_else_can_be_turned_off():
    table = log(terminal=["A", "B", "A", "C"])
    with pytest.raises(UsageError, match=r"row 0, column 'terminal'.* put `terminated: null`"):
        read(table)
    assert moves(read(table, terminated=None)) == IN_ORDER


def test_a_gap_ends_the_stretch_and_is_counted():
    with pytest.warns(UserWarning, match="have 2 gaps, the first after row 3"):
        dataset = read(csv(log(6, step=[1, 2, 300, 301, 303, 304])))
    assert moves(dataset) == [(0, 1), (2, 3), (4, 5)]
    assert (dataset.count, dataset.mean_return()) == (1, 6)


@pytest.mark.parametrize(
    "steps",
    [
        [10, 20, 30, 40],
        [0.3, 1.4, 1.6, 4.9],
        ["2026-01-30", "2026-01-31", "2026-02-01", "2026-02-02"],
        ["30.01.2026", "31.01.2026", "01.02.2026", "02.02.2026"],
        ["1/30/26", "1/31/26", "2/1/26", "2/2/26"],
        ["30 Jan 2026", "31 Jan 2026", "1 Feb 2026", "2 Feb 2026"],
        [20260130, 20260131, 20260201, 20260202],
        ["2025-11", "2025-12", "2026-01", "2026-02"],
        pytest.param(["2026-01-29", "2026-01-30", "2026-02-02", "2026-02-03"], id="no weekends"),
        ["30.01.2026 22:00", "30.01.2026 23:00", "31.01.2026 00:00", "31.01.2026 01:00"],
        pd.date_range("2026-10-25 01:00", periods=4, freq="h", tz="Europe/Berlin"),
        pd.period_range("2025-11", periods=4, freq="M"),
    ],
    ids=lambda steps: str(steps[0]),
)
def test_steps_may_be_numbers_or_dates(steps):
    table = log(step=steps).iloc[[2, 0, 3, 1]]
    assert moves(read(table)) == moves(read(csv(table))) == IN_ORDER


def test_days_off_are_no_gaps_but_a_holiday_is():
    days = pd.bdate_range("2026-03-01", periods=40, freq="C", weekmask="Sun Mon Tue Wed Thu")
    assert len(moves(read(log(40, step=days)))) == 39
    with pytest.warns(UserWarning, match="have 1 gap, the first after row 6"):
        assert len(moves(read(log(39, step=days.delete(7))))) == 37


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["30.01", "31.01", "01.02"], "row 2, column 'step': '30.01' could be a number or a part"),
        (["01/01/2026", "01/02/2026", "01/03/2026"], "row 3, .* the day or with the month"),
        (["2026-01-30", "2026-01-31", "2026-01-32"], "row 4, .*'2026-01-32' is not a number or a"),
        ([1, "two", 3], "row 3, column 'step': 'two' is not"),
        ([1, 2, 2], "row 4, column 'step': its episode has this step twice"),
        ([1, None, 3], "row 3, column 'step': the cell is empty"),
    ],
)
def test_a_step_that_is_in_doubt_is_named(steps, message):
    with pytest.raises(UsageError, match=message):
        read(csv(log(3, step=steps)))


def test_a_final_observation_needs_no_step_number():
    rows = ["a,0,0,1,1", "a,1,1,0,1", "a,,2,,", "b,,5,,", "b,0,4,1,1"]
    dataset = read("\n".join(["episode,step,observation,action,reward", *rows]))
    assert moves(dataset) == [(0, 1), (1, 2), (4, 5)]
    assert dataset.describe()[0].startswith("dataset: 3 steps in 2 episodes")


def test_a_file_with_no_header_is_told_so():
    for columns in ({}, dict(observation=0, action=1, reward=2)):
        with pytest.raises(UsageError, match="row 1: the header is missing"):
            read("0.25,1.0,-0.5\n0.75,0.0,1.5\n", **columns)


SHOPS = [
    f"{shop},{10 + day}.4,{day % 4 + 3},{day}.3" for shop in ("east", "west") for day in range(6)
]


@pytest.mark.parametrize(
    "totals",
    [
        {12: "Total,12.9,50,33.6"},
        {12: "Grand Total,155,50,34"},
        {12: "all,12.9,50,34"},
        {12: ",12.9,50,33.6"},
        {0: "Total,154.8,50,33.6"},
        {12: "Average,12.9,4.17,2.8"},
        {6: "east Total,77.4,25,16.8", 13: "west Total,77.4,25,16.8", 14: "Grand Total,155,50,34"},
        {6: "Subtotal,77.4,25,16.8", 13: "Subtotal,77.4,25,16.8"},
        {6: "Total,77.4,25,16.8", 13: "Total,77.4,25,16.8"},
    ],
    ids=str,
)
def test_totals_are_left_out(totals):
    rows = ["episode,observation,action,reward", *SHOPS]
    clean = read("\n".join(rows)).episodes.digest()
    for index, row in totals.items():
        rows.insert(1 + index, row)
    with pytest.warns(UserWarning, match=f"row {2 + min(totals)}: this is the total"):
        assert read("\n".join(rows)).episodes.digest() == clean


def test_a_total_may_be_named_in_a_column_that_has_no_role():
    table = log(observation=[5, 6, 7, 6], note=["", 3, "late", "Average"])
    with pytest.warns(UserWarning, match="row 5: this is the total"):
        assert moves(read(csv(table))) == [(5, 6), (6, 7)]


def test_a_name_that_looks_like_a_total_is_kept():
    assert read(csv(log(episode=["Shell", "Total"] * 2, observation=[5, 1, 6, 2]))).count == 2
    lone = csv(log(episode=["Shell"] * 3 + ["Total"]))
    assert read(lone, categories="episode").count == 2


@pytest.mark.parametrize("row", [0, 2500])
def test_a_mark_means_the_same_in_every_row(row):
    table = log(3000, reward=1, observation="7")
    table.loc[row, "observation"] = "1,250"
    with pytest.raises(UsageError, match=f"row {row + 2}, column 'observation': the mark in '1,2"):
        read(csv(table, sep=";"))
    for proof, value in (("0,5", 1.25), ("0.5", 1250)):
        table.loc[2999, "observation"] = proof
        assert read(csv(table, sep=";")).episodes.observations["observation"][row] == value


@pytest.mark.parametrize("line_end", ["\n", "\r"])  # With the second, rows are not counted ahead.
def test_a_column_may_change_its_type_from_one_chunk_to_the_next(monkeypatch, line_end):
    monkeypatch.setattr(tables, "_CELLS_AT_ONCE", 20)
    seen = [*range(10), *np.arange(10) + 0.25, *range(2**30, 2**30 + 1_280, 128)]
    flags = [""] * 10 + ["TRUE"] * 10 + ["0"] * 10
    table = log(30, observation=pd.Series(seen, dtype=object), reward=0.1, terminated=flags)
    episodes = read(csv(table).replace("\n", line_end)).episodes
    assert episodes.observations["observation"].ravel().tolist() == seen
    assert episodes.rewards.tolist() == [0.1] * 30
    assert episodes.terminated.tolist() == [flag == "TRUE" for flag in flags]


def test_a_wide_row_is_found_at_any_place_in_a_chunk(monkeypatch):
    monkeypatch.setattr(tables, "_CELLS_AT_ONCE", 20)
    for row in range(60, 67):
        lines = csv(log(70)).splitlines()
        lines[row - 1] += ",8,9"
        with pytest.raises(UsageError, match=f"row {row}: there are more cells"):
            read("\n".join(lines))


def test_observed_codes_are_never_merged_without_a_word():
    codes = [4006381333931, 4006381333948] * 2
    assert read(csv(log(observation=codes))).interface.columns.categories == {
        "observation": codes[:2]
    }
    assert not read(csv(log(observation=[2e7, 3e7] * 2))).interface.columns.categories
    with pytest.warns(UserWarning, match="'observation' are so long.*under `categories`"):
        read(csv(log(100, observation=codes[0] + np.arange(100))))


def test_text_is_read_as_categories():
    table = log(sky=["sun", "rain", " sun", "None"], open=["Y", "N", "Y", "y"], code=[7, 3, 7, 9])
    columns = dict(observation=["observation", "sky", "open", "code"], categories="code")
    for dataset in (read(table, **columns), read(csv(table), **columns)):
        known = dataset.interface.record()["categories"]
        assert known == {"sky": ["None", "rain", "sun"], "code": [3, 7, 9]}
        categories, numbers = dataset.episodes.observations.values()
        assert categories.tolist() == [[2, 1], [1, 0], [2, 1], [0, 2]]
        assert numbers.tolist() == [[0, 1], [1, 0], [2, 1], [3, 1]]


def test_a_dataframes_category_dtype_is_obeyed():
    dataset = read(log(observation=pd.Categorical([30, 10, 30, 20])))
    assert dataset.interface.columns.categories == {"observation": [10, 20, 30]}


@pytest.mark.parametrize(
    "taken",
    [
        ["N", "F", "T", "N"],
        ["N", "F", "N", "F"],
        ["buy", "hold", "sell", "buy"],
        [4006381333931, 4006381333948, 96385074, 4006381333931],
        [1_000, 16_000_000, 1_000, 5],
        ["0012345678905", "4006381333931"] * 2,
    ],
    ids=str,
)
def test_words_and_codes_are_a_choice_among_them(taken):
    for source in (log(action=taken), csv(log(action=taken))):
        dataset = read(source)
        assert (dataset.interface.actions.size, actions(dataset)) == (len(set(taken)), taken)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "n/a", "4"], "row 4, column 'observation': 'n/a' is not a finite number"),
        (["$1", "$2", "$1", "$4"], r"row 2, column 'observation': '\$1' is not a finite number"),
        (["2026-01-30", "2026-01-31"], "row 2, column 'observation': '2026-01-30.* not a finite"),
        (["sun", "rain", "", "sun"], "row 4, column 'observation': the cell is empty"),
        ([f"id{index}" for index in range(99)], "most rows have a text of their own"),
    ],
)
def test_text_that_is_no_category_is_refused(cells, message):
    with pytest.raises(UsageError, match=message):
        read(csv(log(len(cells), observation=cells)))


def test_rows_with_their_next_observation_may_be_in_any_order():
    table = log(40, next_observation=np.arange(1, 41))
    ordered, shuffled = read(csv(table)), table.sample(frac=1, random_state=0)
    assert moves(ordered) == sorted(moves(read(csv(shuffled)))) == [(x, x + 1) for x in range(40)]
    assert (ordered.episodes.count, read(shuffled).episodes.count) == (1, 40)
    with pytest.raises(UsageError, match="history and recurrent need the dataset's steps in order"):
        read(shuffled, settings=dict(history=2))
    assert read(shuffled.assign(step=shuffled.observation), settings=dict(history=2)).is_ordered


def test_a_masked_log_must_be_in_order_and_obey_its_masks():
    masked = dict(env=toys.Counter, wrappers=[OffersAMask])
    table = log(next_observation=[1, 2, 3, 4], action_mask_0=[1, 0, 1, 1], action_mask_1=1)
    dataset = read(table, settings=masked)
    assert moves(dataset) == IN_ORDER  # Nothing gives the mask at 4.
    assert dataset.episodes.observations["action_mask"][:, 0].tolist() == [1, 0, 1, 1]
    with pytest.raises(UsageError, match="must be in order"):
        read(table[::-1], settings=masked)
    with pytest.raises(UsageError, match="row 1, column 'action': the row's mask does not allow"):
        read(table.assign(action=0), settings=masked)


def test_next_columns_are_found_by_the_observations_names_and_share_their_categories():
    table = log(2, sky=["rain", "sun"], next_sky=["sun", "fog"], stock=[1, 2], next_stock=[2, 3])
    dataset = read(table, observation=["stock", "sky"])
    assert dataset.interface.columns.categories == {"sky": ["fog", "rain", "sun"]}
    assert [x[:, 0].tolist() for x in dataset.episodes.observations.values()] == [
        [1, 2, 0],
        [1, 2, 3],
    ]


def test_a_file_a_parquet_file_and_a_dataframe_read_alike():
    table = log(
        episode=pd.array([1, 1, 2, 2], "Int64"),
        step=pd.date_range("2026-01-30", periods=4),
        action=pd.Categorical(["up", "down", "up", "up"]),
        terminated=pd.array([False, True, None, False], "boolean"),
    )
    before = table.copy()
    table.to_parquet("log.parquet")
    sources = (csv(table), Path("log.parquet"), table, table.set_index(["episode", "step"]))
    assert len({read(source).episodes.digest() for source in sources}) == 1
    pd.testing.assert_frame_equal(table, before)
    Path("log.parquet").write_bytes(Path("log.parquet").read_bytes()[:99])
    with pytest.raises(UsageError, match="not a whole Parquet file"):
        read(Path("log.parquet"))
    with pytest.raises(
        UsageError, match="The DataFrame, row 2, column 'reward': the cell is empty"
    ):
        read(log(reward=[1, 1, np.nan, 1]))


def test_the_monitor_gets_its_episodes_or_says_so_before_training():
    def held_out(episodes):
        table = log(3 * episodes, episode=np.arange(3 * episodes) // 3)
        return plan_run(dict(agent="bc", dataset=table, monitor=True), None).logged_rows[1]

    assert held_out(29).sum() == 4 * 3
    with pytest.raises(UsageError, match=r"at least 8 episodes .* this one has 7"):
        held_out(7)
