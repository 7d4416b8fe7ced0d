"""`auxnav.make_env`. `import auxnav` imports this module, so heavy libraries are imported in functions."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from auxnav.common.errors import ConfigError, DependencyError

if TYPE_CHECKING:
    import torch

    from auxnav.tasks.custom_label import LabelSpec
    from auxnav.tasks.vector_env import NavigationVectorEnv


def make_env(
    edition: str | Path = "pointnav",
    episodes: str | Path | None = None,
    scenes: str | Path | None = None,
    num_envs: int = 1,
    sensors: Collection[str] = ("rgb", "depth"),
    size: int | None = 64,
    backend: str = "builtin",
    lighting: str = "scene",
    *,
    preset: str = "houses",
    split: str = "train",
    labels: Sequence[LabelSpec] = (),
    device: str | torch.device | None = None,
    render_mode: str | None = None,
) -> NavigationVectorEnv:
    """Create a Gymnasium vector environment with next-step autoreset.

    Args:
        edition: A built-in edition's name, or a YAML file.
        episodes: A Habitat episode file. The path may contain `{split}`. None selects the generated `preset`.
        scenes: The directory against which scene ids are resolved. The default is data/scene_datasets.
        num_envs: The number of parallel environments.
        sensors: The images to render: "rgb", "depth", both or neither.
        size: The image width in pixels. None keeps the resolution of the edition's camera.
        backend: The simulator, "builtin" or "habitat".
        lighting: "scene", or "flat" to render a lit scene unlit.
        preset: The generated dataset, "houses" or "buildings".
        split: The split to sample episodes from, such as "train", "val" or "test".
        labels: Names of built-in labels, and `CustomLabel`s. Each is returned in `info`, under its name.
        device: "cpu" or a CUDA device, for torch tensors on it in place of NumPy arrays. A CUDA device also
            runs the simulator, and becomes torch's current device.
        render_mode: "rgb_array" to enable `render()`.

    Raises:
        InputError: If an argument, an episode or a scene is invalid.
    """
    import numba

    from auxnav.common.contention import start_contention_monitor
    from auxnav.common.threads import get_usable_core_count
    from auxnav.configs.edition import load_edition
    from auxnav.configs.recipe import DataSettings, SimulatorSettings
    from auxnav.configs.validation import validate_settings
    from auxnav.tasks.dataset_loading import open_split
    from auxnav.tasks.environment import BatchedNavigationEnv
    from auxnav.tasks.labels import list_label_sensors
    from auxnav.tasks.step_info import parse_labels
    from auxnav.tasks.vector_env import RENDER_MODES, NavigationVectorEnv

    check_sensors("make_env", sensors)
    if num_envs < 1:
        raise ConfigError("make_env", f"`num_envs` is {num_envs}", "Pass a positive integer.")
    if render_mode not in (None, *RENDER_MODES):
        raise ConfigError("make_env", f"`render_mode` is {render_mode!r}", 'Pass "rgb_array" or None.')
    if not (split and isinstance(split, str)):
        raise ConfigError("make_env", f"`split` is {split!r}", 'Pass a name such as "train" or "val".')
    if episodes and split != "train" and "{split}" not in str(episodes):
        reason = f"`split` is {split!r}, and the path `episodes` has no `{{split}}`"
        raise ConfigError("make_env", reason, "Add `{split}` to the path, or omit `split`.")
    edition_config = load_edition(str(edition))
    data = validate_settings(DataSettings, {"preset": preset}, "make_env").replace_paths(episodes, scenes)
    labels_by_name = parse_labels(labels, edition_config)
    simulator_settings = validate_settings(
        SimulatorSettings, {"backend": backend, "lighting": lighting}, "make_env"
    )
    simulation_device = None if device is None else _select_simulation_device(device, backend)
    numba.set_num_threads(min(numba.get_num_threads(), get_usable_core_count()))
    start_contention_monitor()
    env = BatchedNavigationEnv(
        edition_config,
        None,
        num_envs,
        {*sensors, *list_label_sensors(labels_by_name, edition_config)},
        size,
        simulation=simulator_settings,
        device=simulation_device,
    )
    dataset_split = open_split(data, split, edition_config)
    return NavigationVectorEnv(env, dataset_split, sensors, labels_by_name, device is not None, render_mode)


def check_sensors(function_name: str, sensors: Collection[str]) -> None:
    """Raise `ConfigError` unless the argument `sensors` has only image sensors."""
    from auxnav.configs.sensors import IMAGE_SENSOR_KEYS

    if not set(sensors) <= set(IMAGE_SENSOR_KEYS):
        hint = 'Pass a list with "rgb", "depth" or both.'
        raise ConfigError(function_name, f"`sensors` is {sensors!r}", hint)


def _select_simulation_device(device: str | torch.device, backend: str) -> torch.device | None:
    """Return the CUDA device, or None for the CPU, where the simulator computes on NumPy arrays."""
    from importlib.util import find_spec

    import torch

    invalid_device_error = ConfigError("make_env", f"`device` is {device!r}", 'Pass "cpu", "cuda" or None.')
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        raise invalid_device_error from None
    if device.type == "cpu":
        return None
    if device.type != "cuda":
        raise invalid_device_error
    if backend != "builtin":
        reason = f"`device` is '{device}', and the backend {backend!r} simulates on the CPU"
        raise ConfigError("make_env", reason, 'Pass device="cpu" or backend="builtin".')
    if (device.index or 0) >= torch.cuda.device_count():
        reason = f"`device` is '{device}', and torch detects {torch.cuda.device_count()} GPUs"
        raise DependencyError("make_env", reason, 'Run `auxnav doctor`, or pass device="cpu".')
    if not find_spec("numba_cuda"):
        raise DependencyError("make_env", "numba-cuda is not installed", "Install auxnav's `cuda` extra.")
    if device.index is not None:
        torch.cuda.set_device(device)  # Kernels are launched on the current device.
    return torch.device("cuda", torch.cuda.current_device())
