"""The world model's update."""

from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor

from worldmodel.models.networks import Tensors
from worldmodel.models.rssm import Latent
from worldmodel.models.world_model import WorldModel, WorldModelSettings
from worldmodel.settings import Settings
from worldmodel.training.agent import Context
from worldmodel.training.optimiser import AdamSettings, Optimiser
from worldmodel.training.replay_agent import ReplaySettings

_STYLE = ("model.activation", "model.layer_norm")
MODEL_ARCHITECTURE = {
    "encoder": ("model.encoder", "model.normalise", *_STYLE),
    "rssm": ("model.rssm", "model.encoder", *_STYLE),
    "decoder": ("model.decoder", "model.rssm", *_STYLE),
    "reward": ("model.heads", "model.rssm", "model.normalise", *_STYLE),
    "continuation": ("model.heads", "model.rssm", *_STYLE),
}


class ModelLearnerSettings(Settings):
    model: WorldModelSettings = WorldModelSettings()
    adam: AdamSettings = AdamSettings()
    replay: ReplaySettings = ReplaySettings()
    batch: PositiveInt = 16
    """Sequences in a model update"""
    length: Annotated[int, Field(ge=2)] = 12
    """Decisions in a sequence"""


class ModelLearner:
    def __init__(self, settings: ModelLearnerSettings, context: Context) -> None:
        spaces, self._backend = context.spaces, context.backend
        self.model = WorldModel(spaces.observations, spaces.action_size, settings.model)
        self.model.to(self._backend.device)
        self.optimiser = Optimiser(self.model.parameters(), settings.adam)

    def update(self, batch: Tensors) -> tuple[Latent, dict[str, Tensor]]:
        """Returns the posteriors with their gradient stopped."""
        with self._backend.autocast():
            if not self.optimiser.trainable:  # frozen: the latents are all that is wanted
                return self.model.infer(batch)[1], {}
            loss, posterior, terms = self.model.loss(batch)
        self.optimiser.minimise(loss)
        return posterior.map(Tensor.detach), {f"model/{key}": term for key, term in terms.items()}
