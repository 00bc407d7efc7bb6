"""The real server, on loopback: as the command, or in a thread where that proves as much."""

import asyncio
import concurrent.futures
import contextlib
import functools
import gzip
import http.client
import itertools
import json
import queue
import shutil
import subprocess
import threading
import time
import types
import urllib.parse
import zlib

import gymnasium as gym
import numpy as np
import pandas as pd
import psutil
import pytest
from gymnasium import spaces
from helpers import CHOICE, VECTOR, as_flags, command, long, run_command, tiny_fit
from numpy.testing import assert_allclose
from set_toys import Largest
from tables import ROWS, table_policy

import tfrl
from tfrl.envs.factory import find_env
from tfrl.serving import client, limits, protocol, server
from tfrl.serving.predictions import Batcher
from tfrl.serving.telemetry import RequestLog
from tfrl.serving.versions import Versions
from tfrl.spaces.interface import SIGNATURE
from tfrl.storage.exports import RECORD, find_model, read_record

pytestmark = pytest.mark.slow

GOAL = spaces.Dict({"goal": VECTOR, "room": spaces.Discrete(3, start=-1)})
CARTPOLE, PENDULUM = (
    (env.observation_space, env.action_space)
    for env in map(gym.make, ("CartPole-v1", "Pendulum-v1"))
)
KINDS = {
    "continuous": ("sac", *PENDULUM),
    "discrete": ("dqn", *CARTPOLE),
    "uncertainty": ("ensemble_dqn", *CARTPOLE),
    "atari": ("dqn_nips", spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6)),
    "dict": ("dqn", GOAL, CHOICE),
    "wide": ("dqn", CARTPOLE[0], spaces.Discrete(3000)),
}
ROW = [0, 0.1, 0, -0.1]
ONE_ROW = json.dumps({"instances": [ROW]}).encode()
GZIP = {"Content-Encoding": "gzip"}


class Server:
    def __init__(self, folder, model):
        self.folder, self._numbers = folder, itertools.count(2)
        shutil.copytree(model, folder / "1")

    @property
    def address(self):
        return urllib.parse.urlsplit(self.url).netloc

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection(self.address, timeout=60))

    def call(self, path="", body=None, root="/v1/models/m", **options):
        if isinstance(body, dict):
            body = json.dumps(body)
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", root + path, body, **options)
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
        wait_until(lambda: self.newest() == number)
        return number


class InAThread(Server):
    def __init__(self, folder, model, log=None):
        super().__init__(folder, model)
        versions, said, self._stopped = Versions(folder, "cpu"), queue.Queue(), threading.Event()
        versions.refresh()
        serving = server.serve("m", versions, "127.0.0.1", 0, said.put, self._stopped.is_set, log)
        self._thread = threading.Thread(target=asyncio.run, args=(serving,), daemon=True)
        self._thread.start()
        self.url = said.get(timeout=60).split()[-1]

    def close(self):
        self._stopped.set()
        self._thread.join(60)
        assert not self._thread.is_alive()


class AsACommand(Server):
    def __init__(self, folder, model):
        super().__init__(folder, model)
        self._log = folder / "stderr"
        flags = as_flags(model=folder, port=0, name="m", request_log=folder / "log")
        arguments = command("serve", *flags)
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                arguments, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.url = self.process.stdout.readline().split()[-1]

    def close(self):
        self.process.terminate()
        assert self.process.wait(60) == 143

    def stderr(self):
        return self._log.read_text()

    def verdict_on(self, number):
        """Waits until a version is served or refused, and returns any warning about it."""
        start = f"Version {number} is not served"
        wait_until(lambda: start in self.stderr() or self.newest() == number)
        return "".join(line for line in self.stderr().splitlines() if start in line)

    def worker(self):
        """Sends a large request, and returns the process that read it."""
        assert self.call(":predict", ONE_ROW + b" " * 2**20)[0] == 200
        children = psutil.Process(self.process.pid).children()
        (worker,) = (child for child in children if "spawn_main" in " ".join(child.cmdline()))
        return worker


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it never happened")


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    @functools.cache
    def of(kind):
        path = tmp_path_factory.mktemp(kind) / "model"
        settings = dict(hidden_sizes=(8,), output_initializer="he", replay_capacity=10)
        tfrl.Agent(*KINDS[kind], **settings).export(path)
        return path

    return of


@pytest.fixture(scope="module", autouse=True)
def with_quick_polls_and_the_collector_left_alone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "POLL_SECONDS", 0.05)
        patch.setattr(server, "gc", types.SimpleNamespace(freeze=int, collect=int))
        yield


@pytest.fixture(scope="module")
def server_for(export, tmp_path_factory):
    """Kinds with the same spaces share a server. That for CartPole's is the command."""
    running = {}

    def find(kind):
        key, is_the_command = str(KINDS[kind][1:]), KINDS[kind][1:] == CARTPOLE
        if key not in running or (is_the_command and running[key].process.poll() is not None):
            start = AsACommand if is_the_command else InAThread
            running[key] = start(tmp_path_factory.mktemp("versions"), export(kind))
        return running[key]

    yield find
    for one in running.values():
        one.close()


@pytest.fixture
def served(server_for):
    return server_for("discrete")


@pytest.fixture
def serving_goal(server_for):
    return server_for("dict")


@pytest.mark.parametrize("kind", ["continuous", "discrete", "uncertainty", "atari", "dict"])
def test_every_kind_of_export_answers_as_the_saved_model_does(server_for, export, kind):
    served, policy = server_for(kind), tfrl.load(export(kind))
    number = served.wait_for(served.add(export(kind)))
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


def goal(**changes):
    return {"inputs": {"observation_goal": [[0, 0, 0]], "observation_room": [0]} | changes}


def test_status_metadata_and_loopback(serving_goal, served):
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
    sockets = psutil.Process(served.process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("x", None, 404, "The model is at /v1/models/m"),
        ("/versions/999:predict", goal(), 404, "Version 999"),
        (":predict", None, 400, "takes POST"),
        ("/metadata", goal(), 400, "takes GET"),
        (":classify", goal(), 404, "The model is at /v1/models/m"),
        ("/labels/stable", None, 400, "version label: stable"),
        ("/labels/stable/metadata", None, 400, "version label: stable"),
        ("/Labels/Stable:predict", goal(), 400, "version label: Stable"),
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


def test_versions_swap_under_load_and_a_broken_one_changes_nothing(serving_goal, export, recwarn):
    served, swapped = serving_goal, []

    def client():
        statuses = []
        while not swapped and len(statuses) < 20_000:
            statuses.append(served.call(":predict", goal())[0])
        return set(statuses)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            before, sound = served.newest(), served.wait_for(served.add(export("dict")))
            for part in ("saved_model.pb", "variables/variables.data-00000-of-00001"):
                broken = served.add(export("dict"), damage=part)
                warning = f"Version {broken} is not served"
                wait_until(lambda text=warning: any(text in str(x.message) for x in recwarn))
            assert served.newest() == sound
            shutil.rmtree(served.folder / str(sound))
            served.wait_for(before)
        finally:
            swapped.append(True)
    assert [one.result() for one in clients] == [{200}] * 3


@pytest.mark.parametrize(
    ("kind", "agent", "env"),
    [long("continuous", "ddpg", "Pendulum"), ("discrete", "dqn", "CartPole")],
)
def test_episodes_over_http_score_as_they_do_locally(server_for, capsys, kind, agent, env):
    served, run = server_for(kind), tiny_fit(agent, env)
    served.wait_for(served.add(find_model(run.logdir)))
    run_command("evaluate", model=served.url, episodes=3, json=True)
    result = json.loads(capsys.readouterr().out)
    assert result["returns"] == pytest.approx(run.policy.evaluate(episodes=3).returns, rel=1e-6)
    with pytest.raises(tfrl.UsageError, match="answered 404"):
        run_command("evaluate", model=f"{served.url}x")


def test_the_server_gives_out_no_text_or_data_of_the_environment(export, tmp_path):
    model = shutil.copytree(export("discrete"), tmp_path / "model")
    arguments = {"max_episode_steps": 3, "render_mode": "rgb_array"}
    env = find_env(
        "CartPole",
        arguments,
        [{"gymnasium.wrappers:RecordEpisodeStatistics": {"stats_key": "secret"}}],
    )
    (model / RECORD).write_text(json.dumps(read_record(model) | {"env": env.record()}))
    with contextlib.closing(InAThread(tmp_path / "versions", model)) as running:
        told = json.dumps(running.call("/metadata"))
        assert ("rgb_array" in told, "secret" in told) == (False, False)
        policy, given = client.connect(running.url, None, {}), {"render_mode": None}
        for keywords, name in (({}, "render_mode"), ({"env_kwargs": given}, "stats_key")):
            with pytest.raises(tfrl.UsageError, match=f"{name}.* is not given out by the server"):
                policy.evaluate(episodes=1, **keywords)
        assert policy.evaluate(episodes=1, env_kwargs=given, wrappers=()).lengths == [3]


def test_a_mask_is_sent_as_tensorflow_serving_takes_it(monkeypatch):
    mask = {"tensor_shape": {"dim": [{"size": "-1"}, {"size": "2"}]}}
    signatures, sent = {SIGNATURE: {"inputs": {"action_mask": mask}}}, []

    def answer(model, verb, document=None):
        sent.append(json.dumps(document))
        return {"metadata": {"signature_def": {"signature_def": signatures}}, "outputs": [1]}

    monkeypatch.setattr(client._ServedModel, "call", answer)
    assert client.connect("http://127.0.0.1:1/m", "CartPole", {}).act(ROW, mask=[0, 1]) == 1
    assert '"action_mask": [[false, true]]' in sent[-1]


def test_threads_that_share_a_served_policy_get_their_own_answers(serving_goal):
    policy = client.connect(serving_goal.url, None, {})
    batches = [[GOAL.sample()] for _ in range(100)]

    def values(batch):
        return policy.predict(batch)["q_values"].tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(values, batches)) == list(map(values, batches))


def asked_together(function, *columns):
    async def ask():
        sizes = {SIGNATURE: limits.RowSize(1, 1)}
        version = types.SimpleNamespace(signatures={SIGNATURE: function}, sizes=sizes)
        batcher = Batcher(lambda rows: None)
        requests = [protocol.Request({"x": np.array(x)}, len(x), True) for x in columns]
        calls = (batcher.predict(version, request) for request in requests)
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(ask())


def test_concurrent_requests_share_a_prediction_and_each_gets_its_own_rows():
    sizes = []

    def double(inputs):
        sizes.append(len(inputs["x"]))
        return {"y": 2 * inputs["x"]}

    answers = asked_together(double, *([n] * n for n in (1, 2, 3, 4095)))
    assert [one["y"].tolist() for one in answers[:3]] == [[2], [4, 4], [6, 6, 6]]
    assert sizes == [6, 4095]


def test_a_request_that_the_model_fails_on_fails_no_other():
    first, bad, last = asked_together(lambda x: {"y": np.array([5, 6])[x["x"]]}, [1], [9], [0, 1])
    assert (first["y"].tolist(), type(bad), last["y"].tolist()) == ([6], IndexError, [5, 6])


def test_a_state_that_the_policy_never_gives_is_refused(tmp_path):
    items = spaces.Discrete(2_000, start=3)
    tfrl.Agent("dqn", items, CHOICE, history=2, hidden_sizes=(), replay_capacity=9).export("model")
    with contextlib.closing(InAThread(tmp_path / "versions", "model")) as served:
        good, bad = (
            served.call(":predict", {"instances": [{"observation": 3, "state": [1, 0, item]}]})
            for item in (2_002, 2_003)
        )
    assert (good[0], bad[0], "state holds a value" in bad[1]["error"]) == (200, 400, True)


def test_a_policy_from_a_table_takes_and_gives_its_names(tmp_path):
    local = table_policy("model", ship=["air", "sea", "rail"])
    ships = local.predict(ROWS)["ship"].tolist()
    columns = {name: [row[name] for row in ROWS] for name in reversed(ROWS[0])}
    with contextlib.closing(InAThread(tmp_path / "versions", "model")) as served:
        noted = [row | {f"note {index}": ""} for index, row in enumerate(ROWS)]
        rows = served.call(":predict", {"instances": noted})[1]["predictions"]
        assert [(row["ship"], row["action"]) for row in rows] == [(x, x) for x in ships]
        assert served.call(":predict", {"inputs": columns})[1]["outputs"]["ship"] == ships
        assert client.connect(served.url, None, {}).predict(ROWS)["ship"].tolist() == ships
        for row, message in (
            (ROWS[0] | {"sky": "snow"}, "'sky' never had 'snow'"),
            (ROWS[0] | {"day": None}, "NaN"),
            ({"stock": 1, "sky": "sun"}, "no column 'day'"),
            ([1, "sun", 2], "columns: stock, sky, day"),
        ):
            status, answer = served.call(":predict", {"instances": [row]})
            assert (status, message in answer["error"]) == (400, True), answer


def test_the_monitor_of_a_policy_from_a_table_takes_its_names(tmp_path):
    log = pd.DataFrame(ROWS * 8).assign(episode=np.arange(64) // 4, ship=["air", "sea"] * 32)
    roles = dict(observation=["stock", "sky"], action="ship", reward="day")
    small = dict(steps=1, hidden_sizes=4, execution="graph")
    run = tfrl.fit("bc", dataset=log, dataset_columns=roles, monitor=True, **small)
    before, after = log.to_dict("records")[:2]
    surprises = []
    with contextlib.closing(InAThread(tmp_path / "versions", find_model(run.logdir))) as served:
        for later in after, after | {"stock": 900}:
            monitors = run.policy.monitor(), client.connect(served.url, None, {}).monitor()
            for monitor, action in zip(monitors, ("air", before), strict=True):
                monitor.update(before, action, later)
            row = before | {f"next_{name}": cell for name, cell in later.items()}
            row["evidence"] = [0] * run.policy.calibration["monitor"]["evidence_size"]
            answer = served.call(":predict", {"signature_name": "monitor", "instances": [row]})[1]
            surprises.append(answer["predictions"][0]["surprise"])
            assert [monitor.surprise for monitor in monitors] == surprises[-1:] * 2
    assert surprises[0] < surprises[1] == 1


def test_a_column_may_have_the_name_of_a_tensor(tmp_path):
    local = table_policy("model", observation=["observation"], ship=None)
    expected = local.predict([[7]])["action"].tolist()
    with contextlib.closing(InAThread(tmp_path / "versions", "model")) as served:
        by_name, as_a_tensor = (
            served.call(":predict", {"inputs": {"observation": [cell]}})[1]["outputs"]
            for cell in (7, [7])
        )
    assert (by_name["ship"], as_a_tensor["action"]) == (expected, expected)
    assert "ship" not in as_a_tensor


def test_a_full_queue_refuses_at_once_and_recovers(served):
    with contextlib.ExitStack() as stack:
        for _ in range(1024):
            connection = http.client.HTTPConnection(served.address)
            stack.callback(connection.close)
            connection.request("POST", "/v1/models/m:predict", b"", {"Content-Length": "9"})
        assert any(served.call(":predict", ONE_ROW)[0] == 503 for _ in range(200))
    assert any(served.call(":predict", ONE_ROW)[0] == 200 for _ in range(200))


def test_paths_match_in_any_case_except_for_the_models_name(served):
    number = served.newest()
    for path, body in ("", None), ("/metadata", None), (":predict", ONE_ROW):
        for route in path, f"/versions/{number}{path}":
            expected = served.call(route, body)
            assert expected[0] == 200
            assert served.call(route.upper(), body, root="/V1/Models/m") == expected
    assert served.call(root="/v1/models/M")[0] == 404


@pytest.mark.parametrize(("kind", "space"), [("dict", "observation"), ("wide", "action")])
def test_a_version_with_other_spaces_gets_a_warning_and_the_old_one_goes_on(
    served, export, kind, space
):
    before = served.call(), served.call(":predict", ONE_ROW)
    number = served.add(export(kind))
    try:
        assert f"its {space} space is" in served.verdict_on(number)
        assert (served.call(), served.call(":predict", ONE_ROW)) == before
    finally:
        shutil.rmtree(served.folder / str(number))
    served.wait_for(served.add(export("discrete")))


@pytest.mark.parametrize(("kind", "rows"), [("discrete", 4096), long("atari", 250)])
def test_a_large_request_within_the_limits_is_served(server_for, export, kind, rows):
    served, policy = server_for(kind), tfrl.load(export(kind))
    number = served.wait_for(served.add(export(kind)))
    batch = np.stack([policy.observation_space.sample() for _ in range(rows)])
    answer = served.call(f"/versions/{number}:predict", {"instances": batch.tolist()})[1]
    values = [row["q_values"] for row in answer["predictions"]]
    assert_allclose(values, policy.predict(batch)["q_values"], rtol=1e-4, atol=1e-5)


def test_a_request_whose_answer_would_be_too_large_is_told_how_many_rows_fit(server_for):
    served = server_for("wide")
    for rows in 350, 4096:
        status, answer = served.call(":predict", {"instances": [ROW] * rows})
        assert status == 400
        assert "Send at most 349 rows" in answer["error"]
    answer = served.call(":predict", {"inputs": [ROW] * 349})[1]
    assert np.shape(answer["outputs"]["q_values"]) == (349, 3000)


@pytest.mark.parametrize(
    ("start", "entry", "count", "message"),
    [
        (b'{"instances": [', b"0,", 5_000_000, "5000001 rows, over the limit of 4096"),
        (b'{"instances": [', b"[0],", 5_000_000, "JSON values, over the limit of 8388608"),
        (b'{"instances": [[', b"[],", 9_000_000, "JSON values, over the limit of 8388608"),
        (b'{"inputs": {"observation": [', b"[0,0,0,0],", 5000, "5001 rows"),
        (b'{"note": "\\"[[", "instances": [', b'{"a":[0,0],"b":0},', 5000, "5001 rows"),
    ],
)
def test_too_many_rows_or_values_are_refused_before_parsing(served, start, entry, count, message):
    # The body is left unfinished, so a parser would have another complaint.
    status, answer = served.call(":predict", start + entry * count)
    assert status == 400
    assert message in answer["error"]


def test_only_rows_count_towards_the_limit_on_rows(serving_goal):
    row = {"observation_goal": [0, 0, 0], "observation_room": 0}
    body = json.dumps({"note": "[" * 50 + "," * 5000, "instances": [row] * 4096})
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        assert len(serving_goal.call(":predict", body.encode(encoding))[1]["predictions"]) == 4096


@pytest.mark.parametrize("padding", [0, 2**20])
@pytest.mark.parametrize(
    ("encoding", "window"), [("gzip", 31), ("deflate", 15), ("deflate", -15)], ids=str
)
def test_a_compressed_body_is_read_or_its_damage_is_named(served, encoding, window, padding):
    body = zlib.compress(ONE_ROW + b" " * padding, wbits=window)
    headers = {"Content-Encoding": encoding}
    assert served.call(":predict", body, headers=headers) == served.call(":predict", ONE_ROW)
    for damaged in b"\xff" + body, body[:-4], body[:10] + b"\xff" * 20:
        status, answer = served.call(":predict", damaged, headers=headers)
        assert status == 400
        assert answer["error"].startswith(f"The body is not valid {encoding}")
    assert "Traceback" not in served.stderr()


def test_a_gzip_bomb_is_inflated_only_as_far_as_the_limit(served):
    bomb = gzip.compress(b" " * 2**24) * 256 + b"damage that 4 GiB of spaces come before"
    message = "The body is over the limit of 32 MiB after decompression. Split it."
    assert served.call(":predict", bomb, headers=GZIP) == (400, {"error": message})


def test_small_requests_are_answered_while_large_ones_fill_the_queue(served):
    worker, large = served.worker(), ONE_ROW.ljust(2**25)
    with concurrent.futures.ThreadPoolExecutor(9) as pool:
        worker.suspend()
        try:
            calls = [pool.submit(served.call, ":predict", large) for _ in range(9)]
            assert next(concurrent.futures.as_completed(calls)).result()[0] == 503
            assert {served.call(":predict", ONE_ROW)[0] for _ in range(20)} == {200}
        finally:
            worker.resume()
    assert {call.result()[0] for call in calls} == {200, 503}


def test_answers_that_nobody_reads_count_as_waiting(server_for, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_BYTES", 50 << 20)
    served, body = server_for("wide"), json.dumps({"inputs": [ROW] * 349})
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(served.connect()) for _ in range(3)]
        statuses = []
        for connection in connections:
            connection.request("POST", "/v1/models/m:predict", body)
            statuses.append(stack.enter_context(connection.getresponse()).status)
        assert (statuses[0], statuses[-1]) == (200, 503)
        assert served.call(":predict", ONE_ROW)[0] == 200
    wait_until(lambda: served.call(":predict", body)[0] == 200)


def test_a_worker_that_was_killed_is_replaced(served):
    worker = served.worker()
    worker.kill()
    wait_until(lambda: served.call(":predict", ONE_ROW + b" " * 2**20)[0] == 200)
    assert served.worker().pid != worker.pid


def test_a_masked_policy_with_a_memory_and_a_monitor_is_served_counted_and_logged(tmp_path):
    from prometheus_client.parser import text_string_to_metric_families

    settings = dict(action_mask=True, recurrent="gru", monitor=True, calibration_episodes=10)
    run = tiny_fit("ppo", "simulators:Lockers", **settings)
    log = tmp_path / "requests.jsonl"
    running = InAThread(tmp_path / "versions", find_model(run.logdir), RequestLog(log, 10**6))
    with contextlib.closing(running):
        assert running.call("/health", root="") == (200, {"status": "ok", "version": 1})
        served, local = client.connect(running.url, None, {}), run.policy
        assert served.evaluate(episodes=3) == local.evaluate(episodes=3)
        assert running.call("/metadata")[1]["metadata"]["signature_def"][
            "signature_def"
        ].keys() == {
            SIGNATURE,
            "monitor",
        }
        monitor = served.monitor()
        assert all(monitor.update([1] * 5, 0, [900] * 5) for _ in range(2))
        state = [0] * local._interface.state_size
        dead_end = {
            "instances": [{"observation": [1] * 5, "action_mask": [False] * 5, "state": state}]
        }
        status, answer = running.call(":predict", dead_end)
        assert (status, "allows no action" in answer["error"]) == (400, True)
        for path in ("/metrics", "/monitoring/prometheus/metrics"):
            with running.connect() as connection:
                connection.request("GET", path)
                families = text_string_to_metric_families(connection.getresponse().read().decode())
            counts = {one.name: one.value for family in families for one in family.samples}
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert [entry["signature"] for entry in entries] == [SIGNATURE] * 3 + ["monitor"] * 5
    assert entries[-1]["outputs"]["alarm"] == [True]
    expected = dict(
        requests_total=9,
        errors_total=1,
        alarms_total=1,
        model_version=1,
        request_seconds_count=9,
        batch_rows_sum=20,
        surprise_count=11,
    )
    assert {name: counts[f"tfrl_{name}"] for name in expected} == expected


def test_the_request_log_is_bounded_and_replaces_no_other_file(tmp_path):
    log = RequestLog(tmp_path / "log", most_bytes=2_000)
    for number in range(200):
        log.add(1, protocol.Request({"x": np.full(1, number)}, 1, True), {})
    assert sum(path.stat().st_size for path in tmp_path.glob("log*")) <= 2_000
    assert json.loads((tmp_path / "log").read_text().splitlines()[-1])["inputs"] == {"x": [199]}
    (tmp_path / "log.1").write_text("mine")
    with pytest.raises(tfrl.UsageError, match="is not a request log"):
        RequestLog(tmp_path / "log", 2_000)


def test_sigterm_does_not_wait_for_a_stalled_upload_and_leaves_no_process(served):
    try:
        with served.connect() as stalled:
            stalled.request("POST", "/v1/models/m:predict", b"{", {"Content-Length": "99"})
            assert served.call(":predict", ONE_ROW + b" " * 2**20)[0] == 200
            children = psutil.Process(served.process.pid).children()
            served.process.terminate()
            assert served.process.wait(30) == 143  # An upload has 60 s.
    finally:
        served.process.kill()
    wait_until(lambda: not any(map(is_alive, children)))
    assert json.loads((served.folder / "log").read_text().splitlines()[-1])["rows"] == 1
    assert "Traceback" not in served.stderr()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.long
def test_lists_of_any_length_are_served(tmp_path):
    env, settings = Largest(), dict(pick_from="observation", output_initializer="he")
    tfrl.Agent("ppo", env.observation_space, env.action_space, **settings).export("model")
    with contextlib.closing(InAThread(tmp_path, "model")) as served:
        remote, local = client.connect(served.url, None, {}), tfrl.load("model")
        lists = [np.linspace(0, 1, count)[:, None] for count in (1, 300, 7)]
        assert_allclose(*(x.predict(lists)["probabilities"] for x in (remote, local)), atol=1e-6)
        assert remote.act(lists[1]) == local.act(lists[1])
        beyond = {"instances": [{"observation": [[1]], "observation_count": 2}]}
        assert served.call(":predict", beyond)[0] == 400
