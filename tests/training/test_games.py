"""Several players: who is on which side, what each learns from, and how they are judged."""

import contextlib
import functools
import warnings

import game_toys
import numpy as np
import pettingzoo
import pytest
import toys
from game_toys import OneRound, Shifts, always_0, always_1, higher_wins, unlike
from gymnasium import spaces
from helpers import (
    OFTEN,
    crashed_run,
    last_checkpoint,
    stored_columns,
    tiny_fit,
    without_wall_time,
)

import tfrl
from tfrl.api.policy import Policy
from tfrl.cli.check import check
from tfrl.common.errors import UsageError
from tfrl.envs.vector import InProcessEnvs
from tfrl.envs.workers import WorkerEnvs
from tfrl.spaces.interface import SIGNATURE
from tfrl.training.resolve import plan_run

TIC_TAC_TOE = "pettingzoo:tictactoe_v3"
FOUR = ("a", "b", "c", "d")


def plan_for(env, **settings):
    return plan_run({"agent": "auto", "env": env, **settings}, None)


def policy_that_names(action, env, **settings):
    def predict(inputs):
        return {"action": np.full(len(next(iter(inputs.values()))), action)}

    return Policy({SIGNATURE: predict}, plan_for(env, **settings).record())


@pytest.mark.parametrize(
    "payoffs, sides",
    [
        (lambda *x: [sum(x)] * 4, [(0, 1, 2, 3)]),
        (lambda *x: x, [(0, 1, 2, 3)]),
        (lambda *x: np.array(x) - np.mean(x), [(0,), (1,), (2,), (3,)]),
        (lambda a, b, c, d: [a + c - b - d, b + d - a - c] * 2, [(0, 2), (1, 3)]),
        (lambda a, b, c, d: [a + b + c - d] * 3 + [d - a - b - c], [(0, 1, 2), (3,)]),
    ],
    ids=["shared", "independent", "each for itself", "two teams", "three against one"],
)
def test_rewards_show_who_competes_with_whom(payoffs, sides):
    plan = plan_for(functools.partial(OneRound, payoffs, FOUR))
    assert list(plan.lineup.sides) == sides
    assert plan.config.opponents == ("self" if len(sides) > 1 else "nobody")


def test_auto_gives_a_team_its_own_defaults_under_the_users():
    config = plan_for(Shifts, epochs=2).config
    assert (config.agent, config.batch_size, config.epochs) == ("ppo", 512, 2)
    config = plan_for(Shifts, agent="d3qn").config
    assert (config.n_step, config.batch_size) == (1, 256)
    assert plan_for(higher_wins, agent="ppo").config.batch_size == 128


def test_opponents_overrules_the_rewards():
    assert plan_for(higher_wins, opponents="nobody").lineup.sides == ((0, 1),)
    assert plan_for(Shifts, opponents="self").lineup.sides == ((0,), (1,), (2,))


@pytest.mark.parametrize(
    "env, settings, message",
    [
        (unlike, {}, r"(?s)different spaces.*--players=hunter_0,hunter_1 .*--players=prey "),
        (unlike, dict(players="prey", opponents="self"), "but not self"),
        (unlike, dict(players="pray"), "no 'pray'. Did you mean prey"),
        (unlike, dict(players="prey", opponents="nobody"), "no one to play hunter_0"),
        (higher_wins, dict(opponents="slef"), "Unknown opponent 'slef'. Did you mean self"),
        (higher_wins, dict(opponents="constant"), "opponents must be self"),
        (higher_wins, dict(monitor=True), "monitor does not work with several players"),
        ("CartPole", dict(opponents="random"), "need a PettingZoo environment"),
        ("pettingzoo:tictacto", {}, "Did you mean tictactoe-v3"),
    ],
)
def test_a_lineup_that_cannot_play_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        plan_for(env, **settings)


def test_check_takes_a_turn_based_game_with_masks():
    report = check({"env": TIC_TAC_TOE}, None)
    assert report["can_train"] and not report["findings"]
    assert report["spaces"][-2].endswith("with a mask")
    assert report["spaces"][-1].startswith("players: player_1 or player_2, against itself")


def test_a_teams_return_is_the_mean_of_its_players_and_info_counts_each_move():
    policy = policy_that_names(0, Shifts, info_keys="sum(worked)")
    scores = policy.evaluate(Shifts, 2, baseline=always_1)
    assert scores.returns == pytest.approx([(3 + 21 + 43) / 3] * 2)
    assert scores.info == {"sum(worked)": [7, 7]} and scores.mean_advantage == 0


def test_opponents_play_the_seats_that_have_other_spaces():
    policy = policy_that_names(1, unlike, players="hunter", opponents=always_1)
    assert policy.evaluate(episodes=2).returns == [1, 1]
    assert policy.evaluate(episodes=2, opponents=always_0).returns == [2, 2]


def test_competitors_meet_each_baseline_from_each_seat():
    scores = policy_that_names(1, higher_wins).evaluate(episodes=4, baseline=[always_0, always_1])
    assert scores.returns == [1, 2, 0, 0]
    assert scores.baselines == {"game_toys:always_0": [-1, -2] * 2, "game_toys:always_1": [0] * 4}
    assert scores.leads["game_toys:always_0"] == [2, 4, 2, 4] and scores.mean_advantage == 0
    assert scores.seats["blue_0"] == dict(mean_return=1, wins=1, draws=1, losses=0)


@pytest.mark.filterwarnings("ignore:Evaluation cut")
def test_a_games_policy_can_be_scored_in_a_plain_environment():
    alone = toys.Anything(spaces.Box(0, 1, (1,)), spaces.Discrete(2))
    scores = policy_that_names(1, higher_wins).evaluate(alone, 1, max_episode_steps=3)
    assert scores.episodes == 1 and not scores.seats


def test_a_game_that_keeps_its_finished_players_is_told_how_to_let_them_go():
    def stuck():
        game = pettingzoo.make("aec", "classic/tictactoe-v3").unwrapped
        game._was_dead_step = lambda action: None
        return game

    finding = check({"env": stuck}, None)["findings"][0]
    assert "Call self._was_dead_step" in finding["message"]


@pytest.mark.slow
def test_workers_show_the_same_turns_against_the_same_opponents():
    plan = plan_for(TIC_TAC_TOE, opponents="random")
    here, there = InProcessEnvs(plan.environments, range(2)), WorkerEnvs(plan.environments, 2, 1)
    with contextlib.closing(there):
        seen = here.begin()
        np.testing.assert_equal(there.begin(), seen)
        for _ in range(12):
            actions = seen["action_mask"].argmax(axis=1)
            seen = here.step(actions).observations
            np.testing.assert_equal(there.step(actions).observations, seen)


def test_an_opponent_with_a_memory_has_one_for_each_game():
    class Once:
        def reset(self):
            self.has_played = False

        def __call__(self, observation):
            action, self.has_played = int(self.has_played), True
            return action

    scores = policy_that_names(1, higher_wins).evaluate(episodes=4, opponents=Once())
    assert scores.returns == [1, 2, 1, 2]


@pytest.mark.slow
def test_each_player_learns_from_its_own_steps_as_others_join_and_leave():
    run = tiny_fit("dqn", Shifts, steps=28, history=2, gamma=0.5)
    columns = stored_columns(last_checkpoint(run.logdir)["agent"])
    names = ("observation/observation", "reward", "discount", "next_observation/observation")
    rows = np.column_stack([columns[name] for name in names])
    assert np.unique(rows, axis=0).tolist() == [
        [0, 0, 0, 0.5, 0, 1],
        [0, 1, 1, 0.5, 0, 2],
        [0, 2, 2, 0.5, 0, 3],  # Time ran out, so a value lies beyond.
        [1, 0, 10, 0.5, 1, 1],
        [1, 1, 11, 0, 1, 2],
        [2, 1, 21, 0.5, 2, 2],
        [2, 2, 22, 0.5, 2, 3],
    ]
    linked = np.flatnonzero(columns["link"])
    assert len(linked) == 4 * 4
    assert (rows[linked, 4:] == rows[linked + columns["link"][linked], :2]).all()
    assert run.summary["mean_return"] == pytest.approx(67 / 3)


@pytest.mark.slow
def test_self_play_is_judged_against_the_baselines_and_not_against_itself():
    settings = dict(steps=600, eval_episodes=24, baseline=[always_0, "constant", "random"])
    run = tiny_fit("dqn", higher_wins, **settings)
    assert run.summary["decision"] == "use_policy"
    rule, chance = run.summary["baselines"]
    assert (rule["mean_return"], rule["mean_advantage"], chance["name"]) == (-1.5, 3, "random")
    assert rule["seats"]["red_0"] == dict(mean_return=1, wins=12, draws=0, losses=0)
    against_it = run.policy.evaluate(episodes=2, opponents=run.logdir)
    assert against_it.returns == [0, 0]


@pytest.mark.slow
def test_self_play_resumes_exactly_with_its_pool(monkeypatch):
    from tfrl.training import turns

    monkeypatch.setattr(turns, "_FEWEST_STEPS_BETWEEN_SELVES", 10)
    monkeypatch.setattr(turns, "_TURNS_WITH_ONE_OPPONENT", 3)
    monkeypatch.setattr(turns, "_SHARE_OF_THE_PAST", 0.8)
    settings = dict(history=2, baseline="none")
    whole = tiny_fit("ppo", TIC_TAC_TOE, logdir="whole", **OFTEN | settings)
    crashed_run("ppo", TIC_TAC_TOE, **settings)
    with warnings.catch_warnings(action="error", category=UserWarning):
        resumed = tfrl.fit(logdir="run", resume=True)
    assert without_wall_time(resumed.episodes) == without_wall_time(whole.episodes)
    ours, theirs = (last_checkpoint(run.logdir) for run in (resumed, whole))
    assert len(ours["envs"][0]["turns"]["past"]["pool"]) > 5
    np.testing.assert_equal(ours["agent"]["variables"], theirs["agent"]["variables"])


@pytest.mark.slow
def test_an_instance_is_trained_on_and_stays_open(monkeypatch):
    game = game_toys.higher_wins()
    monkeypatch.setattr(game, "close", lambda: pytest.fail("It is the user's to close."))
    run = tiny_fit("dqn", game, num_envs=1)
    assert run.steps >= 64 and set(run.summary["seats"]) == {"red_0", "blue_0"}


@pytest.mark.slow
@pytest.mark.long
def test_a_contest_can_start_from_a_rule():
    run = tiny_fit("dqn", higher_wins, init_from=always_0, imitation_steps=40, steps=8)
    assert run.policy.act([0]) == 0
