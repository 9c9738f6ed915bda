import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import AGENTS, contents, rows_of, start_training, timeless_rows, wait_until, weights_of

import worldmodel
from worldmodel import RunError, UserError
from worldmodel.backend.optimiser import Optimiser
from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.runs.folder import RunFolder
from worldmodel.system import signals
from worldmodel.training.evaluation import Evaluator
from worldmodel.training.loop import Loop

pytestmark = pytest.mark.usefixtures("no_media")
DEBUG = ("preset=debug", "device=cpu", "threads=1", "checkpoint.every=100")
DQN = (*DEBUG, "agent=dqn", "env=gym:CartPole-v1")


class Killed(BaseException):
    """Nothing catches it, so nothing is saved."""


def kill():
    raise Killed


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


def train_until(method, call, action, *words, **settings):
    """Train, with `action` taken before that call of that method."""
    calls = iter(range(1, 10**9))
    owner = {"advance": Loop, "step": Optimiser, "run": Evaluator}[method]
    original = getattr(owner, method)

    def wrapped(*arguments):
        if next(calls) == call:
            action()
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises((Killed, KeyboardInterrupt)):
        patch.setattr(owner, method, wrapped)
        worldmodel.train(*words, **settings)


def stored_steps(folder):
    return sum(int(path.stem.split("-")[1]) for path in folder.glob("episodes/*"))


def assert_same_run(folder, reference):
    torch.testing.assert_close(weights_of(folder), weights_of(reference), atol=0, rtol=0)
    assert timeless_rows(folder) == timeless_rows(reference)
    times = [row["time"] for row in rows_of(folder)]
    assert times == sorted(times)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return worldmodel.train(*DQN, logdir=tmp_path_factory.mktemp("finished")).logdir


@pytest.fixture
def copy(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "copy é"))


@pytest.mark.parametrize("task", ["gym:CartPole-v1", "dmc:reacher-easy"])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_run_stopped_in_every_phase_ends_as_one_never_stopped(tmp_path, agent, task):
    words = [*DEBUG, f"agent={agent}", f"env={task}", "env.count=2", "env.time_limit=37"]
    words += ["env.action_repeat=1", "agent.adam.decay_steps=300" if agent != "sac" else "seed=1"]
    worldmodel.train(*words, logdir=tmp_path / "whole")
    for method, call, action in [
        ("advance", 9, kill),
        ("advance", 21, interrupt),  # among the random steps
        ("step", 2, interrupt),  # with more updates due
        ("run", 1, interrupt),
        ("advance", 60, kill),
        ("run", 1, kill),
    ]:
        train_until(method, call, action, *words, logdir=tmp_path / "cut")
    worldmodel.train(*words, logdir=tmp_path / "cut")
    assert_same_run(tmp_path / "cut", tmp_path / "whole")
    assert stored_steps(tmp_path / "cut") == stored_steps(tmp_path / "whole")


@pytest.mark.parametrize(
    "words",
    [
        ["agent=dqn", "env=gridworld:random", "agent.replay.capacity=50"],
        ["agent=sac", "env=gym:Hopper-v5", "env.count=2", "env.workers=1"],
        ["agent=a3c", "env=gridworld:random", "env.obs=pixels", "env.image_size=16"],
        ["agent=dqn", "env=gym:Pendulum-v1", "agent.replay.capacity=90"],
    ],
    ids=["full replay", "simulator processes", "pixels", "episodes in pieces"],
)
def test_so_does_one_with(tmp_path, words, monkeypatch):
    monkeypatch.setattr("worldmodel.data.recorder.PIECE", 48)
    worldmodel.train(*DEBUG, *words, logdir=tmp_path / "whole")
    train_until("advance", 170, interrupt, *DEBUG, *words, logdir=tmp_path / "cut")
    worldmodel.train(*DEBUG, *words, logdir=tmp_path / "cut")
    assert_same_run(tmp_path / "cut", tmp_path / "whole")


def test_the_same_command_finds_its_run_with_no_logdir(tmp_path, monkeypatch, finished):
    monkeypatch.chdir(tmp_path)
    train_until("advance", 250, kill, *DQN)
    assert_same_run(worldmodel.train(*DQN).logdir, finished)
    assert worldmodel.train(*DQN, steps=420).env_step == 420
    assert len(list(Path("runs").iterdir())) == 1
    worldmodel.train(*DQN, "agent.batch=8", "steps=5")
    assert len(list(Path("runs").iterdir())) == 2


def test_running_a_finished_run_again_changes_nothing(copy, capsys):
    before = contents(copy)
    result = worldmodel.train(*DQN, "log.every=7", logdir=copy)
    assert result.evaluation.mean_return == rows_of(copy)[-1]["eval/return"]
    assert "This run is finished" in capsys.readouterr().err
    assert contents(copy) == before


def test_a_copied_runs_config_continues_the_copy(copy, finished):
    assert worldmodel.train(copy / "config.yaml", steps=420).logdir == copy
    assert worldmodel.inspect(finished)["env_step"] == 400
    assert (copy / "history.txt").read_text() == "Resuming from step 400\n  steps: 400 -> 420\n"


def test_a_new_fixed_temperature_is_applied(tmp_path):
    for steps, initial in ((140, 0.2), (180, 0.01)):
        temperature = {"agent.sac.temperature": {"tune": False, "initial": initial}}
        worldmodel.train(*DEBUG, "agent=sac", temperature, steps=steps, logdir=tmp_path)
        assert rows_of(tmp_path)[-2]["sac/temperature"] == pytest.approx(initial)


def test_a_checkpoint_does_not_grow_with_a_long_episode(tmp_path):
    words = [
        *DQN,
        "env=gym:toy_envs:Counter-v0",
        "env.time_limit=9000",
        "agent.replay.steps_per_update=1e6",
    ]
    worldmodel.train(*words, "eval.every=1e6", "checkpoint.every=1e6", steps=5000, logdir=tmp_path)
    (steps,) = load_checkpoint(tmp_path, training=True).training["loop"]["agent"]["recorder"][
        "open"
    ]
    assert len(steps["reward"]) + stored_steps(tmp_path) == 5001
    assert len(steps["reward"]) < 2048


def test_more_steps_give_the_longer_run(copy, tmp_path, capsys):
    worldmodel.train(logdir=copy, steps=600)
    assert "Resuming from step 400\n  steps: 400 -> 600\n" in capsys.readouterr().err
    horizon = {"agent.adam.decay_steps": 400, "agent.epsilon.steps": 80}  # that of the first steps
    whole = worldmodel.train(*DQN, horizon, steps=600, logdir=tmp_path / "whole")
    assert_same_run(copy, whole.logdir)


def test_a_setting_that_is_no_longer_given_is_named(tmp_path, capsys):
    worldmodel.train(*DQN, "agent.discount=0.5", steps=20, logdir=tmp_path)
    worldmodel.train(*DQN, steps=20, logdir=tmp_path)
    assert "though not given now: agent.discount=0.5\n" in capsys.readouterr().err


def test_fine_tuning_from_a_source_that_has_moved_on_is_another_run(copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [*DQN, f"init.checkpoint={copy}", "steps=20"]
    first = worldmodel.train(*words).logdir
    worldmodel.train(logdir=copy, steps=420)
    second = worldmodel.train(*words).logdir
    assert first != second == worldmodel.train(*words).logdir
    assert len(worldmodel.report("runs", out="report").tables["scores"].rows) == 2
    with pytest.raises(UserError, match=r"weights in init\.checkpoint=400-\w+, not 420-"):
        worldmodel.train(*words, logdir=first)
    shutil.rmtree(copy)
    assert worldmodel.train(*words).logdir == second


def test_a_new_learning_rate_is_applied_and_listed(copy, finished, capsys):
    worldmodel.train(*DQN, "agent.adam.learning_rate=1e-30", steps=500, logdir=copy)
    assert "agent.adam.learning_rate: 0.001 -> 1e-30" in capsys.readouterr().err
    name = "critic.online.network.0.weight"
    assert torch.equal(weights_of(copy)[name], weights_of(finished)[name])
    assert "1.0e-30" in (copy / "config.yaml").read_text()


def test_a_new_update_ratio_counts_from_now(copy):
    worldmodel.train(*DQN, "agent.replay.steps_per_update=10", steps=500, logdir=copy)
    assert [row["updates"] for row in rows_of(copy) if "updates" in row][-2:] == [19, 19 + 11]


def test_a_new_batch_size_is_applied(tmp_path):
    for steps, batch in ((150, 4), (200, 7)):
        worldmodel.train(
            *DEBUG, f"agent.batch={batch}", "env=gym:CartPole-v1", steps=steps, logdir=tmp_path
        )
    assert worldmodel.load(tmp_path).config.agent.settings.batch == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("agent=sac", "agent.name=dqn, not sac"),
        ("env=gym:Acrobot-v1", "env.name=gym:CartPole-v1, not gym:Acrobot-v1"),
        ("env.kwargs.sutton_barto_reward=true", "env.kwargs.sutton_barto_reward=None, not True"),
        ("env.obs=pixels", "env.obs=None, not pixels"),
        ("agent.layers=[9]", r"agent.layers=\[16\], not \[9\]"),
        ("agent.activation=relu", "agent.activation=silu, not relu"),
        ("seed=1", "seed=0, not 1"),
        ("agent.discount=0.1", "agent.discount=0.99, not 0.1. It is finished"),
        ("steps=200", "steps=400, not 200. It is finished"),
    ],
)
def test_another_experiment_is_refused_by_name(copy, change, message):
    before = contents(copy)
    with pytest.raises(UserError, match=message):
        worldmodel.train(*DQN, change, logdir=copy)
    assert contents(copy) == before


def test_two_processes_cannot_share_a_folder(copy):
    with RunFolder(copy).lock():
        other = start_training(*DQN, f"logdir={copy}")
        output, _ = other.communicate()
    assert (other.returncode, f"delete {copy}/.lock" in output) == (2, True)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-40] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("file", ["weights.safetensors", "training.safetensors"])
@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: os.truncate(path, 999)])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(copy, finished, capsys, file, damage):
    damage(copy / "checkpoints/400" / file)
    with (copy / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"env_st')
    worldmodel.train(*DQN, logdir=copy)
    printed = capsys.readouterr().err
    assert f"{file} is damaged" in printed
    assert "Resuming from step 300" in printed
    assert (copy / "checkpoints/400.damaged").is_dir()
    assert_same_run(copy, finished)


def test_with_no_whole_checkpoint_nothing_is_touched(copy):
    for path in copy.glob("checkpoints/*/weights.safetensors"):
        flip_a_bit(path)
    before = contents(copy)
    with pytest.raises(UserError, match="checksum"):
        worldmodel.train(*DQN, logdir=copy)
    assert contents(copy) == before


def test_a_lost_episode_file_costs_only_its_episodes(copy, capsys):
    lost = min(copy.glob("episodes/*"))
    os.truncate(lost, 100)
    assert worldmodel.train(*DQN, steps=450, logdir=copy).env_step == 450
    assert lost.name in capsys.readouterr().err


def test_lost_files_cost_no_intact_ones(tmp_path):
    words = [*DQN, "env=gym:Pendulum-v1", "agent.replay.steps_per_update=500", "eval.every=1e6"]
    worldmodel.train(*words, steps=1200, logdir=tmp_path)
    *intact, one, two = sorted(tmp_path.glob("episodes/*"))
    one.unlink()
    two.unlink()
    worldmodel.train(*words, steps=2000, logdir=tmp_path)
    assert [path.exists() for path in intact] == [True] * 4


def test_episodes_that_end_within_a_decision_all_fit_in_replay(tmp_path):
    words = ["env.action_repeat=8", "agent.replay.steps_per_update=500", "eval.every=1e6"]
    worldmodel.train(*DQN, *words, steps=3000, logdir=tmp_path)
    files = [np.load(path) for path in tmp_path.glob("episodes/*")]
    episodes = sum("train/return" in row for row in rows_of(tmp_path))
    assert sum(file["is_first"].sum() for file in files) == episodes


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, finished):
    """The system refuses to write past a file size limit much as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    train_until("advance", 150, kill, *DQN, logdir=tmp_path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
    try:
        with pytest.raises(RunError, match="Its checkpoints are whole"):
            worldmodel.train(*DQN, logdir=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["0", "100"]
    assert_same_run(worldmodel.train(*DQN, logdir=tmp_path).logdir, finished)


def test_the_latest_few_and_the_best_are_kept(tmp_path, monkeypatch):
    scores = iter([1, 9, 3, 2, 4, 1, 1, 1])
    run = Evaluator.run

    def scored(*arguments):
        result, recording = run(*arguments)
        return type(result)([next(scores)], result.lengths), recording

    monkeypatch.setattr(Evaluator, "run", scored)
    result = worldmodel.train(*DQN, "eval.every=70", "checkpoint.keep=2", logdir=tmp_path)
    assert RunFolder(tmp_path).saved_steps() == [140, 300, 400]
    assert result.files["best"].name == "140"


def test_a_slow_run_is_saved_by_the_clock(tmp_path):
    train_until("advance", 6, kill, *DQN, "checkpoint.minutes=1e-9", logdir=tmp_path)
    assert worldmodel.inspect(tmp_path)["env_step"] == 5


def test_disk_and_checkpoints_level_off_at_capacity(tmp_path):
    words = [*DQN, "agent.replay={capacity: 300, steps_per_update: 100}", "eval.every=1e6"]
    sizes = []
    for steps in (600, 3000):
        result = worldmodel.train(*words, "env.time_limit=10", steps=steps, logdir=tmp_path)
        sizes.append((result.files["checkpoint"] / "training.safetensors").stat().st_size)
    assert 300 <= stored_steps(tmp_path) < 300 + 4 * 110
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.parametrize("agent", ["dqn", "reinforce"])
def test_an_unknown_environment_is_never_replayed_and_its_episode_times_out(
    tmp_path, monkeypatch, agent
):
    from toy_envs import Counter

    words = [*DEBUG, f"agent={agent}", "env=gym:toy_envs:Counter-v0", "steps=30"]
    train_until("advance", 16, interrupt, *words, logdir=tmp_path)
    with pytest.raises(UserError, match="If you trust it, add env=gym:toy_envs:Counter-v0"):
        worldmodel.train(logdir=tmp_path)
    taken, step = [], Counter.step
    monkeypatch.setattr(Counter, "step", lambda *arguments: taken.append(1) or step(*arguments))
    worldmodel.train(*words, logdir=tmp_path)
    probe = 2 * 4 + 9
    assert len(taken) == probe + (30 - 14) + 10  # then the rest of the run, and its evaluation
    if agent == "dqn":
        files = [np.load(path) for path in sorted(tmp_path.glob("episodes/*"))]
        ends = np.concatenate([file["state"][file["is_last"], 0] for file in files])
        assert ends.tolist() == [10, 4, 10]
        assert not any(file["is_terminal"].any() for file in files)
    else:
        assert load_checkpoint(tmp_path, training=True).training["loop"]["updates"] == 3


def test_a_signal_stops_even_a_stuck_simulator_and_saves(tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "PATIENCE_SECONDS", 0.6)
    monkeypatch.setattr(
        "toy_envs.time.sleep", lambda _: [interrupt(), signal.pause(), signal.pause()]
    )
    kwargs = {"first": str(tmp_path / "first"), "trouble": "hang always"}
    with pytest.raises(KeyboardInterrupt):
        worldmodel.train(
            *DEBUG, "env=gym:toy_envs:Troubled-v0", env={"kwargs": kwargs}, logdir=tmp_path / "run"
        )
    assert worldmodel.inspect(tmp_path / "run")["env_step"] == 41


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
def test_a_real_process_goes_on_after_a_signal(tmp_path, number):
    words = [*DQN, "steps=3000", "eval.every=1000", "checkpoint.every=500"]
    process = start_training(*words, f"logdir={tmp_path / 'cut'}")
    wait_until(lambda: len(rows_of(tmp_path / "cut")) > 40)
    process.send_signal(number)
    process.communicate(timeout=30)
    assert process.returncode == (-9 if number == signal.SIGKILL else 128 + number)
    for name in ("cut", "whole"):
        worldmodel.train(*words, logdir=tmp_path / name)
    assert_same_run(tmp_path / "cut", tmp_path / "whole")


def test_closing_the_terminal_saves(tmp_path):
    ours, theirs = pty.openpty()
    words = [*DQN, "steps=1e7", "eval.every=1e7", "checkpoint.every=1e7", f"logdir={tmp_path}"]
    command = [sys.executable, "-m", "worldmodel", "train", *words]
    process = subprocess.Popen(command, preexec_fn=lambda: os.login_tty(theirs))
    wait_until(lambda: len(rows_of(tmp_path)) > 5)
    os.close(ours)
    os.close(theirs)
    process.wait(30)
    assert worldmodel.inspect(tmp_path)["env_step"] >= rows_of(tmp_path)[-1]["env_step"] > 0


def test_episode_files_of_a_lost_future_are_deleted(copy):
    (copy / "checkpoints/400").rename(copy / "elsewhere")
    result = worldmodel.train(*DQN, "agent.epsilon={start: 0, end: 0}", steps=700, logdir=copy)
    numbers = [int(path.name[:8]) for path in sorted(result.logdir.glob("episodes/*"))]
    assert numbers == list(range(len(numbers)))


@pytest.mark.parametrize("call", ["stat", "iterdir"])
def test_a_run_that_may_not_be_read_is_not_said_to_be_absent(tmp_path, monkeypatch, call):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(type(tmp_path), call, refuse)
    with pytest.raises(UserError, match="Permission denied"):
        worldmodel.inspect(tmp_path)
