"""PlaNet's recurrent state-space model (Hafner et al., arXiv 1811.04551)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from worldmodel.models.distributions import action_vector
from worldmodel.models.networks import Output, mlp, nonlinearity
from worldmodel.models.unrolling import RecurrentLinear
from worldmodel.settings.networks import LayerStyle
from worldmodel.settings.world_model import RssmSettings

State = tuple[Tensor, Tensor]  # h and s


class Latent(NamedTuple):
    """The deterministic state h, and the stochastic state s with the Gaussian it came from."""

    h: Tensor
    s: Tensor
    mean: Tensor
    std: Tensor

    def features(self) -> Tensor:
        """What the model's heads read."""
        return torch.cat([self.s, self.h], -1)

    def belief(self) -> Tensor:
        """What a policy reads as its features: the same with s at its mean, and so no noise."""
        return torch.cat([self.mean, self.h], -1)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Latent":
        return Latent(*(function(part) for part in self))

    @staticmethod
    def at(h: Tensor, s: Tensor) -> "Latent":
        """A latent that is known exactly, to start a rollout from."""
        return Latent(h, s, s, s.new_zeros(()))

    @staticmethod
    def stack(latents: Sequence["Latent"]) -> "Latent":
        return Latent(*(torch.stack(parts) for parts in zip(*latents, strict=True)))


class Rssm(nn.Module):
    """Inputs that do not depend on the state are projected for a whole sequence at once, by
    `project`, which leaves little for the sequential `observe`.
    """

    def __init__(
        self, embedding: int, actions: int, settings: RssmSettings, style: LayerStyle
    ) -> None:
        super().__init__()
        self.min_std = settings.min_std
        h, s, hidden = settings.deterministic, settings.stochastic, settings.hidden
        self.h_size, self.s_size, self.size = h, s, s + h
        self.action_input = nn.Linear(actions, hidden, bias=False)
        self.state_input = RecurrentLinear(s, hidden)
        self.input_nonlinearity = nonlinearity(hidden, style)
        self.input_gates = RecurrentLinear(hidden, 3 * h)
        self.recurrent_gates = RecurrentLinear(h, 3 * h)
        self.prior_network = mlp(h, [hidden], 2 * s, style)
        self.embedding_input = nn.Linear(embedding, hidden, bias=False)
        self.posterior_input = RecurrentLinear(h, hidden)
        self.posterior_output = nonlinearity(hidden, style).append(Output(hidden, 2 * s))

    def initial(self, batch: int) -> State:
        """Zeros for h and s."""
        zeros = self.state_input.weight.new_zeros
        return zeros(batch, self.h_size), zeros(batch, self.s_size)

    def project(self, action: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        return self._project_action(action), self.embedding_input(embedding)

    def observe(
        self, h: Tensor, s: Tensor, action: Tensor, embedding: Tensor, reset: Tensor, noise: Tensor
    ) -> Latent:
        """One step of the posterior q(s | h, o), from projected inputs."""
        keep = ~reset[:, None]
        h = self._advance(h * keep, s * keep, action * keep)
        output = self.posterior_output(self.posterior_input(h) + embedding)
        return _sample(h, *self._gaussian(output), noise)

    def imagine(self, h: Tensor, s: Tensor, action: Tensor, noise: Tensor) -> Latent:
        """One step of the prior p(s | h), with no observation."""
        h = self._advance(h, s, self._project_action(action))
        return _sample(h, *self.prior(h), noise)

    def prior(self, h: Tensor) -> tuple[Tensor, Tensor]:
        return self._gaussian(self.prior_network(h))

    def _project_action(self, action: Tensor) -> Tensor:
        return self.action_input(action_vector(action, self.action_input.in_features))

    def _advance(self, h: Tensor, s: Tensor, action: Tensor) -> Tensor:
        # A GRU written out, so that h stays in fp32 while the products run in bf16.
        inputs = self.input_nonlinearity(self.state_input(s) + action)
        input_reset, input_update, input_new = self.input_gates(inputs).float().chunk(3, -1)
        own_reset, own_update, own_new = self.recurrent_gates(h).float().chunk(3, -1)
        new = torch.tanh(input_new + torch.sigmoid(input_reset + own_reset) * own_new)
        return torch.lerp(new, h, torch.sigmoid(input_update + own_update))

    def _gaussian(self, output: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw_std = output.chunk(2, -1)
        return mean, F.softplus(raw_std) + self.min_std


def rollout(
    rssm: Rssm,
    start: Latent,
    steps: int,
    policy: Callable[[int, Latent], Tensor],
    sample: bool = False,
) -> tuple[list[Latent], list[Tensor]]:
    """The prior's latents after `start`, and the actions that `policy(time, latent)` chose.

    Unless `sample` is set they follow its mean, as most of its spread is the model's own error.
    """
    latents, actions, zeros = [start], [], torch.zeros_like(start.s)
    for time in range(steps):
        actions.append(policy(time, latest := latents[-1]))
        noise = torch.randn_like(zeros) if sample else zeros
        latents.append(rssm.imagine(latest.h, latest.s, actions[-1], noise))
    return latents[1:], actions


def _sample(h: Tensor, mean: Tensor, std: Tensor, noise: Tensor) -> Latent:
    return Latent(h, torch.addcmul(mean, std, noise), mean, std)
