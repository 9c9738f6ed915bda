"""What an agent sees is the task's picture."""

from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import worldmodel
from worldmodel import UserError
from worldmodel.envs.env import Env, Seeds
from worldmodel.runs.media import write_video
from worldmodel.settings.schema import EnvSettings

pytestmark = pytest.mark.usefixtures("no_media")


def first_image(name, kwargs=None, **settings):
    with closing(Env(EnvSettings(name=name, kwargs=kwargs or {}, **settings), Seeds(0, 0))) as env:
        return env.step(env.spaces.blank_action())[0]["image"]


@pytest.mark.parametrize(
    ("kwargs", "brightest"),
    [
        ({"side": 64}, 255),
        ({"side": 64, "high": 5}, 51),
        ({"side": 128}, 64),
        ({"side": 2048}, 1),
        ({"side": 64, "declared": "float32", "value": 1.2}, 255),
        ({"side": 64, "high": 255, "value": 200.0}, 200),
    ],
)
def test_a_marked_cell_stays_visible(kwargs, brightest):
    image = first_image("gym:toy_envs:Picture-v0", kwargs)
    assert (image.max(), np.count_nonzero(image)) == (brightest, 1)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"declared": "float32", "value": 200, "background": 50},
        {"declared": "float32", "value": 1.0, "background": -0.9},
        {"high": 255, "value": 0.9, "background": 0.2},
        {"value": 255},
    ],
)
def test_values_that_contradict_their_space_are_named(kwargs):
    with pytest.raises(UserError, match=r"is declared as .* but holds"):
        first_image("gym:toy_envs:Picture-v0", kwargs)


def test_a_frame_rendered_as_fractions_is_not_black():
    assert first_image("gym:toy_envs:Drawn-v0", {"value": 0.4}, obs="pixels").max() == 102


def test_blank_frames_stop_a_run_before_it_starts(tmp_path):
    words = ["preset=debug", "env=gym:toy_envs:Drawn-v0", "env.obs=pixels"]
    with pytest.raises(UserError, match="blank frames"):
        worldmodel.train(*words, logdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_highway_env_draws_its_road():
    pytest.importorskip("highway_env")
    assert first_image("gym:highway_env:highway-fast-v0", obs="pixels").std() > 5


@pytest.mark.parametrize(("obs", "seen"), [("pixels", "image"), ("state", "state")])
def test_the_printout_lists_only_what_is_seen(tmp_path, capsys, obs, seen):
    worldmodel.train(
        "preset=debug", "env=gridworld:static", f"env.obs={obs}", steps=1, logdir=tmp_path
    )
    printed = capsys.readouterr().err.partition("Replay")[0].replace(str(tmp_path), "")
    assert [word for word in ("image", "state") if word in printed] == [seen]


def test_a_long_still_video_fits_in_a_gif(tmp_path):
    path = write_video(tmp_path / "still.gif", [np.zeros((8, 8, 3), np.uint8)] * 400, 64)
    with Image.open(path) as video:
        assert video.info["duration"] == 600_000
