"""A stranger's run executes nothing, and the user's secrets are written nowhere."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import contents

import worldmodel
from worldmodel import UserError
from worldmodel.settings.secrets import PLACEHOLDER, redact

pytestmark = pytest.mark.usefixtures("no_media")
DEBUG = ("preset=debug", "agent=dqn", "steps=20")
LOCKED = "env=gym:toy_envs:Locked-v0"
KEY = "env.kwargs.api_key=open-sesame"


@pytest.fixture(scope="module")
def locked_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locked")
    table = {"env.kwargs.table": {1: (5.0, float("inf"))}}
    return worldmodel.train(*DEBUG, LOCKED, KEY, table, logdir=folder).logdir


@pytest.mark.parametrize(
    "start", [["-m", "worldmodel"], ["-P", "-c", "from worldmodel.cli import main; main()"]]
)
def test_the_current_folder_serves_only_named_modules_and_their_imports(tmp_path, start):
    worldmodel.train(*DEBUG, "env=gym:CartPole-v1", logdir=tmp_path)
    for name in ("dill", "pynvml", "optree", "absent_library"):
        (tmp_path / f"{name}.py").write_text("open('executed', 'w')")
    (tmp_path / "sibling.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv")
    (tmp_path / "by_name.py").write_text("from sibling import CartPoleEnv")
    (tmp_path / "mine.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'by_name:CartPoleEnv')"
    )
    root = {"PYTHONPATH": str(Path(worldmodel.__file__).parents[1])}
    command = [sys.executable, *start, "eval", ".", "env=gym:mine:Mine-v0"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | root, check=True)
    assert not (tmp_path / "executed").exists()


def test_a_runs_config_imports_nothing_until_the_user_names_it(locked_run, tmp_path):
    alone = shutil.copy(locked_run / "config.yaml", tmp_path / "copied.yaml")
    for file in (locked_run / "config.yaml", alone):
        for command in (worldmodel.train, worldmodel.sweep):
            with pytest.raises(UserError, match=f"If you trust it, add {LOCKED}"):
                command(file, logdir=tmp_path / "new")
    assert worldmodel.train(alone, LOCKED, KEY, logdir=tmp_path / "new").env_step == 20


def test_a_runs_config_gives_no_shell_lines_to_slurm(tmp_path):
    (tmp_path / "config.yaml").write_text("format: 2\nsweep.slurm.setup: touch executed")
    with pytest.raises(UserError, match=r"cannot set sweep\.slurm\.setup"):
        worldmodel.sweep(tmp_path / "config.yaml", "grid.seed=[0]")


def test_a_secret_is_in_no_file_and_is_asked_for_again(locked_run, tmp_path):
    copy = shutil.copytree(locked_run, tmp_path / "run")
    for command, words in ((worldmodel.evaluate, [copy]), (worldmodel.train, [f"logdir={copy}"])):
        with pytest.raises(UserError, match=r"Give env\.kwargs\.api_key again"):
            command(*words, LOCKED)
    worldmodel.train(LOCKED, KEY, steps=30, logdir=copy)
    worldmodel.report(copy, out=tmp_path / "report")
    assert not [path for path, data in contents(tmp_path).items() if b"sesame" in data]


def test_an_error_does_not_quote_a_secret(tmp_path):
    with pytest.raises(UserError, match="wrong key") as error:
        worldmodel.train(*DEBUG, LOCKED, "env.kwargs.api_key=hunter2", logdir=tmp_path)
    assert "hunter2" not in str(error.value)


def test_other_arguments_are_saved_exactly(locked_run):
    assert worldmodel.load(locked_run).config.env.kwargs["table"] == {1: (5.0, float("inf"))}
    assert worldmodel.evaluate(locked_run, LOCKED, KEY).returns == [50]


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        *[(name, "x", True) for name in ("key", "apiKey", "HF_TOKEN", "client_secret", "passwd")],
        *[(name, "x", True) for name in ("api_keys", "api_key_2", "dbpassword", "auth.user")],
        ("service_token", "a81Fx", True),
        ("token.value", "a81Fx", True),
        ("server", "https://example.org/?api_key=1", True),
        ("task_key", "reach", False),
        ("max_tokens", 4096, False),
        ("password", 123456, True),
        ("server", "tcp://me:pw@example.org", True),
        ("server", "tcp://example.org:80", False),
        *[(name, "x", False) for name in ("obs_key", "keyboard", "monkey", "tokenizer")],
        ("has_key", True, False),
        ("key", 2, False),
    ],
)
def test_which_values_are_secret(name, value, is_secret):
    shown = PLACEHOLDER if is_secret else value
    for place in (lambda v: {f"env.kwargs.{name}": v}, lambda v: {"agent": {"a": [{name: v}]}}):
        assert redact(place(value)) == place(shown)
