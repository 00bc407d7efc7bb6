"""What a resume does to an environment, and what its steps carry beside the reward."""

import collections
import contextlib
import os
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import simulators
import toys
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.testing import assert_equal
from simulators import Lamp

from tfrl.common.arrays import as_rows
from tfrl.envs import probe
from tfrl.envs.factory import find_env
from tfrl.envs.vector import EnvsSpec
from tfrl.envs.workers import open_envs
from tfrl.spaces.interface import Interface
from tfrl.storage import checkpoints


@contextlib.contextmanager
def opened(env, count=1, workers=0, wrappers=(), info_keys=()):
    factory = find_env(env, wrappers=wrappers)
    with contextlib.closing(probe.Probe(factory)) as first:
        probed = first.run(Interface.of(first.env))
        spec = EnvsSpec(factory, probed.interface, 0, info_keys, False, probed.traits.has_repeated)
        with contextlib.closing(open_envs(spec, count, workers, probed)) as envs:
            yield envs


def play(envs, steps, count=1):
    played = []
    for _ in range(steps):
        if not played or played[-1].observations is None:
            envs.begin()
        played.append(envs.step(np.ones(count, int)))
    return played


def stored(envs):
    checkpoints.write(Path("saved"), {"envs": envs.state()})
    return checkpoints.read(Path("saved"))["envs"]


class Rig(simulators.RealCoin):
    def step(self, action):
        with Path("moves").open("a") as moves:
            moves.write(".")
        return super().step(action)

    def flicker(self):
        super().flicker()
        return np.float32([int.from_bytes(os.urandom(2))])


@pytest.mark.parametrize("form", ["copies", "workers", "instance", "slow instance"])
def test_an_environment_that_has_not_repeated_itself_is_not_replayed(form, monkeypatch):
    if form == "slow instance":
        monkeypatch.setattr(probe, "_SECONDS_FOR_A_SECOND_EPISODE", 0)
    with opened(Rig() if "instance" in form else Rig, workers=int(form == "workers")) as envs:
        play(envs, 4)
        moves = Path("moves").read_text()
        assert envs.restore(envs.state())[0]["length"] == 4
        assert Path("moves").read_text() == moves


class Ladder(Lamp):
    """Pays more at each level. A level lasts two episodes, and shows only at their ends."""

    def __init__(self):
        super().__init__()
        self.episodes = 0

    def step(self, action):
        observation, _, is_over, *rest = super().step(action)
        self.episodes += is_over
        return observation, float(is_over * (self.episodes // 2)), is_over, *rest


class SavedLadder(Ladder):
    """Its level shows within an episode too, so playing one again needs the level."""

    def step(self, action):
        observation, reward, is_over, *rest = super().step(action)
        return observation, reward if is_over else float(self.episodes), is_over, *rest

    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes = state["episodes"]


@pytest.mark.parametrize(
    ("form", "steps"), [("copies", 27), ("workers", 27), ("instance", 27), ("instance", 24)]
)
def test_a_curriculum_goes_on_where_it_was(form, steps):
    def anew():
        env = SavedLadder() if form == "instance" else SavedLadder
        return opened(env, workers=int(form == "workers"))

    with anew() as unbroken, anew() as resumed, warnings.catch_warnings(action="error"):
        assert [step.rewards[0] for step in play(unbroken, steps)[5::6]] == [0, 1, 1, 2]
        assert resumed.restore(stored(unbroken)) == [None]
        assert_equal(play(resumed, 12), play(unbroken, 12))


@pytest.mark.parametrize("workers", [0, 1])
def test_state_that_a_resume_loses_is_named(workers):
    with opened(Ladder) as before, opened(Ladder, workers=workers) as after:
        play(before, 27)
        with pytest.warns(UserWarning, match=r"bring back Ladder\.episodes\. .*state_dict\(\)"):
            assert after.restore(stored(before)) == [None]


def test_the_curriculum_of_a_vectors_copies_is_restored_or_reported():
    first, second = (SyncVectorEnv([SavedLadder] * 2) for _ in "ab")
    with opened(first, 2) as before, opened(second, 2) as after:
        play(before, 40, 2)
        after.restore(stored(before))
    assert second.get_attr("episodes") == first.get_attr("episodes")
    with contextlib.closing(AsyncVectorEnv([SavedLadder])) as remote, opened(remote) as envs:
        state = envs.state()
        with pytest.warns(UserWarning, match="AsyncVectorEnv. Pass a function"):
            envs.restore(state)


class Keeping(gym.Wrapper):
    loaded = None

    def __init__(self, env, state):
        super().__init__(env)
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        type(self).loaded = state


def test_a_wrappers_state_comes_back_in_its_own_types():
    state = {
        "wins": {1: (2, 3.5), (0, 1): {4}},
        "__array__": [np.arange(3, dtype=np.int8), np.float32(1), None, True],
        "generator": np.random.default_rng(0).bit_generator.state,
    }
    with opened(lambda: Keeping(toys.Counter(), state)) as envs:
        play(envs, 2)
        envs.restore(stored(envs))
    assert repr(Keeping.loaded) == repr(state)
    assert Keeping.loaded is not state


def test_state_that_a_checkpoint_cannot_hold_is_named_and_does_not_stop_the_run():
    with (
        opened(lambda: Keeping(toys.Counter(), {"last": collections.deque()})) as envs,
        pytest.warns(UserWarning, match="lose the state of Keeping.*holds a deque"),
    ):
        play(envs, 8)
        assert envs.restore(stored(envs)) == [None]


class TwoAtOnce(gym.Wrapper):
    def step(self, action):
        self.env.step(self.env.lit)
        observation, _, *rest = self.env.step(1 - self.env.lit)
        return observation, 7.0, *rest


@pytest.mark.parametrize("form", ["wrappers", "function", "workers", "instance"])
def test_the_tasks_own_reward_travels_beside_the_shaped_one(form):
    lamp = Lamp()
    env = {"function": lambda: TwoAtOnce(Lamp()), "instance": TwoAtOnce(lamp)}.get(form)
    count = 1 if form == "instance" else 2
    with opened(env or Lamp, count, 2 * (form == "workers"), [] if env else [TwoAtOnce]) as envs:
        steps = play(envs, 6, count)
    assert_equal([step.channels for step in steps], [{"task_return": np.ones(count)}] * 6)
    assert as_rows(steps[-1].episodes) == [{"return": 21, "length": 3, "task_return": 3}] * count
    assert "step" not in vars(lamp)


def test_an_environment_whose_rewards_no_wrapper_can_change_has_no_channel():
    with opened("CartPole", wrappers=[gym.wrappers.RecordEpisodeStatistics]) as envs:
        assert play(envs, 1)[0].channels == {}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_may_give_its_infos_as_a_list(mode):
    def played(wrap):
        vector = wrap(SyncVectorEnv([lambda: toys.Counter(2)] * 2, autoreset_mode=mode))
        with opened(vector, 2, info_keys=("profit",)) as envs:
            return [episode for step in play(envs, 5, 2) for episode in as_rows(step.episodes)]

    assert played(gym.wrappers.vector.DictInfoToList) == played(lambda vector: vector)
    assert played(gym.wrappers.vector.DictInfoToList)[0]["profit"] == 5
