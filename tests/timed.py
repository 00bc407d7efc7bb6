"""A clock that only a simulator's steps move, so that tests of a budget hold on any machine."""

import types

import pytest
import toys

from tfrl.common import clock
from tfrl.evaluation import episodes

CLOCK = types.SimpleNamespace(now=0.0, steps=0, seconds_per_step=lambda now: 0.01)


class Timed(toys.Signpost):
    def step(self, action):
        CLOCK.now, CLOCK.steps = CLOCK.now + CLOCK.seconds_per_step(CLOCK.now), CLOCK.steps + 1
        return super().step(action)


@pytest.fixture
def simulated_time(monkeypatch, without_the_clock):
    monkeypatch.setattr(clock, "now", lambda: CLOCK.now)
    monkeypatch.setattr(episodes, "time", types.SimpleNamespace(monotonic=clock.now))
    vars(CLOCK).update(now=0.0, steps=0, seconds_per_step=lambda now: 0.01)
    return CLOCK
