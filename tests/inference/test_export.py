"""An exported policy acts as the one in the package does."""

from ast import literal_eval

import gymnasium
import numpy as np
import pytest
import torch
import toy_envs  # noqa: F401
from helpers import shake

import worldmodel
from worldmodel import UserError
from worldmodel.inference import exporting

pytestmark = pytest.mark.usefixtures("no_media")
SHAPED = "env=gym:toy_envs:Shaped-v0"
CASES = {
    "memory and repeat": ["env=gym:Pendulum-v1", "env.action_repeat=3"],
    "stacked cameras": [
        "agent=sac",
        "env=gym:toy_envs:Shaped-v0",
        "env.kwargs={observation: stack, action: matrix}",
    ],
    "depth": ["agent=a3c", SHAPED, "env.kwargs={observation: depth, action: many}"],
    "categories": ["agent=dqn", SHAPED, "env.kwargs={observation: tuple, action: multi}"],
    "mask in info": ["agent=reinforce", "env=gym:toy_envs:Doors-v0"],
    "keypoints": [SHAPED, "env.kwargs={observation: float image}", "env.obs=pixels"],
}


def callable_from(path):
    """Takes named arrays, and gives the action and the next memory."""
    if path.suffix == ".onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        return lambda inputs: session.run(None, inputs)
    module = torch.export.load(path).module()
    return lambda inputs: [out.numpy() for out in module(*map(torch.tensor, inputs.values()))]


def leaf(observation, name):
    for key in name.split(".") if name != "observation" else ():
        observation = observation[int(key) if key.isdigit() else key]
    return np.asarray(observation)


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
@pytest.mark.parametrize("case", CASES)
def test_it_acts_as_the_packages_policy_does(tmp_path, monkeypatch, case, suffix):
    if suffix == ".onnx":
        pytest.importorskip("onnxruntime")
    worldmodel.train("preset=debug", *CASES[case], "env.image_size=16", "steps=30", logdir=tmp_path)
    run = worldmodel.load(tmp_path, *[word for word in CASES[case] if word.startswith("env=")])
    shake(run.agent.components, 0.3)  # so that the action depends on the observation
    monkeypatch.setattr(exporting, "load", lambda *_: run)
    written = worldmodel.export(tmp_path, out=tmp_path / f"policy{suffix}")
    exported = callable_from(written.path)

    env = gymnasium.make(
        run.config.env.name.rpartition(":")[2], disable_env_checker=True, **run.config.env.kwargs
    )
    policy, (observation, info) = run.policy(env), env.reset(seed=0)
    memory, actions = (
        np.zeros(literal_eval(written.inputs["memory"].split(" ", 1)[1]), np.float32),
        [],
    )
    for _ in range(9):
        raw = {
            name: info[name] if name in info else leaf(observation, name)
            for name in list(written.inputs)[:-1]
        }
        action, memory = exported(raw | {"memory": memory})
        np.testing.assert_allclose(action, policy(observation, info=info), atol=2e-3)
        observation, *_, info = env.step(action)
        actions.append(action)
    assert len(np.unique(actions, axis=0)) > 1


def test_dm_control_takes_its_own_parts_and_rendered_pixels_take_a_frame(tmp_path):
    for words, inputs in [
        (["env=dmc:cartpole-balance"], {"position": "float64 (3,)", "velocity": "float64 (2,)"}),
        (["env=gym:CartPole-v1", "env.obs=pixels"], {"frame": "uint8 (400, 600, 3)"}),
    ]:
        run = worldmodel.train("preset=debug", "steps=9", *words, logdir=tmp_path / str(len(words)))
        written = worldmodel.export(run.logdir, out=tmp_path / "policy.pt2")
        assert written.inputs == inputs | {"memory": written.outputs["next_memory"]}


def test_what_cannot_be_exported_is_named(tmp_path):
    worldmodel.train(
        "preset=debug", "agent=planet_cem", "env=gym:CartPole-v1", "steps=9", logdir=tmp_path
    )
    for name, message in (("a.pt2", "no policy network"), ("a.txt", r"must end in \.onnx")):
        with pytest.raises(UserError, match=message):
            worldmodel.export(tmp_path, out=tmp_path / name)
