"""Other projects' environments that need a call before they can be made.

pip install minigrid minatar popgym gymnasium-robotics highway-env or-gymnasium gym-electric-motor

gymnasium-robotics 1.4.2 fails on MuJoCo 4.2, and works on 3.3.
"""

from typing import Any

import gymnasium as gym


def minatar_breakout() -> gym.Env:
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)


def repeat_previous() -> gym.Env:
    from popgym.envs.repeat_previous import RepeatPreviousEasy

    return RepeatPreviousEasy()


def fetch_reach() -> gym.Env:
    return gym.make("gymnasium_robotics:FetchReach-v4")


class _Served(gym.Wrapper):
    def step(self, action: Any) -> tuple[Any, ...]:
        *outcome, info = self.env.step(action)
        chain: Any = self.unwrapped
        sold, demand = chain.S[chain.period - 1, 0], chain.D[chain.period - 1]
        return *outcome, info | {"served": sold / demand if demand else 1.0}


def supply_chain() -> gym.Env:
    """`served` is the share of a day's demand that was met."""
    return _Served(gym.make("or_gymnasium:InvManagement-v1", max_episode_steps=30))


def motor() -> gym.Env:
    return gym.make("gym_electric_motor:Cont-CC-PermExDc-v0", max_episode_steps=200)
