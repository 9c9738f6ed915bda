"""Use them as agent=toy_agents:NAME."""

import numpy as np
import torch
from torch import nn

from worldmodel.agents.a3c import A3c
from worldmodel.agents.dqn import Dqn
from worldmodel.agents.planet_sac import PlanetSac
from worldmodel.backend.optimiser import Optimiser


class Faulty(A3c):
    """Only the first worker is given the run's episode folder."""

    def update(self):
        return super().update() if self.context.episodes else 1 / 0


class Replaced(Dqn):
    """Swaps a module too late, in the way that `where` says."""

    where = "component"

    def __init__(self, settings, context):
        super().__init__(settings, context)
        if self.where == "component":
            self.components["critic"] = nn.Linear(4, 2)
        else:
            self.encoder = nn.Linear(4, 4)


class Same(PlanetSac):
    pass


class Annealed(Dqn):
    def loss(self, batch):
        loss, value = super().loss(batch)
        return loss + self.penalty() * self.online[1].network[0].weight.square().sum(), value

    def penalty(self):
        return self.env_step / 100


class Timed(Annealed):
    def penalty(self):
        return self.env_step_tensor / 100


class Counting(Annealed):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.calls = 0

    def penalty(self):
        self.calls += 1
        return self.calls / 10


class Schedule:
    weight = 0.0


class Scheduled(Annealed):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.schedule = Schedule()

    def update(self):
        if self.env_step > 150:
            self.schedule.weight = 1.0
        return super().update()

    def penalty(self):
        return self.schedule.weight


class Nested(Annealed):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.weights = {"penalty": [np.float32(0)]}

    def update(self):
        self.weights["penalty"][0] = np.float32(self.env_step > 150)
        return super().update()

    def penalty(self):
        return float(self.weights["penalty"][0])


class WithSgd(Dqn):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.sgd = torch.optim.SGD(self.online.parameters(), 0.1, momentum=0.9)

    def learn(self, batch):
        loss, _ = self.loss(batch)
        loss.backward()
        self.sgd.step()
        self.sgd.zero_grad()
        return {"loss": loss.detach()}


class DecayingAdam(Optimiser):
    def step(self, gradients):
        self.steps += 1
        gradients = [gradient.contiguous() for gradient in gradients]
        state = (self.means, self.squares, (), [self.steps] * len(gradients))
        options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-4, "amsgrad": False, "maximize": False}
        torch._fused_adam_(
            self.weights, gradients, *state, lr=self.learning_rate, weight_decay=5.0, **options
        )


class Decayed(Dqn):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.optimisers["critic"] = DecayingAdam(self.online.parameters(), settings.adam)
