"""The CUDA path. Skipped where there is no GPU."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import (
    BOTH,
    DISCRETE,
    feed,
    gradients,
    make_agent,
    make_episode,
    mixed_batch,
    relative_error,
    shake,
)

import worldmodel
from worldmodel.data import storage
from worldmodel.data.replay import Replay
from worldmodel.data.steps import select
from worldmodel.training.backend import Backend
from worldmodel.training.graphs import WARM_UP_CALLS, Graphed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize("spaces", [BOTH, DISCRETE], ids=["both", "discrete"])
def test_graphs_learn_what_eager_code_learns(spaces):
    weights = []
    for graphs in (False, True):
        agent = make_agent(
            "agent.model.overshooting=2", spaces=spaces, backend=Backend(CUDA, cuda_graphs=graphs)
        )
        start = torch.nn.utils.parameters_to_vector(agent.components.parameters()).detach()
        feed(agent, make_episode(300, spaces))
        while agent.update() is not None:
            pass
        weights.append(
            (torch.nn.utils.parameters_to_vector(agent.components.parameters()) - start).detach()
        )
    assert len(agent._update_model.graphs) == len(agent._update_sac.graphs) == 1
    assert agent.updates > 2 * WARM_UP_CALLS
    assert relative_error(weights[1], weights[0]) < 1e-3


def test_the_tuned_path_agrees_with_plain_fp32(capsys):
    found = []
    for backend in (Backend(CUDA), Backend(CUDA, bf16=True, compiles=True)):
        agent = make_agent("agent.sac_updates=1", spaces=BOTH, backend=backend)
        shake(agent.components)
        agent.learn(mixed_batch(BOTH, CUDA))
        found.append(gradients(agent))
    assert "failed" not in capsys.readouterr().err
    for name, reference in found[0].items():
        assert relative_error(found[1][name], reference) < 0.05, name


def test_an_update_never_waits_for_the_host():
    agent = make_agent(spaces=BOTH, backend=Backend(CUDA, bf16=True))
    feed(agent, make_episode(200, BOTH))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert agent.update() is not None
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_each_replay_draws_fresh_noise_and_sees_new_steps():
    replay = Replay(DISCRETE, [100], storage.Storage(CUDA))
    old, new = make_episode(9, DISCRETE), make_episode(9, DISCRETE)
    new["reward"][:] = 7
    replay.append(0, old)
    sample = Graphed(replay.sample, CUDA)
    batches = [sample(64, 2)["reward"] for _ in range(WARM_UP_CALLS + 3)]
    assert sample.graphs
    assert not torch.equal(batches[-1], batches[-2])
    replay.append(0, new)
    assert (sample(64, 2)["reward"] == 7).any()


def test_graphed_acting_matches_eager_acting():
    episode, actions = make_episode(12, BOTH), []
    for graphs in (False, True):
        agent = make_agent(spaces=BOTH, backend=Backend(CUDA, cuda_graphs=graphs))
        shake(agent.components)
        state, taken = agent.initial_state(1), []
        for time in range(12):
            action, state = agent.act(select(episode, slice(time, time + 1)), state, explore=False)
            taken.append(action)
        actions.append(taken)
    np.testing.assert_allclose(actions[1], actions[0], atol=1e-5)


def test_a_failed_capture_says_so_and_runs_eagerly(capsys):
    earlier = Graphed(torch.rand_like, CUDA)
    draws = [earlier(torch.ones(2)) for _ in range(WARM_UP_CALLS + 2)]
    function = Graphed(lambda x: x * (torch.rand_like(x) + 1).floor().sum().item(), CUDA)
    for _ in range(WARM_UP_CALLS + 3):
        assert function(torch.ones(2)).tolist() == [2, 2]
    assert capsys.readouterr().err.count("capture failed") == 1
    draws += [earlier(torch.ones(2)) for _ in range(WARM_UP_CALLS + 2)]
    assert earlier.graphs
    assert len(torch.cat(draws).unique()) == 2 * len(draws)


def test_replay_that_does_not_fit_stays_on_the_host(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    agent = make_agent(spaces=BOTH, backend=Backend(CUDA, cuda_graphs=True))
    feed(agent, make_episode(200, BOTH))
    losses = [float(metrics["model/image"]) for metrics in iter(agent.update, None)]
    assert agent.replay.device.type == "cpu"
    assert len(set(losses)) == len(losses) > WARM_UP_CALLS + 1


@pytest.mark.parametrize(("trains_on", "loads_on"), [("auto", "cpu"), ("cpu", "cuda")])
def test_checkpoints_move_between_devices(tmp_path, trains_on, loads_on):
    result = worldmodel.train(
        "preset=debug", "env=gym:Pendulum-v1", device=trains_on, logdir=tmp_path
    )
    moved = worldmodel.evaluate(tmp_path, device=loads_on)
    assert moved.returns == pytest.approx(result.evaluation.returns, rel=1e-3)


def test_evaluating_leaves_training_unchanged(tmp_path):
    weights = []
    for every in (100, 1000):
        folder = tmp_path / str(every)
        worldmodel.train("preset=debug", f"eval.every={every}", logdir=folder)
        weights.append(worldmodel.load(folder).agent.components.state_dict())
    torch.testing.assert_close(*weights)


def test_pixels_are_drawn_on_the_gpu_in_workers(tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "worldmodel", *words]
        return subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ)

    assert "egl on NVIDIA" in run("doctor").stdout
    words = ["preset=debug", "env.obs=pixels", "env.count=3", "env.workers=2", f"logdir={tmp_path}"]
    log = run("train", *words).stderr
    assert "bf16" in log
    assert "CUDA graphs" in log
    assert "failed" not in log
