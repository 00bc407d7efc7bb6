import json
import subprocess
import sys

import pytest
import toys
from gymnasium import spaces
from helpers import cli, run_command
from simulators import Lamp

from tfrl.cli.check import check


class Overflowing(Lamp):
    observation_space = spaces.Box(0, 0.5, (1,))


class Talking(Lamp):
    action_space = spaces.Text(3)


def test_the_command_reports_without_tensorflow():
    script = (
        "import sys, atexit, runpy; atexit.register(lambda: print('tensorflow' in sys.modules));"
        "sys.argv[1:] = ['--env=simulators:Lamp', '--json'];"
        "runpy.run_module('tfrl.check', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    report, imported = done.stdout.splitlines()
    report = json.loads(report)
    assert imported == "False"
    assert (report["findings"], report["agent"], report["mean_length"]) == ([], "d3qn", 6)
    assert report["mean_return"] == pytest.approx(3, abs=0.5)
    assert report["spaces"] == ["observation: 1 number", "action: one of 2 options"]
    assert "ppo" in report["agents"]


@pytest.mark.slow
def test_the_status_says_whether_it_can_be_trained_on(capsys):
    assert run_command("check", env="simulators:Lockers", action_mask=False) == 0
    assert "unused_mask: " in capsys.readouterr().out
    assert "Did you mean Taxi" in cli("check", "--env=Taxy", "--noaction_mask", status=2).stdout


@pytest.mark.parametrize(
    ("settings", "code", "can_train"),
    [
        (dict(env=Overflowing), "outside_space", True),
        (dict(env=lambda: toys.Counter(length=0)), "endless_episode", True),
        (dict(env=lambda: toys.Signpost(prize=0)), "no_reward", True),
        (dict(env="simulators:OneSwitchboard"), "shared_state", True),
        (dict(env="simulators:GlobalCoin"), "unrepeatable", True),
        (dict(env="simulators:Lockers", action_mask=False), "unused_mask", True),
        (dict(env=lambda: toys.Faulty(["observation", "nan"])), "env_fault", False),
        (dict(env=Talking), "unusable", False),
    ],
)
def test_each_finding(settings, code, can_train):
    report = check(settings, None)
    assert ([one["code"] for one in report["findings"]], report["can_train"]) == ([code], can_train)
