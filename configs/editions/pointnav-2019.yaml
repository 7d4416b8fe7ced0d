# The 2019 Habitat challenge: the same embodiment and camera, under the conventions of Habitat's first releases.
extends: pointnav
actions: FLRS
goal_sensor: pointgoal
search_from_goal: true
stored_shortest_path: true
