import pytest
import torch
from helpers import STATE, mixed_batch
from hypothesis import given
from hypothesis import strategies as st

from worldmodel.models.returns import is_transition, n_step_returns

MOVES = st.tuples(st.integers(-5, 5), st.sampled_from([0.0, 0.5, 0.9]), st.booleans())


@given(moves=st.lists(MOVES, min_size=1, max_size=20), n=st.integers(1, 25))
def test_returns_match_a_plain_loop(moves, n):
    reward, discount, valid = (torch.tensor(part)[:, None] for part in zip(*moves, strict=True))
    returns = n_step_returns(reward, discount, valid, n)
    for start in range(len(moves) + 1):
        total, weight, time = 0.0, 1.0, start
        while time < min(start + n, len(moves)) and moves[time][2]:
            total += weight * moves[time][0]
            weight *= moves[time][1]
            time += 1
        assert [part[start].item() for part in returns] == pytest.approx(
            [total, weight, time], abs=1e-4
        )


def test_no_transition_leaves_an_ended_task_or_crosses_a_reset():
    assert is_transition(mixed_batch(STATE)).T.int().tolist() == [
        [1, 1, 1, 1, 1],
        [1, 1, 0, 0, 1],
        [1, 1, 0, 1, 1],
    ]
