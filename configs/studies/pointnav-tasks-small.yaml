# Desai & Lee's three tasks with RGB, on two cores and generated houses.
recipe: pointnav
settings: {agent: {sensors: [rgb]}, tasks: {}}
steps: [500_000, 1_000_000, 2_000_000, 3_000_000]
episodes: 400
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
