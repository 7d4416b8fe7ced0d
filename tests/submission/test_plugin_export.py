import pytest

from auxnav import InputError
from auxnav.agent.inference import InferencePolicy
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe
from auxnav.submission.onnx_export import export_onnx
from auxnav.training.model import TrainingModel
from tests.helpers.plugins import MAP_SOURCE, PLUGIN_FLAGS, SHORT_TRAINING, write_plugin_recipe

EXPORT_COMMAND = ("export", "runs/all", "--edition", "pointnav-2019", "--limit", 1)


def test_export_needs_plugins_and_matches_checkpoint(workspace, run_cli, run_cli_expecting_error):
    run_cli("train", write_plugin_recipe(), *SHORT_TRAINING)
    assert "--plugin FILE" in run_cli_expecting_error(*EXPORT_COMMAND)
    assert "(100.000%)" in run_cli(*EXPORT_COMMAND, *PLUGIN_FLAGS)


def test_export_onnx_names_operator_that_opset_lacks(workspace, capfd):
    source = MAP_SOURCE.replace("scatter(1, agent_cell, 1.0)", "scatter_reduce(1, agent_cell, pose, 'amax')")
    recipe = load_recipe(str(write_plugin_recipe(map=source)))
    policy = TrainingModel(recipe, load_edition(recipe.edition)).policy
    with pytest.raises(
        InputError, match=r"my_map\.py: ONNX opset 15.* lacks the operator aten::scatter_reduce"
    ):
        export_onnx(InferencePolicy(policy), policy.edition)
    assert "graph(" not in "".join(capfd.readouterr())
