"""A simulator may be a single rig, be shared between instances, or draw from global generators."""

import random

import pytest
import toy_envs
from helpers import rows_of, timeless_rows

import worldmodel
from worldmodel import UserError
from worldmodel.envs.copies import Copies, probe_copies
from worldmodel.envs.env import Env, Seeds
from worldmodel.settings.schema import EnvSettings

pytestmark = pytest.mark.usefixtures("no_media")
DEBUG = ("preset=debug", "agent=dqn", "steps=150", "eval.episodes=3")
RIG = "gym:toy_envs:Rig-v0"


@pytest.mark.parametrize(
    ("name", "kwargs", "copies"),
    [
        ("gym:CartPole-v1", {}, Copies.INDEPENDENT),
        ("gym:toy_envs:Recall-v0", {}, Copies.INDEPENDENT),
        ("gym:toy_envs:Dice-v0", {}, Copies.INDEPENDENT),
        (RIG, {}, Copies.SHARED),
        (RIG, {"quirk": "exclusive"}, Copies.SHARED),
        (RIG, {"quirk": "noisy"}, Copies.UNKNOWN),
    ],
)
def test_copies_are_probed(name, kwargs, copies):
    assert probe_copies(EnvSettings(name=name, kwargs=kwargs)) is copies
    assert toy_envs.Rig.instances == 0


@pytest.mark.parametrize("quirk", [None, "exclusive", "noisy"])
def test_one_rig_trains_and_evaluates(tmp_path, quirk):
    worldmodel.train(
        *DEBUG, "eval.every=35", env={"name": RIG, "kwargs": {"quirk": quirk}}, logdir=tmp_path
    )
    rows = rows_of(tmp_path)
    assert [row["train/return"] for row in rows if "train/return" in row] == [55] * 15
    evaluations = {row["env_step"]: row["eval/return"] for row in rows if "eval/return" in row}
    assert evaluations == dict.fromkeys([40, 70, 110, 140, 150], 55)
    assert worldmodel.evaluate(tmp_path, env=RIG).returns == [55] * 3


@pytest.mark.parametrize("words", [["env.count=2"], ["agent=a3c", "agent.workers=2"]])
def test_several_copies_of_one_rig_are_refused(tmp_path, words):
    with pytest.raises(UserError, match=r"only one can run. Set env\.count=1"):
        worldmodel.train(*DEBUG, *words, env=RIG, logdir=tmp_path)


def test_global_generators_give_the_same_run_however_it_is_evaluated_or_spread(tmp_path):
    found = []
    for name, words in {"a": ["env.workers=0"], "b": ["env.workers=1", "eval.every=33"]}.items():
        random.seed(name)
        worldmodel.train(
            *DEBUG, *words, "env.count=2", env="gym:toy_envs:Dice-v0", logdir=tmp_path / name
        )
        rows = timeless_rows(tmp_path / name)
        found.append([row for row in rows[:-1] if "eval/return" not in row] + rows[-1:])
    assert found[0] == found[1]
    assert len({row["train/return"] for row in found[0] if "train/return" in row}) == 14


def test_what_a_constructor_draws_follows_the_seed_and_the_copy():
    def bias(*seeds):
        return Env(
            EnvSettings(name="gym:toy_envs:Dice-v0"), Seeds(*seeds)
        ).simulator._env.unwrapped.bias

    assert len({bias(0, 0), bias(0, 0), bias(1, 0), bias(0, 0, 1, 2)}) == 3


def test_a_simulator_leaves_the_callers_generators_alone():
    before = random.getstate()
    Env(EnvSettings(name="gym:toy_envs:Dice-v0"), Seeds(0, 0)).step(0)
    assert random.getstate() == before
