import numpy as np
import pytest
import torch
from helpers import BOTH, CPU, STATE, join, make_episode
from hypothesis import given
from hypothesis import strategies as st

from worldmodel.data.recorder import CHUNK, Recorder
from worldmodel.data.replay import Replay
from worldmodel.data.steps import select, stack


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def stored_rewards(replay):
    return set(replay.sample(4000, 1)["reward"].flatten().tolist())


@given(
    size=st.integers(2, 12),
    length=st.integers(1, 15),
    edits=st.lists(st.tuples(st.integers(0, 2), st.integers(-5, 20).filter(bool)), max_size=12),
)
def test_replay_matches_a_list_per_lane(size, length, edits):
    torch.manual_seed(0)
    replay, lists, serial = Replay(STATE, 3 * size, 3, CPU), [[], [], []], 0
    for lane, count in [*edits, (1, 1)]:
        if count < 0:
            replay.retract(lane, -count)
            del lists[lane][count:]
            continue
        steps = stack([STATE.blank_step()] * count)
        steps["reward"] += np.arange(serial, serial + count)
        serial += count
        replay.append(lane, steps)
        lists[lane] = (lists[lane] + steps["reward"].tolist())[-size:]

    expected = set()
    for lane in lists:
        for start in range(len(lane)):
            ages = [(start + offset) % len(lane) for offset in range(length)]
            expected.add((tuple(lane[age] for age in ages), tuple(age == 0 for age in ages)))
    batch = replay.sample(1000, length)
    rewards, firsts = (map(tuple, batch[key].T.tolist()) for key in ("reward", "is_first"))
    assert set(zip(rewards, firsts, strict=True)) == expected
    assert len(replay) == sum(map(len, lists))


def test_frames_are_stored_once_as_bytes():
    replay = Replay(BOTH, 50, 1, CPU)
    episode = make_episode(9, BOTH)
    replay.append(0, episode)
    assert len(replay) == 10
    assert sum(field.nbytes for field in replay._fields.values()) < 50 * 32 * 32 * 3 * 1.02
    batch = replay.sample(1, 10)
    start = int(batch["is_first"].flatten().nonzero())
    np.testing.assert_array_equal(
        batch["image"][:, 0].roll(-start, 0), episode["image"], strict=True
    )


def record(steps, **options):
    replay = Replay(STATE, 1000, 1, CPU)
    recorder = Recorder(replay, 1, **{"folder": None} | options)
    for time in range(len(steps["reward"])):
        recorder.add(select(steps, slice(time, time + 1)))
    return replay


def test_episodes_are_saved_whole(tmp_path):
    episodes = [make_episode(1, terminal=True), make_episode(40, terminal=True, past=2)]
    assert len(record(join(*episodes), folder=tmp_path)) == 2 + 43
    for path, episode in zip(sorted(tmp_path.iterdir()), episodes, strict=True):
        with np.load(path, allow_pickle=False) as file:
            np.testing.assert_equal(dict(file), episode | {"format": 1})


def test_an_open_episode_is_learned_from():
    assert len(record(select(make_episode(100), slice(0, 2 * CHUNK + 1)))) == 2 * CHUNK


def test_an_episode_whose_simulator_failed_is_not_kept(tmp_path):
    good, broken = make_episode(5, seed=1), select(make_episode(99, seed=2), slice(0, 40))
    replay = record(join(good, broken, good), folder=tmp_path)
    assert stored_rewards(replay) == set(good["reward"].tolist())
    assert len(list(tmp_path.iterdir())) == 2


def test_episodes_above_a_return_can_be_left_out(tmp_path):
    low, high = make_episode(3, seed=1), make_episode(40, seed=2)
    unfinished = select(high, slice(0, -1))
    replay = record(join(high, low, unfinished), folder=tmp_path, max_return=5)
    assert stored_rewards(replay) == set(low["reward"].tolist())
    assert len(list(tmp_path.iterdir())) == 1
