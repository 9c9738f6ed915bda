"""Use them as agent=toy_agents:NAME."""

from worldmodel.agents.a3c import A3c


class Faulty(A3c):
    """Only the first worker is given the run's episode folder."""

    def update(self):
        return super().update() if self.context.episodes else 1 / 0
