import numpy as np
import pytest
from gymnasium import spaces

import worldmodel
from worldmodel import UserError
from worldmodel.envs.env import Env, Seeds
from worldmodel.envs.gym_observations import ObservationReader
from worldmodel.settings.schema import EnvSettings

SHAPED = "gym:toy_envs:Shaped-v0"


def make(**kwargs):
    env = Env(EnvSettings(name=SHAPED, image_size=16, kwargs=kwargs), Seeds(0, 0))
    env.step(env.spaces.blank_action())
    return env


def native(env, action):
    step, report = env.step(np.array(action))
    assert (report.failure, step["reward"], step["reward"].dtype) == (None, 3, np.float32)
    return np.asarray(env.simulator._env.unwrapped.action).tolist()


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("scalar", {"state": (1,)}),
        ("discrete", {"state": (3,)}),
        ("multi", {"state": (5,)}),
        ("binary", {"state": (3,)}),
        ("tuple", {"state": (7,)}),
        ("table", {"state": (100,)}),
        ("float image", {"image": (16, 16, 3)}),
        ("grey first", {"image": (16, 16, 1)}),
        ("stack", {"image": (16, 16, 6)}),
    ],
)
def test_observations(name, shapes):
    assert make(observation=name).spaces.observations == shapes


def test_a_float_image_keeps_its_brightness_and_refuses_nan():
    reader = ObservationReader(spaces.Box(0, 1, (20, 20)), EnvSettings(image_size=8))
    assert (reader.read(np.full((20, 20), 0.2))["image"] == 51).all()
    with pytest.raises(FloatingPointError):
        reader.read(np.full((20, 20), np.nan))


@pytest.mark.parametrize(
    ("name", "action", "expected"),
    [
        ("scalar", [-1.0], -5),
        ("matrix", [1.0, 0, 0.3, -1], [[1, 1], [2, 7]]),
        ("discrete", 0, -1),
        ("multi", 0, [5, -1]),
        ("multi", 4, [6, 0]),
        ("many", [-1.0, 0, 1], [0, 4, 8]),
        ("binary", 6, [1, 1, 0]),
        ("integers", 2, [-1, 1]),
    ],
)
def test_actions(name, action, expected):
    assert native(make(action=name), action) == expected


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"action": "huge"}, "unbounded actions.*finite bounds"),
        ({"action": "text"}, "Wrap them into"),
        ({"observation": "sequence"}, "no fixed size"),
        ({"observation": "long"}, "over the limit of 100,000"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_remedy(kwargs, message):
    with pytest.raises(UserError, match=message):
        make(**kwargs)


def test_a_run_says_how_each_key_was_understood(tmp_path, capsys):
    worldmodel.train("preset=debug", "steps=5", env="gym:toy_envs:Cameras-v0", logdir=tmp_path)
    printed = capsys.readouterr().err
    for line in (
        "observation['front.camera'], Box (3, 40, 60) uint8: a 40x60 image, channels 0:3",
        "observation['grey'], Box (20, 20) uint8: a 20x20 image, channels 3:4",
        "observation['gear'], Discrete () int64: state[0:3], one-hot",
        "4 in [-1, 1], rescaled to the bounds",
    ):
        assert line in printed


def test_car_racing_trains(tmp_path):
    pytest.importorskip("Box2D", reason="needs Box2D: run `make extras`")
    words = ["preset=debug", "env=gym:CarRacing-v3", "env.time_limit=30", "steps=130"]
    result = worldmodel.train(*words, logdir=tmp_path)
    assert "prediction/image" in result.files
    assert worldmodel.inspect(tmp_path)["spaces"]["observations"] == {"image": (64, 64, 3)}
