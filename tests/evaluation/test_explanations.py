"""Explanations of policies that are a few lines of NumPy, so that the right answer is known."""

import json
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import run_command, tiny_fit

import tfrl
from tfrl.spaces.action_spaces import Abilities
from tfrl.spaces.interface import SIGNATURE, Interface
from tfrl.spaces.settings import SpaceSettings

ODD = 'x\'] # <b>$\\oops$\n"""; raise'


class Porch(gym.Env):
    """Five evenings. The lamp should be bright in the dark on weekdays, and dim at weekends."""

    observation_space = spaces.Dict(
        {ODD: spaces.Box(0, 100, (1,)), "class": spaces.Discrete(7), "wind": spaces.Box(0, 1, (2,))}
    )
    action_space = spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.evening = 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.evening = float(self.pay(action)), self.evening + 1
        observation, info = self.show()
        return observation, reward, False, self.evening == 5, info

    def show(self):
        self.light, self.day = self.np_random.uniform(0, 100), self.np_random.integers(7)
        return {ODD: self.light, "class": self.day, "wind": self.np_random.random(2)}, {}

    def pay(self, action):
        return action == lamp(self.light, self.day)


def lamp(light, day):
    return np.where(light > 40, 1, np.where(day > 4, 2, 3))


def policy_for(env, act, masked=False, **more):
    """`act(light, day, inputs)` gives the outputs."""
    interface = Interface.of(
        env(), SpaceSettings(action_mask=masked), Abilities(True, True, masks=True)
    )
    record = interface.record() | {"env": None, "evaluation": {}} | more

    def predict(inputs):
        day, *_, light = (inputs[leaf.name] for leaf in interface.observations.leaves)
        return act(light[:, 0], day, inputs)

    return tfrl.Policy({SIGNATURE: predict}, record)


def rule_of(explanation):
    explanation.save("rule.py")
    return runpy.run_path("rule.py")["rule"]


def test_it_finds_the_inputs_the_picture_and_the_tree_and_names_stay_text():
    policy = policy_for(Porch, lambda light, day, _: {"action": lamp(light, day)})
    found = policy.explain(Porch, episodes=200)
    assert list(found.importance) == [ODD, "class", "wind[0]", "wind[1]"]
    # A drawn value lies on the other side of the threshold with the chance 2 p (1 - p).
    expected = [5 * 2 * 0.4 * 0.6, 5 * 0.4 * 2 * 5 / 7 * 2 / 7, 0, 0]
    assert list(found.importance.values()) == pytest.approx(expected, abs=0.2)
    assert (found.mean_return, found.tree_mean_return) == (5, pytest.approx(5, abs=0.03))
    assert (found.source.count(" return "), "wind" in found.source) == (3, False)
    assert "class_ <= 4" in found.source
    rule = rule_of(found)
    assert [rule({ODD: [light], "class": day}) for light, day in ((39, 4), (39, 5), (42, 0))] == [
        3,
        2,
        1,
    ]
    ((_, lights), (_, days)), ((_, actions),) = map(found.action_map.get, ("inputs", "actions"))
    assert (actions == lamp(*np.meshgrid(lights, days))).all()
    page = found._repr_html_()
    assert ("<b>" in page, "&lt;b&gt;" in page, "<img" in page) == (False, True, True)


def test_a_tree_that_is_too_small_reports_its_own_return():
    policy = policy_for(Porch, lambda light, day, _: {"action": lamp(light, day)})
    found = policy.explain(Porch, leaves=2, names="day, a, b, light", episodes=100)
    assert found.source.count(" return ") == 2
    assert found.tree_mean_return == pytest.approx(5 * (1 - 0.4 * 2 / 7), abs=0.2)
    assert (
        found.tree_mean_return
        == policy.evaluate(Porch, 100, baseline=rule_of(found)).baseline_mean_return
    )
    assert next(iter(found.importance)) == "light"


def test_a_tree_gives_amounts_in_their_units_beside_choices_and_obeys_a_mask():
    class Dimmer(Porch):
        action_space = spaces.Dict(watts=spaces.Box(0, 500, (1,)), colour=spaces.Discrete(3))

        def show(self):
            self.mask = np.arange(3) != self.np_random.integers(3)
            return super().show()[0], {"action_mask": self.mask}

        def pay(self, action):
            assert self.mask[action["colour"]]
            return action["colour"] - abs(action["watts"][0] - (400 - 3 * self.light))

    def act(light, day, inputs):
        colour = np.where(inputs["action_mask"][:, 2], 2, 1)
        return {"action_watts": 400 - 3 * light[:, None], "action_colour": colour}

    found = policy_for(Dimmer, act, masked=True).explain(Dimmer, leaves=4, episodes=20)
    assert found.tree_mean_return == pytest.approx(found.mean_return, abs=3)
    action = rule_of(found)({ODD: 10, "class": 0, "wind": [0, 0]}, mask=[1, 1, 0])
    assert (action["watts"][0], action["colour"]) == (pytest.approx(370, abs=1), 1)


def test_what_cannot_be_explained_is_declined():
    class Camera(Porch):
        observation_space = spaces.Box(0, 255, (48, 48, 3), np.uint8)

    for policy, options, message in (
        (policy_for(Camera, None), {}, "looks at a picture"),
        (policy_for(Porch, None, state_size=4), {}, "has a memory"),
        (policy_for(Porch, None), dict(names=["a", "b"]), "4 different names"),
        (policy_for(Porch, None), dict(leaves=0), "above 0"),
        (policy_for(Porch, None), {}, "without an environment"),
    ):
        with pytest.raises(tfrl.UsageError, match=message):
            policy.explain(**options)


@pytest.mark.slow
def test_the_command_writes_the_rule_spares_an_edited_one_and_the_report_shows_it(capsys):
    tiny_fit("dqn", "CartPole", logdir="run", steps=8)
    flags = dict(model="run", output="rule.py", picture="map.png", episodes="2", json=True)
    for _ in range(2):
        run_command("explain", names="<i>,b,c,d", **flags)
        printed = json.loads(capsys.readouterr().out)
    assert printed.keys() >= {"importance", "tree_mean_return", "mean_return"}
    assert runpy.run_path("rule.py")["rule"](np.zeros(4)) in (0, 1)
    run_command("report", folders=["run"])
    page = Path("report.html").read_text()
    assert ("def rule(observation)" in page, "&lt;i&gt;" in page, "<i>" in page) == (
        True,
        True,
        False,
    )

    Path("rule.py").write_text(edited := "# Mine.\n" + Path("rule.py").read_text())
    with pytest.raises(tfrl.UsageError, match="Choose another name"):
        run_command("explain", **flags)
    assert Path("rule.py").read_text() == edited
    summary = Path("run/summary.json")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"step": 16}))
    run_command("report", folders=["run"])
    assert "def rule" not in Path("report.html").read_text()
