"""A run in format 1, which every later release must open whole. Never write it again."""

import shutil
from pathlib import Path

import pytest
from helpers import rows_of

import worldmodel
from worldmodel.config.schema import EnvSettings
from worldmodel.data.dataset import Dataset
from worldmodel.data.steps import Spaces, concatenate

RUN = Path(__file__).parent / "fixtures/format-1"
pytestmark = pytest.mark.usefixtures("no_media")


def test_its_checkpoint_scores_as_it_did():
    result = worldmodel.evaluate(RUN, device="cpu")
    assert result.mean_return == pytest.approx(rows_of(RUN)[-1]["eval/return"], rel=1e-4)


def test_its_episodes_hold_the_logged_returns():
    dataset = Dataset(RUN, EnvSettings())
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
