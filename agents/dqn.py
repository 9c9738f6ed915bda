"""Deep Q-learning (Mnih et al., arXiv 1312.5602), with double Q (arXiv 1509.06461), a duelling
head (arXiv 1511.06581) and n-step returns. Continuous actions are cut into bins.
"""

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.backend.optimiser import Optimiser
from worldmodel.backend.targets import copy_statistics, soft_update, target_copy
from worldmodel.data.steps import Steps
from worldmodel.models.losses import as_metrics, masked_mean
from worldmodel.models.networks import Tensors
from worldmodel.models.q_network import ActionChoices, FactoredQ, action_value
from worldmodel.training.agent import Context, Metrics, fields_to_tensors

from .common.exploration import perturb, scale_at
from .common.transition_agent import TransitionAgent
from .common.transitions import Experience
from .settings import DqnSettings


class Dqn(TransitionAgent):
    settings_class = DqnSettings
    settings: DqnSettings

    def __init__(self, settings: DqnSettings, context: Context) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        self.choices = ActionChoices(spaces.action_size, spaces.discrete, settings.bins)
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
        # The prefill is of random bins, as no other action has a value.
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
        features, window = self.encoder.encode_step(step, window)
        choice = self.best(self.online[1](features), step)
        if explore:
            choice = perturb(choice, epsilon, self.choices.count, step.get("action_mask"))
        return self.choices.to_action(choice), window

    def greedy(self, step: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        return self.policy(step, state, False, torch.zeros(()))

    def best(self, values: Tensor, observation: Tensors) -> Tensor:
        """Of (n, branches, choices) values, the best choices that are allowed."""
        if "action_mask" in observation:
            values = values.masked_fill(~observation["action_mask"][:, None], -torch.inf)
        return values.argmax(-1)

    def update(self) -> Metrics | None:
        if not self.claim_update():
            return None
        settings = self.settings
        count = settings.gradient_steps
        metrics: Metrics = {}
        for batch in self.draw_batches(count, settings.batch, settings.n_step, settings.discount):
            metrics = self._learn(batch)
        is_due = self.updates * count % settings.target_every < count
        if settings.target_network and is_due:
            soft_update(self.target.parameters(), self.online.parameters(), tau=1.0)
            copy_statistics(self.target, self.online)
        return metrics

    def learn(self, batch: Experience) -> Metrics:
        with self.context.backend.autocast():
            loss, value = self.loss(batch)
        self.optimisers["critic"].minimise(loss)
        return as_metrics("dqn", {"loss": loss, "value": value})

    def loss(self, batch: Experience) -> tuple[Tensor, Tensor]:
        """The mean squared temporal-difference error, and the values."""
        with torch.no_grad():
            following = self.target(batch.next_observation)  # (n, branches, choices)
            double = self.settings.double and self.settings.target_network
            judged = self.online(batch.next_observation) if double else following
            best = self.best(judged, batch.next_observation)
            target = batch.reward + batch.discount * action_value(following, best)
        value = action_value(self.online(batch.observation), self.choices.nearest(batch.action))
        return masked_mean((value - target).square(), batch.valid), value.detach()
