"""Asynchronous advantage actor-critic (Mnih et al., arXiv 1602.01783).

This is one worker. With several, `training/workers.py` runs the others, and an optimiser step
then applies this worker's gradient to the shared parameters and pulls them back.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from worldmodel.data.steps import Steps, stack
from worldmodel.models.losses import as_metrics, masked_mean, weighted_sum
from worldmodel.models.networks import Tensors
from worldmodel.models.returns import is_transition, n_step_returns
from worldmodel.training.agent import Context, Metrics, to_tensors

from .common.policy_agent import PolicyAgent
from .settings import A3cSettings


class A3c(PolicyAgent):
    settings_class = A3cSettings
    settings: A3cSettings

    def __init__(self, settings: A3cSettings, context: Context) -> None:
        super().__init__(settings, context, has_critic=True)
        self.workers, self.locks = settings.workers, settings.lock
        self.loss_weights = {
            "actor_loss": 1.0,
            "critic_loss": settings.critic_weight,
            "entropy": -settings.entropy,
        }
        self._rollout: list[Steps] = []
        self._backward = context.backend.capture(self.backward)

    def observe(self, step: Steps) -> None:
        # The very first step also fills the frames before it.
        self._rollout += [step] * (1 if self._rollout else self.encoder.frames)

    def update(self) -> Metrics | None:
        frames = self.encoder.frames
        if len(self._rollout) < frames + self.settings.rollout:
            return None
        steps = to_tensors(stack(self._rollout))
        self._rollout = self._rollout[-frames:]
        gradients, metrics = self._backward(steps)
        self.optimisers["policy"].step(gradients)
        return metrics

    def backward(self, steps: Tensors) -> tuple[Sequence[Tensor], Metrics]:
        self.track({key: value[self.encoder.frames :] for key, value in steps.items()})
        with self.context.backend.autocast():
            terms = self.loss_terms(steps)
        gradients = self.optimisers["policy"].gradients(weighted_sum(terms, self.loss_weights))
        return gradients, as_metrics("a3c", terms)

    def loss_terms(self, steps: Tensors) -> Tensors:
        """On (time, environments, ...) steps, of which the first only fill the frame stack."""
        settings, start = self.settings, self.encoder.frames - 1
        features = self.features(steps, start)
        steps = {key: value[start:] for key, value in steps.items()}
        valid, value = is_transition(steps), self.value(features)
        discount = settings.discount * ~steps["is_terminal"][1:]
        returns = n_step_returns(
            self.reward_scale(steps["reward"][1:]), discount, valid, len(valid)
        )
        target = returns.reward + returns.discount * value.detach().gather(0, returns.end)
        advantage = (target - value)[:-1]  # (time - 1, environments), like all that follows

        log_prob, entropies = self.actor.score(features[:-1], steps["action"][1:])
        actor_loss = -masked_mean(log_prob * advantage.detach(), valid)
        critic_loss = masked_mean(advantage.square(), valid)
        entropy = masked_mean(entropies, valid)
        return {"actor_loss": actor_loss, "critic_loss": critic_loss, "entropy": entropy}

    def state_dict(self) -> dict[str, Any]:
        return {"rollout": self._rollout}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rollout = state["rollout"]
