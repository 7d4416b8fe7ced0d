"""The calling side of habitat-sim's workers. `worker_runtime/habitat_server.py` serves the requests."""

from __future__ import annotations

import io
import math
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Any

import numpy as np

from auxnav.configs.edition import Camera
from auxnav.configs.sensors import normalize_depth
from auxnav.simulator.habitat.interpreter import build_launch_command, find_selected_interpreter
from auxnav.simulator.habitat.object_meshes import build_object_glb
from auxnav.simulator.interface import ObjectInstances, PathResult
from auxnav.simulator.scene_resolution import Scene, read_stage
from auxnav.simulator.worker import Reply, ReplyReader, WorkerProcess
from auxnav.simulator.worker_runtime.habitat_protocol import (
    CameraSettings,
    Command,
    SceneFiles,
    read_message,
    write_message,
)

_EMPTY_SCENE = SceneFiles(scene_id="NONE", dataset_config=None, mesh="NONE")


def resolve_scene_files(scene: Scene) -> SceneFiles:
    return SceneFiles(
        scene_id=str(scene.path),
        dataset_config=str(scene.dataset) if scene.dataset else None,
        mesh=str(read_stage(scene).mesh),
    )


class _HabitatWorker(WorkerProcess):
    def __init__(self) -> None:
        super().__init__("habitat-sim", build_launch_command(find_selected_interpreter(), "serve"))

    def _submit_command(
        self, subject: object, command: Command, *arguments: object, read_reply: ReplyReader = read_message
    ) -> Future[Any]:
        request = io.BytesIO()
        write_message((command.value, arguments), request)
        return self._submit_request(subject, request.getvalue(), read_reply)


class PathfinderWorker(_HabitatWorker):
    """Runs habitat-sim's navmesh queries. Each row of the (N, 3) points has its own navmesh file."""

    def move_along_navmesh(
        self, navmesh_paths: Sequence[Path], starts: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        arguments = _convert_queries(navmesh_paths, starts, targets)
        return self._submit_command("a step", Command.MOVE_ALONG_NAVMESH, *arguments).result()

    def find_paths(
        self, navmesh_paths: Sequence[Path], starts: np.ndarray, goals: np.ndarray, lookahead_m: float
    ) -> PathResult:
        arguments = _convert_queries(navmesh_paths, starts, goals)
        return PathResult(
            *self._submit_command("a geodesic", Command.FIND_PATHS, *arguments, lookahead_m).result()
        )


class RenderWorker(_HabitatWorker):
    """Renders `sensors` ("rgb", "depth" or both) through one camera, with one scene loaded at a time."""

    def __init__(self, camera: Camera, sensors: Collection[str]) -> None:
        super().__init__()
        self._camera = camera
        self._camera_settings = CameraSettings(
            sensors=list(sensors),
            width=camera.width,
            height=camera.height,
            hfov_deg=float(camera.hfov),
            mount_height_m=float(camera.mount_height_m),
            pitch_rad=math.radians(camera.pitch_deg),
        )
        self._sent_mesh_ids: set[int] = set()

    def close(self) -> None:
        super().close()
        self._sent_mesh_ids.clear()

    def load_scene(self, scene: SceneFiles) -> Future[np.ndarray | None]:
        """The result is the (2, 3) bounds of the navmesh that habitat-sim loaded with `scene`, if any."""
        return self._submit_command(scene["scene_id"], Command.LOAD_SCENE, scene, self._camera_settings)

    def render_frames(
        self,
        scene: SceneFiles,
        positions: np.ndarray,
        yaws: np.ndarray,
        objects: ObjectInstances | None = None,
    ) -> Future[dict[str, np.ndarray]]:
        """The result has an (N, H, W, C) batch for each sensor, with normalized depth."""
        if objects is None:
            row_count = len(positions)
            objects = ObjectInstances(
                (), np.empty((row_count, 0), int), np.empty((row_count, 0, 3)), np.ones(row_count)
            )
        self._send_object_meshes(objects)
        return self._submit_command(
            scene["scene_id"],
            Command.RENDER_FRAMES,
            scene,
            self._camera_settings,
            positions,
            yaws,
            objects.positions,
            objects.model_ids,
            objects.brightness,
            read_reply=self._read_frames,
        )

    def render_empty_scene(self) -> None:
        """Raise `InputError` unless habitat-sim can render, which needs a working EGL."""
        self.render_frames(_EMPTY_SCENE, np.zeros((1, 3)), np.zeros(1)).result()

    def _send_object_meshes(self, objects: ObjectInstances) -> None:
        for model_id in set(objects.model_ids[objects.model_ids >= 0].tolist()) - self._sent_mesh_ids:
            glb_content = build_object_glb(objects.models[model_id])
            self._submit_command("an object", Command.ADD_OBJECT_MESH, model_id, glb_content)
            self._sent_mesh_ids.add(model_id)

    def _read_frames(self, stream: IO[bytes]) -> Reply:
        """Runs in this worker's own thread, so the workers' frames are normalized in parallel."""
        images, error, details = read_message(stream)
        if images and "depth" in images:
            images["depth"] = normalize_depth(images["depth"], self._camera)
        return images, error, details


def _convert_queries(
    navmesh_paths: Sequence[Path], starts: np.ndarray, ends: np.ndarray
) -> tuple[list[str], np.ndarray, np.ndarray]:
    return (
        [str(path) for path in navmesh_paths],
        np.asarray(starts, np.float32).reshape(-1, 3),
        np.asarray(ends, np.float32).reshape(-1, 3),
    )
