import numpy as np
import pytest
import torch
from helpers import (
    AGENTS,
    BOTH,
    DISCRETE,
    META,
    STATE,
    NoHostTensors,
    as_batch,
    feed,
    join,
    make_agent,
    make_episode,
    mixed_batch,
    rows_of,
    weights_of,
)

import worldmodel
from worldmodel.backend import Backend
from worldmodel.models.frames import shift_randomly

TASKS = {
    "discrete": ["env=gym:CartPole-v1"],
    "continuous": ["env=gym:Pendulum-v1"],
    "discrete pixels": ["env=gridworld:random", "env.obs=pixels", "env.image_size=16"],
    "continuous pixels": [
        "env=gym:toy_envs:Shaped-v0",
        "env.kwargs.observation=stack",
        "env.image_size=16",
    ],
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("agent", AGENTS)
def test_it_trains_and_is_scored_again_from_its_checkpoint(tmp_path, agent, task, no_media):
    words = ["preset=debug", "steps=160", "env.time_limit=20", "env.count=2", *TASKS[task]]
    result = worldmodel.train(*words, agent=agent, logdir=tmp_path)
    assert [row for row in rows_of(tmp_path) if "updates" in row][-1]["updates"] > 2
    start, end = weights_of(tmp_path / "checkpoints/0"), weights_of(tmp_path)
    # Parameters alone: running statistics move even in a component that gets no gradient.
    components = worldmodel.load(tmp_path).agent.components
    learned = [name for name, weight in components.named_parameters() if weight.requires_grad]
    changed = {name.split(".")[0] for name in learned if not torch.equal(start[name], end[name])}
    assert changed == {name.split(".")[0] for name in learned}
    assert "pixels" not in task or "encoder" in changed
    assert worldmodel.evaluate(tmp_path, env=TASKS[task][0][4:]) == result.evaluation


@pytest.mark.parametrize("spaces", [STATE, DISCRETE, BOTH], ids=["state", "discrete", "both"])
@pytest.mark.parametrize("preset", ["cpu", "gpu", "paper"])
@pytest.mark.parametrize("name", AGENTS[1:])
def test_nothing_ties_it_to_a_device(name, preset, spaces, adam_on_meta):
    """On `meta`, a stray CPU tensor, an .item() or a data-dependent shape would raise."""
    words = {
        "planet_cem": ["agent.length=3", "agent.planner={horizon: 2, iterations: 2}"],
        "reinforce": [],
        "a3c": ["agent.rollout=5"],
    }.get(name, ["agent.gradient_steps=1"])
    if name in AGENTS[:4]:
        words.append("agent.replay.random_steps=0")
    agent = make_agent(f"agent={name}", *words, spaces=spaces, backend=Backend(META), preset=preset)
    feed(agent, make_episode(70, spaces))
    assert {value.device for value in agent.update().values()} == {META}
    batch, one = mixed_batch(spaces, META), torch.ones((), device=META)
    step = {key: value[0] for key, value in batch.items()}
    options = {"planet_cem": (True, True, one), "dqn": (True, one)}.get(name, (True,))
    with NoHostTensors():  # what a CUDA graph captures
        assert agent.policy(step, agent.initial_state(3), *options)[0].device == META
        captured = {"a3c": "backward", "reinforce": "learn"}.get(name)
        assert getattr(agent, captured)(batch) if captured else agent.update()


@pytest.mark.parametrize("name", ["sac", "dqn", "reinforce", "a3c"])
def test_frames_are_stacked_alike_when_acting_and_learning(name):
    encoder = make_agent(f"agent={name}", spaces=BOTH).encoder
    steps = as_batch(join(make_episode(3, BOTH, seed=1), make_episode(2, BOTH, seed=2)))
    stacks = encoder.observations_from(steps)
    for time, sources in {0: [0, 0, 0], 3: [1, 2, 3], 4: [4, 4, 4], 5: [4, 4, 5]}.items():
        np.testing.assert_array_equal(
            stacks["image"][time, 0], np.dstack(steps["image"][sources, 0].unbind())
        )
    window = encoder.blank_window(1, "cpu")
    for time, expected in enumerate(encoder(encoder.standardise(stacks))):
        features, window = encoder.encode_step(
            {key: value[time] for key, value in steps.items()}, window
        )
        torch.testing.assert_close(features, expected)


@pytest.mark.parametrize("discrete", [True, False])
@pytest.mark.parametrize("agent", AGENTS[1:])
def test_it_learns(tmp_path, agent, discrete, no_media):
    fast = "agent.adam.learning_rate=1e-2"
    replay = [
        "steps=1500",
        "agent.replay={steps_per_update: 4, random_episodes: 100, random_steps: 300}",
    ]
    words = {
        "planet_cem": [*replay, fast, "agent={batch: 16, planner: {candidates: 32, elites: 4}}"],
        "sac": [*replay, "agent.sac.learning_rate=1e-2"],
        "dqn": [*replay, fast, "agent.bins=2"],
        "reinforce": ["steps=1500", fast, "agent.episodes=8"],
        "a3c": ["steps=1500", fast],
    }[agent]
    result = worldmodel.train(
        "preset=debug",
        "env=gym:toy_envs:Recall-v0",
        "eval={every: 10000, episodes: 50}",
        *words,
        agent=agent,
        env={"kwargs": {"discrete": discrete, "hides": False}},
        threads=1,
        logdir=tmp_path,
    )
    assert result.evaluation.mean_return >= 0.95


def test_images_are_shifted_whole_and_by_at_most_the_limit():
    torch.manual_seed(0)
    rows, columns = torch.meshgrid(torch.arange(9), torch.arange(9), indexing="ij")
    image = torch.stack([rows, columns], -1)
    shifts = set()
    for shifted in shift_randomly(image.expand(400, -1, -1, -1).contiguous(), 2):
        shifts.add(tuple((shift := shifted[4, 4] - 4).tolist()))
        assert torch.equal(shifted, (image + shift).clamp(0, 8))
    assert shifts == {(down, right) for down in range(-2, 3) for right in range(-2, 3)}


@pytest.mark.parametrize("name", ["sac", "dqn"])
def test_training_images_are_shifted(name):
    found = []
    for shift in (0, 4):
        agent = make_agent(f"agent={name}", f"agent.shift={shift}", spaces=BOTH)
        steps = as_batch(*[make_episode(5, BOTH)] * 8)
        (batch,) = agent.minibatches(steps, 1, 0.9)
        found.append(len(batch.observation["image"].unique(dim=0)))
    assert found[0] == 1 < found[1]
