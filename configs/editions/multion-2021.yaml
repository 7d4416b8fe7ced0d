# The 2021 MultiON challenge: three cylinders, in order.
task: multion
body: {radius: 0.1, height: 0.88, step: 0.25, turn: 30, sliding: false}
camera: {width: 256, height: 256, hfov: 79, elevation: 0.88, min_depth: 0, max_depth: 10}
max_steps: 2500
success_distance: 1.5
goals: 3
