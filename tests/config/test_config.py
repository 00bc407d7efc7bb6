import dataclasses
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import config_for
from hypothesis import given
from hypothesis import strategies as st

from tfrl import UsageError
from tfrl.common.importing import UNIMPORTABLE
from tfrl.config import yaml_text
from tfrl.config.files import config_text, read_config
from tfrl.training.config import SCHEMA

CLEAN = "agent: dqn\nsteps: 1000000\nlearning_rate: 0.0001\nhidden_sizes: [64, 64]\ndouble: false\n"
MEANT = dict(agent="dqn", steps=10**6, learning_rate=1e-4, hidden_sizes=(64, 64), double=False)


def read(content):
    path = Path("settings.yaml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(path, SCHEMA)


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


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *(("no", False), ("On", True), ("n", "n"), ("y", "y"), ("1e-4", 1e-4), ("-.5", -0.5)),
        *(("007", "007"), ("08", "08"), ("12:30", "12:30"), ("2024-01-31", "2024-01-31")),
        *(("0", 0), ("0.5", 0.5), ("1_000", 1000), ("'no'", "no"), ("null", None)),
    ],
)
def test_a_scalar_inside_a_mapping_has_the_type_that_people_mean(typed, meant):
    assert repr(read(f"env_kwargs:\n  n: {typed}").values["env_kwargs"]) == repr({"n": meant})


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
NUMERALS = st.sampled_from(["no", "n", "08", "0o7", "-.5", "1e3", "12:30", "2024-01-31", "~", "="])


@given(st.lists(SCALARS | NUMERALS), st.sampled_from([1, 200]))
def test_what_a_run_records_reads_back_here_and_in_other_readers(values, repeats):
    settings = {"env_kwargs": {"values": values * repeats}, "learning_rate": 1e-7}
    text = config_text(settings, {})
    assert repr(read(text).values["env_kwargs"]) == repr(settings["env_kwargs"])
    assert yaml.safe_load(text)["learning_rate"] == 1e-7
    assert repeats > 1 or yaml.safe_load(text)["env_kwargs"] == settings["env_kwargs"]


def test_a_long_list_that_an_earlier_release_recorded_is_read():
    text = "format_version: 2\nenv_kwargs:\n  prices:\n" + "  - 100.123456\n" * 21_000
    assert read(text).values["env_kwargs"] == {"prices": [100.123456] * 21_000}


def test_python_values_of_other_types():
    assert SCHEMA.parse("hidden_sizes", np.array([3, 4])) == (3, 4)
    assert SCHEMA.parse("steps", np.float64(1e3)) == 1000
    recorded = SCHEMA.parse("env_kwargs", {"thing": object(), "number": 3})
    assert recorded["number"] == 3
    assert recorded["thing"].startswith(UNIMPORTABLE)


@given(
    st.sampled_from(sorted(SCHEMA.settings)),
    st.text(max_size=12) | st.floats() | st.lists(st.integers()),
)
def test_any_value_is_parsed_or_refused(name, value):
    try:
        parsed = SCHEMA.parse(name, value)
    except UsageError:
        return
    assert (
        getattr(dataclasses.replace(config_for(), **{name: SCHEMA.parse(name, parsed)}), name)
        == parsed
    )
