"""Recipe entries of plugins, the tensors that plugins receive, and the errors for invalid ones."""

from pathlib import Path

import pytest
import torch

from auxnav import InputError
from auxnav.agent.plugin_loader import import_plugins
from auxnav.agent.policy import Policy
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe
from tests.helpers.plugins import SOURCES, write_plugin_recipe


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_policy(*overrides, **sources):
    recipe = load_recipe(str(write_plugin_recipe(**sources)), overrides)
    return Policy(recipe.agent, load_edition(recipe.edition), import_plugins(recipe.agent))


def sample_observations(env_count):
    return {
        "rgb": torch.randint(256, (env_count, 64, 64, 3), dtype=torch.uint8),
        "depth": torch.rand(env_count, 64, 64, 1),
        "pointgoal_with_gps_compass": torch.rand(env_count, 2),
    }


def test_load_recipe_resolves_plugin_paths_and_merges_options():
    path = str(write_plugin_recipe())
    agent = load_recipe(path, ["agent.map.decay=0.5", "agent.encoder=null", "agent.recurrent=lstm"]).agent
    assert agent.plugin_files == {"map": Path("mine/my_map.py").resolve()}
    assert agent.map.model_extra == {"decay": 0.5}
    assert load_recipe(path, ["agent.map.decay=0.5", "agent.map.decay=null"]).agent.map.model_extra == {}
    assert "encoder" not in load_recipe("pointnav").model_dump()["agent"]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ("agent.map=mine.py", r"`agent.map` must be 'none', .* or \{file: PATH\}, got 'mine.py'"),
        ("agent.map=null", "`agent.map` must be 'none'"),
        ("agent.map=none agent.map.decay=1", "`agent.map.file` must name a Python file"),
        ("agent.map.file=absent.py", "absent.py: no such Python file"),
        ("agent.map.decy=1", "my_map.py: unknown key `agent.map.decy`. Did you mean `decay`"),
        ("agent.recurrent.window=long", "`agent.recurrent.window` must be a valid integer"),
        ("agent.encoder.file=mine/my_map.py", "my_map.py: .* defines 0 subclasses of Encoder"),
        ("agent.sensors=[]", "`agent.encoder` is set, but `agent.sensors` is empty"),
        ("agent.recurrent_layers=2", "has no effect on `agent.recurrent.file`"),
    ],
)
def test_invalid_plugin_entry_raises_error_that_names_key(overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_policy(*overrides.split())


@pytest.mark.parametrize(
    ("key", "old_text", "new_text", "expected_message"),
    [
        (
            "encoder",
            "(4, height",
            "(5, height",
            "`feature_grid` has the shape (2, 4, 8, 8), expected (2, 5, 8, 8)",
        ),
        ("encoder", "(4, self.output_size)", "(4, 7)", "`embedding` has the shape (2, 7), expected (2, 6)"),
        ("encoder", "EncoderOutput(features", "(features", "has the type tuple, expected EncoderOutput"),
        ("encoder", "self.grid_shape = ", "", "`grid_shape` of PatchEncoder is None"),
        ("encoder", ".permute(0, 3, 1, 2)", "", "`forward` raised RuntimeError at line 21"),
        ("encoder", "import torch\n", "import absent\n", "raised ModuleNotFoundError at line 2"),
        ("recurrent", "windows], 2)", "windows], 2)[0]", "has the shape (2, 288), expected (3, 2, 288)"),
        ("recurrent", " * (~is_first_step[:, None]).float()", "", "where `episode_starts` is true"),
        ("recurrent", "(1 + options.window) * self.width", "4", "`state_size` is 4"),
        ("map", "49, self.output_size", "49, 8", "has the shape (2, 8), expected (2, 32)"),
        ("map", '"recency": recency}', '"recency": recency[0]}', "has the shape (4225,), expected (2, 4225)"),
        ("map", '"recency": recency}', '"recency": recency.long()}', "torch.int64, expected torch.float32"),
        ("map", '"recency": recency}', '"other": recency}', "returns the state `other`"),
        ("map", ", readout,", ", readout.T,", "`map_readout` has the shape (49, 2), expected (2, 2)"),
        ("map", '"recency"', '"pose"', "`pose` is reserved"),
        ("map", "torch.zeros", "torch.ones", "has nonzero values"),
        ("map", "self, spec, options", "self", "RecencyMap(spec, options) raised TypeError"),
        ("map", "def update_state", "def update", "RecencyMap does not define `update_state`"),
        ("encoder", "def forward", "def encode", "PatchEncoder does not define `forward`"),
        ("map", 'state["recency"]', 'observations["rgb"]', "`observations` has depth, pointgoal_with_gps"),
    ],
)
def test_invalid_plugin_raises_error_that_names_file(key, old_text, new_text, expected_message):
    assert old_text in SOURCES[key]
    with pytest.raises(InputError) as error_info:
        build_policy(**{key: SOURCES[key].replace(old_text, new_text)})
    assert error_info.value.source.name == f"my_{key}.py"
    assert expected_message in str(error_info.value)


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [
        ("{'visits': map_readout}", r"layer `visits` .* has the shape \(1, 49\), expected \(1, 5\)"),
        ("forward_m", "`sample_layers` has the type Tensor, expected dict"),
        ("state['absent']", "`sample_layers` raised KeyError at line"),
    ],
)
def test_invalid_sample_layers_raises_error_before_training(expression, expected_message):
    method = f"    def sample_layers(self, state, map_readout, forward_m, right_m): return {expression}"
    with pytest.raises(InputError, match=expected_message):
        build_policy(map=SOURCES["map"] + method)


@pytest.mark.parametrize("network", ["small", "simple-cnn"])
def test_encoder_receives_unit_range_under_every_network(network):
    policy = build_policy(f"agent.network={network}", "agent.sensors=[depth, rgb]")
    received_images = []
    policy.encoder.register_forward_pre_hook(lambda _, arguments: received_images.append(arguments[0]))
    observations = sample_observations(2)
    with torch.no_grad():
        policy.step(observations, policy.create_initial_state(2))
    expected = torch.cat([observations["rgb"] / 255, observations["depth"]], 3)
    torch.testing.assert_close(received_images, [expected])


def test_plugins_use_batch_statistics_only_in_updates():
    policy = build_policy()
    observations = sample_observations(3)
    with torch.no_grad():
        inputs, _, state = policy.step(observations, policy.create_initial_state(3))
    batch_norm = policy.encoder.layers[1]
    assert batch_norm.num_batches_tracked == 0
    policy(
        type(inputs)(*(tensor[None] for tensor in inputs)),
        state["belief"],
        torch.ones(1, 3, dtype=torch.bool),
    )
    assert batch_norm.num_batches_tracked == 1

    first_observation = {key: tensor[:1] for key, tensor in observations.items()}
    with torch.no_grad():
        batch_outputs = policy.step(observations, policy.create_initial_state(3))[1]
        single_outputs = policy.step(first_observation, policy.create_initial_state(1))[1]
    torch.testing.assert_close(single_outputs.belief, batch_outputs.belief[:, :1])


def test_plugin_tensor_attributes_move_with_policy():
    policy = build_policy().to("meta")
    assert policy.map.forward_m.is_meta
    assert "map.forward_m" not in policy.state_dict()


@torch.no_grad()
def test_documented_map_reads_previous_position_behind_agent():
    policy = build_policy("agent.map.decay=0.5")
    state = policy.create_initial_state(1)
    for goal_distance_m in (3.0, 2.0):  # The agent advances by two cells.
        goal = {"pointgoal_with_gps_compass": torch.tensor([[goal_distance_m, 0]])}
        inputs, _, state = policy.step(sample_observations(1) | goal, state)
    expected = torch.zeros(7, 7)
    expected[3, 3] = 1
    expected[1, 3] = 0.5
    assert torch.equal(inputs.map_readout.reshape(7, 7), expected)
