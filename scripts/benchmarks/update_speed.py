"""Time an agent's update, eager and tuned, on replay from the task that the settings name.

python scripts/benchmarks/update_speed.py env=dmc:walker-walk env.obs=pixels
"""

import sys
from contextlib import closing
from dataclasses import replace
from statistics import median
from time import perf_counter

import numpy as np
import torch

from worldmodel.config.layers import check, resolve
from worldmodel.config.parsing import parse
from worldmodel.envs.batch import EnvBatch
from worldmodel.training.agent import Agent, Context, agent_class_and_settings
from worldmodel.training.backend import choose_preset, make_backend

DECISIONS = 300
WARM_UP_UPDATES = 6
ROUNDS, UPDATES_PER_ROUND = 5, 10


def fill_replay(agent: Agent, envs: EnvBatch) -> None:
    rng = np.random.default_rng(0)
    step, _ = envs.start()
    agent.env_step = 10**9  # so far along that an update is always due
    for _ in range(DECISIONS):
        agent.observe(step)
        step, _ = envs.step(envs.spaces.random_actions(envs.count, rng))


def seconds_for(updates: int, agent: Agent) -> float:
    start = perf_counter()
    for _ in range(updates):
        agent.update()
    agent.context.backend.synchronize()
    return perf_counter() - start


def main() -> None:
    user = parse(["compile=true", *sys.argv[1:]])
    chosen = check(user)
    tuned = make_backend(chosen)
    preset = choose_preset(chosen)
    eager = replace(tuned, compiles=False, cuda_graphs=False)
    backends = [replace(eager, bf16=False), eager, replace(tuned, compiles=False), tuned]
    for backend in {str(backend): backend for backend in backends}.values():
        with closing(EnvBatch(resolve(user, preset).env, seed=0)) as envs:
            config = resolve(
                user, preset, "image" in envs.spaces.observations, envs.spaces.discrete
            )
            agent_class, settings = agent_class_and_settings(config)
            torch.manual_seed(0)
            agent = agent_class(settings, Context(envs.spaces, backend, envs.count, config.steps))
            fill_replay(agent, envs)
        start_up = seconds_for(WARM_UP_UPDATES, agent)
        rounds = [seconds_for(UPDATES_PER_ROUND, agent) for _ in range(ROUNDS)]
        milliseconds = 1000 * median(rounds) / UPDATES_PER_ROUND
        millions = sum(parameter.numel() for parameter in agent.components.parameters()) / 1e6
        print(
            f"{backend}: {milliseconds:.1f} ms an update, {start_up:.0f} s to warm up, "
            f"{millions:.1f}M parameters",
            flush=True,
        )


if __name__ == "__main__":
    main()
