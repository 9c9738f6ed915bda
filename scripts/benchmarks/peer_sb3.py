"""Stable-Baselines3, in the peers' environment.

python peer_sb3.py {sac,dqn,a2c} [tuned] [bf16] [compiled]              steps a second
python peer_sb3.py learn TASK REPEAT SEED [tuned] [bf16] [compiled]     evaluations as SAC learns
"""

import sys
from functools import partial
from typing import Any

import torch
from peer_work import DQN_WORK, SAC_WORK, learn, steps_a_second
from stable_baselines3 import A2C, DQN, SAC
from stable_baselines3.common.env_util import make_vec_env

WORK, OPTIONS = sys.argv[1], sys.argv[2:]


def build(algorithm: Any, **settings: Any) -> Any:
    policy = dict(settings.pop("policy_kwargs", {}))
    if "tuned" in OPTIONS:
        torch.distributions.Distribution.set_default_validate_args(False)
        policy |= {"optimizer_class": torch.optim.Adam, "optimizer_kwargs": {"fused": True}}
    model = algorithm("MlpPolicy", policy_kwargs=policy, device="cpu", **settings)
    networks = [part for part in model.policy.modules() if isinstance(part, torch.nn.Sequential)]
    for network in networks:
        if "bf16" in OPTIONS:
            network.forward = in_bf16(network.forward)  # type: ignore[method-assign]
        if "compiled" in OPTIONS:
            network.compile(dynamic=False)
    return model


def in_bf16(forward: Any) -> Any:
    """For batches only: a single row is quicker in fp32."""

    def run(inputs: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=len(inputs) > 16):
            return forward(inputs).float()

    return run


if __name__ == "__main__":
    if WORK == "learn":
        learn(partial(build, SAC), OPTIONS[0], int(OPTIONS[1]), int(OPTIONS[2]))
    elif WORK == "sac":
        print(steps_a_second(build(SAC, **SAC_WORK), 200))
    elif WORK == "dqn":
        model = build(DQN, policy_kwargs={"net_arch": [150, 100]}, train_freq=1, **DQN_WORK)
        model.exploration_schedule = lambda _: 0.1
        print(steps_a_second(model, 1000))
    else:
        layers = {"net_arch": [64, 64], "activation_fn": torch.nn.ReLU}
        model = build(A2C, env=make_vec_env("CartPole-v1", 8), policy_kwargs=layers, n_steps=20)
        print(steps_a_second(model, 16_000))
