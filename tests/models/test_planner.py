"""The planner, in a made-up model whose h is a position that each action moves."""

from types import SimpleNamespace

import pytest
import torch

from worldmodel.models.planner import Planner
from worldmodel.models.rssm import Latent
from worldmodel.settings.world_model import PlannerSettings


def at(position):
    return Latent(position, position, position, position)


def plan(starts, reward, goes_on=lambda x: x * 0 + 1, moves=None, previous=None, **options):
    def imagine(h, s, action, noise):
        return at(h + (action if moves is None else action @ torch.tensor(moves)[:, None]))

    model = SimpleNamespace(
        rssm=SimpleNamespace(imagine=imagine),
        reward=lambda features: reward(features[..., 0]),
        continuation_probability=lambda features: goes_on(features[..., 0]).float(),
    )
    settings = PlannerSettings(
        **{"horizon": 4, "candidates": 300, "elites": 20, "iterations": 6} | options
    )
    planner = Planner(model, len(moves or [0]), moves is not None, settings)
    torch.manual_seed(0)
    latent = at(torch.tensor(starts)[:, None])
    if previous is not None:
        return planner(latent, torch.tensor(previous)[:, None, None])
    return planner(latent, planner.blank_plan(len(starts), "cpu"))[0].flatten().tolist()


def test_each_environment_gets_its_own_best_action():
    assert plan([0.5, -0.3, 4.0], lambda x: -x.abs()) == pytest.approx([-0.5, 0.3, -1], abs=0.05)


def test_discrete_actions():
    assert plan([1.0, 0.0, -2.0], lambda x: -x.abs(), moves=[-1.0, 0.0, 2.0]) == [0, 1, 2]


def test_rewards_after_a_predicted_termination_do_not_count():
    assert plan([0.0], lambda x: 2 + x, moves=[0.0, 1.0]) == [1]
    assert plan([0.0], lambda x: 2 + x, goes_on=lambda x: x < 0.5, moves=[0.0, 1.0]) == [0]


@pytest.mark.parametrize("share", [1, 0.5, 0])
def test_the_search_starts_from_the_previous_plan_and_hands_on_the_rest(share):
    """With every candidate an elite, the plan is the mean of the clipped draws around the last."""
    everyone = {"candidates": 4000, "elites": 4000, "iterations": 1, "warm_start": share}
    action, rest = plan([0.0], lambda x: x, previous=[9.0, -9.0, 0.0, 9.0], **everyone)
    assert action.item() == pytest.approx(1)
    assert rest.flatten().tolist() == pytest.approx([-share, 0, share, 0], abs=0.04)
