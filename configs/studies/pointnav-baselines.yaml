# Quantized depth against other published auxiliary tasks, as published: it needs GPUs and the licensed scans.
recipe: pointnav-paper
settings:
  data: {episodes: "data/datasets/pointnav/gibson/v1/{split}/{split}.json.gz"}
  agent: {sensors: [rgb]}
  tasks: {}
steps: [5_000_000, 10_000_000, 15_000_000, 20_000_000, 25_000_000]
arms:
  none: {}
  depth: {tasks: {quantised_depth: {weight: 1.0, channels: [256, 512, 1024]}}}
  dense-depth: {tasks: {dense_depth: 1}}
  reward-regression: {tasks: {reward_regression: 1}}
  cpca: {tasks: {cpca: 0.1}}
