"""Completes a run's recorded settings as the release that wrote them would have."""

from collections.abc import Mapping
from typing import Any

# What format 1 meant by leaving a setting out. Never change these: today's defaults may differ.
# fmt: off
_FORMAT_1: dict[str, Any] = dict(
    steps=100000, seed=0, device="auto", overlap=False, num_actors=0,
    exploration_spread=2.0, mixed_precision=False, profile=False, env_kwargs={}, num_envs=16,
    env_workers=0, actions=(), info_keys=(), pixels=False, frame_size=84, frame_stack=4,
    noop_max=30, terminal_on_life_loss=True, gamma=0.99, learning_rate=0.001,
    final_learning_rate_fraction=1.0, batch_size=128, warmup_steps=1000, updates_per_step=1.0,
    optimizer="adam", optimizer_epsilon=1e-07, rmsprop_decay=0.95, rmsprop_momentum=0.0, l2=0.0,
    target_period_updates=1, tau=0.005, reward_scale=1.0, normalize_observations=False,
    replay_capacity=200000, n_step=1, prioritized=False, priority_alpha=0.5, priority_beta=0.4,
    torso="mlp", activation="relu", layer_norm=False, initializer="he", output_initializer="zero",
    critics=2, action_layer=1, actor_period_updates=1, batch_norm=False, target_noise=0.0,
    target_noise_clip=0.5, noise="ou", noise_sigma=0.2, noise_mean=0.0, ou_theta=0.15, ou_dt=1.0,
    ou_start=0.0, temperature=0.2, learn_temperature=True, target_network=True, double=False,
    dueling=False, dueling_streams=True, noisy=False, noisy_sigma=0.5, head="scalar", loss="huber",
    atoms=51, quantiles=16, exploration="epsilon", epsilon_start=1.0, epsilon_end=0.05,
    epsilon_schedule="linear", members=1, mask_probability=1.0, prior_scale=0.0,
    shared_target=False, dropout_rate=0.0, bayesian=False, posterior_sigma=0.02,
    weight_prior="gaussian", weight_prior_sigma=1.0, weight_prior_narrow_sigma=0.05,
    weight_prior_wide_share=0.5, samples=16, train_samples=1, min_noise_std=0.02, nll_beta=0.5,
    optimism=1.0, eval_rule="mean", eval_episodes=10, eval_epsilon=0.0, keep_checkpoints=2,
    keep_exports=3, save_replay=True,
)
# fmt: on
# Later settings, with the values that do what format 1 did.
_SINCE_FORMAT_1: dict[str, Any] = dict(
    weight_decay=0.0, longest_hold_steps=1, channels="lone_image", one_hot_limit=2**31
)


def completed(settings: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    return {**_FORMAT_1, **_SINCE_FORMAT_1, **settings} if format_version == 1 else dict(settings)


def added_since(format_version: int) -> dict[str, Any]:
    """What an old run's `config.yaml` implies when it is given as `--config`."""
    return _SINCE_FORMAT_1 if format_version == 1 else {}
