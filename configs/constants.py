"""Constants of the actions, goal objects and oracle map.

Compiled kernels inline some of these values, and are recompiled when a value that they import changes.
"""

# The internal action numbering, which is habitat-lab's. `Edition.action_order` maps an agent's ids to it.
STOP, FORWARD, LEFT, RIGHT = range(4)
ACTION_LETTERS = "SFLR"
ACTION_COUNT = len(ACTION_LETTERS)

GOAL_ID_SENSOR = "multiobjectgoal"

# The metrics that an edition's `soft_spl` key adds, under habitat-lab's names.
SOFT_SPL_KEYS = ("distance_to_goal", "softspl")

# MultiON's objects, in goal id order. Each is centered on its goal position, which is at floor level.
CYLINDER_CATEGORIES = tuple(
    f"cylinder_{color}" for color in ("red", "green", "blue", "yellow", "white", "pink", "black", "cyan")
)
# The RGB base colors of the challenge's meshes, in the same order.
CYLINDER_COLORS = (
    (1, 0, 0.002),
    (0, 0.19, 0),
    (0.002, 0.004, 0.529),
    (1, 0.931, 0),
    (1, 1, 1),
    (0.969, 0, 1),
    (0, 0, 0),
    (0, 1, 1),
)
CYLINDER_LENGTH_M = 1.5

# A privileged observation: an egocentric top-down grid, centered on the agent with its heading up.
ORACLE_MAP = "oracle_map"
ORACLE_MAP_SIZE = 50  # cells along each axis
MAP_CELL_SIZE_M = 0.8
