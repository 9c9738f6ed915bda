"""Each agent's `agent.*` keys, its defaults for a task, and its presets.

They are apart from the agents, so that checking them needs no torch. The `paper` preset follows
the paper or write-up that each agent comes from.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from worldmodel.settings import Facts, Fraction, Settings
from worldmodel.settings.learning import AdamSettings, ReplaySettings, Schedule
from worldmodel.settings.networks import FrameSettings, PolicySettings
from worldmodel.settings.parsing import flatten
from worldmodel.settings.sac import SacSettings
from worldmodel.settings.sizes import Size
from worldmodel.settings.world_model import PlannerSettings, WorldModelSettings

Changes = dict[str, Any]

_WHOLE_RUN = "1/1 of steps"
_DEBUG_REPLAY = {"replay": {"random_steps": 100, "steps_per_update": 20}}
_WORLD_MODEL_PRESETS: dict[str, Changes] = {
    "debug": {
        **_DEBUG_REPLAY,
        "batch": 4,
        "length": 6,
        "model.encoder": {"state": [16], "image": [[8, 4, 4]], "keypoints": 4},
        "model.decoder": {"state": [16], "image_hidden": [16], "blobs": 4},
        "model.rssm": {"deterministic": 16, "stochastic": 4, "hidden": 16},
        "model.heads": [16],
    },
    "gpu": {"batch": 64},
    "paper": {
        "batch": 50,
        "length": 50,
        "replay.steps_per_update": 10,  # 100 updates for an episode of 1,000 steps
        "exploration": {"start": 0.3, "end": 0.3},
        "adam": {"learning_rate": 1e-3, "epsilon": 1e-4, "max_gradient_norm": 1000},
        "model": {"activation": "relu", "layer_norm": False, "normalise": False, "free_nats": 3},
        "model.encoder": {"state": [200, 200], "keypoints": 0, "image_bits": 5, "image_shrink": 1},
        "model.encoder.image": [[32, 4, 2], [64, 4, 2], [128, 4, 2], [256, 4, 2]],
        "model.decoder": {"state": [200, 200], "image_hidden": []},
        "model.decoder.image": [[1024, 5, 2], [128, 5, 2], [64, 6, 2], [32, 6, 2]],
        "model.rssm": {"deterministic": 200, "stochastic": 30, "hidden": 200},
        "model.heads": [200, 200],
        "model.robust_scales": False,
        "model.weights": dict.fromkeys(
            ["image", "state", "reward", "continuation", "prior", "posterior"], 1
        ),
    },
}
_SAC_PRESETS: dict[str, Changes] = {
    "debug": {"sac": {"layers": [16], "batch": 16, "average": 0.9}},
    "gpu": {"sac.batch": 512},
    # The head of the fork that replaced PlaNet's planner.
    "paper": {
        "sac": {"layers": [500, 400, 300], "activation": "relu", "layer_norm": False},
        "sac.temperature": {"initial": 0.2, "tune": False},
        "sac.learning_rate": 1e-3,
        "sac.discount": 0.99,
        "sac.n_step": 1,
        "sac.polyak": 0.995,
        "sac.average": 0,
        "sac.twins": "min",
        "sac.batch": 256,
        "sac.bins": 0,
        "sac.noise_hold": 0,
        "sac.action_scale": 1,
        "sac.critic_updates": 1,
        "sac.early_horizon": 1,
        "sac.decay_steps": None,
        "replay": {"recency": 0, "near_resets": 0},
    },
}
_FRAME_PRESETS: dict[str, Changes] = {
    "debug": {"encoder.image": [[8, 8, 8], [8, 2, 2]]},
    "paper": {
        "activation": "relu",
        "layer_norm": False,
        "normalise": False,
        "robust_scales": False,
    },
}
_TRANSITION_PRESETS: dict[str, Changes] = {
    "debug": {**_DEBUG_REPLAY, "gradient_steps": 2},
    "paper": {"shift": 0},
}
# Of the agents that have one network and one optimiser.
_ONE_NETWORK_PRESETS: dict[str, Changes] = {
    "debug": {"layers": [16]},
    "paper": {"adam": {"learning_rate": 1e-3, "decay_steps": None}},
}


def _agent_keys(preset: str, *tables: dict[str, Changes]) -> Changes:
    """The preset's entries in these tables, under `agent.`. Later tables win."""
    changes: Changes = {}
    for table in tables:
        changes |= flatten(table.get(preset, {}), "agent.")
    return changes


def _sac_for_state(facts: Facts) -> Changes:
    """These are unmeasured from images. On a board, which has no momentum, held noise hurts."""
    changes: Changes = {"bins": 64, "noise_hold": 0.75, "twins": "auto"}
    changes |= {"critic_updates": 3, "early_horizon": 0.2, "decay_steps": _WHOLE_RUN}
    changes["ramp_steps"] = "2/5 of steps, at most 40000"
    # Short decisions, so more of them make up a horizon.
    changes["discount"] = 0.99 if facts.action_repeat == 1 else SacSettings().discount
    return flatten({"sac": changes, "replay": {"recency": 1.0, "near_resets": 0.3}}, "agent.")


def _one_thread_for_state(preset: str, facts: Facts) -> Changes:
    """Small networks gain little from more threads, which on a busy machine wait for each other."""
    return {"threads": 1} if preset == "cpu" and not facts.images else {}


def _longer_budget(facts: Facts, steps: int, eval_every: int) -> Changes:
    """On-policy learning needs more steps, and they are cheaper. Atari's protocol sets its own."""
    return {} if facts.env.startswith("atari:") else {"steps": steps, "eval.every": eval_every}


class WorldModelAgentSettings(Settings):
    size: Size = "s"
    """How wide every network is: `s`, `m`, `l` or `xl`. See [Sizes](#sizes)"""
    model: WorldModelSettings = WorldModelSettings()
    adam: AdamSettings = AdamSettings()
    replay: ReplaySettings = ReplaySettings()
    batch: PositiveInt = 16
    """Sequences in a model update"""
    length: Annotated[int, Field(ge=2)] = 12
    """Decisions in each sequence of a model update"""

    @classmethod
    def defaults(cls, facts: Facts) -> Changes:
        changes: Changes = {"agent.exploration.steps": _WHOLE_RUN}
        if facts.images:  # the reward must hold its own against thousands of pixels
            changes |= {"agent.model.weights.reward": 1000, "agent.replay.steps_per_update": 12}
        return changes


class Exploration(Schedule):
    mode: Literal["sample", "noise"] = "sample"
    """How to explore: `sample` from the policy, or add scheduled `noise` to its greedy action"""
    novelty: NonNegativeFloat = 0.0
    """Weight of a bonus for unusual latents, which lasts until 50 rewards or a termination"""


class Imagination(Settings):
    steps: NonNegativeInt = 3
    """Decisions in each rollout that SAC learns from in the model. 0 turns imagination off"""
    rollouts: PositiveInt = 96
    """Rollouts imagined after each model update"""
    until_termination: bool = False
    """Whether imagination stops for good once a real episode has terminated"""


class PlanetSacSettings(WorldModelAgentSettings):
    sac: SacSettings = SacSettings()
    exploration: Exploration = Exploration()
    imagination: Imagination = Imagination()
    reads_state: bool = False
    """Whether SAC reads the state too. If that has over 32 numbers, it then imagines nothing"""
    carry_on: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The chance that a sequence goes on from where an earlier one ended, with its latent"""
    warm_up: NonNegativeInt = 2
    """Latents that SAC skips in a sequence that starts blank, as they have seen too little"""
    sac_updates: NonNegativeInt = 4
    """SAC updates after each model update. 0 trains the model alone"""
    pooled_batches: PositiveInt = 8
    """How many of the latest model updates SAC draws its transitions from"""

    @classmethod
    def defaults(cls, facts: Facts) -> Changes:
        if facts.images or facts.board:
            return super().defaults(facts)
        own = {
            "model.robust_scales": True,
            "adam.decay_steps": _WHOLE_RUN,
            "carry_on": 0.875,
            "pooled_batches": 64,
            "sac.action_scale": 4.0,
            "reads_state": True,
            "imagination.until_termination": True,
            "exploration.novelty": 0.3,
        }
        return super().defaults(facts) | _sac_for_state(facts) | flatten(own, "agent.")

    @classmethod
    def under_preset(cls, preset: str, facts: Facts) -> Changes:
        own: dict[str, Changes] = {
            "debug": {"warm_up": 1, "sac_updates": 2, "imagination.rollouts": 8},
            "gpu": {"imagination.rollouts": 384},
            "paper": {
                "warm_up": 3,
                "sac_updates": 1,
                "sac.batch": 2300,  # as many as a model batch holds
                "pooled_batches": 1,
                "imagination.steps": 0,
                "exploration": {"mode": "noise", "novelty": 0},
                "reads_state": False,
                "carry_on": 0,
                "adam.decay_steps": None,
            },
        }
        changes = _agent_keys(preset, _WORLD_MODEL_PRESETS, _SAC_PRESETS, own)
        return changes | _one_thread_for_state(preset, facts)

    @model_validator(mode="after")
    def _leaves_a_transition(self) -> Self:
        if self.warm_up > self.length - 2:
            raise ValueError("agent.length must be at least agent.warm_up + 2")
        return self


class PlanetCemSettings(WorldModelAgentSettings):
    planner: PlannerSettings = PlannerSettings()
    exploration: Schedule = Schedule()

    @classmethod
    def defaults(cls, facts: Facts) -> Changes:
        changes: Changes = {}
        if facts.env.startswith("dmc:"):
            changes["agent.replay.steps_per_update"] = 16
        if facts.env.startswith("dmc:cartpole-"):  # 12 decisions must reach across a whole swing
            changes["env.action_repeat"] = 8
        return changes | super().defaults(facts)

    @classmethod
    def under_preset(cls, preset: str, facts: Facts) -> Changes:
        wide = {"candidates": 1000, "elites": 100}
        own: dict[str, Changes] = {
            "debug": {"planner": {"horizon": 3, "candidates": 8, "elites": 2, "iterations": 2}},
            "gpu": {"planner": wide},
            "paper": {"planner": wide | {"horizon": 12, "iterations": 10, "warm_start": 0}},
        }
        return _agent_keys(preset, _WORLD_MODEL_PRESETS, own)


class TransitionSettings(FrameSettings):
    replay: ReplaySettings = ReplaySettings()
    shift: NonNegativeInt = 4
    """The largest random shift of a training image, in pixels"""


class ModelFreeSacSettings(TransitionSettings):
    sac: SacSettings = SacSettings()
    gradient_steps: PositiveInt = 4
    """Minibatches learned from in each update"""

    @classmethod
    def defaults(cls, facts: Facts) -> Changes:
        if facts.images:
            return {"agent.sac.batch": 64, "agent.replay.steps_per_update": 24}
        return {} if facts.board else _sac_for_state(facts) | {"agent.robust_scales": True}

    @classmethod
    def under_preset(cls, preset: str, facts: Facts) -> Changes:
        changes = _agent_keys(preset, _FRAME_PRESETS, _TRANSITION_PRESETS, _SAC_PRESETS)
        return changes | _one_thread_for_state(preset, facts)


class Epsilon(Schedule):
    start: Fraction = 1.0
    """The chance of a random action at step 0"""
    end: Fraction = 0.1
    """The chance of a random action once its schedule has ended"""


class DqnSettings(TransitionSettings):
    replay: ReplaySettings = ReplaySettings(
        random_episodes=1000, random_steps=1000, steps_per_update=16
    )
    layers: tuple[PositiveInt, ...] = (128, 128)
    """Widths of the Q-network's hidden layers"""
    duelling: bool = True
    """Whether the network predicts a state's value and each action's advantage apart"""
    bins: Annotated[int, Field(ge=2)] = 3
    """Values that each dimension of a continuous action is cut into"""
    adam: AdamSettings = AdamSettings()
    epsilon: Epsilon = Epsilon()
    batch: PositiveInt = 128
    """Transitions in a minibatch"""
    gradient_steps: PositiveInt = 8
    """Minibatches learned from in each update"""
    discount: Fraction = 0.99
    """The discount for each decision"""
    n_step: PositiveInt = 3
    """Rewards that a target sums before it bootstraps"""
    double: bool = True
    """Whether the online network picks the action that the target network values"""
    target_network: bool = True
    """Whether targets come from a lagging copy of the network"""
    target_every: PositiveInt = 100
    """Minibatches between copies to the target network"""

    @classmethod
    def defaults(cls, facts: Facts) -> Changes:
        changes: Changes = {
            "agent.adam.decay_steps": _WHOLE_RUN,
            "agent.epsilon.steps": "1/5 of steps",
        }
        if not facts.images:  # networks this small run slower on several threads
            changes["threads"] = 1
        if facts.env.startswith("dmc:"):
            changes["agent.replay.steps_per_update"] = 32
        if facts.env.startswith("gridworld:"):
            # In episodes this short, n-step returns would blame good moves for random ones.
            changes |= {"steps": 200_000, "agent.discount": 0.9, "agent.n_step": 1}
            changes["agent.epsilon.steps"] = "1/10 of steps"
        return changes

    @classmethod
    def under_preset(cls, preset: str, facts: Facts) -> Changes:
        own: dict[str, Changes] = {
            "debug": {"batch": 16, "target_every": 10},
            "paper": {
                "layers": [150, 100],
                "duelling": False,
                "double": False,
                "n_step": 1,
                "discount": 0.9,
                "batch": 200,
                "gradient_steps": 1,
                "target_every": 500,
                "replay": {"capacity": 1000, "random_steps": 200, "steps_per_update": 1},
                "epsilon": {"start": 1, "end": 0.1},
            },
        }
        changes = _agent_keys(
            preset, _FRAME_PRESETS, _TRANSITION_PRESETS, _ONE_NETWORK_PRESETS, own
        )
        if preset == "paper":
            changes["precision"] = "fp32"
        if preset == "paper" and facts.env.startswith("gridworld:"):
            # About the write-up's 5,000 episodes, over nine tenths of which epsilon falls.
            changes |= {"steps": 45_000, "agent.epsilon.steps": "43/45 of steps"}
        return changes


class OnPolicySettings(PolicySettings):
    adam: AdamSettings = AdamSettings()
    discount: Fraction = 0.99
    """The discount for each decision"""

    @classmethod
    def defaults(cls, facts: Facts) -> Changes:
        changes: Changes = {"log.every": 10_000, "agent.adam.decay_steps": _WHOLE_RUN}
        # Networks this small run slower in bf16, or on several threads.
        return changes if facts.images else changes | {"threads": 1, "precision": "fp32"}


class ReinforceSettings(OnPolicySettings):
    episodes: PositiveInt = 1
    """Episodes that must have ended for an update"""
    baseline: bool = True
    """Whether a learned value is subtracted from each return"""
    entropy: NonNegativeFloat = 0.0
    """Weight of the entropy bonus"""

    @classmethod
    def defaults(cls, facts: Facts) -> Changes:
        return super().defaults(facts) | _longer_budget(facts, 300_000, 50_000)

    @classmethod
    def under_preset(cls, preset: str, facts: Facts) -> Changes:
        own: dict[str, Changes] = {"paper": {"layers": [150], "baseline": False}}
        return _agent_keys(preset, _FRAME_PRESETS, _ONE_NETWORK_PRESETS, own)


class A3cSettings(OnPolicySettings):
    workers: Annotated[int, Field(ge=1, le=256)] = 2
    """Processes that act and learn at once"""
    lock: bool = False
    """Whether only one worker at a time may apply a gradient"""
    rollout: PositiveInt = 20
    """Decisions in an update, and the n of the longest n-step return"""
    entropy: NonNegativeFloat = 0.01
    """Weight of the entropy bonus"""
    critic_weight: NonNegativeFloat = 0.5
    """Weight of the critic's squared error"""

    @classmethod
    def defaults(cls, facts: Facts) -> Changes:
        budget = _longer_budget(facts, 1_000_000, 100_000) | {"checkpoint.every": 200_000}
        for_each_worker = {"env.count": 8, "threads": 1, "env.workers": 0}
        return super().defaults(facts) | budget | for_each_worker

    @classmethod
    def under_preset(cls, preset: str, facts: Facts) -> Changes:
        own: dict[str, Changes] = {
            "debug": {"workers": 1},
            "paper": {"workers": 3, "rollout": 100, "entropy": 0.001},
        }
        changes = _agent_keys(preset, _FRAME_PRESETS, _ONE_NETWORK_PRESETS, own)
        return changes | ({"env.count": 1} if preset == "paper" else {})
