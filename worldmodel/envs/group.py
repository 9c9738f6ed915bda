"""Copies of an environment that answer together, in this process or in a worker."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

from worldmodel.envs.env import Env, Seeds
from worldmodel.settings.schema import EnvSettings
from worldmodel.system.processes import Child

Request = tuple[Callable[[Env, Any], Any], Iterable[Any]]  # a method, and each copy's argument


class LocalGroup:
    def __init__(self, envs: Sequence[Env]) -> None:
        self.envs = envs

    def send(self, request: Request) -> None:
        self._request = request

    def receive(self) -> list[Any]:
        method, arguments = self._request
        return list(map(method, self.envs, arguments))

    def close(self) -> None:
        for env in self.envs:
            env.close()


def start_worker_group(settings: EnvSettings, seeds: Sequence[Seeds]) -> Child:
    return Child("A simulator process", _serve, settings, seeds)


def _serve(pipe: Connection, settings: EnvSettings, seeds: Sequence[Seeds]) -> None:
    with closing(LocalGroup([Env(settings, copy) for copy in seeds])) as group:
        while True:
            group.send(pipe.recv())
            pipe.send(group.receive())
