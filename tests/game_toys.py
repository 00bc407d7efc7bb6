"""Small PettingZoo environments with known answers."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Shifts(ParallelEnv):
    """`early` works in rounds 0 and 1, `late` from round 1, and `boss` throughout.

    Each sees its seat and the round, and is paid 10 times its seat, plus the round. Time runs out
    after three rounds.
    """

    metadata = {"name": "shifts"}  # noqa: RUF012
    possible_agents = ("boss", "early", "late")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.round, self.agents = 0, ["boss", "early"]
        return self._seen(self.agents), {agent: {"worked": 100} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        rewards = {x: 10 * self.possible_agents.index(x) + self.round for x in actions}
        self.round += 1
        present = [*actions, *["late"] * (self.round == 1)]
        terminated = {x: x == "early" and self.round == 2 for x in present}
        truncated = dict.fromkeys(present, self.round == 3)
        self.agents = [x for x in present if not (terminated[x] or truncated[x])]
        infos = {x: {"worked": 1} for x in present}
        return self._seen(present), rewards, terminated, truncated, infos

    def _seen(self, agents):
        return {x: np.float32([self.possible_agents.index(x), self.round]) for x in agents}


class OneRound(ParallelEnv):
    """Everyone names 0 or 1 at once, and is paid by `payoffs(actions)`."""

    metadata = {"name": "one_round"}  # noqa: RUF012

    def __init__(self, payoffs, names=("red_0", "blue_0"), sizes=None):
        self.payoffs, self.possible_agents = payoffs, list(names)
        self.sizes = dict.fromkeys(names, 1) | (sizes or {})

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.sizes[agent],))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return {x: np.zeros(self.sizes[x], np.float32) for x in self.agents}, {}

    def step(self, actions):
        rewards = dict(zip(actions, self.payoffs(*actions.values()), strict=True))
        self.agents, over = [], dict.fromkeys(actions, True)
        return {}, rewards, over, {}, {}


def higher_wins():
    """A win pays the first seat 1 and the second 2, at the other's cost."""
    return OneRound(lambda a, b: (1, -1) if a > b else (-2, 2) if b > a else (0, 0))


def unlike():
    names = ("hunter_0", "hunter_1", "prey")
    return OneRound(lambda a, b, c: (a + b - c,) * 2 + (c,), names, {"prey": 3})


def always_1(observation):
    return 1


def always_0(observation):
    return 0
