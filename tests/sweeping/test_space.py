from pathlib import Path

import pytest

import tfrl
from tfrl.sweeping.sweep import read_space


def test_a_search_space_is_read_as_a_config_is():
    text = "gamma:\r\n\tlow:\xa00.9\r\n\thigh: 0.99\r\nenv_kwargs: [{sep: '\té'}]"
    Path("space.yaml").write_bytes(text.encode("utf-16"))
    assert read_space(Path("space.yaml")) == {
        "gamma": {"low": 0.9, "high": 0.99, "log": False},
        "env_kwargs": [{"sep": "\té"}],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gamma: 0.9", "line 1: gamma needs a list"),
        ("\ngama: [0.9]", "line 2: Unknown setting 'gama'. Did you mean gamma"),
        ("gamma: {low: 0.9, high: 2}", "gamma must be from 0 to 1"),
        ("gamma: {low: 0.9, hihg: 1}", "Did you mean high"),
        ("gamma: {low: 0, high: 1, log: true}", "above 0"),
        ("loss: {low: huber, high: squared}", "list of choices"),
        ("seed: [1, 2]", "seed cannot be searched"),
        ("# nothing", "is empty"),
    ],
)
def test_a_bad_search_space_is_refused_by_line(text, message):
    Path("space.yaml").write_text(text)
    with pytest.raises(tfrl.UsageError, match=message):
        read_space(Path("space.yaml"))
