import pytest
import torch

from worldmodel.backend.optimiser import Optimiser
from worldmodel.settings.learning import AdamSettings


@pytest.mark.parametrize("limit", [None, 0.1])
def test_it_steps_as_torchs_adam_does(limit):
    ours, theirs = (torch.linspace(-1, 2, 7).requires_grad_() for _ in range(2))
    settings = AdamSettings(learning_rate=0.1, epsilon=1e-3, max_gradient_norm=limit, decay_steps=4)
    optimiser, adam = Optimiser([ours], settings), torch.optim.Adam([theirs], eps=1e-3)
    for step, rate in enumerate([0.1, 0.0775, 0.055, 0.0325, 0.01, 0.01]):
        optimiser.decay(step)
        optimiser.minimise(ours.pow(4).sum())
        adam.param_groups[0]["lr"] = rate
        adam.zero_grad()
        theirs.pow(4).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], limit or torch.inf)
        adam.step()
        torch.testing.assert_close(ours, theirs)
