"""No environment can hold the process, and a signal ends everything that tfrl started."""

import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import toys
from helpers import TINY, as_flags, long, tiny_fit

pytestmark = pytest.mark.slow

WARMING_UP = dict(steps=400, warmup_steps=200)
IMPATIENT = """
import contextlib, runpy
with contextlib.suppress(ImportError):
    from tfrl.envs import watchdog
    watchdog.SECONDS_TO_GIVE_UP = watchdog.SECONDS_TO_WARN = 2
runpy.run_module("tfrl.train", run_name="__main__")
"""


@contextlib.contextmanager
def hanging_run(workers, how):
    settings = dict(agent="dqn", env="toys:Hanging", env_workers=workers, env_kwargs={"how": how})
    line = [sys.executable, "-c", IMPATIENT, *as_flags(**TINY | settings | WARMING_UP)]
    with (
        Path("stderr").open("w") as stderr,
        subprocess.Popen(line, stderr=stderr) as job,
    ):
        while job.poll() is None and not Path("hanging").exists():
            time.sleep(0.05)
        started = psutil.Process(job.pid).children(recursive=True)
        try:
            yield job
            _, alive = psutil.wait_procs(started, timeout=30)
            assert [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []
        finally:
            for process in (job, *started):
                with contextlib.suppress(psutil.Error):
                    process.kill()


@pytest.mark.parametrize(
    ("workers", "how", "awaited"),
    [
        long(0, "sleep", "environment 0 (toys:Hanging), in step()"),
        (0, "in C", "environment 0 (toys:Hanging), in step()"),
        (1, "child", "the worker for environments 0 to 1 (toys:Hanging)"),
    ],
)
def test_one_sigterm_ends_a_run_whose_environment_hangs(workers, how, awaited):
    with hanging_run(workers, how) as job:
        job.terminate()
        assert job.wait(60) == 128 + signal.SIGTERM
    assert f"Still waiting for {awaited}" in Path("stderr").read_text()
    assert f"Gave up on {awaited}" in Path("stderr").read_text()


def test_a_hung_worker_does_not_outlive_a_killed_learner():
    with hanging_run(1, "child") as job:
        job.kill()
        assert job.wait(60) == -signal.SIGKILL


@pytest.mark.parametrize("workers", [0, 2])
def test_an_environment_may_start_a_process_of_its_own(workers):
    before = set(psutil.Process().children(recursive=True))
    assert tiny_fit("dqn", toys.WithAProcess, env_workers=workers, warmup_steps=400).steps == 64
    left = set(psutil.Process().children(recursive=True)) - before
    assert [one for one in left if "resource_tracker" not in " ".join(one.cmdline())] == []
