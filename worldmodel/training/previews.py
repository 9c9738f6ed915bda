"""The pictures of a run: a video of the policy, and the model's predictions beside the truth."""

from pathlib import Path

import torch

from worldmodel.data.steps import Steps, stack
from worldmodel.runs import media
from worldmodel.training.agent import Agent, to_tensors
from worldmodel.training.evaluation import Recording

PREDICTION_CONTEXT = 5


@torch.no_grad()
def predict(agent: Agent, episode: Steps, context: int) -> Steps:
    """The episode's observations as reconstructed for `context` steps, then foreseen."""
    assert agent.world_model is not None
    steps = to_tensors(episode, agent.context.backend.device)
    batch = {key: value[:, None] for key, value in steps.items()}
    predicted = agent.world_model.predict(batch, context)
    return {key: value[:, 0].cpu().numpy() for key, value in predicted.items()}


def write_previews(folder: Path, agent: Agent, recording: Recording) -> dict[str, Path]:
    files = {}
    if recording.frames:
        files["eval/video"] = recording.write_video(folder / f"eval-{agent.env_step}.gif")
    if agent.world_model is None:
        return files
    truth = stack(recording.steps)
    predicted = predict(agent, truth, PREDICTION_CONTEXT)
    stem = folder / f"prediction-{agent.env_step}"
    if "image" in predicted:
        files["prediction/image"] = media.write_image_prediction(
            stem.with_suffix(".gif"), truth["image"], predicted["image"]
        )
    if "state" in predicted:
        files["prediction/state"] = media.write_state_prediction(
            stem.with_suffix(".png"), truth["state"], predicted["state"], PREDICTION_CONTEXT
        )
    return files
