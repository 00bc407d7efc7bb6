"""Two classic control tasks as `GraphEnv`s, with the constants of Gymnasium's."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.backend import tf
from tfrl.envs.graph import GraphEnv

_CART_SECONDS, _GRAVITY, _PUSH = 0.02, 9.8, 10.0
_POLE_MASS, _WHOLE_MASS, _HALF_POLE = 0.1, 1.1, 0.5
_TRACK_END, _FALLEN = 2.4, math.radians(12)
_PENDULUM_SECONDS, _TOP_SPIN, _TOP_TORQUE = 0.05, 8.0, 2.0


class CartPole(GraphEnv):
    """A pole on a cart, without friction (Barto et al. 1983), by Euler's method."""

    max_episode_steps = 500

    def __init__(self) -> None:
        high = np.array([2 * _TRACK_END, np.inf, 2 * _FALLEN, np.inf], np.float32)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Discrete(2)

    def initial(self, count: int, seed: tf.Tensor) -> tf.Tensor:
        # On a CPU, XLA draws twice as fast with the long axis last.
        return tf.transpose(tf.random.stateless_uniform([4, count], seed, -0.05, 0.05))

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def transition(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Any:
        _, speed, angle, spin = tf.unstack(state, axis=1)
        sin, cos, share = tf.sin(angle), tf.cos(angle), _POLE_MASS / _WHOLE_MASS
        push = tf.where(action == 1, _PUSH, -_PUSH)
        drive = push / _WHOLE_MASS + share * _HALF_POLE * spin**2 * sin
        turn = (_GRAVITY * sin - drive * cos) / (_HALF_POLE * (4 / 3 - share * cos**2))
        rates = [speed, drive - share * _HALF_POLE * turn * cos, spin, turn]
        state += _CART_SECONDS * tf.stack(rates, axis=1)
        is_over = (tf.abs(state[:, 0]) > _TRACK_END) | (tf.abs(state[:, 2]) > _FALLEN)
        return state, 1.0, is_over, {}


class Pendulum(GraphEnv):
    """A rod of unit mass and length, whose angle is 0 when it stands upright."""

    max_episode_steps = 200

    def __init__(self, g: float = 10.0) -> None:
        high, self._gravity = np.array([1, 1, _TOP_SPIN], np.float32), g
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-_TOP_TORQUE, _TOP_TORQUE, (1,))

    def initial(self, count: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        angle, spin = tf.unstack(tf.random.stateless_uniform([2, count], seed, -1, 1))
        return math.pi * angle, spin

    def observe(self, state: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        angle, spin = state
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=1)

    def transition(self, state: Any, action: tf.Tensor, seed: tf.Tensor) -> Any:
        angle, spin = state
        torque = tf.clip_by_value(action[:, 0], -_TOP_TORQUE, _TOP_TORQUE)
        cost = angle**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin += _PENDULUM_SECONDS * 3 * (self._gravity / 2 * tf.sin(angle) + torque)
        spin = tf.clip_by_value(spin, -_TOP_SPIN, _TOP_SPIN)
        angle = (angle + _PENDULUM_SECONDS * spin + math.pi) % math.tau - math.pi
        return (angle, spin), -cost, False, {}
