"""A trained policy as one module of plain tensor operations, from raw observations to actions."""

from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from worldmodel.backend.signatures import flatten_arguments, unflatten_arguments
from worldmodel.data.images import channels_last
from worldmodel.envs.gym_actions import ActionMap
from worldmodel.envs.gym_observations import PLAIN_SPACES, ImageReader, ObservationReader
from worldmodel.envs.observation_parts import Part
from worldmodel.errors import UserError
from worldmodel.settings.schema import EnvSettings
from worldmodel.training.agent import Agent


class Interface(NamedTuple):
    """How a simulator's raw values map to an agent's."""

    reader: ObservationReader
    actions: ActionMap
    frame: ImageReader | None  # for a picture that is rendered, and so not in the observation


class PortablePolicy(nn.Module):
    """Called at every simulator step with the `inputs`, and `memory`, which starts as zeros.

    The memory holds whether the episode has started, the place within an action's repeat, that
    action, and the agent's recurrent state.
    """

    def __init__(self, agent: Agent, interface: Interface, settings: EnvSettings) -> None:
        super().__init__()
        self.components, self._agent = agent.components, agent
        self._spaces = spaces = agent.context.spaces
        self._repeat, self._size = settings.action_repeat, settings.image_size
        reader, self._actions, frame = interface
        images = [frame] if frame else reader.images
        self._images = images if "image" in spaces.observations else []
        self._vectors = reader.vectors if "state" in spaces.observations else []
        self._mask = settings.action_mask if spaces.masked else None

        self.inputs: dict[str, Tensor] = {}  # an example of each
        for part in [
            *(image.part for image in self._images),
            *self._vectors,
            *[reader.mask] * spaces.masked,
        ]:
            if part is None:  # the mask is in `info`
                self.inputs[str(self._mask)] = torch.ones(spaces.action_size, dtype=torch.int8)
            elif isinstance(part.space, PLAIN_SPACES):
                self.inputs[part.name] = torch.from_numpy(
                    np.zeros(part.space.shape, part.space.dtype)
                )
            else:
                raise UserError(f"{part.label} is {part.space}, which cannot be exported.")
        self._blank = {
            key: torch.from_numpy(value[None]) for key, value in spaces.blank_step().items()
        }
        self._remembered: list[Tensor] = []
        self._signature = flatten_arguments(
            (self._blank["action"], agent.initial_state(1)), self._remembered
        )
        self.inputs["memory"] = torch.zeros(2 + sum(part.numel() for part in self._remembered))

    def forward(self, *values: Tensor) -> tuple[Tensor, Tensor]:
        given = dict(zip(self.inputs, values, strict=True))
        started, phase, *pieces = given["memory"].split(
            [1, 1, *(part.numel() for part in self._remembered)]
        )
        old = [
            piece.view(like.shape).to(like.dtype)
            for piece, like in zip(pieces, self._remembered, strict=True)
        ]
        action, state = unflatten_arguments(self._signature, iter(old))
        step = self._blank | self._observe(given) | {"action": action, "is_first": started == 0}
        new: list[Tensor] = []
        flatten_arguments(self._agent.greedy(step, state), new)
        # Between decisions, the action and the state stay as they are.
        kept = [
            torch.where(phase == 0, fresh.flatten().float(), piece)
            for fresh, piece in zip(new, pieces, strict=True)
        ]
        phase = torch.where(phase + 1 < self._repeat, phase + 1, torch.zeros_like(phase))
        return self._to_native(kept[0]), torch.cat([torch.ones_like(started), phase, *kept])

    def _observe(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        seen = {}
        if self._images:
            images = [_image(given[read.part.name], read, self._size) for read in self._images]
            seen["image"] = torch.cat(images, -1).to(torch.uint8)
        if self._vectors:
            seen["state"] = torch.cat([_numbers(given[part.name], part) for part in self._vectors])
        if self._mask:
            allowed = given[self._mask].flatten().float() != 0
            seen["action_mask"] = allowed | (allowed.float().sum() == 0)
        return {key: value[None] for key, value in seen.items()}

    def _to_native(self, action: Tensor) -> Tensor:
        actions = self._actions
        if actions.bounds is None:
            table = np.array(
                [actions.to_native(np.asarray(index)) for index in range(actions.size)]
            )
            return torch.from_numpy(table).index_select(0, action.long())[0]
        low, high = (torch.tensor(np.array(bound, np.float32)) for bound in actions.bounds[:2])
        native = low + (action.view(low.shape) + 1) * (0.5 * (high - low))
        if is_whole := actions.bounds[2]:
            native, high = native.floor(), high - 1
        native = torch.minimum(torch.maximum(native, low), high)
        return native.long() if is_whole else native


def _numbers(value: Tensor, part: Part) -> Tensor:
    if part.kind == "state":
        return value.flatten().float()
    element, symbol = map(torch.from_numpy, part.one_hot)
    return (value.flatten().long().index_select(0, element) == symbol).float()


def _image(value: Tensor, reader: ImageReader, size: int) -> Tensor:
    """What `reader` makes of it, as whole numbers (size, size, channels)."""
    image = (_channels_last(value.float()) - reader.low) * (255 / reader.range)
    if not reader.stretches:
        image = image.round().clamp(0, 255)
    for axis in (1, 0):  # in Pillow's order, which rounds after each
        if (side := image.shape[axis]) != size:
            identity = Image.fromarray(np.eye(side, dtype=np.float32))
            shares: Any = np.array(identity.resize((size, side), Image.Resampling.BOX))
            image = (image.movedim(axis, -1) @ torch.from_numpy(shares)).movedim(-1, axis)
            image = image if reader.stretches else (image + 0.5001).floor()
    return torch.maximum(image.round(), (image > 0).float()).clamp(0, 255)


def _channels_last(image: Tensor) -> Tensor:
    if image.dim() != 3:
        return (
            image[..., None]
            if image.dim() == 2
            else torch.cat([*map(_channels_last, image.unbind())], -1)
        )
    stays = channels_last(np.empty(tuple(image.shape), bool)).shape == tuple(image.shape)
    return image if stays else image.movedim(0, -1)
