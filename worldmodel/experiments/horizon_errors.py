"""How wrong a model's rewards and terminations are, by how far ahead it predicts them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from worldmodel.data.steps import Steps, select
from worldmodel.experiments.outputs import Table
from worldmodel.inference.model import Model
from worldmodel.runs.media import new_figure, save_figure

_MAX_STARTS = 1_000  # in an episode: its last ones, so that a termination is among the targets


@dataclass(frozen=True)
class HorizonErrors:
    """Mean absolute errors, over every start. Index i is i + 1 decisions ahead."""

    predictions: np.ndarray  # how many were made
    reward: np.ndarray
    held_reward: np.ndarray  # of guessing that the start's reward stays as it is
    termination: np.ndarray  # of the predicted chance
    missed_termination: np.ndarray  # the same where the episode did terminate; NaN if none did

    @staticmethod
    def measure(
        model: Model, episodes: Sequence[Steps], context: int, horizon: int
    ) -> "HorizonErrors":
        totals, counts = np.zeros((2, 4, horizon))
        for whole in episodes:
            episode = select(whole, slice(np.count_nonzero(~whole["is_past_terminal"])))
            last = len(episode["reward"]) - 1
            if last < 1:
                continue
            starts = np.arange(min(context, last) - 1, last)[-_MAX_STARTS:]
            latents = model.encode(episode)[starts]
            for index in range(min(horizon, len(starts))):
                starts = starts[starts + index < last]
                targets = starts + index + 1
                (latents,) = model.imagine(latents[: len(starts)], episode["action"][None, targets])
                guess = model.outcomes(latents)
                reward, terminal = episode["reward"][targets], episode["is_terminal"][targets]
                ending = guess["termination"] - terminal
                held = episode["reward"][starts] - reward
                errors = (guess["reward"] - reward, held, ending, ending[terminal])
                totals[:, index] += [np.abs(error).sum() for error in errors]
                counts[:, index] += [len(error) for error in errors]
        reached = counts[0] > 0
        means = np.divide(totals, counts, out=np.full_like(totals, np.nan), where=counts > 0)
        return HorizonErrors(counts[0, reached].astype(int), *means[:, reached])

    def table(self) -> Table:
        columns = {"horizon": np.arange(1, len(self.reward) + 1)} | vars(self)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return Table(list(columns), list(rows))

    def plot(self, path: Path) -> Path:
        figure, ahead = new_figure(9, 3.2), np.arange(1, len(self.reward) + 1)
        reward, termination = figure.subplots(1, 2)
        reward.plot(ahead, self.reward, ".-", label="model")
        reward.plot(ahead, self.held_reward, "--", color="0.5", label="holding the last reward")
        termination.plot(ahead, self.termination, ".-", label="all steps")
        if np.isfinite(self.missed_termination).any():
            termination.plot(ahead, self.missed_termination, ".-", label="terminal steps")
        for axes, title in ((reward, "reward"), (termination, "chance of termination")):
            axes.set(title=title, xlabel="decisions ahead", ylabel="mean absolute error")
            axes.set_ylim(bottom=0)
            axes.legend()
        termination.set_ylim(top=max(0.01, termination.get_ylim()[1]))  # less is only rounding
        return save_figure(figure, path)

    def __str__(self) -> str:
        return "\n".join(
            f"{index + 1} ahead: reward error {self.reward[index]:.3g} (holding the last reward: "
            f"{self.held_reward[index]:.3g}), termination error {self.termination[index]:.2g}"
            for index in sorted({0, len(self.reward) - 1})
        )
