"""scripts/check_gpu.py must be able to fail."""

import runpy
from functools import partial
from pathlib import Path

import pytest


@pytest.fixture
def script():
    return runpy.run_path(str(Path(__file__).parents[1] / "scripts/check_gpu.py"))


def test_a_bad_exit_status_is_a_failure(script, tmp_path):
    programs = {"sound": "", "crash": "1 / 0"}
    for name, program in programs.items():
        (tmp_path / name).write_text(program)
    steps = {name: partial(script["run_python"], str(tmp_path / name)) for name in programs}
    assert [failure.partition(":")[0] for failure in script["run_all"](steps)] == ["crash"]


def test_a_low_return_is_a_failure(script):
    words = "preset=debug agent=dqn env=gridworld:static steps=50"
    with pytest.raises(script["CheckFailedError"], match="below 11"):
        script["check_learning"](words, min_return=11)


def test_a_fall_back_to_eager_code_is_a_failure(script, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    words = "preset=debug agent=dqn env=gridworld:static steps=50 compile=true"
    with pytest.raises(script["CheckFailedError"], match="fell back"):
        script["check_learning"](words, min_return=-99)
