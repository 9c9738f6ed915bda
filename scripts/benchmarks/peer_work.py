"""The work that Stable-Baselines3 and SBX are timed on. They have one interface."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import gymnasium
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

SECONDS = 8
STEPS, EVAL_EVERY = 100_000, 5000
SAC_WORK = {"env": "Pendulum-v1", "policy_kwargs": {"net_arch": [256, 256]}, "batch_size": 256}
DQN_WORK = {"env": "CartPole-v1", "batch_size": 200, "target_update_interval": 500}


def control_task(name: str, repeat: int, seed: int) -> gymnasium.Env:
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    env = DmControlCompatibilityV0(suite.load(*name.split("-"), task_kwargs={"random": seed}))
    return gymnasium.wrappers.FlattenObservation(gymnasium.wrappers.RepeatAction(env, repeat))


def steps_a_second(model: Any, chunk: int) -> float:
    model.learn(2 * chunk)
    start, before = perf_counter(), model.num_timesteps
    while perf_counter() - start < SECONDS:
        model.learn(chunk, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (perf_counter() - start)


def learn(make_model: Callable[..., Any], name: str, repeat: int, seed: int) -> None:
    """Prints evaluations as `worldmodel train` does."""
    task = partial(control_task, name, repeat, seed)
    model, judges = make_model(env=task(), seed=seed), make_vec_env(task, 10, seed=seed)
    for step in range(EVAL_EVERY, STEPS + 1, EVAL_EVERY):
        model.learn(step // repeat - model.num_timesteps, reset_num_timesteps=False)
        print(f"Evaluation at step {step}: return {evaluate_policy(model, judges)[0]}", flush=True)
