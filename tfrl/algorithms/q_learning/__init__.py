"""Q-learning. Every Q agent, from DQN to Rainbow and the ensembles, is a preset of it."""

from typing import Any

import numpy as np

from tfrl.algorithms.declaration import Algorithm, Preset
from tfrl.algorithms.q_learning.settings import QSettings, has_uncertainty
from tfrl.algorithms.shared.defaults import ATARI_PROTOCOL, ON_BOARDS, ON_VECTORS
from tfrl.algorithms.shared.settings import unless_auto
from tfrl.backend.settings import useful_threads
from tfrl.experience.buffer import Extras
from tfrl.experience.transitions import DETOUR
from tfrl.spaces.action_spaces import Abilities


def _unless_on_images(name: str, value: Any) -> dict[str, Any]:
    """A preset's own value for vectors and boards. Pictures keep the usual one."""
    return {name: lambda c: _ON_IMAGES[name] if _has_pictures(c) else value}


def _has_pictures(c: Any) -> bool:
    return c.observation_kind in ("image", "atari")


# Each falls back on epsilon if a user switches off what it explores with.
_NOISY: dict[str, Any] = dict(noisy=True, exploration=lambda c: "greedy" if c.noisy else "epsilon")
_UNCERTAIN: dict[str, Any] = dict(
    exploration=lambda c: "thompson" if has_uncertainty(c) else "epsilon",
    output_initializer="glorot",
    double=lambda c: not _has_pictures(c) and c.target_network,
    # A sample's noise then lies mostly in the state's value, where it reorders no actions.
    dueling=lambda c: not _has_pictures(c),
    dueling_streams=False,
    # Its cost grows with the torso and with the number of options.
    curiosity=lambda c: 0.0 if _has_pictures(c) or c.action_size > 100 else 0.25,
    **_unless_on_images("n_step", 3),
)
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
        # Longer returns charge an action for the limits that exploration breaks after it, and for
        # what other players once did.
        n_step=lambda c: 1 if c.constraints or c.negamax or c.opponents == "nobody" else 3,
        hidden_sizes=lambda c: (128, 128) if c.observation_kind == "vector" else None,
    ),
    "c51": dict(head="categorical"),
    "qr_dqn": dict(_unless_on_images("n_step", 3), head="quantile"),
    "rainbow": dict(_RAINBOW, head="categorical"),
    "quantile_rainbow": dict(_RAINBOW, head="quantile"),
    "bayes_dqn": dict(
        _UNCERTAIN,
        head="gaussian",
        bayesian=True,
        nll_beta=1.0,
        kl_weight="auto",
        posterior_temperature=0.1,
    ),
    "dropout_dqn": dict(
        _UNCERTAIN,
        head="gaussian",
        nll_beta=1.0,
        dropout_rate=0.1,
        dropout_layers="last",
        l2=1e-5,
        hidden_sizes=lambda c: (64, 128) if c.observation_kind == "vector" else None,
    ),
    "bootstrapped_dqn": dict(
        _UNCERTAIN, members=10, mask_probability=0.5, prior_scale=unless_auto(3.0)
    ),
    "ensemble_dqn": dict(
        _UNCERTAIN, head="gaussian", members=5, mask_probability=0.5, shared_target=True
    ),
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
    # With one-step returns, the gaps between actions may be smaller than the network's errors.
    # A mask is no input of the network, so what one mask took off would show under another.
    "vector": _ON_VECTORS
    | dict(advantage_learning=lambda c: 0.7 if c.n_step == 1 and not c.action_mask else 0.0),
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
# Other players make for many more states, so new steps count for more than repeated updates.
_FOR_GAMES = dict(num_envs=32, batch_size=256, updates_per_step=0.0625)
_FOR_DUELS = dict(
    _FOR_GAMES,
    negamax=True,
    gamma=lambda c: round(min(max(1 - 1 / c.duel_moves, 0.9), 0.99), 3),
    torso=lambda c: "wide_board" if c.observation_kind == "board" else "mlp",
    learning_rate=2e-3,
    replay_capacity=lambda c: int(min(max(c.steps // 2, 200_000), 1_000_000)),
    epsilon_end=0.2,
    longest_hold_steps=1,
)


def _extras(settings: QSettings) -> Extras:
    members, chance = settings.ensemble.members, settings.ensemble.mask_probability

    def bootstrap_masks(rng: np.random.Generator, rows: int) -> np.ndarray:
        """Which members learn from a step. It is drawn once, when the step is stored."""
        return (rng.random((rows, members)) < chance).astype(np.float32)

    extras = {"bootstrap_mask": bootstrap_masks} if chance < 1 else {}
    return extras | (
        {DETOUR: lambda rng, rows: np.zeros(rows, np.float32)} if settings.curious.curiosity else {}
    )


ALGORITHM = Algorithm(
    name="Q agents",
    settings=QSettings,
    actions=Abilities(choices=True, combinations=True, masks=True),
    learner="tfrl.algorithms.q_learning.learner:QLearner",
    presets=_PRESETS,
    recommended="d3qn",
    defaults=_DEFAULTS,
    for_teams=_FOR_GAMES,
    for_duels=_FOR_DUELS,
    extras=_extras,
    epsilon=lambda settings, step: settings.exploration.epsilon_at(step),
    exploration_settings=("epsilon_end", "optimism"),
)
