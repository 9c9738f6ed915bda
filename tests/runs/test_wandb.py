"""The real client, offline."""

import json
import shutil
import socket
import subprocess
import sys
from itertools import chain
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
from helpers import contents, rows_of, start_training, wait_until, weights_of

import worldmodel
from worldmodel.runs.artifacts import import_wandb

RUN = (
    "preset=debug",
    "env=gym:Pendulum-v1",
    "env.time_limit=50",
    "env.obs=both",
    "env.image_size=16",
)


@pytest.fixture
def wandb():
    client = import_wandb()
    yield client
    client.teardown()


def read_back(folder):
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    return file.parent, records_in(file)


def records_in(file):
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(file)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_a_run_reads_back_whole(wandb, tmp_path):
    worldmodel.train(*RUN, "wandb={project: tests, group: smoke}", logdir=tmp_path)
    folder, records = read_back(tmp_path)
    of_type = {
        kind: [r[kind] for r in records if r["type"] == kind]
        for kind in ("run", "metric", "history", "stats", "exit")
    }
    (run,) = of_type["run"]
    assert (run["project"], run["run_group"]) == ("tests", "smoke")
    assert run["config"]["update"]["agent"]["sac"]["n_step"] == 3
    assert [(m["glob_name"], m["step_metric"]) for m in of_type["metric"][:1]] == [
        ("*", "env_step")
    ]
    assert (of_type["stats"], of_type["exit"][0]["exit_code"]) == ([], 0)

    rows = [record["item"] for record in of_type["history"]]
    scalars = [{k: v for k, v in row.items() if k[0] != "_"} for row in rows if "time" in row]
    assert scalars == [row | {"row": n} for n, row in enumerate(rows_of(tmp_path), 1)]
    assert not run.get("host")
    media = [row for row in rows if "time" not in row]
    assert [row["env_step"] for row in media] == [200, 400]
    for key in ("eval/video", "prediction/image", "prediction/state"):
        assert all((folder / "files" / row[f"{key}.path"]).stat().st_size for row in media)


def test_it_is_off_until_a_project_is_named(tmp_path):
    worldmodel.train(*RUN, "steps=20", logdir=tmp_path)
    assert not (tmp_path / "wandb").exists()


def test_without_credentials_it_logs_offline_and_says_so(wandb, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("WANDB_MODE")
    real_init, modes = wandb.init, []

    def offline_only(**arguments):
        modes.append(arguments["mode"])
        return real_init(**arguments | {"mode": "offline"})

    monkeypatch.setattr(wandb, "init", offline_only)
    worldmodel.train(*RUN, "steps=20", "wandb.project=tests", logdir=tmp_path)
    assert modes == ["offline"]
    assert "no credentials" in capsys.readouterr().err
    assert any(record["type"] == "history" for record in read_back(tmp_path)[1])


def test_without_a_connection_it_logs_offline(wandb, tmp_path, monkeypatch, capsys):
    real_init = wandb.init

    def unreachable(**arguments):
        if arguments["mode"] != "offline":
            raise wandb.errors.CommError("timed out")
        return real_init(**arguments)

    monkeypatch.setattr(wandb, "init", unreachable)
    monkeypatch.setattr("worldmodel.runs.wandb_logger.has_credentials", lambda: True)
    worldmodel.train(*RUN, "steps=20", "wandb={project: tests, mode: online}", logdir=tmp_path)
    assert "could not connect (timed out)" in capsys.readouterr().err
    assert any(record["type"] == "history" for record in read_back(tmp_path)[1])


@pytest.mark.parametrize(
    "broken", ["wandb.init", "wandb.Run.log", "wandb.Video", "wandb.Run.finish"]
)
def test_its_failures_never_stop_training(wandb, tmp_path, monkeypatch, capsys, broken):
    def fail(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(broken, fail)
    worldmodel.train(*RUN, "steps=120", "wandb.project=tests", logdir=tmp_path)
    assert "eval/return" in rows_of(tmp_path)[-1]
    assert "no route" in capsys.readouterr().err


def test_a_resumed_run_is_the_same_run_in_a_segment_of_its_own(wandb, tmp_path):
    for steps in (100, 150, 150):
        worldmodel.train(*RUN, "env.obs=state", "wandb.project=tests", steps=steps, logdir=tmp_path)
    segments = [records_in(file) for file in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    runs = [record["run"] for records in segments for record in records if record["type"] == "run"]
    assert (len(segments), len({run["run_id"] for run in runs})) == (3, 1)
    items = [
        r["history"]["item"] for records in segments for r in records if r["type"] == "history"
    ]
    logged = sorted((item["time"], item["env_step"]) for item in items if "time" in item)
    assert logged == [(row["time"], row["env_step"]) for row in rows_of(tmp_path)]


@pytest.mark.parametrize("checkpoint_every", [50, 10**6], ids=["W&B behind", "W&B ahead"])
def test_after_a_kill_every_row_arrives_once(wandb, tmp_path, checkpoint_every):
    words = ["preset=debug", "agent=reinforce", "env=gym:toy_envs:Slow-v0", "wandb.project=tests"]
    words += ["env.kwargs.api_key=open-sesame", "log.every=1", "eval.every=1e6", "steps=900"]
    words += [f"checkpoint.every={checkpoint_every}", f"logdir={tmp_path}"]
    process = start_training(*words)
    wait_until(lambda: len(rows_of(tmp_path)) > 600)
    process.kill()
    process.communicate()
    worldmodel.train(*words)
    segments = [records_in(file) for file in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    held = [
        [r["history"]["item"].get("row") for r in s if r["type"] == "history"] for s in segments
    ]
    assert all(held) and sorted(filter(None, chain(*held))) == list(
        range(1, len(rows_of(tmp_path)) + 1)
    )
    for private in (b"sesame", socket.gethostname().encode()):
        found = [path for path, data in contents(tmp_path).items() if private in data]
        assert len(private) < 6 or not found  # a short host name could be there by chance


@pytest.mark.parametrize("by_variables", [False, True])
def test_a_name_and_tags(tmp_path, monkeypatch, by_variables):
    given = {"project": "tests", "name": "mine", "tags": "a,b"}
    for key, value in given.items() if by_variables else ():
        monkeypatch.setenv(f"WANDB_{key.upper()}", value)
    words = [] if by_variables else [f"wandb.{key}={value}" for key, value in given.items()]
    start_training(
        "preset=debug", "env=gridworld:static", "agent=dqn", "steps=9", *words, f"logdir={tmp_path}"
    ).communicate()
    (run,) = [record["run"] for record in read_back(tmp_path)[1] if record["type"] == "run"]
    assert (run["project"], run["display_name"], run["tags"]) == ("tests", "mine", ["a", "b"])


def test_weights_go_up_as_an_artifact_and_a_run_starts_from_one(
    wandb, tmp_path, monkeypatch, no_media
):
    words = ["preset=debug", "env=gridworld:static", "agent=dqn", "steps=9"]
    first = worldmodel.train(
        *words, "wandb={project: tests, artifacts: true}", logdir=tmp_path / "a"
    )
    (logged,) = [r["artifact"] for r in read_back(first.logdir)[1] if r["type"] == "artifact"]
    assert {"best", "final"} <= set(logged["aliases"])
    assert [entry["path"] for entry in logged["manifest"]["contents"]] == ["weights.safetensors"]

    def download(root):
        return shutil.copytree(
            first.files["best"], root, ignore=shutil.ignore_patterns("training*")
        )

    api = create_autospec(wandb.Api)  # which holds the calls to the client's own signatures
    api.return_value.artifact.return_value = SimpleNamespace(digest="0f", download=download)
    monkeypatch.setattr(wandb, "Api", api)
    init = {"checkpoint": f"wandb:team/tests/{logged['name']}:best"}
    with pytest.raises(worldmodel.UserError, match="wandb login"):
        worldmodel.train(*words, init=init, logdir=tmp_path / "b")
    monkeypatch.setattr("worldmodel.runs.artifacts.has_credentials", lambda: True)
    second = worldmodel.train(*words, init=init, seed=1, logdir=tmp_path / "b")
    api.return_value.artifact.assert_called_once_with(init["checkpoint"].removeprefix("wandb:"))
    start, source = weights_of(second.logdir / "checkpoints/0"), weights_of(first.logdir)
    assert all(start[name].equal(source[name]) for name in source)
