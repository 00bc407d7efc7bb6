"""Answers are checked as whole arrays, and a fault still names its copy and its field."""

import itertools

import numpy as np
import pytest
import toys
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_equal
from test_restoring import opened, play

from tfrl.common.arrays import as_rows
from tfrl.envs.validation import EnvFault
from tfrl.envs.vector import InProcessEnvs
from tfrl.training.resolve import plan_run

BUFFER = np.zeros(1, np.float32)


class Spoilt(toys.Counter):
    def __init__(self, field=None):
        super().__init__(length=9)
        self.field = field

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        answer = dict(observation=observation.copy(), reward=reward, cost=1.0)
        if self.field and self.array[0] == 2:
            answer[self.field] = "much" if self.field == "cost" else answer[self.field] * np.nan
        return answer["observation"], answer["reward"], *ends, {"cost": answer["cost"]}


@pytest.mark.parametrize(
    ("field", "is_a_vector"),
    [*itertools.product(["observation", "reward"], [False, True]), ("cost", False)],
)
def test_a_fault_names_its_copy_and_its_field(field, is_a_vector, unprobed):
    if is_a_vector:
        env = SyncVectorEnv([lambda i=i: Spoilt(field * (i == 5)) for i in range(8)])
    else:
        fields = iter([None] * 7 + [field, None, None])  # The probe makes two.
        env = lambda: Spoilt(next(fields))  # noqa: E731
    with opened(env, 8, info_keys=("sum(cost)",)) as envs:
        play(envs, 1, 8)
        with pytest.raises(EnvFault, match=rf"environment 5 .*in step\(\): .*{field}"):
            raise (step := envs.step(np.ones(8, int))).fault
    assert is_a_vector or np.flatnonzero(~step.stepped).tolist() == [5]


def test_copies_that_answer_in_one_shared_array_each_keep_their_own_observation():
    class Frugal(toys.Counter):
        def reset(self, *, seed=None, options=None):
            self.start = seed % 1000
            BUFFER[:] = super().reset(seed=seed)[0]
            return BUFFER, {}

        def step(self, action):
            BUFFER[:], *rest = super().step(action)
            return BUFFER, *rest

    envs = InProcessEnvs(plan_run(dict(agent="dqn", env=Frugal), None).environments, range(4))
    starts = envs.begin()["observation"]
    assert len(np.unique(starts)) == 4
    assert_equal(envs.step(np.zeros(4, int)).next_observations["observation"], starts + 1)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_an_episodes_record_folds_each_info_key(mode):
    class Reporting(toys.Counter):
        def step(self, action):
            observation, *outcome, _ = super().step(action)
            infos = [{"load": 4.0}, {"load": -1.0, "alarm": True}, {}]
            return observation.copy(), *outcome, infos[int(observation[0]) - 1]

    keys = ("load", "sum(load)", "mean(load)", "max(load)", "any(alarm)", "any(fire)")
    env = SyncVectorEnv([Reporting] * 2, autoreset_mode=mode) if mode else Reporting
    with opened(env, 2, info_keys=keys) as envs:
        records = [row for step in play(envs, 7, 2) for row in as_rows(step.episodes)]
    assert [[row[key] for key in keys] for row in records] == [[-1, 3, 1.5, 4, 1, 0]] * 4
