"""Defaults that several algorithms use. None depends on a task's name or on its units."""

from typing import Any

from tfrl.algorithms.declaration import LONG_EPISODE, Preset

ATARI_PROTOCOL = dict(steps=1_000_000, warmup_steps=10_000, reward_clip=1.0)


def discount_for_the_time_limit(c: Any) -> float:
    """A horizon of half an episode, but of 10 to 100 steps."""
    return round(min(max(1 - 2 / c.time_limit, 0.9), 0.99), 3) if c.time_limit else 0.99


def copies_that_finish(c: Any, usual: int = 16) -> int:
    """Many copies of a long episode would each see only its beginning."""
    length = c.time_limit or c.random_episode
    return usual if length <= LONG_EPISODE else max(min(usual, c.steps // length), c.env_workers, 1)


ON_VECTORS: dict[str, Any] = dict(
    num_envs=copies_that_finish,
    overlap=True,
    gamma=discount_for_the_time_limit,
    normalize_observations=True,
    hidden_sizes=(64, 64),
    learning_rate=2e-3,
    # Together these keep values from running away, and the network able to change.
    layer_norm=True,
    weight_decay=0.1,
    # Holding an action helps where it builds momentum, and only wastes steps in a grid.
    longest_hold_steps=lambda c: 1 if c.has_only_categories else 32,
)


ON_BOARDS: dict[str, Any] = dict(torso="board", hidden_sizes=None, longest_hold_steps=1)


def has_many_joints(c: Any) -> bool:
    return c.action_size > 2


def _by_joints(few: Any, many: Any) -> Any:
    return lambda c: many if has_many_joints(c) else few


def _by_capacity(usual: Any, more: Any) -> Any:
    """There is more to learn with many joints, or with a policy for every goal."""
    return lambda c: more if has_many_joints(c) or c.hindsight else usual


def _capacity_for_the_run(c: Any) -> int:
    """A short replay soon holds only a good policy's usual states, and the rest are forgotten."""
    return int(min(max(c.steps // 3, 200_000 if has_many_joints(c) else 50_000), 1_000_000))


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
_ACTOR_CRITIC_ON_VECTORS = dict(
    ON_VECTORS,
    steps=50_000,
    tau=0.02,
    final_learning_rate_fraction=0.1,
    warmup_steps=lambda c: min(max(c.steps // 10, 1_000), 5_000),
    num_envs=lambda c: copies_that_finish(c, 4 if has_many_joints(c) else 16),
    hidden_sizes=_by_capacity((64, 64), (128, 128)),
    batch_size=_by_capacity(64, 128),
    replay_capacity=_capacity_for_the_run,
    actor_period_updates=_by_joints(1, 2),
    longest_hold_steps=lambda c: 1 if has_many_joints(c) or c.has_only_categories else 32,
    updates_per_step=_by_joints(0.5, 1.0),
    n_step=lambda c: 5 if (c.time_limit or 0) >= 1_000 and not has_many_joints(c) else 2,
)
ACTOR_CRITIC: dict[str, Preset] = {
    "vector": _ACTOR_CRITIC_ON_VECTORS,
    "board": _ACTOR_CRITIC_ON_VECTORS
    | ON_BOARDS
    # Beside a whole board's features, the action would be drowned.
    | dict(hidden_sizes=(64, 64), action_layer=lambda c: 2 if len(c.hidden_sizes) > 1 else 1),
    "image": _ACTOR_CRITIC_ON_IMAGES | dict(normalize_observations=True),
    "atari": _ACTOR_CRITIC_ON_IMAGES | ATARI_PROTOCOL,
}

_OFFLINE = dict(
    num_envs=1,
    normalize_observations=True,
    layer_norm=True,
    weight_decay=0.1,
    final_learning_rate_fraction=0.01,
    gamma=discount_for_the_time_limit,
    batch_size=128,
    tau=0.02,
)
OFFLINE: dict[str, Preset] = {
    "vector": dict(_OFFLINE, hidden_sizes=(128, 128)),
    "board": dict(_OFFLINE, torso="board"),
    "image": dict(_OFFLINE, torso="nips", batch_size=32, learning_rate=3e-4),
}
OFFLINE["atari"] = OFFLINE["image"]
