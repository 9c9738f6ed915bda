"""Fused Adam with gradient clipping, safe to capture in a CUDA graph."""

from collections.abc import Iterable

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from worldmodel.settings import Settings


class AdamSettings(Settings):
    learning_rate: PositiveFloat = 1e-3
    epsilon: PositiveFloat = 1e-8
    max_gradient_norm: PositiveFloat | None = None


class Optimiser:
    def __init__(self, parameters: Iterable[Tensor], settings: AdamSettings) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._max_norm = settings.max_gradient_norm
        device = self.parameters[0].device.type
        self.adam = torch.optim.Adam(
            self.parameters,
            settings.learning_rate,
            eps=settings.epsilon,
            fused=device != "meta",
            capturable=device == "cuda",
        )

    def minimise(self, loss: Tensor) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        self.step()

    def step(self) -> None:
        if self._max_norm is not None:
            nn.utils.clip_grad_norm_(self.parameters, self._max_norm)
        self.adam.step()
