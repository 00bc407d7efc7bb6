"""GraphEnvs for the tests."""

import numpy as np
from gymnasium import spaces

import tfrl
from tfrl.backend import tf


class Shelf(tfrl.GraphEnv):
    """It has a nested observation, an int32 state, a mask in `info`, and both kinds of ending."""

    max_episode_steps = 6
    observation_space = spaces.Dict(
        stock=spaces.Box(-9, 9, (1,)), when=spaces.Tuple([spaces.Discrete(7, start=1)])
    )
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, price=1.0):
        self.price = price

    def initial(self, count, seed):
        return {"stock": tf.random.stateless_uniform([count], seed), "day": tf.ones(count, "int32")}

    def observe(self, state):
        return {"stock": state["stock"], "when": (state["day"],)}

    def transition(self, state, action, seed):
        sold = 4 * tf.random.stateless_uniform(action.shape, seed)
        stock, day = state["stock"] + tf.cast(action, tf.float32) - sold, state["day"] + 1
        info = {
            "sold": sold,
            "late": tf.where(day > 3, stock, np.nan),
            "illegal": (state["day"] > 1) & (tf.cast(action, tf.int32) == state["day"] % 3 + 1),
            "action_mask": tf.range(3) != day[:, None] % 3,
        }
        return {"stock": stock, "day": day}, self.price * (sold - stock**2), stock < -1, info


class Outsized(Shelf):
    """Its rewards have a large offset, and its stock reads as a sentinel on the second day."""

    def observe(self, state):
        stock = tf.where(state["day"] == 2, 1e5, state["stock"])
        return super().observe(state | {"stock": stock})

    def transition(self, state, action, seed):
        state, reward, terminated, info = super().transition(state, action, seed)
        return state, reward + 4096, terminated, info


class Dials(tfrl.GraphEnv):
    """It takes a Dict of actions, and has its mask in the observation."""

    max_episode_steps = 5
    observation_space = spaces.Dict(at=spaces.Box(-9, 9, (2,)), action_mask=spaces.MultiBinary(2))
    action_space = spaces.Dict(gear=spaces.Discrete(2), turn=spaces.Box(0, 3, (2,)))

    def initial(self, count, seed):
        return tf.random.stateless_uniform([count, 2], seed, -1, 2)

    def observe(self, state):
        return {"at": state, "action_mask": tf.stack([state[:, 0] > 0, state[:, 0] < 1], axis=1)}

    def transition(self, state, action, seed):
        gear = tf.cast(action["gear"], tf.float32)
        illegal = tf.where(gear > 0, state[:, 0] >= 1, state[:, 0] <= 0)
        state = state + gear[:, None] * (action["turn"] - 1.5)
        return state, -tf.norm(state, axis=1), False, {"illegal": illegal}


class Spoils(Shelf):
    """One value of copy 2 goes bad on the fourth day."""

    def __init__(self, what):
        super().__init__()
        self.what = what

    def transition(self, state, action, seed):
        state, reward, _, info = super().transition(state, action, seed)
        now = (state["day"] == 4) & (tf.range(action.shape[0]) == 2)
        if self.what == "reward":
            reward = tf.where(now, np.nan, reward)
        elif self.what == "mask":
            info["action_mask"] &= ~now[:, None]
        else:
            state[self.what] = tf.where(
                now, {"stock": np.inf, "day": 9}[self.what], state[self.what]
            )
        return state, reward, False, info


class Uncompilable(Shelf):
    def transition(self, state, action, seed):
        state, reward, terminated, info = super().transition(state, action, seed)
        reward += tf.random.stateless_poisson(action.shape, seed, 2.0, tf.float32)
        return state, reward, terminated, info
