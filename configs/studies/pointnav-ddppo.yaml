# Desai & Lee's agent against DD-PPO's, as published: it needs GPUs and the licensed scans.
recipe: pointnav-paper
settings:
  data: {episodes: "data/datasets/pointnav/gibson/v1/{split}/{split}.json.gz"}
steps: [5_000_000, 10_000_000, 15_000_000, 20_000_000, 25_000_000, 50_000_000, 75_000_000]
arms:
  ddppo: {recipe: pointnav-ddppo}
  all-three: {}
