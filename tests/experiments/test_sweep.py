import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import contents, rows_of, wait_until

import worldmodel
from worldmodel import UserError
from worldmodel.experiments.sweeps import launchers
from worldmodel.experiments.sweeps.grid import SweepSettings, expand
from worldmodel.runs.metrics import latest_step
from worldmodel.settings.layers import resolve, shipped_sweep
from worldmodel.settings.parsing import parse, read_yaml

ROOT = Path(__file__).parents[2]
TINY = ["preset=debug", "env=gym:CartPole-v1", "agent=reinforce", "device=cpu"]


def runs_of(written, *words):
    return expand(parse([written]), parse(words), Path("runs"))[1]


def start_sweep(*words):
    command = [sys.executable, "-m", "worldmodel", "sweep", *map(str, words)]
    return subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def test_a_grid_is_a_product_and_the_command_line_pins_an_axis():
    grid = {"seed": [0, 1], "method": [{"agent": "dqn", "agent.n_step": 1}, {"agent": "sac"}]}
    written = {"steps": 5, "grid": grid}
    runs = runs_of(written)
    assert [run.label for run in runs[:2]] == [
        "seed=0 agent=dqn agent.n_step=1",
        "seed=0 agent=sac",
    ]
    assert runs[3].settings == {"steps": 5, "seed": 1, "agent.name": "sac"}
    pinned = runs_of(written, "seed=1", "steps=9")
    assert [run.folder.path for run in pinned] == [run.folder.path for run in runs[2:]]
    assert len(runs_of(written, "grid.seed=[3,4,5]")) == 6


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"seed": 1}, "needs a grid"),
        ({"grid": {"seed": 3}}, r"grid\.seed must be a list"),
        ({"grid": {"seed": []}}, r"grid\.seed must be a list"),
        ({"grid": {"seed": [1, 1]}}, "the same run"),
        ({"grid": {"eval.every": [2e2, 200]}}, "the same run"),
        ({"grid": {"env.hide": ["velocity", ["velocity"]]}}, "the same run"),
        ({"grid": {"steps": [1, 2]}}, "the same run"),
        ({"grid": {"seeds": [1]}}, "Did you mean 'seed'"),
        ({"grid": {"seed": [0], "other": [{"seed": 1}]}}, "Two axes"),
        ({"grid": {"seed": [0]}, "sweep.launcher": "pbs"}, r"sweep\.launcher"),
        ({"grid": {"seed": [0]}, "sweep": "slurm"}, "is a group"),
        ({"grid": {"seed": [*range(200)], "env.count": [*range(200)]}}, "40,000 runs"),
    ],
)
def test_a_mistake_in_the_grid_is_named(written, message):
    with pytest.raises(UserError, match=message):
        runs_of(written)


def test_every_run_is_checked_before_any_starts(tmp_path):
    cases = [{}, {"agent.layer": [8]}, {"env": "gym:CartPol-v1"}, {"init.checkpoint": "missing"}]
    with pytest.raises(
        UserError, match=r"(?s)Nothing was started.*agent\.layers.*CartPol.*missing"
    ):
        worldmodel.sweep(agent="dqn", grid={"case": cases}, logdir=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    ("name", "count"),
    [("planet_state", 18), ("planet_pixels", 12), ("all_agents", 108), ("carry_over", 24)],
)
def test_the_shipped_sweeps(name, count):
    runs = expand(parse([shipped_sweep(name)]), {}, Path())[1]
    assert len(runs) == count
    for run in runs:
        assert resolve(run.settings).agent.settings


def test_the_arguments_that_a_wandb_agent_writes_are_understood():
    sweep = read_yaml(ROOT / "configs/sweeps/wandb.yaml")
    assert sweep["command"][2:] == ["-m", "worldmodel", "train", "${args}"]
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    for end in (0, -1):
        chosen = {
            key: rule.get("value") or rule.get("values", [rule.get("min"), rule.get("max")])[end]
            for key, rule in sweep["parameters"].items()
        }
        command = {"args": {key: {"value": value} for key, value in chosen.items()}}
        settings = parse(create_sweep_command_args(command)["args"])
        assert settings == parse([chosen])
        assert resolve(settings).agent.settings


@pytest.mark.parametrize(
    ("words", "gpus", "machines"),
    [
        ("", 0, [("auto", 1)] * 4),
        ("sweep.cpus=2", 0, [("auto", 2)] * 2),
        ("threads=3 device=cpu", 2, [("cpu", 3)]),
        ("", 2, [("cuda:0", 1), ("cuda:1", 1)]),
        ("device=cuda sweep.jobs=3", 2, [("cuda:0", 1), ("cuda:1", 1), ("cuda:0", 1)]),
    ],
)
def test_cores_and_gpus_are_shared_out(tmp_path, monkeypatch, words, gpus, machines):
    monkeypatch.setattr(launchers, "usable_cores", lambda: 4)
    monkeypatch.setattr(launchers, "start_training", lambda *_: psutil.Process())
    options, runs = expand(parse([{"grid.seed": np.arange(9)}]), parse(words.split()), tmp_path)
    going, _ = launchers.Local(runs, options, gpus).poll()
    written = [read_yaml(run.file(".yaml")) for run in going]
    assert [(run["device"], run["threads"]) for run in written] == machines
    assert {run["steps"] for run in written} == {100_000}


def test_a_debug_trial_is_short_whatever_the_file_says():
    runs = runs_of(read_yaml(shipped_sweep("carry_over")), "preset=debug")
    assert {run.steps for run in runs} == {400}


def test_a_setting_beside_a_grid_is_its_base():
    given = parse([{"agent.batch": 16, "grid.method": [{}, {"agent.batch": 8}]}])
    assert [run.settings["agent.batch"] for run in expand({}, given, Path())[1]] == [16, 8]


def test_sbatch_options_as_people_type_them(tmp_path):
    typed = {"mail_type": ["END", "FAIL"], "exclusive": True, "hold": False, "comment": "a\nb"}
    options = SweepSettings(slurm={"options": typed}).slurm.options
    assert options == {"mail-type": "END,FAIL", "exclusive": True, "comment": "a b"}
    with pytest.raises(UserError, match=r"from sweep\.slurm\.minutes"):
        runs_of({"grid.seed": [0]}, "sweep.slurm.options.time=5")
    (tmp_path / "sweep.yaml").write_text("sweep.slurm.minutes: 2:00:00")
    for source in (tmp_path / "sweep.yaml", "sweep.slurm.minutes=2:00:00"):
        with pytest.raises(UserError, match="base 60"):
            parse([source])


def test_a_failure_stops_nothing_else_and_a_repeat_does_only_the_rest(tmp_path, no_media):
    words = [*TINY, "grid.seed=[0,1]", "sweep.jobs=1", "steps=3000", f"logdir={tmp_path}"]
    first, second = (run.folder for run in expand(parse(words[:5]), {}, tmp_path)[1])
    with first.lock():
        process = start_sweep(*words)
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 1
    assert "1 of 2 runs are finished" in output and "FAILED: Another process" in output

    done = contents(second.path)
    result = worldmodel.sweep(*words)
    assert (result.finished, result.failures) == ([first.path, second.path], {})
    assert contents(second.path) == done
    assert worldmodel.sweep(*words, steps=4000, dry_run=True).not_started == result.finished


@pytest.mark.parametrize("to_group", [False, True])
def test_an_interrupted_sweep_saves_its_runs(tmp_path, to_group):
    words = [*TINY, "grid.seed=[0]", "steps=1e8", "eval.every=1e8"]
    (run,) = expand(parse(words), {}, tmp_path)[1]
    process = start_sweep(*words, f"logdir={tmp_path}")
    wait_until(lambda: latest_step(run.folder.metrics) > 0)
    os.killpg(process.pid, signal.SIGINT) if to_group else process.terminate()
    output = process.communicate(timeout=60)[0]
    assert "The same command finishes the sweep" in output and "FAILED" not in output
    with run.folder.lock():
        assert run.folder.saved_steps()[-1] >= latest_step(run.folder.metrics)


def test_the_run_of_a_killed_sweep_is_followed(tmp_path, no_media):
    words = [*TINY, "env=gym:toy_envs:Slow-v0", "grid.seed=[0]", "steps=2000", "eval.every=1e4"]
    (run,) = expand(parse(words), {}, tmp_path)[1]
    process = start_sweep(*words, f"logdir={tmp_path}")
    wait_until(lambda: latest_step(run.folder.metrics) > 0)
    process.kill()
    process.communicate()
    result = worldmodel.sweep(*words, logdir=tmp_path)
    assert (result.finished, result.failures) == ([run.folder.path], {})
    assert run.file(".log").read_text().count("Running on") == 1


def test_a_sweep_hands_on_a_secret_without_writing_it(tmp_path):
    words = [*TINY, "env=gym:toy_envs:Locked-v0", "steps=20", f"logdir={tmp_path}"]
    result = worldmodel.sweep(*words, grid={"env.kwargs.api_key": ["open-sesame"]})
    assert len(result.finished) == 1
    assert not [path for path, data in contents(tmp_path).items() if b"sesame" in data]


def test_a_sweep_on_a_full_disk_names_the_cause(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(launchers, "write_settings", full)
    with pytest.raises(worldmodel.RunError, match="No space left"):
        worldmodel.sweep(*TINY, "grid.seed=[0]", logdir=tmp_path)


def test_gpus_are_looked_for_in_the_partition_that_gets_the_jobs(monkeypatch):
    from worldmodel.experiments.sweeps import slurm

    monkeypatch.setattr(slurm, "_ask", lambda *_: "batch* (null)\ngpu gpu:a100:4\ngpu (null)\n")
    assert slurm._has_gpus("gpu") and not slurm._has_gpus("batch")
    with pytest.raises(UserError, match=r"sweep\.slurm\.partition to one of gpu,"):
        slurm._has_gpus(None)


def test_slurm_needs_sbatch_but_a_dry_run_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    words = [*TINY, "grid.seed=[0]", "sweep.launcher=slurm", f"logdir={tmp_path}"]
    assert worldmodel.sweep(*words, dry_run=True).not_started
    with pytest.raises(UserError, match="needs sbatch"):
        worldmodel.sweep(*words)


@pytest.fixture
def slurm(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from local_slurm import local_slurm, missing_programs

    if missing_programs():
        pytest.skip(f"Slurm is not installed: {missing_programs()}")
    with local_slurm() as variables:
        monkeypatch.setenv("SLURM_CONF", variables["SLURM_CONF"])
        yield


def test_a_slurm_job_outlasts_a_time_out_a_preemption_and_its_sweep(tmp_path, slurm, no_media):
    words = [*TINY, "env=gym:toy_envs:Slow-v0", "steps=4000", "threads=1", "eval.every=4000"]
    words.append("env.kwargs.api_key=open-sesame")
    own = ["grid.seed=[0]", "sweep.launcher=slurm", "sweep.slurm.minutes=10"]
    (run,) = expand(parse(words + own), {}, tmp_path / "sweep")[1]
    words.append(f"logdir={tmp_path / 'sweep'}")

    def wait_for_restart(count):
        history = run.folder.history
        wait_until(lambda: history.exists() and history.read_text().count("Resuming") == count, 180)

    def wait_for_steps():
        saved = max(run.folder.saved_steps(), default=0)
        wait_until(lambda: latest_step(run.folder.metrics) > saved)

    with pytest.raises(UserError, match=r"(?s)Slurm refused.*partition"):
        worldmodel.sweep(*words, *own, "sweep.slurm.partition=absent")
    process = start_sweep(*words, *own)
    wait_for_steps()
    job = run.file(".job").read_text()
    subprocess.run(["scancel", "--signal=USR2", job], check=True)  # as before a time-out
    wait_for_restart(1)
    wait_for_steps()
    urgent = ["sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true"]
    subprocess.run(urgent, check=True)
    process.terminate()
    assert "The jobs go on" in process.communicate(timeout=60)[0]

    result = worldmodel.sweep(*words, *own)
    assert (result.finished, run.file(".job").read_text()) == ([run.folder.path], job)
    wait_for_restart(2)
    assert run.file(".log").read_text().count("Stopped at step") == 2
    assert rows_of(run.folder.path)[-1]["env_step"] >= 4000
    assert not [path for path, data in contents(tmp_path).items() if b"sesame" in data]
