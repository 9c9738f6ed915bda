"""Small agents and made-up data that many tests share."""

import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from worldmodel.backend import Backend
from worldmodel.data.steps import Spaces, concatenate, stack
from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.runs.metrics import read_metrics
from worldmodel.settings.layers import resolve
from worldmodel.settings.parsing import parse
from worldmodel.training.agent import Context, build_agent

STATE = Spaces({"state": (3,)}, 2, discrete=False)
DISCRETE = Spaces({"state": (3,)}, 3, discrete=True)
BOTH = Spaces({"image": (32, 32, 3), "state": (3,)}, 2, discrete=False)
CPU, META = torch.device("cpu"), torch.device("meta")
AGENTS = ["planet_sac", "planet_cem", "sac", "dqn", "reinforce", "a3c"]
PIXELS = [
    "preset=debug",
    "env=gridworld:random",
    "env.obs=pixels",
    "env.image_size=16",
    "steps=240",
]
PLUGGED_IN = [
    *PIXELS,
    "agent.model.losses=[toy_modules:ActionLoss]",
    "agent.model.weights.action=3",
]
PLUGGED_IN += [
    f"agent.model.{part.lower()}.type=toy_modules:{part}" for part in ("Encoder", "Decoder")
]


def make_agent(*words, spaces=STATE, backend=None, preset="debug", steps=1000):
    config = resolve({"preset": preset} | parse(words), "image" in spaces.observations)
    return build_agent(config, Context(spaces, backend or Backend(CPU), steps=steps))


def make_episode(length, spaces=STATE, terminal=False, past=0, seed=0):
    """`length` transitions of noise, then `past` steps after the termination."""
    rng = np.random.default_rng(seed)
    count = 1 + length + past
    episode = stack([spaces.blank_step()] * count)
    for key, shape in spaces.observations.items():
        values = (
            rng.integers(256, size=(count, *shape))
            if key == "image"
            else rng.normal(size=(count, *shape))
        )
        episode[key][:] = values
    episode["action"][1:] = spaces.random_actions(count - 1, rng)
    episode["reward"][1:] = rng.uniform(0.1, 1, count - 1)
    episode["is_first"][0] = episode["is_last"][-1] = True
    episode["is_terminal"][length] = terminal
    episode["is_past_terminal"][length + 1 :] = True
    return episode


def join(*episodes):
    return concatenate(episodes)


def as_batch(*sequences, device=CPU):
    """Sequences of one length as tensors (time, batch, ...)."""
    return {
        key: torch.as_tensor(np.stack([sequence[key] for sequence in sequences], 1), device=device)
        for key in sequences[0]
    }


def mixed_batch(spaces, device=CPU):
    """Six steps each of: one episode; a termination and restart; a time-out and restart."""
    return as_batch(
        make_episode(5, spaces, seed=1),
        join(
            make_episode(2, spaces, terminal=True, past=1, seed=2), make_episode(1, spaces, seed=3)
        ),
        join(make_episode(2, spaces, seed=4), make_episode(2, spaces, seed=5)),
        device=device,
    )


def feed(agent, steps):
    """Show an agent a stream of steps, as the loop would."""
    for index in range(len(steps["reward"])):
        agent.env_step = index
        agent.observe({key: value[index : index + 1] for key, value in steps.items()})


def shake(module, scale=0.1):
    """Move every weight, as some heads start at zero and would hide a fault."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += scale * torch.randn(parameter.shape, generator=generator).to(
                parameter.device
            )


def gradients(agent):
    """Each optimiser's running mean of its gradients, as one vector."""
    return {
        name: torch.cat([mean.flatten() for mean in optimiser.means]).cpu()
        for name, optimiser in agent.optimisers.items()
    }


def relative_error(value, reference):
    return float((value - reference).norm() / reference.norm())


class NoHostTensors(TorchDispatchMode):
    """`meta` lets CPU scalars and indices through, which a CUDA graph would freeze."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        tensors = [x for x in tree_leaves([arguments, keywords, result]) if torch.is_tensor(x)]
        assert all(tensor.is_meta for tensor in tensors), function
        return result


def rows_of(folder):
    return read_metrics(Path(folder) / "metrics.jsonl")


def timeless_rows(folder):
    return [{k: v for k, v in row.items() if not k.startswith("time")} for row in rows_of(folder)]


def weights_of(path):
    return load_checkpoint(Path(path)).weights


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start_training(*words, **options):
    """The command line, in a process and a process group of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "worldmodel", "train", *map(str, words)],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def fixed_schedules(agent):
    """Settings under which a run that is extended equals one that was that long at first."""
    model, sac = ["adam.decay_steps", "exploration.steps"], ["sac.decay_steps", "sac.ramp_steps"]
    keys = {"dqn": ["adam.decay_steps", "epsilon.steps"], "sac": sac}
    keys |= {"planet_sac": [*model, *sac]}
    keys |= dict.fromkeys(["a3c", "reinforce"], ("adam.decay_steps",))
    return [f"agent.{key}=300" for key in keys.get(agent, model)]


def collect_with_minari(env, name):
    """By Minari's own collector. Returns the first episode's observations and actions."""
    minari = pytest.importorskip("minari")
    with warnings.catch_warnings(action="ignore"):
        env, played = minari.DataCollector(env), []
        env.action_space.seed(0)
        for seed in range(3):
            observations, actions, ended = [env.reset(seed=seed)[0]], [], []
            while not any(ended):
                actions.append(env.action_space.sample())
                observation, _, *ended, _ = env.step(actions[-1])
                observations.append(observation)
            played.append((observations, actions))
        env.create_dataset(name)
    return played[0]
