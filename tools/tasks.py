"""Five small tasks of the kind that users bring, each with a rule that a practitioner might use.

Observations are in natural units and rewards in currency. Every episode ends at a time limit, as
a truncation: the business goes on. A rule sees only the observation, as an agent does.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

Info = dict[str, Any]


class _Task(gym.Env):
    """Counts steps and applies the time limit."""

    max_episode_steps: int

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self.time = 0
        self._begin()
        return np.array(self._observe(), np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        reward = float(self._advance(action))
        self.time += 1
        truncated = self.time >= self.max_episode_steps
        return np.array(self._observe(), np.float32), reward, False, truncated, {}

    def _begin(self) -> None:
        raise NotImplementedError

    def _advance(self, action: Any) -> float:
        raise NotImplementedError

    def _observe(self) -> list[float]:
        raise NotImplementedError


def _box(low: list[float], high: list[float]) -> Box:
    return Box(np.array(low, np.float32), np.array(high, np.float32))


def _clip(value: float, low: float, high: float) -> float:
    return min(max(float(value), low), high)


class Stock(_Task):
    """A shop orders 0 to 8 pallets each morning, which go on sale two mornings later.

    Demand follows the weekday and a drifting level. Unmet demand is lost, some stock spoils each
    night, and each delivery has a fixed charge. An episode is 13 weeks.

    Observation: units on the shelf, units due tomorrow, forecast daily demand, weekday (0 to 6).
    """

    PALLET, SHELF = 40, 800
    PRICE, COST, DELIVERY, HOLDING, SPOILAGE = 24.0, 14.0, 180.0, 0.3, 0.04
    WEEK = (0.7, 0.7, 0.8, 1.0, 1.4, 1.7, 0.7)

    max_episode_steps = 91
    observation_space = _box([0, 0, 0, 0], [SHELF, 8 * PALLET, np.inf, 6])
    action_space = Discrete(9)

    def _begin(self) -> None:
        self.level = self.forecast = self.np_random.uniform(60, 100)
        self.shelf, self.due = 160.0, 0.0

    def _advance(self, action: Any) -> float:
        ordered, weight = self.PALLET * int(action), self.WEEK[self.time % 7]
        demand = self.np_random.gamma(16, self.level * weight / 16)
        sold = min(demand, self.shelf)
        left = self.shelf - sold
        self.shelf = min(left * (1 - self.SPOILAGE) + self.due, self.SHELF)
        self.due = ordered
        self.forecast += 0.25 * (demand / weight - self.forecast)
        self.level = max(20, self.level + 0.03 * (80 - self.level) + self.np_random.normal(0, 4))
        costs = self.COST * ordered + self.DELIVERY * (ordered > 0) + self.HOLDING * left
        return self.PRICE * sold - costs

    def _observe(self) -> list[float]:
        return [self.shelf, self.due, self.forecast, self.time % 7]


def stock_rule(observation: np.ndarray) -> int:
    """Reorders when stock will not cover three days' forecast, then buys for four, and a margin."""
    shelf, due, forecast, weekday = observation.tolist()
    demand = [forecast * Stock.WEEK[(int(weekday) + day) % 7] for day in range(4)]
    if shelf + due >= sum(demand[:3]):
        return 0
    return int(_clip(round((1.2 * sum(demand) - shelf - due) / Stock.PALLET), 0, 8))


class Workshop(_Task):
    """One machine serves three queues of jobs. Each slot, choose the queue to work on.

    A change of queue takes the whole slot and has a charge. Waiting jobs cost money, and a job
    that finds its queue full is lost. An episode is 200 slots.

    Observation: the three queues' lengths, then a flag for the queue that the machine is set for.
    """

    ARRIVAL, COMPLETION = (0.16, 0.2, 0.12), (0.9, 0.8, 0.6)  # Chances in a slot.
    WAITING = (12.0, 4.0, 2.5)
    ROOM, CHANGE, LOST = 12, 25.0, 150.0

    max_episode_steps = 200
    observation_space = _box([0] * 6, [ROOM] * 3 + [1] * 3)
    action_space = Discrete(3)

    def _begin(self) -> None:
        self.queues = self.np_random.integers(4, size=3).tolist()
        self.set_for = 0

    def _advance(self, action: Any) -> float:
        *arrivals, completion = self.np_random.random(4).tolist()
        cost = 0.0
        if action != self.set_for:
            self.set_for, cost = int(action), self.CHANGE
        elif self.queues[self.set_for] and completion < self.COMPLETION[self.set_for]:
            self.queues[self.set_for] -= 1
        for kind, draw in enumerate(arrivals):
            if draw < self.ARRIVAL[kind]:
                cost += self.LOST * (self.queues[kind] == self.ROOM)
                self.queues[kind] = min(self.queues[kind] + 1, self.ROOM)
            cost += self.WAITING[kind] * self.queues[kind]
        return -cost

    def _observe(self) -> list[float]:
        return [*self.queues, *(kind == self.set_for for kind in range(3))]


def workshop_rule(observation: np.ndarray) -> int:
    """Empties the present queue, then turns to the one whose waiting costs most."""
    queues, set_for = observation[:3], int(observation[3:].argmax())
    if queues[set_for] or not queues.any():
        return set_for
    return int((queues * Workshop.WAITING).argmax())


class Battery(_Task):
    """A 2,000 kWh battery trades by the hour. The action is its power in kW; above 0 it charges.

    Prices have a morning and an evening peak, and swings of a few hours. Each way loses energy,
    and wear grows with the square of the power. An episode is a week.

    Observation: charge in kWh, price per MWh, the recent mean price, hour (0 to 23).
    """

    CAPACITY, POWER, EFFICIENCY, WEAR = 2000.0, 500.0, 0.94, 1.2e-5
    DAY = (
        *(58, 52, 48, 47, 50, 62, 85, 108, 112, 95, 78, 66),
        *(58, 55, 58, 70, 92, 124, 142, 134, 110, 90, 76, 66),
    )

    max_episode_steps = 168
    observation_space = _box([0, -np.inf, -np.inf, 0], [CAPACITY, np.inf, np.inf, 23])
    action_space = _box([-POWER], [POWER])

    def _begin(self) -> None:
        self.charge = self.np_random.uniform(0, self.CAPACITY / 2)
        self.swing = self.np_random.normal(0, 25)
        self.mean_price = sum(self.DAY) / 24

    def _advance(self, action: Any) -> float:
        price = self.DAY[self.time % 24] + self.swing
        stored = _clip(action[0], -self.POWER, self.POWER)
        stored = _clip(stored, -self.charge, self.CAPACITY - self.charge)
        self.charge += stored
        bought = stored / self.EFFICIENCY if stored > 0 else stored * self.EFFICIENCY
        self.mean_price += (price - self.mean_price) / 24
        self.swing = 0.7 * self.swing + self.np_random.normal(0, 18)
        return -price * bought / 1000 - self.WEAR * stored**2

    def _observe(self) -> list[float]:
        hour = self.time % 24
        return [self.charge, self.DAY[hour] + self.swing, self.mean_price, hour]


def battery_rule(observation: np.ndarray) -> np.ndarray:
    """Charges in the eight hours that are usually cheapest, and sells in the two peaks."""
    hour = int(observation[3])
    is_cheap = hour in (1, 2, 3, 4, 11, 12, 13, 14)
    is_dear = hour in (6, 7, 8, 9, 17, 18, 19, 20)
    return np.array([Battery.POWER * (is_cheap - is_dear)], np.float32)


class Reactor(_Task):
    """A stirred tank turns feed into product. Set the feed in L/min and the jacket in kelvin.

    Heat speeds the reaction, which gives off more heat, and above 365 K the product degrades.
    The feed's strength and temperature drift. A step is a minute, and an episode two hours.

    Observation: the tank's mol/L and kelvin, then the feed's mol/L and kelvin.
    """

    VOLUME, HEAT, EXCHANGE = 1000.0, 30.0, 0.3  # Litres; K per mol/L converted; per minute.
    PRODUCT, FEED, UTILITY, LIMIT, DEGRADING = 3.0, 1.6, 0.8, 365.0, 25.0

    max_episode_steps = 120
    observation_space = _box([0, 250, 0, 250], [np.inf, 500, np.inf, 350])
    action_space = _box([20, 320], [200, 380])

    def _begin(self) -> None:
        self.strength, self.feed_kelvin = self.np_random.normal((2.0, 310.0), (0.2, 4.0)).tolist()
        self.reactant, self.kelvin = self.np_random.uniform((0.4, 335), (1.0, 355)).tolist()

    def _advance(self, action: Any) -> float:
        flow, jacket = _clip(action[0], 20, 200), _clip(action[1], 320, 380)
        renewed = flow / self.VOLUME
        self.reactant += renewed * (self.strength - self.reactant)
        rate = 0.3 * math.exp(6000 * (1 / 360 - 1 / self.kelvin))
        converted = self.reactant * (1 - math.exp(-rate))
        self.reactant -= converted
        exchanged = self.EXCHANGE * (jacket - self.kelvin)
        self.kelvin += renewed * (self.feed_kelvin - self.kelvin) + self.HEAT * converted
        self.kelvin += exchanged
        margin = self.PRODUCT * converted * self.VOLUME - self.FEED * flow * self.strength
        costs = self.UTILITY * exchanged**2 + self.DEGRADING * max(self.kelvin - self.LIMIT, 0)
        first, second = self.np_random.standard_normal(2).tolist()
        self.strength = max(0.5, self.strength + 0.05 * (2 - self.strength) + 0.08 * first)
        self.feed_kelvin += 0.05 * (310 - self.feed_kelvin) + 1.2 * second
        return margin - costs

    def _observe(self) -> list[float]:
        return [self.reactant, self.kelvin, self.strength, self.feed_kelvin]


def reactor_rule(observation: np.ndarray) -> np.ndarray:
    """Keeps a steady feed, and holds the tank just under its limit by proportional control."""
    return np.array([130, _clip(364 + 2 * (364 - observation[1]), 320, 380)], np.float32)


class Heating(_Task):
    """Heats an office with 0 to 60 kW, half an hour at a time. An episode is three days.

    From 8:00 to 18:00 each degree below 20.5 C costs money, by its square. Power is cheap at
    night and dear from 7:00 to 11:00, and the walls store heat.

    Observation: the air's, the walls' and the outdoor temperature in C, price per kWh, hour.
    """

    COMFORT, DISCOMFORT, POWER = 20.5, 3.0, 60.0
    AIR, WALLS = 12.0, 60.0  # Heat capacities, in kWh per degree.
    TO_WALLS, TO_OUTSIDE = 4.0, 1.3  # In kW per degree.

    max_episode_steps = 144
    observation_space = _box([-50, -50, -50, 0, 0], [80, 80, 50, 1, 24])
    action_space = _box([0], [POWER])

    def _begin(self) -> None:
        self.air = self.walls = self.np_random.uniform(16, 20)
        self.weather = self.np_random.normal(4, 4)

    def _advance(self, action: Any) -> float:
        _, _, outside, price, hour = self._observe()
        power = _clip(action[0], 0, self.POWER)
        to_walls = self.TO_WALLS * (self.air - self.walls)
        self.air += 0.5 * (power - to_walls - self.TO_OUTSIDE * (self.air - outside)) / self.AIR
        self.walls += 0.5 * to_walls / self.WALLS
        self.weather += 0.01 * (4 - self.weather) + self.np_random.normal(0, 0.5)
        shortfall = max(self.COMFORT - self.air, 0) if 8 <= hour < 18 else 0
        return -0.5 * power * price - self.DISCOMFORT * shortfall**2

    def _observe(self) -> list[float]:
        hour = self.time % 48 / 2
        outside = self.weather + 4 * math.cos(2 * math.pi * (hour - 15) / 24)
        price = 0.38 if 7 <= hour < 11 else 0.24 if 6 <= hour < 22 else 0.12
        return [self.air, self.walls, outside, price, hour]


def heating_rule(observation: np.ndarray) -> np.ndarray:
    """A thermostat on a timer: it warms up on night power, and is off after hours."""
    air, walls, outside, _, hour = observation.tolist()
    wanted = 24.0 if hour < 6 else Heating.COMFORT
    losses = Heating.TO_WALLS * (air - walls) + Heating.TO_OUTSIDE * (air - outside)
    power = losses + 2 * Heating.AIR * (wanted - air) if hour < 17.5 else 0
    return np.array([_clip(power, 0, Heating.POWER)], np.float32)
