"""Stable-Baselines3, in the peers' environment.

python peer_sb3.py {sac,dqn,a2c} [tuned] [bf16] [compiled]      steps a second
python peer_sb3.py swingup SEED [tuned] [bf16] [compiled]       evaluations as it learns
"""

import sys
from time import perf_counter
from typing import Any

import gymnasium
import torch
from stable_baselines3 import A2C, DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

WORK, OPTIONS = sys.argv[1], sys.argv[2:]
SECONDS = 8


class Repeat(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        total = 0.0
        for _ in range(4):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def swingup() -> gymnasium.Env:
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    env = DmControlCompatibilityV0(suite.load("cartpole", "swingup"))
    return Repeat(gymnasium.wrappers.FlattenObservation(env))


def build(algorithm: Any, env: Any, policy: dict[str, Any], **settings: Any) -> Any:
    if "tuned" in OPTIONS:
        torch.distributions.Distribution.set_default_validate_args(False)
        policy |= {"optimizer_class": torch.optim.Adam, "optimizer_kwargs": {"fused": True}}
    model = algorithm("MlpPolicy", env, policy_kwargs=policy, device="cpu", **settings)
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


def steps_a_second() -> float:
    relu = {"activation_fn": torch.nn.ReLU}
    if WORK == "sac":
        model, chunk = build(SAC, "Pendulum-v1", {"net_arch": [256, 256]}, batch_size=256), 200
    elif WORK == "dqn":
        settings = {"batch_size": 200, "train_freq": 1, "target_update_interval": 500}
        model, chunk = build(DQN, "CartPole-v1", {"net_arch": [150, 100]}, **settings), 1000
        model.exploration_schedule = lambda _: 0.1
    else:
        envs = make_vec_env("CartPole-v1", 8)
        model, chunk = build(A2C, envs, {"net_arch": [64, 64]} | relu, n_steps=20), 16_000
    model.learn(2 * chunk)
    start, before = perf_counter(), model.num_timesteps
    while perf_counter() - start < SECONDS:
        model.learn(chunk, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (perf_counter() - start)


def learn_swingup(seed: int) -> None:
    model, judges = build(SAC, swingup(), {}, seed=seed), make_vec_env(swingup, 10, seed=seed)
    for step in range(5000, 100_001, 5000):
        model.learn(5000 // 4, reset_num_timesteps=False)
        print(f"Evaluation at step {step}: return {evaluate_policy(model, judges)[0]}", flush=True)


if __name__ == "__main__":
    if WORK == "swingup":
        learn_swingup(int(OPTIONS[0]))
    else:
        print(steps_a_second())
