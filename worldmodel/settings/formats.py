"""Stored settings of an earlier format, as today's settings with the same behaviour."""

from typing import Any

from worldmodel.errors import check_format
from worldmodel.settings.schema import CONFIG_FORMAT

FORMAT_1_VERSION = "0.1.0"  # the one release that wrote it, and which recorded no version


def upgrade(stored: dict[str, Any], source: object) -> dict[str, Any]:
    """Takes and gives flat settings. Those that a user wrote have no format, and pass unchanged."""
    if not isinstance(found := stored.get("format"), int):
        return stored
    check_format(found, CONFIG_FORMAT, source)
    implied = _implied_by_format_1(stored) if found == 1 else {}
    return implied | stored | {"format": CONFIG_FORMAT}


def _implied_by_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {"env.wrappers": []}
    if not str(stored.get("env.name")).startswith(("dmc:", "gridworld:")):
        implied |= {"env.infer_keys": False, "env.action_mask": None}
        if stored.get("env.obs") != "state":
            implied["env.scale_images"] = False
    # Each group of settings is known by a key that it alone has, as the agent may be the user's.
    if "agent.sac.polyak" in stored:
        implied |= {"agent.sac.bins": 0, "agent.sac.noise_hold": 0.0}
        implied |= {"agent.sac.decay_steps": None, "agent.sac.action_scale": 1.0}
        implied |= {"agent.sac.critic_updates": 1, "agent.sac.early_horizon": 1.0}
    if "agent.replay.random_episodes" in stored:
        implied |= {"agent.replay.recency": 0.0, "agent.replay.near_resets": 0.0}
    if "agent.model.free_nats" in stored:
        implied |= {"agent.model.robust_scales": False, "agent.size": "s"}
    if "agent.pooled_batches" in stored:
        implied |= {"agent.reads_state": False, "agent.imagination.until_termination": False}
        implied |= {"agent.exploration.novelty": 0.0, "agent.carry_on": 0.0}
    if "agent.encoder.image_bits" in stored:
        implied |= {"agent.robust_scales": False, "agent.size": "s"}
    if stored.get("data.episodes") is not None:
        implied |= {"data.layout": "steps", "data.check": False}
    return implied
