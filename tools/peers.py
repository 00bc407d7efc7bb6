"""One run of Stable-Baselines3 or SBX for benchmark.py or budgets.py, in the peers' environment.

Takes a JSON job as its argument and prints a JSON result. The peers write no logs.
"""

import importlib
import json
import math
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
from common import mean_return
from stable_baselines3.common import env_util, evaluation, noise, vec_env


def make_envs(env: str, count: int, seed: int) -> Any:
    if "NoFrameskip" not in env:
        return env_util.make_vec_env(env, count, seed)
    importlib.import_module("ale_py")
    return vec_env.VecFrameStack(env_util.make_atari_env(env, count, seed), 4)


def make_model(job: dict[str, Any]) -> Any:
    settings = dict(job["settings"])
    envs = make_envs(job["env"], job["num_envs"], job["seed"])
    if job["library"] == "stable_baselines3":
        importlib.import_module("torch").set_num_threads(job["threads"])
    elif "policy_kwargs" in settings and job["agent"] in ("ddpg", "sac"):
        settings["qf_learning_rate"] = settings["learning_rate"]
    if sigma := settings.pop("noise_sigma", None):
        zeros = np.zeros(envs.action_space.shape)
        settings["action_noise"] = noise.NormalActionNoise(zeros, zeros + sigma)
    agent = getattr(importlib.import_module(job["library"]), job["agent"].upper())
    policy = "CnnPolicy" if len(envs.observation_space.shape) == 3 else "MlpPolicy"
    return agent(policy, envs, seed=job["seed"], **settings)


def steady(job: dict[str, Any]) -> dict[str, float]:
    """Steps a second for `seconds`, from step `timed_from` on, over whole rollouts."""
    model = make_model(job)
    rollout = job["settings"].get("n_steps", 1) * job["num_envs"]
    marks: list[tuple[float, int]] = []

    def watch(*_: Any) -> bool:
        if model.num_timesteps >= job["timed_from"] and model.num_timesteps % rollout == 0:
            marks.append((time.time(), model.num_timesteps))
        return not marks or marks[-1][0] - marks[0][0] < job["seconds"]

    model.learn(10**7, watch)
    (began, first), (ended, last) = marks[0], marks[-1]
    return {"steps_per_second": (last - first) / (ended - began), "ready_at": began}


def solve(job: dict[str, Any]) -> dict[str, Any]:
    """Trains until a frozen evaluation of 10 episodes reaches the goal, or the steps run out."""
    model = make_model(job)
    envs = make_envs(job["env"], 10, job["seed"] + 1_000)
    score = -math.inf

    def watch(*_: Any) -> bool:
        nonlocal score
        step = model.num_timesteps
        if step > model.learning_starts and step % job["eval_every_steps"] == 0:
            score = evaluation.evaluate_policy(model, envs, 10)[0]
        return bool(score < job["goal"])

    model.learn(job["steps"], watch)
    return {"is_solved": bool(score >= job["goal"]), "steps": model.num_timesteps}


def act(job: dict[str, Any]) -> dict[str, float]:
    model = make_model(job)
    observation, times = model.observation_space.sample(), []
    for _ in range(2_000):
        began = time.perf_counter()
        model.predict(observation, deterministic=True)
        times.append(time.perf_counter() - began)
    return {"seconds": float(np.median(times))}


def timed(job: dict[str, Any]) -> dict[str, float]:
    """Trains on a task of optima.py for `seconds` with the defaults, and scores the last policy."""
    library, end = importlib.import_module("stable_baselines3"), time.time() + job["seconds"]
    task, is_ppo = getattr(importlib.import_module("optima"), job["env"]), job["agent"] == "ppo"

    def make() -> gym.Env:
        """Its docs ask for amounts from -1 to 1."""
        is_box = isinstance((env := task()).action_space, gym.spaces.Box)
        return gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1)) if is_box else env

    envs = vec_env.VecNormalize(env_util.make_vec_env(make, 8 if is_ppo else 1, job["seed"]))
    importlib.import_module("torch").set_num_threads(1)  # Two are slower on so small a network.
    settings = {"n_steps": 256} if is_ppo else {}
    model = getattr(library, job["agent"].upper())("MlpPolicy", envs, seed=job["seed"], **settings)

    def watch(*_: Any) -> bool:
        if job["agent"] == "dqn":  # Its exploration fades over the first tenth of the run.
            left = max(0.0, 1 - 10 * (1 - (end - time.time()) / job["seconds"]))
            model.exploration_schedule = lambda _: 0.05 + 0.95 * left
        return bool(time.time() < end)

    def choose(observations: list[np.ndarray]) -> Any:
        return model.predict(envs.normalize_obs(np.array(observations)), deterministic=True)[0]

    model.learn(10**9, watch)
    return {"return": mean_return(make, choose, job["episodes"]), "steps": model.num_timesteps}


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    tasks = {"steady": steady, "solve": solve, "act": act, "timed": timed}
    print(json.dumps(tasks[request["task"]](request)))
