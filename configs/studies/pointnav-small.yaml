# Desai & Lee's three tasks with RGB, and auxnav's recipe, on two cores and generated houses.
recipe: pointnav-rgb-plain
settings: {edition: pointnav-small, simulator: {image_size: null}}
steps: [100_000, 200_000, 400_000, 600_000]
episodes: 300
baseline: all-three
arms:
  none: {}
  depth: {tasks: {quantised_depth: 1.0}}
  inverse: {tasks: {inverse_dynamics: {weight: 0.2, hidden_size: 64}}}
  path: {tasks: {path_length: {weight: 0.02, hidden_size: 64}}}
  all-three:
    tasks:
      quantised_depth: 0.333
      inverse_dynamics: {weight: 0.067, hidden_size: 64}
      path_length: {weight: 0.007, hidden_size: 64}
  ours: {recipe: pointnav-rgb-best}
  ours-no-teacher: {recipe: pointnav-rgb-best, tasks: {teacher: null}}
