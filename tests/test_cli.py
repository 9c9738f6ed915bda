import json
import subprocess
import sys
from pathlib import Path

import imageio.v3 as imageio
import pytest

from worldmodel.cli import main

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
    assert imageio.imread(video, plugin="FFMPEG").shape[1:] == (256, 256, 3)
    assert run("eval", folder, "--video", tmp_path / "clip.txt") == 2


def test_a_mistake_exits_2_without_a_traceback_or_torch():
    command = [sys.executable, "-X", "importtime", "-m", "worldmodel", "train", "[b]seeds=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith("Error: Unknown setting '[b]seeds'. Did you mean 'seed'?\n")
    assert "Traceback" not in done.stderr
    assert " torch" not in done.stderr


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
