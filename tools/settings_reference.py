"""Writes docs/settings.md from the config dataclasses. A test checks that it is current."""

import dataclasses
from pathlib import Path

from tfrl.cli.setting_flags import describe, shown_default
from tfrl.config.settings import GROUPS

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
_INTRODUCTION = """\
# Settings

<!-- Written by tools/settings_reference.py. -->

A setting has one name as a flag (`--gamma=0.98`), a YAML key (`gamma: 0.98`) and a Python keyword
(`gamma=0.98`). The defaults below come first in the [order of precedence](training.md#settings), so
a preset often replaces them; a run's `config.yaml` has the values that it used. A setting marked
\\* may be changed when a run is resumed.
"""


def page() -> str:
    lines = [_INTRODUCTION]
    for group in GROUPS:
        lines += [f"## {group.__doc__}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        for field in dataclasses.fields(group):
            mark = " \\*" if field.metadata["about"].resumable else ""
            meaning = describe(field.name).replace("*", "\\*")
            lines.append(f"| `{field.name}`{mark} | {shown_default(field.name)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
