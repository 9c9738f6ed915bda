"""`agent.model.losses`: the user's own heads, each of which returns named loss terms."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from worldmodel.errors import RunError, UserError, unknown
from worldmodel.models import plug_ins
from worldmodel.models.distributions import action_vector
from worldmodel.models.networks import Tensors
from worldmodel.models.observations import Shapes
from worldmodel.models.returns import is_transition
from worldmodel.settings.world_model import LossWeights, WorldModelSettings

_SAME_KEYS = "Return the same keys at every call, and multiply a term by zero to switch it off."
_FLAGS = ("is_first", "is_last", "is_terminal", "is_past_terminal")


class Sizes(NamedTuple):
    """What a head is built from."""

    features: int  # of a latent
    embedding: int  # of the encoder's output
    observations: Shapes  # as the networks see them
    actions: int  # dimensions, or choices if `discrete`
    discrete: bool


class LossInputs(NamedTuple):
    """What a head is called with. Tensors are (time, batch, ...) unless noted."""

    batch: Tensors  # the steps, with observations standardised
    features: Tensor  # the posterior's s and h
    embedding: Tensor
    action: Tensor  # the one that led to each step, one-hot if discrete
    valid: Tensor  # (time - 1, batch): whether step t + 1 follows from step t
    env_step: Tensor  # a scalar

    @staticmethod
    def of(
        batch: Tensors, features: Tensor, embedding: Tensor, env_step: Tensor | None, sizes: Sizes
    ) -> "LossInputs":
        action = action_vector(batch["action"], sizes.actions)
        env_step = features.new_zeros(()) if env_step is None else env_step
        return LossInputs(batch, features, embedding, action, is_transition(batch), env_step)


class ExtraLosses(nn.ModuleDict):
    """The heads, by class name. A term with no weight in the settings has the weight 1."""

    def __init__(self, settings: WorldModelSettings, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.weights: dict[str, float] = {}
        given, inputs = settings.weights.model_extra or {}, _blank_inputs(sizes)
        for path in settings.losses:
            if (name := path.rpartition(":")[2]) in self:
                raise UserError(f"agent.model.losses has two classes named {name}.")
            self[name] = head = plug_ins.build(path, "loss", sizes)
            with plug_ins.trial(head), plug_ins.blame(f"The loss {path} fails"):
                terms = head(inputs)
            if not isinstance(terms, dict) or not terms:
                raise UserError(f"The loss {path} must return a dict of tensors. {_SAME_KEYS}")
            for term, value in terms.items():
                if not torch.is_tensor(value):
                    raise UserError(
                        f"The loss {path} gives '{term}' as {type(value).__name__}, not a tensor."
                    )
            if taken := terms.keys() & {*self.weights, *LossWeights.model_fields, "kl"}:
                raise UserError(
                    f"The loss {path} returns '{min(taken)}', which is taken. Rename it."
                )
            self.weights |= {term: given.get(term, 1.0) for term in terms}
        if unused := given.keys() - self.weights.keys():
            known = [*self.weights, *LossWeights.model_fields]
            raise unknown("loss term in agent.model.weights", min(unused), known)

    def forward(self, inputs: LossInputs) -> Tensors:
        terms = {
            name: term.float() for head in self.values() for name, term in head(inputs).items()
        }
        if differing := terms.keys() ^ self.weights.keys():
            raise RunError(f"The loss term '{min(differing)}' comes and goes. {_SAME_KEYS}")
        return terms


def _blank_inputs(sizes: Sizes) -> LossInputs:
    rows = (32, 2)  # time and batch
    batch = {key: torch.zeros(*rows, *shape) for key, shape in sizes.observations.items()}
    batch |= {flag: torch.zeros(rows, dtype=torch.bool) for flag in _FLAGS}
    batch["reward"] = torch.zeros(rows)
    batch["action"] = (
        torch.zeros(rows).long() if sizes.discrete else torch.zeros(*rows, sizes.actions)
    )
    features, embedding = (torch.zeros(*rows, size) for size in (sizes.features, sizes.embedding))
    return LossInputs.of(batch, features, embedding, None, sizes)
