"""Fused Adam with gradient clipping, safe to capture in a CUDA graph."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from worldmodel.settings.learning import AdamSettings


class Optimiser:
    """Calls torch's kernel directly: `torch.optim` takes seconds to import, and on small
    networks its bookkeeping costs more than the step. Frozen parameters are left alone.
    """

    def __init__(self, parameters: Iterable[Tensor], settings: AdamSettings) -> None:
        self.settings = settings
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = [parameter.detach() for parameter in self.parameters]  # what a step changes
        self.means = [torch.zeros_like(weight) for weight in self.weights]
        self.squares = [torch.zeros_like(weight) for weight in self.weights]
        self.steps = self.weights[0].new_zeros(())
        # A tensor, so that a captured graph sees it change.
        self.learning_rate = self.weights[0].new_full((), settings.learning_rate)
        self.gradient_norm = self.weights[0].new_zeros(())  # the latest, before clipping

    @contextmanager
    def paused(self) -> Iterator[None]:
        """In here, its parameters pass a gradient on, but get none computed for themselves."""
        trainable = self.trainable
        try:
            for parameter in trainable:
                parameter.requires_grad = False
            yield
        finally:
            for parameter in trainable:
                parameter.requires_grad = True

    @property
    def trainable(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters if parameter.requires_grad]

    def state_dict(self, names: Mapping[Any, str]) -> dict[str, Any]:
        rows = zip(self.parameters, self.means, self.squares, strict=True)
        moments = {names[parameter]: pair for parameter, *pair in rows}
        return {"steps": self.steps, "moments": moments}

    def load_state_dict(self, state: dict[str, Any], names: Mapping[Any, str]) -> None:
        self.steps.copy_(state["steps"])
        for parameter, *pair in zip(self.parameters, self.means, self.squares, strict=True):
            # A parameter that has only now been made trainable has none.
            for own, saved in zip(pair, state["moments"].get(names[parameter], ()), strict=False):
                own.copy_(saved)

    def decay(self, env_step: int) -> None:
        if steps := self.settings.decay_steps:
            share = 1 - min(1, env_step / steps) * (1 - self.settings.final_share)
            self.learning_rate.fill_(share * self.settings.learning_rate)

    def minimise(self, loss: Tensor) -> None:
        self.step(self.gradients(loss))

    def gradients(self, loss: Tensor) -> Sequence[Tensor]:
        """Of the `trainable` parameters, clipped."""
        if not (trainable := self.trainable):
            return []
        gradients = torch.autograd.grad(loss, trainable, materialize_grads=True)
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        self.gradient_norm.copy_(norm)
        if (limit := self.settings.max_gradient_norm) is None:
            return gradients
        return torch._foreach_mul(gradients, (limit / (norm + 1e-6)).clamp(max=1))

    def step(self, gradients: Sequence[Tensor]) -> None:
        columns = zip(self.parameters, self.weights, self.means, self.squares, strict=True)
        rows = [row for parameter, *row in columns if parameter.requires_grad]
        if not rows:
            return
        self.steps += 1
        weights, means, squares = zip(*rows, strict=True)
        torch._fused_adam_(
            weights,
            [gradient.to(self.steps.device).contiguous() for gradient in gradients],
            means,
            squares,
            (),
            [self.steps] * len(rows),
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self.settings.epsilon,
            amsgrad=False,
            maximize=False,
        )
