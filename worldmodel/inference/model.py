"""A trained world model, on NumPy arrays in the task's own units."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from worldmodel.data.steps import Steps
from worldmodel.errors import UserError
from worldmodel.models.rssm import Latent, rollout
from worldmodel.training.agent import Agent


class Model:
    """A latent is s and h in one vector. s is at its mean, unless `sample` asks for a draw."""

    def __init__(self, agent: Agent) -> None:
        assert agent.world_model is not None
        self.network = agent.world_model
        self._spaces, self._device = agent.context.spaces, agent.context.backend.device

    @torch.no_grad()
    def encode(self, episode: Mapping[str, ArrayLike]) -> np.ndarray:
        """Latents (time, size) of observations and the actions that led to them."""
        steps = {}
        for key in (*self._spaces.observations, "action"):
            if key not in episode:
                raise UserError(f"The episode has no '{key}', which this model reads.")
            steps[key] = self._field(key, episode[key])
        length = len(steps["action"])
        first = np.asarray(episode.get("is_first", np.arange(length) == 0), bool)
        steps["is_first"] = torch.tensor(first, device=self._device)
        if not length or any(len(value) != length for value in steps.values()):
            lengths = ", ".join(f"{len(value)} of {key}" for key, value in steps.items())
            raise UserError(f"An episode needs as many of each, but has {lengths}.")
        batch = {key: value[:, None] for key, value in steps.items()}
        no_noise = torch.zeros(length, 1, self.network.rssm.s_size, device=self._device)
        latents = self.network.observe(batch, no_noise)
        return latents.features()[:, 0].cpu().numpy()

    @torch.no_grad()
    def imagine(self, latent: ArrayLike, actions: ArrayLike, sample: bool = False) -> np.ndarray:
        """Latents (time, ..., size) that follow a latent (..., size) under actions (time, ...)."""
        start, rssm = self._latents(latent), self.network.rssm
        moves = self._field("action", actions, start.shape[:-1])
        s, h = start.split([rssm.s_size, rssm.h_size], -1)
        latents, _ = rollout(rssm, Latent.at(h, s), len(moves), lambda t, _: moves[t], sample)
        return torch.stack([start, *(each.features() for each in latents)])[1:].cpu().numpy()

    @torch.no_grad()
    def decode(self, latents: ArrayLike) -> Steps:
        """The `image` or `state` that latents (..., size) stand for, and their `outcomes`."""
        decoded = self.network.reconstruct(self._latents(latents)[None])
        observations = {key: value[0].cpu().numpy() for key, value in decoded.items()}
        return observations | self.outcomes(latents)

    @torch.no_grad()
    def outcomes(self, latents: ArrayLike) -> Steps:
        """The `reward` on arriving at each latent, and the chance of a `termination` there."""
        features, head = self._latents(latents), self.network.reward
        return {
            "reward": head.scale.invert(head(features)).cpu().numpy(),
            "termination": 1 - self.network.continuation_probability(features).cpu().numpy(),
        }

    def _field(self, key: str, values: ArrayLike, batch: tuple[int, ...] = ()) -> Tensor:
        array, blank = np.asarray(values), self._spaces.blank_step()[key]
        shape = (*batch, *blank.shape)
        needs_whole_numbers = blank.dtype.kind != "f" and array.size > 0
        if (
            not array.ndim
            or array.shape[1:] != shape
            or (needs_whole_numbers and array.dtype.kind == "f")
        ):
            wanted = ", ".join(map(str, ("time", *shape)))
            raise UserError(
                f"'{key}' must be {blank.dtype} ({wanted}), not {array.dtype} {array.shape}."
            )
        choices = self._spaces.action_size
        if key == "action" and self._spaces.discrete and ((array < 0) | (array >= choices)).any():
            raise UserError(f"An action must be an index from 0 to {choices - 1}.")
        if key == "action" and not self._spaces.discrete and (np.abs(array) > 1 + 1e-6).any():
            raise UserError("Actions must be scaled from the environment's bounds to [-1, 1].")
        return torch.from_numpy(array.astype(blank.dtype)).to(self._device)

    def _latents(self, latents: ArrayLike) -> Tensor:
        array, size = np.array(latents, np.float32), self.network.rssm.size
        if array.shape[-1:] != (size,):
            raise UserError(f"A latent has {size} numbers, but these have the shape {array.shape}.")
        return torch.from_numpy(array).to(self._device)
