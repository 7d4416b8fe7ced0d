"""A fake habitat-sim whose outputs encode its inputs. Valid on Python 3.9.

Depth is the agent's x coordinate. Red is the yaw, and green the number of visible objects. A navmesh is the
half space x <= 1, and every path is straight.
"""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

print("habitat-sim writes to stdout while it is imported", flush=True)

CameraSensorSpec = SimulatorConfiguration = AgentConfiguration = ShortestPath = SimpleNamespace
SensorType = SimpleNamespace(COLOR="color", DEPTH="depth")
gfx = SimpleNamespace(DEFAULT_LIGHTING_KEY="")


class Configuration:
    def __init__(self, simulator_config, agent_configs):
        self.scene_id = simulator_config.scene_id
        self.sensor_specs = agent_configs[0].sensor_specifications


class PathFinder:
    is_loaded = False

    def load_nav_mesh(self, path):
        return os.path.exists(path)

    def try_step(self, start, target):
        return np.minimum(target, (1, np.inf, np.inf))

    def find_path(self, path):
        path.points = [path.requested_start, path.requested_end]
        path.geodesic_distance = np.linalg.norm(path.requested_end - path.requested_start)


class Simulator:
    """It is also its own object manager and template manager."""

    def __init__(self, configuration):
        self.pathfinder = PathFinder()
        self._agent = SimpleNamespace(scene_node=SimpleNamespace())
        self._objects = []
        self.reconfigure(configuration)

    def reconfigure(self, configuration):
        if "corrupt" in configuration.scene_id:
            print("cannot parse the mesh", file=sys.stderr, flush=True)
            os.abort()
        self._buffers = {
            spec.uuid: np.zeros((*spec.resolution, 4), np.uint8)
            if spec.sensor_type == SensorType.COLOR
            else np.zeros(spec.resolution, np.float32)
            for spec in configuration.sensor_specs
        }

    def get_sensor_observations(self):
        """Like habitat-sim, this overwrites the previous frame's arrays."""
        node = self._agent.scene_node
        visible_count = sum(rigid_object.translation[1] > -100 for rigid_object in self._objects)
        for sensor, buffer in self._buffers.items():
            buffer[:] = (node.rotation, visible_count, 0, 255) if sensor == "rgb" else node.translation[0]
        return self._buffers

    def get_agent(self, agent_id):
        return self._agent

    def get_light_setup(self, key):
        return []

    def set_light_setup(self, lights, key):
        pass

    def get_object_template_manager(self):
        return self

    def get_rigid_object_manager(self):
        return self

    def get_library_has_handle(self, handle):
        return False

    def create_new_template(self, handle):
        return SimpleNamespace()

    def register_template(self, template, handle):
        assert Path(template.render_asset_handle).read_bytes().startswith(b"glTF")

    def add_object_by_template_handle(self, handle, light_setup_key):
        self._objects.append(SimpleNamespace())
        return self._objects[-1]
