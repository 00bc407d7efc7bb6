"""Nine noisy tasks whose best policy is known exactly, each with a rule that a planner might use.

`solve()` gives that policy, by dynamic programming or from the Riccati equation, and its mean
reward for a step. Where the business goes on after an episode, it is the best in the long run, so
a policy that is fitted to the episode's length can end a little above it.

Never choose a setting by its results on a task in `HELD_OUT`.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from scipy import linalg, stats
from tasks import _box, _clip, _Task


class Solution(NamedTuple):
    policy: Callable[[np.ndarray], Any]
    mean_reward: float


def _iterate_values(
    action_values: Callable[[np.ndarray], np.ndarray], states: tuple[int, ...]
) -> tuple[np.ndarray, float]:
    """Relative value iteration. Gives each state's best action, and the mean reward of a step."""
    values = np.zeros(states)
    while True:
        by_action = action_values(values).reshape(*states, -1)
        gains = by_action.max(axis=-1) - values
        if np.ptp(gains) < 1e-5:  # The best mean reward lies between the least and the greatest.
            return by_action.argmax(axis=-1), float(gains.mean())
        values += 0.8 * gains  # A whole step would not settle on a periodic task.
        values -= values.max()


def _moves(outcomes: np.ndarray, chances: np.ndarray, size: int) -> np.ndarray:
    """The chance of each next level, from the level that each draw on the last axis leads to."""
    is_reached = np.clip(outcomes, 0, size - 1)[..., None] == np.arange(size)
    return (is_reached * chances[..., None]).sum(axis=-2)


def _along(axis: int, moves: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean of `values` after one part of the state has moved."""
    return np.moveaxis(np.tensordot(moves, values, (1, axis)), 0, axis)


def _place(observation: np.ndarray) -> tuple[int, ...]:
    return tuple(map(round, observation.tolist()))


class LostSales(_Task):
    """Order 0 to 15 units, which arrive `lead` periods later. Demand that is not met is lost.

    Demand is Poisson with a mean of 5, and a unit costs 1 to hold, as in Zipkin's test bed (2008).

    Observation: units on hand, then those due in each later period.
    """

    SHELF = 50
    max_episode_steps = 100
    action_space = Discrete(16)

    def __init__(self, lead: int = 4, penalty: float = 9.0) -> None:
        self.lead, self.penalty = lead, penalty
        self.observation_space = _box([0] * lead, [self.SHELF] + [15] * (lead - 1))

    def _begin(self) -> None:
        self.units = [7] + [5] * (self.lead - 1)

    def _advance(self, action: Any) -> float:
        left = self.units[0] - int(self.np_random.poisson(5))
        self.units = [*self.units[1:], int(action)]
        self.units[0] = min(self.units[0] + max(left, 0), self.SHELF)
        return -left if left > 0 else self.penalty * left

    def _observe(self) -> list[float]:
        return self.units

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        """The best base stock."""
        return int(_clip(28 - observation.sum(), 0, 15))

    def solve(self) -> Solution:
        levels, demands, later = self.SHELF + 1, np.arange(40), (16,) * (self.lead - 1)
        left, chances = np.arange(levels)[:, None] - demands, stats.poisson.pmf(demands, 5)
        rewards = np.where(left > 0, -left, self.penalty * left) @ chances
        moves = _moves(np.maximum(left, 0)[:, None] + np.arange(16)[:, None], chances, levels)
        best, mean = _iterate_values(
            lambda values: (np.tensordot(moves, values, 1).T + rewards).T, (levels, *later)
        )
        return Solution(lambda observation: best[_place(observation)], mean)


class DualSourcing(_Task):
    """Order 0 to 6 units by ship, which takes three periods, and 0 to 6 by air, which takes none.

    Demand is 0 to 4, and waits if it is not met. Only air's extra price is counted.

    Observation: units on hand or owed, then those due in each of the next two periods.
    """

    AIR, HOLDING, WAITING, LOWEST, HIGHEST = 10.0, 5.0, 95.0, -10, 24
    max_episode_steps = 100
    observation_space = _box([LOWEST, 0, 0], [HIGHEST, 6, 6])
    action_space = MultiDiscrete([7, 7])

    def _begin(self) -> None:
        self.units = [4, 2, 2]

    def _advance(self, action: Any) -> float:
        ship, air = map(int, action)
        left = self.units[0] + air - int(self.np_random.integers(5))
        self.units = [_clip(left + self.units[1], self.LOWEST, self.HIGHEST), self.units[2], ship]
        return -self.AIR * air - max(self.HOLDING * left, -self.WAITING * left)

    def _observe(self) -> list[float]:
        return self.units

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        """An order-up-to level for each source."""
        air = int(_clip(4 - observation[0], 0, 6))
        return np.array([int(_clip(9 - observation.sum() - air, 0, 6)), air])

    def solve(self) -> Solution:
        stock, orders = np.arange(self.LOWEST, self.HIGHEST + 1), np.arange(7)
        left = stock[:, None, None] + orders[:, None] - np.arange(5)  # [stock, air, demand]
        costs = self.AIR * orders + np.maximum(self.HOLDING * left, -self.WAITING * left).mean(2)
        reached = left[:, None] + orders[:, None, None] - self.LOWEST
        moves = _moves(reached, np.full(5, 0.2), len(stock))  # [stock, due, air, next stock]
        best, mean = _iterate_values(
            lambda values: np.einsum("xqan,nrs->xqrsa", moves, values) - costs[:, None, None, None],
            (len(stock), 7, 7),
        )
        lowest = np.array([self.LOWEST, 0, 0])
        return Solution(lambda x: np.array(divmod(best[_place(x - lowest)], 7)), mean)


class Routing(_Task):
    """Send the next job to one of four unlike servers, or turn it away. The options have no order.

    Each waiting job costs 1 a slot. One that is turned away, or finds its queue full, costs 40.

    Observation: the four queues' lengths.
    """

    ARRIVAL, COMPLETION, ROOM, LOST = 0.85, (0.15, 0.45, 0.08, 0.27), 8, 40.0
    max_episode_steps = 150
    observation_space = _box([0] * 4, [ROOM] * 4)
    action_space = Discrete(5)

    def _begin(self) -> None:
        self.queues = [1, 2, 0, 1]

    def _advance(self, action: Any) -> float:
        arrival, *draws = self.np_random.random(5).tolist()
        cost, queues = sum(self.queues), self.queues
        if arrival < self.ARRIVAL:
            if action == 4 or queues[action] == self.ROOM:
                cost += self.LOST
            else:
                queues[action] += 1
        for server, draw in enumerate(draws):
            queues[server] -= queues[server] > 0 and draw < self.COMPLETION[server]
        return -cost

    def _observe(self) -> list[float]:
        return self.queues

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        """The shortest expected wait, unless that is over 14 slots."""
        return int(np.append((observation + 1) / Routing.COMPLETION, 14).argmin())

    def solve(self) -> Solution:
        lengths = np.arange(self.ROOM + 1)
        waiting = sum(np.meshgrid(*[lengths] * 4, indexing="ij"))
        served = lengths[:, None] - np.arange(2)
        moves = [_moves(served, np.array([1 - x, x]), len(lengths)) for x in self.COMPLETION]

        def action_values(values: np.ndarray) -> np.ndarray:
            for server in range(4):
                values = _along(server, moves[server], values)
            sent = [values - self.LOST for _ in range(5)]
            for server in range(4):
                np.moveaxis(sent[server], server, 0)[:-1] = np.moveaxis(values, server, 0)[1:]
            otherwise = (1 - self.ARRIVAL) * values - waiting
            return np.stack([self.ARRIVAL * one + otherwise for one in sent], axis=-1)

        best, mean = _iterate_values(action_values, waiting.shape)
        return Solution(lambda observation: best[_place(observation)], mean)


class Admission(_Task):
    """Eight vans are for hire. Each hour brings an offer for a short or a long job: take it or not.

    Observation: vans on short jobs, vans on long jobs, whether the offer is long, and its price.
    """

    VANS, ENDING, PRICES = 8, (0.15, 0.03), ((20, 30, 45, 60, 90), (80, 120, 170, 240, 330))
    max_episode_steps = 200
    observation_space = _box([0, 0, 0, 0], [VANS, VANS, 1, 330])
    action_space = Discrete(2)

    def _begin(self) -> None:
        self.busy, self.offer = [1, 5], int(self.np_random.integers(10))

    def _advance(self, action: Any) -> float:
        kind, level = divmod(self.offer, 5)
        is_taken = bool(action) and sum(self.busy) < self.VANS
        self.busy[kind] += is_taken
        self.busy = [
            count - int(self.np_random.binomial(count, chance))
            for count, chance in zip(self.busy, self.ENDING, strict=True)
        ]
        self.offer = int(self.np_random.integers(10))
        return self.PRICES[kind][level] * is_taken

    def _observe(self) -> list[float]:
        kind, level = divmod(self.offer, 5)
        return [*self.busy, kind, self.PRICES[kind][level]]

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        """Takes a job that pays at least 5 for each hour that it is expected to last."""
        return int(observation[3] * Admission.ENDING[int(observation[2])] >= 5)

    def solve(self) -> Solution:
        counts = np.arange(self.VANS + 1)
        moves = [stats.binom.pmf(counts, counts[:, None], 1 - chance) for chance in self.ENDING]
        is_free = (counts[:, None] + counts < self.VANS)[..., None, None]

        def action_values(values: np.ndarray) -> np.ndarray:
            later = moves[0] @ values.mean(axis=(2, 3)) @ moves[1].T
            taken = np.stack([np.roll(later, -1, kind) for kind in (0, 1)], -1)[..., None]
            refused = np.broadcast_to(later[..., None, None], values.shape)
            return np.stack([refused, np.where(is_free, taken + self.PRICES, refused)], -1)

        best, mean = _iterate_values(action_values, (len(counts), len(counts), 2, 5))

        def policy(observation: np.ndarray) -> Any:
            short, long, kind, price = _place(observation)
            return best[short, long, kind, self.PRICES[kind].index(price)]

        return Solution(policy, mean)


class Replacement(_Task):
    """Three parts of a machine wear at random. Choose which to replace in each week.

    A visit has a charge, however many parts it replaces. Wear costs by its square, and a part that
    reaches 9 has failed.

    Observation: each part's wear.
    """

    WEAR, PARTS, VISIT, RUNNING, FAILURE = (0.15, 0.25, 0.35), (25.0, 15.0, 10.0), 50.0, 0.1, 150.0
    max_episode_steps = 150
    observation_space = _box([0] * 3, [9] * 3)
    action_space = MultiBinary(3)

    def _begin(self) -> None:
        self.wear = self.np_random.integers(5, size=3).tolist()

    def _advance(self, action: Any) -> float:
        cost = self.VISIT * any(action)
        for part, wear in enumerate(self.wear):
            cost += self.RUNNING * wear**2 + self.FAILURE * (wear == 9)
            cost += self.PARTS[part] * bool(action[part])
            worn = int(self.np_random.binomial(3, self.WEAR[part]))
            self.wear[part] = min(9, worn + (0 if action[part] else wear))
        return -cost

    def _observe(self) -> list[float]:
        return self.wear

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        """Comes when a part is at 6, and then replaces all that are at 4."""
        return ((observation >= 4) & (observation.max() >= 6)).astype(np.int8)

    def solve(self) -> Solution:
        wear, worn = np.arange(10), np.arange(4)
        each = self.RUNNING * wear**2 + self.FAILURE * (wear == 9)
        costs = sum(np.meshgrid(each, each, each, indexing="ij"))
        moves = [_moves(wear[:, None] + worn, stats.binom.pmf(worn, 3, x), 10) for x in self.WEAR]
        options = np.array(list(itertools.product((0, 1), repeat=3)), np.int8)

        def action_values(values: np.ndarray) -> np.ndarray:
            for part in range(3):
                values = _along(part, moves[part], values)
            after = [values[np.ix_(*np.outer(1 - x, wear))] - costs for x in options]
            return np.stack(after, -1) - options @ self.PARTS - self.VISIT * options.any(axis=1)

        best, mean = _iterate_values(action_values, costs.shape)
        return Solution(lambda observation: options[best[_place(observation)]], mean)


class Pricing(_Task):
    """Set each day's price for 30 seats that must be sold in 40 days. Late buyers pay more.

    Observation: seats left, days left.
    """

    SEATS, BUYERS = 30, 5.0
    max_episode_steps = 40
    observation_space = _box([0, 0], [SEATS, 40])
    action_space = _box([20], [400])

    @classmethod
    def demand(cls, price: Any, days_left: float) -> Any:
        return cls.BUYERS * math.e ** (-price / (100 - 1.25 * days_left))

    def _begin(self) -> None:
        self.seats = self.SEATS

    def _advance(self, action: Any) -> float:
        price = _clip(action[0], 20, 400)
        sold = min(self.seats, int(self.np_random.poisson(self.demand(price, 40 - self.time))))
        self.seats -= sold
        return price * sold

    def _observe(self) -> list[float]:
        return [self.seats, 40 - self.time]

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, _, is_over, info = super().step(action)
        return observation, reward, is_over, False, info

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        """The price at which today's buyers take an even share of the seats that are left."""
        seats, days = observation.tolist()
        markup = max(1, math.log(Pricing.BUYERS * days / max(seats, 0.5)))
        return np.array([_clip((100 - 1.25 * days) * markup, 20, 400)], np.float32)

    def solve(self) -> Solution:
        prices, seats = np.arange(20, 400.1, 0.25), np.arange(self.SEATS + 1)
        values, best = np.zeros(len(seats)), np.zeros((len(seats), 41, 1), np.float32)
        sold = np.minimum(seats[:, None], seats)  # [seats, buyers]
        for days in range(1, 41):
            chances = stats.poisson.pmf(seats[:, None], self.demand(prices, days))
            by_price = sold @ chances * prices + values[seats[:, None] - sold] @ chances
            values, best[:, days, 0] = by_price.max(axis=1), prices[by_price.argmax(axis=1)]
        return Solution(lambda observation: best[_place(observation)], values[-1] / 40)


class Storage(_Task):
    """A store of 8 units sells or buys up to 2 each hour. The day's prices have two peaks.

    No linear policy can follow them, since it sees the hour as one number. An episode is four days.

    Observation: units in store, price, hour (0 to 23).
    """

    ROOM, EFFICIENCY, WEAR, SWING = 8, 0.92, 2.0, 9.0
    DAY = (
        *(56, 50, 45, 44, 48, 60, 82, 104, 110, 96, 78, 64),
        *(56, 52, 56, 68, 90, 120, 138, 132, 110, 90, 76, 64),
    )
    max_episode_steps = 96
    observation_space = _box([0, 0, 0], [ROOM, 200, 23])
    action_space = Discrete(5)

    def _begin(self) -> None:
        self.units, self.swing = 0, int(self.np_random.binomial(6, 0.5))

    def _advance(self, action: Any) -> float:
        bought = int(_clip(action - 2, -self.units, self.ROOM - self.units))
        reward = self._reward(bought, self._observe()[1])
        self.units += bought
        draw = self.np_random.random()
        self.swing += (draw > 1 - (6 - self.swing) / 7) - (draw < self.swing / 7)
        return reward

    def _observe(self) -> list[float]:
        hour = self.time % 24
        return [self.units, self.DAY[hour] + self.SWING * (self.swing - 3), hour]

    def _reward(self, bought: int, price: Any) -> Any:
        loss = 1 / self.EFFICIENCY if bought > 0 else self.EFFICIENCY
        return -price * bought * loss - self.WEAR * bought**2

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        """Buys in the hours that are usually cheapest, and sells in the two peaks."""
        hour = int(observation[2])
        is_cheap, is_dear = hour in (1, 2, 3, 4, 11, 12, 13, 14), 6 <= hour <= 9 or 17 <= hour <= 20
        return 2 + 2 * (is_cheap - is_dear)

    def solve(self) -> Solution:
        swings = np.arange(7)
        chances = np.stack([swings, np.ones(7), 6 - swings], axis=1) / 7
        moves = _moves(swings[:, None] + [-1, 0, 1], chances, 7)
        prices = np.array(self.DAY) + self.SWING * (swings[:, None] - 3)

        def action_values(values: np.ndarray) -> np.ndarray:
            later = np.roll(_along(1, moves, values), -1, axis=2)
            by_action = np.zeros((*values.shape, 5))
            for units, action in itertools.product(range(self.ROOM + 1), range(5)):
                bought = int(_clip(action - 2, -units, self.ROOM - units))
                by_action[units, ..., action] = self._reward(bought, prices) + later[units + bought]
            return by_action

        best, mean = _iterate_values(action_values, (self.ROOM + 1, 7, 24))

        def policy(observation: np.ndarray) -> Any:
            units, price, hour = _place(observation)
            return best[units, round((price - self.DAY[hour]) / self.SWING) + 3, hour]

        return Solution(policy, mean)


class _Linear(_Task):
    """x' = A x + B u + noise, at the cost of Q x^2 + R u^2. The best actions stay within bounds."""

    A: np.ndarray
    B: np.ndarray
    Q: np.ndarray
    R: float
    NOISE: np.ndarray
    max_episode_steps = 100

    def _begin(self) -> None:
        self.x = 2 * self.NOISE * self.np_random.standard_normal(len(self.A))

    def _advance(self, action: Any) -> float:
        cost = self.Q @ self.x**2 + self.R * action @ action
        noise = self.NOISE * self.np_random.standard_normal(len(self.A))
        self.x = self.A @ self.x + self.B @ action + noise
        return -cost

    def _observe(self) -> Any:
        return self.x

    def solve(self) -> Solution:
        effort = self.R * np.eye(self.B.shape[1])
        to_go = linalg.solve_discrete_are(self.A, self.B, np.diag(self.Q), effort)
        gain = np.linalg.solve(effort + self.B.T @ to_go @ self.B, self.B.T @ to_go @ self.A)
        mean = -float(np.diag(to_go) @ self.NOISE**2)
        return Solution(lambda observation: (-gain @ observation).astype(np.float32), mean)


class Hoist(_Linear):
    """A lagging motor holds a load in place. Left alone or pushed at random, it drifts far.

    Observation: position, speed, the motor's force.
    """

    A, B = np.array([[1, 0.2, 0], [0.02, 1, 0.2], [0, 0, 0.6]]), np.array([[0], [0], [0.4]])
    Q, R, NOISE = np.array([1, 0.2, 0]), 0.1, np.array([0.05, 0.2, 0.1])
    observation_space = Box(-np.inf, np.inf, (3,))
    action_space = Box(-25, 25, (1,))

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        """Proportional and derivative control."""
        return np.array([_clip(-1.5 * observation[0] - 2 * observation[1], -25, 25)], np.float32)


class Kiln(_Linear):
    """Three burners keep a long kiln's 24 zones at their temperature. Heat spreads, and drifts on.

    Observation: how far each zone is from its target.
    """

    A = 0.53 * np.eye(24) + 0.15 * np.eye(24, k=1) + 0.3 * np.eye(24, k=-1)
    B = np.exp(-((np.arange(24)[:, None] - [3, 11, 19]) ** 2) / 4)
    Q, R, NOISE = np.ones(24), 2.0, np.full(24, 0.5)
    observation_space = Box(-np.inf, np.inf, (24,))
    action_space = Box(-3, 3, (3,))

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        """Each burner answers to its own zone."""
        return np.clip(-0.3 * observation[[3, 11, 19]], -3, 3)


TASKS = (LostSales, Routing, Pricing, Storage, Hoist, Kiln, DualSourcing, Admission, Replacement)
HELD_OUT = (DualSourcing, Admission, Replacement)
# For the command line, as in --init_from=optima:LostSales_rule.
globals().update({f"{task.__name__}_rule": task.rule for task in TASKS})
