"""Runs each page's examples in order, in this process, with every training run cut short."""

import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, last_checkpoint, long, run_command

from tfrl.cli.setting_flags import settings_among
from tfrl.storage import exports
from tfrl.training import run
from tfrl.training.resolve import plan_run

pytestmark = pytest.mark.slow

GUIDES = ("first-run", "agents", "inputs", "logs", "deploying", "migrating", "slow-simulator")
SMALL = dict(hidden_sizes=(8,), batch_size=8)  # Unless the page chooses.
REPLAY = dict(warmup_steps=32, num_envs=2, updates_per_cycle=1, updates_per_step=0.1)
SHORT = dict(
    steps=64, execution="graph", eval_episodes=2, eval_max_episode_steps=20, calibration_episodes=4
)


def examples(name):
    text = (ROOT / name).read_text("utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(block):
    """Each tfrl command's name and flags."""
    for line in re.findall(r"python -m tfrl\.((?:'[^']*'|[^'\n])*)", block.replace("\\\n", "")):
        name, *arguments = shlex.split(line, comments=True)
        if "--help" not in arguments:
            yield name, importlib.import_module(f"tfrl.cli.{name}").COMMAND._parse(arguments)


def follow(page, skipped=("serve",)):
    """Returns the names that the page's Python defined."""
    namespace = {"__name__": "example"}
    for language, block in examples(page):
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
        elif block.startswith("store,"):
            Path("orders.csv").write_text(block)
        elif language == "python" and "urlopen" not in block:  # The server's tests make that call.
            exec(block, namespace)
        elif language == "sh":
            for name, flags in commands(block):
                if name not in skipped and "http" not in flags.get("model", ""):
                    if flags.pop("time_budget", None):  # A real clock would make it flaky.
                        flags["steps"] = 30_000
                    assert not run_command(name, **flags)
    return namespace


def assert_each_training_example_left_a_policy(page):
    code = "".join(block for _, block in examples(page))
    runs = [path.parent for path in Path().rglob("summary.json")]
    started = re.findall(r"tfrl\.fit\(|-m tfrl\.train (?!.*--(?:help|resume))", code)
    assert len(runs) >= len(started) > 0
    for logdir in runs:
        assert last_checkpoint(logdir)["agent"]["updates"] > 0
        record = exports.read_record(exports.find_model(logdir))
        assert record["run_step"] == last_checkpoint(logdir)["agent"]["steps"]


@pytest.fixture
def cut_short(monkeypatch):
    """All but the run with its own torso, whose page asserts what it learns."""
    open_plan = run.open_plan

    def briefly(settings, config, stored):
        if "torso" in settings:
            return open_plan(settings, config, stored)
        sizes = {"ppo": dict(rollout_steps=4), "iql": {}}.get(settings.get("agent"), REPLAY)
        brief = SMALL | settings | SHORT | sizes
        brief["steps"] = max(64, 4 * getattr(settings.get("env"), "num_envs", 0))
        return open_plan(settings if stored else brief, config, stored)

    monkeypatch.setattr(run, "open_plan", briefly)


@pytest.mark.filterwarnings("ignore:Evaluation cut")
@pytest.mark.parametrize(
    "page",
    [
        *(f"docs/{name}.md" for name in GUIDES),
        "docs/reference/serving.md",
        *map(long, ("docs/sets.md", "docs/several-agents.md")),
    ],
)
def test_a_pages_examples_run(page, cut_short, monkeypatch):
    monkeypatch.syspath_prepend(".")
    shutil.copytree(ROOT / "configs", "configs")
    follow(page)
    assert_each_training_example_left_a_policy(page)


@pytest.mark.filterwarnings("ignore:Evaluation cut")
def test_the_python_references_examples_run_and_learn(cut_short):
    defined = follow("docs/reference/python.md")
    assert_each_training_example_left_a_policy("docs/reference/python.md")
    assert defined["run"].summary["stop_reason"] == "callback"
    assert defined["agent"].steps == 1_500


def test_the_guides_policy_beats_its_rule(monkeypatch):
    monkeypatch.syspath_prepend(".")
    follow("docs/own-environment.md")
    summary = json.loads(Path("runs/bakery/summary.json").read_text())
    assert summary["advantage_interval"][0] > 0


@pytest.mark.long
def test_the_guides_policy_keeps_its_limit_and_is_estimated_and_explained(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("bakery.py").write_text(examples("docs/own-environment.md")[0][1])
    estimate = follow("docs/evidence.md")["estimate"]
    summary = json.loads(Path("runs/limited/summary.json").read_text())
    assert (summary["constraints"][0]["is_met"], estimate.decision) == (True, "use_policy")
    assert estimate.estimated_return == pytest.approx(summary["mean_return"], rel=0.1)
    assert "weekday" in Path("rule.py").read_text()


def test_every_other_command_is_valid(monkeypatch):
    Path("bakery.py").write_text(examples("docs/own-environment.md")[0][1])
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.chdir(ROOT)
    pages = [
        "README.md",
        "docs/scaling.md",
        "docs/time-budget.md",
        *Path("docs/reference").glob("*.md"),
    ]
    found = [
        one for page in pages for kind, x in examples(page) if kind == "sh" for one in commands(x)
    ]
    trained = [
        flags for name, flags in found if name == "train" and flags.keys() & {"agent", "config"}
    ]
    assert len(trained) > 4
    for flags in trained:
        plan_run(settings_among(flags) | {"replay_capacity": 100}, flags.get("config"))
