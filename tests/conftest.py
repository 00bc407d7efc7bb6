import gc
import itertools
import os
import types

import pytest
from hypothesis import settings

# Tests run side by side, and their subprocesses import the toy environments.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")])
)
# Tracing makes millions of objects, and collecting among them at the usual rate takes a fifth.
gc.set_threshold(100_000)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def with_repeatable_chance(monkeypatch):
    """Gymnasium's unseeded generators still differ from each other, but not from run to run."""
    from gymnasium.utils import seeding

    seeds, seeded = itertools.count(2**40), seeding.np_random
    monkeypatch.setattr(
        seeding, "np_random", lambda seed=None: seeded(next(seeds) if seed is None else seed)
    )


@pytest.fixture(autouse=True)
def without_the_clock(monkeypatch):
    """Steps alone bound a verdict, so that it is quick and the same on every machine."""
    from tfrl.evaluation import episodes

    monkeypatch.setattr(episodes, "time", types.SimpleNamespace(monotonic=lambda: 0.0))
    monkeypatch.setattr(episodes, "_FREE_SECONDS", 0.0)


@pytest.fixture(params=[False, True], ids=["graph", "xla"])
def compiled(request):
    """Runs a function as a graph and under XLA, which treats edge cases differently."""
    from tfrl.backend import tf

    def call(function, *arguments):
        tensors = [tf.constant(argument, tf.float32) for argument in arguments]
        result = tf.function(function, jit_compile=request.param, autograph=False)(*tensors)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), result)

    return call


@pytest.fixture
def traces(monkeypatch):
    """A list that grows by one each time a cycle is traced."""
    from tfrl.agents import cycle

    seen, pack = [], cycle.pack

    def counting(outputs):
        seen.append(sorted(outputs))
        return pack(outputs)

    monkeypatch.setattr(cycle, "pack", counting)
    return seen


@pytest.fixture
def unprobed(monkeypatch):
    """For an environment that follows a script, which a probe would use up."""
    from tfrl.envs import probe

    monkeypatch.setattr(probe.Probe, "_compare_copies", lambda *_: probe.Traits(has_repeated=True))
