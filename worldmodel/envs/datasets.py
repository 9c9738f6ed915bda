"""Opening whatever `data.episodes` names."""

from worldmodel.data.dataset import Dataset, Task
from worldmodel.envs.minari_data import MinariDataset, find_minari
from worldmodel.settings.schema import Config


def open_dataset(config: Config, task: Task | None) -> Dataset:
    if folder := find_minari(str(config.data.episodes)):
        return MinariDataset(folder, config.data, config.env, task)
    return Dataset(config.data, config.env, task)
