"""Which settings a component's tensors only make sense with.

No table says so. The agent is built with a setting changed, to see whether the component differs.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from worldmodel.backend import Backend
from worldmodel.data.steps import Spaces
from worldmodel.errors import UserError
from worldmodel.settings import Settings
from worldmodel.settings.parsing import Flat, flatten, is_under, nest
from worldmodel.settings.schema import validate
from worldmodel.training.agent import Agent, Context


def build_twin(kind: type[Agent], settings: Settings, spaces: Spaces) -> Agent:
    """An agent that is only looked at, and that leaves the random stream as it was."""
    with torch.random.fork_rng([]):
        return kind(settings, Context(spaces, Backend(torch.device("cpu"))))


def needed_settings(
    kind: type[Agent], settings: Settings, saved: Flat, spaces: Spaces, components: Collection[str]
) -> dict[str, str]:
    """The `saved` keys that differ from `settings` and shape these components, each with one such.

    Keys have no `agent.` prefix.
    """
    own = flatten(settings.model_dump(mode="json"))
    differing = {key: saved[key] for key in own if key in saved and saved[key] != own[key]}
    if kind.architecture:
        declared = [(name, kind.architecture.get(name, ())) for name in components]
        return {key: name for name, keys in declared for key in differing if is_under(key, keys)}

    def structures(changes: Flat) -> dict[str, Any]:
        twin = build_twin(kind, validate(type(settings), nest(own | changes)), spaces)
        return {
            name: _structure(part) for name, part in twin.components.items() if name in components
        }

    if not differing:
        return {}
    needed, kept = {}, dict(differing)
    try:
        original = structures(kept)
    except UserError:  # they do not fit this agent, which its tensors' shapes will show
        return {}
    for key in [] if structures({}) == original else differing:
        try:
            found = structures({other: value for other, value in kept.items() if other != key})
        except UserError:  # it is valid only together with another, and is left to the user
            continue
        if changed := [name for name in original if found.get(name) != original[name]]:
            needed[key] = changed[0]
        else:
            del kept[key]
    return needed


def _structure(component: nn.Module) -> Any:
    """Its tensors' shapes, and each of its modules' class and plain attributes."""
    shapes = {name: tensor.shape for name, tensor in component.state_dict().items()}
    modules = [
        (type(module), {name: value for name, value in vars(module).items() if _is_plain(value)})
        for module in component.modules()
    ]
    return shapes, modules


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)
