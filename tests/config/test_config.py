import dataclasses
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, config_for
from hypothesis import given
from hypothesis import strategies as st

from tfrl import UsageError
from tfrl.config import yaml_text
from tfrl.config.files import Layer, config_text, read_config
from tfrl.config.presets import AGENTS
from tfrl.config.resolve import resolve
from tfrl.config.settings import ABOUT
from tfrl.config.values import parse, parse_settings
from tfrl.training.plan import plan_run
from tfrl.sweeping.space import read_space

CLEAN = "agent: dqn\nsteps: 1000000\nlearning_rate: 0.0001\nhidden_sizes: [64, 64]\ndouble: false\n"
MEANT = dict(agent="dqn", steps=10**6, learning_rate=1e-4, hidden_sizes=(64, 64), double=False)


def read(content):
    path = Path("settings.yaml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(": ", ":\N{NO-BREAK SPACE}"),
        CLEAN.upper(),
        CLEAN.encode("utf-32"),
        CLEAN.encode("utf-32-le"),
        f"{CLEAN}\x1a\0\0",
        f"\ufeff\ufeff{CLEAN}".replace("dqn", "dqn\u200b"),
        CLEAN.replace("\n", "\t\xa0# note\n\t\n"),
        CLEAN.replace("[64, 64]", "\n\t-\t64\n  - 64"),
        CLEAN.replace("[64, 64]", "\n\xa0\xa0-\xa064\n  - 64"),
        CLEAN.replace("0.0001", "1e-4").replace("1000000", "1e6"),
        CLEAN.replace("1000000", "1_000_000").replace("false", "no"),
        CLEAN.replace("[64, 64]", "64,64"),
        CLEAN.replace("[64, 64]", "\n  - 64\n  - 64"),
        CLEAN.replace("learning_rate", "Learning-Rate"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(content):
    assert read(content).values == MEANT


WESTERN = ["é", "ÉÉ", "café", "Größe", "São", "£5", "5°C", "µ", "a\xa0b"]
OTHER = ["€", "“x”", "Ã©", "Łódź", "привет", "学習率", "😀", "é→ü"]


def assert_read_back(words, encoding):
    for word in words:
        for ending in ("", "\n", "\r\n", f" # {word}\n", "\n# coding: cp1251\n" + CLEAN):
            assert read(f"env: {word}{ending}".encode(encoding)).values["env"] == word
            assert read(f"#{word}\nenv: x{word}{ending}".encode(encoding)).values["env"][1:] == word


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_short_file_keeps_its_accents(encoding):
    assert_read_back(WESTERN + OTHER, encoding)


@given(st.text(st.characters(categories=["L", "S"], min_codepoint=128), min_size=1, max_size=3))
def test_utf_8_is_never_taken_for_something_else(word):
    assert read(f"env: {word}").values == {"env": word}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_western_accents_need_no_mark(encoding):
    with pytest.warns(UserWarning, match="is not UTF-8"):
        assert_read_back(WESTERN, encoding)


@pytest.mark.parametrize(
    ("word", "encoding"), [("Łódź ť", "cp1250"), ("Ђ привет", "cp1251"), ("学習率、", "cp932")]
)
def test_a_comment_in_another_code_page_does_no_harm(word, encoding):
    with pytest.warns(UserWarning, match="save it as UTF-8"):
        assert read(f"# {word}\n{CLEAN}".encode(encoding)).values == MEANT


def test_a_file_that_is_not_text_is_named():
    with pytest.raises(UsageError, match="Save it as plain text in UTF-8"):
        read(b"PK\x03\x04")


@pytest.mark.parametrize("blank", ["\t", "\xa0"])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('"_a_b_"', "_a_b_"),
        ("'_'", "_"),
        ("a_b_# note", "a_b"),
        ("[a_b,_'_']", ["a_b", "_"]),
        ('"a\n___b"', "a b"),
        ("|\n    a_b\n    _c_\n", "a_b\n_c_\n"),
        (">-\n___a_b\n___c\n", "a_b c"),
    ],
)
def test_a_tab_or_no_break_space_is_kept_inside_a_value(typed, meant, blank):
    values = read("env_kwargs:\n" + f"_sep:_{typed}".replace("_", blank)).values
    assert repr(values["env_kwargs"]["sep"]) == repr(meant).replace("_", repr(blank)[1:-1])


def test_a_search_space_is_read_as_a_config_is():
    text = "gamma:\r\n\tlow:\xa00.9\r\n\thigh: 0.99\r\nenv_kwargs: [{sep: '\té'}]"
    Path("space.yaml").write_bytes(text.encode("utf-16"))
    assert read_space(Path("space.yaml")) == {
        "gamma": {"low": 0.9, "high": 0.99, "log": False},
        "env_kwargs": [{"sep": "\té"}],
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gama: 0.9", "Unknown setting 'gama'. Did you mean gamma"),
        ("seed: 2", "seed is set twice"),
        ("SEED: 2", "seed is set twice"),
        ("gamma: 1.5", "gamma must be from 0 to 1"),
        ("gamma: 0,99", "gamma must be a number"),
        ("gamma: .nan", "gamma must be a number"),
        ("learning_rate: 1e999", "learning_rate must be above 0"),
        ("steps: 1.5", "steps must be a whole number"),
        ("steps: 100.000", "could mark thousands"),
        ("steps: 1e999999999", "steps must be at most"),
        ("gamma:", "gamma needs a value"),
        ("agent: dpg", "Did you mean ddpg"),
        ("double: maybe", "true or false"),
        ("env_kwargs: {g:9}", "a space after each colon"),
        ("env_kwargs: {a: 1, a: 2}", "a is set twice"),
        ("gamma = 0.9\nsteps: 1", "'name: value' on each line"),
        ("env_kwargs: {a: !!python/name:os.system }", "could not determine a constructor"),
        ("format_version: 99", "Upgrade tfrl"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(line, message):
    with pytest.raises(UsageError, match=f"settings.yaml, line 2: .*{message}"):
        read(f"seed: 1\n{line}\n")


def test_oversized_exploding_deep_and_circular_files_are_refused():
    levels = [f"  l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 9)}]" for i in range(1, 12)]
    files = {
        "#" * (yaml_text.MAX_FILE_BYTES + 1): "256 KiB",
        "\n".join(["env_kwargs:", "  l0: &l0 [1]", *levels]): "20,000 values",
        "env_kwargs: " + "[" * 5000: "20 deep",
        "env_kwargs: &self {a: *self}": "20 levels",
    }
    for content, limit in files.items():
        with pytest.raises(UsageError, match=limit):
            read(content)


def test_zero_and_false_are_values_not_absences():
    config = config_for(env="Pendulum", agent="ddpg", gamma=0, eval_every_steps=0, stop_at_return=0)
    assert (config.gamma, config.eval_every_steps, config.stop_at_return) == (0, 0, 0)


def test_each_layer_wins_over_the_one_before():
    file = read("agent: ddpg\nbatch_size: 7\nseed: 3")
    config = resolve([file, Layer({"seed": 4})], "vector", env="Pendulum-v1")
    assert (config.ou_theta, config.critics, config.gamma) == (0.15, 1, 0.98)
    assert (config.batch_size, config.seed) == (7, 4)


def test_derived_settings():
    config = config_for("ddpg", steps=1001, num_envs=4, updates_per_step=0.5, learning_rate=0.01)
    assert (config.steps, config.updates_per_cycle, config.actor_learning_rate) == (1004, 2, 0.01)
    assert config_for(steps=1, num_envs=1, updates_per_step=0.5, updates_per_cycle=8).steps == 16
    assert config_for("c51", gamma=0.9).value_max == 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(ou_theta=0.15), "ou_theta has no effect.*noise=ou"),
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
    assert not resolve([file, Layer({"prioritized": False})], "vector").prioritized


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("kind", ["vector", "image"])
def test_a_recorded_config_gives_the_same_run(agent, kind):
    kwargs = {"text": "1e3", "number": 1e-9, "no": "no", "nested": [{"a": None}]}
    config = config_for(agent, kind, env="X-v0", env_kwargs=kwargs, info_keys="null,a")
    assert resolve([read(config_text(config))], kind) == config


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda p: p.name)
def test_shipped_configs_are_valid_and_repeat_no_default(path):
    small = {"replay_capacity": 1000}
    config, values = plan_run(small, path).config, read_config(path).values
    for name in values.keys() - {"agent", "env", "actions", *small}:
        others = parse_settings({key: value for key, value in values.items() if key != name})
        try:
            without = resolve([Layer(others)], config.observation_kind)
        except UsageError:
            continue  # Another line of the file needs this one.
        assert getattr(without, name) != values[name], name


def test_python_values_of_other_types():
    assert parse("hidden_sizes", np.array([3, 4])) == (3, 4)
    assert parse("steps", np.float64(1e3)) == 1000
    with pytest.raises(UsageError, match="cannot be recorded"):
        parse("env_kwargs", {"thing": object()})


@given(st.sampled_from(sorted(ABOUT)), st.text(max_size=12) | st.floats() | st.lists(st.integers()))
def test_any_value_is_parsed_or_refused(name, value):
    try:
        parsed = parse(name, value)
    except UsageError:
        return
    assert getattr(dataclasses.replace(config_for(), **{name: parse(name, parsed)}), name) == parsed
