"""The real server, on loopback."""

import asyncio
import concurrent.futures
import contextlib
import http.client
import itertools
import json
import shutil
import subprocess
import time
import types
import urllib.parse

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from helpers import CHOICE, TORQUE, VECTOR, cli, command, tiny_fit
from numpy.testing import assert_allclose

import tfrl
from tfrl.runs.models import find_model
from tfrl.serving import protocol, server
from tfrl.serving.batching import Batcher

GOAL = spaces.Dict({"goal": VECTOR, "room": spaces.Discrete(3, start=-1)})
KINDS = {
    "continuous": ("sac", VECTOR, TORQUE),
    "discrete": ("dqn", VECTOR, CHOICE),
    "uncertainty": ("ensemble_dqn", VECTOR, CHOICE),
    "atari": ("dqn_nips", spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6)),
    "dict": ("dqn", GOAL, CHOICE),
}


class Server:
    def __init__(self, folder):
        self.folder, self._numbers = folder, itertools.count(2)
        arguments = command("serve", f"--model={folder}", "--port=0", "--name=m")
        self.process = subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.url = self.process.stdout.readline().split()[-1]
        self.address = urllib.parse.urlsplit(self.url).netloc

    def call(self, path="", body=None, **options):
        if isinstance(body, dict):
            body = json.dumps(body)
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(
                "GET" if body is None else "POST", f"/v1/models/m{path}", body, **options
            )
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def newest(self):
        return int(self.call()[1]["model_version_status"][0]["version"])

    def add(self, model, damage=None):
        draft, number = shutil.copytree(model, self.folder / "draft"), next(self._numbers)
        if damage:
            (draft / damage).write_bytes(b"broken")
        draft.rename(self.folder / str(number))
        return number

    def wait_for(self, number):
        for _ in range(1200):
            if self.newest() == number:
                return number
            time.sleep(0.05)
        raise AssertionError(f"version {number} was never served")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for kind, (agent, *pair) in KINDS.items():
        settings = dict(hidden_sizes=(8,), output_initializer="he", replay_capacity=10)
        tfrl.Agent(agent, *pair, **settings).export(folder / kind)
    return {kind: folder / kind for kind in KINDS}


@pytest.fixture(scope="module")
def served(exports, tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    shutil.copytree(exports["discrete"], folder / "1")
    running = Server(folder)
    yield running
    running.process.terminate()
    assert running.process.wait(60) == 143


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_export_answers_as_the_saved_model_does(served, exports, kind):
    number, policy = served.wait_for(served.add(exports[kind])), tfrl.load(exports[kind])
    batch = [policy.observation_space.sample() for _ in range(3)]
    columns = {k: v.tolist() for k, v in policy._interface.observations.inputs(batch).items()}
    rows = [{name: values[row] for name, values in columns.items()} for row in range(3)]
    bodies = [{"inputs": columns, "signature_name": "serving_default"}, {"instances": rows}]
    if kind != "dict":
        bodies += [{"inputs": columns["observation"]}, {"instances": columns["observation"]}]
    for body, path in itertools.product(bodies, (":predict", f"/versions/{number}:predict")):
        answer = served.call(path, body)[1]["outputs" if "inputs" in body else "predictions"]
        for name, expected in policy.predict(batch).items():
            if kind == "continuous":
                values = answer
            else:
                values = answer[name] if "inputs" in body else [row[name] for row in answer]
            assert_allclose(values, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture
def serving_goal(served, exports):
    inputs = served.call("/metadata")[1]["metadata"]["signature_def"]["signature_def"]
    if "observation_goal" not in inputs["serving_default"]["inputs"]:
        served.wait_for(served.add(exports["dict"]))
    return served


def goal(**changes):
    return {"inputs": {"observation_goal": [[0, 0, 0]], "observation_room": [0]} | changes}


def test_status_metadata_and_loopback(serving_goal):
    number = str(serving_goal.newest())
    ok = {"error_code": "OK", "error_message": ""}
    status = {"model_version_status": [{"version": number, "state": "AVAILABLE", "status": ok}]}
    assert serving_goal.call(f"/versions/{number}") == (200, status)
    answer = serving_goal.call("/metadata")[1]
    assert answer["model_spec"] == {"name": "m", "signature_name": "", "version": number}
    signature = answer["metadata"]["signature_def"]["signature_def"]["serving_default"]
    tensor = signature["inputs"]["observation_goal"]
    assert (tensor["dtype"], [d["size"] for d in tensor["tensor_shape"]["dim"]]) == (
        "DT_FLOAT",
        ["-1", "3"],
    )
    sockets = psutil.Process(serving_goal.process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("x", None, 404, "The model is at /v1/models/m"),
        ("/versions/999:predict", goal(), 404, "Version 999"),
        (":predict", None, 400, "takes POST"),
        (":predict", "{", 400, "not JSON"),
        (":predict", goal() | {"instances": []}, 400, "exactly one of"),
        (":predict", goal() | {"signature_name": "x"}, 400, "signature_name 'x'"),
        (":predict", {"instances": [[0, 0, 0]]}, 400, "several inputs"),
        (":predict", {"instances": [{"observation_room": 0}]}, 400, "observation_goal is missing"),
        (":predict", goal(observation_gaol=[]), 400, "Did you mean observation_goal"),
        (":predict", goal(observation_goal=[[0, 0]]), 400, "observation_goal has the wrong shape"),
        (":predict", goal(observation_room=[[0]]), 400, "observation_room has too many axes"),
        (":predict", goal(observation_room=[0, 0]), 400, "equal batch sizes"),
        (":predict", goal(observation_room=[1.0]), 400, "observation_room has the type int64"),
        (":predict", goal(observation_room=[2]), 400, "observation_room holds a value outside"),
        (":predict", goal(observation_room=[10**30]), 400, "too large"),
        (":predict", goal(observation_goal=[[0, True, 0]]), 400, "takes only numbers"),
        (":predict", goal(observation_goal=[[0, "1", 0]]), 400, "takes only numbers"),
        (":predict", goal(observation_goal=[[0, np.nan, 0]]), 400, "observation_goal holds NaN"),
        (":predict", goal(observation_room=[0] * 4097), 400, "limit of 4096"),
        (":predict", "[" * 1000, 400, "nested more than 32"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_named(serving_goal, path, body, status, message):
    code, answer = serving_goal.call(path, body)
    assert (code, list(answer)) == (status, ["error"])
    assert message in answer["error"]


def test_an_oversized_body_is_refused_declared_or_not(serving_goal):
    declared = serving_goal.call(":predict", b"", headers={"Content-Length": str(10**10)})
    chunked = serving_goal.call(":predict", (b" " * 2**20 for _ in range(33)))
    assert (
        declared == chunked == (400, {"error": "The body is over the limit of 32 MiB. Split it."})
    )


def test_versions_swap_under_load_and_a_broken_one_changes_nothing(serving_goal, exports):
    served, swapped = serving_goal, []

    def client():
        statuses = []
        while not swapped and len(statuses) < 20_000:
            statuses.append(served.call(":predict", goal())[0])
        return set(statuses)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            before, sound = served.newest(), served.wait_for(served.add(exports["dict"]))
            for part in ("saved_model.pb", "variables/variables.data-00000-of-00001"):
                broken = served.add(exports["dict"], damage=part)
                assert f"Version {broken} is not served" in served.process.stderr.readline()
            assert served.newest() == sound
            shutil.rmtree(served.folder / str(sound))
            served.wait_for(before)
        finally:
            swapped.append(True)
    assert [one.result() for one in clients] == [{200}] * 3


@pytest.mark.parametrize(("agent", "env"), [("ddpg", "Pendulum"), ("dqn", "CartPole")])
def test_episodes_over_http_score_as_they_do_locally(served, agent, env):
    run = tiny_fit(agent, env)
    served.wait_for(served.add(find_model(run.logdir)))
    result = json.loads(cli("evaluate", f"--model={served.url}", "--episodes=3", "--json").stdout)
    assert result["returns"] == pytest.approx(run.policy.evaluate(episodes=3).returns, rel=1e-6)
    assert "answered 404" in cli("evaluate", f"--model={served.url}x", status=2).stderr


def test_concurrent_requests_share_a_prediction_and_each_gets_its_own_rows():
    sizes = []

    def double(inputs):
        sizes.append(len(inputs["x"]))
        return {"y": 2 * inputs["x"]}

    async def ask():
        batcher, version = Batcher(), types.SimpleNamespace(function=double)
        requests = [protocol.Request({"x": np.full(n, n)}, n, True) for n in (1, 2, 3, 4095)]
        return await asyncio.gather(*(batcher.predict(version, request) for request in requests))

    assert [one["y"][:3].tolist() for one in asyncio.run(ask())[:3]] == [[2], [4, 4], [6, 6, 6]]
    assert sizes == [6, 4095]


def test_a_full_queue_refuses_at_once_and_recovers(serving_goal):
    with contextlib.ExitStack() as stack:
        for _ in range(server.MAX_WAITING_REQUESTS):
            connection = http.client.HTTPConnection(serving_goal.address)
            stack.callback(connection.close)
            connection.request("POST", "/v1/models/m:predict", b"", {"Content-Length": "9"})
        assert any(serving_goal.call(":predict", goal())[0] == 503 for _ in range(200))
    assert any(serving_goal.call(":predict", goal())[0] == 200 for _ in range(200))
