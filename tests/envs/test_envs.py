import contextlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import ROOT, as_flags, cli
from numpy.testing import assert_array_equal, assert_equal

from tfrl import UsageError
from tfrl.envs.factory import find_env
from tfrl.envs.probe import ProbedEnv, Traits
from tfrl.envs.vector import EnvsSpec
from tfrl.envs.workers import open_envs
from tfrl.evaluation.environments import open_evaluation_envs
from tfrl.spaces.interface import Interface
from tfrl.training.resolve import plan_run


def batch_of(env, count=2, workers=0, seed=0, lives=False, **kwargs):
    factory = find_env(env, kwargs)
    plan = EnvsSpec(factory, Interface.of(factory.make()), seed, (), lives, may_replay=True)
    probed = ProbedEnv(factory, plan.interface, None, Traits())
    return open_envs(plan, count, workers, probed), plan.interface.actions


def play(batch, actions, steps, count=2, seed=0):
    rng = np.random.default_rng(seed)
    return [batch.step(actions.random(rng, count)) for _ in range(steps)]


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("pendulum", "Pendulum-v1"),
        ("CARTPOLE", "CartPole-v1"),
        ("MountainCar", "MountainCar-v0"),
        ("deepsea", "DeepSea-v0"),
        ("space_invaders", "SpaceInvaders"),
        ("toys:Counter", "toys:Counter"),
        ("toys:toy", "toys:Toy-v3"),
        (toys.Counter, "toys:Counter"),
    ],
)
def test_names(typed, name):
    assert find_env(typed).name == name


def test_a_module_in_the_current_folder_is_importable():
    Path("here_env.py").write_text("from toys import Counter\ndef make(): return Counter(9)\n")
    assert find_env("here_env:make").make().length == 9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(env="Pendulm"), "Did you mean Pendulum"),
        (dict(env="CartPole-v9"), "Did you mean CartPole-v"),
        (dict(env="nowhere:X"), "no module 'nowhere'"),
        (dict(env="toys:Countr"), "Did you mean Counter"),
        (dict(env="Pendulum"), "These agents can: ddpg, td3, sac, ppo"),
        (dict(env="CartPole", agent="sac"), "These agents can: dqn, "),
        (dict(env="CartPole", env_kwargs="{wind: 1}"), "refused env_kwargs.*wind"),
        (dict(env="Pong", actions="NOOP,RIHGT"), "Did you mean RIGHT"),
        (dict(env="CartPole", eval_env="Acrobot"), "Acrobot-v1 observes"),
        (dict(env="CartPole", info_keys="return"), "already have a column"),
        (dict(env=7), "env must be an id"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        plan_run({"agent": "dqn"} | settings, None)


def test_no_reset_is_a_step_and_in_place_arrays_are_copied():
    lengths = iter([1, 2, 3])
    batch, actions = batch_of(lambda: toys.Counter(next(lengths)))
    seen, steps = batch.begin(), play(batch, actions, 6)
    for step in steps:
        assert_array_equal(step.next_observations["observation"], seen["observation"] + 1)
        seen = step.observations
    assert [length for step in steps for length in step.episodes.get("length", ())] == [
        2,
        3,
        2,
        2,
        3,
    ]


def test_a_truncated_episode_keeps_its_last_observation_and_bootstraps():
    batch, actions = batch_of(toys.Counter, truncate=True, start=100)
    batch.begin()
    last = play(batch, actions, 3)[-1]
    assert (
        last.next_observations["observation"][0, 0],
        last.observations["observation"][0, 0],
    ) == (103, 100)
    assert (last.terminated[0], last.ended[0]) == (False, True)


def test_neighbouring_seeds_share_no_environment():
    starts = np.concatenate(
        [batch_of("CartPole", 4, seed=seed)[0].begin()["observation"] for seed in range(4)]
    )
    assert len(np.unique(starts, axis=0)) == 16


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole", "OnlyHere", lambda: toys.Counter(4)])
def test_workers_step_as_this_process_does(env):
    if "OnlyHere-v0" not in gym.registry:
        gym.register("OnlyHere-v0", entry_point=toys.Counter, kwargs={"length": 2})
    results = []
    for workers in (0, 2):
        batch, actions = batch_of(env, 3, workers)
        with contextlib.closing(batch):
            results.append([batch.begin(), play(batch, actions, 30, 3), batch.state()])
    assert_equal(*results)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Pendulum", "LunarLander", "Hopper", "ALE/Breakout-v5"])
def test_an_environment_is_restored_in_mid_episode(env):
    count = 1 if "ALE" in env else 2
    (original, actions), (restored, _) = batch_of(env, count), batch_of(env, count)
    original.begin()
    before = play(original, actions, 250, count)
    assert restored.restore(original.state()) == [None] * count
    assert_equal(restored.begin(), before[-1].observations)
    assert_equal(play(restored, actions, 200, count), play(original, actions, 200, count))


def test_pixels_stack_rendered_frames():
    env = find_env("CartPole", pixels=True, frame_size=40, frame_stack=3).make()
    first, second = env.reset(seed=0)[0], env.step(0)[0]
    assert (first.shape, first.dtype) == ((3, 40, 40), np.uint8)
    assert not first[:2].any()
    assert first[2].std() > 0
    assert_array_equal(second[:2], first[1:])


def test_deep_sea():
    env = gym.make("DeepSea-v0", size=4, mapping_seed=3).unwrapped

    def dive(directions):
        grid, total = env.reset()[0], 0
        for direction in directions:
            right = env.right_action[tuple(np.argwhere(grid)[0])]
            grid, reward, over, _, info = env.step(right if direction == "R" else 1 - right)
            total += reward
        return round(total, 6), over, info["bad_episode"]

    assert dive("RRRR") == (0.99, True, False)
    assert dive("RRRL") == (-0.0075, True, True)
    assert dive("LRRR") == (-0.0075, True, True)
    assert dive("LLL") == (0, False, True)
    assert set(env.right_action.ravel()) == {0, 1}


@pytest.mark.parametrize(
    ("spelling", "sticky"),
    [
        ("pong", 0),
        ("ale_py:ALE/Pong-v5", 0.25),
        ("ALE/Pong-v5", 0.25),
        ("PongNoFrameskip-v4", 0),
        ("Pong-v4", 0),
        ("Pong-v0", 0.25),
    ],
)
def test_every_spelling_of_an_atari_game_steps_four_frames(spelling, sticky):
    factory = find_env(spelling)
    env = factory.make()
    stack, info = env.reset(seed=0)
    frames = [
        info["episode_frame_number"],
        *(env.step(0)[4]["episode_frame_number"] for _ in "abc"),
    ]
    assert (np.diff(frames).tolist(), factory.preprocessing.sticky_actions) == ([4, 4, 4], sticky)
    assert (stack.shape, stack.any(axis=(1, 2)).tolist()) == ((4, 84, 84), [False] * 3 + [True])


@pytest.mark.parametrize("most", [0, 2])
def test_a_game_starts_with_up_to_noop_max_frames(most):
    env = find_env("Pong", noop_max=most).make()
    env.reset(seed=0)
    assert {env.reset()[1]["episode_frame_number"] for _ in range(16)} == set(range(most + 1))


@pytest.mark.parametrize(("game", "lives"), [("Breakout", 5), ("SpaceInvaders", 3)])
def test_a_lost_life_ends_learning_but_not_the_game_and_scores_stay_raw(game, lives):
    batch, actions = batch_of(game, 1, lives=True)
    batch.begin()
    steps, rng = [], np.random.default_rng(0)
    while not steps or not steps[-1].episodes:
        steps.append(batch.step(actions.random(rng, 1)))
    rewards = [step.rewards[0] for step in steps]
    assert sum(step.terminated[0] for step in steps) == lives
    assert steps[-1].episodes == {"return": [sum(rewards)], "length": [len(steps)]}
    assert game == "Breakout" or max(rewards) >= 5


def test_atari_draws_the_game_that_the_agent_sees():
    factory = find_env("ALE/Breakout-v5")
    plain, drawn = factory.make(), factory.make(render=True)
    assert_array_equal(plain.reset(seed=1)[0], drawn.reset(seed=1)[0])
    for action in np.random.default_rng(0).integers(4, size=120):
        stack = plain.step(action)[0]
        assert_array_equal(stack, drawn.step(action)[0])
    screen = drawn.render()
    assert screen.shape == (210, 160, 3)
    paddle_on_screen = np.flatnonzero(screen[190, 10:150, 0]).mean() + 10
    paddle_seen = (np.flatnonzero(stack[-1, 76, 6:78]).mean() + 6) * 160 / 84
    assert paddle_seen == pytest.approx(paddle_on_screen, abs=3)


@pytest.mark.slow
def test_an_atari_run_leaves_no_emulator_for_ale_to_complain_of():
    sizes = dict(
        steps=8,
        warmup_steps=50,
        num_envs=2,
        eval_episodes=2,
        replay_capacity=100,
        execution="graph",
    )
    flags = as_flags(config=ROOT / "configs/pong_cpu.yaml", eval_max_episode_steps=5, **sizes)
    assert "leaked" not in cli("train", *flags).stderr


def test_atari_games_side_by_side_go_as_each_does_alone():
    factory = find_env("ALE/Breakout-v5")
    probed = ProbedEnv(factory, Interface.of(factory.make()), None, Traits())
    actions = np.random.default_rng(0).integers(4, size=(60, 3))
    with contextlib.closing(open_evaluation_envs(probed, ())) as pool:

        def screens(games):
            with pool.round(None, 0, games):
                steps = [pool.step(row[games], np.arange(len(games)))[0] for row in actions]
            return np.array([step.next_observations["observation"] for step in steps])

        together = screens([0, 1, 2])
        for game in range(3):
            assert_equal(screens([game])[:, 0], together[:, game])
