"""The world model: an RSSM between an encoder and three heads, and its loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from worldmodel.models.distributions import gaussian_kl
from worldmodel.models.networks import Tensors, masked_mean, mlp
from worldmodel.models.observations import Decoder, Encoder, Shapes
from worldmodel.models.precision import without_autocast
from worldmodel.models.rssm import Latent, Rssm
from worldmodel.models.scaling import RewardScale
from worldmodel.models.unrolling import unrolled
from worldmodel.settings.world_model import WorldModelSettings


class RewardHead(nn.Module):
    def __init__(self, inputs: int, settings: WorldModelSettings) -> None:
        super().__init__()
        self.scale = RewardScale()
        self.network = mlp(inputs, settings.heads, 1, settings, gain=0.0)

    def forward(self, features: Tensor) -> Tensor:
        """The reward, in units of `scale`."""
        return self.network(features).squeeze(-1)


class WorldModel(nn.Module):
    def __init__(self, shapes: Shapes, actions: int, settings: WorldModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.encoder = Encoder(shapes, settings.encoder, settings)
        self.rssm = Rssm(self.encoder.size, actions, settings.rssm, settings)
        self.decoder = Decoder(self.rssm.size, self.encoder.shapes, settings.decoder, settings)
        self.reward = RewardHead(self.rssm.size, settings)
        self.continuation = mlp(self.rssm.size, settings.heads, 1, settings)

    def track(self, steps: Tensors) -> None:
        """Take newly collected steps into the running statistics."""
        if self.settings.normalise:
            self.encoder.track(steps)
            self.reward.scale.track(steps["reward"])

    def noise(self, *shape: int) -> Tensor:
        device = self.rssm.state_input.weight.device
        return torch.randn(*shape, self.settings.rssm.stochastic, device=device)

    def filter(self, h: Tensor, s: Tensor, step: Tensors, noise: Tensor) -> Latent:
        """The posterior after one more step of each environment."""
        inputs = self._inputs(step | self.encoder.standardise(step))
        return self.rssm.observe(h, s, *inputs, step["is_first"], noise)

    def observe(self, batch: Tensors, noise: Tensor) -> Latent:
        """Posteriors (time, batch, ...) of standardised sequences, each from a blank state."""
        actions, embeddings = self._inputs(batch)
        length, count = noise.shape[:2]
        (h, s), latents = self.rssm.initial(count), []
        with unrolled(self.rssm, length, count):
            for inputs in zip(actions, embeddings, _resets(batch), noise, strict=True):
                latents.append(self.rssm.observe(h, s, *inputs))
                h, s = latents[-1][:2]
        return Latent.stack(latents)

    def infer(self, batch: Tensors) -> tuple[Tensors, Latent]:
        """The batch with its observations standardised, and its sampled posteriors."""
        batch = batch | self.encoder.standardise(batch)
        return batch, self.observe(batch, self.noise(*batch["reward"].shape))

    def loss(self, batch: Tensors) -> tuple[Tensor, Latent, dict[str, Tensor]]:
        """The weighted loss, the posteriors, and each unweighted term."""
        batch, posterior = self.infer(batch)
        total, terms = self._losses(batch, posterior)
        if self.settings.overshooting > 1:
            overshooting = self._overshooting(batch, posterior)
            total = total + self.settings.weights.overshooting * overshooting
            terms["overshooting"] = overshooting.detach()
        return total, posterior, terms

    def continuation_probability(self, features: Tensor) -> Tensor:
        return self.continuation(features).squeeze(-1).sigmoid()

    def _inputs(self, steps: Tensors) -> tuple[Tensor, Tensor]:
        return self.rssm.project(steps["action"], self.encoder(steps))

    def _losses(self, batch: Tensors, posterior: Latent) -> tuple[Tensor, dict[str, Tensor]]:
        weights, features = self.settings.weights, posterior.features()
        decoded, steps = self.decoder(features), batch["reward"].numel()
        with without_autocast(features):  # which would copy every image to fp32
            terms = {
                key: F.mse_loss(prediction, batch[key], reduction="sum").float() * (0.5 / steps)
                for key, prediction in decoded.items()
            }
        # Just after a reset, the step that earned the reward has not been seen.
        error = self.reward(features) - self.reward.scale(batch["reward"])
        terms["reward"] = masked_mean(0.5 * error.square(), ~_resets(batch))
        goes_on = ~(batch["is_terminal"] | batch["is_past_terminal"])
        logits = self.continuation(features).squeeze(-1)
        terms["continuation"] = F.binary_cross_entropy_with_logits(logits, goes_on.float())
        total = torch.stack([getattr(weights, key) * term for key, term in terms.items()]).sum()

        mean, std = self.rssm.prior(posterior.h)
        to_prior = gaussian_kl(posterior.mean.detach(), posterior.std.detach(), mean, std)
        to_posterior = gaussian_kl(posterior.mean, posterior.std, mean.detach(), std.detach())
        free = self.settings.free_nats
        kl = weights.prior * to_prior.clamp(min=free) + weights.posterior * to_posterior.clamp(free)
        terms["kl"] = to_prior.mean()
        return total + kl.mean(), {key: term.detach() for key, term in terms.items()}

    def _overshooting(self, batch: Tensors, posterior: Latent) -> Tensor:
        """The mean KL from posteriors to priors rolled out over 2 or more steps of one episode."""
        latent, unbroken = posterior, torch.ones_like(batch["is_first"])
        kls, masks = [], []
        for distance in range(1, min(self.settings.overshooting, len(unbroken) - 1) + 1):
            # Row t now holds the prediction for step t + distance.
            unbroken = unbroken[:-1] & ~batch["is_first"][distance:]
            actions = batch["action"][distance:]
            noise = self.noise(*unbroken.shape)
            latent = self.rssm.imagine(latent.h[:-1], latent.s[:-1], actions, noise)
            mean, std = posterior.mean[distance:].detach(), posterior.std[distance:].detach()
            kls.append(gaussian_kl(mean, std, latent.mean, latent.std))
            masks.append(unbroken & (distance > 1))
        return masked_mean(torch.cat(kls).clamp(min=self.settings.free_nats), torch.cat(masks))


def _resets(batch: Tensors) -> Tensor:
    first = batch["is_first"]
    return torch.cat([torch.ones_like(first[:1]), first[1:]])
