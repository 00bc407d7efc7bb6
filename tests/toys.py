"""Tiny environments whose right answers are known."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes 0, 1, 2... in one array that it changes in place, and pays 1 a step."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, truncate=False, start=0):
        self.length, self.truncate, self.start = length, truncate, start
        self.array = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.array[:] = self.start
        return self.array, {}

    def step(self, action):
        self.array += 1
        count = int(self.array[0]) - self.start
        over = count == self.length
        info = {"profit": 2.5 * count, "=cmd": 1, "words": "text"}
        return self.array, 1.0, over and not self.truncate, over and self.truncate, info


class OneState(Counter):
    def __init__(self, continuous=False, terminate_too=False):
        super().__init__(length=5, truncate=True)
        self.terminate_too = terminate_too
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        _, reward, _, over, info = super().step(action)
        return np.zeros(1, np.float32), reward, over and self.terminate_too, over, info


class Anything(gym.Env):
    """Random observations from any space. It insists on valid actions."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        return self.observation_space.sample(), float(np.sum(action)), self.steps == 4, False, {}


class Faulty(Counter):
    """Breaks at its `at`th step, in the way that `fault` names. It exits only in a worker."""

    def __init__(self, fault, at=40):
        super().__init__(length=5)
        self.fault, self.steps_left = fault, at

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps_left -= 1
        match self.fault if self.steps_left == 0 else None:
            case "raise":
                raise ZeroDivisionError("the simulator broke")
            case "exit" if multiprocessing.parent_process():
                os._exit(7)
            case "old_step":
                return observation, reward, False, {}
            case "shape":
                observation = np.zeros(2, np.float32)
            case ["observation", value]:
                observation = np.array([float(value)])
            case ["reward", value]:
                reward = float(value)
        return observation, reward, *rest


class Unlucky(Faulty):
    is_mended = False

    def __init__(self):
        super().__init__(None if self.is_mended else "raise", at=3)


class Hanging(Counter):
    def __init__(self, how):
        super().__init__()
        self.how, self.steps_left = how, 100  # More than a probe takes.

    def step(self, action):
        self.steps_left -= 1
        if self.steps_left:
            return super().step(action)
        if self.how == "child":
            self.child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
        Path("hanging").touch()
        if self.how == "in C":  # Locking a mutex twice waits for ever, through any signal.
            mutex, lock = ctypes.create_string_buffer(64), ctypes.CDLL(None).pthread_mutex_lock
            lock(mutex)
            lock(mutex)
        time.sleep(300)


class WithAProcess(Counter):
    def __init__(self):
        super().__init__()
        self.process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[300])
        self.process.start()

    def close(self):
        time.sleep(0.05)  # A signal that is sent during the fork itself would be lost.
        self.process.terminate()
        self.process.join()


def from_a_table(table):
    return Counter(int(table["length"][0]))


class Unseeded(Counter):
    """Ignores its seed, as a real robot would."""

    def __init__(self):
        super().__init__(length=7)

    def reset(self, *, seed=None, options=None):
        self.start = int.from_bytes(os.urandom(2), "big") * 100
        return super().reset(seed=seed)


class NoisyBandit(gym.Env):
    """One step. Action 0 pays the context with noise 0.1; action 1 pays 0 with noise 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.context = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.context, {}

    def step(self, action):
        mean, noise = (0.0, 1.0) if action else (self.context[0], 0.1)
        return self.context, self.np_random.normal(mean, noise), True, False, {}


class LitSide(gym.Env):
    """One step. Half of a small image is lit, and the action should point to that half."""

    observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def __init__(self, continuous=False):
        self.continuous = continuous
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        self.image = np.zeros((12, 12, 3), np.uint8)
        self.image[:, 6 * self.side : 6 * self.side + 6] = 255
        return self.image, {}

    def step(self, action):
        pointed = action[0] if self.continuous else 2 * action - 1
        return self.image, float(pointed * (2 * self.side - 1)), True, False, {}


class Signpost(gym.Env):
    """At each of 8 forks a sign points left or right, and following it pays `prize`.

    The first `dry_steps` steps of this copy have no sign and no reward. Its `windfall_step` pays
    100 times as much.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, continuous=False, prize=1.0, dry_steps=0, windfall_step=None, units=(1, 0)):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.prize, self.dry_steps, self.windfall_step = prize, dry_steps, windfall_step
        self.units, self.steps = units, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.forks = 0
        return self.next_fork(), {}

    def step(self, action):
        self.steps += 1
        self.forks += 1
        turn = float(action[0]) if np.ndim(action) else 2 * action - 1
        reward = (turn * self.sign + 1) / 2 * abs(self.sign)
        reward *= 100 if self.steps == self.windfall_step else 1
        return self.next_fork(), self.prize * reward, self.forks == 8, False, {}

    def next_fork(self):
        self.sign = self.np_random.choice([-1, 1]) * (self.steps >= self.dry_steps)
        return np.float32([self.sign, self.forks]) * self.units[0] + self.units[1]


def follow_the_sign(observation):
    return int(observation[0] > 0)


def small_torso(spec):
    import tf_keras as keras

    return keras.Sequential([keras.Input(spec.shape), keras.layers.Dense(6, "tanh")])


gym.register("Toy-v3", entry_point=Counter)


class Market(gym.Env):
    """Pays twice the last price, which it would not if a list stood in for an array."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, prices, demand=None, goal=(1, 2)):
        self.prices = prices
        self.pay = float((prices * 2)[-1]) * (goal == (1, 2))
        self.pay += 0 if demand is None else (demand * 2)["south"]

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {}
