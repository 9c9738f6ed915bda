"""Scales and losses under a wild reward or reading, a rare prize, or a change of task."""

import pytest
import torch
from helpers import make_agent, weights_of
from torch.testing import assert_close

import worldmodel
from worldmodel.models.scaling import RewardScale, Standardiser


def test_a_huge_reward_pulls_on_its_prediction_no_harder_than_an_error_of_one():
    head = make_agent().model.reward
    features = torch.zeros(2, head.network[0].in_features)
    assert head.error(features, torch.tensor([0.5, -1000])).tolist() == [0.125, 9.5]


def test_one_huge_reward_barely_moves_the_scale_and_sparse_rewards_keep_theirs():
    dense, sparse = (RewardScale(robust=True) for _ in range(2))
    dense.track(torch.tensor([-1000.0] + [0.5] * 999))
    sparse.track(torch.tensor([3.0] + [0.0] * 999))
    assert dense(torch.tensor(0.5)).item() == pytest.approx(0.25, rel=0.1)
    assert sparse(torch.tensor(3.0)) == 1


def test_a_prize_sets_the_scale_only_once_it_has_been_won_twice():
    scale, scales = RewardScale(robust=True), []
    for _ in range(2):
        scale.track(torch.tensor([100.0] + [-0.01] * 999))
        scales.append(scale.invert(torch.tensor(1.0)).item())
    assert scales[0] < 0.1 and scales[1] == 10


def test_a_wild_reading_is_left_out_of_the_statistics_but_a_rare_flag_is_not():
    values = torch.stack([torch.linspace(-1, 1, 16), torch.zeros(16)], 1)
    values[7] = torch.tensor([65535, 1])
    standardiser = Standardiser((2,), robust=True)
    standardiser.track(values)
    assert 0.5 < standardiser.variance[0].sqrt() < 0.7
    assert standardiser.mean[1] == 1 / 16


@pytest.mark.parametrize("sign", [1, -1])
def test_a_wild_reward_is_clipped_until_it_recurs(sign):
    scale, wild = RewardScale(robust=True), torch.tensor([sign * 1000.0])
    scale.track(torch.cat([wild, torch.full((9999,), sign * 0.5)]))
    assert scale(wild).item() == pytest.approx(sign * 10)
    scale.track(0.6 * wild)
    assert_close(scale.invert(scale(wild)), wild)


def test_a_rare_spike_stays_near_two_and_a_dense_reading_near_its_deviation():
    torch.manual_seed(0)
    values = torch.stack([7.0 * (torch.arange(5000) % 100 == 0), 3 * torch.randn(5000)], 1)
    standardiser = Standardiser((2,), robust=True)
    for chunk in values.split(1000):
        standardiser.track(chunk)
    assert standardiser(values)[:, 0].max() == pytest.approx(2, abs=0.05)
    assert standardiser(values)[:, 1].std() == pytest.approx(0.8, abs=0.02)


def test_fine_tuning_takes_the_new_tasks_reward_scale(tmp_path, no_media):
    words = ["preset=debug", "env=gym:toy_envs:Recall-v0", "steps=60"]
    worldmodel.train(*words, "env.kwargs.prize=1000", logdir=tmp_path / "a")
    worldmodel.train(
        *words, "env.kwargs.prize=1", init={"checkpoint": tmp_path / "a"}, logdir=tmp_path / "b"
    )
    assert weights_of(tmp_path / "b")["reward.scale.mean_root"] == pytest.approx(1, abs=1e-4)


def test_a_state_far_outside_frozen_statistics_is_named(tmp_path, no_media):
    words = ["preset=debug", "env=gym:toy_envs:Shaped-v0", "steps=60"]
    worldmodel.train(*words, logdir=tmp_path / "a")
    init = {"checkpoint": tmp_path / "a", "freeze": ["encoder"]}
    with pytest.raises(worldmodel.UserError, match=r"state\[0, 1\] lies far outside"):
        worldmodel.train(*words, "env.kwargs.observation=far", init=init, logdir=tmp_path / "b")
