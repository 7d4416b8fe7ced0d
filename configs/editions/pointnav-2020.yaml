# The 2020 Habitat challenge: a LoCoBot with noisy motion and cameras, and neither GPS nor compass.
task: pointnav
body: {radius: 0.18, height: 0.88, step: 0.25, turn: 30, sliding: false}
camera: {width: 640, height: 360, hfov: 70, elevation: 0.88, min_depth: 0.1, max_depth: 10}
noise: {actuation: proportional, rgb: gaussian, depth: redwood-2020}
max_steps: 500
success_distance: 0.36
goal_sensor: pointgoal
constant_goal: true
soft_spl: true
navmesh_builder: habitat-0.3.3
