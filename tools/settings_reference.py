"""Writes the settings' page and `fit`'s keywords from the dataclasses. A test checks both."""

import typing
from pathlib import Path
from types import UnionType

from tfrl.cli.setting_flags import describe
from tfrl.config.fields import Setting
from tfrl.config.values import as_typed
from tfrl.training.config import SCHEMA

ROOT = Path(__file__).parent.parent
PAGE, KEYWORDS = ROOT / "docs/reference/settings.md", ROOT / "tfrl/api/keywords.py"
_MODULE = '''\
"""Each setting as a keyword, for type checkers. Written by tools/settings_reference.py."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict


class Keywords(TypedDict, total=False):
'''
_TYPES = {
    "eval_env": "Any",
    "wrappers": "Any",
    "torso": "str | Callable[..., Any]",
    "baseline": "Any",
    "opponents": "Any",
    "actions": "Sequence[int | str] | str",
    "init_from": "Any",
    "dataset": "Any",
    "time_budget": "float | str | None",
}
_INTRODUCTION = """\
# Settings

<!-- Written by tools/settings_reference.py. -->

A setting has one name as a flag (`--gamma=0.98`), a YAML key (`gamma: 0.98`) and a Python keyword
(`gamma=0.98`). The defaults below come first in the [order of precedence](runs.md#settings), so
a preset often replaces them; a run's `config.yaml` has the values that it used. A setting marked
\\* may be changed when a run is resumed.
"""


def page() -> str:
    lines = [_INTRODUCTION]
    for group, settings in SCHEMA.groups.items():
        if not settings:
            continue
        lines += [f"## {group.__doc__}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        for setting in settings:
            mark = " \\*" if setting.resumable else ""
            meaning = describe(setting).replace("*", "\\*")
            lines.append(f"| `{setting.name}`{mark} | {as_typed(setting.default)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def keywords() -> str:
    named = (one for one in SCHEMA.settings.values() if one.name not in ("agent", "env"))
    return _MODULE + "".join(f"    {one.name}: {_type_of(one)}\n" for one in named)


def _type_of(setting: Setting) -> str:
    """A count may be written as 1e5, so every number is a float."""
    kind = typing.get_args(setting.type)[0] if isinstance(setting.type, UnionType) else setting.type
    container, item = typing.get_origin(kind), next(iter(typing.get_args(kind)), kind)
    written = {bool: "bool", str: "str"}.get(item, "float")
    if container is dict:
        written = "Mapping[str, Any] | str"
    elif container is tuple:
        written = f"Sequence[{written}] | {' | '.join(dict.fromkeys([written, 'str']))}"
    elif setting.choices and item is not str:
        written += " | str"
    return _TYPES.get(setting.name, written + " | None" * (setting.default is None))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    KEYWORDS.write_text(keywords(), encoding="utf-8")
