import numpy as np
import pytest
import torch
from helpers import (
    BOTH,
    DISCRETE,
    STATE,
    contents,
    fixed_schedules,
    join,
    make_episode,
    rows_of,
    weights_of,
)

import worldmodel
from worldmodel import UserError
from worldmodel.data import episodes
from worldmodel.data.dataset import Dataset, Task
from worldmodel.data.steps import Spaces
from worldmodel.envs import env
from worldmodel.settings.schema import DataSettings, EnvSettings
from worldmodel.training import setup

pytestmark = pytest.mark.usefixtures("no_media")
DEBUG = ("preset=debug", "device=cpu", "threads=1", "steps=100")
PENDULUM = Spaces({"state": (3,)}, 1, discrete=False)


def read(folder, spaces=None, **settings):
    dataset = Dataset(
        DataSettings(episodes=str(folder)),
        EnvSettings(image_size=32, **settings),
        spaces and Task(spaces),
    )
    return dataset.spaces, join(*dataset)


@pytest.fixture
def folder(tmp_path):
    for seed in range(3):
        episodes.write_steps(
            tmp_path / f"données/{seed}.npz", make_episode(30, PENDULUM, seed=seed)
        )
    return tmp_path / "données"


@pytest.mark.parametrize("spaces", [STATE, DISCRETE, BOTH], ids=["state", "discrete", "both"])
def test_our_own_files_read_back_with_their_spaces(tmp_path, spaces):
    steps = join(make_episode(9, spaces, terminal=True, past=1), make_episode(4, spaces))
    episodes.write_steps(tmp_path / "run/episodes/a.npz", steps)
    (tmp_path / "run/episodes/._a.npz").write_text("left by macOS")
    found_spaces, found = read(tmp_path)
    assert found_spaces == spaces
    np.testing.assert_equal(found, steps)


@pytest.mark.parametrize("without", [[], ["is_terminal"], ["is_terminal", "is_first"]])
@pytest.mark.parametrize("discrete", [False, True])
def test_dreamer_episodes(tmp_path, discrete, without):
    spaces = Spaces({"image": (32, 32, 3)}, 3, discrete)
    steps = make_episode(20, spaces, terminal=True)
    theirs = {
        "image": steps["image"].repeat(2, 1).repeat(2, 2),
        "action": np.eye(3)[steps["action"]] * ~steps["is_first"][:, None]
        if discrete
        else steps["action"],
        "reward": steps["reward"].astype(np.float64),
        "discount": 1.0 - steps["is_terminal"],
        "is_first": steps["is_first"],
        "is_terminal": steps["is_terminal"],
        "velocity": np.ones((21, 2)),
        "height": np.full(21, 7),
        "log_entropy": np.zeros(21),
    }
    np.savez(
        tmp_path / "20210101T000000-abc-20.npz",
        **{k: v for k, v in theirs.items() if k not in without},
    )
    found_spaces, found = read(tmp_path)
    assert found_spaces == spaces
    np.testing.assert_equal(found, steps)
    assert read(tmp_path, obs="state")[1]["state"].tolist() == [[1, 1, 7]] * 21


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": None}, "reward is not a file"),
        ({"state": None}, "state is not a file"),
        ({"state": np.zeros((31, 4))}, r"state has shape \(31, 4\), where \(31, 3\)"),
        ({"action": np.zeros((30, 1))}, r"action has shape \(30, 1\)"),
        ({"action": 2.0 * (np.arange(31) > 0)}, r"outside \[-1, 1\] at step 1"),
        (
            {"reward": np.where(np.arange(31) == 5, np.nan, 0)},
            "reward holds NaN or infinity at step 5",
        ),
        ({"reward": np.array([{}] * 31)}, "allow_pickle"),
        ({"reward": np.array(["high"] * 31)}, "could not convert"),
        ({"reward": 1.0}, "unsized"),
        ({"done": np.zeros(31)}, "data.layout=transitions"),
        ({"format": 2}, "Upgrade"),
        (b"not a zip", "not a zip"),
    ],
)
def test_a_malformed_file_is_named_and_leaves_no_run(folder, tmp_path, change, message):
    bad = folder / "2.npz"
    if isinstance(change, bytes):
        bad.write_bytes(change)
    else:
        arrays = make_episode(30, PENDULUM) | change
        np.savez(bad, **{key: value for key, value in arrays.items() if value is not None})
    with pytest.raises(UserError, match=rf"2\.npz.*{message}"):
        worldmodel.train(*DEBUG, f"data.episodes={folder}", logdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_file_past_the_limit_is_refused_unread(folder, monkeypatch):
    monkeypatch.setattr(episodes, "MAX_UNPACKED_BYTES", 500)
    with pytest.raises(UserError, match=r"0\.npz.*over 8 GiB"):
        read(folder)


@pytest.mark.parametrize("agent", ["planet_sac", "planet_cem", "sac", "dqn"])
def test_learning_with_no_simulator_resumes_exactly(folder, tmp_path, monkeypatch, agent):
    before, words = contents(folder), [*DEBUG, f"agent={agent}", f"data.episodes={folder}"]
    words += fixed_schedules(agent)
    with monkeypatch.context() as patch:
        patch.setattr(env, "make_simulator", None)
        whole = worldmodel.train(*words, logdir=tmp_path / "whole")
        for steps in (50, 100):
            worldmodel.train(*words, steps=steps, logdir=tmp_path / "cut")
    assert (whole.evaluation, rows_of(whole.logdir)[-1]["updates"]) == (None, 4)
    weights = weights_of(whole.logdir)
    torch.testing.assert_close(weights_of(tmp_path / "cut"), weights, atol=0, rtol=0)
    assert weights["encoder.statistics.state.count"] == 93
    assert contents(folder) == before
    with pytest.raises(UserError, match="env=TASK"):
        worldmodel.evaluate(whole.logdir)
    assert worldmodel.evaluate(whole.logdir, env="gym:Pendulum-v1").lengths == [200]


@pytest.mark.parametrize("collect", [False, True])
def test_with_a_simulator_collecting_is_optional_and_never_overwrites_the_files(
    folder, tmp_path, monkeypatch, collect
):
    agents, build = [], setup.build_agent
    monkeypatch.setattr(setup, "build_agent", lambda *a: agents.append(build(*a)) or agents[-1])
    words = ["env=gym:Pendulum-v1", "env.time_limit=20", "agent.replay.capacity=10"]
    data = {"episodes": folder, "collect": collect}
    result = worldmodel.train(*DEBUG, *words, data=data, logdir=tmp_path / "run")
    assert result.evaluation.lengths == [20]
    assert any("train/return" in row for row in rows_of(result.logdir)) == collect
    assert len(agents[0].replay) == 93 + 10 * collect
    sampled = set(agents[0].replay.sample(4000, 1)["reward"].flatten().tolist())
    assert sampled >= set(read(folder)[1]["reward"].tolist())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["agent=a3c"], "cannot use data.episodes"),
        (["data.episodes=nowhere"], "not a folder that holds"),
        (["env=gym:CartPole-v1"], r"0\.npz.*actions are discrete"),
        (["env.obs=pixels"], r"0\.npz.*image"),
        (["data.episodes=."], "this run's own episodes"),
        (["data.episodes=null", "data.collect=false"], "needs data.episodes"),
    ],
)
def test_mistakes_are_named(folder, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        worldmodel.train(*DEBUG, f"data.episodes={folder}", *words)
    assert not (tmp_path / "runs").exists()


def test_the_parts_of_a_state_keep_one_order(tmp_path):
    common = {"action": np.zeros((2, 1)), "reward": np.zeros(2)}
    np.savez(tmp_path / "a.npz", velocity=np.full((2, 2), 7), position=np.ones((2, 3)), **common)
    np.savez(tmp_path / "b.npz", position=np.ones((2, 3)), velocity=np.full((2, 2), 7), **common)
    spaces, steps = read(tmp_path)
    assert steps["state"].tolist() == [[7, 7, 1, 1, 1]] * 4
    parts = env.make_simulator(EnvSettings(name="dmc:cartpole-swingup")).state_parts
    assert (
        join(*Dataset(DataSettings(episodes=str(tmp_path)), EnvSettings(), Task(spaces, parts)))[
            "state"
        ].tolist()
        == [[1, 1, 1, 7, 7]] * 4
    )


def test_a_model_learned_from_images_goes_on_to_see_images(tmp_path):
    spaces = Spaces({"image": (16, 16, 3)}, 4, discrete=True)
    episodes.write_steps(tmp_path / "files/a.npz", make_episode(30, spaces))
    worldmodel.train(
        *DEBUG, "env.image_size=16", f"data.episodes={tmp_path / 'files'}", logdir=tmp_path / "a"
    )
    assert worldmodel.evaluate(tmp_path / "a", env="gridworld:static").lengths
    worldmodel.train(
        *DEBUG, "env=gridworld:static", f"init.checkpoint={tmp_path / 'a'}", logdir=tmp_path / "b"
    )
    assert "afresh" not in (tmp_path / "b/history.txt").read_text()
