"""Whole runs on the GPU. With none, test_cuda_stand_in.py runs them."""

import pytest
import torch
from helpers import AGENTS, fixed_schedules, relative_error, rows_of, weights_of

import worldmodel

pytestmark = [
    pytest.mark.usefixtures("no_media"),
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]
RUN = ("preset=debug", "env=gym:Pendulum-v1", "env.time_limit=20", "device=auto", "steps=300")


def progress(folder):
    start, end = weights_of(folder / "checkpoints/0"), weights_of(folder)
    learned = [name for name in start if name.endswith(("weight", "bias"))]
    return torch.cat([(end[name] - start[name]).flatten() for name in learned])


@pytest.mark.parametrize("agent", AGENTS)
def test_graphs_and_resuming_give_what_one_eager_run_gives(tmp_path, agent):
    words = [*RUN, f"agent={agent}", "precision=fp32", "eval.every=1000"]
    words += fixed_schedules(agent)  # a rate that was frozen into a graph would show
    worldmodel.train(*words, cuda_graphs=False, logdir=tmp_path / "eager")
    for steps in (200, 300):
        worldmodel.train(*words, steps=steps, logdir=tmp_path / "graphs")
    assert relative_error(progress(tmp_path / "graphs"), progress(tmp_path / "eager")) < 1e-3


@pytest.mark.parametrize("agent", AGENTS)
def test_pixels_in_the_default_precision_then_on_the_cpu(tmp_path, agent):
    words = [*RUN, f"agent={agent}", "env=gridworld:random", "env.obs=pixels", "env.image_size=16"]
    worldmodel.train(*words, logdir=tmp_path)
    worldmodel.train(*words, steps=360, device="cpu", logdir=tmp_path)
    before, after = [row["updates"] for row in rows_of(tmp_path) if "updates" in row][-2:]
    assert after > before > 5


def test_two_a3c_workers(tmp_path):
    worldmodel.train(
        *RUN, "agent=a3c", "agent.workers=2", "eval.every=1e6", steps=2000, logdir=tmp_path
    )
    assert progress(tmp_path).any()
