"""Files are read in their own layout, or refused by name."""

import numpy as np
import pytest
from helpers import DISCRETE, STATE, join, make_episode

import worldmodel
from worldmodel import UserError
from worldmodel.data.dataset import Dataset
from worldmodel.settings.schema import DataSettings, EnvSettings

pytestmark = pytest.mark.usefixtures("no_media")
DEBUG = ("preset=debug", "agent=dqn", "steps=40")
FLAGS = ("is_first", "is_last", "is_terminal", "is_past_terminal")


def read(folder, arrays, **settings):
    np.savez(folder / "a.npz", **arrays)
    return join(*Dataset(DataSettings(episodes=str(folder), **settings), EnvSettings()))


def two_episodes(spaces=STATE):
    return join(make_episode(9, spaces, seed=1), make_episode(9, spaces, terminal=True, seed=2))


@pytest.mark.parametrize("spaces", [STATE, DISCRETE], ids=["continuous", "discrete"])
def test_dreamer_v3_chunks_hold_the_action_chosen_after_a_row(tmp_path, spaces):
    steps = two_episodes(spaces)
    steps["action"][3] = 1
    theirs = {key: steps[key] for key in ("reward", *FLAGS[:3])}
    theirs |= {"position": steps["state"], "action": np.roll(steps["action"], -1, 0)}
    theirs |= {"stepid": np.ones((20, 20), np.uint8), "dyn/deter": np.ones((20, 8))}
    if not spaces.discrete:
        theirs["action"][2] = 1.7  # it is saved before it is clipped
    np.testing.assert_equal(read(tmp_path, theirs), steps)


@pytest.mark.parametrize("key", ["action", "reward"])
def test_rows_that_are_one_off_are_refused(tmp_path, key):
    steps = two_episodes()
    shifted = steps | {key: np.roll(steps[key], -1, 0)}
    with pytest.raises(UserError, match=f"first {key} is not zero.*row per transition"):
        read(tmp_path, shifted)
    assert len(read(tmp_path, shifted, layout="steps")["reward"]) == 20


def test_a_piece_that_starts_within_an_episode_is_not_taken_for_that(tmp_path):
    assert read(tmp_path, {key: value[4:] for key, value in two_episodes().items()})["is_first"][0]


@pytest.mark.parametrize(
    "name", ["terminal", "terminations", "is_done", "episode_starts", "episode_id"]
)
def test_an_unknown_flag_is_named(tmp_path, name):
    steps = two_episodes()
    arrays = {key: value for key, value in steps.items() if key not in FLAGS}
    with pytest.raises(UserError, match=f"{name} seems to mark episodes"):
        read(tmp_path, arrays | {name: steps["is_last"]})


def test_a_model_from_files_meets_its_state_in_the_order_that_it_learned(tmp_path):
    steps = make_episode(30, DISCRETE)
    arrays = {"cue": np.ones((31, 2)), "bias": np.full((31, 1), 0.5)}
    (tmp_path / "files").mkdir()
    np.savez(tmp_path / "files/a.npz", **arrays, action=steps["action"] % 2, reward=steps["reward"])
    worldmodel.train(*DEBUG, data={"episodes": tmp_path / "files"}, logdir=tmp_path / "a")
    task = "env=gym:toy_envs:Cue-v0"
    worldmodel.train(*DEBUG, task, init={"checkpoint": tmp_path / "a"}, logdir=tmp_path / "b")
    for run in "ab":
        (episode,) = worldmodel.load(tmp_path / run, task).play()
        assert (episode["state"][:, 2] == 0.5).all()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    parent = tmp_path_factory.mktemp("recorded")
    words = ["env=dmc:cartpole-swingup", "env.action_repeat=2", "env.time_limit=10"]
    worldmodel.train(*DEBUG, *words, logdir=parent / "sweep/run")
    return parent


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env=dmc:cartpole-balance_sparse"], "env.name=dmc:cartpole-swingup.*not this task's"),
        (["env=dmc:cartpole-swingup", "env.action_repeat=4"], "env.action_repeat=2, but this"),
        (["env.action_repeat=4"], "env.action_repeat=2, but this"),
    ],
)
def test_a_run_recorded_otherwise_is_refused(recorded, tmp_path, words, message):
    with pytest.raises(UserError, match=message):
        worldmodel.train(*DEBUG, *words, data={"episodes": recorded}, logdir=tmp_path)


def test_a_folder_of_runs_brings_their_action_repeat(recorded, tmp_path):
    worldmodel.train(
        *DEBUG, "env=dmc:cartpole-swingup", data={"episodes": recorded}, logdir=tmp_path
    )
    assert worldmodel.load(tmp_path).config.env.action_repeat == 2


def test_files_that_have_changed_are_listed_on_resuming(tmp_path, capsys):
    (files := tmp_path / "files").mkdir()
    words = [*DEBUG, f"data.episodes={files}", f"logdir={tmp_path / 'run'}"]
    np.savez(files / "a.npz", **two_episodes())
    worldmodel.train(*words)
    np.savez(files / "b.npz", **two_episodes())
    with pytest.raises(UserError, match=r"the files in data\.episodes=20 steps"):
        worldmodel.train(*words)
    worldmodel.train(*words, steps=60)
    assert "-> 40 steps in 2 files" in capsys.readouterr().err
