"""The CUDA path. With no GPU, test_cuda_stand_in.py runs it."""

import os
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from helpers import (
    AGENTS,
    BOTH,
    DISCRETE,
    PLUGGED_IN,
    STATE,
    feed,
    gradients,
    make_agent,
    make_episode,
    mixed_batch,
    relative_error,
    rows_of,
    shake,
    weights_of,
)

import worldmodel
from worldmodel.backend import Backend
from worldmodel.backend.cuda_graphs import WARM_UP_CALLS, Graphed, GraphStream
from worldmodel.backend.devices import is_fast_at_bf16
from worldmodel.data import storage
from worldmodel.data.replay import Replay
from worldmodel.data.steps import select
from worldmodel.runs.folder import RunFolder
from worldmodel.settings.parsing import parse
from worldmodel.system import gl
from worldmodel.system.signals import Stop
from worldmodel.training.loop import Loop
from worldmodel.training.setup import set_up

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = torch.device("cuda", 0)
IS_STAND_IN = hasattr(torch.cuda, "is_stand_in")
IS_HARDWARE = torch.cuda.is_available() and not IS_STAND_IN
needs_hardware = pytest.mark.skipif(IS_STAND_IN, reason="needs a GPU, not the stand-in")


def graphed(function):
    backend = Backend(CUDA)
    return Graphed(function, GraphStream(CUDA), backend.guards, backend.fall_back)


def test_graphs_follow_a_first_termination_that_comes_after_their_capture():
    weights = []
    for graphs in (False, True):
        agent = make_agent(backend=Backend(CUDA, cuda_graphs=graphs))
        shake(agent.components)
        start = torch.nn.utils.parameters_to_vector(agent.sac.critic.parameters()).detach()
        for terminal in (False, True):
            feed(agent, make_episode(3, terminal=terminal))
            for _ in range(WARM_UP_CALLS + 3):
                agent.learn(mixed_batch(STATE, CUDA))
        weights.append(torch.nn.utils.parameters_to_vector(agent.sac.critic.parameters()) - start)
    assert relative_error(weights[1].detach(), weights[0].detach()) < 1e-3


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
    assert len(agent.context.backend._graph_stream.graphs) == 3  # sampling, the model and SAC
    assert agent.updates > 2 * WARM_UP_CALLS
    assert relative_error(weights[1], weights[0]) < 1e-3


@needs_hardware
def test_the_tuned_path_agrees_with_plain_fp32():
    found, bf16 = [], is_fast_at_bf16(CUDA)
    for backend in (Backend(CUDA), Backend(CUDA, bf16=bf16, compiles=True)):
        agent = make_agent("agent.sac_updates=1", spaces=BOTH, backend=backend)
        shake(agent.components)
        agent.learn(mixed_batch(BOTH, CUDA))
        found.append(gradients(agent))
    for name, reference in found[0].items():
        assert relative_error(found[1][name], reference) < 0.05, name


def test_an_update_never_waits_for_the_host():
    agent = make_agent(spaces=BOTH, backend=Backend(CUDA, bf16=is_fast_at_bf16(CUDA)))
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
    sample = graphed(replay.sample)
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


def test_code_that_waits_for_the_gpu_says_so_and_runs_eagerly(fallbacks):
    function = graphed(lambda x: x * (torch.rand_like(x) + 1).floor().sum().item())
    for _ in range(WARM_UP_CALLS + 3):
        assert function(torch.ones(2)).tolist() == [2, 2]
    assert "waits for the GPU" in fallbacks.pop()
    assert not function.graphs


@pytest.mark.skipif(IS_HARDWARE, reason="needs the stand-in: it would spoil a GPU")
def test_a_failed_capture_names_its_cause():
    function = graphed(lambda x: torch.cuda.synchronize())
    with pytest.raises(worldmodel.RunError, match=r"not permitted.*cuda_graphs=false"):
        for _ in range(WARM_UP_CALLS + 1):
            function(torch.ones(2))


def test_results_outlast_the_next_replay():
    function = graphed(lambda x, y: {"sum": x + y, "flag": x > 5})
    one = torch.ones(3, device=CUDA)
    results = [function(torch.full((3,), float(n)), one) for n in range(8)]
    assert [result["sum"][0].item() for result in results] == list(range(1, 9))
    assert [result["flag"][0].item() for result in results] == [False] * 6 + [True] * 2


def test_agents_that_come_and_go_never_share_a_stream():
    kept = GraphStream(CUDA)
    assert all(GraphStream(CUDA).stream != kept.stream for _ in range(70))


@pytest.mark.skipif(IS_HARDWARE, reason="only the stand-in counts")
@pytest.mark.parametrize("name", AGENTS)
def test_a_decision_is_one_graph_one_copy_each_way_and_one_sync(name):
    from cuda_stand_in.device import counts

    agent = make_agent(f"agent={name}", spaces=BOTH, backend=Backend(CUDA, cuda_graphs=True))
    agent.env_step, state = 1000, agent.initial_state(1)
    for _ in range(WARM_UP_CALLS + 2):
        counts.clear()
        _, state = agent.act(select(make_episode(1, BOTH), slice(1)), state, explore=True)
    del counts["operations in graphs"]
    assert +counts == {"replays": 1, "uploads": 1, "downloads": 1, "syncs": 1}


@pytest.mark.skipif(IS_HARDWARE, reason="only the stand-in counts")
def test_a_run_waits_once_for_each_decision_and_once_for_each_update(tmp_path):
    from cuda_stand_in.device import counts

    with ExitStack() as cleanup:
        words = parse(["preset=debug", "env=gym:Pendulum-v1"])
        setup = set_up(words, RunFolder(tmp_path), None, cleanup)
        loop = Loop(setup.agent, setup.envs, Stop())
        loop.start()
        for _ in range(3):  # by the last, every graph has been captured
            counts.clear()
            for _ in range(200):
                loop.advance()
    assert counts["syncs"] == 200 + 10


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


@pytest.mark.parametrize("name", ["Annealed", "Counting"])
def test_a_python_value_is_never_frozen_into_a_graph(tmp_path, fallbacks, name, no_media):
    words = ["preset=debug", f"agent=toy_agents:{name}", "env=gym:CartPole-v1", "precision=fp32"]
    for graphs in (False, True):
        worldmodel.train(*words, cuda_graphs=graphs, logdir=tmp_path / str(graphs))
    assert "which changes" in fallbacks.pop()
    torch.testing.assert_close(
        *(weights_of(tmp_path / name) for name in ("False", "True")), atol=1e-4, rtol=1e-3
    )


def test_plugged_in_modules_learn_in_a_graph_as_they_do_eagerly(tmp_path, no_media):
    for graphs in (False, True):
        worldmodel.train(
            *PLUGGED_IN, precision="fp32", cuda_graphs=graphs, logdir=tmp_path / str(graphs)
        )
    torch.testing.assert_close(
        *(weights_of(tmp_path / name) for name in ("False", "True")), atol=2e-3, rtol=1e-2
    )


def test_a_gpu_changes_no_learning_setting(tmp_path):
    settings = []
    for device in ("cpu", "cuda"):
        with ExitStack() as cleanup:
            words = parse(["env=gym:Pendulum-v1", "steps=100", f"device={device}"])
            config = set_up(words, RunFolder(tmp_path), None, cleanup).config
        settings.append(config.model_dump(exclude={"device", "threads"}))
    assert settings[0] == settings[1]


def test_evaluating_leaves_training_unchanged(tmp_path):
    weights = []
    for every in (100, 1000):
        folder = tmp_path / str(every)
        worldmodel.train("preset=debug", f"eval.every={every}", logdir=folder)
        weights.append(worldmodel.load(folder).agent.components.state_dict())
    torch.testing.assert_close(*weights)


@needs_hardware
def test_pixels_are_drawn_in_workers(tmp_path, needs_gl):
    def run(*words):
        command = [sys.executable, "-m", "worldmodel", *words]
        return subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ)

    words = ["preset=debug", "env.obs=pixels", "env.count=3", "env.workers=2", f"logdir={tmp_path}"]
    log = run("train", *words).stderr
    assert f"Drawing with {gl.renderer()}" in log
    assert "CUDA graphs" in log
    assert [row["fallbacks"] for row in rows_of(tmp_path) if "updates" in row][-1] == 0
