"""Compare the CPU time and the result of navmesh builds with habitat-sim's, which must be importable."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import habitat_sim

from auxnav.simulator.navmesh.builder import build_navmesh
from auxnav.simulator.navmesh.file_format import DEFAULT_AGENT_SIZE_M
from auxnav.simulator.render.scene_loader import load_stage_mesh
from auxnav.simulator.scene_resolution import Scene

TWO_STORY_SCENE = Path(__file__).parents[1] / "tests/data/habitat_reference/scenes/two-storey.glb"


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def compare_builds(path: Path, radius: float, height: float, repeat_count: int) -> str:
    """Return a table row. Neither time includes loading the mesh or compiling."""
    triangles, bounds = load_stage_mesh(Scene(path))
    configuration = habitat_sim.SimulatorConfiguration()
    configuration.scene_id = str(path)
    configuration.create_renderer = False
    settings = habitat_sim.NavMeshSettings()
    settings.agent_radius = radius
    settings.agent_height = height
    agent = habitat_sim.AgentConfiguration(sensor_specifications=[])

    def build_with_auxnav() -> bytes:
        return build_navmesh(triangles, radius, height, "habitat-0.3.4", bounds)

    def build_with_habitat() -> None:
        if not simulator.recompute_navmesh(simulator.pathfinder, settings):
            raise SystemExit(f"habitat-sim cannot build a navmesh for {path}")

    content = build_with_auxnav()
    with habitat_sim.Simulator(habitat_sim.Configuration(configuration, [agent])) as simulator:
        # The builds alternate, so that a change in the machine's load affects both.
        timings = [
            (measure_cpu_seconds(build_with_auxnav), measure_cpu_seconds(build_with_habitat))
            for _ in range(repeat_count)
        ]
        with tempfile.NamedTemporaryFile() as file:
            simulator.pathfinder.save_nav_mesh(file.name)
            comparison = "equal" if Path(file.name).read_bytes() == content else "different"
    auxnav_seconds, habitat_seconds = map(statistics.median, zip(*timings, strict=True))
    return (
        f"| {path.stem} | {len(triangles):,} | {auxnav_seconds:.3f} s | {habitat_seconds:.3f} s"
        f" | {auxnav_seconds / habitat_seconds:.2f} | {comparison} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path, nargs="*", default=[TWO_STORY_SCENE], help="mesh files")
    parser.add_argument(
        "--radius", type=float, default=DEFAULT_AGENT_SIZE_M[0], help="of the agent, in meters"
    )
    parser.add_argument(
        "--height", type=float, default=DEFAULT_AGENT_SIZE_M[1], help="of the agent, in meters"
    )
    parser.add_argument("--repeats", type=int, default=7, help="builds of each scene; the median is reported")
    arguments = parser.parse_args()
    print("| Scene | Triangles | auxnav | habitat-sim | Time ratio | Files |\n|---|---|---|---|---|---|")
    for path in arguments.scenes:
        print(compare_builds(path, arguments.radius, arguments.height, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
