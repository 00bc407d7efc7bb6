"""Writes docs/settings.md from the settings' dataclasses. A test checks that it is current."""

from pathlib import Path

from tfrl.cli.setting_flags import describe, shown_default
from tfrl.training.config import SCHEMA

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
    for group, settings in SCHEMA.groups.items():
        lines += [f"## {group.__doc__}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        for setting in settings:
            mark = " \\*" if setting.resumable else ""
            meaning = describe(setting).replace("*", "\\*")
            lines.append(f"| `{setting.name}`{mark} | {shown_default(setting)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
