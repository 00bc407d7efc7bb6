import types

import pytest


@pytest.fixture
def gpu(monkeypatch):
    """Points `tf.config` at a TensorFlow that has not started yet, and that has found three GPUs.

    The last is too old for bfloat16. The rules for configuring devices are TensorFlow's own, and
    the ops still run on the CPU.
    """
    import tensorflow as tf
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context
    from tensorflow.python.framework import config

    tf.constant(0)  # The real one starts without the stand-in.

    class WithAGpu(context.Context):
        opened = None  # The options with which it would have opened its GPUs.

        def ensure_initialized(self):
            if self.opened is None:
                self.opened = self._compute_gpu_options()
                self._context_handle, self._logical_devices = object(), []

    names = [b"/physical_device:CPU:0", *(b"/physical_device:GPU:%d" % i for i in range(3))]
    cards = [("CPU", "0.0"), ("A100", "8.0"), ("H100", "9.0"), ("T4", "7.5")]
    details = [{"device_name": name, "compute_capability": level} for name, level in cards]
    monkeypatch.setattr(pywrap_tfe, "TF_GetDeviceDetails", lambda index: dict(details[index]))
    with monkeypatch.context() as patch:
        patch.setattr(pywrap_tfe, "TF_ListPhysicalDevices", lambda: names)
        stand_in = WithAGpu()
        stand_in.list_physical_devices()
    module = types.SimpleNamespace(**vars(context) | {"context": lambda: stand_in})
    monkeypatch.setattr(config, "context", module)
    yield stand_in
    stand_in._context_handle = None
