"""Encoders, decoders and losses as a user would write them. Use them as toy_modules:NAME."""

import math

import torch.nn.functional as F
from torch import nn


class Encoder(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape = shape
        self.convolution, self.norm = nn.Conv2d(shape[2], 4, 4, 4, bias=False), nn.BatchNorm2d(4)

    def forward(self, images):
        return self.norm(self.convolution(images.permute(0, 3, 1, 2))).relu().flatten(1)


class Unflattened(Encoder):
    def forward(self, images):
        return images


class ChannelsFirst(Encoder):
    def forward(self, images):
        return self.convolution(images)


class Decoder(nn.Sequential):
    def __init__(self, inputs, shape):
        super().__init__(nn.Linear(inputs, math.prod(shape)), nn.Unflatten(1, shape))


class ActionLoss(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.guess = nn.Linear(sizes.features, sizes.actions)

    def forward(self, inputs):
        error = F.mse_loss(self.guess(inputs.features), inputs.action)
        return {"action": error, "clock": inputs.env_step}
