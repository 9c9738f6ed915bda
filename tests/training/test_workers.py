"""A3C's processes."""

import copy
import os
import signal
import tempfile
from contextlib import contextmanager

import psutil
import pytest
import torch
from helpers import DISCRETE, feed, make_agent, make_episode, rows_of, start_training, wait_until
from torch.nn.utils import parameters_to_vector

import worldmodel
from worldmodel import RunError, UserError
from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.training.shared_memory import SharedMemory, SharedOptimiser

A3C = ("agent=a3c", "preset=debug", "agent.workers=2", "device=cpu")


def pair(file, *words):
    agents = [make_agent("agent=a3c", "agent.rollout=5", *words, spaces=DISCRETE) for _ in range(2)]
    for worker, agent in enumerate(agents):
        memory = SharedMemory(file.fileno(), worker)
        agent.optimisers["policy"] = SharedOptimiser(agent.optimisers["policy"], agent, memory)
    return agents


def test_workers_share_parameters_and_adams_state_and_pull_after_their_own_update():
    with tempfile.TemporaryFile() as file:
        agents = pair(file)
    start = parameters_to_vector(agents[0].components.parameters())
    for updates, agent in enumerate(agents, 1):
        assert torch.equal(parameters_to_vector(agent.components.parameters()), start)
        feed(agent, make_episode(5, DISCRETE, seed=updates))
        agent.update()
        first, second = (each.optimisers["policy"] for each in agents)
        assert first.steps == second.steps == updates
        assert parameters_to_vector(first.means).any()
        torch.testing.assert_close([first.means, first.squares], [second.means, second.squares])
        own = parameters_to_vector(agent.components.parameters())
        assert torch.equal(own, parameters_to_vector(first.weights))
        assert not torch.equal(own, start)
    torch.testing.assert_close(*(agent.encoder.state_dict() for agent in agents))


@pytest.mark.parametrize("lock", [False, True])
def test_the_lock_is_optional_and_covers_the_step_alone(monkeypatch, lock):
    events = []

    @contextmanager
    def spy(_):
        events.append("lock")
        yield
        events.append("unlock")

    monkeypatch.setattr(SharedMemory, "lock", spy)
    with tempfile.TemporaryFile() as file:
        agent, _ = pair(file, f"agent.lock={lock}")
    agent.actor.network[0].weight.register_hook(lambda _: events.append("backward"))
    feed(agent, make_episode(5, DISCRETE))
    agent.update()
    assert events == ["backward", *["lock", "unlock"] * lock]


def test_two_workers_count_steps_together_and_can_be_resumed(tmp_path, no_media):
    words = [*A3C, "env=gym:toy_envs:Counter-v0", "agent.lock=true", "eval.every=1e6"]
    before = psutil.Process().children()  # an earlier test's compiler may have left a helper
    for steps in (4000, 8000):
        assert steps <= worldmodel.train(*words, steps=steps, logdir=tmp_path).env_step < steps + 3
    state = load_checkpoint(tmp_path, training=True).training["loop"]
    assert state["optimisers"]["policy"]["steps"] == pytest.approx(8000 * 1.1 / 20, abs=4)
    assert state["envs"]["episodes"][0] < 700  # the rest were the other worker's
    assert 795 < sum("train/return" in row for row in rows_of(tmp_path)) <= 800
    assert set(psutil.Process().children()) <= set(before)


def troubled(tmp_path, trouble):
    kwargs = f"env.kwargs={{first: '{tmp_path / 'first'}', trouble: {trouble}}}"
    return [*A3C, "env=gym:toy_envs:Troubled-v0", kwargs, f"logdir={tmp_path / 'run'}"]


def test_a_workers_error_reaches_the_user(tmp_path):
    with pytest.raises(UserError, match="ZeroDivisionError: no licence left"):
        worldmodel.train(*troubled(tmp_path, "raise"))
    assert not (tmp_path / "run").exists()


def test_so_does_a_bug_in_its_agent(tmp_path):
    with pytest.raises(RunError, match=r"(?s)Worker 1 failed.*in update.*ZeroDivisionError"):
        worldmodel.train(
            *A3C, "env=gym:CartPole-v1", "steps=1e6", agent="toy_agents:Faulty", logdir=tmp_path
        )
    assert worldmodel.inspect(tmp_path)["has_training_state"]


def test_an_environment_that_workers_cannot_find_is_named(tmp_path):
    import toy_envs  # noqa: F401

    with pytest.raises(UserError, match=r"agent\.workers=1"):
        worldmodel.train(*A3C, env="gym:Counter-v0", logdir=tmp_path / "run")


def is_running(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [("group", signal.SIGINT, 130), ("parent", signal.SIGKILL, -9), ("worker", signal.SIGKILL, 1)],
)
def test_no_process_is_left_behind_even_by_a_stuck_worker(tmp_path, victim, number, status):
    parent = start_training(*troubled(tmp_path, "hang"), "steps=1e9", "eval.every=1e9")
    try:
        wait_until(lambda: len(rows_of(tmp_path / "run")) > 100)
        (worker,) = psutil.Process(parent.pid).children()
        os.kill({"group": -parent.pid, "parent": parent.pid, "worker": worker.pid}[victim], number)
        output, _ = parent.communicate(timeout=30)
    finally:
        parent.kill()
    assert parent.returncode == status
    assert "Traceback" not in output
    assert ("Worker 1 died" in output) == (victim == "worker")
    wait_until(lambda: not is_running(worker), 10)
    assert victim == "parent" or worldmodel.inspect(tmp_path / "run")["env_step"] > 500


def test_two_workers_learn_what_one_process_with_torchs_adam_does():
    """A worker's gradient is taken at the weights that it last pulled, which may be stale."""
    with tempfile.TemporaryFile() as file:
        agents = pair(file, "agent={normalise: false, discount: 0.5, adam.decay_steps: null}")
    shared = copy.deepcopy(agents[0].components)
    pulled = [copy.deepcopy(shared) for _ in agents]
    adam = torch.optim.Adam(shared.parameters(), 1e-3)
    for turn, worker in enumerate([0, 1, 1, 0]):
        episode, own = make_episode(5, DISCRETE, seed=turn), pulled[worker]
        agents[worker]._rollout = []
        feed(agents[worker], episode)
        agents[worker].update()

        states = torch.tensor(episode["state"])
        values = own["critic"]["online"](states)[:, 0] * 2**0.5
        goal, loss = values[5].detach(), 0
        for time in reversed(range(5)):
            goal = float(episode["reward"][time + 1]) + 0.5 * goal
            policy = torch.distributions.Categorical(logits=own["actor"].network(states[time]))
            advantage = goal - values[time]
            log_prob = policy.log_prob(torch.tensor(episode["action"][time + 1]))
            loss += (
                -log_prob * advantage.detach() + 0.5 * advantage**2 - 0.01 * policy.entropy()
            ) / 5
        for weight, gradient in zip(
            shared.parameters(), torch.autograd.grad(loss, list(own.parameters())), strict=True
        ):
            weight.grad = gradient
        adam.step()
        pulled[worker] = copy.deepcopy(shared)
        torch.testing.assert_close(
            agents[worker].components.state_dict(), shared.state_dict(), atol=1e-6, rtol=1e-5
        )
        means = [adam.state[weight]["exp_avg"] for weight in shared.parameters()]
        torch.testing.assert_close(agents[worker].optimisers["policy"].means, means)
