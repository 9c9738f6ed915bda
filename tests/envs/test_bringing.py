"""Wrappers, observation keys, masks, `info`, and environments from Python or other packages."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
import toy_envs
from helpers import AGENTS, CPU, make_agent, rows_of, shake

import worldmodel
from worldmodel import UserError
from worldmodel.agents.common.transitions import Transitions
from worldmodel.data.steps import Spaces
from worldmodel.envs.env import Env, Seeds
from worldmodel.settings.layers import resolve
from worldmodel.settings.parsing import parse

pytestmark = pytest.mark.usefixtures("no_media")
DEBUG = ("preset=debug", "agent=dqn", "steps=30")
COUNTER, SHAPED = "env=gym:toy_envs:Counter-v0", "env=gym:toy_envs:Shaped-v0"
WRAPPERS = "env.wrappers=[toy_envs:Scaled, {toy_envs:Shifted: {by: 5}}]"
MASKED = Spaces({"state": (3,)}, 3, discrete=True, masked=True)


def make(*words):
    env = Env(resolve(parse(words)).env, Seeds(0, 0))
    return env, env.step(env.spaces.blank_action())[0]


def test_wrappers_apply_innermost_first_and_only_when_named(tmp_path):
    assert worldmodel.train(*DEBUG, COUNTER, WRAPPERS, logdir=tmp_path).evaluation.returns == [70]
    with pytest.raises(UserError, match=r"If you trust it, add 'env\.wrappers=") as error:
        worldmodel.evaluate(tmp_path, COUNTER)
    suggested = str(error.value).partition("add ")[2].strip("'")
    assert worldmodel.evaluate(tmp_path, COUNTER, suggested).returns == [70]
    only_named = "env.wrappers=[toy_envs:Scaled,toy_envs:Shifted]"
    assert worldmodel.evaluate(tmp_path, COUNTER, only_named).returns == [70]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env.wrappers=[Scaled]"], "write each as module:Class"),
        (["env.wrappers=[toy_envs:Absent]"], "no attribute 'Absent'"),
        (["env.wrappers=[{toy_envs:Scaled: {bye: 1}}]"], "Cannot wrap .* 'bye'"),
        (["env.wrappers=[builtins:str]"], "not one gymnasium.Env"),
        (["env=dmc:cartpole-balance", "env.wrappers=toy_envs:Scaled"], "for Gymnasium tasks"),
        (["env.keys.observatoin=image"], "Did you mean 'observation'"),
        (["env.keys.observation=image"], "An image is a Box of 2 to 4 axes"),
        (["env.keys.observation=categories"], "Categories need the bounds"),
        (["env.keys.observation=ignore"], "Nothing of .* is left"),
        (["env.action_mask=legal"], "needs Discrete actions"),
        (["env=gym:CartPole-v1", "env.action_mask=legal"], "in neither the observation nor info"),
        (["eval.env.time_limt=5"], "Did you mean 'eval.env.time_limit'"),
        (["eval.env=gym:CartPole-v1"], "but with eval.env it has"),
    ],
)
def test_mistakes_are_named_before_a_run_starts(tmp_path, words, message):
    with pytest.raises(UserError, match=message):
        worldmodel.train(*DEBUG, COUNTER, *words, logdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_evaluation_under_changed_conditions_is_another_task_in_a_report(tmp_path):
    changed = ["eval.env.wrappers=[toy_envs:Scaled]", "eval.env.kwargs.terminate_at=4"]
    result = worldmodel.train(*DEBUG, COUNTER, *changed, logdir=tmp_path / "a")
    assert result.evaluation.returns == [8]
    assert {row["train/return"] for row in rows_of(result.logdir) if "train/return" in row} == {10}
    assert worldmodel.evaluate(result.logdir, COUNTER, changed[0]) == result.evaluation
    assert worldmodel.evaluate(result.logdir, COUNTER, "env.wrappers=[]").returns == [4]
    worldmodel.train(*DEBUG, COUNTER, seed=1, logdir=tmp_path / "b")
    assert len(worldmodel.report(tmp_path, out=tmp_path / "out").tables["scores"].rows) == 2


@pytest.mark.parametrize("given", [toy_envs.make_counter, lambda: toy_envs.make_counter(), None])
def test_an_environment_or_a_function_given_in_python(tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    is_importable = given is toy_envs.make_counter
    given = given or toy_envs.make_counter()
    first, second = (worldmodel.train(*DEBUG, "eval.episodes=2", env=given) for _ in range(2))
    assert first.evaluation.returns == [10, 10]
    assert (first.logdir == second.logdir) == is_importable
    assert worldmodel.evaluate(first.logdir, env=given) == first.evaluation
    with pytest.raises(UserError, match="If you trust it" if is_importable else "Give it again"):
        worldmodel.evaluate(first.logdir)


def test_an_importable_function_runs_in_workers_with_its_arguments(tmp_path):
    words = [
        "env=python:toy_envs:make_counter",
        "env.kwargs.terminate_at=3",
        "env.count=2",
        "env.workers=1",
    ]
    assert worldmodel.train(*DEBUG, *words, logdir=tmp_path).evaluation.returns == [3]


@pytest.mark.parametrize(
    ("words", "shapes"),
    [
        (["env.kwargs.observation=depth"], {"image": (64, 64, 1)}),
        (["env.kwargs.observation=depth", "env.keys.observation=state"], {"state": (400,)}),
        (["env.kwargs.observation=board"], {"state": (27,)}),
        (["env.kwargs.observation=board", "env.infer_keys=false"], {"state": (9,)}),
        (["env.kwargs.observation=words"], {"state": (66,)}),
        (
            ["env.kwargs.observation=words", "env.keys.arm.touch=image"],
            {"image": (64, 64, 1), "state": (2,)},
        ),
        (
            ["env.kwargs.observation=words", "env.keys={arm: ignore, arm.angle: state}"],
            {"state": (2,)},
        ),
    ],
)
def test_what_each_observation_is(words, shapes):
    env, step = make(SHAPED, *words)
    assert env.spaces.observations == shapes
    assert "image" not in step or (step["image"].min() < 20 and step["image"].max() > 235)
    assert ("words" in words[0]) == any("left out" in note for note in env.notes)


def test_a_board_is_one_hot_cell_by_cell():
    env, step = make(SHAPED, "env.kwargs.observation=board")
    board = env.simulator._observation
    np.testing.assert_equal(step["state"].reshape(3, 3, 3), np.eye(3)[board + 1])


@pytest.mark.parametrize("where", ["info", "observation"])
@pytest.mark.parametrize("agent", [*AGENTS, "noise"])
def test_no_agent_ever_takes_a_forbidden_action(tmp_path, agent, where):
    words = ["agent.exploration.mode=noise"] if agent == "noise" else [f"agent={agent}"]
    words += [
        "preset=debug",
        "env=gym:toy_envs:Doors-v0",
        f"env.kwargs={{where: {where}, label: open}}",
        "env.action_mask=open",
    ]
    worldmodel.train(*words, "env.count=2", "steps=240", logdir=tmp_path)
    assert rows_of(tmp_path)[-2]["updates"] > 2
    run = worldmodel.load(tmp_path, "env=gym:toy_envs:Doors-v0")
    for env in (gymnasium.make("Doors-v0", where=where, label="open"), run.make_env()):
        policy, (observation, info) = run.policy(env, explore=True), env.reset(seed=0)
        for _ in range(9):
            observation, *_, info = env.step(policy(observation, info=info))


def test_sacs_target_and_its_entropy_target_count_only_allowed_actions():
    sac = make_agent("agent=sac", spaces=MASKED).sac
    shake(torch.nn.ModuleDict(sac.components))
    features = torch.cat([torch.randn(4, 3), torch.tensor([0.0, 1, 0]).expand(4, -1)], 1)
    ones, noise = torch.ones(4), torch.zeros(4, 3)
    batch = Transitions(features, ones.long(), ones, ones, features, ones.bool())
    torch.testing.assert_close(
        sac.target(batch, noise), 1 + sac.critic.target(features).mean(0)[:, 1]
    )
    assert sac.actor_losses(batch, noise)[0]["temperature_loss"] == 0


def test_dqns_target_counts_only_allowed_actions():
    agent = make_agent("agent=dqn", "agent.n_step=1", spaces=MASKED)
    shake(agent.components)
    steps = {
        key: torch.from_numpy(value).expand(2, 3, *value.shape).clone()
        for key, value in MASKED.blank_step().items()
    }
    steps["action_mask"][1] = torch.eye(3, dtype=torch.bool, device=CPU)
    (batch,) = agent.minibatches(steps, 1, 0.5)
    loss, value = agent.loss(batch)
    later = agent.target(batch.next_observation)[:, 0].diagonal()
    torch.testing.assert_close(loss, (value - 0.5 * later).square().mean())


def test_numbers_in_info_are_logged_with_success_at_any_step_and_at_the_last(tmp_path):
    worldmodel.train(
        *DEBUG, "env=gym:toy_envs:Reporting-v0", "env.action_repeat=2", logdir=tmp_path
    )
    training, *_, evaluation = rows_of(tmp_path)
    numbers = {"info/success": 1, "info/success/last": 0, "info/cost": 5, "info/cost/last": 0.5}
    assert {k: v for k, v in training.items() if "/info/" in k} == {
        f"train/{k}": v for k, v in numbers.items()
    }
    assert (training["train/success"], training["train/any_success"]) == (0, 1)
    assert (evaluation["eval/success_rate"], evaluation["eval/any_success_rate"]) == (0, 1)
    assert (evaluation["eval/info/cost"], evaluation["env_step"], evaluation["decisions"]) == (
        5,
        30,
        15,
    )


def test_minigrid_boards_are_categories_and_its_pictures_are_images():
    pytest.importorskip("minigrid")
    task = "env=gym:MiniGrid-DoorKey-8x8-v0"
    env, step = make(task, "env.wrappers=[minigrid.wrappers:FullyObsWrapper]")
    assert env.spaces.observations == {"state": (4 + 8 * 8 * 21,)}
    assert step["state"].sum() == 1 + 8 * 8 * 3
    env, step = make(task, "env.wrappers=[minigrid.wrappers:RGBImgPartialObsWrapper]")
    assert step["image"].max() > 100


def test_highway_env_takes_a_shape_from_yaml():
    pytest.importorskip("highway_env")
    observation = "{type: GrayscaleObservation, observation_shape: [128, 64], stack_size: 2, "
    observation += "weights: [0.3, 0.6, 0.1]}"
    _, step = make("env=gym:highway-fast-v0", f"env.kwargs.config={{observation: {observation}}}")
    assert step["image"].shape == (64, 64, 2) and step["image"].std() > 5


def test_atari_follows_the_100k_protocol():
    pytest.importorskip("ale_py")
    config = resolve(parse(["env=atari:ms_pacman", "agent=a3c"]))
    assert (config.steps, config.env.action_repeat) == (400_000, 4)
    env, step = make("env=atari:ms_pacman")
    ale, starts = env.simulator._env.unwrapped.ale, set()
    assert (env.spaces.action_size, step["image"].shape) == (9, (64, 64, 3))
    assert ale.getFloat("repeat_action_probability") == 0
    for seed in range(4):
        env.simulator.reset(seed)
        starts.add(start := ale.getEpisodeFrameNumber())
    env.step(np.int64(0))
    assert ale.getEpisodeFrameNumber() == start + 4
    assert len(starts) > 1 and max(starts) - min(starts) <= 30
    assert make("env=gym:ALE/Pong-v5")[0].spaces.action_size == 6


@pytest.mark.parametrize(
    ("module", "task", "command"),
    [
        ("ale_py", "atari:Pong", "pip install ale-py"),
        ("minigrid", "gym:MiniGrid-Absent-v0", "pip install minigrid"),
    ],
)
def test_a_missing_package_is_answered_with_its_command(monkeypatch, module, task, command):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=command):
        make(f"env={task}")
