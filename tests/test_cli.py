import json
import os
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import imageio_ffmpeg
import pytest
from helpers import AGENTS

from worldmodel.cli import main
from worldmodel.errors import UserError
from worldmodel.settings.layers import check_agent, shipped_agents

ROOT = Path(__file__).parents[1]


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    return stopped.value.code


def test_train_then_eval(tmp_path, capsys):
    command = [sys.executable, ROOT / "scripts/train.py", "--preset=debug", "env=gym:CartPole-v1"]
    trained = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert trained.stdout.startswith("Final return")
    assert "Warning" not in trained.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    assert (folder / "media/learning_curve.png").exists()

    video = tmp_path / "new/clip.mp4"
    assert run("eval", folder, "--episodes", 3, "--json", "--video", video, "env.time_limit=6") == 0
    assert json.loads(capsys.readouterr().out) == {
        "mean_return": 6,
        "returns": [6] * 3,
        "lengths": [6] * 3,
    }
    facts, *frames = imageio_ffmpeg.read_frames(str(video))
    assert (facts["size"], len(frames)) == ((256, 256), 4)
    assert run("eval", folder, "--video", tmp_path / "clip.txt") == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("[b]seeds=1", "Unknown setting '[b]seeds'. Did you mean 'seed'?"),
        ("agent.bach=4", "Unknown setting 'agent.bach'. Did you mean 'agent.batch'?"),
        ("agent=dqn agent.bins=1", "Invalid agent.bins=1: Input should be greater than"),
        ("agent.length=3", "agent.length must be at least agent.warm_up + 2."),
    ],
)
def test_a_mistake_exits_2_without_a_traceback_or_torch(words, message):
    command = [sys.executable, "-X", "importtime", "-m", "worldmodel", "train", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith(f"Error: {message}")
    assert "Traceback" not in done.stderr
    assert " torch" not in done.stderr


@pytest.mark.parametrize("agent", AGENTS)
def test_the_early_check_knows_each_agents_own_settings(agent):
    named = shipped_agents()[agent]
    assert resolve_name(named["class"]).settings_class is resolve_name(named["settings"])


def test_the_early_check_knows_each_preset():
    words = {"agent.name": "planet_cem", "agent.planner.elites": 200}
    check_agent(words | {"preset": "gpu"})
    with pytest.raises(UserError, match="must not exceed"):
        check_agent(words)


def test_the_early_check_lets_a_resumed_run_be_another_agent(tmp_path, no_media):
    words = ["preset=debug", "agent=dqn", "env=gym:CartPole-v1", "steps=20"]
    assert run("train", *words, f"logdir={tmp_path}") == 0
    assert run("train", f"logdir={tmp_path}", "steps=40", "agent.epsilon.end=0.5") == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
@pytest.mark.parametrize(
    ("chosen", "spins"),
    [({}, 2000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)],
)
def test_idle_threads_soon_sleep_unless_the_user_has_chosen(chosen, spins):
    unset = ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")
    variables = {key: value for key, value in os.environ.items() if key not in unset}
    variables |= chosen | {"OMP_DISPLAY_ENV": "verbose"}
    command = [sys.executable, "-c", "import worldmodel; worldmodel.train"]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr


def test_doctor_times_a_frame(needs_gl, capsys):
    assert run("doctor") == 0
    assert "ms for a 64x64 frame" in capsys.readouterr().out


def test_doctor_names_the_fix_for_each_fault(monkeypatch, capsys):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert run("doctor") == 0
    faults = "\n".join(
        line for line in capsys.readouterr().out.splitlines() if line.startswith("FIX")
    )
    for fix in ("install g++", "Unset it", "wandb login"):
        assert fix in faults


@pytest.mark.parametrize("where", ["component", "attribute"])
def test_a_module_replaced_too_late_is_named_in_one_line(tmp_path, monkeypatch, capsys, where):
    monkeypatch.setattr("toy_agents.Replaced.where", where)
    assert (
        run("train", "agent=toy_agents:Replaced", "env=gym:CartPole-v1", f"logdir={tmp_path}") == 2
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert "self.components" in line


@pytest.mark.parametrize(
    ("ffmpeg", "status", "message"), [("absent", 2, "needs ffmpeg"), ("false", 1, "ffmpeg failed")]
)
def test_a_video_that_cannot_be_written_is_named(
    tmp_path, monkeypatch, capsys, ffmpeg, status, message
):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", ffmpeg)
    stored = Path(__file__).parent / "fixtures/0.1.0/dqn"
    assert run("eval", stored, "--video", tmp_path / "clip.mp4") == status
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_long_evaluation_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr("worldmodel.training.evaluation._SECONDS_BETWEEN_LINES", 0)
    assert run("eval", Path(__file__).parent / "fixtures/0.1.0/dqn") == 0
    assert "Evaluating: 0 of 2 episodes" in capsys.readouterr().err
