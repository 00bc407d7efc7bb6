"""Local Minari datasets: what is read, what is named as lossy, and what is refused."""

import json
import warnings
from pathlib import Path

import minari
import numpy as np
import pytest
import toys
from gymnasium import spaces
from numpy.testing import assert_array_equal

from tfrl import UsageError
from tfrl.training.resolve import plan_run

pytestmark = pytest.mark.filterwarnings("error::UserWarning:tfrl")
NAME, DATA = "toys/count-v0", Path("toys/count-v0/data")
COUNTS = np.float32([[0], [1], [2]])


@pytest.fixture(autouse=True)
def _datasets_here(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))


def collect(observations=COUNTS, infos=None, **options):
    """Two like episodes, with the actions 1 and 0."""
    ends = dict(terminations=[False, False], truncations=[False, True])
    episode = minari.data_collector.EpisodeBuffer(
        observations=observations, actions=[1, 0], rewards=[1, 1], infos=infos, **ends
    )
    both = {name: getattr(toys.Counter, name) for name in ("observation_space", "action_space")}
    with warnings.catch_warnings(action="ignore"):  # It asks for an author and a description.
        minari.create_dataset_from_buffers(NAME, [episode] * 2, **both | options)


def read(name=NAME, **settings):
    return plan_run(dict(agent="iql", dataset=name, **settings), None).dataset.episodes


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_by_its_id_or_its_folder(data_format):
    collect(data_format=data_format)
    for name in (NAME, DATA, DATA.parent.absolute()):
        episodes = read(name)
        (steps,) = episodes.steps(episodes.usable(True))
        assert steps["next_observation"]["observation"].tolist() == [[1], [2], [1], [2]]
        assert_array_equal(steps["action"], [1, 0, 1, 0])
        assert_array_equal(steps["ended"], [False, True, False, True])
    with pytest.raises(UsageError, match="neither a CSV file nor a local Minari dataset"):
        read("toys/other-v0")
    with pytest.raises(UsageError, match="The dataset toys/count-v0 observes"):
        read(env="CartPole")


@pytest.mark.parametrize("is_lossy", [False, True])
def test_pictures_are_exact_or_their_coding_is_named(is_lossy):
    grids = np.random.default_rng(0).integers(5, size=(3, 40, 40, 3), dtype=np.uint8)
    space = spaces.Box(0, 255, grids.shape[1:], np.uint8)
    collect(grids, observation_space=space, jpeg_encoding=is_lossy)
    if is_lossy:
        with pytest.warns(UserWarning, match="as JPEG.*jpeg_encoding=False"):
            read()
    else:
        assert_array_equal(read().observations["observation"][:3], grids)


def test_an_action_that_its_mask_forbids_is_refused():
    collect(infos={"action_mask": np.int8([[0, 1], [0, 1], [1, 1]])})
    with pytest.raises(UsageError, match="episode 0: at step 1, the mask does not allow"):
        read(action_mask=True)
    assert read(action_mask=False).count == 2


def test_an_environment_may_count_its_actions_in_int32():
    class Narrow(toys.Counter):
        action_space = spaces.Discrete(2, dtype=np.int32)

    collect(action_space=Narrow.action_space)
    assert read(env=Narrow).actions[:2].tolist() == [1, 0]


def edit_metadata(**changes):
    recorded = json.loads((DATA / "metadata.json").read_text()) | changes
    (DATA / "metadata.json").write_text(json.dumps({k: v for k, v in recorded.items() if v}))


DAMAGE = {
    "cut short": lambda: (DATA / "main_data.hdf5").write_bytes(
        (DATA / "main_data.hdf5").read_bytes()[:2000]
    ),
    "no metadata": lambda: (DATA / "metadata.json").unlink(),
    "older": lambda: edit_metadata(minari_version="0.3.0"),
    "no spaces": lambda: edit_metadata(action_space=None),
    "missing episodes": lambda: edit_metadata(total_episodes=1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_older_dataset_is_named(damage):
    collect()
    DAMAGE[damage]()
    with pytest.raises(UsageError, match=r"cannot read toys/count-v0 .* Copy or collect it again"):
        read()
