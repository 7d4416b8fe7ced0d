# The arms of `pointnav-tasks-small`, and the pairs of tasks.
extends: pointnav-tasks-small
arms:
  inverse+path:
    tasks:
      inverse_dynamics: {weight: 0.1, hidden_size: 64}
      path_length: {weight: 0.01, hidden_size: 64}
  depth+inverse:
    tasks:
      quantised_depth: 0.5
      inverse_dynamics: {weight: 0.1, hidden_size: 64}
  depth+path:
    tasks:
      quantised_depth: 0.5
      path_length: {weight: 0.01, hidden_size: 64}
