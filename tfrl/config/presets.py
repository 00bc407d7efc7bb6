"""Each named agent, as choices over three algorithms, and its defaults by kind of observation."""

from typing import Any

Settings = dict[str, Any]

_RAINBOW: Settings = dict(
    double=True, dueling=True, noisy=True, exploration="greedy", prioritized=True, n_step=3
)
_UNCERTAIN: Settings = dict(exploration="thompson", output_initializer="glorot")

AGENTS: dict[str, Settings] = {
    "ddpg": dict(critics=1),
    "td3": dict(
        actor_period_updates=2, target_period_updates=2, target_noise=0.2, noise="gaussian"
    ),
    "sac": {},
    "dqn": {},
    "dqn_nips": dict(target_network=False, loss="squared"),
    "double_dqn": dict(double=True),
    "dueling_dqn": dict(dueling=True),
    "noisy_dqn": dict(noisy=True, exploration="greedy"),
    "per_dqn": dict(prioritized=True),
    "nstep_dqn": dict(n_step=3),
    "c51": dict(head="categorical"),
    "qr_dqn": dict(head="quantile"),
    "rainbow": dict(_RAINBOW, head="categorical"),
    "quantile_rainbow": dict(_RAINBOW, head="quantile"),
    # Reweighting the likelihood would shift its balance with the KL term.
    "bayes_dqn": dict(_UNCERTAIN, head="gaussian", bayesian=True, nll_beta=0.0),
    "dropout_dqn": dict(_UNCERTAIN, head="gaussian", dropout_rate=0.02, l2=1e-5),
    "bootstrapped_dqn": dict(_UNCERTAIN, members=10, mask_probability=0.5, prior_scale=3.0),
    "ensemble_dqn": dict(_UNCERTAIN, head="gaussian", members=5, shared_target=True),
}

_CONTINUOUS_VECTOR: Settings = dict(
    steps=50_000,
    overlap=True,
    hidden_sizes=(128, 128),
    normalize_observations=True,
    final_learning_rate_fraction=0.1,
)
_CONTINUOUS_IMAGE: Settings = dict(
    torso="nips",
    layer_norm=True,
    batch_size=32,
    learning_rate=3e-4,
    updates_per_step=0.25,
    replay_capacity=100_000,
    n_step=3,
    tau=0.01,
)
_Q_VECTOR: Settings = dict(
    overlap=True,
    hidden_sizes=(64, 64),
    batch_size=64,
    updates_per_step=0.5,
    tau=1.0,
    target_period_updates=100,
    clip_gradient_norm=10.0,
    final_learning_rate_fraction=0.1,
    normalize_observations=True,
    # From zero, the first policies are constant, and sparse rewards are found far later.
    output_initializer="glorot",
)
_Q_IMAGE: Settings = dict(
    torso="nature",
    layer_norm=True,
    batch_size=32,
    learning_rate=2.5e-4,
    optimizer_epsilon=1e-5,
    updates_per_step=0.25,
    replay_capacity=100_000,
    tau=1.0,
    target_period_updates=500,
    epsilon_end=0.01,
)
_ATARI: Settings = dict(
    steps=1_000_000,
    warmup_steps=10_000,
    reward_clip=1.0,
    value_min=-10.0,
    value_max=10.0,
    quantiles=64,
    eval_epsilon=0.001,
)


def preset(agent: str, is_q_learning: bool, observation_kind: str) -> Settings:
    if observation_kind == "vector":
        return (_Q_VECTOR if is_q_learning else _CONTINUOUS_VECTOR) | AGENTS[agent]
    settings = (_Q_IMAGE if is_q_learning else _CONTINUOUS_IMAGE) | AGENTS[agent]
    if agent == "dqn_nips":
        settings["torso"] = "nips"
    return settings | (_ATARI if observation_kind == "atari" else {})
