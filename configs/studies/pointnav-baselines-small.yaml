# Quantized depth against other published auxiliary tasks, on two cores and generated houses.
recipe: pointnav
settings: {agent: {sensors: [rgb]}, tasks: {}}
steps: [500_000, 1_000_000, 2_000_000, 3_000_000]
episodes: 400
arms:
  none: {}
  depth: {tasks: {quantised_depth: 1.0}}
  dense-depth: {tasks: {dense_depth: 1}}
  reward-regression: {tasks: {reward_regression: 1}}
  cpca: {tasks: {cpca: 0.1}}
