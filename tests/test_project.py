"""The docs and the package agree."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest
from helpers import ROOT, cli

import tfrl
from tfrl.storage.csv_logs import EVALUATIONS, read_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_reference_lists_exactly_the_public_names():
    assert sorted(re.findall(r"^### `(\w+)`", text_of("reference/python.md"), re.M)) == sorted(
        tfrl.__all__
    )
    assert all(callable(getattr(tfrl, name)) for name in tfrl.__all__)


def test_the_settings_page_is_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    import settings_reference

    assert settings_reference.PAGE.read_text("utf-8") == settings_reference.page()
    assert settings_reference.KEYWORDS.read_text("utf-8") == settings_reference.keywords()


def test_the_results_page_is_current_and_a_worse_row_is_noticed(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    import results
    import targets

    stored = results.load()
    assert results.PAGE.read_text("utf-8") == results.page(stored)
    names = {row.name for table in targets.TABLES.values() for row in table}
    assert names >= stored.keys() | targets.QUICK
    assert results.is_worse([-190, -200, -150], [-156, -158, -147, -162, -141])
    assert not results.is_worse([500, 30, 490], [500, 500, 500, 190, 210])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings], (
            anchor
        )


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


def test_the_architecture_page_shows_the_real_loop():
    comment, loop = blocks(text_of("architecture.md"), "python")[0].split("\n", 1)
    assert textwrap.indent(loop, " " * 12) in (ROOT / comment.removeprefix("# ")).read_text()


@pytest.mark.slow
def test_the_worked_example_is_one_folder_and_one_line_and_learns():
    page = text_of("architecture.md")
    shutil.copytree(ROOT / "tfrl", "tfrl")  # Python looks in the current folder first.
    for source in blocks(page, "python")[1:]:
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
