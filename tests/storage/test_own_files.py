"""tfrl deletes or replaces only what it wrote."""

import ast
import contextlib
import itertools
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CHOICE, ROOT, STORED, VECTOR, long, run_command, tiny_fit

import tfrl
from tfrl.storage import exports

SMALL = dict(hidden_sizes=(4,), batch_size=4, warmup_steps=10**6, execution="graph")
# Among them are names like tfrl's own.
FOREIGN_NAMES = [
    *("notes.txt", "old/saved_model.pb", "old/state.json", "0" * 64, ".unfinished-notes"),
    *("7/readme", "999999/plot.png", "events.out.tfevents.1.tfrl0000.bak", "error.txt", ".stop"),
    "report-CartPole-v1.png",
]


def small_agent(**settings):
    return tfrl.Agent("dqn", VECTOR, CHOICE, **SMALL | settings)


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def scatter(rng, foreign):
    folders = [path for path in Path().rglob("*") if path.is_dir() and ".tfrl-" not in str(path)]
    for folder in rng.sample([Path(), *sorted(folders)], min(len(folders), 6)):
        path = folder / rng.choice(FOREIGN_NAMES)
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            foreign[path] = rng.randbytes(20)
            path.write_bytes(foreign[path])


class Killed(BaseException):
    pass


@contextlib.contextmanager
def interrupted(at_change, is_killed):
    """Stops at a change to the file system: by Ctrl-C, or for good, so no clean-up happens."""
    changes = itertools.count()

    def stopping(function):
        def call(*arguments, **options):
            change = next(changes)
            if change == at_change or (is_killed and change > at_change):
                raise Killed if is_killed else KeyboardInterrupt
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed, KeyboardInterrupt):
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, stopping(getattr(os, name)))
        yield


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, long(1)])
def test_foreign_files_survive_every_command_and_interruption(seed):
    rng, foreign, agent = random.Random(seed), {}, small_agent()
    often = dict(eval_every_steps=8, checkpoint_every_steps=8, keep_exports=1, keep_checkpoints=1)
    steps = itertools.count(16, 16)

    def train():
        tiny_fit("dqn", "CartPole", logdir="run", resume=True, steps=next(steps), **SMALL | often)

    def save():
        agent.observe(np.zeros(3), 0, 1.0, np.zeros(3), True)
        agent.save("saved")

    commands = [
        train,
        save,
        lambda: agent.export("policy"),
        lambda: run_command("export", logdir="run", output="exported"),
        lambda: run_command("report", folders=["run"], output="out/report.html"),
    ]
    for command in commands:
        command()
    for round_ in range(3):
        for command in commands:
            scatter(rng, foreign)
            at_change = rng.randrange(40 if command is train else 8) if round_ < 2 else np.inf
            with interrupted(at_change, is_killed=round_ == 1):
                command()
            assert {path: path.read_bytes() for path in foreign} == foreign
        assert 0 < tfrl.Agent.restore("saved").steps <= agent.steps
        for model in ("run", "run/best", "policy", "exported"):
            policy = tfrl.load(model)
            assert policy.act(policy.observation_space.sample()) in (0, 1)
        assert Path("out/report.html").read_text().endswith("</table></div>")
    for name in ("checkpoints/*/state.json", "export/*/fingerprint.pb", "best/*/fingerprint.pb"):
        assert len(set(Path("run").glob(name)) - foreign.keys()) == 1


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_interrupted_save_leaves_the_old_or_the_new(is_killed):
    agent, found = small_agent(), set()
    for at_change in range(16):
        agent.save("saved")
        agent.observe(np.ones(3), 0, 1.0, np.ones(3), True)
        with interrupted(at_change, is_killed):
            agent.save("saved")
        found.add(agent.steps - tfrl.Agent.restore("saved").steps)
    assert found == {0, 1}


def test_an_export_that_is_killed_is_never_half_old_and_half_new():
    for size in (3, 5):
        small_agent(hidden_sizes=(size,)).export(f"size{size}")
    old, new = (list(contents(f"size{size}").values()) for size in (3, 5))
    assert len(set(old) & set(new)) == 0
    found = []
    for at_change in range(8):
        exports.copy_export(Path("size3"), Path("policy"))
        with interrupted(at_change, is_killed=True):
            exports.copy_export(Path("size5"), Path("policy"))
        found.append(set(contents(exports.find_model(Path("policy"))).values()))
    assert found == [set(old), *[set(new)] * 7]


@pytest.mark.parametrize("name", ["state.json", "saved_model.pb", "assets.extra/tfrl.json"])
def test_a_folder_that_only_looks_like_ours_is_refused(name):
    Path("thesis", name).parent.mkdir(parents=True)
    Path("thesis", name).write_text('{"chapter": 3}')
    agent, before = small_agent(), contents()
    for write in (agent.save, agent.export):
        with pytest.raises(tfrl.UsageError, match="Choose a new folder"):
            write("thesis")
    assert contents() == before


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("export", dict(logdir=STORED / "1/run-ddpg", output="mine.tflite")),
        ("report", dict(folders=[STORED / "1/run-ddpg"], output="mine.html")),
    ],
)
def test_an_output_file_that_is_not_ours_is_refused(name, flags):
    Path(flags["output"]).write_text("precious")
    with pytest.raises(tfrl.UsageError, match="Choose another name"):
        run_command(name, **flags)
    assert Path(flags["output"]).read_text() == "precious"


def test_what_the_first_release_wrote_is_replaced_and_what_lies_beside_it_stays():
    for name in ("agent", "agent-dict-export", "report"):
        shutil.copytree(STORED / "1" / name, name)
        shutil.copytree(STORED / "1/run-sac/best/64", f"{name}/kept")
    shutil.copy(STORED / "1/policy.tflite", "policy.tflite")
    before, agent = contents(), small_agent()
    agent.save("agent")
    agent.export("agent-dict-export")
    run_command("report", folders=[STORED / "1/run-ddpg"], output="report/report.html")
    run_command("export", logdir="agent", output="policy.tflite")
    after = contents()
    assert {path for path in before if after.get(path) == before[path]} == {
        path for path in before if "kept" in path.parts or path.name == "expected.json"
    }
    assert len(list(Path("report").glob("*.png"))) == 1


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_config_file_alone_is_no_run(is_copied):
    Path("run").mkdir()
    copied = (STORED / "1/run-rainbow/config.yaml").read_text()
    Path("run/config.yaml").write_text(copied if is_copied else "agent: rainbow\nenv: CartPole\n")
    before = contents()
    with pytest.raises(tfrl.UsageError, match=r"holds no run.*--config=run/config.yaml"):
        tfrl.fit(logdir="run", resume=True)
    assert contents() == before


def test_one_module_does_every_removal_and_replacement():
    destructive = {"unlink", "rmtree", "rmdir", "rename", "ftruncate", "removedirs"}
    destructive |= {"os.remove", "os.replace", "shutil.move"}
    found = {
        path.name
        for path in (ROOT / "tfrl").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and destructive & {node.attr, ast.unparse(node)}
    }
    assert found == {"atomic.py"}
