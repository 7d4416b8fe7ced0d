"""Runs the noise models on given inputs, without a simulator."""

import numpy as np

from auxnav.configs.edition import load_edition
from auxnav.configs.noise import NoiseSettings
from auxnav.tasks.actuation import NoisyActuation
from auxnav.tasks.noise.random_keys import NoiseKeys, derive_keys
from auxnav.tasks.noise.sensor_noise import SensorNoise


def make_noisy_edition(name="pointnav-2021", **noise):
    """Return the edition `name` with only the models in `noise`."""
    return load_edition(name).model_copy(update={"noise": NoiseSettings(**noise)})


def sample_motions(action, count, controller="proportional", turn_angle_deg=30):
    """Return (count, 3) forward, rightward and yaw motions of an agent that faces -X."""
    edition = make_noisy_edition(actuation=controller)
    embodiment = edition.embodiment.model_copy(update={"turn_angle_deg": turn_angle_deg})
    keys = derive_keys(np.array([action]), np.arange(count))
    motion = NoisyActuation(embodiment, edition.noise, None).compute_motion(
        np.full(count, action), np.full(count, np.pi / 2), keys
    )
    return np.column_stack([-motion.translation_m[:, ::2], motion.rotation_rad])


def add_sensor_noise(edition, sensor, frames):
    """Return noisy `frames`, each from another step. Depth is in meters, with the shape (N, H, W)."""
    camera = edition.camera.resize_to_width(frames.shape[2])
    noise = SensorNoise(edition, camera, [sensor], NoiseKeys(0, 1, None), None)
    inputs = frames if sensor == "rgb" else (frames[..., None] / 10).clip(0, 1).astype(np.float32)
    outputs = noise.add_noise({sensor: inputs}, np.zeros(len(frames), int), np.arange(len(frames)))[sensor]
    if sensor == "rgb":
        return outputs
    return np.where(outputs > 0, camera.min_depth + outputs * (camera.max_depth - camera.min_depth), 0)[
        ..., 0
    ]
