"""The docs and the package agree."""

import ast
import re
import shlex
import subprocess
import sys

import pytest
from helpers import ROOT

import tfrl
from tfrl import train
from tfrl.cli.setting_flags import settings_among
from tfrl.training.plan import plan_run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("example", blocks(text_of("python.md"), "python"), ids=lambda _: "example")
def test_the_python_examples_run(example):
    done = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_documented_train_commands_are_valid(monkeypatch):
    monkeypatch.chdir(ROOT)
    shell = "".join(block for page in PAGES for block in blocks(page.read_text("utf-8"), "sh"))
    lines = re.findall(r"python -m tfrl\.train (.*)", shell.replace("\\\n", ""))
    assert len(lines) > 4
    for line in lines:
        given = train.COMMAND._parse(shlex.split(line, comments=True))
        if "agent" in given or "config" in given:
            plan_run(settings_among(given) | {"replay_capacity": 100}, given.get("config"))


def test_the_reference_lists_exactly_the_public_names():
    assert sorted(re.findall(r"^### `(\w+)`", text_of("python.md"), re.M)) == sorted(tfrl.__all__)
    assert all(callable(getattr(tfrl, name)) for name in tfrl.__all__)


def test_the_settings_page_is_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    import settings_reference

    assert text_of("settings.md") == settings_reference.page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^)#:]+)[)#]", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_imports_run_down_the_architectures_table():
    rows = re.findall(r"^\| (`.*?) \|.*\| (yes|no|late) \|$", text_of("architecture.md"), re.M)
    level = {name: row for row, (names, _) in enumerate(rows) for name in re.findall(r"\w+", names)}
    for path in (ROOT / "tfrl").rglob("*.py"):
        own = path.relative_to(ROOT / "tfrl").parts[0].removesuffix(".py")
        for module in imports_of(path) if own != "__init__" else ():
            package, part, *_ = [*module.split("."), None]
            if package in ("tensorflow", "tf_keras", "keras", "tensorflow_probability"):
                assert own == "backend", path
            elif package == "tfrl" and part in level and part != own:
                assert level[part] > level[own], (path, module)
                assert rows[level[own]][1] != "no" or rows[level[part]][1] != "yes", (path, module)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
