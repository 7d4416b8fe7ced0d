"""The auxiliary tasks' targets and losses, and their loader."""

import ast
import math
from itertools import combinations

import numpy as np
import pytest
import torch

from auxnav import InputError
from auxnav.configs.constants import STOP
from auxnav.configs.recipe import AuxiliaryTaskSettings, load_recipe
from auxnav.tasks.dataset_loading import load_split
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.training import auxiliary
from auxnav.training.auxiliary import FeatureSizes, Minibatch
from auxnav.training.auxiliary.cpca import Cpca, compute_same_episode_masks
from auxnav.training.auxiliary.direction import Direction, quantize_bearings
from auxnav.training.auxiliary.distance import quantize_distances
from auxnav.training.auxiliary.goal_detection import compute_cylinder_membership
from auxnav.training.auxiliary.inverse_dynamics import InverseDynamics
from auxnav.training.auxiliary.loader import list_builtin_tasks
from auxnav.training.auxiliary.path_length import PathLength
from auxnav.training.auxiliary.quantised_depth import QuantizedDepth, quantize_depth
from auxnav.training.model import TrainingModel
from auxnav.training.ppo import PpoUpdater
from auxnav.training.rollout import RolloutCollector
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.environments import make_episode_iterator
from tests.helpers.paths import REPOSITORY_ROOT

SPATIAL_TASKS = ("direction", "distance", "seen")


def make_partial_minibatch(**fields):
    """Return a minibatch whose other fields are None."""
    return Minibatch(**(dict.fromkeys(Minibatch._fields) | fields))


def compute_constant_head_loss(task_class, head_output, **fields):
    """Return the loss on three steps of a task whose head always returns `head_output`."""
    task = task_class(FeatureSizes((0, 0, 0), 1, 1, 1), task_class.Options())
    task.head[-1].weight.data.zero_()
    task.head[-1].bias.data = torch.tensor(head_output)
    loss = task.loss(make_partial_minibatch(visual=torch.ones(3, 1, 1), goal=torch.ones(3, 1, 1), **fields))
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in task.parameters())
    return loss.item()


def write_task_file(directory, class_body):
    path = directory / "user_task.py"
    imports = (
        "import torch\n"
        "from auxnav.agent.maps.goal_detector import GoalDetector\n"
        "from auxnav.training.auxiliary import AuxiliaryTask\n"
    )
    path.write_text(f"{imports}class UserTask(AuxiliaryTask):\n    {class_body}\n")
    return path


def test_quantize_depth_bins_central_cell_means():
    cell_depths = [0, 0.04, 0.0625, 0.17, 0.18, 0.29, 0.31, 0.42, 0.43, 0.56, 0.67, 0.68, 0.79, 0.81, 1, 0.5]
    depth = torch.full((1, 256, 256), 0.9)
    depth[0, 64:192, 64:192] = torch.tensor(cell_depths).view(4, 4).kron(torch.ones(32, 32))
    depth[0, 160:176, 160:192] = 0  # Missing readings halve the last cell's mean.
    assert quantize_depth(depth)[0].tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 6, 7, 7, 2]
    assert quantize_depth(torch.full((1, 8, 8), 0.175))[0, 0] == 2, "a bin includes its lower edge"


def test_quantized_depth_bfloat16_gradient_is_correct_on_1x1_feature_map():
    sizes = FeatureSizes(feature_map=(248, 1, 1), visual=8, goal=2, belief=8)
    convolution = QuantizedDepth(sizes, QuantizedDepth.Options(channels=(512,))).blocks[0]
    features = torch.randn(256, 256, 1, 1)
    gradients = []
    for use_bfloat16 in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
            gradients += torch.autograd.grad(
                convolution(features).float().square().mean(), convolution.weight
            )
    expected, actual = gradients
    assert (actual - expected).norm() < 0.02 * expected.norm()


def test_path_length_ignores_infinite_distances():
    labels = {"geodesic": torch.tensor([[1], [math.inf], [5]])}
    assert compute_constant_head_loss(PathLength, [2.0], labels=labels) == (1 + 9) / 2


@pytest.mark.parametrize(("continues", "expected"), [([True, False, False], math.log(2)), ([False] * 3, 0)])
def test_inverse_dynamics_uses_only_pairs_within_episode(continues, expected):
    logits = np.log([0.125, 0.5, 0.25, 0.125]).tolist()
    actions = torch.tensor([[1], [0], [2]])
    loss = compute_constant_head_loss(
        InverseDynamics, logits, actions=actions, continues=torch.tensor(continues)[:, None]
    )
    assert loss == pytest.approx(expected)


def test_same_episode_masks_stop_at_episode_and_rollout_ends():
    continues = torch.tensor([True, True, False, True, False])[:, None]
    masks = [mask[:, 0].tolist() for mask in compute_same_episode_masks(continues, 16)]
    assert masks == [[True, True, False, True], [True, False, False], [False, False], [False]]


def test_cpca_loss_matches_separate_unroll_from_each_step():
    task = Cpca(FeatureSizes((0, 0, 0), 5, 2, 6), Cpca.Options(horizon=3, subsample_rate=1))
    batch = make_partial_minibatch(
        visual=torch.randn(6, 1, 5),
        belief=torch.randn(6, 1, 6),
        actions=torch.randint(4, (6, 1)),
        continues=torch.arange(6)[:, None] < 5,
    )
    torch.manual_seed(1)
    negatives = batch.visual[torch.randperm(6)]
    losses = []
    for start_index in range(5):
        query = batch.belief[start_index]
        for t in range(start_index, min(start_index + 3, 5)):
            query = task.forward_model(task.action_embedding(batch.actions[t]), query)
            positive_probability = task.discriminator(torch.cat([batch.visual[t + 1], query], 1)).sigmoid()
            negative_probability = task.discriminator(torch.cat([negatives[t + 1], query], 1)).sigmoid()
            losses.append(-positive_probability.log() - (1 - negative_probability).log())
    torch.manual_seed(1)
    torch.testing.assert_close(task.loss(batch), torch.stack(losses).mean())


def test_quantize_bearings_centers_class_zero_ahead():
    bearings_deg = torch.tensor([0, 14.9, 15.1, 90, 179, -179, -15.1, -14.9])
    assert quantize_bearings(bearings_deg.deg2rad()).tolist() == [0, 0, 1, 3, 6, 6, 11, 0]


def test_quantize_distances_counts_map_cells_up_to_window_corner():
    distances_m = torch.tensor([0, 0.79, 0.81, 27.1, 27.3, math.hypot(20, 20)])
    assert quantize_distances(distances_m).tolist() == [0, 0, 1, 33, 34, 34]


@pytest.mark.parametrize(
    ("goal_seen", "expected"), [([True, True, False], (math.log(2) + math.log(22)) / 2), ([False] * 3, 0)]
)
def test_direction_loss_averages_steps_with_goal_seen(goal_seen, expected):
    task = Direction(FeatureSizes((0, 0, 0), 0, 8, 1), Direction.Options())
    task.head.weight.data.zero_()
    task.head.bias.data = torch.tensor([11.0] + [1] * 11).log()
    labels = {
        "goal_offset": torch.tensor([[[1.0, 0]], [[1, 3]], [[1, 3]]]),
        "goal_seen": torch.tensor(goal_seen)[:, None],
    }
    batch = make_partial_minibatch(belief=torch.ones(3, 1, 1), labels=labels)
    assert task.loss(batch).item() == pytest.approx(expected)


def test_task_weight_anneals_linearly():
    settings = AuxiliaryTaskSettings(weight=2, anneal_steps=100)
    assert [settings.compute_weight(step) for step in (0, 75, 200)] == [2, 0.5, 0]


def test_additional_task_changes_no_other_initial_parameter(edition):
    without_task = TrainingModel(
        load_recipe("pointnav", ["tasks.inverse_dynamics=null"]), edition
    ).state_dict()
    with_task = TrainingModel(load_recipe("pointnav"), edition).state_dict()
    assert set(without_task) < set(with_task)
    assert all(torch.equal(tensor, with_task[name]) for name, tensor in without_task.items())


@pytest.mark.parametrize(
    "task_override",
    [
        *(f"{name}=1" for name in list_builtin_tasks() if name not in ("goal_detection", "ranges", "cpca")),
        "cpca={weight: 1, share: 1}",
        "quantised_depth={weight: 1, channels: [32]}",
    ],
)
def test_task_loss_decreases_and_trains_encoder(workspace, multion_edition, task_override):
    """PPO's own losses have no gradient here, so only the task can change the encoder."""
    overrides = [
        "tasks={}",
        f"tasks.{task_override}",
        "edition=multion-2021",
        "ppo.environments=32",
        "ppo.minibatches=1",
        "ppo.value_weight=0",
        "ppo.entropy_weight=0",
        "ppo.gamma=0",
        "ppo.learning_rate=2e-3",
        "agent.sensors=[rgb]",
        "agent.hidden_size=64",
    ]
    recipe = load_recipe("pointnav", overrides)
    rng = np.random.default_rng(0)
    model = TrainingModel(recipe, multion_edition)
    model.policy.actor.bias.data[STOP] = -9  # Episodes must last for the whole rollout.
    episode_iterator = make_episode_iterator(recipe, multion_edition, 32, model.sensors, rng)
    collector = RolloutCollector(model, episode_iterator, torch.float32, rng)
    fog_of_war = episode_iterator.environment.fog_of_war
    if fog_of_war:  # Few goals become visible within 8 steps.
        fog_of_war.is_object_hit_by_ray[::2] = True
    rollout, _ = collector.collect_rollout(8)
    rollout = rollout._replace(rewards=rollout.rewards * 0, values=rollout.values * 0)
    weight = model.policy.encoder.stem[0].weight
    initial_weight = weight.clone()
    updater = PpoUpdater(model, recipe, torch.float32, rng)

    name = task_override.partition("=")[0]
    first_metrics = updater.update_policy(rollout, 0)
    assert first_metrics["gradient/policy"] == 0 < first_metrics[f"gradient/{name}"]
    # Step 0 would also compute each loss's gradient norm, at the cost of one backward pass per loss.
    later_step = recipe.ppo.environment_count * recipe.ppo.rollout_steps
    losses = [updater.update_policy(rollout, later_step)[f"loss/{name}"] for _ in range(39)]
    assert losses[-1] < 0.7 * first_metrics[f"loss/{name}"]
    assert (weight - initial_weight).abs().max() > 1e-3


@pytest.mark.parametrize("names", [*combinations(SPATIAL_TASKS, 1), *combinations(SPATIAL_TASKS, 2)])
def test_spatial_tasks_train_in_any_combination(workspace, multion_edition, names):
    recipe = load_recipe(
        "multion-nomap", [*TINY_OVERRIDES, "tasks={}", *(f"tasks.{name}=1" for name in names)]
    )
    rng = np.random.default_rng(0)
    model = TrainingModel(recipe, multion_edition)
    episode_iterator = make_episode_iterator(recipe, multion_edition, 4, model.sensors, rng)
    rollout, _ = RolloutCollector(model, episode_iterator, torch.float32, rng).collect_rollout(8)
    metrics = PpoUpdater(model, recipe, torch.float32, rng).update_policy(rollout, 0)
    assert tuple(name for name in SPATIAL_TASKS if f"loss/{name}" in metrics) == names


def test_goal_detection_learns_cylinder_positions(workspace, multion_edition):
    frame_count = 1000
    train_count = 800
    recipe = load_recipe("multion", ["tasks={}", "tasks.goal_detection=1"])
    model = TrainingModel(recipe, multion_edition)
    policy = model.policy
    episodes = load_split(recipe.data, "train", multion_edition)
    env = BatchedNavigationEnv(multion_edition, episodes, frame_count, model.sensors - {"fog"}, 64)
    env.start_episodes(env.env_indices, env.env_indices)
    observations = {
        key: torch.from_numpy(value) for key, value in env.get_observations(env.env_indices).items()
    }
    cylinders = torch.from_numpy(env.compute_label("cylinders", observations))
    with torch.no_grad():
        train_observations = {key: value[:train_count] for key, value in observations.items()}
        points = policy.step(train_observations, policy.create_initial_state(train_count))[0].map_inputs

    has_cylinder = compute_cylinder_membership(points, cylinders[:train_count], 0.1).flatten(1).any(1)
    positive_indices = has_cylinder.nonzero()[:, 0]
    optimizer = torch.optim.Adam(policy.map.goal_detector.parameters(), 1e-2)
    generator = torch.Generator().manual_seed(0)
    for _ in range(500):
        indices = positive_indices[torch.randint(len(positive_indices), (32,), generator=generator)]
        batch = make_partial_minibatch(
            points=points[None, indices], labels={"cylinders": cylinders[None, indices]}, agent=policy
        )
        optimizer.zero_grad()
        model.tasks["goal_detection"].loss(batch).backward()
        optimizer.step()

    with torch.no_grad():
        test_observations = {key: value[train_count:] for key, value in observations.items()}
        _, _, state = policy.step(test_observations, policy.create_initial_state(frame_count - train_count))
    # In an episode's first step, the episode frame equals the agent frame.
    expected = cylinders[train_count:]
    estimates = state["goal_estimates"].gather(1, expected[..., 3:].long().expand(-1, -1, 3))
    errors_m = (estimates[..., :2] - expected[..., :2]).norm(dim=2)[estimates[..., 2] > 0]
    assert len(errors_m) > 15
    assert (errors_m < 0.15).float().mean() > 0.85


@pytest.mark.parametrize(
    ("recipe_name", "override", "message"),
    [
        ("multion", "tasks.goal_detection=0", "trains the goal detector.*tasks.goal_detection=1"),
        ("pointnav-rgb-best", "tasks.ranges=null", "trains the range estimator.*tasks.ranges=1"),
        ("multion-nomap", "tasks.goal_detection=1", "trains the goal detector.*has none"),
        ("pointnav-best", "tasks.ranges=1", "trains the range estimator.*has none"),
        ("pointnav-blind", "tasks.path_length=1", "a blind agent has none"),
        ("pointnav", "tasks.seen=1", "needs MultiON, for the label `goal_seen`"),
        ("pointnav", "tasks.loader=1", "unknown key `tasks.loader`"),
    ],
)
def test_training_model_rejects_mismatched_task_and_policy(
    edition, multion_edition, recipe_name, override, message
):
    recipe_edition = multion_edition if recipe_name.startswith("multion") else edition
    with pytest.raises(InputError, match=message):
        TrainingModel(load_recipe(recipe_name, [override]), recipe_edition)


@pytest.mark.parametrize(
    ("name", "class_body"), [("detection", "supervised_module = GoalDetector"), ("goal_detection", "pass")]
)
def test_user_task_can_train_supervised_module(tmp_path, multion_edition, name, class_body):
    path = write_task_file(tmp_path, class_body)
    recipe = load_recipe("multion", ["tasks={}", f"tasks.{name}={{weight: 1, file: {path}}}"])
    assert list(TrainingModel(recipe, multion_edition).tasks) == [name]


def test_training_model_moves_plain_tensor_attributes_of_user_task(tmp_path, edition):
    path = write_task_file(tmp_path, "pass")
    model = TrainingModel(load_recipe("pointnav-blind", [f"tasks.user={{weight: 1, file: {path}}}"]), edition)
    task = model.tasks["user"]
    task.scale = torch.ones(1)
    task.bounds = [(torch.zeros(1), 1.0)]
    model.to("meta")
    assert task.scale.is_meta
    assert task.bounds[0][0].is_meta


def test_auxiliary_package_exports_public_names():
    assert {"AuxiliaryTask", "masked_mean", "mlp", "Sequences", "Sizes"} <= set(vars(auxiliary))
    assert auxiliary.mlp(inputs=2, hidden=3, outputs=4)(torch.ones(2)).shape == (4,)


def test_auxiliary_package_does_not_import_evaluator():
    for path in (REPOSITORY_ROOT / "training/auxiliary").glob("*.py"):
        imports = [
            node
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert not any("local_eval" in ast.unparse(node) for node in imports), path
