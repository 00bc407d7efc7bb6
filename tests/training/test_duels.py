"""Negamax: which games get it, and what it learns from them."""

import functools
import warnings

import numpy as np
import pytest
from game_toys import InTurns, higher_wins, moves_and_turn, three_moves
from helpers import OFTEN, crashed_run, last_checkpoint, stored_columns, tiny_fit

import tfrl
from tfrl.common.errors import UsageError
from tfrl.training.resolve import plan_run

TIC_TAC_TOE = "pettingzoo:tictactoe_v3"


def config_for(env, **settings):
    return plan_run({"agent": "auto", "env": env, **settings}, None).config


def seeing(view, play=three_moves):
    return functools.partial(InTurns, play, view)


def winner_takes_one(game, action):
    return ((0, 0), 1) if game.moves == 0 else ((action, 1 - action), None)


@pytest.mark.parametrize(
    "view, hides_nothing",
    [
        (moves_and_turn, True),
        (lambda game, seat: game.cards[[seat, 1 - seat]], True),
        (lambda game, seat: (game.cards + seat) % 3, True),
        (lambda game, seat: (game.cards[seat], game.moves), False),
        (lambda game, seat: (game.cards[game.seat], game.moves), False),
    ],
    ids=["whose turn", "mine first", "other codes", "own card", "the mover's card, whoever asks"],
)
def test_negamax_is_the_default_only_where_nothing_is_hidden(view, hides_nothing):
    assert config_for(seeing(view)).negamax == hides_nothing


def test_a_move_that_stays_secret_until_the_answer_rules_negamax_out():
    def matching_pennies(game, action):
        if game.moves == 0:
            game.secret = action
            return (0, 0), 1
        return (1, -1) if action == game.secret else (-1, 1), None

    assert not config_for(seeing(moves_and_turn, matching_pennies)).negamax


def test_asking_for_negamax_brings_its_other_defaults():
    the_same_for_both = seeing(lambda game, seat: game.cards)
    assert config_for(the_same_for_both).gamma == 0.99
    assert config_for(the_same_for_both, negamax=True).gamma == 0.9


@pytest.mark.parametrize("env", [higher_wins, seeing(moves_and_turn, winner_takes_one)])
def test_negamax_is_refused_for_simultaneous_moves_or_rewards_that_do_not_cancel(env):
    assert config_for(env).opponents == "self" and not config_for(env).negamax
    with pytest.raises(UsageError, match="take turns, and whose rewards in a game add up to 0"):
        config_for(env, negamax=True)


@pytest.mark.parametrize("settings", [dict(history=2), dict(opponents="random")])
def test_a_memory_or_a_fixed_opponent_keeps_each_players_own_steps(settings):
    assert not config_for(TIC_TAC_TOE, **settings).negamax


def test_a_duels_horizon_follows_its_length():
    short, long = config_for(TIC_TAC_TOE), config_for("pettingzoo:connect_four_v3")
    assert (short.gamma, short.n_step, short.torso) == (0.9, 1, "mlp")
    assert 0.94 < long.gamma < 0.96 and long.torso == "wide_board"


@pytest.mark.slow
def test_a_move_is_worth_its_reward_less_the_opponents_best_answer():
    settings = dict(gamma=0.5, num_envs=4, updates_per_step=1, hidden_sizes=[32], batch_size=32)
    run = tiny_fit("d3qn", seeing(moves_and_turn), steps=1_500, **settings)
    columns = stored_columns(last_checkpoint(run.logdir)["agent"])
    names = ("observation/observation", "action", "reward", "discount")
    assert np.unique(np.column_stack([columns[name] for name in names]), axis=0).tolist() == [
        [0, 1, 0, 0, -0.5],
        [0, 1, 1, 1, -0.5],
        [1, 1, 0, 0, 0.5],  # The same player moves again.
        [1, 1, 1, 2, 0.5],
        [2, 1, 0, 0, 0],
        [2, 1, 1, 4, 0],
    ]
    values = run.policy.predict(np.float32([[0, 1], [1, 1], [2, 1]]))["q_values"]
    np.testing.assert_allclose(values, [[-2, -1], [2, 4], [0, 4]], atol=0.15)


@pytest.mark.slow
def test_negamax_resumes_exactly(monkeypatch):
    from tfrl.training import turns

    monkeypatch.setattr(turns, "_FEWEST_STEPS_BETWEEN_SELVES", 10)
    monkeypatch.setattr(turns, "_TURNS_WITH_ONE_OPPONENT", 3)
    whole = tiny_fit("d3qn", TIC_TAC_TOE, logdir="whole", baseline="none", **OFTEN)
    crashed_run("d3qn", TIC_TAC_TOE, baseline="none")
    with warnings.catch_warnings(action="error", category=UserWarning):
        resumed = tfrl.fit(logdir="run", resume=True)
    ours, theirs = (last_checkpoint(run.logdir)["agent"] for run in (resumed, whole))
    assert (stored_columns(ours)["discount"] < 0).any()
    np.testing.assert_equal(ours["variables"], theirs["variables"])
