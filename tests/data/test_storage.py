import resource

import pytest
import torch
from helpers import weights_of

import worldmodel
from worldmodel import UserError
from worldmodel.data import storage
from worldmodel.system.machine import PARALLEL_RUNS_VARIABLE, cpu_limits, free_memory, memory_limits

DQN = ("preset=debug", "agent=dqn", "env=gym:CartPole-v1", "device=cpu")


def test_replay_that_does_not_fit_in_memory_learns_the_same_from_disk(
    tmp_path, monkeypatch, capsys, no_media
):
    worldmodel.train(*DQN, logdir=tmp_path / "memory")
    assert "MiB in memory" in capsys.readouterr().err
    monkeypatch.setattr(storage, "free_memory", lambda: 1000)
    worldmodel.train(*DQN, logdir=tmp_path / "disk")
    assert f"on the disk of {tmp_path}" in capsys.readouterr().err
    torch.testing.assert_close(
        weights_of(tmp_path / "disk"), weights_of(tmp_path / "memory"), atol=0, rtol=0
    )
    assert len(list(tmp_path.iterdir())) == 2


def test_replay_that_fits_nowhere_is_refused_at_once(tmp_path):
    with pytest.raises(UserError, match=r"Lower agent\.replay\.capacity"):
        worldmodel.train(*DQN, "steps=1e15", "agent.replay.capacity=1e15", logdir=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_limit_on_the_process_counts(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (2**28, 2**28))
    assert free_memory() < 2**28


def test_parallel_runs_share_the_free_memory(monkeypatch):
    alone = free_memory()
    monkeypatch.setenv(PARALLEL_RUNS_VARIABLE, "4")
    assert free_memory() < 0.3 * alone


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/job/step",
            {"job/memory.max": "700", "job/step/memory.max": "max"}
            | {"job/cpu.max": "max 100", "job/step/cpu.max": "250 100"},
        ),
        (
            "5:cpu,cpuacct:/other\n4:memory:/job",
            {"memory/job/memory.limit_in_bytes": "700"}
            | {"cpu,cpuacct/cpu.cfs_quota_us": "250", "cpu,cpuacct/cpu.cfs_period_us": "100"},
        ),
        ("0::/as/the/host/calls/it", {"memory.max": "700", "cpu.max": "250 100"}),
    ],
    ids=["version 2", "version 1", "container"],
)
def test_the_jobs_limits_are_found(tmp_path, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(memory_limits(tmp_path)) == [700]
    assert list(cpu_limits(tmp_path)) == [2.5]
