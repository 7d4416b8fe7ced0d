# PointNav from depth, with attention over the last 8 steps instead of a GRU.
extends: pointnav
agent:
  hidden_size: 128
  recurrent: {file: transformer_core.py, window: 8}
ppo: {learning_rate: 1e-3}
