import numpy as np
import toys
from helpers import PLAIN, TINY

from tfrl.envs.steps import Step
from tfrl.training.resolve import plan_run
from tfrl.training.startup import start_agent


def test_with_overlap_a_slot_overwritten_before_its_priority_arrives_keeps_the_top_priority():
    settings = dict(agent="per_dqn", env=toys.Counter, overlap=True, priority_alpha=1)
    settings |= dict(replay_capacity=8, warmup_steps=6, updates_per_step=0.5, updates_per_cycle=1)
    # With an output layer of zeros and no next value, each row's error is its reward.
    _, agent = start_agent(
        plan_run(TINY | PLAIN | settings | dict(output_initializer="zero"), None), None
    )
    here, over = {"observation": np.zeros((2, 1), np.float32)}, np.ones(2, bool)
    for _ in range(5):
        actions, _ = agent.learn_and_act(here)
        agent.observe(here, actions, Step(here, np.full(2, 0.25), over, over, here, {}), 0)
    # The one update drew all eight rows, and the fifth step took two of their slots meanwhile.
    state = agent.state()
    assert state["updates"] == 1
    assert state["replay"]["priorities"]["leaves"].tolist() == [1, 1] + [0.25] * 6
