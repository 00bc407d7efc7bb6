"""Q-learning. Every Q agent, from DQN to Rainbow and the ensembles, is a preset of it."""

from typing import Any

import numpy as np

from tfrl.algorithms.declaration import Algorithm, Preset
from tfrl.algorithms.q_learning.settings import QSettings, has_uncertainty
from tfrl.algorithms.shared.defaults import ATARI_PROTOCOL, ON_BOARDS, ON_VECTORS
from tfrl.algorithms.shared.settings import unless_auto
from tfrl.backend.settings import useful_threads
from tfrl.experience.buffer import Extras
from tfrl.spaces.action_spaces import Abilities


def _unless_on_images(name: str, value: Any) -> dict[str, Any]:
    """A preset's own value for vectors and boards. Pictures keep the usual one."""
    return {
        name: lambda c: value if c.observation_kind in ("vector", "board") else _ON_IMAGES[name]
    }


# Each falls back on epsilon if a user switches off what it explores with.
_NOISY: dict[str, Any] = dict(noisy=True, exploration=lambda c: "greedy" if c.noisy else "epsilon")
_UNCERTAIN: dict[str, Any] = dict(
    exploration=lambda c: "thompson" if has_uncertainty(c) else "epsilon",
    output_initializer="glorot",
)
# With more backups, news of a rare failure gets sooner to the states that lead to it.
_SOONER_TARGETS = _unless_on_images("target_period_updates", 10)
_D3QN = dict(double=True, dueling=True, dueling_streams=False, n_step=3)
_RAINBOW = dict(_NOISY, double=True, dueling=True, prioritized=True, n_step=3)

_PRESETS: dict[str, Preset] = {
    "dqn": {},
    "dqn_nips": dict(
        target_network=False,
        loss="squared",
        torso=lambda c: {"vector": "mlp", "board": "board"}.get(c.observation_kind, "nips"),
    ),
    "double_dqn": dict(double=True),
    "dueling_dqn": dict(dueling=True),
    "noisy_dqn": _NOISY,
    # Rows with large errors are drawn more often, which makes a gradient noisier.
    "per_dqn": dict(_unless_on_images("learning_rate", 5e-4), prioritized=True),
    "nstep_dqn": dict(n_step=3),
    "recurrent_dqn": dict(
        _D3QN, recurrent="gru", hidden_sizes=(64,), batch_size=256, updates_per_step=0.125
    ),
    "d3qn": dict(
        _D3QN,
        hidden_sizes=lambda c: (128, 128) if c.observation_kind == "vector" else None,
    ),
    "c51": dict(head="categorical"),
    "qr_dqn": dict(_unless_on_images("n_step", 3), head="quantile"),
    "rainbow": dict(_RAINBOW, head="categorical"),
    "quantile_rainbow": dict(_RAINBOW, head="quantile"),
    # On vectors it learns steadily only as a smooth function: elu, a penalty and no layer norm.
    "bayes_dqn": dict(
        _UNCERTAIN,
        head="gaussian",
        bayesian=True,
        nll_beta=1.0,
        kl_weight="auto",
        layer_norm=lambda c: c.observation_kind != "vector",
        activation="elu",
        l2=lambda c: 1e-3 if c.observation_kind == "vector" else 0.0,
    ),
    "dropout_dqn": dict(
        _UNCERTAIN | _SOONER_TARGETS, head="gaussian", nll_beta=1.0, dropout_rate=0.02, l2=1e-5
    ),
    "bootstrapped_dqn": dict(
        _UNCERTAIN, members=10, mask_probability=0.5, prior_scale=unless_auto(3.0)
    ),
    "ensemble_dqn": dict(_UNCERTAIN, head="gaussian", members=5, shared_target=True),
}

_ON_IMAGES = dict(
    torso="nature",
    layer_norm=True,
    batch_size=32,
    learning_rate=2.5e-4,
    optimizer_epsilon=1e-5,
    updates_per_step=0.25,
    replay_capacity=100_000,
    n_step=1,
    tau=1.0,
    target_period_updates=500,
    epsilon_end=0.01,
)
_ON_VECTORS = dict(
    ON_VECTORS,
    threads=lambda c: useful_threads(c, c.members),
    batch_size=128,
    updates_per_step=0.25,
    updates_per_cycle=lambda c: max(1, round(2 * c.num_envs * c.updates_per_step)),
    loss="squared",
    tau=1.0,
    target_period_updates=25,
    clip_gradient_norm=10.0,
    final_learning_rate_fraction=0.01,
    # Each state of a grid has to be visited to be learnt.
    epsilon_end=lambda c: 0.1 if c.has_only_categories else 0.05,
    epsilon_decay_steps=lambda c: max(1, c.steps // (2 if c.has_only_categories else 5)),
)
_DEFAULTS: dict[str, Preset] = {
    "vector": _ON_VECTORS,
    "board": _ON_VECTORS | ON_BOARDS | dict(batch_size=64, learning_rate=1e-3),
    "image": _ON_IMAGES | dict(normalize_observations=True),
    "atari": dict(
        _ON_IMAGES | ATARI_PROTOCOL,
        overlap=True,
        value_min=-10.0,
        value_max=10.0,
        quantiles=64,
        eval_epsilon=0.001,
    ),
}


def _bootstrap_masks(settings: QSettings) -> Extras:
    """Which members learn from a step. It is drawn once, when the step is stored."""
    members, chance = settings.ensemble.members, settings.ensemble.mask_probability

    def draw(rng: np.random.Generator, rows: int) -> np.ndarray:
        return (rng.random((rows, members)) < chance).astype(np.float32)

    return {"bootstrap_mask": draw} if chance < 1 else {}


ALGORITHM = Algorithm(
    name="Q agents",
    settings=QSettings,
    actions=Abilities(choices=True, combinations=True, masks=True),
    learner="tfrl.algorithms.q_learning.learner:QLearner",
    presets=_PRESETS,
    recommended="d3qn",
    defaults=_DEFAULTS,
    extras=_bootstrap_masks,
    epsilon=lambda settings, step: settings.exploration.epsilon_at(step),
    exploration_settings=("epsilon_end", "optimism"),
)
