import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import pytest
from helpers import TINY, as_flags, cli, command
from PIL import Image

import tfrl
from tfrl.training.config import SCHEMA

pytestmark = pytest.mark.slow

WITHOUT = """
import runpy, sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split(",")))
runpy.run_module("tfrl", run_name="__main__")
"""


def without(modules, *arguments):
    """Runs a command in a process in which importing `modules` fails."""
    line = [sys.executable, "-c", WITHOUT, modules, *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=120)


def test_help_covers_every_setting_without_tensorflow():
    brief, done, sac = (
        without("tensorflow", "train", *flags)
        for flags in (["--help"], ["--helpfull"], ["--agent=sac", "--help"])
    )
    assert len(brief.stdout.splitlines()) <= 30
    assert "--tau=0.02 " in sac.stdout
    assert "--baseline=random,constant " in done.stdout
    assert "epsilon_end=" not in sac.stdout
    assert [
        name
        for name in SCHEMA.settings
        if f"{name}=" not in done.stdout and f"]{name}" not in done.stdout
    ] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train"),
        ("train --env=Pendulum", "Name an agent"),
        ("train --agent=ddgp --env=Pendulum", "Did you mean ddpg"),
        ("train --agent=ddpg --env=Pendulum --gama=1", "Did you mean --gamma"),
        ("train --agent=ddpg --env=Pendulum --layer_norm=perhaps", "true or false"),
        ("train --agent=ddpg Pendulum", "Unexpected argument"),
        ("train --agent=dqn --env=LunarLander", 'pip install ".[box2d]"'),
        ("train --agent=sac --env=Hopper", 'pip install ".[mujoco]"'),
        ("train --config=absent.yaml", "Cannot read absent.yaml"),
        ("train --flagfile=absent.txt", "absent.txt"),
        ("train --resume --logdir=absent", "holds no run"),
        ("evaluate --model=absent", "does not exist"),
        ("evaluate --model=absent --video=a.mp4", 'pip install ".[video]"'),
        ("export --logdir=absent --output=x", "holds no checkpoint"),
    ],
)
def test_a_usage_error_is_one_line_and_never_waits_for_tensorflow(line, message):
    done = without("tensorflow,Box2D,mujoco,imageio_ffmpeg", *line.split())
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert message in done.stderr
    assert list(Path().iterdir()) == []


def test_an_absent_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = cli("train", "--agent=dqn", "--env=CartPole", "--device=gpu", status=2)
    assert done.stderr.startswith("error: device=gpu, but TensorFlow finds no GPU")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "flags.txt").write_text(
        "\n".join(as_flags(**TINY | dict(hidden_sizes="8,8", eval_episodes=25)))
    )
    flags = ["--agent=DQN", "--env", "cartpole", "--Layer-Norm", "--nodouble", "--dueling=yes"]
    done = cli("train", *flags, f"--flagfile={folder}/flags.txt", f"--logdir={folder}/run")
    return folder / "run", done


def test_piped_training_prints_plain_lines_and_what_to_do_next(trained):
    logdir, done = trained
    assert [line.split()[0] for line in done.stderr.splitlines()] == [
        "Training",
        "observation:",
        "action:",
        "Chosen",
        "step",
    ]
    assert done.stdout.startswith("Keep the baseline (")
    assert f"tensorboard --logdir={logdir}" in done.stdout
    assert f"python -m tfrl.evaluate --model={logdir}" in done.stdout
    recorded = (logdir / "config.yaml").read_text()
    for line in (
        "layer_norm: true",
        "double: false",
        "dueling: true",
        "threads: 1",
        "  tensorflow: '2",
    ):
        assert f"\n{line}" in recorded


def test_a_terminal_gets_a_progress_bar_and_a_runs_config_repeats_it(trained):
    ours, theirs = pty.openpty()
    import termios

    termios.tcsetwinsize(theirs, (24, 120))
    arguments = command("train", f"--config={trained[0]}/config.yaml", "--logdir=again")
    subprocess.run(arguments, stderr=theirs, stdout=subprocess.DEVNULL, check=True, timeout=120)
    shown = os.read(ours, 1 << 16).decode()
    assert all(part in shown for part in ("100%|", "return ", "steps/s", " left"))
    batch = [[0.1, 0.2, 0.3, 0.4]]
    first, second = (tfrl.load(run).predict(batch)["q_values"] for run in (trained[0], "again"))
    assert first.tobytes() == second.tobytes()


def test_evaluate_prints_json_and_records_a_video(trained):
    flags = "--episodes=2", "--seed=4", "--json", "--video=out/a b.mp4"
    result = json.loads(cli("evaluate", f"--model={trained[0]}/best", *flags).stdout)
    expected = tfrl.load(trained[0]).evaluate(episodes=2, seed=4)
    assert (result["returns"], result["episodes"]) == (expected.returns, 2)
    assert (result["mean_return"], result["std_return"]) == (
        expected.mean_return,
        expected.std_return,
    )
    assert imageio_ffmpeg.count_frames_and_secs("out/a b.mp4")[0] == sum(expected.lengths) + 2


def test_evaluate_summarises_in_a_window_and_a_gif(trained, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    flags = "--episodes=2", "--render", "--video=a.gif", "--env_kwargs={max_episode_steps: 4}"
    done = cli("evaluate", f"--model={trained[0]}", *flags)
    assert "4.00  (95% confidence: 4.00 to 4.00)" in done.stdout
    assert Image.open("a.gif").n_frames == 10
    assert ["keep_baseline" in line for line in done.stderr.splitlines()] == [True]
