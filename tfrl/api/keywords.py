"""Each setting as a keyword, for type checkers. Written by tools/settings_reference.py."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict


class Keywords(TypedDict, total=False):
    seed: float
    actions: Sequence[int | str] | str
    init_from: Any
    imitate: bool | None
    imitation_steps: float | None
    guided_steps: float | None
    env_kwargs: Mapping[str, Any] | str
    wrappers: Any
    num_envs: float
    env_workers: float
    info_keys: Sequence[str] | str
    constraints: Sequence[str] | str
    players: Sequence[str] | str
    opponents: Any
    terminal_on_life_loss: bool
    pixels: bool
    frame_size: float
    frame_stack: float
    sticky_actions: float | None
    noop_max: float
    steps: float
    time_budget: float | str | None
    budget_steps: Mapping[str, Any] | str
    stop_at_return: float | None
    max_seconds: float | None
    eval_every_steps: float | None
    log_every_steps: float | None
    checkpoint_every_steps: float | None
    keep_checkpoints: float
    keep_exports: float
    profile: bool
    eval_episodes: float | None
    baseline: Any
    monitor: bool
    calibration_episodes: float | None
    eval_env: Any
    eval_env_kwargs: Mapping[str, Any] | str | None
    eval_epsilon: float
    eval_max_episode_steps: float | None
    device: str
    threads: float | None
    execution: str | None
    mixed_precision: bool
    num_actors: float
    exploration_spread: float
    observation_keys: Sequence[str] | str
    channels: str
    one_hot_limit: float
    action_mask: bool | None
    sets: Sequence[str] | str
    pick_from: str | None
    torso: str | Callable[..., Any]
    normalize_observations: bool
    longest_hold_steps: float
    hold_until_step: float | None
    replay_capacity: float
    n_step: float
    prioritized: bool
    priority_alpha: float
    priority_beta: float
    priority_beta_steps: float | None
    save_replay: bool
    hindsight: bool
    burn_in_steps: float
    batch_size: float
    history: float | None
    sequence_steps: float
    gamma: float
    reward_scale: float | str | None
    reward_clip: float | None
    warmup_steps: float
    updates_per_step: float
    updates_per_cycle: float | None
    overlap: bool
    dataset: Any
    dataset_columns: Mapping[str, Any] | str
    batch_norm: bool
    target_noise: float
    target_noise_clip: float
    noise: str
    noise_sigma: float
    noise_mean: float
    ou_theta: float
    ou_dt: float
    ou_start: float
    actor_learning_rate: float | None
    actor_period_updates: float
    critics: float
    action_layer: float
    hidden_sizes: Sequence[float] | float | str | None
    activation: str
    layer_norm: bool
    initializer: str
    output_initializer: str
    learning_rate: float
    final_learning_rate_fraction: float
    learning_rate_decay_steps: float | None
    optimizer: str
    optimizer_epsilon: float
    rmsprop_decay: float
    rmsprop_momentum: float
    clip_gradient_norm: float | None
    clip_gradient_value: float | None
    weight_decay: float
    l2: float
    target_period_updates: float
    tau: float
    temperature: float | str | None
    learn_temperature: bool
    target_entropy: float | None
    target_network: bool
    double: bool
    advantage_learning: float
    negamax: bool
    dueling: bool
    dueling_streams: bool
    noisy: bool
    noisy_sigma: float
    dropout_rate: float
    dropout_layers: str
    bayesian: bool
    samples: float
    train_samples: float
    eval_rule: str
    head: str
    loss: str
    atoms: float
    value_min: float | str | None
    value_max: float | str | None
    quantiles: float
    fixed_noise_std: float | None
    min_noise_std: float | str | None
    nll_beta: float
    exploration: str
    epsilon_start: float
    epsilon_end: float
    epsilon_decay_steps: float | None
    epsilon_schedule: str
    optimism: float
    curiosity: float
    curiosity_until_step: float | None
    members: float
    mask_probability: float
    prior_scale: float | str
    shared_target: bool
    posterior_sigma: float
    weight_prior: str
    weight_prior_sigma: float
    weight_prior_narrow_sigma: float
    weight_prior_wide_share: float
    kl_weight: float | str | None
    posterior_temperature: float
    recurrent: str
    memory_size: float
    rollout_steps: float
    epochs: float
    clip_range: float
    gae_lambda: float
    entropy_weight: float
    value_weight: float
    initial_std: float
    population: float
    search_steps: float | None
    search_episode_steps: float | None
    search_std: float
    ordered_choices: bool | None
    imitator_sizes: Sequence[float] | float | str
    expectile: float
    selectivity: float
