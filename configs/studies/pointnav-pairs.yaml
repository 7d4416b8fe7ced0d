# The arms of `pointnav-tasks`, and the pairs of tasks.
extends: pointnav-tasks
arms:
  inverse+path:
    tasks:
      inverse_dynamics: 0.1
      path_length: 0.5
  depth+inverse:
    tasks:
      quantised_depth: {weight: 0.5, channels: [256, 512, 1024]}
      inverse_dynamics: 0.1
  depth+path:
    tasks:
      quantised_depth: {weight: 0.5, channels: [256, 512, 1024]}
      path_length: 0.5
