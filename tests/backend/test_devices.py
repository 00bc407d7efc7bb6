"""Which device tfrl takes, and how much of it. The `gpu` fixture stands in for three."""

import os
import sys
import warnings
from pathlib import Path

import pytest
import tensorflow as tf
import yaml
from helpers import CHOICE, STORED, TINY, VECTOR, Crash, run_command, tiny_fit
from tensorflow.python.eager import context

import tfrl
from tfrl.backend.devices import open_device

MODEL = STORED / "1" / "run-sac"
SHORT = dict(steps=24, eval_episodes=1)


def recorded(name):
    return yaml.safe_load(Path("run", "config.yaml").read_text())[name]


def serve(**flags):
    """Up to the moment at which it would listen."""

    async def stop(*arguments):
        raise Crash

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        patch.setattr("tfrl.serving.server.serve", stop)
        patch.setattr("signal.signal", lambda *_: None)
        run_command("serve", model=str(MODEL), **flags)


ENTRIES = {
    "fit": lambda **flags: tiny_fit("dqn", "CartPole", **SHORT | {"steps": 2}, **flags),
    "Agent": lambda **flags: tfrl.Agent("dqn", VECTOR, CHOICE, **flags),
    "load": lambda **flags: tfrl.load(MODEL, **flags),
    "evaluate": lambda **flags: run_command("evaluate", model=str(MODEL), episodes="1", **flags),
    "serve": serve,
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_one_gpu_is_opened_and_its_memory_grows_as_it_is_needed(gpu, entry):
    ENTRIES[entry]()
    gpu.ensure_initialized()
    assert gpu.opened.visible_device_list == "0"
    assert gpu.opened.allow_growth


@pytest.mark.parametrize("entry", ENTRIES)
def test_device_cpu_never_opens_the_gpu(gpu, entry):
    ENTRIES[entry](device="cpu")
    gpu.ensure_initialized()
    assert gpu.config.device_count["GPU"] == 0


def test_a_hosts_cap_stands(gpu):
    device = tf.config.list_physical_devices("GPU")[0]
    tf.config.set_visible_devices(device, "GPU")
    tf.config.set_logical_device_configuration(device, [tf.config.LogicalDeviceConfiguration(512)])
    ENTRIES["Agent"](logdir="run")
    assert gpu.opened.experimental.virtual_devices[0].memory_limit_mb == [512]
    assert recorded("device_used") == "gpu"


def test_a_hosts_wish_for_all_the_memory_stands(gpu):
    for device in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(device, False)
    ENTRIES["Agent"]()
    gpu.ensure_initialized()
    assert (gpu.opened.visible_device_list, gpu.opened.allow_growth) == ("0,1,2", False)


def test_the_gpus_that_the_host_chose_stay_visible(gpu):
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[1:], "GPU")
    open_device("auto")
    assert (gpu.opened.visible_device_list, gpu.opened.allow_growth) == ("1,2", True)


def test_mixed_precision_is_refused_only_on_a_gpu_without_bfloat16(gpu):
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[2], "GPU")
    with pytest.raises(tfrl.UsageError, match=r"T4 has 7\.5\. Set mixed_precision=false"):
        open_device("auto", mixed_precision=True)
    assert open_device("auto").kind == "gpu"
    assert open_device("cpu", mixed_precision=True).kind == "cpu"


def test_mixed_precision_is_taken_on_the_first_gpu_with_bfloat16(gpu):
    assert open_device("auto", mixed_precision=True).kind == "gpu"


@pytest.mark.parametrize(("hosts_choice", "threads"), [(0, 3), (5, 5)])
def test_a_loaded_policy_keeps_to_the_containers_cores(gpu, monkeypatch, hosts_choice, threads):
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    tf.config.threading.set_intra_op_parallelism_threads(hosts_choice)
    open_device("cpu")
    assert gpu.config.intra_op_parallelism_threads == threads


def test_a_gpu_that_the_host_hid_is_absent(gpu):
    tf.config.set_visible_devices([], "GPU")
    with pytest.raises(tfrl.UsageError, match="hidden"):
        ENTRIES["Agent"](device="gpu")
    ENTRIES["Agent"](logdir="run")
    assert recorded("device_used") == "cpu"


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_gpu_that_the_host_has_opened_is_left_as_it_is(gpu, device):
    gpu.ensure_initialized()
    ENTRIES["Agent"](device=device, logdir="run")
    assert tf.config.get_visible_devices("GPU")
    assert recorded("device_used") == device


@pytest.mark.parametrize("hosts_choice", [True, False])
def test_tensor_float_32_is_off_in_every_call_and_the_hosts_afterwards(
    gpu, monkeypatch, hosts_choice
):
    is_on, seen = tf.config.experimental.tensor_float_32_execution_enabled, []
    call = context.Context.call_function

    def watched(self, name, *arguments, **options):
        if any(part in str(name) for part in ("cycle", "serve", "signature")):
            seen.append(is_on())
        return call(self, name, *arguments, **options)

    monkeypatch.setattr(context.Context, "call_function", watched)
    agent = tfrl.Agent("dqn", VECTOR, CHOICE, execution="graph", warmup_steps=0)
    agent.observe([0, 0, 0], 0, 1.0, [0, 0, 0], terminated=True, learn=False)
    policy = tfrl.load(MODEL)
    uses = (
        lambda: agent.act([0, 0, 0]),
        lambda: agent.act([0, 0, 0], explore=False),
        agent.learn,
        lambda: policy.act([0, 0, 0]),
    )
    tf.config.experimental.enable_tensor_float_32_execution(hosts_choice)
    try:
        for use in uses:
            seen.clear()
            use()
            assert seen == [False]
            assert is_on() == hosts_choice
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(True)


@pytest.mark.skipif(sys.platform == "win32", reason="The stand-in is a shell script.")
def test_a_gpu_that_cuda_cannot_reach_earns_a_warning(monkeypatch, tmp_path):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("CUDA loads here.")
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A10 (UUID: GPU-0)'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.warns(UserWarning, match=r"cannot load CUDA.*\[gpu\]"):
        ENTRIES["Agent"]()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        ENTRIES["Agent"](device="cpu")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        ENTRIES["Agent"]()


@pytest.mark.parametrize(("wanted", "used"), [("auto", "gpu"), ("cpu", "cpu")])
def test_a_run_prints_and_records_its_device(gpu, capfd, wanted, used):
    settings = TINY | SHORT | dict(steps=2, agent="dqn", env="CartPole")
    run_command("train", logdir="run", device=wanted, **settings)
    assert f"on the {used.upper()}" in capfd.readouterr().err
    assert (recorded("device"), recorded("device_used")) == (wanted, used)


@pytest.mark.parametrize(("asked", "execution"), [({}, "xla"), ({"execution": "graph"}, "graph")])
def test_a_cpu_run_that_resumes_on_a_gpu_chooses_its_execution_again(request, asked, execution):
    settings = dict(steps=2, num_envs=2, eval_episodes=1, hidden_sizes=(4,), torso="nips")
    tfrl.fit("dqn", "toys:LitSide", logdir="run", **settings)
    assert recorded("execution") == "graph"
    request.getfixturevalue("gpu")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tfrl.fit(logdir="run", resume=True, steps=8, **asked)
    assert recorded("execution") == execution
    notes = [one for one in caught if "from the CPU to the GPU" in str(one.message)]
    assert len(notes) == (execution == "xla")
