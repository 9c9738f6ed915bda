"""Use them as agent=toy_agents:NAME."""

from torch import nn

from worldmodel.agents.a3c import A3c
from worldmodel.agents.dqn import Dqn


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
