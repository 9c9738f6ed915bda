import numpy as np
import pytest
import torch
from helpers import BOTH, CPU, STATE, join, make_episode
from hypothesis import given, settings
from hypothesis import strategies as st

from worldmodel.data.cursors import Cursors
from worldmodel.data.episode_folder import EpisodeFolder
from worldmodel.data.recorder import CHUNK, Recorder
from worldmodel.data.replay import Replay
from worldmodel.data.steps import select, stack
from worldmodel.data.storage import Storage
from worldmodel.runs.tensor_files import read_state, write_state

MEMORY = Storage(CPU)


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
    replay, lists, serial = Replay(STATE, [size, size + 1, 2 * size], MEMORY), [[], [], []], 0
    for env_index, count in [*edits, (1, 1)]:
        if count < 0:
            replay.retract(env_index, -count)
            del lists[env_index][count:]
            continue
        steps = stack([STATE.blank_step()] * count)
        steps["reward"] += np.arange(serial, serial + count)
        serial += count
        replay.append(env_index, steps)
        lists[env_index] = (lists[env_index] + steps["reward"].tolist())[
            -[size, size + 1, 2 * size][env_index] :
        ]

    expected = set()
    for env_index in lists:
        for start in range(len(env_index)):
            ages = [(start + offset) % len(env_index) for offset in range(length)]
            expected.add((tuple(env_index[age] for age in ages), tuple(age == 0 for age in ages)))
    batch = replay.sample(2000, length)
    rewards, firsts = (map(tuple, batch[key].T.tolist()) for key in ("reward", "is_first"))
    assert set(zip(rewards, firsts, strict=True)) == expected
    assert len(replay) == sum(map(len, lists))


def numbered(first, count):
    steps = stack([STATE.blank_step()] * count)
    steps["reward"] += np.arange(first, first + count)
    return steps


def test_recency_favours_new_steps_only_in_the_rings_that_ask_for_it():
    torch.manual_seed(0)
    replay = Replay(STATE, [100, 100], MEMORY, recency=[1.0, 0.0])
    replay.append(0, numbered(-50, 150))
    replay.append(1, numbered(100, 100))
    drawn = replay.sample(40_000, 1)["reward"]
    assert drawn.unique().tolist() == list(range(200))
    shares = torch.histogram(drawn, torch.tensor([0.0, 75, 100, 175, 200])).hist / drawn.numel()
    assert shares.tolist() == pytest.approx([1 / 4, 1 / 4, 3 / 8, 1 / 8], abs=0.01)


@pytest.mark.parametrize(
    ("resets", "near"), [([], []), ([200, 700], [*range(152, 216), *range(652, 716)])]
)
def test_a_share_of_draws_lies_near_resets(resets, near):
    torch.manual_seed(0)
    replay, steps = Replay(STATE, [1000], MEMORY, near_resets=0.5), numbered(0, 1000)
    steps["is_first"][:] = np.isin(np.arange(1000), resets)
    replay.append(0, steps)
    drawn = replay.sample(200_000, 1)["reward"].long().flatten().bincount()
    assert len(drawn) == 1000 and drawn.min() > 50
    assert (drawn > 300).nonzero().flatten().tolist() == near


def test_a_draw_near_a_reset_stays_among_the_stored_steps():
    replay, steps = Replay(STATE, [20], MEMORY, near_resets=1.0), numbered(0, 30)
    steps["is_first"][25] = True
    replay.append(0, steps)
    assert replay.holds(*replay.draw_places(1000)).all()


def test_cursors_carry_on_as_often_as_asked_and_never_from_an_overwritten_step():
    torch.manual_seed(0)
    replay = Replay(STATE, [1000, 1000], MEMORY)
    for env_index in range(2):
        replay.append(env_index, numbered(1000 * env_index, 1000))
    cursors = Cursors(replay, batch=2000, turns=2, carry_on=0.75)
    first, second, third, _ = (cursors.sample(4) for _ in range(4))
    assert first["is_first"][0].all() and second["is_first"][0].all()
    goes_on = ~third["is_first"][0]
    assert goes_on.float().mean() == pytest.approx(0.75, abs=0.03)
    assert third["reward"][0, goes_on].equal(first["reward"][-1, goes_on])
    replay.append(0, numbered(5000, 1000))
    fifth = cursors.sample(4)
    goes_on = ~fifth["is_first"][0]
    assert goes_on.any() and (third["reward"][-1, goes_on] >= 1000).all()


def test_frames_are_stored_once_as_bytes():
    replay = Replay(BOTH, [50], MEMORY)
    episode = make_episode(9, BOTH)
    replay.append(0, episode)
    assert len(replay) == 10
    assert sum(field.nbytes for field in replay._fields.values()) < 50 * 32 * 32 * 3 * 1.02
    batch = replay.sample(1, 10)
    start = int(batch["is_first"].flatten().nonzero())
    np.testing.assert_array_equal(
        batch["image"][:, 0].roll(-start, 0), episode["image"], strict=True
    )


def record(steps, folder=None, **options):
    replay, files = Replay(STATE, [1000], MEMORY), folder and EpisodeFolder(folder, STATE)
    recorder = Recorder(replay, STATE, 1, files, **options)
    for time in range(len(steps["reward"])):
        recorder.add(select(steps, slice(time, time + 1)))
    if files:
        files.state_dict()
    return replay


def saved_episodes(folder):
    return sum(np.load(path)["is_first"].sum() for path in folder.iterdir())


def test_episodes_are_saved_whole_and_short_ones_share_a_file(tmp_path):
    short = join(make_episode(1, terminal=True), make_episode(40, terminal=True, past=2))
    files = [short, make_episode(100), make_episode(3)]
    assert len(record(join(*files), folder=tmp_path)) == 2 + 43 + 101 + 4
    for path, steps in zip(sorted(tmp_path.iterdir()), files, strict=True):
        with np.load(path, allow_pickle=False) as file:
            np.testing.assert_equal(dict(file), steps | {"format": 1})


@given(
    capacity=st.integers(2, 300),
    env_count=st.lists(
        st.lists(
            st.tuples(st.sampled_from([1, 5, 20, 120]), st.booleans()), min_size=1, max_size=6
        ),
        min_size=1,
        max_size=3,
    ),
    moment=st.floats(0, 1),
    max_return=st.sampled_from([None, 20]),
)
@settings(max_examples=30)
def test_replay_rebuilt_from_its_files_goes_on_like_the_original(
    tmp_path_factory, capacity, env_count, moment, max_return
):
    """Each env_index plays (length, whether it fails) episodes, round and round."""
    streams = []
    for env_index, plan in enumerate(env_count):
        episodes = [make_episode(n, seed=10 * env_index + i) for i, (n, _) in enumerate(plan)]
        cut = [
            select(e, slice(-1 if fails else None))
            for e, (_, fails) in zip(episodes, plan, strict=True)
        ]
        streams.append(select(join(*cut * 300), slice(300)))
    steps = [stack([select(stream, time) for stream in streams]) for time in range(300)]
    folder, stop = tmp_path_factory.mktemp("run"), int(moment * 290)

    def parts():
        replay, files = (
            Replay(STATE, [capacity] * len(env_count), MEMORY),
            EpisodeFolder(folder, STATE),
        )
        return replay, files, Recorder(replay, STATE, len(env_count), files, max_return)

    original, files, recorder = parts()
    for step in steps[:stop]:
        recorder.add(step)
    write_state(folder / "state", [files.state_dict(), recorder.state_dict()])
    files.delete_before(files.state_dict()["first"])
    rebuilt, new_files, new_recorder = parts()
    for part, state in zip((new_files, new_recorder), read_state(folder / "state"), strict=True):
        part.load_state_dict(state)
    for step in steps[stop : stop + 10]:
        recorder.add(step)
        new_recorder.add(step)
    assert len(rebuilt) == len(original)
    if len(original):
        samples = [
            (torch.manual_seed(0), replay.sample(500, 4))[1] for replay in (original, rebuilt)
        ]
        torch.testing.assert_close(*samples, atol=0, rtol=0)


def test_an_open_episode_is_learned_from():
    assert len(record(select(make_episode(100), slice(0, 2 * CHUNK + 1)))) == 2 * CHUNK


def test_an_episode_whose_simulator_failed_is_not_kept(tmp_path):
    good, broken = make_episode(5, seed=1), select(make_episode(99, seed=2), slice(0, 40))
    replay = record(join(good, broken, good), folder=tmp_path)
    assert stored_rewards(replay) == set(good["reward"].tolist())
    assert saved_episodes(tmp_path) == 2


def test_episodes_above_a_return_can_be_left_out(tmp_path):
    low, high = make_episode(3, seed=1), make_episode(40, seed=2)
    unfinished = select(high, slice(0, -1))
    replay = record(join(high, low, unfinished), folder=tmp_path, max_return=5)
    assert stored_rewards(replay) == set(low["reward"].tolist())
    assert saved_episodes(tmp_path) == 1
