"""Every call to habitat-sim. A worker renders one scene at a time, and queries any number of navmeshes.

Positions are in meters in Habitat's world frame, and yaws in radians about +Y.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO

import habitat_sim
import magnum
import numpy as np

from .habitat_protocol import CameraSettings, Command, SceneFiles, read_message, write_message
from .server import serve_requests

_HIDDEN_POSITION = magnum.Vector3(0, -1e5, 0)
_MAX_CACHED_MESH_BYTES = 1 << 24
_OBJECT_LIGHT_SETUP_KEY = "auxnav-objects"
_ANY_EGL_DEVICE = -1


@cache
def _load_pathfinder(navmesh_path: str) -> habitat_sim.PathFinder:
    pathfinder = habitat_sim.PathFinder()
    if not pathfinder.load_nav_mesh(navmesh_path):
        raise ValueError(f"cannot load the navmesh {navmesh_path}")
    return pathfinder


def move_along_navmesh(navmesh_paths: list[str], starts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the (N, 3) end positions of `try_step`, which slides along walls."""
    ends = [
        _load_pathfinder(path).try_step(start, target)
        for path, start, target in zip(navmesh_paths, starts, targets)
    ]
    return np.array(ends, np.float32).reshape(-1, 3)


def find_paths(
    navmesh_paths: list[str], starts: np.ndarray, goals: np.ndarray, lookahead_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) geodesic distances, and the (N, 3) points `lookahead_m` along each path.

    The waypoint of a shorter or missing path is its goal.
    """
    distances_m = np.empty(len(starts), np.float32)
    waypoints = goals.copy()
    for row_index, navmesh_path in enumerate(navmesh_paths):
        path = habitat_sim.ShortestPath()
        path.requested_start = starts[row_index]
        path.requested_end = goals[row_index]
        _load_pathfinder(navmesh_path).find_path(path)
        distances_m[row_index] = path.geodesic_distance
        remaining_m = lookahead_m
        points = [magnum.Vector3(point) for point in path.points]
        for segment_start, segment_end in zip(points, points[1:]):
            segment = segment_end - segment_start
            length_m = segment.length()
            if remaining_m < length_m:
                waypoints[row_index] = segment_start + segment * (remaining_m / length_m)
                break
            remaining_m -= length_m
    return distances_m, waypoints


def _select_gpu_device_id() -> int:
    """Return this rank's CUDA device, or else let EGL choose a device, such as Mesa's."""
    has_gpu = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    return int(os.environ.get("LOCAL_RANK", 0)) if has_gpu else _ANY_EGL_DEVICE


def _build_configuration(scene: SceneFiles, camera: CameraSettings) -> habitat_sim.Configuration:
    sensor_specs = []
    for sensor in camera["sensors"]:
        spec = habitat_sim.CameraSensorSpec()
        spec.uuid = sensor
        spec.sensor_type = habitat_sim.SensorType.COLOR if sensor == "rgb" else habitat_sim.SensorType.DEPTH
        spec.resolution = [camera["height"], camera["width"]]
        spec.hfov = camera["hfov_deg"]
        spec.position = [0.0, camera["mount_height_m"], 0.0]
        spec.orientation = [camera["pitch_rad"], 0.0, 0.0]
        sensor_specs.append(spec)
    simulator_config = habitat_sim.SimulatorConfiguration()
    simulator_config.scene_id = scene["scene_id"]
    simulator_config.load_semantic_mesh = False
    simulator_config.gpu_device_id = _select_gpu_device_id()
    if scene["dataset_config"]:
        simulator_config.scene_dataset_config_file = scene["dataset_config"]
    agent_config = habitat_sim.AgentConfiguration(sensor_specifications=sensor_specs)
    return habitat_sim.Configuration(simulator_config, [agent_config])


class _SceneView:
    """A loaded scene, with a camera and a pool of movable objects."""

    def __init__(self, scene: SceneFiles, camera: CameraSettings, previous: _SceneView | None) -> None:
        """Take over the simulator of `previous`, or close it.

        habitat-sim never frees the meshes that it has loaded, but a new simulator takes seconds to start on
        Mesa. So one is reused until its meshes exceed `_MAX_CACHED_MESH_BYTES`.
        """
        self.scene = scene
        self._scenes_by_mesh: dict[str, SceneFiles] = {scene["mesh"]: scene}
        configuration = _build_configuration(scene, camera)
        if previous and previous._is_reusable_for(scene):
            self.simulator: habitat_sim.Simulator = previous.simulator
            self._scenes_by_mesh.update(previous._scenes_by_mesh)
            self.simulator.reconfigure(configuration)
        else:
            if previous:
                previous.simulator.close()
            self.simulator = habitat_sim.Simulator(configuration)
        self._default_lights = self.simulator.get_light_setup(habitat_sim.gfx.DEFAULT_LIGHTING_KEY)
        self._brightness: float | None = None
        self._objects_by_mesh_id: dict[int, list[habitat_sim.physics.ManagedRigidObject]] = {}

    def set_object_brightness(self, brightness: float) -> None:
        if brightness != self._brightness:
            lights = [
                habitat_sim.gfx.LightInfo(light.vector, light.color * brightness, light.model)
                for light in self._default_lights
            ]
            self.simulator.set_light_setup(lights, _OBJECT_LIGHT_SETUP_KEY)
            self._brightness = brightness

    def set_object_positions(self, mesh_id: int, glb_content: bytes, positions: list[list[float]]) -> None:
        """Show one instance of the mesh at each position, and hide its other instances."""
        objects = self._objects_by_mesh_id.setdefault(mesh_id, [])
        while len(objects) < len(positions):
            objects.append(self._add_object(mesh_id, glb_content))
        for rigid_object, position in zip(objects, positions):
            rigid_object.translation = magnum.Vector3(*position)
        for rigid_object in objects[len(positions) :]:
            rigid_object.translation = _HIDDEN_POSITION

    def render_frame(self, position: list[float], yaw_rad: float) -> dict[str, np.ndarray]:
        """Return (H, W, 3) uint8 "rgb" and (H, W, 1) float32 "depth" in meters, for the sensors in use."""
        agent_node = self.simulator.get_agent(0).scene_node
        agent_node.translation = magnum.Vector3(*position)
        agent_node.rotation = magnum.Quaternion.rotation(magnum.Rad(yaw_rad), magnum.Vector3.y_axis())
        images = self.simulator.get_sensor_observations()
        # habitat-sim reuses its buffers for the next frame.
        return {
            sensor: (image[..., :3] if sensor == "rgb" else image[..., None]).copy()
            for sensor, image in images.items()
        }

    def _is_reusable_for(self, scene: SceneFiles) -> bool:
        cached_bytes = sum(os.path.getsize(path) for path in self._scenes_by_mesh)
        return (
            cached_bytes < _MAX_CACHED_MESH_BYTES
            # A cached mesh keeps the axes of the scene that first loaded it.
            and self._scenes_by_mesh.get(scene["mesh"], scene) == scene
            and self.scene["dataset_config"] == scene["dataset_config"]
        )

    def _add_object(self, mesh_id: int, glb_content: bytes) -> habitat_sim.physics.ManagedRigidObject:
        templates = self.simulator.get_object_template_manager()
        handle = f"auxnav-object-{mesh_id}"
        with tempfile.TemporaryDirectory() as directory:
            if not templates.get_library_has_handle(handle):
                mesh_path = Path(directory, f"{handle}.glb")
                mesh_path.write_bytes(glb_content)
                template = templates.create_new_template(handle)
                template.render_asset_handle = str(mesh_path)
                template.is_collidable = False
                templates.register_template(template, handle)
            objects = self.simulator.get_rigid_object_manager()
            return objects.add_object_by_template_handle(handle, light_setup_key=_OBJECT_LIGHT_SETUP_KEY)


class _Renderer:
    """The state that persists between requests. A worker's camera never changes."""

    def __init__(self) -> None:
        self._view: _SceneView | None = None
        self._object_meshes: dict[int, bytes] = {}

    def add_object_mesh(self, mesh_id: int, glb_content: bytes) -> None:
        self._object_meshes[mesh_id] = glb_content

    def load_scene(self, scene: SceneFiles, camera: CameraSettings) -> np.ndarray | None:
        """Return the (2, 3) bounds of the navmesh that habitat-sim loaded with `scene`, if there is one."""
        pathfinder = self._get_view(scene, camera).simulator.pathfinder
        return (
            np.array([list(corner) for corner in pathfinder.get_bounds()]) if pathfinder.is_loaded else None
        )

    def render_frames(
        self,
        scene: SceneFiles,
        camera: CameraSettings,
        positions: np.ndarray,
        yaws_rad: np.ndarray,
        object_positions: np.ndarray,
        object_mesh_ids: np.ndarray,
        object_brightness: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """Render N poses, each with K objects. An object whose mesh id was never added is absent."""
        view = self._get_view(scene, camera)
        frames = []
        for row_index, position in enumerate(positions.tolist()):
            view.set_object_brightness(float(object_brightness[row_index]))
            for mesh_id, glb_content in sorted(self._object_meshes.items()):
                mask = object_mesh_ids[row_index] == mesh_id
                view.set_object_positions(mesh_id, glb_content, object_positions[row_index, mask].tolist())
            frames.append(view.render_frame(position, float(yaws_rad[row_index])))
        return {sensor: np.stack([frame[sensor] for frame in frames]) for sensor in camera["sensors"]}

    def _get_view(self, scene: SceneFiles, camera: CameraSettings) -> _SceneView:
        if self._view is None or self._view.scene != scene:
            previous = self._view
            self._view = None  # After a failure to load, the previous simulator is unusable.
            self._view = _SceneView(scene, camera, previous)
        return self._view


def serve_commands(reply_stream: IO[bytes]) -> None:
    renderer = _Renderer()
    handlers: dict[Command, Callable[..., object]] = {
        Command.MOVE_ALONG_NAVMESH: move_along_navmesh,
        Command.FIND_PATHS: find_paths,
        Command.LOAD_SCENE: renderer.load_scene,
        Command.ADD_OBJECT_MESH: renderer.add_object_mesh,
        Command.RENDER_FRAMES: renderer.render_frames,
    }

    def read_request(stream: IO[bytes]) -> tuple[Callable[..., object], tuple[object, ...]]:
        command_name, arguments = read_message(stream)
        return handlers[Command(command_name)], arguments

    serve_requests(reply_stream, read_request, write_message)
