"""DQN's Q-function, for either kind of action."""

import torch
from torch import Tensor, nn

from worldmodel.models.networks import mlp
from worldmodel.settings.networks import LayerStyle


class ActionChoices:
    """Actions as one choice in each of several branches: (n, branches) indices.

    A discrete action is a single branch. A continuous one has a branch for each dimension,
    whose choices are `bins` evenly spaced values from -1 to 1.
    """

    def __init__(self, action_size: int, discrete: bool, bins: int) -> None:
        self._discrete = discrete
        self.branches, self.count = (1, action_size) if discrete else (action_size, bins)

    def to_action(self, choice: Tensor) -> Tensor:
        return choice[:, 0] if self._discrete else choice * 2 / (self.count - 1) - 1

    def nearest(self, action: Tensor) -> Tensor:
        if self._discrete:
            return action[:, None]
        return torch.round((action + 1) * ((self.count - 1) / 2)).long()


class FactoredQ(nn.Module):
    """An action's value is the mean of its choices' values (Seyde et al., arXiv 2210.12566).
    So the best action is the best choice in each branch, at a cost linear in their number.
    """

    def __init__(
        self,
        inputs: int,
        choices: ActionChoices,
        layers: tuple[int, ...],
        duelling: bool,
        style: LayerStyle,
    ) -> None:
        super().__init__()
        self._shape, self._duelling = (choices.branches, choices.count), duelling
        outputs = choices.branches * choices.count + duelling
        self.network = mlp(inputs, layers, outputs, style, gain=0.1)

    def forward(self, features: Tensor) -> Tensor:
        """(n, branches, choices)."""
        outputs = self.network(features)
        if not self._duelling:
            return outputs.unflatten(1, self._shape)
        value, advantages = outputs[:, :1, None], outputs[:, 1:].unflatten(1, self._shape)
        return value + advantages - advantages.mean(-1, keepdim=True)


def action_value(values: Tensor, choice: Tensor) -> Tensor:
    """(n,) from (n, branches, choices) values and (n, branches) choices."""
    return values.gather(-1, choice[..., None]).mean((1, 2))
