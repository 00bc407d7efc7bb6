from unittest import mock

import pytest

from tfrl.distributed.cluster import Share, Tasks, share_out


@pytest.mark.parametrize(
    ("cores", "gpus", "at_once", "wanted", "share"),
    [
        (16, 0, 4, 16, (4, 0)),
        (16, 0, 4, 1, (1, 0)),
        (2, 1, 9, 2, (1, 0.5)),
        (16, 2, 5, 16, (3, 1 / 3)),
        (16, 4, 2, 16, (8, 1)),
        (64, 2, 40, 1, (1, 0.25)),
    ],
)
def test_cores_and_gpus_are_shared_out(cores, gpus, at_once, wanted, share):
    assert share_out(cores, gpus, at_once, wanted) == (*share, 0)


@pytest.mark.parametrize(("wanted", "reserved"), [(3e9, 3e9), (9e9, 8e9)])
def test_a_task_reserves_its_memory_but_no_more_than_a_node_has(wanted, reserved):
    ray = mock.Mock()
    ray.nodes.return_value = [
        {"Alive": True, "Resources": {"CPU": 4, "memory": 8e9}},
        {"Alive": False, "Resources": {"CPU": 64, "memory": 99e9}},
    ]
    Tasks(ray).start("run", Share(2, 0.25, int(wanted)), print)
    ray.remote.assert_called_once_with(max_calls=1, max_retries=0)
    options = ray.remote.return_value.return_value.options
    options.assert_called_once_with(num_cpus=2, num_gpus=0.25, memory=reserved)
