"""One run of Rejax's PPO for benchmark.py, as peers.py is for the other peers."""

import json
import sys
import time
from typing import Any

import jax
import rejax
from rejax.evaluate import evaluate


def start(job: dict[str, Any]) -> tuple[Any, Any]:
    settings = job["settings"]
    ppo = rejax.PPO.create(
        env=job["env"],
        num_envs=job["num_envs"],
        num_steps=settings["n_steps"],
        num_epochs=settings["n_epochs"],
        num_minibatches=job["num_envs"] * settings["n_steps"] // settings["batch_size"],
        learning_rate=settings["learning_rate"],
        ent_coef=0.0,
        max_grad_norm=0.5,
        agent_kwargs=dict(
            activation="tanh", hidden_layer_sizes=settings["policy_kwargs"]["net_arch"]
        ),
    )
    state = jax.jit(ppo.init_state)(jax.random.PRNGKey(job["seed"]))
    # A weakly typed counter would have the second call compiled anew.
    return ppo, jax.tree.map(lambda x: x.astype(x.dtype) if x.weak_type else x, state)


def steady(job: dict[str, Any]) -> dict[str, float]:
    ppo, state = start(job)
    iterate, marks = jax.jit(ppo.train_iteration, donate_argnums=0), []
    while not marks or marks[-1][0] - marks[0][0] < job["seconds"]:
        state = iterate(state)
        if (step := int(state.global_step)) >= job["timed_from"]:
            marks.append((time.time(), step))
    (began, first), (ended, last) = marks[0], marks[-1]
    return {"steps_per_second": (last - first) / (ended - began), "ready_at": began}


def solve(job: dict[str, Any]) -> dict[str, Any]:
    """Trains until 10 episodes of the most likely actions reach the goal, or the steps run out."""
    ppo, state = start(job)

    @jax.jit
    def score(weights: Any) -> Any:
        def act(observation: Any, key: Any) -> Any:
            return ppo.actor.apply(weights, observation[None], method="_action_dist").mode()[0]

        key = jax.random.PRNGKey(job["seed"] + 1_000)
        return evaluate(act, key, ppo.env, ppo.env_params, 10)[1].mean()

    iterate, step, is_solved = jax.jit(ppo.train_iteration, donate_argnums=0), 0, False
    while step < job["steps"] and not is_solved:
        state = iterate(state)
        if (step := int(state.global_step)) % job["eval_every_steps"] == 0:
            is_solved = bool(score(state.actor_ts.params) >= job["goal"])
    return {"is_solved": is_solved, "steps": step}


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    print(json.dumps({"steady": steady, "solve": solve}[request["task"]](request)))
