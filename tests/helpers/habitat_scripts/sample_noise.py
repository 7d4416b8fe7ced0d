"""Samples habitat-sim's noise models on the frames in inputs.npz, and writes samples.npz."""

from pathlib import Path

import habitat_sim
import numba
import numpy as np
from habitat_sim.agent.controls import pyrobot_noisy_controls
from habitat_sim.sensors.noise_models import gaussian_noise_model, redwood_depth_noise_model

SAMPLE_COUNT = 1000
ACTIONS = {"forward": "move_forward", "left": "turn_left", "right": "turn_right"}


@numba.njit
def seed_numba(seed):
    np.random.seed(seed)


def sample_motions(action_name, amount, controller):
    """Return (SAMPLE_COUNT, 3): the forward and rightward motion in meters, and the yaw in radians."""
    graph = habitat_sim.SceneGraph()
    move = habitat_sim.registry.get_move_fn(f"pyrobot_noisy_{ACTIONS[action_name]}")
    spec = pyrobot_noisy_controls.PyRobotNoisyActuationSpec(
        amount, controller=controller, noise_multiplier=0.5
    )
    motions = []
    for _ in range(SAMPLE_COUNT):
        node = graph.get_root_node().create_child()
        move(node, spec)
        yaw = 2 * np.arctan2(node.rotation.vector.y, node.rotation.scalar)
        motions.append((-node.translation.z, node.translation.x, yaw))
    return np.array(motions)


pyrobot_noisy_controls.float = np.ndarray.item  # It passes one-element arrays, which NumPy's `float` rejects.
numba.set_num_threads(1)  # Each thread has its own generator.
seed_numba(0)
np.random.seed(0)
inputs = np.load("inputs.npz")
samples = {}
for controller, turn_angle_deg in (("Proportional", 30), ("ILQR", 10), ("Movebase", 10)):
    for action_name in ACTIONS:
        amount = 0.25 if action_name == "forward" else turn_angle_deg
        samples[f"{controller.lower()}/{action_name}"] = sample_motions(action_name, amount, controller)
rgb_model = gaussian_noise_model.GaussianNoiseModel(intensity_constant=0.1, gpu_device_id=-1)
samples["rgb"] = [rgb_model.apply(image) for image in inputs["rgb"]]
table = np.load(Path(redwood_depth_noise_model.__file__).parent / "data/redwood-depth-dist-model.npy")
# Up to 0.2.1, habitat-sim gave the same function this view of the table, and read beyond each cell.
for model_name, cell_size in (("redwood", 5), ("redwood-2020", 4)):
    cells = table.reshape(80, -1, cell_size)
    samples[model_name] = [
        redwood_depth_noise_model._simulate(depth, cells, 1.0) for depth in inputs["depth_m"]
    ]
np.savez("samples.npz", **samples)
