"""`query_navmesh.py NAVMESH` answers the queries in queries.npz, and writes results.npz."""

import sys

import habitat_sim
import numpy as np

pathfinder = habitat_sim.PathFinder()
assert pathfinder.load_nav_mesh(sys.argv[1])


def compute_geodesic_distance(start, goal):
    path = habitat_sim.ShortestPath()
    path.requested_start = start
    path.requested_end = goal
    pathfinder.find_path(path)
    return path.geodesic_distance


queries = np.load("queries.npz")
np.savez(
    "results.npz",
    snapped=list(map(pathfinder.snap_point, queries["points"])),
    ends=list(map(pathfinder.try_step, queries["starts"], queries["targets"])),
    distances=list(map(compute_geodesic_distance, queries["starts"], queries["goals"])),
)
