# Desai & Lee's three tasks with RGB, as published: it needs GPUs and the licensed scans.
recipe: pointnav-paper
settings:
  data: {episodes: "data/datasets/pointnav/gibson/v1/{split}/{split}.json.gz"}
  agent: {sensors: [rgb]}
  tasks: {}
steps: [5_000_000, 10_000_000, 15_000_000, 20_000_000, 25_000_000]
arms:
  none: {}
  depth: {tasks: {quantised_depth: {weight: 1.0, channels: [256, 512, 1024]}}}
  inverse: {tasks: {inverse_dynamics: 0.2}}
  path: {tasks: {path_length: 1.0}}
  all-three:
    tasks:
      quantised_depth: {weight: 0.333, channels: [256, 512, 1024]}
      inverse_dynamics: 0.067
      path_length: 0.333
