"""Rows of transitions, D4RL's files, Minari's data sets, and episodes that `eval` saves."""

import json

import gymnasium
import numpy as np
import pytest
from helpers import STATE, collect_with_minari, contents, join, make_episode

import worldmodel
from worldmodel import UserError
from worldmodel.data import transition_rows
from worldmodel.data.dataset import Dataset, Task
from worldmodel.data.steps import Spaces, select
from worldmodel.envs.datasets import open_dataset
from worldmodel.envs.gym_actions import map_actions
from worldmodel.settings.layers import resolve
from worldmodel.settings.schema import DataSettings, EnvSettings

pytestmark = pytest.mark.usefixtures("no_media")
STEPS = join(
    make_episode(4, terminal=True, seed=1), make_episode(3, seed=2), make_episode(2, seed=3)
)
FROM, TO = (select(STEPS, ~STEPS[flag]) for flag in ("is_last", "is_first"))
TIMEOUTS = TO["is_last"] & ~TO["is_terminal"]
D4RL = {"observations": FROM["state"], "actions": TO["action"], "rewards": TO["reward"]}
D4RL |= {"terminals": TO["is_terminal"], "timeouts": TIMEOUTS}


def read(path, task=None, **settings):
    return join(
        *Dataset(DataSettings(episodes=str(path), **settings), EnvSettings(name="none"), task)
    )


@pytest.mark.parametrize(
    "arrays",
    [
        D4RL | {"next_observations": TO["state"]},
        {
            "obs": FROM["state"],
            "next_obs": TO["state"],
            "action": TO["action"],
            "reward": TO["reward"][:, None],
            "done": TO["is_last"],
            "truncated": TIMEOUTS,
        },
        {
            "state": FROM["state"],
            "next_state": TO["state"],
            "action": TO["action"],
            "reward": TO["reward"],
            "terminated": TO["is_terminal"],
        },
    ],
    ids=["D4RL", "done", "time-outs shown only by a jump"],
)
def test_rows_with_next_observations_give_the_steps_that_they_came_from(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    np.testing.assert_equal(read(tmp_path), STEPS)


def test_episode_numbers_discounts_and_mixed_precision(tmp_path):
    plain = {key: D4RL[key] for key in ("observations", "actions", "rewards")}
    marks = {"episode_id": FROM["is_first"].cumsum(), "discounts": 1.0 - TO["is_terminal"]}
    np.savez(tmp_path / "a.npz", **plain, **marks, next_actions=TO["action"])
    steps = read(tmp_path)
    assert (len(steps["reward"]), steps["is_first"].sum(), steps["is_terminal"].sum()) == (10, 3, 1)
    np.savez(tmp_path / "a.npz", **D4RL, next_observations=TO["state"].astype(float) + 1e-12)
    assert read(tmp_path)["is_first"].sum() == 3


def test_an_agent_that_learned_raw_actions_is_refused_where_they_would_be_stretched(tmp_path):
    np.savez(file := tmp_path / "a.npz", **D4RL | {"actions": TO["action"][:, :1]})
    run = worldmodel.train(
        "preset=debug", "steps=20", data={"episodes": file}, logdir=tmp_path / "a"
    ).logdir
    for attempt in (
        lambda: worldmodel.evaluate(run, env="gym:Pendulum-v1"),
        lambda: worldmodel.load(run).policy(gymnasium.make("Pendulum-v1")),
        lambda: worldmodel.train(
            init={"checkpoint": run}, env="gym:Pendulum-v1", logdir=tmp_path / "b"
        ),
    ):
        with pytest.raises(UserError, match=r"bounds are \[-2"):
            attempt()


def test_without_them_a_termination_is_kept_and_a_time_outs_last_row_is_not(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "hopper.hdf5", "w") as file:
        file.update(D4RL | {"infos/qpos": FROM["state"], "metadata/algorithm": "SAC"})
    before, expected = contents(tmp_path), select(STEPS, ~STEPS["is_last"] | STEPS["is_terminal"])
    expected["state"][4], expected["is_last"] = (
        expected["state"][3],
        np.roll(expected["is_first"], -1),
    )
    np.testing.assert_equal(read(tmp_path / "hopper.hdf5"), expected)
    assert contents(tmp_path) == before


def test_a_long_file_is_read_in_pieces_with_no_transition_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(transition_rows, "_BYTES_PER_PIECE", 1)
    episode = make_episode(2500)
    np.savez(
        tmp_path / "a.npz",
        observations=episode["state"],
        actions=episode["action"][1:],
        rewards=episode["reward"][1:],
    )
    steps = read(tmp_path)
    assert steps["is_first"].sum() == 3
    np.testing.assert_equal(steps["state"][~steps["is_first"]], episode["state"][1:])


def test_actions_are_in_the_tasks_own_units(tmp_path):
    np.savez(
        tmp_path / "a.npz",
        **D4RL | {"next_observations": TO["state"], "actions": 5 + 2 * TO["action"]},
    )
    task = Task(STATE, (), map_actions(gymnasium.spaces.Box(3, 7, (2,))).from_native)
    np.testing.assert_allclose(read(tmp_path, task)["action"], STEPS["action"], atol=1e-6)
    with pytest.raises(UserError, match=r"outside \[-1, 1\]"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["discrete", "multi", "many", "binary", "integers", "matrix"])
def test_an_action_in_the_tasks_units_is_read_back(name):
    from toy_envs import SPACES

    actions = map_actions(space := SPACES[name])
    space.seed(0)
    native = np.array([space.sample() for _ in range(20)])
    np.testing.assert_allclose(
        [actions.to_native(a) for a in actions.from_native(native)], native, atol=1e-6
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": TO["reward"][1:]}, "reward has 8 rows, but there are 9"),
        ({"rewards": 0}, "no rewards or reward"),
    ],
)
def test_a_malformed_file_of_transitions_is_named(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **D4RL | change)
    with pytest.raises(UserError, match=rf"a\.npz.*{message}"):
        read(tmp_path)


@pytest.fixture
def minari_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def test_a_minari_data_set_is_read_as_it_was_played(minari_home):
    observations, actions = collect_with_minari(
        gymnasium.make("Pendulum-v1", max_episode_steps=9), "swing/random-v0"
    )
    for source in ("minari:swing/random-v0", minari_home / "swing/random-v0"):
        dataset = open_dataset(resolve({"data.episodes": str(source)}), None)
        steps = join(*dataset)
        assert (dataset.spaces, dataset.steps) == (Spaces({"state": (3,)}, 1, False), 30)
        np.testing.assert_equal(steps["state"][:10], observations)
        np.testing.assert_allclose(2 * steps["action"][1:10], actions, atol=1e-6)
        assert np.flatnonzero(steps["is_last"]).tolist() == [9, 19, 29]
        assert not steps["is_terminal"].any()


def test_minaris_tuples_and_terminations(minari_home):
    collect_with_minari(gymnasium.make("Blackjack-v1"), "cards-v0")
    steps = join(*open_dataset(resolve({"data.episodes": "minari:cards-v0"}), None))
    assert steps["is_terminal"].sum() == 3
    assert (steps["state"].sum(1) == 3).all()


def test_minari_mistakes_are_named(minari_home, tmp_path):
    collect_with_minari(gymnasium.make("Pendulum-v1", max_episode_steps=9), "swing-v0")

    def train(*words):
        worldmodel.train(
            "preset=debug", "data.episodes=minari:swing-v0", *words, logdir=tmp_path / "run"
        )

    for word, message in [
        ("data.episodes=minari:absent-v0", "minari download absent-v0"),
        ("env=gym:MountainCarContinuous-v0", "recorded on Pendulum-v1"),
        ("env.action_repeat=2", "needs env.action_repeat=1"),
        ("env.obs=pixels", "this run needs"),
    ]:
        with pytest.raises(UserError, match=message):
            train(word)
    metadata = json.loads((path := minari_home / "swing-v0/data/metadata.json").read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(UserError, match="does not give both spaces"):
        train()


def test_saved_episodes_are_the_scored_ones_and_bring_their_action_repeat(tmp_path):
    words = ["preset=debug", "agent=dqn", "env=gym:CartPole-v1", "steps=20"]
    worldmodel.train(*words, "env.action_repeat=2", logdir=tmp_path / "a")
    result = worldmodel.evaluate(tmp_path / "a", episodes=3, save_episodes=tmp_path / "saved")
    files = [np.load(path) for path in sorted(tmp_path.glob("saved/*.npz"))]
    assert [file["reward"][~file["is_past_terminal"]].sum() for file in files] == result.returns
    worldmodel.train(*words, data={"episodes": tmp_path / "saved"}, logdir=tmp_path / "b")
    assert worldmodel.load(tmp_path / "b").config.env.action_repeat == 2
    with pytest.raises(UserError, match="already holds episodes"):
        worldmodel.evaluate(tmp_path / "a", save_episodes=tmp_path / "saved")
