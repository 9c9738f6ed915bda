"""Runs that releases stored, which every later one must open whole. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import rows_of, weights_of

import worldmodel
from worldmodel.data.dataset import Dataset
from worldmodel.data.steps import Spaces, concatenate
from worldmodel.settings.formats import upgrade
from worldmodel.settings.schema import DataSettings, EnvSettings
from worldmodel.system.version import code_version

RUN = Path(__file__).parent / "fixtures/format-1"
RELEASED = RUN.with_name("0.1.0")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
pytestmark = pytest.mark.usefixtures("no_media")


@pytest.fixture(params=EXPECTED)
def released(request):
    if "pixels" in request.param:
        request.getfixturevalue("needs_gl")
    return RELEASED / request.param


def test_every_agent_scores_as_it_did(released):
    score = worldmodel.evaluate(released, device="cpu").mean_return
    assert score == pytest.approx(EXPECTED[released.name]["mean_return"], rel=0.01)


def test_every_agent_resumes(released, tmp_path, capsys):
    copy, steps = shutil.copytree(released, tmp_path / "run"), EXPECTED[released.name]["env_step"]
    worldmodel.train(logdir=copy, steps=steps + 40, device="cpu")
    assert "without" not in capsys.readouterr().err
    assert rows_of(copy)[: len(rows_of(released))] == rows_of(released)
    assert worldmodel.inspect(copy)["versions"] == ["0.1.0", code_version()]
    assert [key for key, *_ in worldmodel.load(copy).config.origin.changes] == ["steps", "device"]


def test_every_agent_is_fine_tuned(released, tmp_path):
    agent = worldmodel.inspect(released)["agent"]
    init = {"checkpoint": released}
    worldmodel.train(
        "eval.episodes=1", "env.time_limit=16", agent=agent, init=init, steps=8, logdir=tmp_path
    )
    start, source = weights_of(tmp_path / "checkpoints/0"), weights_of(released)
    assert all(start[name].equal(source[name]) for name in source)


def test_a_run_keeps_the_way_that_it_read_images_and_files():
    stored = {"format": 1, "env.name": "gym:mine:Map-v0", "data.episodes": "files"}
    kept = {"env.scale_images": False, "data.layout": "steps", "data.check": False}
    kept |= {"env.infer_keys": False, "env.action_mask": None, "env.wrappers": []}
    assert upgrade(stored, "") == stored | kept | {"format": 2}


def test_a_run_named_by_its_spelling_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(
        RELEASED / "reinforce", folder := Path("runs/reinforce-gym-Pendulum-v1-seed0-c51d0396")
    )
    words = ["agent=reinforce", "env=gym:Pendulum-v1", "eval.every=2e2", "steps=400"]
    assert worldmodel.train(*words).logdir == folder


def test_its_checkpoint_scores_as_it_did():
    result = worldmodel.evaluate(RUN, device="cpu")
    assert result.mean_return == pytest.approx(rows_of(RUN)[-1]["eval/return"], rel=1e-4)


def test_its_episodes_hold_the_logged_returns():
    dataset = Dataset(DataSettings(episodes=str(RUN)), EnvSettings(name="none"))
    assert dataset.spaces == Spaces({"state": (3,)}, 1, discrete=False)
    logged = [row["train/return"] for row in rows_of(RUN) if "train/return" in row]
    assert concatenate(list(dataset))["reward"].reshape(-1, 26).sum(1) == pytest.approx(logged)


def test_it_resumes_in_the_middle_of_an_episode(tmp_path, capsys):
    copy = shutil.copytree(RUN, tmp_path / "run")
    worldmodel.train(logdir=copy, steps=200, device="cpu", threads=1)
    assert "without" not in capsys.readouterr().err
    rows = rows_of(copy)
    assert rows[: len(rows_of(RUN))] == rows_of(RUN)
    assert [row["env_step"] for row in rows if "train/return" in row] == list(range(25, 201, 25))
    assert [row["updates"] for row in rows if "updates" in row][-1] == 9


def test_its_settings_start_a_new_run(tmp_path):
    assert worldmodel.train(RUN / "config.yaml", logdir=tmp_path).env_step == 140
