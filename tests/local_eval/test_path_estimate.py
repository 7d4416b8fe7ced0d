import numpy as np
import pytest

import auxnav
from auxnav.agent.checkpoint import load_checkpoint
from auxnav.configs.edition import load_edition
from auxnav.local_eval.evaluate import evaluate
from auxnav.local_eval.failure_modes import DRIFT, EARLY_STOP, STUCK, classify_outcome
from auxnav.local_eval.path_estimate import PathEstimate
from auxnav.local_eval.runners.baselines import RandomRunner
from auxnav.local_eval.runners.policy import PolicyRunner
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.episodes import load_episodes
from tests.helpers.noise import make_noisy_edition
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY

EPISODE_FILE = HABITAT_REFERENCE_DIRECTORY / "cases/pointnav-two-storey/episodes.json.gz"
SCENE_DIRECTORY = HABITAT_REFERENCE_DIRECTORY / "scenes"


def create_policy_runner(directory):
    (directory / "exact.yaml").write_text("extends: pointnav-2021\nnoise: none")
    overrides = f"edition={directory}/exact.yaml", "agent.hidden_size=32"
    path = write_untrained_checkpoint(directory / "agent.safetensors", "pointnav-blind", *overrides)
    return PolicyRunner(load_checkpoint(path).build_policy())


@pytest.mark.parametrize("create_runner", [lambda _: RandomRunner(0), create_policy_runner])
def test_estimated_path_follows_true_path_without_noise_or_collisions(tmp_path, create_runner):
    """Episodes end at different steps, so the policy's states move between rows."""
    edition = make_noisy_edition().model_copy(update={"max_steps": 12})
    edition = edition.model_copy(update={"embodiment": edition.embodiment.model_copy(update={"radius": 0.1})})
    episodes = load_episodes(EPISODE_FILE, SCENE_DIRECTORY).sample_evenly(12)
    results = evaluate(create_runner(tmp_path), edition, episodes, batch_size=5).episode_results
    free_results = [result for result in results if not result.record["collisions"]]
    assert sum(result.record["path_length"] for result in free_results) > 2
    for result in free_results:
        np.testing.assert_allclose(result.path_estimate.positions, result.path[:-1], atol=1e-3)


@pytest.mark.parametrize(
    ("actions", "true_x", "estimated_x", "expected"),
    [
        ("FS", 1, 0.1, DRIFT),
        ("FS", 1, 3, EARLY_STOP),  # The agent did not expect to be at the goal.
        ("FS", 0.2, 0.1, EARLY_STOP),  # A wall separates it from the goal.
        ("F" * 500, 5, 4, DRIFT),
        ("F" * 500, 5, 4.9, STUCK),
    ],
    ids=range(5),
)
def test_classify_outcome_names_drift(actions, true_x, estimated_x, expected):
    record = {"success": 0, "progress": 0, "actions": actions, "steps": len(actions)}
    path = np.tile([true_x, 0, 0], (len(actions) + 1, 1))
    estimate = PathEstimate(np.tile([estimated_x, 0, 0], (len(actions), 1)), np.zeros(3))
    assert classify_outcome(record, path, load_edition("pointnav-2021"), 1, estimate) == expected


def test_evaluation_reports_drift_and_estimated_path(tmp_path):
    (tmp_path / "edition.yaml").write_text("extends: pointnav-2021\nbody.radius: 0.1")
    data = {"episodes": EPISODE_FILE, "scenes": SCENE_DIRECTORY, "limit": 4}
    output_directory = tmp_path / "out"
    result = auxnav.evaluate(
        "goal-follower", edition=tmp_path / "edition.yaml", output_directory=output_directory, **data
    )
    assert 'failed as "drift"' in result.summary["notes"][0]
    assert "estimate of its path" in (output_directory / "report.html").read_text()
