"""Defaults that several algorithms use."""

from tfrl.algorithms.declaration import Preset

ATARI_PROTOCOL = dict(steps=1_000_000, warmup_steps=10_000, reward_clip=1.0)

_ACTOR_CRITIC_ON_IMAGES = dict(
    torso="nips",
    layer_norm=True,
    batch_size=32,
    learning_rate=3e-4,
    updates_per_step=0.25,
    replay_capacity=100_000,
    n_step=3,
    tau=0.01,
)
ACTOR_CRITIC: dict[str, Preset] = {
    "vector": dict(
        steps=50_000,
        overlap=True,
        hidden_sizes=(128, 128),
        normalize_observations=True,
        final_learning_rate_fraction=0.1,
    ),
    "image": _ACTOR_CRITIC_ON_IMAGES,
    "atari": _ACTOR_CRITIC_ON_IMAGES | ATARI_PROTOCOL,
}
