"""What the policy-gradient agents share: their networks, and how they act."""

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.backend.optimiser import Optimiser
from worldmodel.data.steps import Steps
from worldmodel.models.frames import FrameEncoder
from worldmodel.models.networks import Tensors, mlp
from worldmodel.models.policy import PolicyNetwork
from worldmodel.models.scaling import RewardScale
from worldmodel.training.agent import Agent, Context, fields_to_tensors

from ..settings import OnPolicySettings


class PolicyAgent(Agent):
    """An actor and perhaps a state-value critic on one encoder, which is their shared trunk."""

    def __init__(self, settings: OnPolicySettings, context: Context, has_critic: bool) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        self.encoder = FrameEncoder(spaces.observations, settings, spaces.mask_size)
        self.actor = PolicyNetwork(
            self.encoder.size, spaces.action_size, spaces.discrete, settings, spaces.masked
        )
        self.components.update({"encoder": self.encoder, "actor": self.actor})
        if has_critic:
            self.critic = mlp(self.encoder.size, settings.layers, 1, settings, gain=0.0)
            self.reward_scale = RewardScale(settings.normalise, settings.robust_scales)
            parts = {"online": self.critic, "scale": self.reward_scale}
            self.components["critic"] = nn.ModuleDict(parts)
        self.components.to(backend.device)
        self.optimisers["policy"] = Optimiser(self.components.parameters(), settings.adam)
        self._policy = backend.capture(self.policy, to_host=True)

    def initial_state(self, batch: int) -> Tensors:
        return self.encoder.blank_window(batch, self.context.backend.device)

    def act(self, step: Steps, state: Tensors, explore: bool) -> tuple[np.ndarray, Tensors]:
        action, state = self._policy(fields_to_tensors(step, self.encoder.reads), state, explore)
        return action.cpu().numpy(), state

    @torch.no_grad()
    def policy(self, step: Tensors, window: Tensors, explore: bool) -> tuple[Tensor, Tensors]:
        features, window = self.encoder.encode_step(step, window)
        return self.actor(features, explore), window

    def greedy(self, step: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        return self.policy(step, state, explore=False)

    def track(self, steps: Tensors) -> None:
        """Take (time, batch, ...) steps into the running statistics."""
        self.encoder.track({key: value.flatten(0, 1) for key, value in steps.items()})
        if "critic" in self.components:
            self.reward_scale.track(steps["reward"])

    def features(self, steps: Tensors, start: int = 0) -> Tensor:
        return self.encoder(self.encoder.standardise(self.encoder.observations_from(steps, start)))

    def value(self, features: Tensor) -> Tensor:
        """In units of `reward_scale`. Small weights reach the large values of a long horizon."""
        horizon = 1 / max(1 - self.settings.discount, 1e-3)
        return self.critic(features).squeeze(-1) * horizon**0.5
