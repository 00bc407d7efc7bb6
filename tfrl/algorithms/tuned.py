"""Settings tuned for known tasks. They never touch the switches that tell Q agents apart."""

import re
from typing import Any

Settings = dict[str, Any]

_SMALL_ACTOR_CRITIC: Settings = dict(hidden_sizes=(64, 64), batch_size=64, tau=0.02)
# Values near 100 take a small network long to reach. A rate that ends near 0 settles the policy.
_SMALL_Q: Settings = dict(reward_scale=0.1, final_learning_rate_fraction=0.01, updates_per_cycle=16)

# Task, then "q" or "continuous" for a whole family, or one agent's name, which wins.
_TUNED: dict[str, dict[str, Settings]] = {
    "Pendulum": {
        "continuous": dict(
            _SMALL_ACTOR_CRITIC, steps=20_000, gamma=0.98, learning_rate=2e-3, n_step=2
        ),
    },
    "MountainCarContinuous": {
        "continuous": dict(
            _SMALL_ACTOR_CRITIC, tau=0.005, updates_per_step=0.5, noise="ou", noise_sigma=0.5
        ),
    },
    "LunarLanderContinuous": {
        "continuous": dict(
            _SMALL_ACTOR_CRITIC,
            steps=150_000,
            overlap=False,  # These settings were chosen and confirmed without it.
            warmup_steps=5_000,
            updates_per_step=0.5,
            learning_rate=2e-3,
            replay_capacity=50_000,
            n_step=5,
        ),
        "td3": dict(steps=250_000, noise_sigma=0.1),
    },
    "CartPole": {
        "q": dict(
            _SMALL_Q,
            steps=60_000,
            # Near balance both actions are worth the same; a smooth Q keeps the cart central.
            activation="elu",
            l2=1e-3,
            updates_per_cycle=32,
            learning_rate=2e-3,
            batch_size=128,
            loss="squared",
            target_period_updates=50,
            epsilon_decay_steps=8_000,
            epsilon_end=0.1,
            value_min=0.0,
            value_max=10.0,
        ),
        "noisy_dqn": dict(noisy_sigma=0.25),
        "quantile_rainbow": dict(noisy_sigma=0.25),
        # A cross-entropy's gradients are smaller, so the same penalty would outweigh them.
        "c51": dict(l2=2e-4),
        "rainbow": dict(l2=2e-4),
        # The noise is near its floor here, where a plain likelihood would drown the penalty.
        "dropout_dqn": dict(nll_beta=1.0, l2=3e-3),
        "ensemble_dqn": dict(nll_beta=1.0),
        "bayes_dqn": dict(nll_beta=1.0, l2=3e-3, kl_weight=1e-7),  # KL times that variance.
        "bootstrapped_dqn": dict(prior_scale=1.0),
    },
    "Acrobot": {
        "q": dict(
            _SMALL_Q,
            num_envs=8,
            replay_capacity=50_000,
            epsilon_decay_steps=10_000,
            value_min=-10.0,
            value_max=0.0,
        ),
    },
    "MountainCar": {
        "q": dict(
            _SMALL_Q,
            steps=120_000,
            overlap=False,  # These settings were chosen and confirmed without it.
            num_envs=8,
            learning_rate=3e-3,
            batch_size=128,
            layer_norm=True,
            replay_capacity=50_000,
            target_period_updates=50,
            epsilon_decay_steps=10_000,
            epsilon_end=0.02,
            value_min=-10.0,
            value_max=0.0,
        ),
    },
    "LunarLander": {
        "q": dict(
            _SMALL_Q,
            steps=200_000,
            layer_norm=True,
            loss="squared",
            learning_rate=2e-3,
            replay_capacity=50_000,
            epsilon_decay_steps=30_000,
            value_min=-20.0,
            value_max=20.0,
        ),
    },
}


def tuned(env: str, agent: str) -> Settings:
    task = _TUNED.get(re.sub(r"-v\d+$", "", env), {})
    return task.get("q", task.get("continuous", {})) | task.get(agent, {})
