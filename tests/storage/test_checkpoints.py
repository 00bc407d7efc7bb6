import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import flip_a_byte
from numpy.testing import assert_array_equal, assert_equal

import tfrl
from tfrl.storage import checkpoints


@pytest.mark.parametrize("damage", [flip_a_byte, Path.unlink, lambda path: path.write_bytes(b"")])
def test_damage_to_any_file_of_a_checkpoint_is_noticed(damage):
    state = {
        "number": 1.5,
        "small": np.arange(5),
        "large": np.arange(600_000),
        "scalar": np.array(2),
    }
    checkpoints.write(Path("whole"), state)
    assert_equal(checkpoints.read(Path("whole")), state)
    for file in Path("whole").iterdir():
        copy = shutil.copytree("whole", Path(file.name))
        damage(copy / file.name)
        with pytest.raises(checkpoints.CorruptCheckpoint):
            checkpoints.read(copy)


def test_unchanged_blocks_are_written_once_and_each_checkpoint_stands_alone():
    saved, array = checkpoints.Checkpoints(Path("saved")), np.arange(1_000_000)
    saved.save(1, {"agent": {"replay": array}}, keep=2)
    array[-1] = 0
    saved.save(2, {"agent": {"replay": array}}, keep=2)
    links = sorted(path.stat().st_nlink for path in Path("saved/2").iterdir())
    assert links == [1, 1, 2, 2, 2]
    shutil.rmtree("saved/1")
    assert_array_equal(checkpoints.read(Path("saved/2"))["agent"]["replay"], array)


def test_small_arrays_that_cross_the_end_of_a_block_come_back():
    state = {"arrays": [np.arange(100_000) + start for start in range(6)]}
    checkpoints.write(Path("saved"), state)
    assert len(list(Path("saved").iterdir())) == 4
    assert_equal(checkpoints.read(Path("saved")), state)


def test_an_array_of_pointers_is_never_built_from_a_files_bytes():
    header = {checkpoints._ARRAY: "|O", "shape": [2], "offset": 0}
    checkpoints.write(Path("saved"), {"crafted": header, "its bytes": np.arange(2)})
    with pytest.raises(checkpoints.CorruptCheckpoint, match="an array of object"):
        checkpoints.read(Path("saved"))


def test_a_checkpoint_that_a_resume_passed_over_goes_with_the_next_save():
    saved = checkpoints.Checkpoints(Path("saved"))
    for step in (1, 2, 9, 3):
        saved.save(step, {"step": np.array(step)}, keep=3 if step > 3 else 2)
    assert [path.name for path in saved.paths()] == ["2", "3"]


def test_the_weights_are_read_whole_whatever_their_parts_are_called():
    users = {name: {"logs": np.arange(3), "blocks": 2, "bytes": 1} for name in ("replay", "envs")}
    kept = {"plan": {"record": users}, "agent": {"variables": users, "moments": users}}
    beside = {"envs": [users], "logs": users, "agent": kept["agent"] | {"replay": users}}
    for _ in range(2):  # The second replaces the first.
        checkpoints.write(Path("saved"), kept | beside)
    left_out = {"envs": None, "logs": None, "agent": kept["agent"] | {"replay": None}}
    assert_equal(checkpoints.read_weights(Path("saved")), kept | left_out)


def test_a_checkpoint_from_a_later_release_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 99)
        checkpoints.write(Path("future"), {})
    with pytest.raises(tfrl.UsageError, match=r"format version 99.*Upgrade"):
        checkpoints.read(Path("future"))
