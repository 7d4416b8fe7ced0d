"""Procedural houses and buildings, written as Habitat scenes."""

from auxnav.simulator.procgen.building import Building, generate_building
from auxnav.simulator.procgen.building_mesh import export_building_glb
from auxnav.simulator.procgen.building_types import BUILDING_TYPE_CYCLE
from auxnav.simulator.procgen.house import House, generate_house
from auxnav.simulator.procgen.styles import STYLES_BY_SPLIT

__all__ = [
    "BUILDING_TYPE_CYCLE",
    "STYLES_BY_SPLIT",
    "Building",
    "House",
    "export_building_glb",
    "generate_building",
    "generate_house",
]
