"""Deep Q-learning (Mnih et al., arXiv 1312.5602), with double Q (arXiv 1509.06461), a duelling
head (arXiv 1511.06581) and n-step returns. Continuous actions are cut into bins.
"""

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.data.steps import Steps
from worldmodel.models.frames import Experience, FrameEncoder
from worldmodel.models.networks import Tensors, masked_mean
from worldmodel.models.q_network import Choices, FactoredQ, action_value
from worldmodel.models.targets import follow, target_copy
from worldmodel.training.agent import Context, Metrics, fields_to_tensors
from worldmodel.training.exploration import perturb, scale_at
from worldmodel.training.optimiser import Optimiser
from worldmodel.training.transition_agent import TransitionAgent

from .settings import DqnSettings


class Dqn(TransitionAgent):
    settings_class = DqnSettings
    settings: DqnSettings
    architecture = {  # noqa: RUF012
        "encoder": FrameEncoder.ARCHITECTURE,
        "critic": ("layers", "duelling", "bins", "target_network", *FrameEncoder.ARCHITECTURE),
    }

    def __init__(self, settings: DqnSettings, context: Context) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        self.choices = Choices(spaces.action_size, spaces.discrete, settings.bins)
        head = FactoredQ(
            self.encoder.size, self.choices, settings.layers, settings.duelling, settings
        )
        self.online = nn.Sequential(self.encoder, head)
        self.target = target_copy(self.online) if settings.target_network else self.online
        critic = nn.ModuleDict({"online": head, "scale": self.reward_scale})
        if settings.target_network:
            critic["target"] = self.target
        self.components.update({"encoder": self.encoder, "critic": critic})
        self.components.to(backend.device)

        self.optimisers["critic"] = Optimiser(self.online.parameters(), settings.adam)
        self._policy = backend.capture(self.policy, to_host=True)
        self._learn = backend.capture(self.learn)

    def act(self, step: Steps, state: Tensors, explore: bool) -> tuple[np.ndarray, Tensors]:
        epsilon = (
            torch.ones(()) if self.is_prefilling else scale_at(self.settings.epsilon, self.env_step)
        )
        action, state = self._policy(
            fields_to_tensors(step, self.encoder.reads), state, explore, epsilon
        )
        return action.cpu().numpy(), state

    @torch.no_grad()
    def policy(
        self, step: Tensors, window: Tensors, explore: bool, epsilon: Tensor
    ) -> tuple[Tensor, Tensors]:
        features, window = self.encoder.see(step, window)
        choice = self.online[1](features).argmax(-1)
        if explore:
            choice = perturb(choice, epsilon, self.choices.count)
        return self.choices.to_action(choice), window

    def update(self) -> Metrics | None:
        settings = self.settings
        count = settings.gradient_steps
        metrics = None
        for batch in self.due_batches(count, settings.batch, settings.n_step, settings.discount):
            metrics = self._learn(batch)
        is_due = self.updates * count % settings.target_every < count
        if metrics and settings.target_network and is_due:
            follow(self.target.parameters(), self.online.parameters(), 1.0)
        return metrics

    def learn(self, batch: Experience) -> Metrics:
        with self.context.backend.autocast():
            loss, value = self.loss(batch)
        self.optimisers["critic"].minimise(loss)
        return {"dqn/loss": loss.detach(), "dqn/value": value.mean()}

    def loss(self, batch: Experience) -> tuple[Tensor, Tensor]:
        """The mean squared temporal-difference error, and the values."""
        with torch.no_grad():
            following = self.target(batch.next_observation)  # (n, branches, choices)
            double = self.settings.double and self.settings.target_network
            best = (self.online(batch.next_observation) if double else following).argmax(-1)
            target = batch.reward + batch.discount * action_value(following, best)
        value = action_value(self.online(batch.observation), self.choices.nearest(batch.action))
        return masked_mean((value - target).square(), batch.valid), value.detach()
