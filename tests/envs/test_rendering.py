import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from worldmodel.envs.env import make_simulator
from worldmodel.envs.simulator import render
from worldmodel.settings.schema import EnvSettings
from worldmodel.system import gl

# dm_control's own picture after two episodes, made in a process that never imports worldmodel.
REFERENCE = """
import sys, numpy as np
from dm_control import suite
env = suite.load(*sys.argv[1].split("-"))
camera = int(sys.argv[2])
for seed in (1, 2):
    env.task.random.seed(seed)
    env.reset()
    env.step(np.mean([env.action_spec().minimum, env.action_spec().maximum], axis=0))
    picture = env.physics.render(64, 64, camera_id=camera)
np.save(sys.argv[3], picture)
env.physics.free()
"""


def picture(name, **settings):
    with closing(make_simulator(EnvSettings(name=name, **settings))) as simulator:
        for seed in (1, 2):
            simulator.reset(seed)
            simulator.step(np.array(0) if simulator.discrete else np.zeros(simulator.action_size))
            frame = render(simulator, 64)
    return frame


def python(code, *arguments, **environment):
    inherited = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("task", "camera"), [("walker-walk", 0), ("cartpole-swingup", 0), ("quadruped-escape", 2)]
)
def test_standard_is_exactly_dm_control_and_fast_is_close(needs_gl, tmp_path, task, camera):
    made = python(REFERENCE, task, camera, tmp_path / "a.npy", MUJOCO_GL=gl.backend())
    assert made.returncode == 0, made.stderr
    reference = np.load(tmp_path / "a.npy")
    np.testing.assert_array_equal(
        picture(f"dmc:{task}", camera=camera, render="standard"), reference
    )
    difference = np.abs(picture(f"dmc:{task}", camera=camera).astype(int) - reference).mean()
    assert 0 < difference < 10


@pytest.mark.parametrize("name", ["gym:Hopper-v5", "gym:InvertedPendulum-v5", "gym:CartPole-v1"])
def test_gymnasium_tasks_draw_something(needs_gl, name):
    frame = picture(name)
    assert (frame.shape, frame.dtype) == ((64, 64, 3), np.uint8)
    assert frame.std() > 5


def test_closing_one_simulator_leaves_anothers_pictures_alone(needs_gl):
    with closing(make_simulator(EnvSettings())) as simulator:
        simulator.reset(0)
        before = render(simulator, 64)
        picture("dmc:walker-walk")
        np.testing.assert_array_equal(render(simulator, 64), before)


@pytest.fixture
def broken_backends(monkeypatch):
    broken = set()
    monkeypatch.setattr(gl, "_BACKENDS", ("egl", "osmesa", "glfw"))
    monkeypatch.setattr(gl, "_probe", lambda name, _: gl._Probe(name not in broken, "no library"))
    monkeypatch.setenv("MUJOCO_GL", "")
    return broken


def test_the_first_working_backend_is_chosen(broken_backends):
    broken_backends.add("egl")
    assert gl.backend() == "osmesa"


def test_mujoco_gl_is_honoured_even_when_it_fails(broken_backends, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "OSMesa")
    assert gl.backend() == "osmesa"
    broken_backends.add("osmesa")
    with pytest.raises(gl.CannotRenderError, match="MUJOCO_GL=osmesa does not work"):
        gl.backend()


def test_without_gl_the_package_is_named(broken_backends):
    broken_backends.update(gl._BACKENDS)
    with pytest.raises(gl.CannotRenderError, match="apt install libegl1"):
        gl.backend()


@pytest.mark.parametrize(
    ("egl_devices", "users", "expected"), [(8, None, "2"), (8, "5", "5"), (1, None, None)]
)
def test_egl_is_pointed_at_the_jobs_gpu_if_it_has_it(monkeypatch, egl_devices, users, expected):
    monkeypatch.setattr(gl, "_probe", lambda _, index: gl._Probe(int(index or 0) < egl_devices, ""))
    monkeypatch.setattr(os, "environ", {"MUJOCO_EGL_DEVICE_ID": users} if users else {})
    monkeypatch.setattr(gl, "_wanted_gpu", 0)
    gl.render_on_gpu(2)
    assert gl.backend() == "egl"
    assert os.environ.get("MUJOCO_EGL_DEVICE_ID") == expected


def test_state_tasks_load_no_gl():
    code = """
import sys
from worldmodel.settings.schema import EnvSettings
from worldmodel.envs.env import Env, Seeds
Env(EnvSettings(name="dmc:quadruped-escape"), Seeds(0, 0))
assert not {"OpenGL", "glfw", "torch"} & sys.modules.keys()
"""
    done = python(code, MUJOCO_GL="egl")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["dmc:cartpole-swingup", "gym:InvertedPendulum-v5"])
def test_triton_is_imported_before_any_gl(needs_gl, tmp_path, name):
    (tmp_path / "triton.py").write_text("import sys\nprint('GL first:', 'OpenGL' in sys.modules)")
    code = f"""
import sys
sys.path.insert(0, sys.argv[1])
from worldmodel.settings.schema import EnvSettings
from worldmodel.envs.env import Env, Seeds
Env(EnvSettings(name="{name}", obs="pixels"), Seeds(0, 0)).close()
"""
    assert python(code, tmp_path, MUJOCO_GL=gl.backend()).stdout == "GL first: False\n"
