"""Messages between auxnav and a habitat-sim worker, whose Python and NumPy versions may differ.

A message is a pickle of builtin values only. An array is sent as its dtype, shape and raw bytes, because
NumPy's own pickles name modules that differ between its major versions.
"""

from __future__ import annotations

import pickle
from enum import Enum
from typing import IO, Any, NoReturn, TypedDict

import numpy as np

_PICKLE_PROTOCOL = 5  # Writes a buffer without copying it. Python 3.8 and newer read it.


class Command(Enum):
    """A request is `(command.value, arguments)`."""

    MOVE_ALONG_NAVMESH = "move_along_navmesh"
    FIND_PATHS = "find_paths"
    LOAD_SCENE = "load_scene"
    ADD_OBJECT_MESH = "add_object_mesh"
    RENDER_FRAMES = "render_frames"


class SceneFiles(TypedDict):
    scene_id: str  # `SimulatorConfiguration.scene_id`
    dataset_config: str | None
    mesh: str  # The stage's render asset, which habitat-sim caches by path.


class CameraSettings(TypedDict):
    sensors: list[str]  # "rgb", "depth" or both
    width: int
    height: int
    hfov_deg: float
    mount_height_m: float
    pitch_rad: float  # Negative is down.


class _MessagePickler(pickle.Pickler):
    def persistent_id(self, value: object) -> tuple[str, tuple[int, ...], pickle.PickleBuffer] | None:
        if not isinstance(value, np.ndarray):
            return None
        if value.dtype.hasobject:
            self.reducer_override(value)
        # A writable buffer is unpickled as a bytearray, so the receiver's array is writable too.
        contiguous = np.require(value, requirements=["C_CONTIGUOUS", "WRITEABLE"])
        return value.dtype.str, value.shape, pickle.PickleBuffer(contiguous.reshape(-1).data)

    def reducer_override(self, value: object) -> NoReturn:
        """Pickle calls this for every value whose type is not builtin."""
        raise TypeError(f"a message holds only builtin values and numeric arrays, got {value!r}")


class _MessageUnpickler(pickle.Unpickler):
    def persistent_load(self, array_fields: tuple[str, tuple[int, ...], bytearray]) -> np.ndarray:
        dtype, shape, buffer = array_fields
        return np.frombuffer(buffer, dtype).reshape(shape)

    def find_class(self, module_name: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"a message holds only builtin values, got {module_name}.{name}")


def write_message(message: object, stream: IO[bytes]) -> None:
    _MessagePickler(stream, _PICKLE_PROTOCOL).dump(message)


def read_message(stream: IO[bytes]) -> Any:  # noqa: ANN401 (the command determines the type)
    return _MessageUnpickler(stream).load()
