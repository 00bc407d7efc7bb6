"""Small PettingZoo environments with known answers."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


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


class InTurns(AECEnv):
    """`play(game, action)` gives each player's reward, and the seat that is next or None."""

    metadata = {"name": "in_turns"}  # noqa: RUF012
    possible_agents = ("first", "second")

    def __init__(self, play, view):
        super().__init__()
        self.play, self.view = play, view

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.seat = list(self.possible_agents), "first", 0
        self.moves, self.cards = 0, np.random.default_rng(seed).integers(3, size=2)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return np.float32(self.view(self, self.possible_agents.index(agent)))

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0
        rewards, seat = self.play(self, action)
        self.rewards, self.moves = dict(zip(self.agents, rewards, strict=True)), self.moves + 1
        self.terminations = dict.fromkeys(self.agents, seat is None)
        self.seat = 1 - self.seat if seat is None else seat
        self.agent_selection = self.possible_agents[self.seat]
        self._accumulate_rewards()


def three_moves(game, action):
    """The second player moves twice. Action 1 takes 1, 2 and then 4 from the other player."""
    gain = action * 2**game.moves * (1, -1)[game.seat]
    return (gain, -gain), (1, 1, None)[game.moves]


def moves_and_turn(game, seat):
    return game.moves, seat == game.seat
