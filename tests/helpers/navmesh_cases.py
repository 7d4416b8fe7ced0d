"""Seeded scenes for the navmesh builder. Run this file with habitat-sim 0.3.4 to record its results.

Only `random.random` and basic arithmetic are used, so every platform generates the same files.
"""

import base64
import hashlib
import itertools
import json
import random
import struct
import tempfile
from pathlib import Path

import numpy as np

from auxnav.simulator.navmesh.serialization import decode_navmesh

DIGESTS_PATH = Path(__file__).parents[1] / "data/habitat_reference/navmesh-digests.json"
AGENT_SIZES_M = [(0.1, 1.5), (0.1, 0.88), (0.18, 0.88), (0.0, 0.4)]  # radius and height
LAYOUT_SEED_COUNT = 30
# Later seeds give quad soups. Two seeds each cover three rare branches: a row that starts beyond the grid,
# an incomplete triangulation, and a triangle that vertex welding collapses.
SEEDS = [*range(LAYOUT_SEED_COUNT), 131, 467, 463, 1275, 675, 1107]

GLTF_UNSIGNED_INT = 5125
GLTF_FLOAT = 5126
CUBE_VERTICES = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
CUBE_QUADS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


def sample_uniform(rng, low, high):
    return low + (high - low) * rng.random()


def create_terrain(rng, size_m, cell_count, roughness_m=0.0, hole_fraction=0.0):
    """Return the vertices and quads of a Z-up height field."""
    step_m = size_m / cell_count
    row_length = cell_count + 1
    positions = itertools.product(range(row_length), repeat=2)
    vertices = [(x * step_m, y * step_m, roughness_m * rng.random()) for x, y in positions]
    first_vertices = [x * row_length + y for x, y in itertools.product(range(cell_count), repeat=2)]
    quads = [(vertex, vertex + row_length, vertex + row_length + 1, vertex + 1) for vertex in first_vertices]
    return vertices, [quad for quad in quads if rng.random() >= hole_fraction]


def create_box_node(rng, size_m, scale, elevation_m, tilt=0.0):
    rotation = [sample_uniform(rng, -limit, limit) for limit in (tilt, tilt, 1)] + [1]
    translation = [size_m * rng.random(), size_m * rng.random(), elevation_m]
    return {"mesh": 1, "translation": translation, "rotation": rotation, "scale": scale}


def create_pillars(rng, size_m):
    """Regions with holes, and walls longer than the maximum edge."""
    nodes = [create_box_node(rng, 2 * size_m, [0.4 * rng.random(), 0.1, 2], 1) for _ in range(40)]
    return create_terrain(rng, 2 * size_m, 1), nodes


def create_hills(rng, size_m):
    """Detail meshes with interior vertices."""
    return create_terrain(rng, size_m, 6, sample_uniform(rng, 0.5, 1.1)), []


def create_ramps(rng, size_m):
    """Floors above each other, with varied headroom and some mirrored nodes."""
    nodes = []
    for index in range(14):
        scale = [sample_uniform(rng, 1, 6), sample_uniform(rng, 1, 4), 0.1 if index % 7 else -0.1]
        nodes.append(create_box_node(rng, size_m, scale, 3.5 * rng.random(), tilt=0.2))
    return create_terrain(rng, size_m, 1), nodes


def create_aligned_boxes(rng, size_m):
    """Surfaces exactly on cell boundaries, including the grid's last boundary."""
    size_m = round(size_m)
    nodes = []
    for _ in range(30):
        low = np.array([round(sample_uniform(rng, 0, limit), 1) for limit in (size_m, size_m, 2)])
        high = np.minimum(low + [round(sample_uniform(rng, 0.1, 2), 1) for _ in range(3)], size_m)
        nodes.append({"mesh": 1, "translation": ((low + high) / 2).tolist(), "scale": (high - low).tolist()})
    return create_terrain(rng, size_m, 1), nodes


def create_perforated_floor(rng, size_m):
    """Tiny regions, and contours that touch or intersect themselves."""
    return create_terrain(rng, size_m / 2, 50, 0.06, sample_uniform(rng, 0.01, 0.15)), []


def create_quad_soup(rng, size_m):
    """Warped quads that intersect each other, with their vertices on cell boundaries."""
    vertices = []
    for _ in range(25):
        x = size_m * rng.random() / 2
        y = size_m * rng.random() / 2
        z = 2 * rng.random()
        for dx, dy in ((0, 0), (1, 0), (1, 1), (0, 1)):
            vertex = x + 2 * dx * rng.random(), y + 2 * dy * rng.random(), z + 0.7 * rng.random()
            vertices.append(tuple(round(min(value, size_m / 2), 1) for value in vertex))
    return (vertices, np.arange(len(vertices)).reshape(-1, 4)), []


LAYOUTS = [create_pillars, create_hills, create_ramps, create_aligned_boxes, create_perforated_floor]


def write_case(directory, seed):
    """Write a .glb file, and return its path with the agent's radius and height."""
    rng = random.Random(seed)
    layout = LAYOUTS[seed % len(LAYOUTS)] if seed < LAYOUT_SEED_COUNT else create_quad_soup
    (floor_vertices, floor_quads), nodes = layout(rng, sample_uniform(rng, 5, 8))
    root = {"mesh": 0, "children": list(range(1, len(nodes) + 1))} if nodes else {"mesh": 0}
    if seed % 3 == 0 and layout is not create_aligned_boxes:
        root["rotation"] = [0.02, 0.03, rng.random(), 1]
        root["translation"] = [100 * rng.random(), -7.3, 2.1]
        floor_vertices.append((-0.33, -0.21, -0.17))  # unreferenced, but it shifts the grid's origin
    document = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [root, *nodes]}

    def add_accessor(array, component_type, element_type):
        index = len(document.setdefault("accessors", []))
        uri = "data:application/octet-stream;base64," + base64.b64encode(array.tobytes()).decode()
        document.setdefault("buffers", []).append({"uri": uri, "byteLength": array.nbytes})
        document.setdefault("bufferViews", []).append({"buffer": index, "byteLength": array.nbytes})
        document["accessors"].append(
            {"bufferView": index, "componentType": component_type, "type": element_type, "count": len(array)}
        )
        return index

    for vertices, quads in ((floor_vertices, floor_quads), (CUBE_VERTICES, CUBE_QUADS)):
        positions = add_accessor(np.array(vertices, "<f4"), GLTF_FLOAT, "VEC3")
        indices = add_accessor(
            np.array(quads, "<u4")[:, [0, 1, 2, 0, 2, 3]].ravel(), GLTF_UNSIGNED_INT, "SCALAR"
        )
        primitive = {"attributes": {"POSITION": positions}, "indices": indices}
        document.setdefault("meshes", []).append({"primitives": [primitive]})
    chunk = json.dumps(document).encode()
    chunk += b" " * (-len(chunk) % 4)
    path = Path(directory, f"{seed}.glb")
    path.write_bytes(struct.pack("<4sIII4s", b"glTF", 2, 20 + len(chunk), len(chunk), b"JSON") + chunk)
    return path, *AGENT_SIZES_M[seed % len(AGENT_SIZES_M)]


def digest_navmesh(content):
    """Return a digest of the polygons, their neighbors, the detail meshes and the BV tree, in order."""
    navmesh, _ = decode_navmesh(content)
    arrays = navmesh.polygons["vertices"], navmesh.polygons["neighbors"], navmesh.triangles, navmesh.nodes
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def build_with_habitat(path, radius, height):
    import habitat_sim

    configuration = habitat_sim.SimulatorConfiguration()
    configuration.scene_id = str(path)
    configuration.create_renderer = False
    settings = habitat_sim.NavMeshSettings()
    settings.agent_radius = radius
    settings.agent_height = height
    agent = habitat_sim.AgentConfiguration(sensor_specifications=[])
    output_path = path.with_suffix(".built")
    with habitat_sim.Simulator(habitat_sim.Configuration(configuration, [agent])) as simulator:
        assert simulator.recompute_navmesh(simulator.pathfinder, settings)
        simulator.pathfinder.save_nav_mesh(str(output_path))
    return output_path.read_bytes()


if __name__ == "__main__":
    digests = json.loads(DIGESTS_PATH.read_text())
    with tempfile.TemporaryDirectory() as directory:
        digests["habitat-0.3.4"] = {
            seed: digest_navmesh(build_with_habitat(*write_case(directory, seed))) for seed in SEEDS
        }
    DIGESTS_PATH.write_text(json.dumps(digests, indent=2) + "\n")
