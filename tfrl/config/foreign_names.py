"""What Stable-Baselines3, CleanRL and TF-Agents call our settings."""

from collections.abc import Container

_PER_UPDATE = "It counts gradient updates, not steps, so multiply by updates_per_step."
_RATIO = "It is gradient_steps / (train_freq * the number of environments)."
_NETWORK = "It is a list of layer sizes, such as 256,256."
# Their name: ours, and what else differs.
NAMES: dict[str, tuple[str, str]] = {
    "total_timesteps": ("steps", ""),
    "n_timesteps": ("steps", ""),
    "env_id": ("env", ""),
    "algo": ("agent", ""),
    "n_envs": ("num_envs", ""),
    "tensorboard_log": ("logdir", "It is the run's own folder."),
    "buffer_size": ("replay_capacity", ""),
    "replay_buffer_capacity": ("replay_capacity", ""),
    "learning_starts": ("warmup_steps", ""),
    "initial_collect_steps": ("warmup_steps", ""),
    "train_freq": ("updates_per_step", _RATIO),
    "gradient_steps": ("updates_per_step", _RATIO),
    "train_frequency": ("updates_per_step", "It is 1 / train_frequency."),
    "target_update_interval": ("target_period_updates", f"{_PER_UPDATE} For sac, keep the number."),
    "target_network_frequency": ("target_period_updates", _PER_UPDATE),
    "target_update_period": ("target_period_updates", ""),
    "target_update_tau": ("tau", ""),
    "exploration_initial_eps": ("epsilon_start", ""),
    "start_e": ("epsilon_start", ""),
    "exploration_final_eps": ("epsilon_end", ""),
    "end_e": ("epsilon_end", ""),
    "exploration_fraction": ("epsilon_decay_steps", "It is in steps, so multiply by steps."),
    "n_steps": ("rollout_steps", "For an agent with replay, it is n_step."),
    "num_steps": ("rollout_steps", ""),
    "n_step_update": ("n_step", ""),
    "n_epochs": ("epochs", ""),
    "update_epochs": ("epochs", ""),
    "num_minibatches": ("batch_size", "It is num_envs * rollout_steps / num_minibatches."),
    "clip_coef": ("clip_range", ""),
    "ent_coef": ("entropy_weight", "For sac, it is temperature."),
    "vf_coef": ("value_weight", ""),
    "max_grad_norm": ("clip_gradient_norm", ""),
    "anneal_lr": ("final_learning_rate_fraction", "It is 0 to anneal, and 1 not to."),
    "log_std_init": ("initial_std", "It is exp(log_std_init), for actions from -1 to 1."),
    "policy_kwargs": ("hidden_sizes", _NETWORK),
    "net_arch": ("hidden_sizes", _NETWORK),
    "fc_layer_params": ("hidden_sizes", _NETWORK),
    "action_noise": ("noise_sigma", "It is a standard deviation, and `noise` chooses the kind."),
    "exploration_noise": ("noise_sigma", ""),
    "policy_delay": ("actor_period_updates", ""),
    "policy_frequency": ("actor_period_updates", ""),
    "target_policy_noise": ("target_noise", ""),
    "policy_noise": ("target_noise", ""),
    "noise_clip": ("target_noise_clip", ""),
    "q_lr": ("learning_rate", ""),
    "policy_lr": ("actor_learning_rate", ""),
    "alpha": ("temperature", ""),
    "autotune": ("learn_temperature", ""),
    "reward_scale_factor": ("reward_scale", ""),
    "n_atoms": ("atoms", ""),
    "v_min": ("value_min", ""),
    "v_max": ("value_max", ""),
    "eval_freq": ("eval_every_steps", "It counts the steps of all environments together."),
    "n_eval_episodes": ("eval_episodes", ""),
}


def our_name_for(name: str, known: Container[str], prefix: str = "") -> str:
    """A sentence to follow an error, or "" if `name` is not another library's."""
    ours, difference = NAMES.get(name, ("", ""))
    return f" In tfrl that is {prefix}{ours}. {difference}".rstrip() if ours in known else ""
