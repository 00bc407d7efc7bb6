"""Sets, from reading them to serving a policy that picks a row."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    OFTEN,
    crashed_run,
    last_checkpoint,
    long,
    play,
    run_command,
    stored_columns,
    tiny_fit,
)
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_equal
from set_toys import Depot, Largest, Mean, Slots

import tfrl
from tfrl.api.export_spec import ExportSpec
from tfrl.cli.check import check
from tfrl.common.errors import UsageError
from tfrl.envs.vector_adapter import VectorAdapter
from tfrl.serving.limits import Refusal, RowSize
from tfrl.serving.protocol import parse_request
from tfrl.spaces.interface import SIGNATURE, Interface
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.observations import Observations
from tfrl.spaces.sets import MOST_ITEMS, padded_alike
from tfrl.spaces.settings import SpaceSettings
from tfrl.storage import migrations
from tfrl.training.resolve import plan_run

UNIT = spaces.Box(0, 1, (1,))
JOBS = [dict(kind=2, size=[3, 4]), dict(kind=0, size=[5, 6])]


def plan_for(env, **settings):
    return plan_run({"agent": "auto", "env": env, **settings}, None)


def depot(jobs, vans=()):
    return dict(jobs=jobs, vans=vans, clock=[1])


@pytest.mark.parametrize("jobs", [JOBS, tuple(JOBS), dict(kind=[2, 0], size=[[3, 4], [5, 6]])])
def test_items_that_are_dicts_become_rows_and_are_padded_with_their_count(jobs):
    inputs = Observations(Depot.observation_space).inputs([depot(jobs), depot([], [[7]])])
    assert inputs["observation_jobs"].tolist() == [[[2, 3, 4], [0, 5, 6]], [[0, 0, 0]] * 2]
    assert inputs["observation_jobs_count"].tolist() == [2, 0]
    assert inputs["observation_vans_count"].tolist() == [0, 1]


@pytest.mark.parametrize(
    "observation, message",
    [
        (depot([dict(kind=3, size=[1, 1])]), "jobs_kind holds a value outside"),
        (depot([dict(kind=1, size=[1, np.nan])]), "jobs_size holds NaN"),
        (depot([dict(kind=1)]), "jobs_size is missing"),
        (depot(dict(kind=[1, 1], size=[[1, 1]])), "different numbers of items"),
        (depot([], [1, [2]]), "observation_vans"),
        (depot(None), "jobs is missing or is not a list"),
        (depot([], np.zeros((MOST_ITEMS + 1, 1), np.float32)), "4,097 items, over the limit"),
    ],
)
def test_a_bad_set_is_named(observation, message):
    with pytest.raises(BadValue, match=message):
        Observations(Depot.observation_space).read(observation)


def test_only_text_is_left_out_unasked():
    space = spaces.Dict(note=spaces.Text(3), roads=spaces.Graph(UNIT, None), stock=UNIT)
    with pytest.raises(UsageError, match=r"roads: .*observation_keys"):
        Observations(space)
    chosen = Observations(space, SpaceSettings(observation_keys=("note", "stock")))
    assert [leaf.name for leaf in chosen.leaves] == ["observation_stock"]


def test_a_run_of_format_2_goes_on_without_its_sequences():
    settings = SpaceSettings(sets=migrations.format_2.settings({})["sets"])
    (leaf,) = Observations(Depot.observation_space, settings).leaves
    assert leaf.name == "observation_clock"


@pytest.mark.parametrize(
    "env, settings, message",
    [
        (Depot, dict(pick_from="job"), "no 'job'. Did you mean jobs"),
        (Mean, dict(agent="sac", pick_from="observation"), "needs a Discrete action"),
        ("Taxi", dict(sets="observation"), "cannot be a set"),
        (Depot, dict(torso="toys:small_torso"), "cannot read sets"),
        (Depot, dict(agent="dqn", dataset="log.csv"), "A dataset cannot hold a set"),
        (Depot, dict(pick_from="jobs", monitor=True), "a board or a set"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        plan_for(env, **settings)


def test_check_names_a_list_that_outgrows_the_actions_or_leaves_nothing_to_pick():
    class Empty(Largest):
        def _show(self):
            return []

    for env, message in ((lambda: Largest(9, 2), "can name only 2"), (Empty, "start at -1")):
        (finding,) = check({"env": env, "pick_from": "observation"}, None)["findings"]
        assert message in finding["message"]
    report = check({"env": Depot, "pick_from": "jobs"}, None)
    assert not report["findings"] and report["agent"] == "ppo"


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_env_offers_only_the_rows_that_exist(mode):
    vector = gym.vector.SyncVectorEnv([Largest] * 2, autoreset_mode=mode)
    interface = plan_for(Largest, pick_from="observation").interface
    adapter = VectorAdapter(vector, interface, "largest", ())
    adapter.reset(0)
    for _ in range(5):
        allowed = adapter.step(np.zeros(2, int)).observations["action_mask"]
        assert allowed.sum(axis=1).tolist() == [len(env.items) for env in vector.envs]


def test_a_batch_is_padded_to_its_items_and_not_to_its_space():
    read = Observations(spaces.Box(0, 1, (2_000, 1)), SpaceSettings(sets=("observation",))).read
    rows = read(np.arange(2_000, dtype=np.float32)[:, None] < 20)["observation"][None]
    assert rows[0].nbytes < 400
    assert padded_alike({"observation": rows})["observation"].shape == (1, 32, 1)


def test_the_server_checks_sets():
    spec = ExportSpec(plan_for(Largest, pick_from="observation").record())

    def parsed(*rows, count=1):
        body = {"instances": [{"observation": x, "observation_count": count} for x in rows]}
        return parse_request(json.dumps(body).encode(), "", spec, {SIGNATURE: RowSize(2, 300)})

    assert parsed([[1]] * 50, [[2]] * 50).inputs["observation"].shape == (2, 50, 1)
    for request, message in (
        (lambda: parsed([[1]], [[1], [2]]), "Pad every list to one length"),
        (lambda: parsed([[1]], count=2), "observation_count must be from 0 to 1"),
        (lambda: parsed([], count=0), "no row that may be picked"),
        (lambda: parsed([[1]] * 4_000), "over the limit"),
    ):
        with pytest.raises(Refusal, match=message):
            request()


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent, settings",
    [
        long("ppo", {}),
        ("d3qn", dict(prioritized=True)),
        long("rainbow", {}),
        long("recurrent_dqn", {}),
        long("bayes_dqn", dict(samples=2, eval_rule="vote")),
        long("bootstrapped_dqn", dict(members=2)),
    ],
)
def test_order_and_padding_change_nothing_and_no_absent_row_is_picked(agent, settings):
    """`Depot` raises at a row that is absent or masked, in training and in each evaluation."""
    settings = settings | dict(eval_env_kwargs=dict(most=8), constraints="mean(waited) <= 0.9")
    run = tiny_fit(agent, Depot, pick_from="jobs", output_initializer="glorot", **settings)
    scores = "probabilities" if agent == "ppo" else "q_values"

    @given(strategies.integers(0, 40), strategies.integers(0, 2**30))
    def holds(count, seed):
        rng = np.random.default_rng(seed)
        jobs = [dict(kind=rng.integers(3), size=rng.uniform(0, 9, 2)) for _ in range(count)]
        vans, order, mask = (
            rng.uniform(0, 9, (3, 1)),
            rng.permutation(count),
            rng.random(count) < 0.7,
        )
        alone = run.policy.predict([depot(jobs, vans)], [[1, *mask]])
        shuffled = depot([jobs[row] for row in order], vans[::-1])
        beside = run.policy.predict([shuffled, depot(JOBS * 30)], [[1, *mask[order]], [1]])
        options = [0, *(order + 1)]
        assert_allclose(beside[scores][0, : count + 1], alone[scores][0, options], atol=1e-3)
        assert alone["action"][0] == -1 or mask[alone["action"][0]]
        assert beside["action"][1] == -1

    holds()
    assert run.policy.evaluate(episodes=2, env_kwargs=dict(most=50), baseline="random").episodes


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [["onnx"], long(["tflite"])])
def test_a_policy_learns_to_pick_and_does_so_from_longer_lists_in_every_export(kinds):
    settings = dict(steps=3_000, rollout_steps=64, batch_size=64, epochs=4, learning_rate=0.01)
    run = tiny_fit("ppo", Largest, pick_from="observation", **settings)
    assert run.policy.evaluate(episodes=30, env_kwargs=dict(most=15)).mean_return > 2.5
    items = np.linspace(0, 0.5, 200)[:, None]
    items[170] = 1
    for kind in kinds:
        run_command("export", logdir=str(run.logdir), output=f"policy.{kind}")
        policy = tfrl.load(f"policy.{kind}")
        assert policy.act(items) == run.policy.act(items) == 170 and policy.act([[0.2]]) == 0
    with pytest.raises(UsageError, match="no row that may be picked"):
        run.policy.act([])


@pytest.mark.slow
def test_a_search_picks_from_a_padded_array_whose_padding_reaches_no_moments():
    settings = dict(steps=400, population=8, num_envs=8, eval_episodes=2, execution="graph")
    run = tfrl.fit("cma_es", Slots, pick_from="observation", **settings)
    assert run.policy.act(Slots(10).reset(seed=0)[0]) == 10
    (leaf,) = Interface.of(Slots(), SpaceSettings(sets=("observation",))).observations.sets
    assert leaf.samples(leaf.of_rows([[[99], [0], [101], [0]]])).tolist() == [[99], [101]]


@pytest.mark.slow
@pytest.mark.long
def test_an_actor_critic_resumes_exactly_with_sets_in_its_replay():
    whole = tiny_fit("ddpg", Mean, logdir="whole", **OFTEN)
    crashed_run("ddpg", Mean)
    ours, theirs = (last_checkpoint(x.logdir) for x in (tfrl.fit(logdir="run", resume=True), whole))
    assert_equal(ours["agent"]["variables"], theirs["agent"]["variables"])
    sizes = {len(one.rows) for one in stored_columns(ours["agent"])["observation/observation"]}
    assert sizes == {1, 2, 3, 4, 5, 6}


@pytest.mark.slow
@pytest.mark.long
def test_an_agent_picks_rows_in_its_users_loop():
    env, settings = Largest(), dict(warmup_steps=8, execution="graph", history=2)
    agent = tfrl.Agent(
        "dqn", env.observation_space, env.action_space, pick_from="observation", **settings
    )
    assert len(set(play(agent, env, 41))) > 2
    agent.save("saved")
    restored = tfrl.Agent.restore("saved")
    assert play(restored, Largest(), 9) == play(agent, Largest(), 9)


@pytest.mark.slow
@pytest.mark.long
def test_a_rule_that_picks_rows_is_imitated():
    settings = dict(init_from=np.argmax, imitation_steps=600, baseline=np.argmax)
    run = tiny_fit("ppo", Largest, pick_from="observation", **settings)
    assert run.policy.evaluate(episodes=30).mean_return > 2.5
