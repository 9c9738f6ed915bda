"""Minari data sets. They hold raw observations and actions, which are read as a simulator's are."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from worldmodel.data.dataset import Dataset, Task, file_checksum
from worldmodel.data.episodes import blame
from worldmodel.data.layouts import read_steps
from worldmodel.data.steps import Spaces, Steps, concatenate
from worldmodel.envs.gym_actions import map_actions
from worldmodel.envs.gym_observations import ObservationReader
from worldmodel.errors import UserError
from worldmodel.settings.schema import DataSettings, EnvSettings
from worldmodel.system.user_modules import import_optional

_STEPS_PER_PIECE = 2_000


def find_minari(source: str) -> Path | None:
    """The data folder of `minari:ID`, or of a folder that is such a data set."""
    name = source.removeprefix("minari:")
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")
    path = (Path(name) if name == source else root / name).expanduser()
    for folder in (path / "data", path.parent if path.name == "main_data.hdf5" else path):
        if (folder / "metadata.json").is_file() and not any(folder.glob("*.npz")):
            return folder
    if name != source:
        raise UserError(f"There is no data set at {path}. Run: minari download {name}")
    return None


class MinariDataset(Dataset):
    def __init__(
        self, folder: Path, data: DataSettings, env: EnvSettings, task: Task | None
    ) -> None:
        self._data, self._env, self.source = data, env, folder
        minari = import_optional("minari", "A Minari data set", "'minari[hdf5]'")
        with blame(folder):
            metadata = json.loads((folder / "metadata.json").read_text(encoding="utf-8"))
            if not {"observation_space", "action_space"} <= metadata.keys():
                # Minari would run the code that the file names, to find them.
                raise ValueError("its metadata.json does not give both spaces")
            try:
                self._episodes = episodes = minari.MinariDataset(folder)
            except ImportError as error:  # it names what its kind of storage needs
                raise UserError(str(error)) from None
        spec = json.loads(metadata.get("env_spec") or "{}")
        if data.check:
            _check_task(folder, spec.get("id"), env)
        is_minigrid = str(spec.get("entry_point")).startswith("minigrid.")
        order = env.model_copy(update={"state_parts": task.state_parts}) if task else env
        self._reader = ObservationReader(episodes.observation_space, order, is_minigrid)
        self._actions = actions = map_actions(episodes.action_space)
        wanted = {"state": ["state"], "pixels": ["image"], "both": ["image", "state"]}.get(
            env.obs or ""
        )
        shapes = {
            key: shape for key, shape in self._reader.shapes.items() if key in (wanted or [key])
        }
        masked = task.spaces.masked if task else self._reader.has_mask and actions.discrete
        self.spaces = Spaces(shapes, actions.size, actions.discrete, masked)
        if not shapes or (task and task.spaces != self.spaces):
            needed = task.spaces if task else f"env.obs={env.obs}"
            raise UserError(
                f"{folder} holds {self._reader.shapes} and {episodes.action_space}, but this run "
                f"needs {needed}."
            )
        self.state_parts = self._reader.state_parts if "state" in shapes else []
        self.steps = int(episodes.total_steps + episodes.total_episodes)
        if not self.steps:
            raise UserError(f"{folder} holds no steps.")
        checksum = file_checksum(folder / "metadata.json")
        self.identity = f"{self.steps:,} steps in {episodes.total_episodes:,} episodes ({checksum})"

    def __iter__(self) -> Iterator[Steps]:
        waiting: list[Steps] = []
        length, settings = 0, self._data.model_copy(update={"layout": "steps"})
        with blame(self.source):
            for index, episode in enumerate(self._episodes.iterate_episodes(), 1):
                waiting.append(self._arrays(episode))
                length += len(episode) + 1
                if length >= _STEPS_PER_PIECE or index == self._episodes.total_episodes:
                    yield read_steps(
                        concatenate(waiting), self.spaces, ["state"], settings, self._env
                    )
                    waiting, length = [], 0

    def _arrays(self, episode: Any) -> Steps:
        """An episode has one more observation than it has actions."""
        length = len(episode) + 1
        arrays = self._reader.read_many(episode.observations, length)
        moves = {
            "action": self._actions.from_native(np.asarray(episode.actions)),
            "reward": episode.rewards,
            "is_terminal": episode.terminations,
        }
        for key, values in moves.items():
            arrays[key] = np.concatenate([np.zeros_like(values[:1]), values])
        if len(masks := (episode.infos or {}).get(self._env.action_mask, ())) == length:
            arrays["action_mask"] = masks
        return arrays | {"is_first": np.arange(length) == 0}


def _check_task(folder: Path, recorded: str | None, env: EnvSettings) -> None:
    if env.action_repeat != 1:
        raise UserError(
            f"{folder} has a row for each step, so it needs env.action_repeat=1, or "
            "data.check=false."
        )
    family, _, name = env.name.partition(":")
    if recorded and family == "gym":
        # Versions of one task differ little, and most data sets are of an older one.
        own, theirs = (text.rpartition(":")[2].rpartition("-v")[0] for text in (name, recorded))
        if own and own != theirs:
            raise UserError(
                f"{folder} was recorded on {recorded}, so its rewards are not those of {env.name}. "
                "data.check=false takes it as it is."
            )
