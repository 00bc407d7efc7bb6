"""Inputs that are easy to get silently wrong."""

import math
from pathlib import Path

import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import CHOICE, TORQUE, VECTOR, run_command, tiny_fit
from numpy.testing import assert_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import tfrl


class Informing(toys.Counter):
    """Gives the infos in `infos`, one a step."""

    def __init__(self, infos):
        super().__init__(length=len(infos))
        self.infos = infos

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], None

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, self.infos[int(self.array[0]) - 1]


def untrained(env, **settings):
    return tiny_fit("dqn", env, steps=8, **settings)


def test_an_info_key_takes_its_last_value_whatever_else_info_holds():
    infos = [{"early": 1, "ragged": [[1], []]}, {"early": 2}, None, {"up": math.inf, "gone": None}]
    with pytest.warns(UserWarning, match="value for 'gone'"):
        run = untrained(lambda: Informing(infos), info_keys="early,up,gone")
    for row in (run.episodes[0], run.evaluations[0]):
        assert_equal([row["early"], row["up"], row["gone"]], [2, math.inf, math.nan])


def test_infinities_of_both_signs_have_no_mean_and_raise_nothing():
    signs = iter([1, -1] * 5)
    run = untrained(lambda: Informing([{"x": next(signs) * math.inf}]), info_keys="x")
    assert math.isnan(run.evaluations[0]["x"])


def test_a_ragged_info_value_is_named():
    with pytest.raises(tfrl.RunError, match=r"info\['x'\] is \[\[1\], \[\]\], not a number"):
        untrained(lambda: Informing([{"x": [[1], []]}]), info_keys="x")


def test_an_info_key_that_never_appears_earns_a_warning_with_those_that_do():
    with pytest.warns(UserWarning, match="'proft'. Did you mean profit.*are: =cmd, profit, words"):
        untrained(toys.Counter, info_keys="proft")


def test_a_numpy_integer_is_a_fine_dict_key():
    space = spaces.Dict({np.int64(3): VECTOR})
    run = untrained(lambda: toys.Anything(space, CHOICE))
    assert run.policy.act({3: [0, 0, 0]}) in (0, 1)


def test_a_render_that_gives_none_is_named():
    class Blind(toys.Counter):
        render_mode = "rgb_array"

        def render(self):
            return None

    with pytest.raises(tfrl.RunError, match=r"render\(\) gave None"):
        untrained(Blind, pixels=True)
    with pytest.raises(tfrl.RunError, match=r"render\(\) gave None"):
        untrained(Blind).policy.evaluate(Blind, on_frame=print)


def test_any_object_may_be_an_argument_of_the_environment():
    pandas = pytest.importorskip("pandas")
    kwargs = {"table": pandas.DataFrame({"length": [2]})}
    run = untrained(toys.from_a_table, env_kwargs=kwargs, logdir="run")
    assert run.evaluations[0]["mean_return"] == 2
    assert run.policy.evaluate(env_kwargs=kwargs).mean_return == 2
    assert tfrl.fit(logdir="run", resume=True, steps=16, env_kwargs=kwargs).steps == 16
    for without_it in (lambda: tfrl.fit(logdir="run", resume=True), tfrl.load("run").evaluate):
        with pytest.raises(tfrl.UsageError, match=r"table.*DataFrame.*Pass it again"):
            without_it()


@pytest.mark.slow
def test_a_report_tells_closures_apart_and_groups_the_seeds_of_one():
    def of_length(length):
        return lambda: toys.Counter(length)

    for name, env in dict(a=of_length(2), b=of_length(2), c=of_length(3)).items():
        untrained(env, logdir=f"runs/{name}", seed=ord(name))
    untrained(lambda: toys.Counter(4), logdir="runs/d")
    run_command("report", folders=["runs"], output="report.html")
    page = Path("report.html").read_text()
    assert page.count("data:image/png") == 3
    (shared,) = (part for part in page.split("<h2>") if "<td>97</td>" in part)
    assert "<td>98</td>" in shared and "<td>99</td>" not in shared


def test_runs_with_one_name_in_two_folders_are_two_trials():
    def trial(logdir):
        events = EventAccumulator(str(untrained(toys.Counter, logdir=logdir).logdir)).Reload()
        content = events.PluginTagToContent(metadata.PLUGIN_NAME)[metadata.SESSION_START_INFO_TAG]
        return metadata.parse_session_start_info_plugin_data(content).group_name

    assert trial("dqn/seed1") != trial("sac/seed1")


def test_an_agent_takes_its_actions_from_a_config_file():
    Path("mine.yaml").write_text("actions: [1, 3]")
    agent = tfrl.Agent("dqn", VECTOR, spaces.Discrete(5), config="mine.yaml")
    assert {int(agent.act(np.zeros(3))) for _ in range(40)} == {1, 3}


def test_an_observation_that_does_not_follow_the_last_starts_a_new_episode_everywhere():
    def play(is_flagged):
        logdir, actions = Path(f"logs-{is_flagged}"), []
        settings = dict(
            hidden_sizes=(4,), noise="ou", warmup_steps=0, execution="graph", logdir=logdir
        )
        agent = tfrl.Agent("ddpg", toys.Counter.observation_space, TORQUE, **settings)
        for position in (0, 1, 2, 50, 51):
            actions.append(agent.act([position]))
            flags = position == 51, is_flagged and position == 2
            agent.observe([position], actions[-1], 1.0, [position + 1], *flags, learn=False)
        lines = (logdir / "episodes.csv").read_text().splitlines()
        return actions, [line.rpartition(",")[0] for line in lines[1:]]

    unflagged = play(False)
    assert_equal(unflagged, play(True))
    assert unflagged[1] == ["3,3.0,3", "5,2.0,2"]
