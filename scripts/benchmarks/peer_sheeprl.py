"""The seconds that an update takes in SheepRL's own training run, in the peers' environment.

python peer_sheeprl.py {dreamer_v1,dreamer_v3_5} [its overrides ...]

Of dreamer_v1 only the world model's part is timed.
"""

import os
import sys
from contextlib import suppress
from importlib import import_module
from statistics import median
from time import perf_counter
from typing import Any

from sheeprl.cli import run

NAME = sys.argv.pop(1)
SECONDS, MIN_UPDATES = 5, 3
algorithm: Any = import_module(f"sheeprl.algos.{NAME}.{NAME}")
train, compiled = algorithm.train, algorithm.compiled


class ModelUpdatedError(Exception):
    """Raised where the update goes on to the actor and critic."""


def compiled_up_to_the_actor(function: Any, *arguments: Any) -> Any:
    if function is algorithm.imagine:
        raise ModelUpdatedError
    return compiled(function, *arguments)


def time_and_exit(*arguments: Any) -> None:
    seconds: list[float] = []
    while len(seconds) <= MIN_UPDATES or sum(seconds[1:]) < SECONDS:
        start = perf_counter()
        with suppress(ModelUpdatedError):
            train(*arguments)
        seconds.append(perf_counter() - start)
    print(f"\n{median(seconds[1:])}", flush=True)  # the first one compiles
    os._exit(0)


if __name__ == "__main__":
    algorithm.train = time_and_exit
    if NAME == "dreamer_v1":
        algorithm.compiled = compiled_up_to_the_actor
    run()
