from contextlib import closing

import gymnasium
import numpy as np
import pytest
import toy_envs

from worldmodel import RunError, UserError
from worldmodel.data.steps import stack
from worldmodel.envs import batch
from worldmodel.envs.batch import EnvBatch
from worldmodel.settings.schema import EnvSettings


def roll_out(**settings):
    rng = np.random.default_rng(0)
    with closing(EnvBatch(EnvSettings(count=3, **settings), seed=0)) as envs:
        steps = [envs.start()[0]]
        steps += [envs.step(envs.spaces.random_actions(3, rng))[0] for _ in range(12)]
    return stack(steps)


def test_workers_give_the_same_steps_as_one_process(needs_gl):
    settings = {"name": "dmc:reacher-easy", "obs": "both", "time_limit": 5}
    local = roll_out(workers=0, **settings)  # renders here first, which would hang a fork
    np.testing.assert_equal(roll_out(workers=2, **settings), local)
    assert len({copy.tobytes() for copy in local["image"][0]}) == 3


def test_workers_are_used_only_where_steps_are_slow(monkeypatch):
    monkeypatch.setattr(batch, "usable_cores", lambda: 2)
    for threshold, expected in ((1e3, 0), (1e-9, 1)):
        monkeypatch.setattr(batch, "_MIN_SECONDS_PER_WORKER", threshold)
        with closing(EnvBatch(EnvSettings(name="gym:CartPole-v1", count=4), 0)) as envs:
            assert envs.workers == expected


def test_a_dead_worker_is_reported():
    with closing(EnvBatch(EnvSettings(name="gym:CartPole-v1", count=2, workers=1), 0)) as envs:
        envs.start()
        envs._groups[1].process.kill()
        with pytest.raises(RunError, match="died with exit status -9"):
            envs.start()


def test_closing_ends_the_workers():
    envs = EnvBatch(EnvSettings(name="gym:toy_envs:Counter-v0", count=2, workers=1), 0)
    envs.start()
    envs.close()
    assert envs._groups[1].process.returncode == 0


def test_an_environment_registered_by_the_caller_stays_in_process(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Local-v0", toy_envs.Counter)
    monkeypatch.setitem(gymnasium.registry, "Local-v0", spec)
    monkeypatch.setattr(batch, "_MIN_SECONDS_PER_WORKER", 1e-9)
    assert EnvBatch(EnvSettings(name="gym:Local-v0", count=2), 0).workers == 0
    with pytest.raises(UserError, match="gym:my_module:ID"):
        EnvBatch(EnvSettings(name="gym:Local-v0", count=2, workers=1), 0)
