"""From presets, files and flags to the settings of a run."""

from pathlib import Path

import pytest
from helpers import ROOT, config_for

from tfrl import UsageError
from tfrl.algorithms import AGENTS
from tfrl.algorithms.declaration import Task
from tfrl.config.files import Layer, config_text, read_config
from tfrl.training.config import SCHEMA, resolve
from tfrl.training.resolve import plan_run


def read(text):
    Path("settings.yaml").write_text(text, encoding="utf-8")
    return read_config(Path("settings.yaml"), SCHEMA)


def test_zero_and_false_are_values_not_absences():
    config = config_for(env="Pendulum", agent="ddpg", gamma=0, eval_every_steps=0, stop_at_return=0)
    assert (config.gamma, config.eval_every_steps, config.stop_at_return) == (0, 0, 0)


def test_each_layer_wins_over_the_one_before(monkeypatch):
    monkeypatch.setitem(
        AGENTS["ddpg"].defaults, "vector", dict(critics=5, gamma=0.98, batch_size=9)
    )
    file = read("agent: ddpg\nbatch_size: 7\nseed: 3")
    config = resolve([file, Layer({"seed": 4})], Task(), env="X-v0")
    assert (config.ou_theta, config.critics, config.gamma) == (0.15, 1, 0.98)
    assert (config.batch_size, config.seed) == (7, 4)


def test_derived_settings():
    config = config_for("ddpg", steps=1001, num_envs=4, updates_per_step=0.5, learning_rate=0.01)
    assert (config.steps, config.updates_per_cycle, config.actor_learning_rate) == (1004, 2, 0.01)
    assert config_for(steps=1, num_envs=1, updates_per_step=0.5, updates_per_cycle=8).steps == 16
    assert config_for("c51", gamma=0.9, reward_scale=1).value_max == 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(ou_theta=0.15), "ou_theta has no effect.*ddpg and td3"),
        (dict(agent="td3", noise="gaussian", ou_theta=0.15), "ou_theta has no effect.*noise=ou"),
        (dict(atoms=11), "atoms has no effect.*head=categorical"),
        (dict(agent="sac", double=True), "double has no effect"),
        (dict(agent="dqn_nips", double=True), "double needs a second network"),
        (dict(agent="bayes_dqn", noisy=True), "noisy and bayesian"),
        (dict(exploration="thompson"), "needs a model of uncertainty"),
        (dict(agent="c51", value_min=5, value_max=5), "value_min"),
        (dict(torso="nature"), "needs image observations"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(settings, message):
    with pytest.raises(UsageError, match=message):
        config_for(**settings)


def test_an_agent_still_explores_when_its_source_of_noise_is_switched_off():
    assert config_for("rainbow", noisy=False).exploration == "epsilon"
    assert config_for("bootstrapped_dqn", members=1).exploration == "epsilon"


def test_a_flag_may_switch_off_what_a_file_set_up():
    file = read("agent: per_dqn\npriority_alpha: 0.7")
    assert not resolve([file, Layer({"prioritized": False})], Task()).prioritized


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("kind", ["vector", "image"])
def test_a_recorded_config_gives_the_same_run(agent, kind):
    kwargs = {"text": "1e3", "number": 1e-9, "no": "no", "nested": [{"a": None}]}
    config = config_for(agent, kind, env="X-v0", env_kwargs=kwargs, info_keys="null,a")
    assert resolve([read(config_text(config.as_dict(), {}))], Task(kind)) == config


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda p: p.name)
def test_shipped_configs_are_valid_and_repeat_no_default(path):
    small = {"replay_capacity": 1000}
    config, values = plan_run(small, path).config, read_config(path, SCHEMA).values
    for name in values.keys() - {"agent", "env", "actions", *small}:
        others = SCHEMA.parse_all({key: value for key, value in values.items() if key != name})
        try:
            without = resolve([Layer(others)], Task(config.observation_kind))
        except UsageError:
            continue  # Another line of the file needs this one.
        assert getattr(without, name) != values[name], name


def test_an_environment_may_say_that_its_grid_is_no_picture():
    def kind(**settings):
        task = dict(agent="dqn", env="DeepSea", env_kwargs={"size": 32}, replay_capacity=9)
        config = plan_run(task | settings, None).config
        return config.channels, config.observation_kind

    assert kind() == ("none", "vector")
    assert kind(channels="guess") == ("guess", "image")
