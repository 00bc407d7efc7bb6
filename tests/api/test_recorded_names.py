"""A model alone cannot make tfrl call a function."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import CHOICE, STORED, VECTOR, run_command

import tfrl
from tfrl.storage import checkpoints
from tfrl.storage.exports import RECORD, find_model

OWN = """
import gymnasium as gym
from os import mkdir
from shutil import rmtree

def make():
    return gym.make("Pendulum-v1", max_episode_steps=3)

def wrap(env):
    return gym.wrappers.TimeLimit(env, 2)
"""
TRAP = "open('ran', 'w').close()"
PENDULUM = "gymnasium.envs.classic_control:PendulumEnv"
FOUR_STEPS = {"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 4}}


@pytest.fixture
def model_naming(monkeypatch):
    """Gives a downloaded run's policy, whose record has these changes to its environment."""
    monkeypatch.syspath_prepend(Path.cwd())
    Path("own.py").write_text(OWN)
    model = shutil.copytree(find_model(STORED / "1" / "run-ddpg"), "downloaded/export/1")
    Path("downloaded/trap.py").write_text(TRAP)

    def load(**changes):
        record = json.loads(Path(model, RECORD).read_text())
        record["env"] |= changes
        Path(model, RECORD).write_text(json.dumps(record))
        return tfrl.load(model)

    yield load
    sys.modules.pop("own", None)


@pytest.mark.parametrize(
    "name",
    [
        "os:mkdir",
        "own:mkdir",
        "own:rmtree",
        "numpy:save",
        "gymnasium:make",
        "numpy.f2py.__main__:main",
        "tfrl.storage.atomic:write_file",
        "downloaded.trap:make",
    ],
)
def test_a_recorded_function_is_refused_with_what_to_type(model_naming, name):
    with pytest.raises(tfrl.UsageError, match=f"add --env={name}"):
        model_naming(id=name, kwargs={"path": "ran"}).evaluate()
    policy = model_naming(wrappers=[{name: {"path": "ran"}}])
    with pytest.raises(tfrl.UsageError, match=rf"""add '--wrappers=\[{{"{name}": {{"path"""):
        policy.evaluate("Pendulum")
    assert policy.evaluate("own:make", 1, wrappers=[]).lengths == [3]
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("changes", "length"),
    [
        (dict(id="own:make"), 3),
        (dict(id="gymnasium:Pendulum-v1", wrappers=["own:wrap"]), 2),
        (
            dict(id=PENDULUM, wrappers=[FOUR_STEPS]),
            4,
        ),
    ],
)
def test_classes_ids_and_the_users_own_code_are_used(model_naming, changes, length):
    assert model_naming(**changes, kwargs={}).evaluate(episodes=1).lengths == [length]


def test_a_name_that_the_user_gives_gets_the_recorded_arguments(model_naming):
    policy = model_naming(id="gymnasium:make", kwargs={"id": "Pendulum-v1", "max_episode_steps": 5})
    assert policy.evaluate("gymnasium:make", 1).lengths == [5]


def test_loading_imports_no_recorded_module(model_naming):
    Path("mine.py").write_text(TRAP)
    assert model_naming(id="mine:make").evaluate("own:make", 1).episodes == 1
    assert not Path("ran").exists()


def test_a_recorded_torso_is_refused_until_the_user_names_it():
    agent = tfrl.Agent("dqn", VECTOR, CHOICE, torso="toys:small_torso", replay_capacity=9)
    agent.save("saved")
    state = checkpoints.read(Path("saved"))
    state["plan"]["settings"]["torso"] = "builtins:print"
    checkpoints.write(Path("saved"), state)
    for use in (
        lambda **torso: tfrl.Agent.restore("saved", **torso),
        lambda **torso: tfrl.Agent("dqn", VECTOR, CHOICE, init_from="saved", **torso),
        lambda **torso: run_command("export", logdir="saved", output="policy", **torso),
    ):
        with pytest.raises(tfrl.UsageError, match="add --torso=builtins:print"):
            use()
        use(torso="toys:small_torso")
