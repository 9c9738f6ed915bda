"""`export`: a policy as a file that runs without this package."""

import logging
import os
import warnings
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from worldmodel.envs.as_gymnasium import gymnasium_spaces, plain_settings
from worldmodel.envs.env import Env, Seeds
from worldmodel.envs.gym_actions import check_units, map_actions
from worldmodel.envs.gym_observations import ImageReader, ObservationReader
from worldmodel.envs.observation_parts import Part
from worldmodel.errors import RunError, UserError
from worldmodel.inference.loading import Loaded, load
from worldmodel.inference.portable import Interface, PortablePolicy
from worldmodel.settings.parsing import Source, parse
from worldmodel.settings.schema import NO_SIMULATOR
from worldmodel.system.files import atomic
from worldmodel.system.user_modules import import_optional
from worldmodel.training.restore import check_spaces

_OUTPUTS = ("action", "next_memory")


@dataclass(frozen=True)
class Export:
    """Each input and output is described by its type and shape, in the order of the call."""

    path: Path
    inputs: dict[str, str]
    outputs: dict[str, str]

    def __str__(self) -> str:
        sides = (("takes", self.inputs), ("gives", self.outputs))
        lines = [f"  {verb} {name}: {form}" for verb, side in sides for name, form in side.items()]
        return "\n".join([f"Wrote {self.path}", *lines])


def export(
    path: str | os.PathLike[str], *sources: Source, out: str | os.PathLike[str], **settings: Any
) -> Export:
    """Write the greedy policy of a run or checkpoint as .onnx or .pt2."""
    file = Path(out).expanduser()
    if file.suffix not in (".onnx", ".pt2"):
        raise UserError(f"Cannot export to {file}: its name must end in .onnx or .pt2.")
    if file.suffix == ".onnx":
        import_optional("onnxscript", "Writing ONNX", "onnx onnxscript")
    loaded = load(path, parse([*sources, settings]) | {"device": "cpu"})
    policy = PortablePolicy(loaded.agent, _interface(loaded), loaded.config.env).requires_grad_(
        False
    )
    policy.training = False
    examples = tuple(policy.inputs.values())
    outputs = dict(zip(_OUTPUTS, policy(*examples), strict=True))
    try:
        with atomic(file) as partial, warnings.catch_warnings(action="ignore"):
            _write(torch.export.export(policy, examples), list(policy.inputs), partial, file.suffix)
    except OSError as error:
        raise RunError(f"Cannot write {file}: {error}.") from None
    return Export(file, _describe(policy.inputs), _describe(outputs))


def _write(
    program: torch.export.ExportedProgram, inputs: list[str], path: Path, suffix: str
) -> None:
    for node in program.graph.nodes:  # they hold this machine's paths
        node.meta.pop("stack_trace", None)
    if suffix == ".pt2":
        with path.open("wb") as file:
            torch.export.save(program, file)
        return
    for name in (
        "torch.onnx",
        "onnxscript",
        "onnx_ir",
    ):  # a user can do nothing about what they say
        logging.getLogger(name).setLevel(logging.ERROR)
    model = torch.onnx.export(program, input_names=inputs, output_names=_OUTPUTS, verbose=False)
    assert model is not None
    path.write_bytes(model.model_proto.SerializeToString())


def _interface(loaded: Loaded) -> Interface:
    settings, trained_on = loaded.config.env, loaded.agent.context.spaces
    if settings.name == NO_SIMULATOR:  # so the task's own units are not known
        observations, own = gymnasium_spaces(trained_on)
        reader = ObservationReader(observations, plain_settings(trained_on, settings.image_size))
        return Interface(reader, map_actions(own), None)
    with closing(Env(loaded.task(settings), Seeds(0, 0))) as env:
        check_spaces(trained_on, env.spaces)
        (reader, actions), frame = env.simulator.adapters(), None
        check_units(actions, loaded.config.origin)
        if "image" in trained_on.observations and not reader.images:
            shape = env.simulator.draw(settings.image_size).shape
            frame = ImageReader(
                Part(("frame",), spaces.Box(0, 255, shape, np.uint8), "image"), settings
            )
    return Interface(reader, actions, frame)


def _describe(tensors: dict[str, torch.Tensor]) -> dict[str, str]:
    return {name: f"{value.numpy().dtype} {tuple(value.shape)}" for name, value in tensors.items()}
