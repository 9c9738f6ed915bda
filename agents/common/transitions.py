"""Rows that a value function learns from."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from worldmodel.models.frames import FrameEncoder, shift_randomly
from worldmodel.models.networks import Tensors
from worldmodel.models.observations import Encoder
from worldmodel.models.returns import Returns, is_transition, n_step_returns

Discount = Tensor | float


class Transitions(NamedTuple):
    """Rows whose target is `reward + discount * V(next_features)`; only `valid` ones count."""

    features: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_features: Tensor
    valid: Tensor

    @staticmethod
    def from_sequences(
        features: Tensor, action: Tensor, returns: Returns, valid: Tensor
    ) -> "Transitions":
        """From (time, batch, ...) features, and the (time - 1, batch, ...) moves between them."""
        reward, discount, end = (part[:-1] for part in returns)
        following = features.take_along_dim(end[..., None], 0)
        parts = (features[:-1], action, reward, discount, following, valid)
        return Transitions(*(part.flatten(0, 1) for part in parts))


class Experience(NamedTuple):
    """Transitions whose observations are standardised, but not yet encoded."""

    observation: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensors
    valid: Tensor

    @staticmethod
    def sampled(
        steps: Tensors, encoder: FrameEncoder, discount: Discount, shift: int
    ) -> "Experience":
        """One n-step transition from each sequence of `encoder.frames + n` steps."""
        now = encoder.frames - 1
        moves = {key: value[now:] for key, value in steps.items()}
        valid = is_transition(moves)
        discounts = discount * ~moves["is_terminal"][1:]
        returns = n_step_returns(moves["reward"][1:], discounts, valid, len(valid))
        times = now + torch.stack([torch.zeros_like(returns.end[0]), returns.end[0]])
        ends = encoder.observations_at(steps, times)  # (2, batch, ...)
        if shift and "image" in ends:
            ends["image"] = shift_randomly(ends["image"].flatten(0, 1), shift).view_as(
                ends["image"]
            )
        ends = encoder.standardise(ends)
        start, end = ({key: value[index] for key, value in ends.items()} for index in (0, 1))
        action = moves["action"][1]
        return Experience(start, action, returns.reward[0], returns.discount[0], end, valid[0])

    def split(self, count: int) -> list["Experience"]:
        """As `count` minibatches."""

        def pieces(field: Any) -> list:
            if isinstance(field, Tensor):
                return list(field.chunk(count))
            chunks = zip(*(value.chunk(count) for value in field.values()), strict=True)
            return [dict(zip(field, chunk, strict=True)) for chunk in chunks]

        return [Experience(*fields) for fields in zip(*map(pieces, self), strict=True)]

    def encode(self, encoder: Encoder) -> Transitions:
        with torch.no_grad():
            following = encoder(self.next_observation)
        features = encoder(self.observation)
        return Transitions(features, self.action, self.reward, self.discount, following, self.valid)
