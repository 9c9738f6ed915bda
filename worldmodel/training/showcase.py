"""The pictures of a run: a video of the policy, and the model's predictions beside the truth."""

from pathlib import Path

from worldmodel.data.steps import stack
from worldmodel.runs import media
from worldmodel.training.agent import Agent
from worldmodel.training.evaluation import Recording
from worldmodel.training.model import Model

PREDICTION_CONTEXT = 5


def write_media(folder: Path, agent: Agent, recording: Recording) -> dict[str, Path]:
    files = {}
    if recording.frames:
        files["eval/video"] = recording.write_video(folder / f"eval-{agent.env_step}.gif")
    if agent.world_model is None:
        return files
    truth = stack(recording.steps)
    predicted = Model(agent).predict(truth, PREDICTION_CONTEXT)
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
