"""The docs and the package agree."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, cli

import tfrl
from tfrl.cli import train
from tfrl.cli.setting_flags import settings_among
from tfrl.storage.log_reading import EVALUATIONS, read_table
from tfrl.training.request import plan_run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.slow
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


def test_only_distributed_imports_ray_by_name():
    """import-linter sees only import statements."""
    pattern = re.compile(r"""import_\w+\(\s*["']ray\b""")
    files = [
        path for path in (ROOT / "tfrl").rglob("*.py") if pattern.search(path.read_text("utf-8"))
    ]
    assert {path.parent.name for path in files} == {"distributed"}


def test_the_architecture_page_names_files_that_exist():
    names = re.findall(r"`(\w+/[\w/]+\.py)`", text_of("architecture.md"))
    assert len(names) > 10
    assert [x for x in names if not ((ROOT / x).exists() or (ROOT / "tfrl" / x).exists())] == []


@pytest.mark.slow
def test_the_worked_example_is_one_folder_and_one_line_and_learns():
    page = text_of("architecture.md")
    shutil.copytree(ROOT / "tfrl", "tfrl")  # Python looks in the current folder first.
    for source in blocks(page, "python"):
        path = Path(source.splitlines()[0].removeprefix("# "))
        assert path.parent == Path("tfrl/algorithms/expected_sarsa")
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
    listing = Path("tfrl/algorithms/__init__.py")
    added = "from tfrl.algorithms import expected_sarsa\nALGORITHMS = (expected_sarsa.ALGORITHM,"
    listing.write_text(listing.read_text().replace("ALGORITHMS = (", added))
    (flags,) = re.findall(r"python -m tfrl\.train (.*)", page)
    cli("train", *shlex.split(flags), "--logdir=run")
    # The one reward takes four right choices in a row, so it must travel back through targets.
    assert read_table(Path("run", EVALUATIONS))[-1]["mean_return"] > 0.9
