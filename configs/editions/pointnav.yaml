# habitat-lab's own PointNav benchmark, as configured for Gibson and HM3D.
task: pointnav
body: {radius: 0.1, height: 1.5, step: 0.25, turn: 10, sliding: true}
camera: {width: 256, height: 256, hfov: 90, elevation: 1.25, min_depth: 0, max_depth: 10}
max_steps: 500
success_distance: 0.2
